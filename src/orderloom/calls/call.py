"""One call of a user's function, with the tasks and threads that it starts."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from math import inf
from typing import Any, NamedTuple, TypeVar

from orderloom.calls.interruption import Watch, watched
from orderloom.calls.outcomes import Outcome
from orderloom.calls.threads import Thread
from orderloom.db.lending.django_connections import DjangoRequest

T = TypeVar("T")

_MOMENT = 0.3


class Kind(NamedTuple):
    """Which function is called."""

    role: str
    """flow, reaction, schedule, sink, export, erasure or bulk."""
    name: str
    part: str = ""
    """In a flow: the work and its step, as in "undo charge"."""


class Call(Watch):
    """A struct, because every step makes one."""

    kind: Kind
    subject: str
    """What this call is about, such as an order's id."""
    function: Callable[[], Any]
    is_async: bool
    timeout: float
    lease: float
    """The seconds of silence after which this process would lose its work."""

    # What the caller may add
    read: Callable[[Any], Any] | None = None
    """Turns what the function returns into the call's value. It may run users' code too."""
    span: AbstractContextManager[object] | None = None
    thread: Thread | None = None
    """Where a plain function has to run, because its transaction belongs to that thread."""

    # What the runner notes
    started: float = 0
    seconds: float | None = None
    """How long it took to have an outcome. None if it has not been run."""
    task: asyncio.Task[None] | None = None
    """While it runs. The task refers to its call, and a cycle would wait for the collector."""
    over: asyncio.Future[bool] | None = None
    """True once all its code has stopped, False if it had to be told to."""
    outcome: Outcome | None = None
    tasks: set[asyncio.Future[Any]] | None = None
    threads: tuple[Future[Any], ...] = ()
    django: DjangoRequest | None = None
    stopped: asyncio.Future[None] | None = None
    """Only of a call that has been told to stop."""
    blocks_seen: int = 0
    """How many other calls of its function have been interrupted while this one ran."""
    given_up_at: float | None = None
    """On the monotonic clock."""

    def longest_block(self) -> float:
        return min(self.timeout, self.lease / 2, _MOMENT if self.blocks_seen else inf)

    def blame(self) -> Kind:
        return self.kind

    def note_thread(self, job: Future[Any]) -> None:
        self.threads = (*(each for each in self.threads if not each.done()), job)


def note_what_calls_start(loop: asyncio.AbstractEventLoop) -> None:
    """From now on, each new task and each `asyncio.to_thread` is noted on the call that made it."""
    earlier = loop.get_task_factory()

    def create(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Future[Any]:
        task = (
            earlier(loop, work, **options) if earlier else asyncio.Task(work, loop=loop, **options)
        )
        if isinstance(call := watched.get(), Call):
            call.tasks = tasks = call.tasks or set()
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        return task

    loop.set_task_factory(create)
    # The slots bound these threads. One that is given up must not keep a later call waiting.
    loop.set_default_executor(_NotedThreads(2000, "asyncio"))


def noted(job: Future[T]) -> Future[T]:
    """Count a thread's job as part of the call that is running, if there is one."""
    if isinstance(call := watched.get(), Call):
        call.note_thread(job)
    return job


class _NotedThreads(ThreadPoolExecutor):
    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return noted(super().submit(function, *args, **kwargs))
