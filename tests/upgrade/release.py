"""Earlier releases, taken from this repository's history. They run on today's dependencies."""

import os
import subprocess
import sys

from tests.support import needs
from tests.support.processes import ROOT, Processes
from tests.support.waiting import eventually

COMMITS = {
    "0.1.0": "beb9ed79d6a1303648410d346dc5c15c432b1799",
    "0.2.0": "ed059244dff7da8d6986e35bdca328f7edc3c56a",
}
PREVIOUS = list(COMMITS)[-1]
"""The only one that runs beside today's code. What any of them stored must open."""


def unpack_release(commit, folder):
    """Return the command line that runs it."""
    git = [needs.program("git"), "-C", ROOT]
    archive = subprocess.run([*git, "archive", commit, "src"], capture_output=True)
    if archive.returncode:
        needs.missing(f"needs a clone whose history has the commit {commit}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    python = ["env", f"PYTHONPATH={folder / 'src'}{os.pathsep}{ROOT}", sys.executable]
    imported = subprocess.check_output([*python, "-c", "import orderloom; print(orderloom)"])
    assert str(folder) in imported.decode()
    return [*python, "-m", "orderloom"]


class Release:
    """Starts the processes of one release, old or new."""

    def __init__(self, processes: Processes, program):
        self._processes = processes
        self._program = program

    async def serve(self, only=None, **settings):
        return await self._processes.serve(only, program=self._program, **settings)

    async def run(self, *arguments, **settings):
        """Run a command that must succeed, and return what it printed."""
        process = self._processes.start(*arguments, program=self._program, **settings)
        await eventually(lambda: not process.running, 120)
        assert process.popen.returncode == 0, process.output
        return process.output
