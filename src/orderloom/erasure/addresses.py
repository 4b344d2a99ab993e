"""From the email address or name that a request comes with to the ids that are erased."""

from email.utils import parseaddr

from orderloom.erasure.orders import orders_of
from orderloom.errors import Conflict
from orderloom.importing.opaque import OpaqueIds
from orderloom.runtime import Runtime
from orderloom.views.blanking import Erased


async def persons_meant(runtime: Runtime, given: str) -> list[str]:
    """The id to report on, and then any others that are the same person.

    An erased id is kept for good, so an address or a name stands only where it may be an id.
    """
    text = given.strip()
    if "@" not in text and " " not in text:
        return [given]
    known_by = parseaddr(text)[1] if "@" in text and text.endswith(">") else text
    finders = runtime.app.email_finders if "@" in text else []
    opaque = (await OpaqueIds.of(runtime.db)).of_person(known_by)
    found = set(await orders_of(runtime, {text, known_by, opaque}, any_case=bool(finders)))
    if not finders and opaque not in found:
        # It may be the key of a source, which only the app could tell.
        return [given]
    for find in finders:
        async with runtime.db.transaction() as connection:
            found.update(map(str, await find(connection, known_by)))
    left = found - (await Erased.among(runtime.db, found)).persons
    spellings = {each for each in left if each.lower() in (text.lower(), known_by.lower())}
    if len(others := sorted(left - spellings)) + bool(spellings) > 1:
        raise Conflict(
            "That fits several ids, so nothing was erased. "
            f"Erase each that is this person's: {', '.join(others)}."
            + " Then give it again, since it is an id itself."
            * bool(spellings)
        )
    meant = sorted(left or found)
    # An old file that is imported later would bring them back under the opaque id.
    return meant if opaque in found else [*meant, opaque]
