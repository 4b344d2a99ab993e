"""`python -m benchmarks [NAME...] [--quick] [--json | --markdown]`"""

import argparse
import importlib
import json
import os
import platform
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import uvloop

from benchmarks.figures import Figure, Unmeasurable, WrongResult, expect, markdown, print_table
from benchmarks.lab import Lab, connected, note
from orderloom.db.embedded import throwaway_server

# Each is the function of that name in its module, imported only if it is asked for.
BENCHMARKS = {
    "saga": "orders",
    "peer": "orders",
    "snapshot": "orders",
    "overtaking": "overtaking",
    "lateness": "flows",
    "funnel": "flows",
    "path": "path",
    "visibility": "path",
    "checkout": "checkout",
    "checkout_peers": "checkout",
    "carts": "carts",
    "storage": "storage",
    "projector": "projection",
    "partitions": "partitioning",
    "sharing": "partitioning",
    "backfill": "backfills",
    "kafka": "kafka",
    "avro": "kafka",
    "queries": "queries",
    "pruning": "pruning",
    "idle": "idle",
}


def find(name: str) -> Callable[[Lab], Awaitable[list[Figure]]]:
    module = importlib.import_module(f"benchmarks.{BENCHMARKS[name]}")
    return getattr(module, name)  # type: ignore[no-any-return]


@dataclass
class Results:
    figures: list[Figure] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


async def run(lab: Lab, names: Sequence[str]) -> Results:
    results = Results()
    for name in names:
        print(name, file=sys.stderr)
        began = time.monotonic()
        try:
            results.figures += await find(name)(lab)
        except Unmeasurable as reason:
            results.skipped[name] = str(reason)
        except ModuleNotFoundError as error:
            results.skipped[name] = f"it needs {error.name}: pip install -e '.[bench]'"
        except (WrongResult, TimeoutError) as error:
            results.failed[name] = str(error) or "it did not finish"
        except Exception:
            # A whole run is long, and the other figures still count.
            results.failed[name] = traceback.format_exc()
        note(f"took {time.monotonic() - began:.0f} s")
    return results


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
    parser.add_argument("--quick", action="store_true", help="smaller sizes, no repeats")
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
        results = uvloop.run(run(lab, options.names or list(BENCHMARKS)))

    if options.json:
        figures = [each.as_json() for each in results.figures]
        about = {"machine": machine, "quick": options.quick}
        print(json.dumps({**about, **vars(results), "figures": figures}, indent=2))
    else:
        print(f"{machine}{'; a quick run, at reduced sizes' if options.quick else ''}.\n")
        if options.markdown:
            print(markdown(results.figures))
        else:
            print_table(results.figures)
        for outcome, reasons in (("Skipped", results.skipped), ("Failed", results.failed)):
            for name, reason in reasons.items():
                print(f"\n{outcome} {name}: {reason}")
    return 1 if results.failed else 0


if __name__ == "__main__":
    sys.exit(main())
