"""Whoever has sent a request: a key, a person who has signed in, or a reader with a token."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from orderloom.errors import Forbidden
from orderloom.grants import Grants
from orderloom.views.generations.sight import Owner, Sight
from orderloom.views.query.tokens import Reader


@dataclass(frozen=True)
class Caller:
    name: str
    actor: str
    """How the audit trail names it."""
    grants: Grants
    roles: Sequence[str] = ()
    reader: Reader | None = None
    """Set if its grants hold only for one owner's rows."""

    @property
    def sight(self) -> Sight:
        reader = self.reader
        owner = Owner(reader.field or "", reader.owner) if reader else None
        return Sight(owner, partial(self.may, "personal"))

    def may(self, verb: str, thing: str | None = None) -> bool:
        return self.grants.allows(verb, thing)

    def require(self, verb: str, thing: str | None = None) -> None:
        if self.may(verb, thing):
            return
        if self.reader:
            raise Forbidden("A reader's token opens only the views with its owner field")
        needed = f"the grant {verb}:{thing[:200]}" if thing else f"a grant to {verb}"
        raise Forbidden(f"This needs {needed}, which {self.name} does not have")

    def may_in_bulk(self, action: str, flow: str | None) -> bool:
        return self.may("read", flow or "*") and self.may(action, flow or "*")

    def require_in_bulk(self, action: str, flow: str | None) -> None:
        """A filter that names no flow reaches them all."""
        self.require("read", flow or "*")
        self.require(action, flow or "*")
