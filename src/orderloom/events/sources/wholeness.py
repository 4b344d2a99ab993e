"""What a reader of the log knows of one source, from the markers that it has read. No I/O."""

from pydantic import BaseModel

from orderloom.events.log.protocol import Offsets
from orderloom.events.sources.epochs import (
    Beginning,
    Clearing,
    Closing,
    Ending,
    Loss,
    Marker,
    is_among,
)

_MOST_OPEN = 20
"""A backfill that fails leaves its epoch open, so the oldest are forgotten."""


class SourceState(BaseModel):
    begun: dict[int, set[int]] = {}
    """By open epoch, the partitions in which its beginning has been read."""
    epochs: dict[str, int] = {}
    """By producer, its latest epoch that has ended."""
    losses: dict[str, Loss] = {}
    """By producer."""
    clearings: list[Clearing] = []
    endings: list[Ending] = []
    """Like `clearings`, those that wait for other partitions."""

    def gaps(self, *, partial: bool = False) -> list[Loss]:
        """Why the source is not whole. Empty if it is."""
        return [loss for loss in self.losses.values() if not (partial and loss.at_start)]

    def epoch_for(self, producer: str, partition: int) -> int:
        """The epoch in which a live event stands."""
        if not (self.begun or self.epochs):
            return 0
        opened = [epoch for epoch, partitions in self.begun.items() if partition in partitions]
        return max([self._ended(producer), *opened])

    def read(self, marker: Marker, partition: int = 0) -> None:
        match marker:
            case Beginning():
                self.begun.setdefault(marker.epoch, set()).add(partition)
                self.begun = dict(sorted(self.begun.items())[-_MOST_OPEN:])
            case Clearing():
                self.clearings.append(marker)
            case Ending():
                self.endings.append(marker)
            case Loss():
                self.lose(marker)

    def lose(self, loss: Loss) -> None:
        if not self.has_mended(loss):
            both = [loss, self.losses.get(loss.producer, loss)]
            worse = min(both, key=lambda each: each.at_start)
            latest = max(each.epoch for each in both)
            self.losses[loss.producer] = worse.model_copy(update={"epoch": latest})

    def has_mended(self, loss: Loss) -> bool:
        if loss.producer:
            return self._ended(loss.producer) > loss.epoch
        return max(self.epochs.values(), default=0) > loss.epoch

    def advance(self, offsets: Offsets) -> list[Clearing]:
        """Take what is due at these offsets. Returns the clearings for the reader to carry out."""

        def is_due(marker: Closing) -> bool:
            return all(offsets.get(part, 0) >= end for part, end in marker.offsets.items())

        # A reader that missed a beginning cannot tell which entities the backfill mentioned.
        due = [
            each
            for each in filter(is_due, self.clearings)
            if each.keys or not each.is_by_epoch or self._has_beginning(each)
        ]
        for ending in filter(self._has_beginning, list(filter(is_due, self.endings))):
            self.end(ending)
        self.clearings = [each for each in self.clearings if not is_due(each)]
        self.endings = [each for each in self.endings if not is_due(each)]
        return due

    def end(self, ending: Ending) -> None:
        self.begun.pop(ending.epoch, None)
        for producer in ending.producers:
            self.epochs[producer] = max(ending.epoch, self.epochs.get(producer, 0))
        self.losses = {
            producer: loss
            for producer, loss in self.losses.items()
            if not (self.has_mended(loss) or _makes_up_for(ending, loss))
        }

    def _ended(self, producer: str) -> int:
        return max(self.epochs.get(producer, 0), self.epochs.get(producer.partition("#")[0], 0))

    def _has_beginning(self, marker: Closing) -> bool:
        return marker.epoch in self.begun and self.begun[marker.epoch] >= marker.offsets.keys()


def _makes_up_for(ending: Ending, loss: Loss) -> bool:
    """A file may well have been exported before anybody noticed that a topic's start is gone."""
    covered = loss.at_start or loss.epoch < ending.mends_until
    return covered and is_among(loss.producer, ending.producers)
