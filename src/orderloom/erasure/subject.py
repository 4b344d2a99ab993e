"""Whom an erasure is about."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Erasure:
    """What a function under `@app.on_erase` is given, after the connection."""

    person: str | None
    """None where a single order is erased, as for a guest."""
    order_ids: tuple[str, ...]
    """The orders whose details name the person, or that single order. All have ended."""
