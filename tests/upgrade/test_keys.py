"""The previous release makes keys from their spelling."""

import json

import pytest

from orderloom.db.pool import Database
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

_PUBLISH = """INSERT INTO orderloom.outbox (event_type, entity_key, entity_version, payload)
VALUES ($1, $2, 1, $3)"""


async def test_its_keys_are_put_right_whenever_it_has_had_a_turn(database_url, old, new):
    async def run(release, events, **views):
        server = await release.serve("relay,projector", app="tests.upgrade.rates:app")
        async with Database.open(database_url) as db:
            for event_type, key, data in events:
                await db.execute(_PUBLISH, event_type, key, json.dumps(data))

            async def has_the_rows():
                for view, expected in views.items():
                    rows = await db.fetch(f"SELECT * FROM orderloom_views.{view}")
                    assert {key: (lines, name) for key, lines, name in rows} == expected
                return True

            await eventually(has_the_rows, 60)
        await server.terminate()

    nine, ten = "2026-01-01T09:00:00Z", "2026-01-01T10:00:00+01:00"
    events = [
        ("Rate.v1", "0.200", {"name": "usual"}),
        ("Line.v1", "a", {"rate": "0.2", "at": nine}),
        ("Line.v1", "b", {"rate": "0.20", "at": ten}),
    ]
    split = {"0.2": (1, None), "0.20": (1, None), "0.200": (0, "usual")}
    await run(old, events, rates=split, hours={nine: (1, None), ten: (1, None)})
    named = dict.fromkeys("ab", (1, "usual"))
    await run(new, [], rates={"0.2": (2, "usual")}, hours={nine: (2, None)}, lines=named)

    events = [("Line.v1", "c", {"rate": "0.20", "at": ten})]
    rates = {"0.2": (2, "usual"), "0.20": (1, None)}
    await run(old, events, rates=rates, hours={nine: (2, None), ten: (1, None)})
    await run(new, [], rates={"0.2": (3, "usual")}, hours={nine: (3, None)})
