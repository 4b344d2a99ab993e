"""One backfill: what it publishes, what it deletes, and what it leaves alone."""

import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from orderloom import App, Conflict, Invalid, NotFound
from orderloom.db.pool import Database
from orderloom.events.producers.backfills.jobs import Request
from orderloom.testing import harness
from tests.backfills.stock import APP, Item, Service, make_app, numbers, settled, staleness
from tests.events.helpers import everything
from tests.sinks.app import erase, until_done
from tests.support.brokers import KAFKA, broker_settings
from tests.support.processes import API_KEY
from tests.support.waiting import eventually
from tests.views.books import Books, connected, export, serving

pytestmark = pytest.mark.slow


async def unfilled_of(books, view):
    live = await books.views.registry.live(view)
    return [each for each in await books.views.holdings.unfilled() if each.generation == live.id]


async def source(books):
    [status] = await books.runtime.backfills.statuses()
    return status


@pytest.mark.parametrize("kind", ["postgres", "nats", KAFKA])
async def test_a_producer_that_went_back_is_counted_checked_and_mended_for_good(
    database_url, service, tmp_path, kind
):
    app = make_app(service)
    async with (
        broker_settings(kind, tmp_path) as settings,
        serving(app, database_url, **settings) as books,
    ):
        await settled(books)
        await books.send(*(service.put(f"k{n}", 0) for n in range(30)), service.put("a", 1))
        backup = dict(service.table)
        lost = [*(service.put("a", n) for n in range(2, 6)), service.put("ghost", 9)]
        await books.send(*lost, service.delete("k0"))
        service.table = backup
        await books.send(service.put("a", 20))
        assert (await source(books)).regressions == 1

        report = await books.views.reconcile("items", sample=1)
        assert "a" in [each.key for each in report.examples]
        assert await staleness(books) == "not_whole"
        assert (await source(books)).remedy == "Run `orderloom backfill item`."

        assert (await app.backfill(Item)).published == 31
        await books.send(*lost, replace(lost[3], time=datetime.now(UTC)))
        await books.views.rebuilds.run("items")
        await books.views.promote("items")
        assert await numbers(books) == service.numbers
        assert (await books.rows("shelves"))["a"]["total"] == 20
        assert await staleness(books) is None and (await source(books)).whole


async def staleness_once_it_has_all(books):
    sent = await books.db.now()

    async def answer_since():
        page = await books.views.rows("items")
        return page.as_of and page.as_of > sent and page

    return (await eventually(answer_since)).stale_because


async def test_a_repeat_with_a_later_time_is_checked_and_leaves_the_source_whole(
    database_url, service
):
    async with serving(make_app(service), database_url) as books:
        await settled(books)
        first = service.put("a", 1)
        await books.send(first, service.put("a", 2), replace(first, time=datetime.now(UTC)))
        assert await staleness_once_it_has_all(books) is None


@pytest.mark.parametrize("lost_changes", [1, 3])
@pytest.mark.parametrize("before", ["nothing", "a restore", "a refused backfill"])
async def test_a_restored_producers_next_events_end_wholeness(
    database_url, service, lost_changes, before
):
    app, keys = make_app(service, ["items"]), "abcdefghijklmnop"

    async def go_back(changes):
        backup = dict(service.table)
        await books.send(*(service.put(key, n) for key in keys for n in range(changes)))
        service.table = backup

    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(*(service.put(key, 9) for key in keys))
        if before == "a restore":
            await go_back(6)
            await app.backfill(Item)
        elif before == "a refused backfill":
            table, service.table = service.table, {}
            with pytest.raises(Conflict, match="--confirm"):
                await app.backfill(Item)
            service.table = table
        await go_back(lost_changes)
        await books.send(*(service.put(key, 100 + n) for n, key in enumerate(keys)))
        assert await staleness_once_it_has_all(books) == "not_whole"
        await app.backfill(Item)
        assert await staleness_once_it_has_all(books) is None
        assert await numbers(books) == service.numbers


async def test_a_doubt_outlasts_a_check_and_is_shown_until_its_export_is_removed(
    database_url, service
):
    app = make_app(service, ["items"])
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(service.put("a", 1))
        await app.backfill(Item)
        await books.settle()
        service.answering.clear()
        long_ago = datetime.now(UTC) - timedelta(hours=1)
        await books.send(replace(Service().put("ghost", 1), time=long_ago))
    service.answering.set()
    async with connected(app, database_url) as books:
        taken = "UPDATE orderloom.view_suspects SET noted_at = $1, taken_until = $2"
        await books.db.execute(taken, long_ago, datetime.now(UTC) + timedelta(hours=1))
        async with books.running():
            assert (await books.views.reconcile("items")).drift == 1
        assert "has not answered about 1 of" in (await source(books)).troubles[0]
        await books.db.execute(taken, long_ago, long_ago)
    async with serving(make_app(views=["items"]), database_url) as books:
        assert await staleness_once_it_has_all(books) is None


async def test_a_source_is_backfilled_when_first_declared_and_later_views_have_it(
    database_url, service
):
    for n in range(5):
        service.put(f"k{n}", n)
    release = asyncio.Event()
    service.midway = release.wait
    async with serving(make_app(service), database_url) as books:
        assert await staleness(books) == "not_whole"
        assert (await source(books)).backfill.state == "running"
        [unfilled] = await eventually(lambda: unfilled_of(books, "items"))
        release.set()
        await settled(books)
        assert await staleness(books) is None
        # As when a projector looks before the view has read the backfill's end.
        await books.runtime.backfills.fill("item", unfilled.created_at, unfilled.lost_at)
    service.midway = None
    async with serving(make_app(service, ["items", "again"]), database_url) as books:
        await settled(books)
        assert await numbers(books, "again") == service.numbers
        assert (await source(books)).backfill.id == 1


async def test_a_view_that_is_added_after_a_rebuild_from_a_file_has_its_entities(
    database_url, service, tmp_path
):
    async with connected(make_app(service), database_url) as books:
        service.put("old", 1), service.put("changed", 1), service.put("deleted", 1)
        file = await export(books, "item", tmp_path)
    async with serving(make_app(), database_url) as books:
        await books.send(
            service.put("changed", 2), service.delete("deleted"), service.put("new", 3)
        )
        await books.views.rebuilds.run("items", [file])
        await books.views.promote("items")
    async with serving(make_app(views=["again"]), database_url) as books:
        await settled(books)
        assert await numbers(books, "again") == {"old": 1, "changed": 2, "new": 3}
        assert await staleness(books, "again") is None


async def test_changes_that_are_made_during_a_backfill_win(database_url, service):
    app = make_app(service)
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(*(service.put(key, 1) for key in "abcdef"))
        backup = dict(service.table)
        await books.send(*(service.put("f", n) for n in range(5)))
        service.table = backup
        late = service.put("slow", 7)
        del service.table["slow"]

        async def write():
            service.table["slow"] = 1, {"n": 7}
            changes = service.put("a", 2), service.put("f", 2), service.delete("e")
            await books.send(*changes, service.put("new", 2), late)

        service.midway = write
        await app.backfill("item")
        await books.settle()
        assert await numbers(books) == service.numbers


async def test_the_export_settles_an_event_that_is_from_before_a_backfill(database_url, service):
    app = make_app(service)
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(service.put("a", 1))
        never_seen = service.put("forgotten", 1)
        del service.table["forgotten"]
        await app.backfill(Item)
        dated_back = replace(service.put("b", 2), time=datetime.now(UTC) - timedelta(days=400))
        await books.send(never_seen, dated_back)

        async def is_right():
            return await numbers(books) == {"a": 1, "b": 2}

        await eventually(is_right)


async def test_a_view_does_not_claim_the_time_of_an_event_that_is_in_doubt(database_url, service):
    """An entity that a restore has lost is made again, and looks like a repeat of the lost one."""
    app = make_app(service)
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(*(service.put(key, 1) for key in ("a", "b", "lost")))
        del service.table["lost"]
        await app.backfill(Item)
        await books.settle()
        service.answering.clear()
        await books.send(service.put("lost", 2))
        written = await books.db.now()

        async def has_read_on():
            live = await books.views.registry.live("items")
            return (await books.views.positions.of(live)).as_of > written

        async def has_passed():
            return (await books.views.rows("items")).as_of > written

        await eventually(has_read_on)
        assert not await has_passed() and (await books.status("items")).as_of < written
        service.answering.set()
        await eventually(has_passed)
        assert await numbers(books) == service.numbers


async def test_a_backfill_that_fails_or_would_delete_most_deletes_nothing(database_url, service):
    app = make_app(service)
    async with serving(app, database_url) as books, books.client() as api:
        await settled(books)
        await books.send(*(service.put(key, 1) for key in "abcdef"))
        everything_before = await numbers(books)

        async def fail(error):
            raise error

        del service.table["a"]
        for error in (ZeroDivisionError, SystemExit, asyncio.CancelledError):
            service.midway = partial(fail, error)
            with pytest.raises(Conflict, match=f"export of item failed: .*{error.__name__}"):
                await app.backfill(Item)
            assert (await source(books)).backfill.state == "failed"

        service.midway = None
        for left in ("bc", ""):
            service.table = {key: service.table[key] for key in left}
            answer = await api.post("/api/sources/item/backfill")
            assert answer.status_code == 409 and "of its 6 entities" in answer.text
        await books.settle()
        assert await numbers(books) == everything_before
        [listed] = (await api.get("/api/sources")).json()["items"]
        assert (listed["whole"], listed["backfill"]["state"]) == (False, "asking")

        await books.runtime.backfills.confirm("item", listed["backfill"]["id"])
        await settled(books)
        assert await numbers(books) == {}
        assert await staleness(books) is None


async def test_an_empty_export_asks_where_no_view_can_tell_what_it_would_delete(
    database_url, service
):
    app = make_app(service, views=())
    async with connected(app, database_url) as books:
        assert (await app.backfill(Item)).published == 0
        await books.runtime.log.append([Service().put("a", 1)])
        with pytest.raises(Conflict, match="--confirm"):
            await app.backfill(Item)
        assert (await app.backfill(Item, confirm=True)).state == "done"
        with pytest.raises(NotFound, match="no source named"):
            await app.backfill("nothing")


async def test_any_right_backfill_mends_one_that_read_the_wrong_database(database_url, service):
    app = make_app(service)
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(*(service.put(key, 1) for key in "abcdef"))
        right, service.table = service.table, {"a": (1, {"n": 99})}
        with pytest.raises(Conflict, match="--confirm"):
            await app.backfill(Item)
        assert await staleness(books) == "not_whole"
        asking = (await source(books)).backfill
        [unfilled] = await unfilled_of(books, "items")
        await books.runtime.backfills.fill("item", unfilled.created_at, unfilled.lost_at)
        assert (await source(books)).backfill.id == asking.id

        service.table = right
        await books.runtime.backfills.run(Request("item", producer="stock"))
        assert await staleness(books) is None and await numbers(books) == service.numbers


async def test_it_asks_before_it_deletes_a_producer_of_which_it_lists_nothing(
    database_url, service
):
    app, other = make_app(service), Service("warehouse")
    for key in "abcdef":
        service.put(key, 1)
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(*(other.put(key, 2) for key in "stuvwxyz"))
        with pytest.raises(Conflict, match="none of the 8 entities that came from warehouse"):
            await app.backfill(Item)
        report = await books.views.reconcile("items", sample=None, repair=True)
        assert "came from warehouse" in report.sources[0].unchecked
        await books.runtime.backfills.run(Request("item", producer="stock"))
        assert await staleness(books) is None
        assert await numbers(books) == service.numbers | other.numbers


@pytest.mark.parametrize(
    "row", [("a\0", 1), ("", 1), (None, 1), ("k" * 600, 1), ("a", "7"), ("a", 2**70)], ids=range(6)
)
async def test_a_key_or_a_version_that_cannot_be_stored_fails_the_backfill(
    database_url, service, row
):
    app = make_app(service, views=())
    service.table[row[0]] = row[1], {"n": 1}
    async with connected(app, database_url) as books:
        with pytest.raises(Conflict, match=r"export of item failed: .*(key|version)"):
            await app.backfill(Item)
        assert (await source(books)).backfill.state == "failed"


async def test_a_backfill_and_a_repair_touch_only_their_producers_entities(database_url, service):
    app, other = make_app(service), Service("warehouse")
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(*(service.put(key, 1) for key in "abcd"))
        await books.send(*(other.put(key, 2) for key in "uvwxyz"))
        del service.table["a"]
        await app.backfill(Item)
        del service.table["b"]
        await books.settle()
        assert (await books.views.reconcile("items", sample=None, repair=True)).repaired == 1
        assert await numbers(books) == service.numbers | other.numbers


async def test_two_deployments_each_backfill_their_own_entities(new_database):
    log, services = await new_database(), [Service("east"), Service("west")]
    services[0].put("e1", 1), services[0].put("e2", 1), services[1].put("w1", 2)
    east, west = map(make_app, services)
    async with (
        serving(east, await new_database(), broker_url=log, service_name="east") as books,
        serving(west, await new_database(), broker_url=log, service_name="west") as other,
    ):
        await settled(other)
        await other.publish(services[1].put("w2", 2))
        await settled(other)
        await settled(books)
        del services[0].table["e1"]
        await east.backfill(Item)
        for each in (books, other):
            await each.settle()
            assert await numbers(each) == {"e2": 1, "w1": 2, "w2": 2}


async def test_no_reaction_runs_and_no_erased_value_reaches_the_log(postgres, service):
    app, reacted = make_app(service), []
    service.put("ann", 1, keeper="Ann Example"), service.put("bob", 1, keeper="Bob")

    @app.on(Item)
    async def notice(ctx):
        reacted.append(ctx.key)

    async with harness(app, server_url=postgres, api_key=API_KEY) as engine:
        await engine.run_until_idle()
        books = Books(engine.runtime)
        await until_done(await erase(books, "ann"))
        appended, append = [], engine.runtime.log.append

        async def watch(events, *mark):
            appended.extend(each.data for each in events)
            await append(events, *mark)

        engine.runtime.log.append = watch
        await asyncio.to_thread(app.sync.backfill, Item)
        await app.backfill(Item)
        await books.publish(service.put("live", 1))
        await engine.run_until_idle()
        keepers = {key: row["keeper"] for key, row in (await books.rows("items")).items()}
        assert keepers == {"ann": None, "bob": "Bob", "live": None}
        assert "Bob" in str(appended) and "Ann" not in str(appended)
        assert reacted == ["live"]


async def test_an_entity_that_cannot_be_read_is_a_dead_letter_and_is_not_deleted(
    database_url, service
):
    app = make_app(service, ["items"])
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(service.put("a", 1), service.put("b", 1))
        service.put("a", "many")
        await app.backfill(Item)
        await books.settle()
        assert await numbers(books) == {"a": 1, "b": 1} and len(await books.letters()) == 1
        before = await numbers(books)
        await books.views.rebuilds.run("items")
        await books.views.promote("items")
        assert await numbers(books) == before


async def test_compaction_keeps_what_a_rebuild_needs_and_one_copy_of_repeated_backfills(
    database_url, service
):
    app = make_app(service)
    async with serving(app, database_url) as books:
        await settled(books)
        await books.send(service.put("a", 1), service.put("b", 1))
        backup = dict(service.table)
        await books.send(*(lost := [service.put("a", n) for n in range(2, 6)]))
        service.table = backup
        for _ in range(3):
            await app.backfill(Item)
        await books.send(service.put("a", 10), service.put("a", 11), lost[-1])
        await books.runtime.log.compact(0)
        assert [each.key for each in await everything(books.runtime.log)].count("b") == 2
        assert (await books.views.rebuilds.run("items")).difference.identical
        assert await numbers(books) == {"a": 11, "b": 1}


async def test_a_bad_file_is_refused_before_any_of_it_is_published(database_url, service, tmp_path):
    app = make_app(service)
    async with connected(app, database_url) as books:
        service.put("a", 1)
        file = await export(books, "item", tmp_path)
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
        with pytest.raises(Invalid, match="cut short"):
            await app.backfill(Item, file=file)
        assert await everything(books.runtime.log) == []


async def test_a_relay_goes_on_with_a_backfill_whose_command_was_killed(
    database_url, new_database, processes, monkeypatch
):
    monkeypatch.setenv("STOCK_URL", url := await new_database(empty=True))
    async with Database.open(url) as theirs, theirs.connection() as blocker:
        await theirs.execute("CREATE TABLE stock (key text, n int)")
        app: App = __import__("tests.backfills.stock", fromlist=["app"]).app
        async with connected(app, database_url) as books:
            await books.runtime.backfills.declare()
            await theirs.execute("INSERT INTO stock SELECT n, n FROM generate_series(1, 4000) n")
            await blocker.execute("SELECT pg_advisory_lock(1)")
            command = processes.start("backfill", "item", app=APP, node_timeout=1)

            async def has_begun():
                return (latest := (await source(books)).backfill) and latest.published == 2000

            await eventually(has_begun, timeout=90)
            command.kill()
            await blocker.execute("SELECT pg_advisory_unlock(1)")
            async with books.running():
                await settled(books)
                assert (await books.views.count("items")).count == 4000
            [listed] = json.loads(
                (await processes.run("sources", "list", "--json", app=APP)).stdout
            )["items"]
            assert (listed["name"], listed["whole"], listed["backfill"]["state"]) == (
                "item",
                True,
                "done",
            )


async def test_an_export_that_hangs_is_reported_and_does_not_hold_the_relay_for_ever(
    database_url, service
):
    async with serving(make_app(service), database_url, export_timeout=0.5) as books:
        await settled(books)
        await books.send(service.put("a", 1))
        service.answering.clear()
        [checked] = (await books.views.reconcile("items")).sources
        assert "ORDERLOOM_EXPORT_TIMEOUT" in checked.unchecked

        await books.runtime.backfills.start(Request("item"))
        await settled(books)
        failed = (await source(books)).backfill
        assert failed.state == "failed" and "ORDERLOOM_EXPORT_TIMEOUT" in failed.error

        service.answering.set()
        service.put("b", 2)
        await books.runtime.backfills.start(Request("item"))
        await settled(books)
        assert await numbers(books) == {"a": 1, "b": 2}


async def test_a_backfill_whose_processes_keep_dying_is_set_aside(database_url, service):
    async with connected(make_app(service), database_url) as books:
        await books.runtime.backfills.start(Request("item", "restore"))
        for _ in range(5):
            await books.runtime.backfills.jobs.claim(["item"])
            await books.db.execute("UPDATE orderloom.backfills SET lease_until = now()")
        async with books.running():
            await settled(books)
        latest = (await source(books)).backfill
        assert latest.state == "failed" and "5 processes have ended" in latest.error
