"""Servers that run on Java, from the jars that `.ci/kafka` installs."""

import asyncio
import os
import subprocess
import time
from pathlib import Path

from tests.support import needs

HOME = Path(os.environ.get("ORDERLOOM_TEST_JARS", "/opt/orderloom-kafka"))

_FLAGS = [
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Xshare:auto",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]
QUICK_START = ["-XX:TieredStopAtLevel=1"]
"""Without the optimising compiler, a server starts in half the time and then runs slower."""


def jars(name):
    if not (HOME / "installed").exists():
        needs.missing("needs Kafka's jars, which .ci/kafka installs")
    return HOME / name


def write_properties(path, properties):
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    return path


class JavaProcess:
    """It ends with the thread that started it, even if that is killed."""

    def __init__(self, folder, *arguments, heap="384m", flags=QUICK_START):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.log = folder, folder / "log"
        self._command = [needs.program("setpriv"), "--pdeathsig", "KILL", needs.program("java")]
        self._command += [*_FLAGS, *flags, f"-Xmx{heap}", f"-Djava.io.tmpdir={folder}", *arguments]
        self._process = None

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def launch(self):
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    async def until(self, is_ready):
        """`is_ready` may block."""
        deadline = time.monotonic() + 400
        while not await asyncio.to_thread(is_ready):
            if not self.running or time.monotonic() > deadline:
                raise RuntimeError(f"{self.folder} did not start:\n{self.log.read_text()[-3000:]}")
            await asyncio.sleep(0.2)

    async def finish(self):
        assert await asyncio.to_thread(self._process.wait) == 0, self.log.read_text()[-3000:]

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
