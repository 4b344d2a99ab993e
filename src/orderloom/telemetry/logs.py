"""Logs: JSON for machines, readable on a terminal, and free of users' values."""

import logging
import re
import sys
import traceback
from contextvars import ContextVar

import structlog
from structlog.contextvars import STRUCTLOG_KEY_PREFIX
from structlog.typing import EventDict, Processor

from orderloom.settings import Settings

_whole_tracebacks = False


# structlog adds every variable with its prefix to a line. Its own way to set one is slower.
logged_order: ContextVar[str] = ContextVar(f"{STRUCTLOG_KEY_PREFIX}order_id")
logged_step: ContextVar[str] = ContextVar(f"{STRUCTLOG_KEY_PREFIX}step")


def _describe_exception(_: object, __: str, entry: EventDict) -> EventDict:
    """Keep an exception's type and place. Its text may hold personal values."""
    error = entry.pop("exc_info", None)
    if isinstance(error, tuple):
        error = error[1]
    if isinstance(error, BaseException):
        frames = list(traceback.walk_tb(error.__traceback__))[-6:]
        entry["error"] = type(error).__name__
        if _whole_tracebacks:
            entry["exception"] = "".join(traceback.format_exception(error))
        else:
            entry["where"] = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    return entry


def _shorten_asyncio_report(_: object, __: str, entry: EventDict) -> EventDict:
    """After its first words, asyncio quotes the exception's text and a callback's arguments."""
    if entry["_record"].name == "asyncio":
        entry["event"] = re.split(r"[\n(]", entry["event"], maxsplit=1)[0]
    return entry


log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("orderloom"),
    wrapper_class=structlog.stdlib.BoundLogger,
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        _describe_exception,
        structlog.stdlib.render_to_log_kwargs,
    ],
)


def configure_logs(settings: Settings, *, dev: bool = False) -> None:
    """Send all logging to standard error. A program that embeds Orderloom keeps its own set-up.

    `dev` shows whole tracebacks, with whatever personal values their messages hold.
    """
    global _whole_tracebacks
    _whole_tracebacks = dev
    as_text = settings.logs_as_text(dev=dev)
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True)
        if as_text
        else structlog.processors.JSONRenderer()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.contextvars.merge_contextvars,
                structlog.stdlib.ExtraAdder(),
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper(fmt="%H:%M:%S" if as_text else "iso"),
                _describe_exception,
                _shorten_asyncio_report,
            ],
            processor=renderer,
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("orderloom").setLevel(settings.log_level.upper())
