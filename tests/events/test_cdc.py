import asyncio
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel

from orderloom import App, Invalid, Misconfigured
from orderloom.db.embedded import throwaway_server
from orderloom.events.producers.cdc import reader as reading
from orderloom.events.producers.cdc.reader import CaptureReader
from orderloom.events.producers.cdc.slot import NeedsSnapshot, Stopped, list_slots
from orderloom.roles.node import running_node
from orderloom.settings import Settings
from tests.events.helpers import changes, everything, newest, tail
from tests.support.waiting import eventually

TABLE = """CREATE TABLE parcels (no int PRIMARY KEY, st text, lbl text, secret text);
           ALTER TABLE parcels REPLICA IDENTITY FULL;"""

app = App()


@app.source("shipment", types=["ShipmentChanged.v1"])
class Shipment(BaseModel):
    status: str
    label: str | None = None


@app.cdc(Shipment, table="parcels", key="no")
def shipment(row):
    if row["st"] == "hidden":
        return None
    return {"status": row["st"].upper(), "label": row["lbl"], "secret": row["secret"]}


class Service:
    def __init__(self, runtime):
        self.runtime, self.db, self.log = runtime, runtime.db, runtime.log
        self.reader = CaptureReader(
            runtime.app.producers.captures,
            self.db,
            self.log,
            runtime.backfills.herald,
            runtime.settings,
        )

    async def run(self, *transactions):
        async with self.db.connection() as connection:
            for statements in transactions:
                await connection.execute(statements)

    async def published(self):
        """What a consumer has, by the highest version of each key."""
        await self.reader.catch_up()
        return newest(await everything(self.log))


def statuses(states):
    return {key: state["status"] for key, state in states.items()}


@pytest.fixture
async def service(database_url):
    async with app.connect(database_url=database_url) as runtime:
        service = Service(runtime)
        await service.run(
            TABLE, "INSERT INTO parcels VALUES (1, 'a', NULL, 's'), (2, 'b', 'x', 's')"
        )
        yield service


async def test_a_snapshot_and_every_kind_of_change_become_contract_events(service):
    assert await service.published() == {
        "1": {"status": "A", "label": None},
        "2": {"status": "B", "label": "x"},
    }
    await service.run(
        "INSERT INTO parcels VALUES (3, 'c'), (4, 'd'), (5, 'e')",
        "UPDATE parcels SET st = 'first' WHERE no = 1; UPDATE parcels SET st = 'last' WHERE no = 1",
        "DELETE FROM parcels WHERE no = 2",
        "UPDATE parcels SET no = 30 WHERE no = 3",
        "UPDATE parcels SET st = 'hidden' WHERE no = 5",
        "BEGIN; INSERT INTO parcels VALUES (6, 'f'); ROLLBACK",
        "ALTER TABLE parcels ADD COLUMN later int; UPDATE parcels SET st = 'wider' WHERE no = 4",
    )
    assert statuses(await service.published()) == {"1": "LAST", "30": "C", "4": "WIDER"}
    await service.run(
        "INSERT INTO parcels VALUES (7, 'g'); TRUNCATE parcels; INSERT INTO parcels VALUES (4, 'h')"
    )
    assert statuses(await service.published()) == {"4": "H"}


async def test_a_large_column_keeps_its_value_when_its_neighbour_changes(service):
    label = random.Random(1).randbytes(50_000).hex()
    await service.db.execute("UPDATE parcels SET lbl = $1", label)
    await service.published()
    await service.run("UPDATE parcels SET st = 'moved'")
    assert (await service.published())["1"] == {"status": "MOVED", "label": label}


async def test_a_transaction_that_began_first_and_commits_last_is_not_skipped(service):
    await service.published()
    async with service.db.transaction() as slow:
        await slow.execute("INSERT INTO parcels VALUES (3, 'slow')")
        await service.run("INSERT INTO parcels VALUES (4, 'quick')")
        assert (await service.published()).keys() == {"1", "2", "4"}
    assert (await service.published())["3"]["status"] == "SLOW"


async def test_the_slot_advances_when_only_other_tables_are_written(service):
    await service.published()
    await service.run("CREATE TABLE other AS SELECT generate_series(1, 20000)")
    written_to = await service.db.fetchval("SELECT pg_current_wal_flush_lsn()")
    [slot] = await list_slots(service.db)
    assert slot.retained_bytes >= slot.unread_bytes > 500_000

    assert (await service.reader.catch_up())[0] == 0
    passed = "SELECT confirmed_flush_lsn >= $2 FROM pg_replication_slots WHERE slot_name = $1"
    assert await service.db.fetchval(passed, slot.slot, written_to)


async def test_random_changes_end_as_the_table_is_whatever_the_size_of_a_peek(service, monkeypatch):
    monkeypatch.setattr(reading, "_PEEK", 15)
    chance = random.Random(7)

    def statement():
        one, other = chance.sample(range(1, 9), 2)
        status = f"'s{chance.randrange(999)}'"
        put = f"INSERT INTO parcels VALUES ({one}, {status})"
        put += " ON CONFLICT (no) DO UPDATE SET st = excluded.st"
        delete = f"DELETE FROM parcels WHERE no = {one}"
        move = f"{delete}; UPDATE parcels SET no = {one} WHERE no = {other}"
        return chance.choices([put, delete, move, "TRUNCATE parcels"], [12, 3, 4, 1])[0]

    async def write():
        for _ in range(25):
            await service.run(";".join(statement() for _ in range(chance.randint(1, 4))))

    for _ in range(4):
        # The first round races the snapshot.
        await asyncio.gather(write(), service.reader.catch_up())
        table = await service.db.fetch("SELECT no::text, upper(st) FROM parcels")
        assert statuses(await service.published()) == dict(map(tuple, table))


async def test_a_dropped_slot_stops_it_until_a_snapshot_which_leaves_no_ghost(service, caplog):
    await service.published()
    [slot] = await list_slots(service.db)
    await service.db.execute("SELECT pg_drop_replication_slot($1)", slot.slot)
    await service.run("DELETE FROM parcels WHERE no = 1", "UPDATE parcels SET st = 'missed'")

    async with running_node(service.runtime, ["relay"]), tail(service.log) as seen:
        await eventually(lambda: [r for r in caplog.records if "cdc snapshot" in str(vars(r))])
        await seen.read()
        assert seen.as_of is None, "a view must not look fresh"
        assert not (await service.runtime.backfills.statuses())[0].whole
        await service.reader.snapshot()
        assert (await service.runtime.backfills.statuses())[0].whole
        await service.run("INSERT INTO parcels VALUES (3, 'after')")
        await seen.fresh()
    assert statuses(newest(seen.events)) == {"2": "MISSED", "3": "AFTER"}


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE parcels REPLICA IDENTITY DEFAULT; UPDATE parcels SET st = 'z'",
        f"DROP TABLE parcels; {TABLE}",
        "DROP PUBLICATION orderloom_cdc",
    ],
)
async def test_it_stops_rather_than_miss_a_change(service, change):
    await service.published()
    await service.run(change)
    with pytest.raises(NeedsSnapshot):
        await service.reader.catch_up()


@pytest.mark.slow
async def test_a_reader_that_is_killed_inside_a_transaction_skips_nothing(service, processes):
    await service.published()
    await service.run(
        "INSERT INTO parcels SELECT n, 'bulk' FROM generate_series(10, 3009) n;"
        "UPDATE parcels SET st = 'last' WHERE no = 1",
        # The second batch of that transaction waits for a lock, after the first was appended.
        """CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RAISE EXCEPTION division_by_zero; END';
           CREATE TRIGGER wait BEFORE INSERT ON orderloom.log FOR EACH ROW
           WHEN (NEW.entity_key = '1') EXECUTE FUNCTION wait()""",
    )
    async with service.db.transaction() as blocker:
        await blocker.execute("SELECT pg_advisory_xact_lock(1)")
        relay = await processes.serve("relay", app=f"{__name__}:app")
        await eventually(lambda: service.db.fetchval("SELECT count(*) > 99 FROM orderloom.log"))
        relay.kill()
    await service.run("DROP TRIGGER wait ON orderloom.log")
    assert len(newest(await everything(service.log))) < 3002
    published = await service.published()
    assert (len(published), published["1"]["status"]) == (3002, "LAST")


@pytest.mark.slow
async def test_one_command_removes_the_slot_and_views_stop_waiting_for_it(service, processes):
    await service.reader.snapshot()
    [slot] = await list_slots(service.db)
    dropped = await processes.run("cdc", "drop", "--json", app="tests.support.empty:app")
    assert json.loads(dropped.stdout) == {"dropped": [slot.slot]}
    assert await list_slots(service.db) == []
    assert [mark.retired for mark in await service.log.watermarks()] == [True]
    with pytest.raises(NeedsSnapshot):
        await service.reader.catch_up()


async def test_a_captured_source_has_an_export_that_agrees_with_its_events(service):
    await service.published()
    await service.run("DELETE FROM parcels WHERE no = 1", "INSERT INTO parcels VALUES (3, 'c')")
    await service.reader.catch_up()
    export = app.sources.export_named("shipment", Settings.load())

    exported = {each.key: json.loads(each.data) async for each in export.events(service.db)}
    assert exported == await service.published()
    assert [each.key async for each in export.events(service.db, keys=["3"])] == ["3"]
    assert [each.key async for each in export.events(service.db, keys=["3", "x"])] == ["3"]
    assert len([each async for each in export.sample(service.db, 2)]) == 2


async def test_a_row_that_cannot_be_mapped_is_a_dead_letter_and_the_rest_flow(service):
    await service.published()
    await service.run("INSERT INTO parcels VALUES (3, NULL), (4, 'fine')")
    assert (await service.published())["4"]["status"] == "FINE"
    [bad] = [each for each in await everything(service.log) if each.key == "3"]
    with pytest.raises(Invalid, match="cdc function raised AttributeError"):
        app.sources.of(Shipment).decode(bad)


async def test_rows_have_the_same_python_values_in_the_snapshot_and_after_it(database_url):
    typed, rows = App(), []
    model = typed.source("any", types=["Any.v1"])(type("Any", (BaseModel,), {}))
    typed.cdc(model, table='"Odd {s}"."T %s"', key="Id")(rows.append)
    async with typed.connect(database_url=database_url) as runtime:
        service = Service(runtime)
        await service.run(
            """CREATE SCHEMA "Odd {s}"; CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN qty AS int;
            CREATE DOMAIN few AS qty; CREATE DOMAIN moods AS mood[];
            CREATE TABLE "Odd {s}"."T %s" ("Id" uuid PRIMARY KEY, "a b" numeric, at timestamptz,
                day date, tags text[], doc jsonb, yes bool, mood mood, qty qty, code char(3),
                raw bytea, felt mood[], counts few[], few few, moods moods,
                twice int GENERATED ALWAYS AS (qty * 2) STORED) PARTITION BY HASH ("Id");
            CREATE TABLE part PARTITION OF "Odd {s}"."T %s"
                FOR VALUES WITH (MODULUS 1, REMAINDER 0);
            ALTER TABLE "Odd {s}"."T %s" REPLICA IDENTITY FULL;
            ALTER TABLE part REPLICA IDENTITY FULL;
            INSERT INTO part VALUES (md5('')::uuid, 1.50, '2024-05-01 14:00+02', '2024-05-02',
                '{a,"b,c"}', '{"n": [1]}', true, 'ok', 2, 'abc', '\\x00ff', '{ok,ok}', '{1,2}', 3,
                '{ok}');
            INSERT INTO part ("Id", day) VALUES (md5('far')::uuid, '20000-01-01')"""
        )
        await service.reader.catch_up()
        await service.run("UPDATE part SET yes = true")
        await service.reader.catch_up()
        version = await runtime.db.fetchval("SHOW server_version_num")
        refused = [each.data for each in await changes(runtime.log) if each.data]
    expected = {
        "Id": UUID("d41d8cd98f00b204e9800998ecf8427e"),
        "a b": Decimal("1.50"),
        "at": datetime(2024, 5, 1, 12, tzinfo=UTC),
        "day": date(2024, 5, 2),
        "tags": ["a", "b,c"],
        "doc": {"n": [1]},
        "yes": True,
        "mood": "ok",
        "qty": 2,
        "code": "abc",
        "raw": b"\0\xff",
        "felt": ["ok", "ok"],
        "counts": [1, 2],
        "few": 3,
        "moods": ["ok"],
    }
    if int(version) >= 180000:
        expected["twice"] = 4
    assert rows == [expected, expected]
    assert ["Python cannot hold" in data for data in refused] == [True, True]


@pytest.mark.parametrize(
    ("table", "fix"),
    [
        ("no int PRIMARY KEY", "ALTER TABLE parcels REPLICA IDENTITY FULL;"),
        ("no int", "CREATE UNIQUE INDEX ON public.parcels (no);"),
    ],
)
async def test_a_table_that_cannot_be_followed_gets_the_statement_that_fixes_it(
    service, table, fix
):
    await service.run(f"DROP TABLE parcels; CREATE TABLE public.parcels ({table})")
    with pytest.raises(Misconfigured) as refusal:
        await service.reader.catch_up()
    assert str(refusal.value).endswith(fix)
    assert not await service.db.fetch("SELECT FROM pg_publication"), "it would block updates"


async def test_a_virtual_column_is_refused_before_it_can_block_the_services_updates(service):
    if int(await service.db.fetchval("SHOW server_version_num")) < 180000:
        pytest.skip("virtual columns came with PostgreSQL 18")
    await service.run("ALTER TABLE parcels ADD twice int GENERATED ALWAYS AS (no * 2) VIRTUAL")
    with pytest.raises(Misconfigured, match="virtual column twice"):
        await service.reader.catch_up()
    await service.run("UPDATE parcels SET st = 'still works'")


@pytest.mark.slow
async def test_a_wrong_wal_level_gets_the_statement_that_fixes_it():
    with throwaway_server(settings=("fsync=off",)) as url:
        async with app.connect(database_url=url) as runtime:
            with pytest.raises(Misconfigured, match="ALTER SYSTEM SET wal_level = logical;"):
                await Service(runtime).reader.catch_up()


async def test_a_snapshot_after_a_restore_outranks_what_was_published_since_the_backup(service):
    await service.published()
    await service.run(
        # As if a megabyte of WAL had been written that the restored cluster lacks.
        "UPDATE orderloom.cdc_tables SET version_shift = version_shift + 1000000",
        "UPDATE parcels SET st = 'lost' WHERE no = 1; INSERT INTO parcels VALUES (3, 'lost')",
    )
    assert statuses(await service.published())["1"] == "LOST"
    await service.run(
        "UPDATE parcels SET st = 'restored' WHERE no = 1", "DELETE FROM parcels WHERE no = 3"
    )
    await service.reader.snapshot()
    assert statuses(await service.published()) == {"1": "RESTORED", "2": "B"}


async def test_a_new_partition_without_its_replica_identity_blanks_no_large_column(service):
    await service.run(
        """DROP TABLE parcels;
           CREATE TABLE parcels (no int PRIMARY KEY, st text, lbl text, secret text)
               PARTITION BY RANGE (no);
           ALTER TABLE parcels REPLICA IDENTITY FULL"""
    )
    await service.published()
    await service.run("CREATE TABLE later PARTITION OF parcels DEFAULT")
    label = random.Random(1).randbytes(5_000).hex()
    await service.db.execute("INSERT INTO parcels VALUES (1, 'a', $1)", label)
    await service.run("UPDATE parcels SET st = 'moved'")
    with pytest.raises(Stopped, match="ALTER TABLE later REPLICA IDENTITY FULL"):
        await service.published()
    await service.run("ALTER TABLE later REPLICA IDENTITY FULL")
    assert await service.published() == {"1": {"status": "MOVED", "label": label}}


async def test_a_table_with_heirs_is_refused_before_it_can_block_their_updates(service):
    await service.run("CREATE TABLE old () INHERITS (parcels)")
    with pytest.raises(Misconfigured, match="old inherits"):
        await asyncio.wait_for(service.published(), 10)
    await service.run("UPDATE old SET st = 'fine'")


async def test_a_table_whose_policies_would_hide_rows_from_the_snapshot_is_refused(service):
    await service.run("ALTER TABLE parcels ENABLE ROW LEVEL SECURITY")
    async with service.db.transaction() as connection:
        await connection.execute("SET LOCAL ROLE pg_read_all_data")
        with pytest.raises(Misconfigured, match="ALTER ROLE pg_read_all_data BYPASSRLS"):
            await app.producers.captures[0].find_table(connection)


async def test_views_wait_for_a_capture_that_cannot_start_though_the_outbox_is_relayed(service):
    await service.run("ALTER TABLE parcels REPLICA IDENTITY DEFAULT")
    with pytest.raises(Misconfigured):
        await service.reader.catch_up()
    await service.runtime.new_relay().drain()
    async with tail(service.log) as seen:
        assert (await seen.read()).as_of is None
