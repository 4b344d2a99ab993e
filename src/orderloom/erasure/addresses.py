"""From the email address that a request comes with to the id that is erased."""

from orderloom.erasure.orders import orders_of
from orderloom.errors import Conflict
from orderloom.importing.opaque import OpaqueIds
from orderloom.runtime import Runtime
from orderloom.views.blanking import Erased


async def person_meant(runtime: Runtime, given: str) -> str:
    """An erased id is kept for good, so an address stands only where it really is an id."""
    if "@" not in given or not runtime.app.email_finders:
        return given
    address = given.strip()
    opaque = (await OpaqueIds.of(runtime.db)).of_person(address)
    found = set(await orders_of(runtime, {address, opaque}))
    async with runtime.db.transaction() as connection:
        for find in runtime.app.email_finders:
            found.update(map(str, await find(connection, address)))
    left = found - (await Erased.among(runtime.db, found)).persons
    if len(left) > 1:
        others = ", ".join(sorted(left - {address}))
        raise Conflict(
            f"That email address belongs to {len(left)} ids, so nothing was erased. "
            f"Erase each that is this person's: {others}."
            + " Then give the address again, since it is an id itself."
            * (address in left)
        )
    return min(left or found or {opaque})
