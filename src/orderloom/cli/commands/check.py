"""`orderloom check`."""

import asyncio
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from orderloom.app import App
from orderloom.cli.command import Commands, Invocation
from orderloom.cluster.wakeups import Wakeups
from orderloom.db.embedded import embedded_server
from orderloom.db.migrate import OWN_SCOPE, has_scope, missing_migrations
from orderloom.db.pool import Database
from orderloom.errors import Misconfigured
from orderloom.orders.client.fit import changed_versions, missing_versions
from orderloom.settings import Settings
from orderloom.views.generations.registry import Registry

commands = Commands()


@commands.add()
async def check(
    call: Invocation,
    other_flow: Annotated[
        list[str] | None, typer.Option(help="A flow that another app runs in this database.")
    ] = None,
) -> None:
    """Exit with 1 if this code would be refused at start, or would strand unfinished orders.

    It changes nothing, so run it before each deploy.
    """
    findings = _Findings(other_flow or [])
    await findings.note_refusal(findings.gather(call))
    lines = [*(findings.problems or ["This code can be deployed."]), *findings.unchecked]
    report = {"ok": not findings.problems, "problems": findings.problems}
    call.report(report | {"unchecked": findings.unchecked}, *lines)
    if findings.problems:
        raise typer.Exit(1)


class _Findings:
    def __init__(self, other_flows: list[str]) -> None:
        self.problems: list[str] = []
        self.unchecked: list[str] = []
        self._other_flows = other_flows

    async def note_refusal(self, checking: Awaitable[object]) -> None:
        try:
            await checking
        except Misconfigured as refusal:
            self.problems.append(str(refusal))

    async def gather(self, call: Invocation) -> None:
        app, settings = call.named_app, call.settings
        for flow in app.flows:
            flow.check()
        app.asgi()
        async with AsyncExitStack() as stack:
            if settings.database_url:
                url = settings.database_url.get_secret_value()
            elif (settings.embedded_folder / "postgres").exists():
                server = embedded_server(settings.embedded_folder)
                url = await asyncio.to_thread(stack.enter_context, server)
            else:
                self.unchecked.append("There is no database yet, so only the code was checked.")
                return
            db = read_db = await stack.enter_async_context(Database.open(url))
            await db.check()
            if settings.read_database_url:
                read_url = settings.read_database_url.get_secret_value()
                read_db = await stack.enter_async_context(Database.open(read_url))
            if await has_scope(db, OWN_SCOPE):
                self.problems += await changed_versions(db, app.flows)
                self.problems += await missing_versions(db, app.flows, self._other_flows)
            await self.note_refusal(self._migrations(app, settings, db))
            await self.note_refusal(self._views(app, settings, db, read_db))

    async def _migrations(self, app: App, settings: Settings, db: Database) -> None:
        missing = await missing_migrations(db)
        for scope, folder in app.migration_folders.items():
            missing += await missing_migrations(db, scope, folder)
        if missing and not settings.migrate_at_start:
            raise Misconfigured(
                f"The database lacks {', '.join(missing)}, and ORDERLOOM_MIGRATE_AT_START is off. "
                "Run `orderloom migrate` first"
            )

    async def _views(self, app: App, settings: Settings, db: Database, read_db: Database) -> None:
        for name in app.views.names:
            app.views.shape(app.views.newest(name))
        if not await missing_migrations(read_db):
            async with Wakeups.open(db) as wakeups:
                await Registry(app.views, read_db, db, wakeups, settings.node_timeout).check()
        elif app.views.names:
            self.unchecked.append("Views are compared with the stored ones only after `migrate`.")
