"""`python -m benchmarks [NAME...] [--quick] [--json | --markdown]`"""

import argparse
import importlib
import json
import os
import platform
import sys
import time
from collections.abc import Awaitable, Callable, Sequence

import uvloop

from benchmarks.figures import Figure, Unmeasurable, WrongResult, expect, markdown, print_table
from benchmarks.lab import Lab, connected, note
from orderloom.db.embedded import throwaway_server

# Each is the function of that name in its module, imported only if it is asked for.
BENCHMARKS = {
    "saga": "orders",
    "scale": "orders",
    "waiting": "orders",
    "snapshot": "orders",
    "delay": "orders",
    "latency": "latency",
    "path": "path",
    "visibility": "path",
    "checkout": "checkout",
    "projector": "projection",
    "rebuild": "projection",
    "nats": "projection",
    "queries": "queries",
    "idle": "idle",
}


def find(name: str) -> Callable[[Lab], Awaitable[list[Figure]]]:
    module = importlib.import_module(f"benchmarks.{BENCHMARKS[name]}")
    return getattr(module, name)  # type: ignore[no-any-return]


async def run(lab: Lab, names: Sequence[str]) -> tuple[list[Figure], list[str]]:
    """The figures, and a line for each benchmark whose work came out wrong."""
    figures, failures = [], []
    for name in names:
        print(name, file=sys.stderr)
        began = time.monotonic()
        try:
            figures += await find(name)(lab)
        except Unmeasurable as reason:
            note(f"skipped: {reason}")
        except (WrongResult, TimeoutError) as error:
            failures.append(f"{name} failed: {str(error) or 'it did not finish'}")
        note(f"took {time.monotonic() - began:.0f} s")
    return figures, failures


async def describe(url: str) -> str:
    async with connected(url) as db:
        for setting in ("fsync", "synchronous_commit"):
            expect(setting, await db.fetchval(f"SHOW {setting}"), "on")
        version = (await db.fetchval("SHOW server_version")).split()[0]
    return (
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, PostgreSQL {version} with fsync on"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--quick", action="store_true", help="a fifth of each size, no repeats")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true")
    formats.add_argument("--markdown", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"{min(unknown)!r} is not one of {', '.join(BENCHMARKS)}")

    # One of these could point a benchmark at somebody's real broker or read database.
    for name in list(os.environ):
        if name.startswith("ORDERLOOM_") and not name.startswith(
            ("ORDERLOOM_TEST", "ORDERLOOM_POSTGRES")
        ):
            del os.environ[name]

    with throwaway_server() as url:
        machine = uvloop.run(describe(url))
        lab = Lab(url, scale=0.2, repeats=1) if options.quick else Lab(url)
        figures, failures = uvloop.run(run(lab, options.names or list(BENCHMARKS)))

    if options.json:
        report = {"machine": machine, "quick": options.quick, "failures": failures}
        print(json.dumps({**report, "figures": [each.as_json() for each in figures]}, indent=2))
    else:
        print(f"{machine}{'; a quick run, at reduced sizes' if options.quick else ''}.\n")
        if options.markdown:
            print(markdown(figures))
        else:
            print_table(figures)
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
