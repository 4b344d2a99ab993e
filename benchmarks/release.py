"""The previous release as a baseline. It is taken from this repository's history."""

import atexit
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, mkdtemp
from unittest.mock import patch

from pydantic import BaseModel

from benchmarks.figures import Unmeasurable
from benchmarks.processes import started

COMMIT = "ed059244dff7da8d6986e35bdca328f7edc3c56a"
NAME = "release 0.2.0"


@contextmanager
def running_release(wanted: bool = True) -> Iterator[None]:
    """Processes that start during the block run the release, on today's dependencies."""
    with patch.dict(os.environ, PYTHONPATH=str(_source())) if wanted else nullcontext():
        yield


async def submit_in_a_process(url: str, flow: str, orders: Iterable[BaseModel]) -> None:
    """`flow` is "module:name". The release must make its own schema, or it would pay for ours."""
    with NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(f"{order.model_dump_json()}\n" for order in orders)
        file.flush()
        command = (sys.executable, "-m", "benchmarks.fill", flow, file.name)
        async with started(*command, database_url=url) as process:
            await process.finish()


@cache
def _source() -> Path:
    root = Path(__file__).parents[1]
    archive = subprocess.run(["git", "-C", root, "archive", COMMIT, "src"], capture_output=True)
    if archive.returncode:
        raise Unmeasurable(f"it needs a clone whose history has the commit {COMMIT}")
    folder = Path(mkdtemp())
    atexit.register(shutil.rmtree, folder)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder / "src"
