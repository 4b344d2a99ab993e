"""Orders that finish or are undone, and views across services, on PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orderloom.public import *  # noqa: F403
else:
    # Loaded at first use, because the parent process of `serve` must stay small.
    def __getattr__(name):
        public = import_module("orderloom.public")
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module 'orderloom' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__():
        return [*globals(), *__getattr__("__all__")]
