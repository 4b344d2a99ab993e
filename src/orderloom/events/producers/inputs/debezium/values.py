"""Debezium's encodings of a column's value, read back as asyncpg would return the value."""

import hashlib
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from orderloom.codec.exact import load_value

Converter = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC).replace(tzinfo=None)
_LATEST, _EARLIEST = datetime.max, datetime.min  # noqa: DTZ901
_INFINITE = 9_223_372_036_000_000_000
"""Debezium writes an infinite timestamp as a number beyond this, whatever its unit."""
_INTERVAL = re.compile(r"P(-?\d+)Y(-?\d+)M(-?\d+)DT(-?\d+)H(-?\d+)M(-?[\d.]+)S")

_TIME_UNITS = {"Time": 10**3, "MicroTime": 10**6, "NanoTime": 10**9}
_BINARY = str, bytes
"""JSON has base64 where Avro has bytes."""

_UNAVAILABLE = "__debezium_unavailable_value"
_AS_BASE64 = b64encode(_UNAVAILABLE.encode()).decode()
_AS_UUID = str(
    UUID(bytes=hashlib.md5(_UNAVAILABLE.encode(), usedforsecurity=False).digest(), version=3)
)
_UNAVAILABLE_TEXTS = {
    _UNAVAILABLE,
    _AS_BASE64,
    _UNAVAILABLE.encode().hex(),
    f'{{"{_UNAVAILABLE}":"{_UNAVAILABLE}"}}',
}
_UNAVAILABLE_OTHERS = [
    [_UNAVAILABLE],
    [_AS_BASE64],
    [_AS_UUID],
    list(_UNAVAILABLE.encode()),
    {_UNAVAILABLE: _UNAVAILABLE},
    _UNAVAILABLE.encode(),
    [_UNAVAILABLE.encode()],
]


def is_placeholder(value: object) -> bool:
    """Whether it stands for a large value that an update left as it was."""
    if isinstance(value, str):
        return value in _UNAVAILABLE_TEXTS
    return isinstance(value, (list, dict, bytes)) and value in _UNAVAILABLE_OTHERS


def converter_for(schema: Mapping[str, Any], *, from_mysql: bool = False) -> Converter | None:
    """For a value that is not null. None where JSON has it right already."""
    name = schema.get("name", "").rpartition(".")[2]
    if from_mysql and name in _TIME_UNITS:
        # Its TIME is a span, which may be negative or longer than a day.
        return lambda value: timedelta(microseconds=value * 1_000_000 // _TIME_UNITS[name])
    if name == "Decimal":
        scale = int(schema["parameters"]["scale"])
        return lambda value: _scaled(value, scale) if isinstance(value, _BINARY) else Decimal(value)
    if name == "Time":
        return lambda value: _time_of_day(value * 1000)
    if name == "Timestamp":
        return lambda value: _timestamp(value, value * 1000)
    if schema.get("type") == "array" and (item := converter_for(schema["items"])):
        return lambda values: [None if each is None else item(each) for each in values]
    return _BY_NAME.get(name) or _BY_TYPE.get(schema.get("type", ""))


def schema_of(column_type: str) -> dict[str, Any] | None:
    """What Debezium's default settings make of a PostgreSQL type. None if the type is unknown."""
    found = re.fullmatch(r"([a-z]+) ?(?:\((\d+)(?:, ?(-?\d+))?\))?", column_type.strip().lower())
    if not found:
        return None
    name, precision, scale = found.groups()
    if name in ("numeric", "decimal"):
        fixed = {"name": "Decimal", "parameters": {"scale": scale or 0}}
        return fixed if precision else {"name": "VariableScaleDecimal"}
    if name in ("timestamp", "time"):
        return {"name": f"{'' if int(precision or 6) <= 3 else 'Micro'}{name.title()}"}
    if name == "bytea":
        return {"type": "bytes"}
    return {"name": _SCHEMA_NAMES[name]} if name in _SCHEMA_NAMES else None


def self_described(value: Any) -> Any:
    """Without a schema, only a decimal that brings its own scale can be told."""
    is_decimal = isinstance(value, dict) and value.keys() == {"scale", "value"}
    return _scaled(value["value"], value["scale"]) if is_decimal else value


def _bytes(value: str | bytes) -> bytes:
    return value if isinstance(value, bytes) else b64decode(value, validate=True)


def _scaled(unscaled: str | bytes, scale: int) -> Decimal:
    # Through text, because arithmetic would round to the context's 28 digits.
    return Decimal(f"{int.from_bytes(_bytes(unscaled), signed=True)}E{-scale}")


def _timestamp(value: int, microseconds: int) -> datetime:
    if abs(value) > _INFINITE:
        return _LATEST if value > 0 else _EARLIEST
    return _EPOCH + timedelta(microseconds=microseconds)


def _zoned(text: str) -> datetime:
    infinite = {"infinity": _LATEST, "-infinity": _EARLIEST}
    return infinite[text] if text in infinite else datetime.fromisoformat(text)


def _time_of_day(microseconds: int) -> time:
    return (_EPOCH + timedelta(microseconds=microseconds)).time()


def _interval(text: str) -> timedelta:
    found = _INTERVAL.fullmatch(text)
    years, months, days, hours, minutes, seconds = map(float, found.groups() if found else ())
    return timedelta(365 * years + 30 * months + days, 3600 * hours + 60 * minutes + seconds)


_BY_NAME: dict[str, Converter] = {
    "VariableScaleDecimal": lambda value: (
        _scaled(value["value"], value["scale"])
        if isinstance(value["value"], _BINARY)
        else Decimal(value["value"])
    ),
    "Date": lambda days: date(1970, 1, 1) + timedelta(days),
    "MicroTime": _time_of_day,
    "NanoTime": lambda value: _time_of_day(value // 1000),
    "MicroTimestamp": lambda value: _timestamp(value, value),
    "NanoTimestamp": lambda value: _timestamp(value, value // 1000),
    "ZonedTimestamp": _zoned,
    "ZonedTime": time.fromisoformat,
    "IsoDate": lambda text: date.fromisoformat(text.removesuffix("Z")),
    "IsoTime": lambda text: time.fromisoformat(text.removesuffix("Z")),
    "IsoTimestamp": lambda text: _zoned(text.removesuffix("Z")),
    "MicroDuration": lambda value: timedelta(microseconds=int(value)),
    "Interval": _interval,
    "Uuid": UUID,
    "Json": lambda text: load_value(text.encode()),
}
_BY_TYPE: dict[str, Converter] = {"bytes": _bytes, "float": float, "double": float}
_SCHEMA_NAMES = {
    "date": "Date",
    "timestamptz": "ZonedTimestamp",
    "timetz": "ZonedTime",
    "interval": "MicroDuration",
    "uuid": "Uuid",
    "json": "Json",
    "jsonb": "Json",
    "text": "",
}
