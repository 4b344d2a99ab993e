"""The flows that an app defines, in all their versions."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from orderloom.calls.code import Code, check_plain
from orderloom.codec.annotations import is_model
from orderloom.db.lending.protocol import Adapter
from orderloom.durations import Duration, seconds_of
from orderloom.errors import Invalid, Misconfigured
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.source import Source
from orderloom.orders.definition.context import Context
from orderloom.orders.definition.desk import Desk
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.limits import Limit
from orderloom.orders.definition.options import D, late_after_of
from orderloom.orders.store import exports

StandIn = Callable[[str, str, Code], Code]
"""From a step's name, "run" or "undo", and its code, the code to call instead."""


class Flows:
    def __init__(self, sources: Sources, open_desk: "Callable[[Flows], Desk]") -> None:
        self.limits: dict[str, Limit] = {}
        self.stand_in: StandIn | None = None
        """How the test harness and the demo replace a step."""
        self._sources = sources
        self.desk = open_desk(self)
        self._versions: dict[str, dict[int, Flow[Any]]] = {}

    def __iter__(self) -> Iterator[Flow[Any]]:
        return (flow for versions in self._versions.values() for flow in versions.values())

    @property
    def names(self) -> list[str]:
        return sorted({flow.name for flow in self})

    @property
    def adapters(self) -> dict[Adapter, str]:
        """Each with a step that uses it."""
        return {step.adapter: step.name for flow in self for step in flow.steps if step.adapter}

    def flow(
        self,
        name: str,
        *,
        details: type[D],
        version: int = 1,
        fair_by: Callable[[D], object] | None = None,
        keep: Duration | None = None,
        late_after: Duration | None = None,
    ) -> Flow[D]:
        """Define a flow, or a new version of one. `details` is the model of what is ordered.

        `fair_by` is a function of the details that names an order's tenant, so that tenants share
        the slots fairly. With `keep`, an order is deleted that long after it ended. With
        `late_after`, it is `late` if it has not ended that long after its submission.

        `fair_by` is called once, at submission, and only a hash of its answer is stored. Each
        version has its own `keep`, and a removed version uses that of the next higher one. Orders
        of a flow that the app no longer has are kept. A `keep` below the setting `log_retention`
        shortens that for the whole log, which removes only events that a newer one has replaced.
        """
        if not re.fullmatch(r"[A-Za-z][\w-]{0,62}", name):
            raise Misconfigured(f"{name!r} cannot name a flow: use letters, digits, _ and -")
        if not is_model(details):
            raise Misconfigured(f"The details of flow {name} must be a pydantic model")
        if not isinstance(version, int) or version < 1:
            raise Misconfigured(f"The version of flow {name} must be a whole number from 1")
        if version in self.versions(name):
            raise Misconfigured(f"Version {version} of flow {name} is defined twice")
        if not (fair_by is None or callable(fair_by)):
            raise Misconfigured(f"Flow {name}: fair_by must be a function of the details")
        if fair_by is not None:
            check_plain(fair_by, f"Flow {name}: fair_by")
        keep = None if keep is None else seconds_of(keep, f"Flow {name}: keep")
        versions = self._versions.setdefault(name, {})
        flow = versions[version] = Flow(
            name,
            details,
            version,
            fair_by=fair_by,
            keep=keep,
            late_after=late_after_of(late_after, f"Flow {name}"),
            desk=self.desk,
            versions=versions,
            define=self.flow,
        )
        self._sources.add(
            Source(
                f"{name}.Details", flow.Details, (f"{name}.Details.v{version}",), any_version=True
            )
        )
        self._sources.add(
            Source(f"{name}.Progress", flow.Progress, (f"{name}.Progress.v1",), any_version=True)
        )
        self._sources.export(flow.Details)(exports.details_of(name))
        self._sources.export(flow.Progress)(exports.progress_of(name))
        return flow

    def limit(
        self,
        name: str,
        *,
        per_second: float | None = None,
        at_once: int | None = None,
        key: Callable[[Context[Any]], object] | None = None,
    ) -> Limit:
        """Define a limit that holds across all nodes. A step takes it as `limit=`.

        `per_second` bounds how many attempts start, and `at_once` how many run together. With
        `key`, a function of the context, the figures hold for each key by itself.

        An idle limit saves nothing up for a burst, and a raised `per_second` takes effect within
        about ten seconds. An attempt counts for `at_once` until it has really stopped, or its dead
        node's lease has run out. Only a hash of each key is stored.
        """
        if name in self.limits:
            raise Misconfigured(f"Limit {name} is defined twice")
        limit = self.limits[name] = Limit(name, per_second, at_once, key)
        return limit

    def newest(self, name: str | None = None) -> Flow[Any]:
        """Its highest version. An app with one flow needs no name."""
        versions = [flow for flow in self if name in (None, flow.name)]
        if len({flow.name for flow in versions}) != 1:
            known = ", ".join(self.names)
            raise Invalid.of({"flow": f"must be one of: {known}" if known else "the app has none"})
        return max(versions, key=lambda flow: flow.version)

    def versions(self, name: str) -> dict[int, Flow[Any]]:
        return self._versions.get(name, {})

    def in_use(self, name: str, chosen: str) -> Flow[Any]:
        """The version that new orders take: the `chosen` one if the app has it, or the highest."""
        return self.versions(name).get(int(chosen or 0)) or self.newest(name)
