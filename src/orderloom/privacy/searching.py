"""Narrowing a search for some persons and orders.

Nothing is indexed by person, since erasures are rare and every write would pay for it.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from pydantic_core import from_json

from orderloom.privacy.erased import with_plain

_MOST_NEEDLES = 300
_NAMES_AN_ID = re.compile(r"(^|_)ids?$|I[dD]s?$")


def pattern_for(ids: Collection[str]) -> str:
    """A pattern for `~*` that matches any key or JSON with one of these ids, and maybe others.

    It has each id's longest run of letters and digits, which JSON's escapes leave alone. The empty
    pattern matches everything.
    """
    needles = {max(re.findall("[A-Za-z0-9]*", each), key=len) for each in ids}
    return "" if "" in needles or len(needles) > _MOST_NEEDLES else "|".join(sorted(needles))


def ids_in(key: str | None, json: str | None) -> set[str]:
    """What may be an id in an event that has no model to say: its key, texts and numbered ids."""
    found = [key, *key.split("/")] if key else []
    with suppress(ValueError):
        found += _ids(from_json(json or ""))
    return with_plain(found)


def _ids(value: object, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _ids(child, name)
    elif isinstance(value, list):
        for child in value:
            yield from _ids(child, field)
    elif isinstance(value, str) or (isinstance(value, int) and _NAMES_AN_ID.search(field)):
        yield str(value)
