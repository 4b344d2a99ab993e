"""Read tokens: a write's receipt, which a view can check against the parts that it holds."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from orderloom.documents import check_storable
from orderloom.errors import Invalid


class Write(NamedTuple):
    type: str
    key: str
    version: int


_writes = TypeAdapter(list[Write])


def read_token(*writes: Write) -> str:
    return urlsafe_b64encode(to_json(writes)).decode().rstrip("=")


def writes_of(token: str) -> list[Write]:
    try:
        writes = _writes.validate_json(urlsafe_b64decode(token + "=="))
        check_storable(writes)
    except ValueError:
        raise Invalid.of({"read_token": "is not a token that a write returned"}) from None
    return writes
