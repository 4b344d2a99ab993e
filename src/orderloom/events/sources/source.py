"""A source: one kind of entity, and how its events become its model."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from orderloom.codec.annotations import is_model
from orderloom.codec.exact import load_object, load_value, may_round
from orderloom.codec.storable import MAX_DOCUMENT_BYTES, check_size, printable
from orderloom.errors import Invalid
from orderloom.events.envelope import REFUSAL, Event
from orderloom.events.sources.markers import EventTime, Key
from orderloom.privacy.personal import PersonalField, personal_fields
from orderloom.telemetry.logs import log


def family_of(event_type: str) -> str:
    """`PaymentCaptured` for `PaymentCaptured.v2`."""
    return _split(event_type)[0]


def type_version(event_type: str) -> int:
    """2 for `PaymentCaptured.v2`; 0 for a type without a version."""
    return _split(event_type)[1]


@lru_cache(maxsize=1024)
def _split(event_type: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*)\.v([0-9]{1,9})", event_type, re.DOTALL)
    return (found[1], int(found[2])) if found else (event_type, 0)


def _validate(model: type[BaseModel], text: bytes) -> BaseModel:
    # Fields that a producer adds must not break a consumer, whatever its model says of extras.
    state: BaseModel = model.__pydantic_validator__.validate_json(
        text, extra="ignore", by_name=True
    )
    return state


class Upcaster:
    """A user's function, which gets the data as a dict, or as the model that it asks for."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        parameter = next(iter(inspect.signature(function).parameters))
        wanted = get_type_hints(function).get(parameter)
        self.model: type[BaseModel] | None = wanted if is_model(wanted) else None

    def __call__(self, data: dict[str, Any]) -> Any:
        return self._function(_validate(self.model, to_json(data)) if self.model else data)


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    model: type[BaseModel]
    types: tuple[str, ...]
    versioned: bool = True
    ignore: tuple[str, ...] = ()
    any_version: bool = False
    """Every `.vN` of its types is read with `model`. Flows' own sources are like this."""
    partial: bool = False
    """Entities from before its first event are not wanted."""
    upcasters: dict[str, Upcaster] = field(default_factory=dict)
    maybe_partial: set[str] = field(default_factory=set)
    """The types that nobody has confirmed to carry everything, until one is seen not to."""

    @property
    def models(self) -> tuple[type[BaseModel], ...]:
        """A history has several."""
        return (self.model,)

    @property
    def personal(self) -> tuple[PersonalField, ...]:
        return personal_fields(self.model)

    @property
    def whole_state(self) -> bool:
        """Whether an event replaces all the earlier ones of its entity. If not, each is a fact."""
        return self.versioned

    @property
    def families(self) -> set[str]:
        """The types on the log that feed it, without their versions."""
        return set(map(family_of, (*self.types, *self.upcasters)))

    def claims(self, event_type: str) -> bool:
        """Whether such an event is this source's to read, or to fail on for its unknown version."""
        if event_type in self.types or event_type in self.upcasters:
            return True
        family = family_of(event_type)
        if event_type in self.ignore or family in self.ignore:
            return False
        return any(family_of(known) == family for known in (*self.types, *self.upcasters))

    def reads(self, event_type: str) -> bool:
        known = event_type in self.types or event_type in self.upcasters
        return known or (self.any_version and self.claims(event_type))

    def reader_of(self, event_type: str) -> "Source":
        """The source whose model reads such an event. Only for a history is that another."""
        return self

    def decode(self, event: Event) -> BaseModel | None:
        """The entity's state, or None if it was deleted. `Invalid` names no value of the data."""
        data, upcaster = event.data, self.upcasters.get(event.type)
        if data is not None and data.startswith(REFUSAL):
            raise Invalid(printable(load_value(data.encode()), 200))
        if not self.reads(event.type):
            raise Invalid(
                f"The source {self.name} does not know this version of the type. Deploy "
                f"@app.upcast({self.model.__name__}, {event.type!r}), or add it to ignore=."
            )
        if self.versioned and (event.key is None or event.version is None):
            missing = "key (subject)" if event.key is None else "version (entityversion)"
            raise Invalid(f"The event has no entity {missing}, which the source {self.name} needs")
        if data is None:
            if self.whole_state:
                return None
            # There is no state to delete. That it happened is all that such an event says.
            data = "{}"
        try:
            text = data.encode()
            # The limit is on compact JSON, and PostgreSQL writes it with spaces.
            if len(text) > MAX_DOCUMENT_BYTES:
                check_size(to_json(load_object(text)), "The data")
            if upcaster:
                text = to_json(upcaster(load_object(text)))
            if self.filled or may_round(text):
                filled = {name: getattr(event, part) for name, part in self.filled.items()}
                text = to_json(load_object(text) | filled)
            state = _validate(self.model, text)
        except Invalid:
            raise
        except ValidationError as error:
            raise self._without_values(error) from None
        except Exception as error:
            culprit = "upcaster or a validator" if upcaster else "validator"
            raise Invalid(f"The {culprit} of {self.name} raised {type(error).__name__}") from error
        if event.type in self.maybe_partial:
            self._report_omissions(event.type, state)
        return state

    def type_of(self, state: BaseModel | Mapping[str, Any] | str | None) -> str:
        """The event type that an exported state has, unless it names one."""
        return self.types[0]

    def encode(self, state: BaseModel | Mapping[str, Any]) -> str:
        """A producer's state as event data, with no field that the model does not declare."""
        if not isinstance(state, BaseModel):
            declared = {info.alias or name for name, info in self.model.model_fields.items()}
            declared |= self.model.model_fields.keys()
            return to_json(
                {name: state[name] for name in sorted(declared & set(state.keys()))}
            ).decode()
        return to_json(state).decode()

    def _report_omissions(self, event_type: str, state: BaseModel) -> None:
        """It cannot be refused: some producers leave out whatever is null."""
        if omitted := self.model.model_fields.keys() - state.model_fields_set:
            self.maybe_partial.discard(event_type)
            log.warning(
                "an event leaves out fields, and so empties them",
                source=self.name,
                type=event_type,
                fields=sorted(omitted),
                remedy="Declare partial events with app.history, or else pass whole_state=True.",
            )

    def _without_values(self, error: ValidationError) -> Invalid:
        """Pydantic's own messages quote no value, but a validator's may quote a personal one."""
        problems = error.errors(include_input=False)
        own = [each for each in problems if each["type"] in ("value_error", "assertion_error")]
        if own and self.personal:
            return Invalid.of({".".join(map(str, own[0]["loc"])): "A validator refused it"})
        return Invalid.from_validation(error)

    @cached_property
    def filled(self) -> dict[str, str]:
        """By its JSON name, each field that the envelope fills, with the attribute that does."""
        return {
            info.validation_alias if isinstance(info.validation_alias, str) else name: attribute
            for name, info in self.model.model_fields.items()
            for marker, attribute in ((Key, "key"), (EventTime, "time"))
            if any(isinstance(each, marker) for each in _annotations(info))
        }


def part_key(source: Source, event: Event) -> str:
    """What a view keeps the event under.

    For a source without whole state it is a JSON list, which starts with the export's key.
    """
    if source.whole_state:
        return event.key or ""
    if not source.versioned:
        return to_json([event.id, event.source]).decode()
    # One change of an entity may be told in several kinds of event, all with its version.
    kind = family_of(source.reader_of(event.type).types[0])
    return to_json([event.key, event.version, kind]).decode()


def _annotations(field: FieldInfo) -> list[object]:
    """Those of `Annotated[X | None, ...]` and of `Annotated[X, ...] | None` alike."""
    members = get_args(field.annotation)
    return [*field.metadata, *(each for member in members for each in get_args(member))]
