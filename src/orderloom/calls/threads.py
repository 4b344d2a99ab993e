"""Threads for plain functions. None is ever interrupted, and none keeps the process from ending."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Jobs = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class Thread:
    """Runs its jobs one after another. It ends once they are done and nobody refers to it."""

    def __init__(self) -> None:
        self._jobs: _Jobs = SimpleQueue()
        threading.Thread(
            target=_work, args=[self._jobs], name="orderloom-call", daemon=True
        ).start()
        weakref.finalize(self, self._jobs.put, None)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return future


def _work(jobs: _Jobs) -> None:
    for future, job in iter(jobs.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
        # A job may refer to its own `Thread`, which would then never end.
        del future, job


class IdleThreads(list[Thread]):
    """A thread is used again, because a library such as Django keeps a connection for each."""

    def take(self) -> Thread:
        return self.pop() if self else Thread()
