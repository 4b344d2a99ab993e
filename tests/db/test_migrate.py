import asyncio
import json
import shutil

import pytest

from orderloom import App, Misconfigured
from orderloom.db import functions
from orderloom.db.migrate import OWN_MIGRATIONS, migrate
from orderloom.db.pool import Database
from orderloom.release import RELEASE
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import eventually


@pytest.mark.slow
async def test_processes_that_start_at_once_apply_each_migration_once(processes, new_database):
    url = await new_database(empty=True)
    runs = await asyncio.gather(
        *(processes.run("migrate", "--json", database_url=url) for _ in range(4))
    )
    assert [run.stderr for run in runs] == [""] * 4
    applied = [name for run in runs for name in json.loads(run.stdout)["applied"]]
    for file in OWN_MIGRATIONS.iterdir():
        assert applied.count(file.name) == 1


async def test_a_failing_migration_leaves_nothing_and_an_older_release_still_starts(db, tmp_path):
    (tmp_path / "1_first.sql").write_text("\ufeffCREATE TABLE first ();\r\n-- done")
    (tmp_path / "2_second.sql").write_text("CREATE TABLE second (); SELECT nonsense")
    with pytest.raises(Misconfigured, match=r"2_second\.sql.*nonsense"):
        await migrate(db, "app", tmp_path)
    assert await db.fetchval("SELECT to_regclass('first')") is None

    (tmp_path / "2_second.sql").write_text("CREATE TABLE second ()")
    (tmp_path / "10_tenth.sql").write_text("DROP TABLE second")
    assert await migrate(db, "app", tmp_path) == ["1_first.sql", "2_second.sql", "10_tenth.sql"]
    (tmp_path / "10_tenth.sql").unlink()
    assert await migrate(db, "app", tmp_path) == []


async def test_two_files_with_one_number_are_refused(db, tmp_path):
    for name in ("01_a.sql", "1_b.sql"):
        (tmp_path / name).touch()
    with pytest.raises(Misconfigured, match="number of its own"):
        await migrate(db, "app", tmp_path)


INDEX = "CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS one_each ON public.stock (sku)"
IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('one_each')"


async def test_an_index_is_built_once_by_many_while_its_table_is_written(db, tmp_path):
    (tmp_path / "1_stock.sql").write_text("CREATE TABLE stock (sku text)")
    await migrate(db, "app", tmp_path)
    (tmp_path / "2_index.sql").write_text(f"-- It's first; yes\n{INDEX} WHERE sku <> ';--';\n")
    (tmp_path / "3_after.sql").write_text("ALTER TABLE stock ADD COLUMN held int")

    async with db.transaction() as writer:
        await writer.execute("INSERT INTO stock VALUES ('a')")
        runs = asyncio.gather(*(migrate(db, "app", tmp_path) for _ in range(3)))
        while await db.fetchval(IS_VALID) is None:
            await asyncio.sleep(0.01)
        await db.execute("INSERT INTO stock VALUES ('b')")
    assert sorted(await runs) == [[], [], ["2_index.sql", "3_after.sql"]]
    assert await db.fetchval(IS_VALID)


async def test_the_invalid_index_of_a_failed_build_is_built_again(db, tmp_path):
    (tmp_path / "1_stock.sql").write_text("CREATE TABLE stock AS SELECT 1 sku UNION ALL SELECT 1")
    (tmp_path / "2_index.sql").write_text(INDEX)
    with pytest.raises(Misconfigured, match=r"2_index\.sql failed"):
        await migrate(db, "app", tmp_path)
    assert await db.fetchval(IS_VALID) is False

    await db.execute("TRUNCATE stock")
    assert await migrate(db, "app", tmp_path) == ["2_index.sql"]
    assert await db.fetchval(IS_VALID)


async def test_a_concurrent_index_among_other_statements_is_refused(db, tmp_path):
    (tmp_path / "1_stock.sql").write_text(f"CREATE TABLE stock (sku text); {INDEX}")
    with pytest.raises(Misconfigured, match="a file of their own"):
        await migrate(db, "app", tmp_path)


@pytest.mark.slow
async def test_many_migrate_at_once_through_a_transaction_pooler(new_database, tmp_path):
    (tmp_path / "1_stock.sql").write_text("CREATE TABLE stock AS SELECT generate_series(1, 9) sku")
    (tmp_path / "2_index.sql").write_text(INDEX)

    async def start(url):
        async with Database.open(url) as db:
            await migrate(db)
            return await migrate(db, "app", tmp_path), await db.fetchval(IS_VALID)

    async with pgbouncer(await new_database(empty=True)) as url:
        runs = await asyncio.gather(*(start(url) for _ in range(10)))
    assert sorted(runs) == [([], True)] * 9 + [(["1_stock.sql", "2_index.sql"], True)]


async def test_a_migration_that_waits_for_a_table_lets_its_readers_pass(db, tmp_path):
    await db.execute("CREATE TABLE stock (sku text)")
    (tmp_path / "1_held.sql").write_text("ALTER TABLE stock ADD COLUMN held int")
    waits = "SELECT true FROM pg_locks WHERE relation = 'stock'::regclass AND NOT granted"
    async with db.transaction() as report:
        await report.execute("SELECT FROM stock")
        migrating = asyncio.create_task(migrate(db, "app", tmp_path))
        await eventually(lambda: db.fetchval(waits))
        assert await db.fetchval("SELECT count(*) FROM stock") == 0
    assert await migrating == ["1_held.sql"]


async def test_an_edited_migration_is_refused_and_a_reformatted_one_is_not(db, tmp_path):
    file = tmp_path / "1_stock.sql"
    file.write_text("CREATE TABLE stock (sku text DEFAULT '-- a');")
    await migrate(db, "app", tmp_path)
    file.write_text("\ufeff-- Shelves\r\nCREATE TABLE stock (\r\n sku text DEFAULT '-- a'\r\n);")
    assert await migrate(db, "app", tmp_path) == []

    file.write_text("CREATE TABLE stock (sku text DEFAULT '-- b');")
    with pytest.raises(Misconfigured, match=r"1_stock\.sql was edited.*Restore the file"):
        await migrate(db, "app", tmp_path)

    await db.execute("UPDATE orderloom.migrations SET checksum = NULL WHERE scope = 'app'")
    assert await migrate(db, "app", tmp_path) == []
    file.write_text("CREATE TABLE stock ();")
    with pytest.raises(Misconfigured, match="was edited"):
        await migrate(db, "app", tmp_path)


async def test_an_edit_of_a_released_migration_is_refused_even_on_an_empty_database(
    new_database, tmp_path
):
    folder = shutil.copytree(OWN_MIGRATIONS, tmp_path / "migrations")
    with (folder / "0003_orders.sql").open("a") as file:
        file.write("CREATE TABLE more ();")
    async with Database.open(await new_database(empty=True)) as db:
        with pytest.raises(Misconfigured, match=r"0003_orders\.sql was edited"):
            await migrate(db, folder=folder)


@pytest.mark.slow
async def test_retiring_releases_stops_them_and_drops_only_their_functions(db, processes):
    async def installed(edition):
        return await db.fetchval(
            "SELECT (SELECT count(*) FROM pg_proc WHERE proname ~ $1)"
            " + (SELECT count(*) FROM pg_class WHERE relname ~ $1)",
            f"_{edition}$",
        )

    async with db.connection() as connection:
        await connection.execute(functions.definitions().replace(functions.EDITION, "0123456789"))
    await db.execute("INSERT INTO orderloom.function_editions VALUES ('0123456789', '0.1.9')")
    whole = await installed("0123456789")
    await db.execute("CALL orderloom.retire_releases_before($1)", RELEASE)
    assert (await installed("0123456789"), await installed(functions.EDITION)) == (0, whole)
    assert await migrate(db) == []

    await db.execute("CALL orderloom.retire_releases_before('0.100.0')")
    refused = await processes.run("orders", "list")
    assert refused.returncode == 1
    assert f"it needs Orderloom 0.100.0 or later, and this is {RELEASE}" in refused.stderr


@pytest.mark.slow
async def test_where_starts_may_not_migrate_only_the_command_does(processes, new_database):
    url = await new_database(empty=True)
    processes.settings.update(database_url=url, migrate_at_start="false")
    refused = await processes.run("orders", "list")
    assert refused.returncode == 1
    assert "Run `orderloom migrate` first" in refused.stderr
    async with Database.open(url) as db:
        assert await db.fetchval("SELECT to_regnamespace('orderloom')") is None

    assert (await processes.run("migrate")).returncode == 0
    assert (await processes.run("orders", "list")).returncode == 0


async def test_a_first_start_does_not_wait_for_a_long_report_in_the_same_database(new_database):
    async with Database.open(await new_database(empty=True)) as db, db.connection() as report:
        await report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class")
        assert len(await migrate(db)) == len(list(OWN_MIGRATIONS.iterdir()))
        await report.execute("COMMIT")


@pytest.mark.slow
async def test_the_database_of_a_log_is_left_to_the_command_too(
    processes, database_url, new_database
):
    settings = {"broker_url": await new_database(empty=True), "migrate_at_start": "false"}
    async with App().connect(database_url=database_url, **settings) as runtime:
        with pytest.raises(Misconfigured, match="Run `orderloom migrate` first"):
            await runtime.log.bounds()
        assert (await processes.run("migrate", **settings)).returncode == 0
        await runtime.log.bounds()
