"""The console's menu."""

from typing import NamedTuple

from fastapi import Request

from orderloom.web.callers import Caller


class Section(NamedTuple):
    name: str
    path: str
    label: str
    verb: str
    thing: str | None = None


_SECTIONS = [
    Section("overview", "", "Overview", "read", "*"),
    Section("orders", "/orders", "Orders", "read"),
    Section("flows", "/flows", "Flows", "read"),
    Section("trouble", "/trouble", "Trouble", "read"),
    Section("limits", "/limits", "Limits", "monitor", "limits"),
    Section("schedules", "/schedules", "Schedules", "monitor", "schedules"),
    Section("signals", "/signals", "Signals", "read"),
    Section("views", "/views", "Views", "monitor", "subscriptions"),
    Section("sources", "/sources", "Sources", "monitor", "sources"),
    Section("subscriptions", "/subscriptions", "Subscriptions", "monitor", "subscriptions"),
    Section("letters", "/dead-letters", "Dead letters", "monitor", "subscriptions"),
    Section("personal", "/personal-data", "Personal data", "monitor", "erasures"),
    Section("nodes", "/nodes", "Nodes", "monitor", "nodes"),
]
_OF_ORDERS = ("orders", "flows", "trouble", "limits", "schedules", "signals")
"""The sections that an app without flows does not have."""


def sections_for(request: Request, caller: Caller) -> list[Section]:
    """Those that the caller may open. One who has none is not let into the console."""
    absent = () if request.app.state.takes_orders else _OF_ORDERS
    allowed = (each for each in _SECTIONS if caller.may(each.verb, each.thing))
    return [each for each in allowed if each.name not in absent]
