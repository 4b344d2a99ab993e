"""Errors whose message is written for the person who will read it, and is safe to show."""

from collections.abc import Collection, Mapping
from typing import Self

from pydantic import ValidationError

_FIELDS_SHOWN = 10


class OrderloomError(Exception):
    """Something was refused or is wrong. The message names the cause and, if any, the remedy."""


class Invalid(OrderloomError, ValueError):
    """The input is wrong. `fields` maps each offending field to what is wrong with it."""

    def __init__(self, message: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = dict(fields or {})

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        shown = dict(list(fields.items())[:_FIELDS_SHOWN])
        causes = [f"{name}: {cause}" if name else cause for name, cause in shown.items()]
        if len(fields) > len(shown):
            causes.append(f"and {len(fields) - len(shown)} more")
        return cls("; ".join(causes), shown)

    @classmethod
    def from_validation(cls, error: ValidationError) -> Self:
        """Names the fields and leaves out their values, which may be personal."""
        problems = error.errors(include_url=False, include_input=False, include_context=False)
        return cls.of(
            {
                ".".join(map(str, each["loc"]))[:200]: each["msg"].removeprefix("Value error, ")
                for each in problems
            }
        )


class TooLarge(Invalid):
    """The input is past a stated limit."""


class IdInUse(Invalid):
    """A submission has the id of an order with other details."""


class NotFound(OrderloomError, LookupError):
    """There is no such order, view or row."""


class Forbidden(OrderloomError):
    """The caller lacks a grant."""


class Conflict(OrderloomError):
    """The request is well formed, but the present state does not allow it."""


class Pruned(Conflict, Invalid):
    """A submission has the id or the idempotency key of an order that has been pruned."""


class Unavailable(OrderloomError):
    """The database or the broker cannot be reached. Trying again later may work."""


class Misconfigured(OrderloomError):
    """The app's definition or its settings are wrong. Trying again will not help."""


def unknown_name(kind: str, name: str, known: Collection[str]) -> NotFound:
    """`kind` is a noun such as "reaction"."""
    others = f"The {kind}s are: {', '.join(sorted(known))}" if known else "The app has none"
    return NotFound(f"There is no {kind} named {name[:100]}. {others}")
