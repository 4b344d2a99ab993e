"""Making details fit a version of their flow: as they are given, or from another version's."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from msgspec.json import decode
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from orderloom.codec import roundtrip, storable
from orderloom.codec.exact import may_round
from orderloom.errors import Conflict, Invalid
from orderloom.orders.definition.flow import Flow

Given = BaseModel | Mapping[str, Any] | bytes


def checked_details(flow: Flow[Any], given: Given) -> tuple[BaseModel, bytes, str]:
    """The details as their model and as they are stored, and a hash of them as they were given.

    The hash leaves out defaults, such as the time of day, which differ when a client repeats.
    """
    try:
        if isinstance(given, bytes):
            storable.check_size(given, "The details")
            as_given = storable.parse(given)
            unrounded = to_json(as_given) if may_round(given) else given
            details = roundtrip.read(flow.details_type, unrounded)
        else:
            if isinstance(given, flow.details_model):
                details = given
            else:
                plain = given.model_dump() if isinstance(given, BaseModel) else given
                storable.check_storable(plain)
                details = flow.details_model.model_validate(plain, by_alias=True, by_name=True)
            as_given = None
        text = roundtrip.write(flow.details_type, details, "The details")
        if not text.startswith(b"{"):
            raise Invalid("The details must be a JSON object: give their model fields, not a root")
        if as_given is None:
            as_given = details.model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        raise Invalid.from_validation(error) from None
    except (PydanticSerializationError, UnicodeError):
        raise Invalid("The details hold a value that JSON cannot") from None
    fingerprint = hashlib.sha256(json.dumps(as_given, sort_keys=True).encode()).hexdigest()[:32]
    return details, text, fingerprint


def submitted_details(flow: Flow[Any], given: Given) -> tuple[BaseModel, bytes, str]:
    """The same, for code that goes on submitting its own version's model when another is in use."""
    own = _version_with_model(flow, type(given))
    if own is flow or not flow.has_convert_since(own.version):
        return checked_details(flow, given)
    _, as_given, fingerprint = checked_details(own, given)
    try:
        text = converted(as_given.decode(), own.version, flow)
        if own.version > flow.version and converted(text, flow.version, own).encode() != as_given:
            raise Conflict("That version cannot hold all of them")
    except Conflict as refusal:
        raise Invalid(
            f"The details are those of version {own.version} of {flow.name}, and version "
            f"{flow.version} is in use. {refusal}"
        ) from None
    return roundtrip.read(flow.details_type, text), text.encode(), fingerprint


def _version_with_model(flow: Flow[Any], given: type) -> Flow[Any]:
    """The nearest to `flow`, or `flow` itself if none has it."""
    for model in given.__mro__ if len(flow.versions) > 1 else ():
        if having := [each for each in flow.versions.values() if each.details_model is model]:
            return min(having, key=lambda each: abs(each.version - flow.version))
    return flow


def converted(text: str, present: int, target: Flow[Any]) -> str:
    """Through the `convert` of each version on the way.

    No error's text is passed on, because a bulk action keeps its reasons where no erasure reaches.
    """
    versions = target.versions
    for number in range(present + 1, target.version + 1):
        if (flow := versions.get(number)) and flow.convert:
            if number - 1 not in versions:
                raise Conflict(f"Its details cannot be converted without version {number - 1}")
            try:
                details = flow.convert(roundtrip.read(versions[number - 1].details_type, text))
                text = checked_details(flow, details)[1].decode()
            except Exception as error:
                cause = type(error).__name__
                raise Conflict(f"The convert of version {number} failed with {cause}") from None
    fitted = _fitted(text, target)
    if target.version < present and _is_misread(text, fitted, target, present):
        raise Conflict("Its details would mean something else in that version")
    return fitted


def _fitted(text: str, target: Flow[Any]) -> str:
    try:
        return checked_details(target, text.encode())[1].decode()
    except Exception:
        raise Conflict("Its details do not fit that version") from None


def _is_misread(text: str, fitted: str, older: Flow[Any], present: int) -> bool:
    """No `convert` leads back, so details may fit an older model only by chance.

    A renamed field would get its default, and an amount in cents would be read as dollars.
    """
    versions = older.versions
    later = [versions.get(number) for number in range(older.version + 1, present + 1)]
    if all(flow and not flow.convert for flow in later):
        return False
    given, read = decode(text).keys(), decode(fitted).keys()
    if given - read and read - given:
        return True
    if not all(later):
        return False
    return _fitted(converted(fitted, older.version, versions[present]), older) != fitted
