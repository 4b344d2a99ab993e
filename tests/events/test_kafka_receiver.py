import pytest

from orderloom.events.log.kafka.receiver import _consume
from orderloom.events.log.protocol import BATCH_BYTES


class Message(bytes):
    def error(self):
        return self.startswith(b"Fetch")


class Consumer:
    """Only the sizes matter here, and a real broker gives these orders of arrival only by luck."""

    def __init__(self, sizes):
        self.queued = [Message(size or b"Fetch reached the end of the partition") for size in sizes]

    def poll(self, _):
        return self.queued.pop(0)

    def consume(self, count, _):
        taken, self.queued = self.queued[:count], self.queued[count:]
        return taken


@pytest.mark.parametrize("ends_of_partitions", [0, 1, 5])
def test_a_read_that_starts_with_the_ends_of_partitions_is_still_bounded(ends_of_partitions):
    consumer = Consumer([0] * ends_of_partitions + [400_000] * 30)
    assert BATCH_BYTES <= sum(map(len, _consume(consumer, 2000, 0))) < BATCH_BYTES + 400_000
