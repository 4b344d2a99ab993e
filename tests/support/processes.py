"""Real `orderloom` processes."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
API_KEY = "key-of-the-tests"
ORDERLOOM = [sys.executable, "-m", "orderloom"]


def environment(**settings):
    """This process's variables, with these settings as the only ORDERLOOM_ ones."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("ORDERLOOM_")}
    paths = [str(ROOT), *filter(None, [kept.get("PYTHONPATH")])]
    given = {f"ORDERLOOM_{name.upper()}": str(value) for name, value in settings.items() if value}
    return {**kept, "PYTHONPATH": os.pathsep.join(paths), **given}


class Process:
    def __init__(self, arguments, env, log):
        self.log = log
        self.url = None
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                arguments, env=env, cwd=log.parent, stdout=output, stderr=subprocess.STDOUT
            )

    @property
    def output(self):
        return self.log.read_text()

    @property
    def running(self):
        return self.popen.poll() is None

    async def wait_for(self, pattern):
        def printed():
            ended = not self.running
            found = re.search(pattern, self.output)
            if ended and not found:
                raise RuntimeError(f"The process ended:\n{self.output}")
            return found

        return await eventually(printed, timeout=60)

    def client(self, key=API_KEY):
        headers = {"Authorization": f"Bearer {key}"}
        return httpx.AsyncClient(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def children(self, role=""):
        """Those processes of a `serve` that have the role, or any role."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.popen.pid).children():
                with suppress(psutil.NoSuchProcess):
                    words = child.cmdline()
                    if "orderloom.cli.serving.child" in words and role in words[-2]:
                        found.append(child)
        return found

    def pid_of(self, role):
        """The process that has the role. An earlier release has no children."""
        return next((child.pid for child in self.children(role)), self.popen.pid)

    def freeze(self):
        """All its processes, as when a machine is paused. Nothing is replaced."""
        self.popen.send_signal(signal.SIGSTOP)
        self._signal(self.children(), signal.SIGSTOP)

    def thaw(self):
        self._signal(self.children(), signal.SIGCONT)
        self.popen.send_signal(signal.SIGCONT)

    def kill(self):
        """All its processes, as when a machine is lost."""
        if self.running:
            self.popen.send_signal(signal.SIGSTOP)
            self._signal(self.children(), signal.SIGKILL)
        self.popen.kill()
        self.popen.wait()

    @staticmethod
    def _signal(processes, number):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    async def terminate(self):
        self.popen.terminate()
        await eventually(lambda: not self.running)
        return self.popen.returncode


class Processes:
    """Starts processes with `settings` as their defaults, and kills them all at the end."""

    def __init__(self, folder, **settings):
        self.folder = folder
        self.settings = {"api_key": API_KEY, "app": "orderloom.shop:app", **settings}
        self.started = []

    def start(self, *arguments, program=ORDERLOOM, **settings):
        log = self.folder / f"process-{len(self.started)}.log"
        env = environment(**self.settings | settings)
        self.started.append(Process([*program, *map(str, arguments)], env, log))
        return self.started[-1]

    async def serve(self, only=None, *arguments, **settings):
        """Return once it runs. With the web role it has a `url`, on a free port."""
        flags = ["--only", only] if only else []
        if only is None or "web" in only:
            flags += ["--port", 0]
        process = self.start("serve", *flags, *arguments, **settings)
        await process.wait_for("is running")
        if listening := re.search(r"Listening on (\S+)", process.output):
            process.url = listening[1]
        return process

    async def run(self, *arguments, **settings):
        """Run a command to its end."""
        return await asyncio.to_thread(
            subprocess.run,
            [*ORDERLOOM, *map(str, arguments)],
            env=environment(**self.settings | settings),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def close(self):
        for process in self.started:
            process.kill()
