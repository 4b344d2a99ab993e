"""Real `orderloom` processes, and what they cost."""

import asyncio
import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil

from benchmarks.figures import WrongResult

API_KEY = "key-of-the-benchmarks"

_ROOT = Path(__file__).parents[1]
_PATIENCE = 600


class Process:
    def __init__(self, child: asyncio.subprocess.Process, log: Path) -> None:
        self.peak_mb = 0.0
        self._child = child
        self._log = log
        self._usage = psutil.Process(child.pid)

    @property
    def output(self) -> str:
        return self._log.read_text()

    @property
    def port(self) -> int:
        return int(re.findall(r"Listening on \S+:(\d+)", self.output)[0])

    @property
    def cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self._family())

    def _family(self) -> list[psutil.Process]:
        return [self._usage, *self._usage.children()]

    async def until(self, done: Callable[[], Awaitable[object]], every: float = 0.1) -> None:
        """Wait for this process to bring something about."""
        async with asyncio.timeout(_PATIENCE):
            while not await done():
                if self._child.returncode is not None:
                    raise WrongResult(f"A process ended early:\n{self.output[-3000:]}")
                await asyncio.sleep(every)

    async def until_printed(self, text: str) -> None:
        async def printed() -> bool:
            return text in self.output

        await self.until(printed, every=0.02)

    async def finish(self) -> None:
        if await asyncio.wait_for(self._child.wait(), _PATIENCE):
            raise WrongResult(f"A process failed:\n{self.output[-3000:]}")

    async def watch_memory(self) -> None:
        """Of the process and its children together."""
        while True:
            with suppress(psutil.NoSuchProcess):
                used = sum(each.memory_info().rss for each in self._family())
                self.peak_mb = max(self.peak_mb, used / 1e6)
            await asyncio.sleep(0.25)


@asynccontextmanager
async def started(*command: object, **settings: object) -> AsyncIterator[Process]:
    """Run a program during the block, with these as its only ORDERLOOM_ variables."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("ORDERLOOM_")}
    given = {f"ORDERLOOM_{name.upper()}": str(value) for name, value in settings.items()}
    with NamedTemporaryFile() as log:
        child = await asyncio.create_subprocess_exec(
            *map(str, command), env=kept | given, cwd=_ROOT, stdout=log, stderr=log
        )
        process = Process(child, Path(log.name))
        watcher = asyncio.create_task(process.watch_memory())
        try:
            yield process
        finally:
            watcher.cancel()
            # Politely first: a killed node would count as live in the next copy of its database.
            with suppress(ProcessLookupError, TimeoutError):
                child.terminate()
                await asyncio.wait_for(child.wait(), 5)
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()


@asynccontextmanager
async def serving(
    app: str, url: str, roles: str | None = None, **settings: object
) -> AsyncIterator[Process]:
    """`orderloom serve`, once it runs. With the web role it listens on a free loopback port."""
    flags = ["--only", roles] if roles else []
    if roles is None or "web" in roles:
        flags += ["--port", "0"]
    command = (sys.executable, "-m", "orderloom", "serve", *flags)
    async with started(*command, app=app, database_url=url, api_key=API_KEY, **settings) as process:
        await process.until_printed("is running")
        yield process
