"""The console's menu."""

from typing import NamedTuple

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


def sections_for(caller: Caller) -> list[Section]:
    """Those that the caller may open. One who has none is not let into the console."""
    return [each for each in _SECTIONS if caller.may(each.verb, each.thing)]
