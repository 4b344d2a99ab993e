"""What parsed JSON says, without its structure."""

from collections.abc import Iterator


def leaves(value: object) -> Iterator[str]:
    """Every string and number in it, as text."""
    if isinstance(value, (dict, list)):
        for child in value.values() if isinstance(value, dict) else value:
            yield from leaves(child)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
