"""Whoever has sent a request: a key, a person who has signed in, or a reader with a token."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel

from orderloom.errors import Forbidden
from orderloom.grants import Grants
from orderloom.orders.client.filters import OrderFilter
from orderloom.orders.definition.desk import Sending
from orderloom.views.generations.sight import Owner, Sight
from orderloom.views.query.tokens import TokenHolder


class Person(BaseModel):
    """What a session keeps of someone whom the OpenID provider has vouched for."""

    issuer: str
    name: str
    login: str
    groups: list[str]


@dataclass(frozen=True)
class Caller:
    name: str
    actor: str
    """How the audit trail names it."""
    grants: Grants
    roles: Sequence[str] = ()
    reader: TokenHolder | None = None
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

    def sending(self, name: str, body: Any, **where: Any) -> Sending:
        blind = not self.may("personal", "*")
        return Sending(name, body, actor=self.actor, sender=self.name, blind=blind, **where)

    def may_in_bulk(self, action: str, flow: str | None) -> bool:
        return self.may("read", flow or "*") and self.may(action, flow or "*")

    def require_in_bulk(self, action: str, wanted: OrderFilter) -> None:
        """A filter that names no flow reaches them all."""
        self.require("read", wanted.flow or "*")
        self.require(action, wanted.flow or "*")
        self._require_for_errors(wanted)

    def narrowed(self, wanted: OrderFilter, verb: str, flows: Iterable[str]) -> OrderFilter:
        """The filter, kept to the flows that the verb is allowed on."""
        if wanted.flow:
            self.require(verb, wanted.flow)
        elif not self.may(verb, "*"):
            wanted = wanted.but(flows=[each for each in flows if self.may(verb, each)])
        self._require_for_errors(wanted)
        return wanted

    def require_to_look_up(self, person: str | None) -> None:
        """Whether an email address finds somebody is itself personal."""
        if person and "@" in person:
            self.require("personal", "*")

    def _require_for_errors(self, wanted: OrderFilter) -> None:
        """Whether an order matches would tell what its error says."""
        if wanted.error or wanted.wording:
            for flow in [wanted.flow] if wanted.flow else wanted.flows or ["*"]:
                self.require("personal", flow)
