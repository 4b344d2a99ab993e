"""The saga's app, with flows whose orders keep the slots busy."""

import asyncio

from benchmarks.apps.saga import Details, app
from orderloom import Context

__all__ = ["app"]

TENANTS = 1000


async def take_a_while(ctx: Context[Details]) -> None:
    await asyncio.sleep(0.25)


def tenant_of(details: Details) -> int:
    """An order with a negative number is a tenant of its own."""
    return details.number % TENANTS if details.number >= 0 else details.number


imported = app.flow("imported", details=Details)
imported.step(take_a_while)

shared = app.flow("shared", details=Details, fair_by=tenant_of)
shared.step(take_a_while)
