"""What the benchmarks of one run share: a PostgreSQL server, the sizes and the baselines."""

import itertools
import statistics
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import asyncpg

from orderloom import Connection

K = TypeVar("K")
T = TypeVar("T")


class Lab:
    def __init__(self, server_url: str, *, scale: float = 1, repeats: int = 3) -> None:
        self.server_url = server_url
        self.scale = scale
        self.repeats = repeats
        self._numbers = itertools.count()
        self._shared: dict[object, Any] = {}

    def size(self, full: int) -> int:
        """A count for this run. It is a multiple of ten, so that a tenth of it is exact."""
        return max(round(full * self.scale / 10), 1) * 10

    async def once(self, make: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """`make(lab, *arguments)`, computed only for the first benchmark that needs it."""
        if (make, arguments) not in self._shared:
            self._shared[make, arguments] = await make(self, *arguments)
        result: T = self._shared[make, arguments]
        return result

    async def alternate(
        self, trials: Mapping[K, Callable[[], Awaitable[T]]], *, close: bool = False
    ) -> dict[K, list[T]]:
        """Repeat the trials in turn, each round the other way, so that drift hits all alike.

        Those that are `close` differ by less than the machine drifts, and get twice the rounds.
        """
        results: dict[K, list[T]] = {name: [] for name in trials}
        turns = list(trials)
        for _ in range(2 * self.repeats if close else self.repeats):
            for name in turns:
                results[name].append(result := await trials[name]())
                note(f"{name}: {result:,.6g}" if isinstance(result, float) else f"{name}: {result}")
            turns.reverse()
        return results

    async def medians(self, trials: Mapping[K, Callable[[], Awaitable[float]]]) -> dict[K, float]:
        results = await self.alternate(trials)
        return {name: statistics.median(each) for name, each in results.items()}

    async def keep(self, url: str) -> str:
        """A copy that lasts as long as the server, for trials to copy in their turn.

        A copy has no record of activity, so autovacuum does not work on it during a trial.
        """
        return await self._create(url)

    @asynccontextmanager
    async def database(self, copy_of: str | None = None) -> AsyncIterator[str]:
        url = await self._create(copy_of)
        try:
            yield url
        finally:
            await self.execute(f"DROP DATABASE {database_name(url)} WITH (FORCE)")

    async def execute(self, statement: str) -> None:
        async with connected(self.server_url) as db:
            await db.execute(statement)

    async def _create(self, copy_of: str | None) -> str:
        name = f"bench_{next(self._numbers)}"
        template = database_name(copy_of) if copy_of else "template0"
        # A file copy ends with a checkpoint, so no trial pays for the writes of the one before.
        await self.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
        return self.server_url.replace(f"/{database_name(self.server_url)}?", f"/{name}?")


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Connection]:
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()


def database_name(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[2]


def percentile(samples: Sequence[float], rank: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[rank - 1]


def note(message: str) -> None:
    """Progress, kept off standard output."""
    print(f"  {message}", file=sys.stderr, flush=True)
