"""Crashing an embedded PostgreSQL that a test started. Its keeper starts it again."""

import signal
from contextlib import contextmanager, suppress

import psutil


def postmaster_of(folder):
    return psutil.Process(int((folder / "postgres" / "postmaster.pid").read_text().split()[0]))


@contextmanager
def postgres_down(folder):
    """Kill every process of the server, and keep it down until the block ends."""
    keeper = psutil.Process(int((folder / "keeper.pid").read_text()))
    keeper.send_signal(signal.SIGSTOP)
    try:
        for process in keeper.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        yield
    finally:
        keeper.send_signal(signal.SIGCONT)
