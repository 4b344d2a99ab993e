"""Which of Debezium's messages a snapshot has made old, in partitions that had none before it."""

from datetime import UTC, datetime

from orderloom import Message
from orderloom.events.producers.inputs.debezium.changes import read_change
from orderloom.events.producers.inputs.debezium.progress import TopicState
from tests.events.inputs.helpers import change


def counts(state, op, *, lsn, time, partition=0, **source):
    value = change(op, lsn, {"id": 1}, time=time, **source).encode()
    found = read_change(Message("lines", None, {}, value, datetime.now(UTC)))
    state.note(found, "lines", partition, whole=True)
    return not state.tables[found.table].is_superseded(found, partition)


def test_a_message_that_was_lost_before_a_snapshot_does_not_count_when_it_is_sent_again():
    state = TopicState()
    state.note_loss(200)
    assert counts(state, "r", lsn=5, time=300, snapshot="last")
    assert not counts(state, "u", lsn=9000, time=150)
    assert not counts(state, "r", lsn=8000, time=100, snapshot="true")
    # It committed between the making of the slot and the reading of the table.
    assert counts(state, "u", lsn=6, time=299)


def test_a_loss_after_a_snapshot_makes_no_change_old():
    state = TopicState()
    state.note_loss(400)
    assert counts(state, "r", lsn=5, time=300, snapshot="last")
    assert counts(state, "u", lsn=6, time=299)


def test_an_earlier_snapshot_counts_only_until_every_partition_has_reached_the_end_of_the_next():
    state, old_row = TopicState(), {"lsn": 8000, "time": 100, "partition": 1, "snapshot": "true"}
    assert counts(state, "r", lsn=5, time=300, snapshot="last")
    assert counts(state, "r", **old_row)
    assert state.take_due("line", "label", ["Line"], now=1)
    assert not counts(state, "r", **old_row)
