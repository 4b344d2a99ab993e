"""One version of a view, read from its function's signature and checked."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any, get_type_hints

from pydantic import BaseModel

from orderloom.calls.code import check_plain
from orderloom.codec.annotations import alternatives, annotations_of, is_model
from orderloom.errors import Misconfigured
from orderloom.events.sources.source import Source
from orderloom.privacy.personal import takes_none
from orderloom.views.definition.columns import Column, columns_of
from orderloom.views.definition.derivations import Derivations
from orderloom.views.definition.joins import Lookup
from orderloom.views.definition.keys import KeyParameter, Kinds, kinds_of
from orderloom.views.definition.parameters import Parameter, origins_of, parameters_of
from orderloom.views.definition.view_source import ViewSource, holds_personal

QUERY_PARAMETERS = ("limit", "cursor", "sort", "q", "read_token")
OWNER_TYPES = ("text", "bigint")
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_LONGEST_NAME = 63
_MOST_PARTITIONS = 64


@dataclass(frozen=True, eq=False)
class View:
    name: str
    version: int
    function: Callable[..., BaseModel | None]
    parameters: tuple[Parameter, ...]
    """Each lookup stands after the parameter that it goes by."""
    origins: tuple[Parameter, ...]
    keys: Mapping[str, KeyParameter]
    """By name, the parameters that get the row's key."""
    row_model: type[BaseModel]
    columns: tuple[Column, ...]
    indexes: tuple[tuple[str, ...], ...]
    search: tuple[str, ...]
    max_lag: float
    owners: tuple[str, ...]
    """The fields that say whose a row is."""
    partitions: int

    def may_be_none(self, field: str) -> bool:
        return takes_none(annotations_of(self.row_model).get(field, Any))

    @cached_property
    def takers(self) -> tuple[Parameter, ...]:
        """The parameters whose parts are made from events."""
        return tuple(each for each in self._copying if not each.lower_view)

    @property
    def sources(self) -> dict[str, Source]:
        return {parameter.source.name: parameter.source for parameter in self.takers}

    @cached_property
    def lower_views(self) -> dict[str, ViewSource]:
        """By name, the views that it reads."""
        taken = (each.source for each in self._copying)
        return {rows.view: rows for rows in taken if isinstance(rows, ViewSource)}

    @property
    def as_source(self) -> ViewSource:
        personal = any(holds_personal(each.source) for each in self._copying)
        name = f"view {self.name}"
        return ViewSource(name, self.row_model, (), view=self.name, holds_personal=personal)

    @property
    def key_kinds(self) -> Kinds:
        return next(each.key_kinds for each in self.parameters if not isinstance(each.join, Lookup))

    @property
    def keys_have_spellings(self) -> bool:
        """Whether it makes any key of a number with decimals, or of a time."""
        for each in self.parameters:
            derivation = each.derivation
            while derivation and not kinds_of([derivation.key_type]):
                derivation = derivation.parent
            if derivation or each.key_kinds:
                return True
        return False

    @property
    def _copying(self) -> tuple[Parameter, ...]:
        return (*self.origins, *(each for each in self.parameters if not each.derivation))


def define(
    function: Callable[..., Any],
    derivations: Derivations,
    namespace: Mapping[str, Any],
    *,
    name: str,
    version: int,
    indexes: Sequence[str | Sequence[str]],
    search: Sequence[str],
    max_lag: float,
    owner: str | Sequence[str] | None,
    partitions: int,
) -> View:
    """`namespace` holds the local names that the function's annotations may use."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,62}", name, re.ASCII):
        raise Misconfigured("its name may have only letters, digits, _ and -")
    if not isinstance(version, int) or not 0 < version < 2**31:
        raise Misconfigured("its version must be a whole number from 1")
    if not max_lag > 0:
        raise Misconfigured("max_lag must be a number of seconds above 0")
    if not isinstance(partitions, int) or not 0 < partitions <= _MOST_PARTITIONS:
        raise Misconfigured(f"partitions must be a whole number from 1 to {_MOST_PARTITIONS}")
    check_plain(function, "its function")
    try:
        hints = get_type_hints(function, localns=namespace, include_extras=True)
    except NameError as error:
        raise Misconfigured(
            f"an annotation cannot be read: {error}. A view that it reads must be defined before "
            "it, and views cannot read each other in a circle"
        ) from None
    returned = [each for each in alternatives(hints.get("return")) if each is not NoneType]
    if len(returned) != 1 or not is_model(returned[0]):
        raise Misconfigured("annotate it as returning a pydantic model, as in `-> Row | None`")
    signature = inspect.signature(function).parameters
    for each in signature.values():
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise Misconfigured(f"parts are passed by name, so make {each.name} a plain parameter")
    keys = {name: key for name in signature if (key := KeyParameter.of(hints.get(name)))}
    joined = {name: hints.get(name) for name in signature if name not in keys}
    parameters = parameters_of(joined, keys, derivations)
    _check_lower_views(parameters)
    view = View(
        name,
        version,
        function,
        parameters,
        origins_of(parameters),
        keys,
        returned[0],
        columns_of(returned[0]),
        tuple((index,) if isinstance(index, str) else tuple(index) for index in indexes),
        (search,) if isinstance(search, str) else tuple(search),
        max_lag,
        (owner,) if isinstance(owner, str) else tuple(dict.fromkeys(owner or ())),
        partitions,
    )
    _check_columns(view)
    return view


def _check_lower_views(parameters: Sequence[Parameter]) -> None:
    models: dict[str, type[BaseModel]] = {}
    for each in parameters:
        for rows in each.derivation.origins if each.derivation else [each.source]:
            if (
                isinstance(rows, ViewSource)
                and models.setdefault(rows.view, rows.model) is not rows.model
            ):
                raise Misconfigured(f"it takes two versions of the view {rows.view}: choose one")


def _check_columns(view: View) -> None:
    columns = {column.name: column for column in view.columns}
    for name in columns:
        if name in ("key", *QUERY_PARAMETERS, *_SYSTEM_COLUMNS) or "__" in name:
            raise Misconfigured(
                f"rename the field {name}: a row's field may not contain __ or be one of "
                f"{', '.join(('key', *QUERY_PARAMETERS, *_SYSTEM_COLUMNS))}"
            )
        if len(name.encode()) > _LONGEST_NAME:
            raise Misconfigured(f"rename the field {name}: it is over {_LONGEST_NAME} bytes")
    for index in view.indexes:
        for name in [entry.removeprefix("-") for entry in index] or [""]:
            if name not in columns or not columns[name].comparable:
                raise Misconfigured(f"an index names {name!r}, which is no plain field of its row")
    ids = ["key", *(name for name, column in columns.items() if column.type in OWNER_TYPES)]
    if any(name not in ids or "," in name for name in view.owners):
        raise Misconfigured(f"its owner must be a field that holds an id: one of {', '.join(ids)}")
    if unknown := set(view.search) - columns.keys():
        raise Misconfigured(f"search names {min(unknown)!r}, which is no field of its row")
