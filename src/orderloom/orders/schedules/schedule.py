"""A schedule as its author wrote it, and the times at which it ticks."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from orderloom.calls.code import Code, check_runs
from orderloom.durations import Duration, seconds_of
from orderloom.errors import Misconfigured
from orderloom.orders.client.submission import PRIORITIES
from orderloom.orders.definition.flow import Flow

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Calendar:
    cron: str
    timezone: str

    def tick_after(self, moment: datetime) -> datetime:
        """In UTC. A time that daylight saving skips ticks at the change, and one that it repeats
        ticks once."""
        fields = self.cron.split()
        # cronsim overlooks daylight saving when it is given seconds, so it gets only the minutes.
        seconds = fields.pop(0) if len(fields) == 6 else "0"
        offsets = sorted(CronSim(f"{seconds} * * * * *", moment).seconds)
        # Within a repeated hour, the next time on the wall can be one that has passed.
        minutes = CronSim(" ".join(fields), self.local(moment - timedelta(minutes=1)))
        ticks = (
            minute.astimezone(UTC) + timedelta(seconds=offset)
            for minute in minutes
            for offset in offsets
        )
        return next(tick for tick in ticks if tick > moment)

    def local(self, moment: datetime) -> datetime:
        return moment.astimezone(ZoneInfo(self.timezone))

    def check(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise Misconfigured(
                f'{self.timezone!r} is no time zone: give a name such as "UTC" or "Europe/Berlin"'
            ) from None
        try:
            self.tick_after(datetime.now(UTC))
        except CronSimError as error:
            raise Misconfigured(
                f"The cron {self.cron!r} cannot be read ({error}). "
                'It has a minute, an hour, a day, a month and a weekday, as in "0 6 1 * *"'
            ) from None
        except StopIteration:
            raise Misconfigured(f"The cron {self.cron!r} names a day that never comes") from None


@dataclass(frozen=True)
class Schedule:
    name: str
    flow: str
    calendar: Calendar
    code: Code
    takes_deps: bool
    priority: int


class Schedules:
    """The schedules that an app defines."""

    def __init__(self) -> None:
        self.by_name: dict[str, Schedule] = {}

    def __iter__(self) -> Iterator[Schedule]:
        return iter(self.by_name.values())

    def schedule(
        self,
        flow: Flow[Any],
        *,
        cron: str,
        timezone: str = "UTC",
        name: str | None = None,
        timeout: Duration = 60,
        priority: int = 0,
    ) -> Callable[[F], F]:
        """At each tick, submit an order for each key of the dict that the function returns.

        The function gets the tick's time, and the app's `deps` if it has a second parameter.

        A key is a `str`, an `int`, a `UUID` or a `date`. If a second call for a tick returns other
        details for a key, the first order is kept. `timeout` is 60 s by default.

        In `cron`, `L` is a month's last day, `MON#1` its first Monday, and the first of six fields
        gives the seconds. With `*` for the hour or the minute, it ticks in both of the hours that
        daylight saving repeats, and not in a skipped one. If `cron` or `timezone` changes, the
        processor that started last decides.

        A failed tick is tried again up to a minute apart. One that keeps killing its process waits
        for `resume`, and a second such tick pauses the schedule. A schedule that is removed from
        the app is forgotten after an hour or two. If it returns sooner, the ticks in between are
        made up.
        """
        if not isinstance(flow, Flow):
            raise Misconfigured('A schedule needs a flow first: @app.schedule(flow, cron="...")')
        if type(priority) is not int or priority not in PRIORITIES:
            raise Misconfigured(
                "A schedule's priority is a whole number from -1,000,000 to 1,000,000"
            )
        calendar = Calendar(" ".join(str(cron).split()), timezone)
        calendar.check()
        seconds = seconds_of(timeout, "A schedule's timeout", above_zero=True)

        def register(function: F) -> F:
            chosen = name or getattr(function, "__name__", "")
            if not re.fullmatch(r"\w[\w-]{0,62}", chosen):
                raise Misconfigured(
                    f"{chosen!r} cannot name a schedule: give name=, in letters, digits, _ and -"
                )
            if chosen in self.by_name:
                raise Misconfigured(f"Schedule {chosen} is defined twice")
            check_runs(function, f"Schedule {chosen}")
            takes_deps = not _accepts(function, 1)
            if takes_deps and not _accepts(function, 2):
                raise Misconfigured(f"Schedule {chosen} must take the tick's time as its parameter")
            code = Code(function, seconds)
            self.by_name[chosen] = Schedule(chosen, flow.name, calendar, code, takes_deps, priority)
            return function

        return register


def _accepts(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    return True
