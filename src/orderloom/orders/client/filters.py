"""Which orders a list shows, or a bulk action reaches."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from orderloom.codec.storable import check_storable
from orderloom.errors import Invalid
from orderloom.orders.machine.state import OrderStatus

MAX_IDS = 10_000

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _read_moment(given: object, info: ValidationInfo) -> datetime:
    """A day counts whole, so `until` a day is its last moment. A duration means that long ago."""
    try:
        if isinstance(given, str):
            given = _parse_moment(given.strip())
        if isinstance(given, (int, float)):
            given = timedelta(seconds=given)
        if isinstance(given, timedelta):
            return datetime.now(UTC) - given
        if type(given) is date:
            given = datetime.combine(given, time.max if info.field_name == "until" else time.min)
        if isinstance(given, datetime):
            zone = (info.context or {}).get("zone", UTC)
            return given.replace(tzinfo=given.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        if isinstance(given, str) and re.search(r":[\d.]+ \d\d(:?\d\d)?$", given):
            raise ValueError("has a space before its zone: in a URL, write + as %2B") from None
    raise ValueError("must be written as in 2026-01-31, 2026-01-31T09:30:00Z, or 2h (ago)")


def _parse_moment(text: str) -> date | timedelta:
    if ago := re.fullmatch(r"([0-9]{1,9}) ?([smhd])", text):
        return timedelta(seconds=int(ago[1]) * _SECONDS[ago[2]])
    return date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)


def _storable(text: str) -> str:
    check_storable(text)
    return text


Text = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_storable)]
Moment = Annotated[datetime, BeforeValidator(_read_moment)]


class Conditions(BaseModel):
    """The part of a filter that a query string can hold."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    flow: Text | None = None
    version: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The version of its flow."""
    status: OrderStatus | None = None
    ended: bool | None = None
    """Whether it is COMPLETE or FAILED."""
    step: Text | None = None
    """The step that it stands at. With the status FAILED, the step that it failed at."""
    needs_attention: bool | None = None
    late: bool | None = None
    """Whether it is past its step's or its flow's `late_after`."""
    paused: bool | None = None
    """Whether a pause keeps it from its next attempt."""
    in_trouble: bool | None = None
    """Whether it needs attention or is being retried after a failure."""
    cause: Text | None = None
    """Why it is in trouble: an exception's class, or a reason such as `timeout`."""
    wording: Text | None = None
    """Picks one group of the console's list of trouble: errors that differ only in numbers."""
    error: Text | None = None
    """Text, in any case, in the last error of an order in trouble or any error of a FAILED one."""
    since: Moment | None = None
    """Created at this moment or later."""
    until: Moment | None = None
    """Created at this moment or earlier."""
    parent: Text | None = None
    """The id of the order that started it."""

    @model_validator(mode="after")
    def _spans_some_time(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("since is later than until")
        return self


class OrderFilter(Conditions):
    """An order matches if it meets every condition that is given."""

    ids: Annotated[list[Text], Field(max_length=MAX_IDS)] | None = None
    flows: list[Text] | None = None
    """Any of these."""

    @classmethod
    def of(cls, zone: tzinfo | None = UTC, /, **conditions: Any) -> Self:
        """Raises `Invalid`. A time without a zone is in `zone`, where None is the local one."""
        try:
            return cls.model_validate(conditions, context={"zone": zone})
        except ValidationError as error:
            raise Invalid.from_validation(error) from None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def only_trouble(self) -> bool:
        return bool(self.in_trouble or self.needs_attention or self.cause or self.wording)

    @property
    def statuses(self) -> list[OrderStatus]:
        """Those that a match can have."""
        statuses = [self.status] if self.status else list(OrderStatus)
        if self.ended is not None:
            statuses = [each for each in statuses if each.ended == self.ended]
        at_a_step = self.step and self.status is not OrderStatus.FAILED
        if self.only_trouble or self.late or self.paused or at_a_step:
            statuses = [each for each in statuses if not each.ended]
        impossible = {OrderStatus.SCHEDULED: self.step, OrderStatus.COMPLETE: self.error}
        return [each for each in statuses if not impossible.get(each)]
