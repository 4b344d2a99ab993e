"""Which of an entity's events count: by epoch first, and then by version. No I/O.

A live event names no epoch. It stands in the one whose beginning it follows on the log, unless its
time says that it is from before. Such an early event is in doubt: it may be a change that the
producer has since forgotten, or one that committed late or is dated back. Only the export can tell.
"""

from datetime import datetime

from msgspec import Struct

from orderloom.events.envelope import VERSIONS, Event
from orderloom.events.sources.epochs import BACKFILLER, time_of
from orderloom.views.generations.parts import Head

NO_VERSION = VERSIONS[0]


class Precedence(Struct, gc=False):
    """One entity, as its events are weighed in the order of the log."""

    can_ask: bool
    """Whether its source has an export, which settles doubts."""
    version: int | None = None
    epoch: int = 0
    voided: int | None = None
    """The highest version that a backfill has taken back."""
    time: datetime = time_of(0)
    """Of the event that has `version`."""
    producer: str | None = None
    restarts: int = 0
    """How often an event has overruled all before it, whatever their versions."""
    gaps: int = 0
    regressions: int = 0
    restored_by: datetime | None = None
    """The time of the latest regression that no backfill explains."""
    in_doubt: bool = False

    @classmethod
    def of(cls, head: Head | None, can_ask: bool) -> "Precedence":
        if head is None:
            return cls(can_ask)
        time = head.time or time_of(0)
        return cls(can_ask, head.version, head.epoch, head.voided, time, head.producer)

    def weigh(self, event: Event, version: int, opened: int) -> bool:
        """False if it does not count. `opened` is the epoch whose beginning it follows."""
        began = time_of(max(opened, self.epoch))
        time = event.time or began
        is_higher = self.version is None or version > self.version
        if self.producer is None or self.producer.startswith(BACKFILLER):
            self.producer = event.source
        is_repeated = event.epoch == 0
        if event.epoch:
            if event.epoch < self.epoch:
                return False
            # A repair has no beginning, so a change made while it was on its way stands before it.
            epoch, overrules = (
                event.epoch,
                event.epoch <= opened or self.time < time_of(event.epoch),
            )
        elif self.voided is not None and self._is_taken_back(version, time):
            self.in_doubt |= version != self.version
            return False
        elif time < began:
            self.in_doubt |= is_higher or (opened > self.epoch and version != self.version)
            epoch, overrules = opened, is_higher or (is_repeated and version == self.version)
        else:
            epoch, overrules = opened, True
            ceiling = self.version if epoch > self.epoch else self.voided
            self.in_doubt |= ceiling is not None and version <= ceiling and not is_repeated
        if epoch > self.epoch and (overrules or is_higher):
            self._restart(epoch, version)
        elif event.epoch is None and self.version is not None:
            self.gaps += version > self.version + 1 > NO_VERSION + 1
            if version < self.version and time >= self.time:
                self.regressions += 1
                self.restored_by = time if self.time >= began else self.restored_by
        self._take(event, version, time)
        return True

    def _is_taken_back(self, version: int, time: datetime) -> bool:
        if self.version is None:
            return False
        # A repeat that lost its time on the way shows only by its version.
        is_a_leap_back = self.can_ask and self.voided == version > self.version + 1
        return time < time_of(self.epoch) or is_a_leap_back

    def _restart(self, epoch: int, version: int) -> None:
        if version == NO_VERSION or (self.version is not None and version < self.version):
            self.voided = max(
                each for each in (self.voided, self.version, version) if each is not None
            )
        self.epoch, self.version = epoch, None
        self.restarts += 1

    def _take(self, event: Event, version: int, time: datetime) -> None:
        if self.version is None or version >= self.version:
            self.version, self.time = version, time
            if not event.source.startswith(BACKFILLER):
                self.producer = event.source
        if event.epoch and self.voided is not None and NO_VERSION < version >= self.voided:
            self.voided = None
