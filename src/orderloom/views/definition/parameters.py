"""A view's parameters, read from their annotations and checked."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from orderloom.codec.annotations import alternatives, annotations_of, classes_of, is_model
from orderloom.errors import Misconfigured
from orderloom.events.sources.history import EventHistory
from orderloom.events.sources.source import Source
from orderloom.views.definition.derivations import Derivation, Derivations
from orderloom.views.definition.joins import (
    Count,
    History,
    Join,
    Lookup,
    Many,
    One,
    Origin,
    Sum,
    names_in,
)
from orderloom.views.definition.keys import KeyParameter, Kinds, kinds_of
from orderloom.views.definition.view_source import ViewSource


@dataclass(frozen=True, eq=False)
class Parameter:
    number: int
    name: str
    join: Join
    source: Source
    container: type | None = None
    """list or dict, where it takes several entities."""
    required: bool = False
    """Annotated without `| None`. There is no row until a One or a Lookup like that has come."""
    derivation: Derivation | None = None
    """Where its parts are made from origins, and not from events."""
    number_type: type = int
    """What a total is given as."""
    key_kinds: Kinds = ()
    """Of the keys that it is joined by: the row's, or those that a Lookup looks for."""

    @cached_property
    def is_total(self) -> bool:
        return isinstance(self.join, (Sum, Count))

    @property
    def lower_view(self) -> str | None:
        """The view whose rows are its parts."""
        if isinstance(self.source, ViewSource) and not self.derivation:
            return self.source.view
        return None


def parameters_of(
    hints: Mapping[str, Any], keys: Mapping[str, KeyParameter], derivations: Derivations
) -> tuple[Parameter, ...]:
    """Each lookup stands after the parameter that it goes by."""
    found = [_parameter(n, name, hints[name], derivations) for n, name in enumerate(sorted(hints))]
    if all(isinstance(parameter.join, Lookup) for parameter in found):
        raise Misconfigured(
            "it needs a One or a Many, a History or a total, which give its rows their keys"
        )
    row_kinds = next((each.key_kinds for each in found if each.key_kinds), ())
    by_name = {each.name: each for each in found if not each.is_total}
    sorter, checked = TopologicalSorter[str]({each.name: () for each in found}), {}
    for each in found:
        kinds = row_kinds
        if isinstance(each.join, Lookup):
            name, _, rest = each.join.via.partition(".")
            if name in keys:
                kinds = _via_key(each, keys[name], rest, row_kinds)
            else:
                kinds = _via_field(each, by_name.get(name), rest)
                sorter.add(each.name, name)
        checked[each.name] = replace(each, key_kinds=kinds)
    try:
        return tuple(checked[name] for name in sorter.static_order())
    except CycleError:
        raise Misconfigured("its lookups go via each other in a circle") from None


def origins_of(parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
    """One more parameter, which the function never sees, for each source that is derived from."""
    sources = {
        source.name: source
        for each in parameters
        for source in (each.derivation.origins if each.derivation else ())
    }
    return tuple(
        Parameter(number, f"origin {name}", Origin(), sources[name])
        for number, name in enumerate(sorted(sources), len(parameters))
    )


def _parameter(number: int, name: str, hint: Any, derivations: Derivations) -> Parameter:
    joins = [each for each in get_args(hint) if isinstance(each, Join)]
    members = alternatives(hint)
    types = [member for member in members if member is not NoneType]
    if len(joins) != 1 or len(types) != 1:
        raise Misconfigured(
            f"annotate {name} with one source and one of One, Many and Lookup, as in "
            "Annotated[Invoice | None, One()], or with History, Sum, Count or Key"
        )
    join, container, required = joins[0], get_origin(types[0]), NoneType not in members
    if isinstance(join, History):
        if not isinstance(join.history, EventHistory) or container not in (list, Sequence):
            raise Misconfigured(
                f"annotate {name} as a list, and give History what app.history returned"
            )
        return Parameter(number, name, join, join.history, list)
    assert not isinstance(join, Origin)
    taken = join.source or (get_args(types[0])[-1] if container else types[0])
    if not join.source and not is_model(taken):
        raise Misconfigured(f"{name} must be annotated with a source's model")
    derivation = derivations.of(taken)
    source, model = derivation.source, derivation.source.model
    kinds: Kinds = ()
    if isinstance(join, (Many, Sum, Count)):
        _check_by(name, model, names_in(join.by))
        kinds = kinds_of([_value_type(model, field) for field in names_in(join.by)])
    if isinstance(join, (Sum, Count)):
        _check_total(name, join, model, types[0])
        return Parameter(number, name, join, source, None, required, derivation, types[0], kinds)
    if isinstance(join, One) and container:
        raise Misconfigured(f"{name} is One, so annotate it as {model.__name__} | None")
    if isinstance(join, Many) and not container:
        raise Misconfigured(f"{name} is Many, so annotate it as list[{model.__name__}]")
    if not source.versioned and not isinstance(join, Many):
        raise Misconfigured(f"{name} must be Many, because {source.name} has no versions")
    several = container and (dict if issubclass(container, Mapping) else list)
    # An erasure can change a computed key, and only a derived part is then made anew.
    computed = isinstance(join, Many) and not (
        isinstance(join.by, str) and join.by in model.model_fields
    )
    derived = derivation if derivation.function or computed else None
    return Parameter(
        number, name, join, source, several, required and not several, derived, key_kinds=kinds
    )


def _annotation(model: type[BaseModel], field: str) -> Any:
    """None if the model has no such field, computed field or property."""
    is_property = isinstance(getattr(model, field, None), property)
    return annotations_of(model).get(field, Any if is_property else None)


def _value_type(model: type[BaseModel], field: str) -> Any:
    """Like `_annotation`, and of a property what it says that it returns."""
    with suppress(AttributeError, NameError):
        return get_type_hints(getattr(model, field).fget).get("return", Any)
    return _annotation(model, field)


def _check_by(name: str, model: type[BaseModel], fields: tuple[str, ...]) -> None:
    for field in fields or ("nothing",):
        if _annotation(model, field) is None:
            raise Misconfigured(
                f"{name} is joined by {field}, which {model.__name__} does not have"
            )
        if _names_several(model, field):
            raise Misconfigured(
                f"{name} is joined by {field}, which must hold one key, not several"
            )


def _check_total(name: str, join: Sum | Count, model: type[BaseModel], given_as: Any) -> None:
    if given_as not in (int, Decimal, float):
        raise Misconfigured(f"{name} is a total, so annotate it as int, Decimal or float")
    if isinstance(join, Count) or (annotation := _annotation(model, join.field)) is Any:
        return
    field = f"{model.__name__}.{join.field}"
    classes = [each for each in classes_of(annotation) if each is not NoneType]
    if not classes or not all(issubclass(each, (int, Decimal, float)) for each in classes):
        raise Misconfigured(f"{name} adds up {field}, which must be a field that holds a number")
    if given_as is int and not all(issubclass(each, int) for each in classes):
        raise Misconfigured(f"{field} is no whole number, so annotate {name} as Decimal")


def _names_several(model: type[BaseModel], field: str) -> bool:
    """Of a field that a join reads keys from."""
    classes = classes_of(_annotation(model, field))
    if any(issubclass(each, (Mapping, BaseModel)) for each in classes):
        raise Misconfigured(f"{model.__name__}.{field} holds an object: join by a field with a key")
    return any(
        issubclass(each, (Sequence, Set)) and not issubclass(each, (str, bytes)) for each in classes
    )


def _via_key(lookup: Parameter, key: KeyParameter, piece: str, row_kinds: Kinds) -> Kinds:
    kinds = row_kinds or kinds_of(key.pieces or [key.annotation])
    if not piece:
        return kinds
    if not (key.is_tuple and piece.isdecimal()) or 0 < len(key.pieces) <= int(piece):
        raise Misconfigured(
            f"{lookup.name} goes via a piece that the key does not have. Annotate the Key() as a "
            "tuple, and count its pieces from 0, as in 'key.1'"
        )
    return tuple(kind for kind in kinds[int(piece) : int(piece) + 1] if kind != "text")


def _via_field(lookup: Parameter, via: Parameter | None, field: str) -> Kinds:
    assert isinstance(lookup.join, Lookup)
    models = [each for each in via.source.models if field in each.model_fields] if via else []
    if via is None or not models:
        raise Misconfigured(
            f"{lookup.name} goes via {lookup.join.via!r}, which must be a Key() parameter, or "
            "another parameter and one of its fields, as in 'invoice.customer_id'"
        )
    several = any(_names_several(model, field) for model in models) or via.container
    if several and not lookup.container:
        raise Misconfigured(
            f"{lookup.join.via} names several entities, so annotate "
            f"{lookup.name} as a list or a dict"
        )
    return kinds_of([_annotation(models[0], field)])
