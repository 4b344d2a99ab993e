"""The names that users import from `orderloom`."""

from orderloom.app import App
from orderloom.db.pages import Page
from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.erasure.reports import ErasureReport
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
from orderloom.events.producers.backfills.reports import Backfill, SourceStatus
from orderloom.events.producers.inputs.definition import Event
from orderloom.events.producers.relays import RelayReport
from orderloom.events.sources.exports import Entity
from orderloom.events.sources.markers import EventTime, Key
from orderloom.events.subscriptions.reports import DeadLetter, Retry, SubscriptionStatus
from orderloom.importing.files import ImportedOrder, ImportFile, RefusedOrder
from orderloom.orders.client.bulk import BulkAction
from orderloom.orders.client.flows import FlowReport, Pause
from orderloom.orders.client.funnel import Funnel
from orderloom.orders.definition.context import Context, KeepWaiting, Reject, RetryAfter
from orderloom.orders.definition.flow import Flow
from orderloom.orders.dispatch.usage import LimitReport
from orderloom.orders.machine.rules import RetryPolicy
from orderloom.orders.machine.state import Failure, OrderStatus, StepStatus
from orderloom.orders.reports import AuditEntry, Child, Order, OrderProgress
from orderloom.orders.schedules.control import ScheduleReport
from orderloom.privacy.erased import Erasure
from orderloom.privacy.personal import Personal
from orderloom.reactions.context import Reaction
from orderloom.views.definition.joins import Count, History, Lookup, Many, One, Sum
from orderloom.views.reports import (
    PersonalData,
    Rebuild,
    Reconciliation,
    RowCount,
    RowPage,
    ViewStatus,
)

__all__ = [
    "App",
    "AuditEntry",
    "Backfill",
    "BulkAction",
    "Child",
    "Conflict",
    "Connection",
    "Context",
    "Count",
    "DeadLetter",
    "Entity",
    "Erasure",
    "ErasureReport",
    "Event",
    "EventTime",
    "Failure",
    "Flow",
    "FlowReport",
    "Funnel",
    "History",
    "ImportFile",
    "ImportedOrder",
    "Invalid",
    "KeepWaiting",
    "Key",
    "LimitReport",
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
    "Page",
    "Pause",
    "Personal",
    "PersonalData",
    "Reaction",
    "Rebuild",
    "Reconciliation",
    "RefusedOrder",
    "Reject",
    "RelayReport",
    "Retry",
    "RetryAfter",
    "RetryPolicy",
    "RowCount",
    "RowPage",
    "ScheduleReport",
    "SourceStatus",
    "Statements",
    "StepStatus",
    "SubscriptionStatus",
    "Sum",
    "TooLarge",
    "Unavailable",
    "ViewStatus",
]
