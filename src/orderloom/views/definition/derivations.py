"""Entities that a function makes out of another, such as the lines of an order."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from orderloom.calls.code import check_plain
from orderloom.codec.annotations import is_model
from orderloom.codec.keys import key_text
from orderloom.errors import Misconfigured
from orderloom.events.envelope import composite_key
from orderloom.events.sources.history import HistoryMember
from orderloom.events.sources.registry import Sources
from orderloom.events.sources.source import Source
from orderloom.privacy.personal import personal_fields
from orderloom.views.definition.joins import Taken
from orderloom.views.definition.view_source import ViewSource, holds_personal

MOST_DERIVED = 100_000
"""Of one entity."""

_SPELT_VARIOUSLY = (Decimal, float, datetime, time)


@dataclass(frozen=True, eq=False)
class Derivation:
    source: Source
    """Describes what it yields. It has no event types."""
    origins: tuple[Source, ...]
    """The sources whose entities of one key it starts from."""
    function: Callable[..., Any] | None = None
    """None yields the origin's entity as it is."""
    parent: "Derivation | None" = None
    """What stands between the origins and the function, where that takes a derived entity."""
    key_type: Any = str
    """Of the dict that the function returns."""

    def entities(self, key: str, states: Sequence[BaseModel]) -> dict[str, BaseModel]:
        """By their keys. `states` has one entity of each origin."""
        if self.function is None:
            return {key: states[0]}
        if self.parent is None:
            return self._keyed(key, self.function(*states))
        found: dict[str, BaseModel] = {}
        for parent_key, state in self.parent.entities(key, states).items():
            found |= self._keyed(parent_key, self.function(state))
        return found

    def _keyed(self, key: str, returned: object) -> dict[str, BaseModel]:
        model = self.source.model
        returned = {} if returned is None else returned
        if not isinstance(returned, Mapping) or not all(
            isinstance(each, model) for each in returned.values()
        ):
            raise TypeError(f"{self.source.name} must return a dict of {model.__name__} by key")
        if len(returned) > MOST_DERIVED:
            raise ValueError(f"{self.source.name} returned over {MOST_DERIVED:,} entities")
        # With `/` encoded in the last piece, no two origins can make the same key.
        keyed = {f"{key}/{_own_key(own)}": state for own, state in returned.items()}
        if len(keyed) < len(returned):
            raise ValueError(f"{self.source.name} returned two keys that are the same as text")
        return keyed


class Derivations:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._by_model: dict[type[BaseModel], Derivation] = {}
        self._views: dict[Callable[..., Any], list[ViewSource]] = {}

    def offer(self, function: Callable[..., Any], rows: ViewSource) -> None:
        """Let a view's function stand for its rows from now on."""
        self._views.setdefault(function, []).append(rows)

    def add(
        self,
        function: Callable[..., Any],
        models: Sequence[Taken],
        namespace: Mapping[str, Any],
    ) -> None:
        check_plain(function, "its function")
        key_type, model = _yielded(function, namespace)
        if model in self._by_model or any(each.model is model for each in self._sources):
            raise Misconfigured(f"{model.__name__} is a source already: give it a model of its own")
        try:
            inspect.signature(function).bind(*models)
        except TypeError:
            raise Misconfigured("its function must take one entity of each source") from None
        taken = [self.of(each) for each in models]
        origins = tuple(origin for each in taken for origin in each.origins)
        if len(taken) != 1 and not (
            taken and all(each.function is None and each.source.versioned for each in taken)
        ):
            raise Misconfigured("give it one source, or several that are versioned and not derived")
        if personal_fields(model) and not any(map(holds_personal, origins)):
            raise Misconfigured(
                f"{model.__name__} has Personal fields, and {origins[0].model.__name__} has none. "
                "Mark the fields that they come from, or an erasure would leave those."
            )
        source = Source(function.__name__, model, (), taken[0].source.versioned)
        parent = taken[0] if taken[0].function else None
        self._by_model[model] = Derivation(source, origins, function, parent, key_type)

    def of(self, taken: Taken) -> Derivation:
        """For a source that is not derived, the derivation that changes nothing."""
        if not isinstance(taken, type):
            rows = self._rows_of(taken)
            return Derivation(rows, (rows,))
        if taken in self._by_model:
            return self._by_model[taken]
        views = [rows for its in self._views.values() for rows in its if rows.model is taken]
        if views and all(each.model is not taken for each in self._sources):
            raise Misconfigured(
                f"{taken.__name__} is the row of the view {views[0].view}. To read that view, "
                "name its function, as in One(FUNCTION) or Many(by=..., source=FUNCTION). "
                "To take it from events, decorate it with @app.source"
            )
        source = self._sources.of(taken)
        if isinstance(source, HistoryMember):
            raise Misconfigured(
                f"the events of the history {source.name} carry no whole state, so a view takes "
                "them only together, with History(...)"
            )
        return Derivation(source, (source,))

    def _rows_of(self, function: Callable[..., Any]) -> ViewSource:
        offered = self._views.get(function, []) if callable(function) else []
        if len({each.view for each in offered}) != 1:
            name = getattr(function, "__name__", repr(function))
            raise Misconfigured(
                f"{name} must be a source's model, or the function of exactly one view above it"
            )
        rows = offered[-1]
        for name in rows.needed_columns:
            if rows.model.model_fields[name].exclude:
                raise Misconfigured(
                    f"the view {rows.view} does not store {name}, so give that field a default"
                )
        return rows


def _own_key(value: object) -> str:
    return composite_key([key_text(value) if isinstance(value, _SPELT_VARIOUSLY) else value])


def _yielded(
    function: Callable[..., Any], namespace: Mapping[str, Any]
) -> tuple[Any, type[BaseModel]]:
    try:
        hint = get_type_hints(function, localns=namespace).get("return")
    except NameError as error:
        raise Misconfigured(f"an annotation cannot be read: {error}") from None
    if get_origin(hint) not in (dict, Mapping) or not is_model(model := get_args(hint)[-1]):
        raise Misconfigured("annotate it as returning models by key, as in `-> dict[str, Line]`")
    return get_args(hint)[0], model
