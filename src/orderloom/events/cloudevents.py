"""Events as CloudEvents 1.0 in JSON, for HTTP and for the brokers."""

import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired
from urllib.parse import unquote

from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import to_json
from typing_extensions import TypedDict

from orderloom.codec.exact import load_object, load_value
from orderloom.errors import Invalid
from orderloom.events.envelope import Event, Name, TypeName, Unreadable, Version, refusal

STRUCTURED = "application/cloudevents+json"
BATCH = "application/cloudevents-batch+json"

_REQUIRED = ("specversion", "id", "source", "type")
_NAMING = (*_REQUIRED, "subject", "entityversion", "time", "orderloomepoch")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)
_VERSION_SCHEMA = {"type": ["string", "integer"], "pattern": "^-?[0-9]+$"}


def _in_utc(time: datetime) -> datetime:
    if not 1 < time.year < 9999:
        raise ValueError("is outside the years 2 to 9998")
    return time.astimezone(UTC)


class CloudEvent(TypedDict):
    specversion: Literal["1.0"]
    id: Name
    source: Name
    type: TypeName
    subject: NotRequired[Annotated[Name | None, Field(description="The entity's key.")]]
    entityversion: NotRequired[Annotated[Version, WithJsonSchema(_VERSION_SCHEMA)] | None]
    orderloomepoch: NotRequired[Annotated[Version, WithJsonSchema(_VERSION_SCHEMA)] | None]
    time: NotRequired[Annotated[AwareDatetime, AfterValidator(_in_utc)] | None]
    data: NotRequired[Annotated[Any, Field(description="The entity's state. None deletes it.")]]
    data_base64: NotRequired[str | None]


ADAPTER = TypeAdapter(CloudEvent)


def write(event: Event) -> bytes:
    """The structured mode."""
    attributes = {
        "specversion": "1.0",
        "id": event.id,
        "source": event.source,
        "type": event.type,
        "subject": event.key,
        "entityversion": None if event.version is None else str(event.version),
        "orderloomepoch": None if event.epoch is None else str(event.epoch),
        "time": event.time,
    }
    text = to_json({name: value for name, value in attributes.items() if value is not None})
    if event.data is None:
        return text
    return b'%b,"datacontenttype":"application/json","data":%b}' % (text[:-1], event.data.encode())


def read(document: Any) -> Event:
    """From a parsed event. `Invalid` names the attribute."""
    try:
        attributes = ADAPTER.validator.validate_python(document)
    except ValidationError as error:
        raise Invalid.from_validation(error) from None
    if isinstance(document.get("entityversion"), bool):
        raise Invalid.of({"entityversion": "must be a whole number"})
    data = attributes.get("data")
    if encoded := attributes.get("data_base64"):
        try:
            data = load_value(b64decode(encoded, validate=True))
        except ValueError:
            raise Invalid.of({"data_base64": "must be JSON in base64"}) from None
    if data is None:
        # An event without data deletes its entity. If the sender put the state under another name
        # than `data`, refuse the event rather than delete by mistake.
        for name, value in document.items():
            if isinstance(value, (dict, list)):
                raise Invalid.of({name: "is not an attribute's value: the state goes in `data`"})
    text = None if data is None else to_json(data).decode()
    if text is None and document.get("dataref"):
        text = refusal("its data is elsewhere (dataref), and is not fetched")
    return Event(
        attributes["type"],
        attributes.get("subject"),
        attributes.get("entityversion"),
        text,
        attributes.get("time"),
        attributes["source"],
        attributes["id"],
        attributes.get("orderloomepoch"),
    )


def read_message(headers: Mapping[str, str] | None, body: bytes) -> Event:
    """One event in either mode."""
    if attributes := _binary_attributes(headers):
        return read(attributes | {"data": load_value(body, "data") if body else None})
    # With no attributes in either mode, the refusal names those that are missing.
    is_json = attributes is None or body.lstrip().startswith(b"{")
    return read(load_object(body, "The event") if is_json else {})


def read_from_broker(headers: Mapping[str, str] | None, body: bytes) -> Event | Unreadable:
    """There is nobody to refuse it to, so what is wrong travels on, to become a dead letter."""
    try:
        return read_message(headers, body)
    except Invalid as error:
        fault = error
    # An event that says what it is troubles only the views that read its type.
    attributes = _binary_attributes(headers) or _structured_attributes(body)
    sound = {name: attributes.get(name) for name in _NAMING if name not in fault.fields}
    for names in (_NAMING, _REQUIRED):
        with suppress(Invalid):
            event = read({name: sound.get(name) for name in names})
            event.data = refusal(str(fault))
            return event
    return Unreadable(f"Not a CloudEvent: {fault}", body)


def _binary_attributes(headers: Mapping[str, str] | None) -> dict[str, Any] | None:
    """None in the structured mode. Kafka's `ce_` headers are plain, and `ce-` ones are encoded."""
    attributes: dict[str, Any] = {}
    for name, value in (headers or {}).items():
        name = name.lower()
        if name == "content-type" and value.lower().startswith(STRUCTURED):
            return None
        if name.startswith(("ce-", "ce_")):
            attributes[name[3:]] = _decoded(value) if name[2] == "-" else value
    return attributes


def _decoded(header: str) -> str:
    """The bindings for HTTP and NATS ask for unquoting, and then one round of percent-decoding."""
    if quoted := _QUOTED.fullmatch(header.strip()):
        header = re.sub(r"\\(.)", r"\1", quoted[1])
    # What is not UTF-8 becomes a surrogate, which validation refuses.
    return unquote(header, errors="surrogateescape")


def _structured_attributes(body: bytes) -> dict[str, Any]:
    """If the data is not JSON within the limits, what stands before it may still be."""
    for text in (body, body.partition(b',"data":')[0] + b"}"):
        with suppress(Invalid):
            return load_object(text)
    return {}
