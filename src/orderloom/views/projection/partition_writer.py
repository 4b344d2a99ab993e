"""One transaction of one partition, while the generation's other partitions go on building."""

from typing import Any

from orderloom.views.definition.view import View
from orderloom.views.projection.writer import Writer


class PartitionWriter(Writer):
    """It builds only the rows that it takes from the queue. Any row that it changes goes there."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.has_queued_rows = False
        self._targets: list[int] = []

    async def rebuild(self, view: View) -> None:
        await self._derive_changed(view)
        await self._hand_on()

    async def build_queued(self, view: View, partition: int, most: int) -> int:
        """Returns how many rows it took."""
        if partition == 0:
            await self.derive_marked(view)
            await self._hand_on()
        await self._dequeue(most, partition)
        taken = len(self._dirty)
        await self.build_touched(view)
        return taken

    async def _touch_users(self, targets: list[int]) -> None:
        """Only at the end, since a row that is being built now has not stored its links yet."""
        self._targets += targets

    async def _hand_on(self) -> None:
        if self._targets or self._dirty:
            await self._enqueue(self._targets, list(self._dirty), erasing=False)
            self._targets.clear()
            self._dirty.clear()

    async def _enqueue(self, targets: list[int], row_keys: list[str], *, erasing: bool) -> None:
        await self.pause_partitions()
        await super()._enqueue(targets, row_keys, erasing=erasing)
        self.has_queued_rows = True
