"""Programs and data that a user may lack. Without them a test skips, except in CI."""

import os
import shutil
from pathlib import Path

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return path or missing(f"needs the program {name}")


def outside_data(*parts):
    folder = os.environ.get("ORDERLOOM_TEST_DATA")
    if not folder or not Path(folder, *parts).exists():
        missing(f"needs {'/'.join(parts)} in the folder that ORDERLOOM_TEST_DATA names")
    return Path(folder, *parts).resolve()
