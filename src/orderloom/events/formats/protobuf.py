"""Reading Protobuf with no generated classes."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, time
from decimal import Decimal
from functools import cache
from io import BytesIO
from typing import Any

# Importing it defines the types that a registry takes as known, Google's and Confluent's.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import Default, DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from orderloom.events.formats.framing import Schema

_NO_ID = bytes(5)


def schema_of(text: str, references: Mapping[str, str]) -> Schema:
    """The texts are descriptors in base64. `references` has them by the names of their files."""
    pool = DescriptorPool()

    def add(name: str, descriptor: bytes) -> Any:
        file = FileDescriptorProto.FromString(descriptor)
        file.name = name
        for each in file.dependency:
            add_import(each)
        return file, pool.AddSerializedFile(file.SerializeToString())

    @cache
    def add_import(name: str) -> None:
        try:
            descriptor = Default().FindFileByName(name).serialized_pb
        except KeyError:
            descriptor = b64decode(references[name], validate=True)
        add(name, descriptor)

    file, added = add("", b64decode(text, validate=True))

    @cache
    def class_at(first: int, *nested: int) -> Any:
        found = added.message_types_by_name[file.message_type[first].name]
        for index in nested:
            found = found.nested_types[index]
        return GetMessageClass(found)

    def opened(body: bytes) -> tuple[Any, bytes]:
        # The body starts with the place of its message type in the file.
        prefix = SchemaId("PROTOBUF")
        rest = prefix.from_bytes(BytesIO(_NO_ID + body)).read()
        return class_at(*prefix.message_indexes or [0]), rest

    def read(body: bytes) -> Any:
        message_class, rest = opened(body)
        return _plain(message_class.FromString(rest))

    return Schema("Protobuf", read, lambda body: opened(body)[0].DESCRIPTOR.full_name)


def _plain(message: Any) -> Any:
    """Protobuf's own conversion would give long integers, bytes and times as text."""
    if convert := _WELL_KNOWN.get(message.DESCRIPTOR.full_name):
        # A date may lack its year, and then stays a dict.
        with suppress(ValueError, ArithmeticError):
            return convert(message)
    return {field.name: _field(message, field) for field in message.DESCRIPTOR.fields}


def _field(message: Any, field: Any) -> Any:
    value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        of_values = field.message_type.fields_by_name["value"]
        return {key: _single(value[key], of_values) for key in value}
    if field.is_repeated:
        return [_single(each, field) for each in value]
    is_unset = field.has_presence and not message.HasField(field.name)
    if is_unset and not field.has_default_value:
        return None
    return _single(value, field)


def _single(value: Any, field: Any) -> Any:
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return _plain(value) if field.message_type else value


_WRAPPED = "Bool", "Bytes", "Double", "Float", "Int32", "Int64", "String", "UInt32", "UInt64"
_WELL_KNOWN: dict[str, Callable[[Any], Any]] = {
    "confluent.type.Decimal": lambda it: Decimal(
        f"{int.from_bytes(it.value, signed=True)}E{-it.scale}"
    ),
    "google.type.Decimal": lambda it: Decimal(it.value or 0),
    "google.type.Date": lambda it: date(it.year, it.month, it.day),
    "google.type.TimeOfDay": lambda it: time(it.hours, it.minutes, it.seconds, it.nanos // 1000),
    "google.protobuf.Timestamp": lambda it: it.ToDatetime(UTC),
    "google.protobuf.Duration": lambda it: it.ToTimedelta(),
    **{f"google.protobuf.{name}": MessageToDict for name in ("Struct", "Value", "ListValue")},
    **{f"google.protobuf.{name}Value": lambda it: it.value for name in _WRAPPED},
}
