"""The reactions that an app declares."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from typing_extensions import TypeVar

from orderloom.calls.code import Code, check_plain, check_runs, name_of
from orderloom.db.lending.protocol import Adapter
from orderloom.durations import Duration, seconds_of
from orderloom.errors import Invalid, Misconfigured
from orderloom.events.envelope import Event
from orderloom.events.sources.history import EventHistory
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.source import Source, family_of
from orderloom.orders.definition.options import adapter_of, checked_policy
from orderloom.orders.definition.steps import DEFAULT_TIMEOUT
from orderloom.orders.machine.rules import DEFAULT_RETRY, RetryPolicy
from orderloom.reactions.context import Reaction

S = TypeVar("S", bound=BaseModel, default=Any)


@dataclass(frozen=True)
class Screening:
    """What a reaction makes of an event before its function runs."""

    wanted: bool
    state: BaseModel | None = None
    trouble: str | None = None
    """Why the event cannot be judged. It is then wanted, so that it becomes a dead letter."""


@dataclass(frozen=True)
class Rule:
    """A reaction as its author wrote it."""

    name: str
    source: Source
    code: Code
    when: Callable[[Any], object] | None
    retry: RetryPolicy
    transactional: bool
    adapter: Adapter | None
    deletions: bool

    def judge(self, event: Event) -> Screening:
        try:
            state = self.source.decode(event)
        except Invalid as error:
            return Screening(True, trouble=str(error))
        if state is None:
            return Screening(self.deletions)
        try:
            return Screening(self.when is None or bool(self.when(state)), state)
        except Exception as error:
            return Screening(True, trouble=f"Its `when` raised {type(error).__name__}")

    def digest_of(self, event: Event) -> str:
        """The same for an event that comes again. Digests are stored, so this must never change."""
        if self.source.versioned and event.key is not None and event.version is not None:
            # A producer that publishes a version again may give the event another id.
            return digest(self.name, family_of(event.type), event.key, event.version)
        return digest(self.name, event.source, event.id)


class Rules:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.by_name: dict[str, Rule] = {}

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    @property
    def adapters(self) -> dict[Adapter, str]:
        """Each with a reaction that uses it."""
        return {rule.adapter: rule.name for rule in self if rule.adapter}

    def on(
        self,
        source: type[S] | EventHistory,
        /,
        *,
        when: Callable[[S], object] | None = None,
        retry: RetryPolicy = DEFAULT_RETRY,
        timeout: Duration = DEFAULT_TIMEOUT,
        transactional: bool | Adapter = False,
        deletions: bool = False,
        name: str | None = None,
    ) -> Callable[[Callable[[Reaction[S]], object]], Callable[[Reaction[S]], Any]]:
        """Run the decorated function for each event of `source`. It gets a `Reaction`.

        It starts with the events that come after its first deployment. It runs at least once for
        each, and its writes take effect exactly once if it is `transactional`. `when` picks events
        by their state. With `deletions` it also runs for a deleted entity.
        """
        known = source if isinstance(source, EventHistory) else self._sources.of(source)

        def register(function: Callable[[Reaction[S]], object]) -> Callable[[Reaction[S]], Any]:
            check_runs(function, f"Reaction {name or getattr(function, '__name__', '')}")
            its_name = name or name_of(function)
            what = f"Reaction {its_name}"
            if not re.fullmatch(r"\w[\w.-]{0,99}", its_name):
                raise Misconfigured(f"{what} needs a name= of letters, digits, _, . and -")
            if its_name in self.by_name:
                raise Misconfigured(f"{what} is defined twice. Give one of them another name=.")
            if when is not None:
                check_plain(when, f"{what}: `when`")
            code = Code(function, seconds_of(timeout, f"{what}: timeout", above_zero=True))
            self.by_name[its_name] = Rule(
                its_name,
                known,
                code,
                when,
                checked_policy(retry, what),
                bool(transactional),
                _checked_adapter(transactional, code, what),
                deletions,
            )
            return function

        return register


def digest(*parts: object) -> str:
    return blake2b(to_json(parts), digest_size=16).hexdigest()


def _checked_adapter(transactional: object, code: Code, what: str) -> Adapter | None:
    adapter = adapter_of(transactional, what)
    needs_async = adapter is None or adapter.is_async
    if transactional and code.is_async != needs_async:
        raise Misconfigured(
            f"{what} is transactional through {adapter or 'asyncpg'}, so it must be "
            f"{'an `async def`' if needs_async else 'a plain `def`'}"
        )
    return adapter
