"""Sharing out what calls compete for: slots, connections and the threads that go with those."""

import asyncio
import math
from collections import defaultdict, deque
from time import monotonic

from msgspec import Struct

_LOOK_EVERY = 0.1


class _Wish(Struct, gc=False):
    count: int
    until: float
    granted: asyncio.Future[bool]


class Shares:
    """A free unit goes to the member that holds fewest, as the dispatcher gives out orders.

    A member is a flow or a reaction. Among equals the units go round, and each member's own calls
    are served in the order in which they came.
    """

    def __init__(self, size: int, kept: int = 0) -> None:
        """The last `kept` units are only for members that hold none.

        Otherwise a member that is stuck would gather them all before anybody else had asked.
        """
        self.size = self._free = size
        self._kept = kept
        self._loop = asyncio.get_running_loop()
        self._held: defaultdict[str, int] = defaultdict(int)
        self._waiting: defaultdict[str, deque[_Wish]] = defaultdict(deque)
        self._next_look: asyncio.Handle | None = None

    def take_at_once(self, member: str, count: int = 1) -> bool:
        return not self._waiting and self._try_to_take(member, count)

    async def take(self, member: str, count: int = 1, patience: float = math.inf) -> bool:
        """False if they have not come free after about `patience` seconds."""
        if self.take_at_once(member, count):
            return True
        granted: asyncio.Future[bool] = self._loop.create_future()
        wish = _Wish(count, monotonic() + patience, granted)
        self._waiting[member].append(wish)
        if self._free:
            self._serve()
        self._next_look = self._next_look or self._loop.call_later(_LOOK_EVERY, self._send_away)
        try:
            return await granted
        except asyncio.CancelledError:
            self.give_back(member, count if not granted.cancelled() and granted.result() else 0)
            raise

    def give_back(self, member: str, count: int = 1) -> None:
        self._free += count
        self._held[member] -= count
        if self._waiting:
            self._serve()

    def open_wide(self) -> None:
        """Let everyone through from now on."""
        self._free += 10**12
        self._serve()

    def _try_to_take(self, member: str, count: int) -> bool:
        if self._free - count < (self._kept if self._held[member] else 0):
            return False
        self._free -= count
        self._held[member] += count
        return True

    def _serve(self) -> None:
        """Nobody goes ahead of the member whose turn it is, or one that needs all would starve."""
        waiting = self._waiting
        while waiting and self._free:
            member = min(waiting, key=self._held.__getitem__)
            line = waiting[member]
            wish = line[0]
            if not wish.granted.done():
                if not self._try_to_take(member, wish.count):
                    return
                wish.granted.set_result(True)
            line.popleft()
            del waiting[member]
            if line:
                waiting[member] = line

    def _send_away(self) -> None:
        """One look at all who wait, now and then, costs far less than a timer for each."""
        now = monotonic()
        for member, line in list(self._waiting.items()):
            for wish in line:
                if wish.until < now and not wish.granted.done():
                    wish.granted.set_result(False)
            self._waiting[member] = deque(wish for wish in line if not wish.granted.done())
            if not self._waiting[member]:
                del self._waiting[member]
        self._serve()
        self._next_look = None
        if self._waiting:
            self._next_look = self._loop.call_later(_LOOK_EVERY, self._send_away)
