"""Event types that Orderloom alone writes. A posted one would overrule the true events."""

import re
from collections.abc import Iterable

from orderloom.errors import Invalid
from orderloom.events.producers.cdc.capture import Capture

# Of any flow, because another service's flows share the log.
_OF_FLOWS = re.compile(r"[\w-]+\.(Details|Progress)\.v\d+")


def refuse_reserved(types: Iterable[str], captures: Iterable[Capture]) -> None:
    captured = {name for capture in captures for name in capture.source.types}
    for name in types:
        if name.startswith("orderloom.") or _OF_FLOWS.fullmatch(name) or name in captured:
            raise Invalid.of({"type": f"{name} is written by Orderloom, and cannot be posted"})
