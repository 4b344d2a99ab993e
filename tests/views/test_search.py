import asyncio
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orderloom import Invalid
from orderloom.views.definition.words import index_words, words_of
from orderloom.views.generations.feed import Feed
from orderloom.views.query.filters import parse
from orderloom.views.query.paging import PageStatement
from orderloom.views.query.search import Search, has_all
from orderloom.views.query.selection import with_leading_term
from tests.sinks.app import keys_of, make_app, note
from tests.support.waiting import eventually
from tests.views.books import serving


@pytest.fixture
async def books(database_url):
    async with serving(make_app(), database_url) as books:
        yield books


@given(st.text(st.characters() | st.sampled_from(" \n\xa0\u0301aZ1_é")))
def test_a_rows_words_are_those_of_its_whole_text(text):
    assert words_of(text) == sorted(set(index_words(f"{text} é")[:-1]))


async def test_rows_that_were_truncated_by_hand_are_found_again_once_they_are_built(books):
    await books.send(note("a", "red mug"))
    await books.db.execute(f"TRUNCATE {(await books.views.registry.live('notes')).table('rows')}")
    await books.send(note("a", "red cup", version=2), note("b", "red pot"))
    assert await keys_of(books, q="cup") == ["a"] and await keys_of(books, q="red") == ["a", "b"]


@pytest.mark.parametrize("order", ["rising", "falling", "random"])
async def test_the_index_has_just_the_rows_words_however_its_blocks_are_cut(books, order):
    chance, generation = random.Random(order), await books.views.registry.live("notes")
    keys = [f"k{n:03}" for n in range(400)] + ["k", "k0", "é", "k05/x"]
    keys = chance.sample(keys, len(keys)) if order == "random" else sorted(keys)
    waiting, texts = keys if order != "rising" else keys[::-1], {}
    write = generation.sql(
        """WITH written AS (
            INSERT INTO {rows} (key, _words) SELECT key, string_to_array(words, ' ')
            FROM unnest($1::text[], $2::text[]) AS each (key, words)
            ON CONFLICT (key) DO UPDATE SET _words = excluded._words RETURNING key
        ), removed AS (DELETE FROM {rows} WHERE key = ANY ($3) RETURNING key)
        TABLE written UNION TABLE removed"""
    )
    while waiting:
        old = chance.sample(sorted(texts), min(len(texts), 10))
        new = [waiting.pop() for _ in range(min(chance.choice([1, 9, 30, 130]), len(waiting)))]
        changed = {key: chance.sample("abcdefg", chance.randrange(4)) for key in old[4:] + new}
        await books.db.execute(write, list(changed), list(map(" ".join, changed.values())), old[:4])
        texts = {key: words for key, words in (texts | changed).items() if key not in old[:4]}
        terms = await books.db.fetch(generation.sql("SELECT word, key FROM {terms}"))
        assert sorted(map(tuple, terms)) == sorted((w, k) for k in texts for w in texts[k])
    taken = generation.sql("SELECT sum(length(seats)) FROM {entries}")
    assert await books.db.fetchval(taken) == len(terms)
    matches = sorted(key for key in texts if "a" in texts[key])
    assert await keys_of(books, q="a", limit=25) == matches
    assert await keys_of(books, q__prefix="a", limit=25) == matches
    assert await keys_of(books, q="a", limit=25, sort="-key") == matches[::-1]


async def test_two_writers_of_a_searched_view_that_has_a_feed_do_not_deadlock(books):
    """As partitions are. The first changes a row but none of its words, and then adds another."""
    await books.send(note("a", "red mug"))
    generation = await books.views.registry.live("notes")
    await Feed(books.db, generation).open(None)
    add = generation.sql("INSERT INTO {rows} (key, _words) VALUES ($1, ARRAY['red'])")
    is_blocking = "SELECT count(*) FROM pg_locks WHERE $1 = ANY (pg_blocking_pids(pid))"
    async with books.db.transaction() as first:
        await first.execute(generation.sql("UPDATE {rows} SET customer_id = 'bo'"))
        second = asyncio.create_task(books.db.execute(add, "c"))
        await eventually(lambda: books.db.fetchval(is_blocking, first.get_server_pid()))
        await first.execute(add, "b")
    await second
    terms = await books.db.fetch(generation.sql("SELECT key FROM {terms} WHERE word = 'red'"))
    assert sorted(key for (key,) in terms) == ["a", "b", "c"]


@pytest.mark.slow
async def test_words_that_differ_stay_different_and_pieces_match_only_together(books):
    texts = [
        *("バッグ", "パック", "ハック", "東京", "京東", "ข้าว", "ข่าว", "мой", "мои"),
        *("a.b@example.com", "b.a@example.com", "a@example.com b", "1.5", "5.1", "AB-12", "12-AB"),
        *("x" * 64 + "y" * 64, "y" * 64 + "x" * 64),
    ]
    await books.send(*(note(f"n{n:02}", text) for n, text in enumerate(texts)))
    await books.send(note("apart", "a.b", tags=["example.com"]))
    for n, text in enumerate(texts):
        for name in ("q", "q__prefix") if " " not in text else ():
            assert await keys_of(books, **{name: text}) == [f"n{n:02}"], text
            assert (await books.views.count("notes", **{name: text})).count == 1
    assert await keys_of(books, q="ﾊﾞｯｸﾞ") == ["n00"]
    assert await keys_of(books, q__prefix="a.b@exa") == ["n09"]
    assert len(await keys_of(books, q="example.com b a")) == 4


def test_the_index_words_are_those_that_every_release_stores():
    stored = words_of(["バッグ a.b@example.com", {"k": "Ёлка мой ข้าว काम Straße"}, 1.5])
    assert " ".join(stored) == "1 5 a b com example strasse елка мои काम ข ว า ク ッ ハ"


@given(st.text(max_size=30), st.booleans())
def test_a_text_finds_itself(text, prefix):
    search, words = Search().and_for(text, prefix=prefix), words_of(text)
    assert all(any(map(term.covers, words)) for term in search.terms)
    assert has_all([text], search.to_check())


async def test_pages_are_full_however_many_near_misses_lie_between(books):
    await books.send(*(note(f"n{n:03}", "a.b" if n % 40 == 0 else "b.a") for n in range(200)))
    page = await books.views.rows("notes", q="a.b", limit=3)
    assert [row["key"] for row in page.items] == ["n000", "n040", "n080"]
    page = await books.views.rows("notes", q="a.b", limit=3, cursor=page.next_cursor)
    assert [row["key"] for row in page.items] == ["n120", "n160"] and not page.next_cursor
    assert page.searched_in == "postgresql"


@pytest.mark.slow
async def test_a_prefix_finds_each_row_once_and_the_closest_word_first(books):
    chance, words = random.Random(1), ["la", "lamp", "lant", "lantern", "lanterns", "red", "reed"]
    texts = {f"n{n:04}": chance.sample(words, 3) for n in range(1200)}
    owners = {key: chance.choice(["ada", "bob"]) for key in texts}
    await books.send(*(note(key, " ".join(text), owners[key]) for key, text in texts.items()))

    def matches(typed):
        return [
            key
            for key, text in texts.items()
            if all(any(word.startswith(each) for word in text) for each in typed.split())
        ]

    for typed in ("lant", "la", "re lante", "l lant lantern", "x", "reed"):
        expected = matches(typed)
        assert sorted(await keys_of(books, q__prefix=typed, limit=170)) == expected
        assert await keys_of(books, q__prefix=typed, sort="-key", limit=170) == expected[::-1]
        assert (await books.views.count("notes", q__prefix=typed)).count == len(expected)
        bobs = await keys_of(books, q__prefix=typed, customer_id="bob", limit=170)
        assert sorted(bobs) == [key for key in expected if owners[key] == "bob"]
    firsts = [
        min(w for w in texts[k] if w[:4] == "lant") for k in await keys_of(books, q__prefix="LÄNT")
    ]
    assert firsts == sorted(firsts)
    assert await keys_of(books, q__prefix="%") == await keys_of(books, q="lan") == []
    with pytest.raises(Invalid, match="q__prefix: has more than 32 words"):
        await books.views.rows("notes", q__prefix=" ".join(map(str, range(40))))

    generation = await books.views.registry.live("notes")
    await books.db.execute("ANALYZE")

    def rows_read(plan):
        own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
        own *= plan["Actual Loops"] * ("Relation Name" in plan)
        return own + sum(map(rows_read, plan.get("Plans", [])))

    query = parse(generation.shape, {"q__prefix": "lant", "limit": 10})
    page = PageStatement(generation, await with_leading_term(books.db, generation, query))
    plan = await books.db.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) {page.text}", *page.arguments)
    assert rows_read(json.loads(plan)[0]["Plan"]) < 50
