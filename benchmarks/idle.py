"""What `orderloom serve` costs, with the shop and every role, while nothing happens.

The figures are those of all its processes together.
"""

import asyncio
import json
import time

from benchmarks.client import client_of
from benchmarks.figures import Figure, Target, expect
from benchmarks.lab import Lab
from benchmarks.processes import serving

_CART = '{"currency": "GBP", "lines": [{"sku": "mug", "quantity": 1, "unit_price": "2.55"}]}'


async def idle(lab: Lab) -> list[Figure]:
    async with lab.database() as url, serving("orderloom.shop:app", url) as node:
        # One order first: it shows that the roles work, and loads what they load on demand.
        async with client_of(node.port) as client:
            await client.request("PUT", "/api/orders/first", _CART, status=201)
            order = json.loads(await client.request("GET", "/api/orders/first?wait=30"))
            expect("The order's status", order["status"], "COMPLETE")
        await asyncio.sleep(3 * lab.scale)
        began, cpu_before = time.perf_counter(), node.cpu_seconds
        await asyncio.sleep(15 * lab.scale**0.5)
        share = (node.cpu_seconds - cpu_before) / (time.perf_counter() - began)
        async with client_of(node.port) as client:
            await client.request("GET", "/readyz")
    return [
        Figure("An idle serve's CPU", share * 100, "% of a core", target=Target("under", 3)),
        Figure("An idle serve's memory", node.peak_mb, "MB", target=Target("under", 220)),
    ]
