"""NATS servers that are set up, restored or killed in ways that must lose nothing."""

import asyncio
import base64
import itertools
import json
import random
import shutil
from contextlib import aclosing, asynccontextmanager, suppress

import nacl.signing
import nats
import nkeys
import pytest

from orderloom import App, Misconfigured, Unavailable
from orderloom.cluster.loops import in_background
from orderloom.events.log import protocol
from orderloom.events.log.access import Access
from orderloom.events.log.nats.log import NatsLog
from orderloom.events.log.nats.receiver import NatsReceiver
from orderloom.roles.node import running_node
from orderloom.settings import Settings
from tests.events.helpers import INSERT, event, everything, keys, patiently, tail
from tests.events.test_brokers import orders, until_status
from tests.support import northwind
from tests.support.brokers import NEW_NATS, nats_cluster, nats_server
from tests.support.waiting import eventually


@asynccontextmanager
async def on_nats(folder, database_url, config="", app=None, name="nats-server", **settings):
    async with (
        nats_server(folder, config=config, name=name) as server,
        (app or App()).connect(
            database_url=database_url, broker_url=server.url, **settings
        ) as runtime,
    ):
        yield server, runtime


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.slow
async def test_a_view_stops_at_a_restored_stream_that_has_grown_again(
    tmp_path, database_url, running
):
    store, backup = tmp_path / "nats/jetstream", tmp_path / "backup"

    async def restore_and_refill():
        server.kill()
        shutil.rmtree(store)
        shutil.copytree(backup, store)
        await server.start()
        await patiently(lambda: runtime.log.append(orders(keys(20, "new"))))

    async with on_nats(tmp_path, database_url, app=northwind.app) as (server, runtime):
        await runtime.log.append(orders(keys(5)))
        shutil.copytree(store, backup)
        await runtime.log.append(orders(keys(5, "lost")))
        async with running_node(runtime, ["projector"]):
            await until_status(runtime, lambda status: status.generations[0].behind == 0)
            if running:
                await restore_and_refill()
                await until_status(runtime, lambda status: status.stopped)
        if not running:
            await restore_and_refill()
        async with running_node(runtime, ["relay", "projector"]):
            status = await until_status(runtime, lambda status: status.stopped)
    assert "backup is restored" in status.stopped and not status.fresh


@pytest.mark.parametrize(
    ("stream", "config", "remedy"),
    [
        ("orderloom", {"retention": "interest"}, "use limits"),
        ("orderloom", {"discard": "old", "max_msgs": 100}, "discard=new"),
        ("orderloom", {"max_msgs_per_subject": 1}, "set it to -1"),
        ("orderloom", {"storage": "memory"}, "use file"),
        ("orderloom-watermarks", {"max_age": 600}, "max_age"),
    ],
)
async def test_a_stream_that_would_lose_messages_is_refused_before_it_gets_one(
    tmp_path, database_url, stream, config, remedy
):
    async with (
        on_nats(tmp_path, database_url) as (server, runtime),
        await nats.connect(server.url) as client,
    ):
        await client.jetstream().add_stream(name=stream, subjects=[f"{stream}.>"], **config)
        with pytest.raises(Misconfigured, match=f"{stream} is not safe.*{remedy}"):
            await runtime.log.append([event("a")])
        assert (await client.jetstream().stream_info("orderloom")).state.last_seq == 0


async def test_a_new_stream_takes_its_overrides_and_a_later_unsafe_edit_is_an_outage(
    tmp_path, database_url
):
    async with (
        on_nats(tmp_path, database_url, broker_stream_config='{"max_bytes": 9000000}') as (
            server,
            runtime,
        ),
        await nats.connect(server.url) as client,
    ):
        await runtime.log.append([event("a")])
        config = (await client.jetstream().stream_info("orderloom")).config
        assert (config.max_bytes, config.discard) == (9_000_000, "new")
        await client.jetstream().update_stream(config, discard="old")
        with pytest.raises(Unavailable, match="discard=new"):
            await runtime.log.append([event("b")])


async def test_a_servers_limit_on_pulls_is_kept_to(tmp_path, database_url):
    config = "jetstream { limits { max_request_batch: 7 } }"
    async with on_nats(tmp_path, database_url, config) as (_, runtime):
        await runtime.log.append([event(key) for key in keys(50)])
        assert [each.key for each in await everything(runtime.log)] == keys(50)


async def test_one_consumer_serves_a_server_that_reports_each_completed_batch(
    tmp_path, database_url, monkeypatch
):
    receive, receivers, statuses = NatsReceiver._receive, set(), set()

    async def watched(receiver, message):
        receivers.add(receiver)
        statuses.add((message.headers or {}).get("Description"))
        await receive(receiver, message)

    monkeypatch.setattr(NatsReceiver, "_receive", watched)
    async with on_nats(tmp_path, database_url, name=NEW_NATS) as (_, runtime):
        await runtime.log.append([event(key) for key in keys(50)])
        async with tail(runtime.log) as seen:
            assert (await seen.count(50, limit=5)).keys == keys(50)
    assert len(receivers) == 1 and "Batch Completed" in statuses


def new_key(prefix):
    seed = nkeys.encode_seed(nacl.signing.SigningKey.generate().encode(), prefix)
    return nkeys.from_seed(bytearray(seed))


def jwt(signer, subject, kind, **claims):
    def text(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": signer.public_key.decode(), "sub": subject.public_key.decode()}
    body["nats"] = {"type": kind, "version": 2, **claims}
    signed = b".".join(
        text(json.dumps(each).encode()) for each in ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
    )
    return (signed + b"." + text(signer.sign(signed))).decode()


async def test_a_credentials_file_logs_in(tmp_path, database_url):
    operator, user = new_key(nkeys.PREFIX_BYTE_OPERATOR), new_key(nkeys.PREFIX_BYTE_USER)
    system, account = (new_key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    free = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = free | dict.fromkeys(
        ["conn", "disk_storage", "mem_storage", "streams", "consumer"], -1
    )
    config = f"""
        operator: {jwt(operator, operator, "operator")}
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {{
            {system.public_key.decode()}: {jwt(operator, system, "account")}
            {account.public_key.decode()}: {jwt(operator, account, "account", limits=limits)}
        }}"""
    file = tmp_path / "shop.creds"
    file.write_text(
        f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, 'user', **free)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    async with on_nats(tmp_path, database_url, config, broker_credentials_file=file) as (
        server,
        runtime,
    ):
        await runtime.log.append([event("k")])
        assert await everything(runtime.log) == [event("k")]
        async with App().connect(database_url=database_url, broker_url=server.url) as anonymous:
            with pytest.raises(Unavailable):
                await anonymous.log.bounds()


async def test_a_call_that_hangs_in_the_client_ends_at_its_deadline_on_a_new_connection(
    tmp_path, database_url, monkeypatch
):
    async with on_nats(tmp_path, database_url) as (_, runtime):
        await runtime.log.append([event("a")])
        monkeypatch.setattr(protocol, "CALL_DEADLINE", 0.2)
        # This one connection never comes back from a publish.
        runtime.log._link._client.publish = lambda *_, **__: asyncio.Event().wait()
        with pytest.raises(Unavailable, match="no answer"):
            await runtime.log.append([event("b")])
        monkeypatch.undo()
        await runtime.log.append([event("c")])
        assert [each.key for each in await everything(runtime.log)] == ["a", "c"]


@pytest.mark.slow
async def test_a_relay_with_a_backlog_goes_on_whenever_its_server_is_killed(tmp_path, database_url):
    waiting = "SELECT count(*) FROM orderloom.outbox"
    filling = INSERT.replace("'{}'", "jsonb_build_object('text', repeat('x', 600))")

    async def emptied():
        return not await runtime.db.fetchval(waiting)

    async with (
        on_nats(tmp_path, database_url) as (server, runtime),
        running_node(runtime, ["relay"]),
    ):
        written = set()
        for delay, frozen in [(0.05, False), (0.1, True), (0.2, False), (0.3, False), (0.15, True)]:
            written.update(batch := keys(15_000, f"{delay}-"))
            await runtime.db.execute(filling, batch)
            await asyncio.sleep(delay)
            if frozen:
                # A server that reads nothing leaves the client's flush waiting when it dies.
                server.freeze()
                await asyncio.sleep(0.5)
            server.kill()
            await server.start()
            await eventually(emptied, timeout=60)
        assert {each.key for each in await everything(runtime.log)} == written


@pytest.mark.slow
async def test_processes_that_start_together_on_a_slow_cluster_agree_on_the_logs_identity(tmp_path):
    chance = random.Random(1)

    async def stutter():
        while True:
            frozen = chance.sample(list(servers.values()), chance.choice([1, 2]))
            for server in frozen:
                server.freeze()
            await asyncio.sleep(chance.uniform(0, 0.15))
            for server in frozen:
                server.thaw()
            await asyncio.sleep(chance.uniform(0, 0.01))

    async def look(stream, log):
        await asyncio.sleep(chance.uniform(0, 0.2))
        for _ in range(12):
            seen.append((stream, (await patiently(log.bounds)).identity))

    async def start_process(stream):
        access = Access.of(url, Settings.load(broker_stream=stream))
        async with aclosing(NatsLog(access, None)) as log:
            # Such a cluster may take very long to elect a stream's leader.
            with suppress(TimeoutError):
                async with asyncio.timeout(3), asyncio.TaskGroup() as group:
                    for _ in range(3):
                        group.create_task(look(stream, log))

    async def start_logs():
        streams = [f"log{next(numbers)}" for _ in range(8)]
        await asyncio.gather(*(start_process(stream) for stream in streams for _ in range(3)))

    seen, numbers = [], itertools.count()
    async with nats_cluster(tmp_path) as servers:
        url = ",".join(server.url for server in servers.values())
        async with in_background(stutter()):
            while len(dict(seen)) < 60:
                await start_logs()
    assert set(seen) == dict(seen).items()
