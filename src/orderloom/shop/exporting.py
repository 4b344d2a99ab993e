"""The export that each module gives its source."""

from collections.abc import AsyncIterator

from pydantic import BaseModel

from orderloom import Connection, Entity
from orderloom.shop.registry import app


def export_with(model: type[BaseModel], statement: str) -> None:
    """`statement` takes the keys and the sample's size, and gives key, version and JSON state."""

    @app.export(model)
    async def entities(
        db: Connection, keys: list[str] | None, sample: int | None
    ) -> AsyncIterator[Entity]:
        async for key, version, state in db.cursor(statement, keys, sample, prefetch=1000):
            yield Entity(key, version, state)
