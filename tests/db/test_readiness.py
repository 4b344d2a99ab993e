import pytest

from orderloom import Unavailable
from orderloom.cluster import readiness
from orderloom.cluster.readiness import Readiness
from orderloom.db.pool import Database


async def test_a_server_that_can_write_no_new_file_is_not_ready(db):
    await Readiness(db, db).require()
    name = await db.fetchval("SELECT current_database()")
    await db.execute(f"ALTER DATABASE {name} SET temp_file_limit = 0")
    async with Database.open(db.url) as full:
        with pytest.raises(Unavailable):
            await Readiness(full, full).require()


async def test_nor_is_one_that_has_just_refused_a_write_for_want_of_space(db, monkeypatch):
    async with Database.open(db.url) as other_pool:
        with pytest.raises(Unavailable):
            await other_pool.execute("DO $$ BEGIN RAISE disk_full; END $$")
    with pytest.raises(Unavailable):
        await Readiness(db, db).require()
    monkeypatch.setattr(readiness, "_AFTER_A_FULL_DISK", 0)
    await Readiness(db, db).require()
