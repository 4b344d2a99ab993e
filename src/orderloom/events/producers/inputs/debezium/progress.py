"""The snapshots and truncations on a topic, and the markers that they put on the log. No I/O.

A topic has several tables where the partitions of one are routed to it. All times are the
connector's, in milliseconds.
"""

from pydantic import BaseModel

from orderloom.events.producers.inputs.debezium.changes import Change
from orderloom.events.sources.epochs import Clearing, Ending, Loss, Marker, time_of


class TableSnapshot(BaseModel):
    rank: int
    epoch: int
    time: int
    latest: int
    """The times of its earliest row and of its latest."""
    complete: bool
    """Whether none of its rows can have been lost."""
    ended: bool = False


class TablePartition(BaseModel):
    """One table's messages in one partition of the topic, where their order is known."""

    latest: int = -1
    snapshot: int = -1
    """The time of the latest snapshot that it has had a row of."""
    superseded: int = -1
    """Changes up to this time are ignored, because the latest snapshot already includes them."""


class TableState(BaseModel):
    routed: bool
    """Whether its topic is not named after it, and so may have other tables too."""
    lanes: dict[int, TablePartition] = {}
    snapshot: TableSnapshot | None = None
    truncated: tuple[int, int] | None = None
    """The time and the rank of the latest truncation."""
    snapshot_is_due: bool = False
    truncation_is_due: bool = False
    """Each waits until all partitions have been read up to the same moment."""
    replaced_at: int = -1
    """The time of the latest snapshot whose end has deleted the rows that it did not mention."""

    def time_of(self, change: Change, partition: int) -> int:
        """A change that follows a snapshot counts as no older, or its end would delete the row."""
        snapshot, lane = self.snapshot, self.lanes.get(partition) or TablePartition()
        if snapshot and _follows_within_a_second(change, snapshot):
            return max(change.time, snapshot.time)
        return change.time if change.is_of_full_snapshot else max(change.time, lane.snapshot)

    def is_superseded(self, change: Change, partition: int) -> bool:
        """Whether a later truncation or snapshot has made this change obsolete."""
        if self.truncated and change.time <= self.truncated[0] and change.rank < self.truncated[1]:
            return True
        if self.snapshot and _follows_within_a_second(change, self.snapshot):
            return False
        if change.is_of_full_snapshot and change.time < self.replaced_at:
            return True
        return change.time <= (self.lanes.get(partition) or TablePartition()).superseded


class TopicState(BaseModel):
    snapshot: int = -1
    """The highest rank of any snapshot."""
    tables: dict[str, TableState] = {}
    lost_before: int = -1
    """Messages from before this time may have been lost."""

    @property
    def has_work(self) -> bool:
        return any(each.snapshot_is_due or each.truncation_is_due for each in self.tables.values())

    def note_loss(self, time: int) -> None:
        self.lost_before = max(self.lost_before, time)
        for table in self.tables.values():
            if table.snapshot:
                table.snapshot.complete = False

    def note(self, change: Change, topic: str, partition: int, *, whole: bool) -> int | None:
        """Returns the epoch, if it begins a snapshot. `whole` snapshots have all of a table."""
        routed = not topic.endswith(change.table.rpartition(".")[2])
        table = self.tables.setdefault(change.table, TableState(routed=routed))
        lane, began = table.lanes.setdefault(partition, TablePartition()), None
        if table.is_superseded(change, partition):
            return None
        if change.op == "t":
            truncated = table.time_of(change, partition), change.rank
            if table.truncated is None or truncated > table.truncated:
                table.truncated, table.truncation_is_due = truncated, True
        elif change.is_of_full_snapshot:
            self.snapshot = max(self.snapshot, change.rank)
            if whole:
                began = self._note_snapshot(table, lane, change)
        lane.latest = max(lane.latest, change.time)
        return began

    def _note_snapshot(self, table: TableState, lane: TablePartition, row: Change) -> int | None:
        known, time = table.snapshot, row.time
        if known is None or (time > known.latest and (known.ended or row.rank != known.rank)):
            complete = time > self.lost_before
            table.snapshot = TableSnapshot(
                rank=row.rank, epoch=1000 * time, time=time, latest=time, complete=complete
            )
            table.snapshot_is_due = False
        snapshot = table.snapshot
        if snapshot is None or row.rank != snapshot.rank:
            return None
        snapshot.time, snapshot.latest = min(snapshot.time, time), max(snapshot.latest, time)
        snapshot.complete |= row.begins_snapshot and not snapshot.ended
        if lane.snapshot < snapshot.time:
            # It also has what was lost before it, which somebody may yet send again.
            lost = self.lost_before if self.lost_before < snapshot.time else -1
            lane.snapshot = snapshot.time
            lane.superseded = min(max(lane.latest, lost), snapshot.time - 1)
        if row.ends_snapshot and not snapshot.ended:
            snapshot.ended = table.snapshot_is_due = True
        return None if snapshot is known else snapshot.epoch

    def take_due(self, input: str, label: str, types: list[str], now: int) -> list[Marker]:
        """`label` is the producer of the entities that only an export has brought."""
        markers: list[Marker] = []
        snapshots = [table.snapshot for table in self.tables.values()]
        all_whole = all(each and each.complete and each.ended for each in snapshots)
        for name, table in self.tables.items():
            own = f"{input}#{name}" if table.routed else input
            producers, snapshot = [own] if table.routed else [own, label], table.snapshot
            if table.snapshot_is_due and snapshot and snapshot.complete:
                whole, table.replaced_at = [input] if all_whole else [own], snapshot.time
                markers += [
                    _clearing(types, producers, snapshot.time, snapshot.rank),
                    Ending(types=types, epoch=snapshot.epoch, producers=whole, mends_until=now),
                ]
            if table.truncation_is_due and table.truncated:
                markers.append(_clearing(types, producers, *table.truncated))
                if table.routed and not any(snapshots):
                    cause = f"{name} was truncated, and it is not known which rows were in it"
                    markers.append(Loss(types=types, epoch=now, producer=input, cause=cause))
            table.snapshot_is_due = table.truncation_is_due = False
        return markers


def _clearing(types: list[str], producers: list[str], time: int, rank: int) -> Clearing:
    epoch = 1000 * time
    return Clearing(
        types=types,
        epoch=epoch,
        producers=producers,
        before_time=time_of(epoch),
        before_version=rank,
    )


def _follows_within_a_second(change: Change, snapshot: TableSnapshot) -> bool:
    """A binary log has whole seconds, and a snapshot has milliseconds."""
    return (
        change.shares_rank and change.rank >= snapshot.rank and change.time > snapshot.time - 1000
    )
