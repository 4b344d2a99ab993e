"""Building rows from the stored parts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from orderloom.calls.guard import Guard
from orderloom.codec.keys import key_text
from orderloom.db.pool import Connection
from orderloom.db.sql import Statements
from orderloom.events.log.protocol import BATCH_BYTES
from orderloom.views.definition.joins import History, Lookup, Sum
from orderloom.views.definition.keys import pieces_of
from orderloom.views.definition.parameters import Parameter
from orderloom.views.definition.serializing import row_serializer
from orderloom.views.definition.view import View
from orderloom.views.definition.words import words_of
from orderloom.views.generations.generation import Generation
from orderloom.views.generations.parts import PartId, link_to, state_in
from orderloom.views.generations.tallies import count_of, read_tally, sum_of
from orderloom.views.projection.failures import ATTEMPTS, describe, personal_values

_CHUNK_BYTES = BATCH_BYTES
"""Of the rows' own parts, and again of those of each lookup."""

_Stored = dict[int, dict[str, str]]
"""A row's parts: their data by parameter and key."""

_sql = Statements(__file__)


@dataclass
class Chunk:
    """Some rows, built. Each of `keys` is in one of `rows`, `absent` and `failed`."""

    keys: list[str] = field(default_factory=list)
    rows: list[tuple[str, str, str | None]] = field(default_factory=list)
    """The key, the fields as JSON, and the words to search."""
    absent: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """The cause, by key."""
    links: list[tuple[int, str]] = field(default_factory=list)


class Builder:
    def __init__(
        self,
        connection: Connection,
        generation: Generation,
        view: View,
        states: Mapping[PartId, BaseModel],
        guard: Guard,
    ) -> None:
        """`states` are stored parts that need not be parsed again."""
        self._guard = guard
        self._connection = connection
        self._generation = generation
        self._view = view
        self._serialize = row_serializer(view.row_model)
        self._given = states
        self._states: dict[PartId, BaseModel] = {}
        self._stored: dict[str, _Stored] = {}
        self._room: int | None = None

    async def build(self, keys: Sequence[str]) -> Chunk:
        """As many of the first keys as fit a chunk, and at least one."""
        self._states = dict(self._given)
        keys = await self._load_own_parts(keys[: self._room])
        chunk, errors = Chunk(), dict[str, BaseException]()
        for parameter in self._view.parameters:
            if isinstance(parameter.join, Lookup):
                keys = await self._load_lookups(keys, parameter, parameter.join.via, chunk, errors)
        # A row without parts is absent. Or it would exist only where one had once been in it.
        due = [key for key in keys if key in self._stored and key not in errors]
        alive = partial(self._connection.execute, "SELECT")
        work = f"view {self._generation.view} {self._generation.id}"
        rows = await self._guard.map(self._try_row, due, alive, work=work, subject=str)
        built = dict(zip(due, rows, strict=True))
        for key in keys:
            chunk.keys.append(key)
            if (row := errors.get(key) or built.get(key)) is None:
                chunk.absent.append(key)
            elif isinstance(row, BaseException):
                chunk.failed[key] = self.describe(key, row)
            else:
                chunk.rows.append((key, *row))
        # Size the next chunk by this one. Otherwise each chunk would load the parts of all the
        # remaining keys, and then build only a few rows.
        self._room = 2 * len(chunk.keys)
        return chunk

    def describe(self, key: str, error: BaseException) -> str:
        """Why a row of the last chunk failed."""
        parts = [(n, data) for n, its in self._stored[key].items() for data in its.values()]
        return describe(error, personal_values(self._generation.shape, parts))

    async def _load_own_parts(self, keys: Sequence[str]) -> Sequence[str]:
        ones = [each.number for each in self._generation.shape.parameters if each.has_the_rows_key]
        lookups = [each.number for each in self._view.parameters if isinstance(each.join, Lookup)]
        statement = self._generation.sql(_sql.own_parts)
        parts = await self._connection.fetch(statement, keys, ones, _CHUNK_BYTES, lookups)
        self._stored = {}
        for place, number, key, data, _ in parts:
            self._stored.setdefault(keys[place - 1], {}).setdefault(number, {})[key] = data
        if parts and parts[-1]["bytes"] >= _CHUNK_BYTES:
            # The row that filled the chunk may lack parts, unless it is the first.
            return keys[: max(parts[-1]["number"] - 1, 1)]
        return keys

    async def _load_lookups(
        self,
        keys: Sequence[str],
        parameter: Parameter,
        via: str,
        chunk: Chunk,
        errors: dict[str, BaseException],
    ) -> Sequence[str]:
        """Returns the first keys whose looked-up parts fit a chunk, and at least one."""
        targets = self._targets(keys, via, errors)
        wanted = list(dict.fromkeys(key for each in targets.values() for key in each))
        if not wanted:
            return keys
        statement = self._generation.sql(_sql.looked_up)
        needed = len(targets.get(keys[0], ()))
        parts = await self._connection.fetch(
            statement, parameter.number, wanted, _CHUNK_BYTES, needed, bool(parameter.key_kinds)
        )
        if parts and parts[-1]["bytes"] >= _CHUNK_BYTES:
            wanted = wanted[: max(parts[-1]["number"], needed)]
        links = {key: link_to(parameter.number, key) for key in wanted}
        found = {wanted[number - 1]: data for number, data, _ in parts}
        for place, row_key in enumerate(keys):
            if its := targets.get(row_key):
                if any(key not in links for key in its):
                    return keys[:place]
                chunk.links += [(links[key], row_key) for key in its]
                self._stored[row_key][parameter.number] = {k: found[k] for k in its if k in found}
        return keys

    def _targets(
        self, keys: Sequence[str], via: str, errors: dict[str, BaseException]
    ) -> dict[str, list[str]]:
        """The keys that each row looks up."""
        name, _, field_name = via.partition(".")
        if name in self._view.keys:
            return {key: _named_by(key, field_name) for key in keys if key in self._stored}
        origin = next(each for each in self._view.parameters if each.name == name)
        targets = {}
        for row_key in keys:
            try:
                states = self._of(origin, self._stored.get(row_key, {})).values()
                values = [getattr(each, field_name, None) for each in states]
            except Exception as error:
                errors[row_key] = error
            else:
                targets[row_key] = _keys_in(values)
        return targets

    def _try_row(self, key: str) -> tuple[str, str | None] | BaseException | None:
        for _ in range(ATTEMPTS):
            try:
                row = self._call(key, self._stored[key])
                return None if row is None else self._written(row)
            except (Exception, SystemExit) as error:
                last = error
        return last

    def _call(self, row_key: str, stored: _Stored) -> BaseModel | None:
        arguments: dict[str, Any] = {}
        for parameter in self._view.parameters:
            if parameter.container:
                states = self._of(parameter, stored)
                several = states if parameter.container is dict else list(states.values())
                arguments[parameter.name] = several
            elif parameter.is_total:
                arguments[parameter.name] = _total(parameter, stored, row_key)
            elif parts := stored.get(parameter.number):
                # There are several only if the producer has one key in two spellings.
                key = min(parts)
                arguments[parameter.name] = self._state(parameter, key, parts[key])
            elif parameter.required:
                return None
            else:
                arguments[parameter.name] = None
        for name, key_parameter in self._view.keys.items():
            arguments[name] = key_parameter.read(row_key)
        return self._view.function(**arguments)

    def _of(self, parameter: Parameter, stored: _Stored) -> dict[str, BaseModel]:
        """A parameter's entities in one row, sorted by key, or a history's events by version."""
        if not (parts := stored.get(parameter.number)):
            return {}
        keys = (
            sorted(parts, key=from_json) if isinstance(parameter.join, History) else sorted(parts)
        )
        return {key: self._state(parameter, key, parts[key]) for key in keys}

    def _state(self, parameter: Parameter, key: str, data: str) -> BaseModel:
        state = self._states.get((parameter.number, key))
        if state is None:
            state = self._states[parameter.number, key] = state_in(parameter.source, data)
        return state

    def _written(self, row: BaseModel) -> tuple[str, str | None]:
        model, search = self._view.row_model, self._view.search
        if not isinstance(row, model):
            raise TypeError(f"the view returned {type(row).__name__}, not {model.__name__}")
        fields = self._serialize(row).decode()
        if not search:
            return fields, None
        writer = model.__pydantic_serializer__
        searched = writer.to_python(row, mode="json", include=set(search), warnings=False)
        return fields, " ".join(words_of(searched))


def _total(parameter: Parameter, stored: _Stored, row_key: str) -> object:
    """A row that other parts call for gets 0 for an empty group, or None if it allows that."""
    tally = read_tally(stored.get(parameter.number, {}).get(row_key))
    if not tally and not parameter.required:
        return None
    total = sum_of(tally) if isinstance(parameter.join, Sum) else count_of(tally)
    if parameter.number_type is int and total != int(total):
        raise ValueError(f"{parameter.name} is no whole number, so annotate it as Decimal")
    return parameter.number_type(total)


def _named_by(row_key: str, piece: str) -> list[str]:
    """What a lookup via the row's key looks for."""
    return _keys_in(pieces_of(row_key)[int(piece) :][:1] if piece else [row_key])


def _keys_in(values: Iterable[object]) -> list[str]:
    keys = [
        key_text(each)
        for value in values
        for each in (value if isinstance(value, (list, tuple, set, frozenset)) else [value])
    ]
    return [key for key in dict.fromkeys(keys) if key and "\0" not in key]
