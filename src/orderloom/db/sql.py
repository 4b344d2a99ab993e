"""Named statements, read from the `.sql` file beside the module that runs them."""

import re
from pathlib import Path

from orderloom.db.functions import with_installed_names
from orderloom.errors import Misconfigured

_NAME_LINE = re.compile(r"^[^\S\n]*--[^\S\n]*name[^\S\n]*:(.*)$", re.MULTILINE | re.IGNORECASE)


class Statements:
    """`Statements(__file__).claim` is the text under the line `-- name: claim`."""

    def __init__(self, module_file: str) -> None:
        file = Path(module_file).with_suffix(".sql")
        text = with_installed_names(file.read_text(encoding="utf-8-sig"))
        _, *sections = _NAME_LINE.split(text)
        for name, body in zip(map(str.strip, sections[::2]), sections[1::2], strict=True):
            if not name.isidentifier() or name in vars(self):
                raise Misconfigured(
                    f"{file} has the line `-- name: {name}`. "
                    "Give each statement a name of its own, such as `find_order`."
                )
            setattr(self, name, re.sub(r"^\s*--.*\n", "", body, flags=re.MULTILINE).strip())

    def __getattr__(self, name: str) -> str:
        raise AttributeError(f"there is no statement named {name}")
