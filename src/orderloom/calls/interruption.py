"""Interrupting users' code that keeps the event loop for too long.

Only a signal gets into such code, and only on the main thread. Code that swallows the interrupt
again and again, or sits in C and ignores signals, freezes its process, which `serve` replaces.
"""

import atexit
import signal
import threading
import time
from collections.abc import Hashable
from contextvars import ContextVar
from types import FrameType

from msgspec import Struct

_SAMPLE = 0.1
_LONG_BLOCK = 1.0
"""Seconds without a turn of the event loop, after which the code to blame has to rest."""


class Interrupted(BaseException):
    """Raised inside the user's code, where no `except Exception` catches it."""


class Watch(Struct, eq=False, kw_only=True):
    """Over one piece of users' code."""

    is_running: bool = False
    was_interrupted: bool = False
    """The code may have swallowed that, or wrapped it in an error of its own."""
    blocked: float = 0
    turn: int = -1
    """The turn of the event loop in which it has blocked for that long."""

    def longest_block(self) -> float:
        raise NotImplementedError

    def blame(self) -> Hashable:
        """What has to rest after a long block."""


watched: ContextVar[Watch | None] = ContextVar("watched", default=None)
"""Set by the task that runs the code, and inherited by the tasks that it starts."""


class Interrupter:
    def __init__(self) -> None:
        self.has_just_interrupted = False
        """Since the last turn of the event loop."""
        self._users = 0
        self._in_use = threading.Event()
        self._turn = 0
        self._turned_at = self._sampled_at = 0.0
        self._blocked = 0.0
        """Seconds for which users' code of any kind has kept the loop since its last turn."""
        self._blockers: set[Hashable] = set()
        self._rest_ends = 0.0
        self._sampler: threading.Thread | None = None

    def note_turn(self) -> None:
        """The event loop has got round to other work."""
        if _is_main_thread():
            self._turn += 1
            self._turned_at = self._sampled_at = time.monotonic()
            self._blocked, self.has_just_interrupted = 0, False

    def rest_for(self, kind: Hashable) -> float:
        """Seconds for which code of this kind must not start, because it has blocked the loop.

        Otherwise many such calls would block it one after another, and the node would lose its
        leases. After a long block, the loop is left to all other work for as long again.
        """
        if self._blockers and kind in self._blockers:
            return max(self._rest_ends - time.monotonic(), 0)
        return 0

    def __enter__(self) -> None:
        """Watched code can be interrupted during the block."""
        if _is_main_thread():
            self.note_turn()
            self._users += 1
            if self._users == 1:
                self._arm()

    def __exit__(self, *_: object) -> None:
        if _is_main_thread():
            self._users -= 1
            if not self._users:
                self._in_use.clear()
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _arm(self) -> None:
        if not (self._sampler and self._sampler.is_alive()):
            signal.signal(signal.SIGVTALRM, self._on_sample)
            # Python drops the handler as it exits, and the signal would then kill the process.
            atexit.register(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
            self._sampler = threading.Thread(target=self._sample, name="orderloom", daemon=True)
            self._sampler.start()
        self._in_use.set()
        # A regular expression keeps the GIL from the sampler, but uses CPU, which this timer
        # counts. The timer of wall time is left to `signal.alarm` and to test runners.
        signal.setitimer(signal.ITIMER_VIRTUAL, _SAMPLE, _SAMPLE)

    def _sample(self) -> None:
        while self._in_use.wait():
            time.sleep(_SAMPLE / 2)
            if self._users and time.monotonic() - self._turned_at > _SAMPLE:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGVTALRM)

    def _on_sample(self, _: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        # If the whole process was frozen, seconds have passed for which the code is not at fault.
        passed, self._sampled_at = min(now - self._sampled_at, 2 * _SAMPLE), now
        watch = watched.get()
        if watch is None or not watch.is_running:
            return
        if watch.turn != self._turn:
            watch.turn, watch.blocked = self._turn, 0
        watch.blocked += passed
        self._blocked += passed
        if self._blocked >= _LONG_BLOCK:
            self._blockers.add(watch.blame())
            self._rest_ends = now + self._blocked
        limit = max(watch.longest_block(), 1.5 * _SAMPLE)
        # An import that is cut short can leave its module broken for good.
        if watch.blocked >= (2 * limit if _is_importing(frame) else limit):
            watch.was_interrupted = self.has_just_interrupted = True
            raise Interrupted


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _is_importing(frame: FrameType | None) -> bool:
    while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


interrupter = Interrupter()
"""A process has one main thread, and so one of these."""
