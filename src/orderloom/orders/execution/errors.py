"""What the outcome of a call that has not returned means for its order, or for a reaction."""

import traceback

from orderloom.calls.outcomes import ConnectionLost, Deferred, Raised, TimedOut
from orderloom.codec.storable import printable
from orderloom.db.errors import is_collision
from orderloom.db.lending.loan import EndedByUser
from orderloom.orders.definition.context import KeepWaiting, Reject, RetryAfter
from orderloom.orders.machine.outcomes import Excused, Failed, Postponed
from orderloom.telemetry.logs import log

MAX_TRACEBACK_LENGTH = 8000

_OWN_PACKAGES = ("orderloom.calls", "orderloom.db.lending", __package__)
_CONNECTION_LOST = Failed(
    "error", "Its connection to the database was lost", cause="connection_lost"
)


def setback_of(
    outcome: Raised | TimedOut | Deferred | ConnectionLost, *, transactional: bool, **for_log: str
) -> Failed | Excused | Postponed:
    match outcome:
        case Deferred(seconds):
            return Postponed(seconds)
        case TimedOut(message, None):
            return Failed("timeout", message)
        case TimedOut(message, BaseException() as error):
            log.error("a call blocked the event loop and was interrupted", exc_info=error)
            return Failed("timeout", message, traceback=_traceback_of(error))
        case Raised(raised):
            error = ungrouped(raised)
        case ConnectionLost(BaseException() as raised) if isinstance(ungrouped(raised), Reject):
            error = ungrouped(raised)
        case _:
            return Excused(_CONNECTION_LOST)
    match error:
        case Reject():
            return Failed("rejected", text_of(error), retryable=False)
        case RetryAfter():
            return Postponed(error.seconds)
        case EndedByUser():
            return Failed("error", "It committed or rolled back ctx.db itself", retryable=False)
        case _ if transactional and is_collision(error):
            return Excused(_failure(error))
    log.warning("an attempt failed", exc_info=error, **for_log)
    return _failure(error)


def ungrouped(error: BaseException) -> BaseException:
    """Of a task group's errors, the one that says what is to happen next, or else the first."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup((Reject, RetryAfter, KeepWaiting)) or error).exceptions[0]
    return error


def _failure(error: BaseException) -> Failed:
    cause = printable(type(error).__name__, 200)
    message = f"{cause}: {text_of(error)}".removesuffix(": ")
    return Failed("error", message, cause=cause, traceback=_traceback_of(error))


def text_of(error: BaseException) -> str:
    try:
        return printable(str(error))
    except Exception:
        return "(its message cannot be read)"


def _traceback_of(error: BaseException) -> str:
    """From the user's own first frame on. Of a long one the end is kept, which has the cause."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") in _OWN_PACKAGES:
        frames = frames.tb_next
    parts = traceback.format_exception(type(error), error, frames)
    return printable(
        "".join(printable(part) for part in parts)[-MAX_TRACEBACK_LENGTH:], MAX_TRACEBACK_LENGTH
    )
