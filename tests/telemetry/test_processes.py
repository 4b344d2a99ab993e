"""Spans, logs and metrics of one order that passes through three processes."""

import asyncio
import json
import re

import pytest

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
SECRET = "Zebediah"


@pytest.mark.slow
async def test_an_order_is_followed_across_nodes_and_no_personal_value_is(processes, tmp_path):
    processes.settings["app"] = "tests.telemetry.traced:app"
    web, first = await asyncio.gather(
        processes.serve("web,dispatcher"), processes.serve("processor", "--node", "first")
    )
    pids = {web: web.pid_of("web"), first: first.pid_of("processor")}
    async with web.client() as client:
        details = {"product": SECRET, "waits": True, "rejection": SECRET}
        parent = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
        await client.put("/api/orders/o-1", json=details, headers=parent)
        assert (await client.get("/api/orders/o-1?wait=60")).json()["waiting_for"] == "paid"
        await first.terminate()
        second = await processes.serve("processor", "--node", "second", "--port", 0)
        pids[second] = second.pid_of("processor")
        await client.post("/api/orders/o-1/signals/paid")
        assert (await client.get("/api/orders/o-1?wait=60")).json()["needs_attention"]
        for path in (f"rows?q={SECRET}", f"rows/{SECRET}", f"rows?{SECRET}=1"):
            await client.get(f"/api/views/history/{path}")
        await client.get(f"/console/sign-in?token={SECRET}")
    async with second.client() as client:
        metrics = (await client.get("/metrics")).text
        assert (await client.get("/console")).status_code == 404
    await asyncio.gather(web.terminate(), second.terminate())

    assert re.search(r'duration_seconds_count{[^}]*"undo"[^}]*step="reserve"} 1', metrics)
    assert 'orderloom_orders_needing_attention{flow="checkout"} 1' in metrics

    def spans_of(process):
        lines = (tmp_path / f"spans-{pids[process]}.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    (request,) = (each for each in spans_of(web) if each["name"] == "PUT /api/orders/{id}")
    assert [each["name"] for each in spans_of(first)] == ["run reserve", "check pay"]
    assert [(each["name"], each["status"].get("description")) for each in spans_of(second)] == [
        ("run pay", None),
        ("run ship", "Reject"),
        ("undo reserve", "ConnectionError"),
    ]
    for span in spans_of(first) + spans_of(second):
        assert span["context"]["trace_id"] == f"0x{TRACE}"
        assert span["parent_id"] == request["context"]["span_id"]
        assert span["attributes"]["orderloom.order_id"] == "o-1"

    logged = [json.loads(line) for line in second.output.splitlines() if line.startswith("{")]
    (failure,) = (each for each in logged if each["event"] == "an attempt failed")
    expected = {"order_id": "o-1", "step": "reserve", "node": "second", "error": "ConnectionError"}
    assert expected.items() <= failure.items() and failure["timestamp"].endswith("Z")

    for process in (web, first, second):
        assert SECRET not in json.dumps(spans_of(process)) + process.output
    assert SECRET not in metrics
