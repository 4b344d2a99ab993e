"""Running an example's `run.py` as its reader would."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager, suppress

from tests.support.processes import ROOT, environment


@asynccontextmanager
async def running_example(name, *arguments):
    """It has to stop cleanly when the block ends. Whatever it has started is ended with it."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, ROOT / "examples" / name / "run.py", *arguments),
        stdin=PIPE,
        stdout=PIPE,
        env=environment(),
        start_new_session=True,
    )
    try:
        yield process
        process.terminate()
        assert await asyncio.wait_for(process.wait(), 60) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
