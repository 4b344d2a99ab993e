"""An order's state as JSON: the text that its row stores, and the event that tells of it.

The stored text is one flat object, with the fields of all the state's groups side by side.
"""

from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import msgspec
from msgspec.structs import astuple, fields

from orderloom.orders.machine.state import (
    NOTHING_UNUSUAL,
    Handled,
    Lane,
    Losses,
    Operation,
    OrderState,
    OrderStatus,
    Reason,
    StepState,
    Trouble,
    Wait,
)
from orderloom.orders.reports import OrderProgress, ProgressFailure

FORMAT = 2
"""Raise it whenever a stored field is added or changes its meaning."""

_encode = msgspec.json.encode

# The end of a step's array when all its fields from `undo_attempts` on have their defaults. Most
# steps end so, and cutting that off halves an order's row. A short array reads back with the
# defaults. This text ends in `""]`, which cannot occur inside a JSON string, where quotes are
# escaped.
_UNUSED_FIELDS = b"," + _encode(astuple(StepState(""))[6:])[1:]

_GROUPS = Handled, Lane, Wait, Trouble, Losses
_OWN_FIELDS = [each for each in fields(OrderState) if each.type not in _GROUPS]
_FIELDS = _OWN_FIELDS + [each for group in _GROUPS for each in fields(group)]
_OWN = len(_OWN_FIELDS)
_ENDS = list(accumulate((len(fields(group)) for group in _GROUPS), initial=_OWN))

_Stored: Any = msgspec.defstruct(
    "_Stored",
    [*((each.encode_name, each.type, each.default) for each in _FIELDS), ("format", int, 1)],
    omit_defaults=True,
    forbid_unknown_fields=True,
    gc=False,
)


class _LenientStep(StepState, forbid_unknown_fields=False):
    pass


class _LenientLane(Lane, forbid_unknown_fields=False):
    pass


class _Lenient(_Stored, forbid_unknown_fields=False):  # type: ignore[misc, call-arg]
    steps: list[_LenientStep]
    lanes: dict[int, _LenientLane] | None = None


_decode_strictly = msgspec.json.Decoder(_Stored).decode
_decode_leniently = msgspec.json.Decoder(_Lenient).decode


def state_from_json(text: str | msgspec.Raw) -> OrderState:
    """For showing. It passes over what a newer release has added, so it is never written back."""
    return _grouped(_decode_leniently(text))


@lru_cache(maxsize=64)
def state_to_work_on(text: str) -> OrderState | None:
    """None unless this code understands all of it. New orders share one, so change only a copy."""
    try:
        stored = _decode_strictly(text)
    except msgspec.ValidationError:
        return None
    return _grouped(stored) if stored.format <= FORMAT else None


def state_to_json(state: OrderState) -> str:
    whole = astuple(state)
    values = whole[:_OWN] + astuple(state.handled) + astuple(state.work)
    if whole[-3:] != NOTHING_UNUSUAL:
        values += astuple(state.wait) + astuple(state.trouble) + astuple(state.losses)
    stored = _Stored(*values)
    stored.format = FORMAT
    return b"]".join(_encode(stored).split(_UNUSED_FIELDS)).decode()


def _grouped(stored: Any) -> OrderState:
    values = astuple(stored)
    groups: list[Any] = [
        group(*values[start:end])
        for group, (start, end) in zip(_GROUPS, pairwise(_ENDS), strict=True)
    ]
    return OrderState(*values[:_OWN], *groups)


def event_of(state: OrderState, late: bool = False) -> str:
    failure = state.failure and (state.failure.step, state.failure.reason)
    needs_attention = state.attention is not None
    return _event(state.status, state.current_step, state.operation, needs_attention, failure, late)


@lru_cache(maxsize=4096)
def _event(
    status: OrderStatus,
    step: str | None,
    operation: Operation | None,
    needs_attention: bool,
    failure: tuple[str | None, Reason] | None,
    late: bool,
) -> str:
    return OrderProgress(
        status=status,
        current_step=step,
        operation=operation,
        needs_attention=needs_attention,
        late=late,
        failure=ProgressFailure(step=failure[0], reason=failure[1]) if failure else None,
    ).model_dump_json(exclude_none=True, exclude=None if late else {"late"})
