"""Taking out of an answer or a page what its caller may not see.

Without `personal`, that is the `Personal` fields of details, and whatever has no model to say what
it holds: results, signals' bodies, error texts and people's reasons. An erasure blanks the same.
"""

import copy
import dataclasses
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace
from pydantic import BaseModel

from orderloom.events.producers.backfills.reports import SourceStatus
from orderloom.events.subscriptions.reports import DeadLetter
from orderloom.orders.client.census import Group, TroubledOrders
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.client.listing import Summary
from orderloom.orders.definition.flows import Flows
from orderloom.orders.machine.state import Failure
from orderloom.orders.reports import AuditEntry, Order, OrderStep, UnclaimedSignal
from orderloom.privacy.personal import EVERYONE, Personal, PersonalField, blank, personal_fields
from orderloom.views.definition.views import Views
from orderloom.views.reports import Reconciliation
from orderloom.web.callers import Caller

T = TypeVar("T")

HIDDEN = "(hidden)"
"""In place of a text whose presence is itself a status, such as a subscription's last error."""

_BLANKS: dict[type, dict[str, Any]] = {
    Failure: {"message": None},
    OrderStep: {"result": None},
    AuditEntry: {"message": None, "traceback": None},
    UnclaimedSignal: {"key": HIDDEN, "body": None},
    TroubledOrders: {"example": None, "wordings": ()},
    OrderFilter: {"error": HIDDEN, "wording": HIDDEN},
    # An order's `cause` is only the class of its error.
    Order: {"parent_key": None},
    Summary: {"parent_key": None},
    # Its `cause` is in Orderloom's own words.
    SourceStatus: {},
}
_ERROR_TEXTS = ("error", "cause", "message", "traceback", "unchecked")
"""Any other report hides the fields with these names, and those that it marks as `Personal`."""


class Veil:
    def __init__(self, caller: Caller, flows: Flows, views: Views, flow: str = "*") -> None:
        """`flow` is the one that the answer is about, for the parts of it that name none."""
        self._caller = caller
        self._flows = flows
        self._views = views
        self._flow = flow
        self._hidden_keys: dict[str, bool] = {}

    def over(self, value: T) -> T:
        """A copy, at any depth, unless the caller may see everything."""
        if self._caller.may("personal", "*") and self._caller.may("get", "*"):
            return value
        return cast(T, self._shown(value, self._flow))

    def details(self, flow: str, version: int, details: dict[str, Any]) -> dict[str, Any]:
        if not self._caller.may("get", flow) and not self._caller.may("submit", flow):
            return {}
        if self._caller.may("personal", flow):
            return details
        if version not in self._flows.versions(flow):
            # Without its model, nothing says which of its fields are personal.
            return {}
        details = copy.deepcopy(details)
        blank(personal_of(self._flows, flow), details, None, EVERYONE)
        return details

    def _shown(self, value: Any, flow: str) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._shown(each, flow) for each in value if self._has_place(each))
        if type(value) is dict:
            return {name: self._shown(each, flow) for name, each in value.items()}
        if not (names := _field_names(value)):
            return value
        flow = getattr(value, "flow", None) or flow
        changes = {name: self._shown(getattr(value, name), flow) for name in names}
        if isinstance(value, Order):
            changes["details"] = self.details(flow, value.flow_version, value.details)
        if not self._caller.may("personal", flow):
            blanks = _BLANKS[type(value)] if type(value) in _BLANKS else _of_report(value)
            changes |= {name: each for name, each in blanks.items() if changes[name] is not None}
            if isinstance(value, Summary):
                changes["fields"] = self._plain_fields(value)
        return _with(value, changes | self._personal_keys(value))

    def _personal_keys(self, value: object) -> dict[str, Any]:
        """What to put in their place, in a report on a view that is grouped by a personal field."""
        if isinstance(value, Reconciliation) and self._hides_keys(value.view):
            blanks = {"key": HIDDEN, "row": None}
            return {"examples": [_with(each, blanks) for each in value.examples]}
        if isinstance(value, DeadLetter) and value.subscription_kind in ("view", "sink"):
            # A sink's name is its view's, a dot, and its own.
            view = value.view or value.subscription.partition(".")[0]
            if self._hides_keys(view):
                names = ("row_key", "entity_key", "event_id")
                return {name: HIDDEN for name in names if getattr(value, name) is not None}
        return {}

    def _hides_keys(self, view: str) -> bool:
        if view not in self._hidden_keys:
            self._hidden_keys[view] = self._caller.sight.hides_keys(self._views, view)
        return self._hidden_keys[view]

    def _has_place(self, item: object) -> bool:
        """A list leaves out what is of a flow that the caller cannot read."""
        if isinstance(item, (Order, Summary, Group, TroubledOrders, UnclaimedSignal)):
            return self._caller.may("get", item.flow)
        return True

    def _plain_fields(self, summary: Summary) -> dict[str, str]:
        details = self.details(summary.flow, summary.flow_version, summary.fields)
        return {name: text for name, text in details.items() if text is not None}


def personal_of(flows: Flows, flow: str) -> list[PersonalField]:
    """Of all its versions, since an order may have had the details of another."""
    models: set[type[BaseModel]] = {each.details_model for each in flows.versions(flow).values()}
    return [field for model in models for field in personal_fields(model)]


def _field_names(value: object) -> list[str]:
    if isinstance(value, BaseModel):
        return list(type(value).model_fields)
    if isinstance(value, Struct):
        return list(value.__struct_fields__)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [each.name for each in dataclasses.fields(value)]
    return []


def _of_report(value: object) -> dict[str, Any]:
    fields = type(value).model_fields if isinstance(value, BaseModel) else {}
    return {
        name: HIDDEN if isinstance(getattr(value, name), str) else None
        for name, field in fields.items()
        if name in _ERROR_TEXTS or any(isinstance(each, Personal) for each in field.metadata)
    }


def _with(value: Any, changes: dict[str, Any]) -> Any:
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    if isinstance(value, Struct):
        return replace(value, **changes)
    shown = copy.copy(value)
    for name, each in changes.items():
        object.__setattr__(shown, name, each)
    return shown
