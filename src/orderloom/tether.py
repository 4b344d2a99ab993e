"""Making a child process end with its parent, however the parent ends."""

import fcntl
import os
import signal
import sys


class Tether:
    """A pipe that only the parent can write to. When the kernel closes it, it signals the child.

    That needs no help from the child, which may be stopped, or stuck in C. Only Linux can choose
    the signal, so elsewhere this does nothing.
    """

    def __init__(self) -> None:
        self.childs_end, self._own_end = os.pipe()

    def tie(self, pid: int, signal_: signal.Signals) -> None:
        """Call it once the child has been started, with `childs_end` among its descriptors."""
        if sys.platform == "linux":
            fcntl.fcntl(self.childs_end, fcntl.F_SETOWN, pid)
            fcntl.fcntl(self.childs_end, fcntl.F_SETSIG, signal_)
            fcntl.fcntl(self.childs_end, fcntl.F_SETFL, os.O_ASYNC)
        os.close(self.childs_end)

    def close(self) -> None:
        """Call it once the child has ended."""
        os.close(self._own_end)
