"""From a change's row to the entity's key and state, with no value guessed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NoReturn

from pydantic import BaseModel, TypeAdapter, ValidationError

from orderloom.codec.storable import check_name, check_size
from orderloom.errors import Invalid, Unavailable
from orderloom.events.envelope import MAX_KEY_LENGTH, Event
from orderloom.events.producers.inputs.debezium.changes import Row
from orderloom.events.producers.inputs.debezium.values import (
    Converter,
    converter_for,
    self_described,
)
from orderloom.events.producers.inputs.definition import DebeziumTable
from orderloom.events.producers.inputs.translation import Refused

_NO_SCHEMA = (
    "The message has no schema, so its decimals, dates and times cannot be read. Set "
    "value.converter.schemas.enable=true (or, for decimals, decimal.handling.mode=string) on the "
    "connector, or give their types with columns=."
)
_UNCHANGED = (
    "is large and did not change, so Debezium sent its unavailable.value.placeholder, and the "
    "topic has no earlier value. Give the table REPLICA IDENTITY FULL, or add "
    "ReselectColumnsPostProcessor to the connector's post.processors. Then update the row."
)
_NUMBER_OR_BASE64 = re.compile(r"(?:[0-9+eE]{4})+")
_LENIENT: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind) for kind in (Decimal, float, date, datetime, time, timedelta)
}


class Unknown:
    """Stands in a row for a value that is not known. Only a function that uses it fails."""

    def __init__(self, column: str, reason: str) -> None:
        self.cause = f"The column {column} {reason}"
        self.used = False

    def _refuse(self, *_: object) -> NoReturn:
        self.used = True
        raise ValueError(self.cause)

    __str__ = __repr__ = __format__ = __bool__ = __eq__ = __hash__ = _refuse
    __len__ = __iter__ = __getitem__ = __contains__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


class NeedsEarlierValues(Refused):
    """The function failed on a row from which Debezium left large values out."""


class States:
    """Pure, so that a call can be cut short and repeated."""

    def __init__(self, table: DebeziumTable) -> None:
        self._table = table
        self._declared = {name: converter_for(schema) for name, schema in table.columns.items()}

    def key_of(self, row: Row, converters: Mapping[str, Converter] | None) -> str | None:
        """None if the row lacks a part of it."""
        columns = self._table.key
        values = [self.value_of(name, row.get(name), converters) for name in columns.columns]
        for value in values:
            if isinstance(value, Unknown):
                raise Refused(value.cause)
        if (key := columns.of(values)) is not None:
            try:
                check_name(key, "key", MAX_KEY_LENGTH)
            except Invalid as error:
                raise Refused(f"The row's {error}.") from None
        return key

    def value_of(self, name: str, value: Any, converters: Mapping[str, Converter] | None) -> Any:
        convert = (
            self._declared.get(name, self_described) if converters is None else converters.get(name)
        )
        if value is None or convert is None:
            return value
        try:
            return convert(value)
        except (ValueError, ArithmeticError, TypeError, LookupError, AttributeError):
            return Unknown(name, "has a value that Python cannot hold, or is of another type.")

    def data_of(
        self, event: Event, after: Row, converters: Mapping[str, Converter] | None, known: Row
    ) -> str | None:
        """`known` has values, already read, for columns that `after` has a placeholder for."""
        row = dict(after)
        for name in after if converters is None else converters.keys() & after.keys():
            row[name] = self.value_of(name, after[name], converters)
        row |= known
        unknown = [value for value in row.values() if type(value) is Unknown]
        try:
            state = self._table.to_state(row)
            data = None if state is None else self._table.source.encode(state)
        except Unavailable:
            raise
        except Exception as error:
            refusal = Refused.raised_by_function(error)
            if converters is None:
                refusal = Refused(f"{refusal} {_NO_SCHEMA}")
            raise _blame(unknown, str(refusal)) if unknown else refusal from None
        if used := [each for each in unknown if each.used]:
            raise _blame(used, "")
        if data is not None:
            try:
                check_size(data.encode(), "The state")
            except Invalid as error:
                raise Refused(str(error)) from None
            if converters is None:
                event.data = data
                self._refuse_guesses(state, event, after)
        return data

    def _refuse_guesses(self, state: object, event: Event, after: Row) -> None:
        """A model takes a number of days for seconds, and some base64 for a number."""
        try:
            model = state if isinstance(state, BaseModel) else self._table.source.decode(event)
        except Invalid as error:
            raise Refused(
                f"The data does not fit in {', '.join(error.fields)}. {_NO_SCHEMA}"
            ) from None
        raw = {name: value for name, value in after.items() if name not in self._declared}
        for value in _leaves(model):
            for name, given in raw.items():
                if _is_guess(value, given):
                    raise Refused(f"The column {name} could be read in several ways. {_NO_SCHEMA}")


def left_out(column: str) -> Unknown:
    return Unknown(column, _UNCHANGED)


def _blame(unknown: list[Unknown], failure: str) -> Refused:
    causes = [each.cause for each in unknown if each.used] or [each.cause for each in unknown]
    return NeedsEarlierValues(" ".join([*causes, failure]).strip())


def _leaves(value: object) -> list[object]:
    """Those that a guess could have made."""
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, (dict, list, tuple)):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in _leaves(part)]
    return [value] if type(value) in _LENIENT else []


def _is_guess(value: object, given: object) -> bool:
    if isinstance(value, (Decimal, float)):
        doubtful = isinstance(given, str) and _NUMBER_OR_BASE64.fullmatch(given) is not None
    else:
        doubtful = type(given) is int and given != 0
    if doubtful:
        with suppress(ValidationError):
            return bool(_LENIENT[type(value)].validate_python(given) == value)
    return False
