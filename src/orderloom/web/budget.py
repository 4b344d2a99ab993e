"""Bounds on what requests may hold at once. Past one, the answer is a quick 503."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException


class Budget:
    def __init__(self, total: int, what: str) -> None:
        self._left = total
        self._what = what

    def take(self, amount: int) -> None:
        if amount > self._left:
            raise HTTPException(503, f"Too many {self._what} are under way. Try again shortly.")
        self._left -= amount

    def give_back(self, amount: int) -> None:
        self._left += amount

    @contextmanager
    def holding(self, amount: int = 1) -> Iterator[None]:
        self.take(amount)
        try:
            yield
        finally:
            self.give_back(amount)


class SharedBudget:
    """One of which no reader can take more than a share, however many tokens that reader has."""

    def __init__(self, total: int, share: int, what: str) -> None:
        self._total = Budget(total, what)
        self._share = share
        self._what = what
        self._held = Counter[Hashable]()

    @contextmanager
    def holding(self, owner: Hashable) -> Iterator[None]:
        """None stands for an API key, which may serve many people."""
        if owner is not None and self._held[owner] >= self._share:
            raise HTTPException(503, f"You have too many {self._what} under way. End one first.")
        with self._total.holding():
            self._held[owner] += 1
            try:
                yield
            finally:
                self._held[owner] -= 1
                if not self._held[owner]:
                    del self._held[owner]
