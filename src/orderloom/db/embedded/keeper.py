"""The process that keeps an embedded server running for exactly as long as someone uses it.

Users hold a shared lock on `users.lock`, which the kernel drops however they end. This runs as a
script that imports next to nothing, to stay small.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any

from orderloom.tether import Tether


def try_lock(file: IO[Any]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _keep(folder: Path, command: list[str], options: dict[str, Any], remove: list[str]) -> None:
    def start() -> tuple["subprocess.Popen[bytes]", Tether]:
        tether = Tether()
        tied: dict[str, Any] = options | {"pass_fds": [*options["pass_fds"], tether.childs_end]}
        server = subprocess.Popen(command, **tied)
        tether.tie(server.pid, signal.SIGINT)
        return server, tether

    stop_requests: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stop_requests.append(number))
    users = (folder / "users.lock").open("a")
    (server, tether), started_at, false_starts = start(), time.monotonic(), 0
    while not stop_requests and false_starts < 10 and not try_lock(users):
        time.sleep(0.1)
        if server.poll() is not None:
            # After a crash the old backends hold the shared memory for a moment.
            false_starts = false_starts + 1 if time.monotonic() - started_at < 1 else 0
            time.sleep(0.2)
            tether.close()
            (server, tether), started_at = start(), time.monotonic()
    # A signal that lands before the server has its handlers can be lost.
    while server.poll() is None:
        server.send_signal(signal.SIGINT)
        time.sleep(0.02)
    for path in remove:
        shutil.rmtree(path, ignore_errors=True)
    # Exiting drops both locks at once. No other process can then find the folder unused while its
    # keeper is still alive.
    os._exit(0)


if __name__ == "__main__":
    _keep(Path(sys.argv[1]), **json.loads(sys.argv[2]))
