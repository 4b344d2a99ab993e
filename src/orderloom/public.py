"""The names that users import from `orderloom`."""

from orderloom.app import App
from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.errors import (
    Conflict,
    Invalid,
    Misconfigured,
    NotFound,
    OrderloomError,
    TooLarge,
    Unavailable,
)
from orderloom.events.log.stream import Message
from orderloom.events.producers.inputs.definition import Event
from orderloom.events.sources.exports import Entity
from orderloom.events.sources.markers import EventTime, Key
from orderloom.importing.files import ImportedOrder, ImportFile, RefusedOrder
from orderloom.orders.definition.context import Context, KeepWaiting, Reject, RetryAfter
from orderloom.orders.definition.flow import Flow
from orderloom.orders.machine.rules import RetryPolicy
from orderloom.orders.machine.state import Failure, OrderStatus, StepStatus
from orderloom.orders.reports import Child, Order, OrderProgress
from orderloom.privacy.erased import Erasure
from orderloom.privacy.personal import Personal
from orderloom.reactions.context import Reaction
from orderloom.views.definition.joins import Count, History, Lookup, Many, One, Sum
from orderloom.views.reports import RowPage

__all__ = [
    "App",
    "Child",
    "Conflict",
    "Connection",
    "Context",
    "Count",
    "Entity",
    "Erasure",
    "Event",
    "EventTime",
    "Failure",
    "Flow",
    "History",
    "ImportFile",
    "ImportedOrder",
    "Invalid",
    "KeepWaiting",
    "Key",
    "Lookup",
    "Many",
    "Message",
    "Misconfigured",
    "NotFound",
    "One",
    "Order",
    "OrderProgress",
    "OrderStatus",
    "OrderloomError",
    "Personal",
    "Reaction",
    "RefusedOrder",
    "Reject",
    "RetryAfter",
    "RetryPolicy",
    "RowPage",
    "Statements",
    "StepStatus",
    "Sum",
    "TooLarge",
    "Unavailable",
]
