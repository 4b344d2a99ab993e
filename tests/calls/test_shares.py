import asyncio

from orderloom.calls.shares import Shares


async def asking(shares, member, **options):
    task = asyncio.create_task(shares.take(member, **options))
    await asyncio.sleep(0)
    return task


async def test_a_free_unit_goes_to_whoever_holds_fewest_however_late_it_asks():
    shares = Shares(3)
    backlog = [await asking(shares, "busy") for _ in range(6)]
    late = await asking(shares, "other")
    shares.give_back("busy")
    assert await late
    assert [each.done() for each in backlog] == [True] * 3 + [False] * 3
    shares.give_back("other")
    assert await backlog[3]


async def test_the_last_units_are_kept_for_those_that_hold_none():
    shares = Shares(4, kept=2)
    taken = [await shares.take(member, patience=0) for member in "aaabbcd"]
    assert taken == [True, True, False, True, False, True, False]


async def test_one_that_needs_them_all_is_not_overtaken_and_may_withdraw():
    shares = Shares(2)
    await shares.take("a")
    alone, small = await asking(shares, "b", count=2), await asking(shares, "a")
    assert not (alone.done() or small.done())
    alone.cancel()
    assert await small
