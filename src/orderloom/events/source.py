"""A source: one kind of entity, and how its events become its model."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from orderloom.documents import MAX_DOCUMENT_BYTES, check_size, printable
from orderloom.errors import Invalid
from orderloom.events.envelope import Event
from orderloom.events.markers import EventTime, Key
from orderloom.events.personal import PersonalField, personal_fields

Upcaster = Callable[[dict[str, Any]], Any]

_REFUSAL = '"Not relayed: '
"""How the data starts of an outbox row that could not travel."""


def type_version(event_type: str) -> int:
    """2 for `PaymentCaptured.v2`; 0 for a type without a version."""
    return _split(event_type)[1]


@lru_cache(maxsize=1024)
def _split(event_type: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*)\.v([0-9]{1,9})", event_type, re.DOTALL)
    return (found[1], int(found[2])) if found else (event_type, 0)


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    model: type[BaseModel]
    types: tuple[str, ...]
    versioned: bool = True
    ignore: tuple[str, ...] = ()
    any_version: bool = False
    """Every `.vN` of its types is read with `model`. Flows' own sources are like this."""
    upcasters: dict[str, Upcaster] = field(default_factory=dict)

    @property
    def personal(self) -> tuple[PersonalField, ...]:
        return personal_fields(self.model)

    def claims(self, event_type: str) -> bool:
        """Whether such an event is this source's to read, or to fail on for its unknown version."""
        if event_type in self.types or event_type in self.upcasters:
            return True
        family = _split(event_type)[0]
        if event_type in self.ignore or family in self.ignore:
            return False
        return any(_split(known)[0] == family for known in (*self.types, *self.upcasters))

    def decode(self, event: Event) -> BaseModel | None:
        """The entity's state, or None if it was deleted. `Invalid` names no value of the data."""
        data, upcaster = event.data, self.upcasters.get(event.type)
        if data is not None and data.startswith(_REFUSAL):
            raise Invalid(printable(data.strip('"'), 200))
        if not (upcaster or event.type in self.types or self.any_version):
            raise Invalid(
                f"The source {self.name} does not know this version of the type. Deploy "
                f"@app.upcast({self.model.__name__}, {event.type!r}), or add it to ignore=."
            )
        if self.versioned and (event.key is None or event.version is None):
            missing = "key (subject)" if event.key is None else "version (entityversion)"
            raise Invalid(f"The event has no entity {missing}, which the source {self.name} needs")
        if data is None:
            return None
        try:
            # The limit is on compact JSON, and PostgreSQL writes it with spaces.
            if len(data) > MAX_DOCUMENT_BYTES // 4 and len(data.encode()) > MAX_DOCUMENT_BYTES:
                check_size(to_json(_as_object(data)), "The data")
            if upcaster:
                data = to_json(upcaster(_as_object(data))).decode()
            if self._filled:
                filled = {name: getattr(event, attribute) for name, attribute in self._filled}
                data = to_json(_as_object(data) | filled).decode()
            return self.model.model_validate_json(data, extra="ignore", by_name=True)
        except Invalid:
            raise
        except ValidationError as error:
            raise Invalid.from_validation(error) from None
        except Exception as error:
            culprit = "upcaster or a validator" if upcaster else "validator"
            raise Invalid(f"The {culprit} of {self.name} raised {type(error).__name__}") from error

    @cached_property
    def _filled(self) -> list[tuple[str, str]]:
        """The JSON name of each field that the envelope fills, with the attribute that does."""
        return [
            (info.validation_alias if isinstance(info.validation_alias, str) else name, attribute)
            for name, info in self.model.model_fields.items()
            for marker, attribute in ((Key, "key"), (EventTime, "time"))
            if any(isinstance(each, marker) for each in info.metadata)
        ]


def _as_object(data: str) -> dict[str, Any]:
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise Invalid(f"The data is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise Invalid("The data is not a JSON object")
    return value
