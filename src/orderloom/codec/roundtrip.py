"""Users' values as JSON that reads back as what was given, or not at all.

`write` and `read` are for what orders keep. `write_state` and `read_state` are for the entities
that views keep, whose JSON is compared by its digest.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec
from pydantic import BaseModel, TypeAdapter, ValidationError

from orderloom.codec.losses import Cause, LostValue, losses
from orderloom.codec.stable import Serializer, stable_serializer
from orderloom.codec.storable import check_size, check_storable, check_written, printable
from orderloom.errors import Invalid


def read(shape: TypeAdapter[Any], text: str | bytes) -> Any:
    return shape.validator.validate_json(text, by_alias=True, by_name=True)


def write(shape: TypeAdapter[Any], value: Any, what: str) -> bytes:
    # JSON would turn NaN into null without a word, so look before.
    check_storable(_as_python(shape, value))
    refusal = Invalid(what)
    # An alias that is only for writing cannot be read back, and then the fields' names serve.
    for by_alias in (True, False):
        text = shape.dump_json(value, by_alias=by_alias, round_trip=True, warnings=False)
        check_size(text, what)
        check_written(text)
        try:
            _refuse(losses(value, read(shape, text)), what)
            return text
        except ValidationError as error:
            refusal = Invalid.from_validation(error)
        except Invalid as error:
            refusal = error
    raise refusal


def read_state(model: type[BaseModel], data: str) -> BaseModel:
    state: BaseModel = model.__pydantic_validator__.validate_json(
        data, by_alias=False, by_name=True
    )
    return state


def write_state(state: BaseModel, read_from: str | None = None) -> tuple[str, BaseModel]:
    """The JSON, and the state as it reads back from it.

    Nobody is there to mend a refused event. So a serializer may round a value, as long as a second
    trip through JSON changes nothing more.

    `read_from` is the JSON that the state was read from. If it writes the same again, it is known
    to read back, which saves a third of the work on a large event.
    """
    model = type(state)
    serialize = _state_serializer(model)
    try:
        data = serialize(state).decode()
        if read_from and _same_json(data, read_from):
            return data, state
        back = read_state(model, data)
        if vars(back) != vars(state):
            settled = serialize(back).decode() == data
            lost = losses(state, back)
            _refuse((loss for loss in lost if not (settled and loss.cause is Cause.CHANGED)), "")
        return data, back
    except ValidationError as error:
        cause = str(Invalid.from_validation(error))
    except Exception as error:
        cause = str(error) if isinstance(error, Invalid) else type(error).__name__
    raise Invalid(
        f"{model.__name__} does not read back what it writes ({cause}). "
        "Convert values in an upcaster or in the view, not in a validator or a serializer."
    )


def _same_json(first: str, second: str) -> bool:
    try:
        return bool(first == second or msgspec.json.decode(first) == msgspec.json.decode(second))
    except ValueError:
        return False


@cache
def _state_serializer(model: type[BaseModel]) -> Serializer:
    return stable_serializer(model, round_trip=True)


def _as_python(shape: TypeAdapter[Any], value: Any) -> Any:
    try:
        return shape.dump_python(value, warnings=False)
    except TypeError:
        # A set of models has no form in Python's own types, since a set cannot hold dicts.
        return shape.dump_python(value, mode="json", warnings=False)


def _refuse(lost: Iterable[LostValue], what: str) -> None:
    for path, cause in lost:
        place = printable(".".join(map(str, path)), 200) or what
        raise Invalid.of({place: f"would not read back as it is from JSON. {cause}"})
