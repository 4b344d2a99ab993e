"""SQL functions, with their types and views, as source code.

They stand in `*.functions.sql` files beside the modules that call them. They are installed under
names that end in a hash of all those files, so a release that is still running keeps its own.
One such set is an edition. It stays until a migration retires the releases that use it.
"""

import hashlib
import re
from functools import cache
from pathlib import Path

_SOURCE = "\n".join(
    file.read_text(encoding="utf-8")
    for file in sorted(Path(__file__).parents[1].rglob("*.functions.sql"))
)
_NAMES = re.findall(r"^CREATE (?:FUNCTION|TYPE|VIEW) orderloom\.(\w+)", _SOURCE, re.MULTILINE)
# Comments and quoted texts are matched too, so that a name inside one is passed over.
_MENTION = re.compile(rf"--.*|'[^']*'|(\borderloom\.(?:{'|'.join(_NAMES)})\b)")

# A view keeps the columns that its table had when it was made, so a new migration is a new edition.
_MIGRATIONS = sorted(file.name for file in Path(__file__).with_name("migrations").glob("*.sql"))

EDITION = hashlib.sha256("\n".join([_SOURCE, *_MIGRATIONS]).encode()).hexdigest()[:10]


def with_installed_names(sql: str) -> str:
    """`orderloom.save` becomes `orderloom.save_1a2b3c4d5e`, and so on."""
    return _MENTION.sub(lambda found: f"{found[1]}_{EDITION}" if found[1] else found[0], sql)


@cache
def call_of(function: str) -> str:
    """As SQL, in which `{}` stands for the one argument."""
    return with_installed_names(f"orderloom.{function}") + "({})"


def definitions() -> str:
    return with_installed_names(_SOURCE)
