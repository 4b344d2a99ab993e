"""`orderloom migrate`."""

from orderloom.cli.command import Commands, Invocation
from orderloom.events.opening import migrate_log

commands = Commands()


@commands.add()
async def migrate(call: Invocation) -> None:
    """Bring the databases up to date. It is safe while the previous release runs."""
    applied = await migrate_log(call.settings)
    async with call.connect(migrate_at_start=True) as runtime:
        applied += runtime.migrated
    call.report({"applied": applied}, *(f"Applied {name}" for name in applied), "Up to date.")
