"""What operators see of flows, and do with them: choosing a version, and pausing."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from orderloom.cluster.wakeups import Wakeups
from orderloom.codec.storable import printable
from orderloom.db.batching import GroupCommit
from orderloom.db.pool import Database
from orderloom.db.sql import Statements
from orderloom.errors import Conflict, Invalid, unknown_name
from orderloom.orders import topics
from orderloom.orders.client.census import Census, take_census
from orderloom.orders.client.commands import check_reason_text
from orderloom.orders.client.moves import version_of
from orderloom.orders.definition.flow import Flow
from orderloom.orders.definition.flows import Flows
from orderloom.privacy.personal import Personal
from orderloom.telemetry.logs import log

EVERYTHING = "*"
"""In place of a flow's name: every flow, schedule and reaction."""

_sql = Statements(__file__)


class Pause(BaseModel):
    flow: str = Field(description="* for every flow, schedule and reaction.")
    step: str | None = Field(description="Null for the whole flow.")
    paused_by: str
    reason: Annotated[str | None, Personal()]
    paused_at: datetime


class FlowVersion(BaseModel):
    version: int
    unfinished: int
    nodes: list[str] = Field(description="The running processors that have it.")
    in_app: bool = Field(description="Whether the app that answers has it.")


class FlowReport(BaseModel):
    name: str
    version_in_use: int | None = Field(description="The one that new orders take.")
    chosen_by: str | None = Field(description="Null if that is simply the highest.")
    versions: list[FlowVersion]
    pauses: list[Pause]
    paused_orders: int
    late_orders: int


class FlowControl:
    def __init__(self, flows: Flows, db: Database, wakeups: Wakeups) -> None:
        self._flows = flows
        self._db = db
        self._wakeups = wakeups
        self._choices = GroupCommit(self._read_choices, limit=1000)

    async def in_use(self, flow: Flow[Any]) -> Flow[Any]:
        """The version of it that a new order takes."""
        if len(self._flows.versions(flow.name)) < 2:
            return flow
        return self._flows.in_use(flow.name, await self._choices.submit(flow.name))

    async def reports(self) -> list[FlowReport]:
        """The app's flows, and any others that have unfinished orders."""
        census, pauses = await take_census(self._db), await self.pauses()
        choices = {row["flow"]: row for row in await self._db.fetch(_sql.choices)}
        offers = await self._db.fetch(_sql.offers)
        names = {*self._flows.names, *(group.flow for group in census.groups if group.version)}
        reports = []
        for name in sorted(names):
            own, choice = self._flows.versions(name), choices.get(name)
            choice = choice if choice and choice["version"] in own else None
            nodes = {row["version"]: row["nodes"] for row in offers if row["flow"] == name}
            reports.append(
                FlowReport(
                    name=name,
                    version_in_use=choice["version"] if choice else max(own, default=None),
                    chosen_by=choice["chosen_by"] if choice else None,
                    versions=_versions(name, set(own), nodes, census),
                    pauses=[each for each in pauses if each.flow in (name, EVERYTHING)],
                    paused_orders=census.count("paused", flow=name),
                    late_orders=census.count("late", flow=name),
                )
            )
        return reports

    async def report(self, name: str) -> FlowReport:
        reports = {each.name: each for each in await self.reports()}
        if name not in reports:
            raise unknown_name("flow", name, reports)
        return reports[name]

    async def use(self, name: str, version: int | Literal["latest"], *, actor: str) -> FlowReport:
        await self.report(name)
        if version == "latest":
            await self._db.execute(_sql.use_latest, name)
        else:
            version_of(self._flows, name, version)
            await self._db.execute(_sql.use, name, version, printable(actor))
        log.info("a flow's version was chosen", flow=name, version=version, actor=actor)
        return await self.report(name)

    async def pauses(self) -> list[Pause]:
        return [Pause(**row) for row in await self._db.fetch(_sql.pauses)]

    async def pause(
        self, name: str, step: str | None = None, *, actor: str, reason: str | None = None
    ) -> list[Pause]:
        """Returns the pauses that now hold for the flow."""
        check_reason_text(reason)
        await self._check(name, step)
        await self._db.execute(_sql.pause, name, step or "", printable(actor), reason)
        log.info("a flow was paused", flow=name, step=step, actor=actor)
        return await self._pauses_of(name)

    async def resume(self, name: str, step: str | None = None, *, actor: str) -> list[Pause]:
        """Ends that pause and all narrower ones. Returns the pauses that still hold."""
        pauses = await self._pauses_of(name)
        # A step that has left the app can still be resumed.
        if not any((each.flow, each.step) == (name, step) for each in pauses):
            await self._check(name, step)
            if name != EVERYTHING and any(each.step is None for each in pauses if step):
                raise Conflict("The whole flow is paused, so one step cannot go on by itself")
        await self._db.execute(_sql.resume, name, step)
        for topic in (topics.DISPATCH, topics.SCHEDULES):
            self._wakeups.send(topic)
        log.info("a flow was resumed", flow=name, step=step, actor=actor)
        return await self._pauses_of(name)

    async def _pauses_of(self, name: str) -> list[Pause]:
        pauses = await self.pauses()
        return [each for each in pauses if EVERYTHING in (name, each.flow) or each.flow == name]

    async def _check(self, name: str, step: str | None) -> None:
        """A mistyped name would pause nothing, and say that it had."""
        if name == EVERYTHING:
            if step is not None:
                raise Invalid.of({"step": "needs a flow"})
            return
        if name not in self._flows.names:
            await self.report(name)  # Only then: it counts the backlog, which a pause cannot await.
        steps = {each.name for flow in self._flows.versions(name).values() for each in flow.steps}
        if step is not None and step not in steps:
            raise unknown_name("step", step, steps)

    async def _read_choices(self, names: list[str]) -> list[str]:
        chosen = {row["flow"]: str(row["version"]) for row in await self._db.fetch(_sql.choices)}
        return [chosen.get(name, "") for name in names]


def _versions(
    name: str, own: set[int], nodes: dict[int, list[str]], census: Census
) -> list[FlowVersion]:
    used = {group.version for group in census.groups if group.flow == name and group.version}
    return [
        FlowVersion(
            version=version,
            unfinished=census.count(flow=name, version=version),
            nodes=nodes.get(version, []),
            in_app=version in own,
        )
        for version in sorted({*own, *nodes, *used})
    ]
