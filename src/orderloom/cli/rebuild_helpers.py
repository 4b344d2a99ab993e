"""The processes that help `views rebuild`, by building some of the new generation's partitions."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import uvloop

from orderloom.cli.command import Invocation, run_command
from orderloom.cluster.loops import in_background


@contextmanager
def helpers(count: int, flags: dict[str, str]) -> Iterator[Callable[[int], None]]:
    """Yields the function that tells them their generation. Each ends when its input is closed."""
    with ExitStack() as stack:
        started = [stack.enter_context(_start()) for _ in range(count)]

        def assign(generation: int) -> None:
            for each in started:
                # The command builds whatever no helper does.
                with suppress(BrokenPipeError):
                    assert each.stdin
                    each.stdin.write(f"{json.dumps([flags, generation])}\n".encode())

        yield assign


def _start() -> subprocess.Popen[bytes]:
    # In a session of its own, so that Ctrl-C reaches only the command.
    command = [sys.executable, "-m", __name__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)


async def _help(flags: dict[str, str], generation: int) -> None:
    async with (
        Invocation(flags).connect() as runtime,
        in_background(runtime.views.rebuilds.help_with(generation)),
    ):
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__" and (assignment := sys.stdin.readline()):
    flags, generation = json.loads(assignment)
    uvloop.run(run_command(flags, partial(_help, flags, generation)))
