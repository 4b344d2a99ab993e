"""The checker's rule for the Redis sink. The view's own rows are checked against the database."""

import json

from redis.asyncio import Redis

_FIELDS = ("status", "buyer_name", "entries")


async def find_sink_violations(db, url):
    rows = await db.fetch("SELECT * FROM orderloom_views.summaries")
    expected = {row["key"]: [row[name] for name in _FIELDS] for row in rows}
    async with Redis.from_url(url, decode_responses=True) as redis:
        keys = await redis.keys("summaries:*")
        texts = await redis.mget(keys) if keys else []
    found = {
        key.partition(":")[2]: [json.loads(text)[name] for name in _FIELDS]
        for key, text in zip(keys, texts, strict=True)
        if text
    }
    return [
        f"{key}: Redis has {found.get(key)}, and the view has {expected.get(key)}"
        for key in sorted(found.keys() | expected.keys())
        if found.get(key) != expected.get(key)
    ]
