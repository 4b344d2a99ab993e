"""`orderloom keys`."""

import asyncio
from typing import Annotated

import typer

from orderloom.cli.command import Commands, Invocation
from orderloom.cli.output import warn
from orderloom.grants import service_publishing
from orderloom.web.keys import CACHE_SECONDS, Keys

commands = Commands("keys", "Make, list and revoke API keys.")


@commands.add()
async def create(
    call: Invocation,
    role: Annotated[
        str | None, typer.Option(help="service, viewer, operator, or one that the app declares.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="GRANT", help="In place of a role: VERB:THING, as in 'read:*'."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="Who holds it, for the audit trail.")] = None,
    publish: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Narrows the role service to these event types."),
    ] = None,
) -> None:
    """Make a key and print it, this once."""
    if publish:
        if role != "service" or allow:
            raise typer.BadParameter("is for --role service. Use --allow publish:PATTERN")
        name, role, allow = name or role, None, service_publishing(publish)
    async with call.connect() as runtime:
        made = await Keys(runtime.db, roles=runtime.app.roles).create(role, name, allow or None)
    if not call.as_json:
        warn(f"Made the key {made.id} ({made.name}). Only its hash is stored, so keep it now:")
    call.report(made, made.key)


@commands.add("list")
async def list_keys(call: Invocation) -> None:
    """List the keys, without their secrets."""
    async with call.connect() as runtime:
        keys = await Keys(runtime.db).all()
    call.report_list(
        keys,
        lambda key: {
            "Id": key.id,
            "Name": key.name,
            "Role": key.role,
            "Grants": " ".join(key.allow or ()),
            "Created": key.created_at,
            "Revoked": key.revoked_at,
        },
        empty="No keys yet. Make one with `orderloom keys create --role service`.",
    )


@commands.add()
async def revoke(call: Invocation, key_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke a key. When this returns, no server accepts it."""
    async with call.connect() as runtime:
        revoked = await Keys(runtime.db).revoke(key_id)
    await asyncio.sleep(CACHE_SECONDS)
    call.report(revoked, f"Revoked the key {revoked.id} ({revoked.name}).")
