"""What a caller may do: grants, which are a verb on a thing, and roles, which are lists of them."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from orderloom.codec.storable import check_name
from orderloom.errors import Invalid, Misconfigured

EVERYTHING = "*"
"""As the thing that is asked for: only a grant on all things covers it."""

VERBS = (
    *("submit", "get", "read", "cancel", "retry", "resolve", "rerun", "move", "signal", "pause"),
    *("personal", "query", "issue", "publish", "export", "call", "fetch"),
    *("monitor", "operate", "erase"),
)
"""docs/how-to/access.md says what kind of thing each takes."""

_INCLUDED_IN = {"get": "read", "fetch": "call"}
"""`get` is an order's document alone, and `fetch` an app's own route only if it is a GET."""

_LONGEST_GRANT = 300


class Grants:
    def __init__(self, allow: Iterable[str] = ()) -> None:
        self._things: dict[str, list[str]] = {verb: [] for verb in VERBS}
        for grant in allow:
            verbs, _, things = grant.partition(":")
            for verb, patterns in self._things.items():
                if fnmatchcase(verb, verbs) or fnmatchcase(_INCLUDED_IN.get(verb, verb), verbs):
                    patterns.append(things)

    def allows(self, verb: str, thing: str | None = None) -> bool:
        """Without a thing: whether there is any that the verb is allowed on."""
        patterns = self._things[verb]
        if thing is None:
            return bool(patterns)
        if EVERYTHING in patterns:
            return True
        return thing != EVERYTHING and any(fnmatchcase(thing, each) for each in patterns)


def check_grants(allow: Sequence[str]) -> None:
    if isinstance(allow, str):
        raise Invalid.of({"allow": f"must be a list of grants, such as [{allow[:100]!r}]"})
    for grant in allow:
        check_name(grant, "allow", _LONGEST_GRANT)
        verbs, _, things = grant.partition(":")
        if not things or things != things.strip() or "," in things:
            raise Invalid.of({"allow": f"{grant!r} must be one VERB:THING, such as read:checkout"})
        if not any(fnmatchcase(verb, verbs) for verb in VERBS):
            raise Invalid.of({"allow": f"{grant!r} has none of the verbs {', '.join(VERBS)}"})
        if verbs == "signal" and "." not in things and EVERYTHING not in things:
            raise Invalid.of({"allow": f"{grant!r} must be signal:FLOW.SIGNAL or signal:FLOW.*"})


def _on_everything(*verbs: str) -> list[str]:
    return [f"{verb}:{EVERYTHING}" for verb in verbs]


BUILT_IN_ROLES = {
    "service": _on_everything(
        "submit", "get", "cancel", "signal", "personal", "query", "issue", "publish", "call"
    ),
    "viewer": _on_everything("read", "personal", "query", "export", "fetch", "monitor"),
    "operator": _on_everything("*"),
}


def service_publishing(event_types: Iterable[str]) -> list[str]:
    """The grants of a service that may publish only these."""
    others = [grant for grant in BUILT_IN_ROLES["service"] if grant != f"publish:{EVERYTHING}"]
    return others + [f"publish:{pattern}" for pattern in event_types]


class Roles:
    def __init__(self) -> None:
        self._grants = dict(BUILT_IN_ROLES)

    @property
    def names(self) -> list[str]:
        return list(self._grants)

    def role(self, name: str, *, allow: Sequence[str]) -> None:
        """Declare a role for keys and for people who sign in.

        `allow` lists grants of the form `VERB:THING`, where `*` is a wildcard:

        ```python
        app.role("support", allow=["read:*", "personal:order", "cancel:order"])
        ```
        """
        if name in self._grants:
            raise Misconfigured(f"There is already a role named {name}: choose another name")
        try:
            check_name(name, "name", 100)
            check_grants(allow)
        except Invalid as error:
            raise Misconfigured(f"The role {name!r} is wrong. {error}") from None
        self._grants[name] = list(allow)

    def grants_of(self, names: Iterable[str]) -> list[str]:
        """A role that the app no longer declares has none."""
        return [grant for name in names for grant in self._grants.get(name, ())]
