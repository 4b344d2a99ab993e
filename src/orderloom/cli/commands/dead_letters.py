"""`orderloom dead-letters`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, TypeVar

import typer

from orderloom.cli.command import Commands, Cursor, Invocation
from orderloom.cli.output import table
from orderloom.db.pages import MAX_LIMIT
from orderloom.errors import NotFound
from orderloom.events.subscriptions.dead_letters import DeadLetters
from orderloom.events.subscriptions.reports import DeadLetter

T = TypeVar("T")

commands = Commands(
    "dead-letters", "List, retry and discard what views and other subscriptions could not take."
)

Ids = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", show_default=False)]
Every = Annotated[bool, typer.Option("--all", help="All of them, or all of --subscription.")]
OfOne = Annotated[
    str | None,
    typer.Option(
        "--subscription", "--view", help="Only those of this view, reaction, sink or input."
    ),
]


@commands.add("list")
async def list_dead_letters(
    call: Invocation,
    subscription: OfOne = None,
    generation: Annotated[int | None, typer.Option(help="Only this generation's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=MAX_LIMIT)] = 100,
    cursor: Cursor = None,
) -> None:
    """List them, newest first."""
    async with call.connect() as runtime:
        page = await runtime.subscriptions.dead_letters.page(
            subscription=subscription, generation=generation, limit=limit, cursor=cursor
        )
    listing = table(
        ["Id", "Subscription", "What", "Superseded", "Since", "Cause"],
        [
            (each.id, each.subscription, _what(each), each.superseded, each.created_at, each.cause)
            for each in page.items
        ],
        empty="No dead letters.",
    )
    more = [f"There are more: add --cursor {page.next_cursor}"] if page.next_cursor else []
    call.report(page, listing, warnings=more)


@commands.add()
async def retry(
    call: Invocation, ids: Ids = None, every: Every = False, subscription: OfOne = None
) -> None:
    """Try these, or else all, again with this code. Exits 1 if any still fails."""
    results = await _for_each(call, DeadLetters.retry, ids, every or not ids, subscription)
    failed = [each for each in results if not each.mended]
    lines = [f"{each.id} still fails: {each.cause}" for each in failed]
    mended = f"Mended {len(results) - len(failed)} of {len(results)}."
    call.report({"items": results}, *lines, mended)
    if failed:
        raise typer.Exit(1)


@commands.add()
async def discard(
    call: Invocation, ids: Ids = None, every: Every = False, subscription: OfOne = None
) -> None:
    """Give up on them. Their subscriptions go without them."""
    discarded = await _for_each(call, DeadLetters.discard, ids, every, subscription)
    call.report({"items": discarded}, f"Discarded {len(discarded)}.")


async def _for_each(
    call: Invocation,
    act: Callable[[DeadLetters, int], Awaitable[T]],
    ids: list[int] | None,
    every: bool,
    subscription: str | None,
) -> list[T]:
    if bool(ids) == every or (ids and subscription):
        raise typer.BadParameter("give either ids, or --all with or without --subscription")
    async with call.connect() as runtime:
        letters = runtime.subscriptions.dead_letters
        # A wrong id is refused before anything is done.
        chosen = [(await letters.get(each)).id for each in dict.fromkeys(ids or ())]
        results = []
        for each in chosen or await _all_ids(letters, subscription):
            # A projector, or the retry of an earlier one, may have cleared it meanwhile.
            with suppress(NotFound):
                results.append(await act(letters, each))
        return results


async def _all_ids(letters: DeadLetters, subscription: str | None) -> list[int]:
    """Oldest first."""
    ids: list[int] = []
    cursor = None
    while True:
        page = await letters.page(subscription=subscription, limit=MAX_LIMIT, cursor=cursor)
        ids += [each.id for each in page.items]
        if not (cursor := page.next_cursor):
            return ids[::-1]


def _what(letter: DeadLetter) -> str:
    event = f"{letter.event_type} {letter.entity_key or letter.event_id}"
    if letter.entity_version is not None:
        event += f" at version {letter.entity_version}"
    if letter.kind == "row":
        return f"row {letter.row_key}" + (f", after {event}" if letter.event_type else "")
    return event if letter.kind == "event" else f"message {letter.event_id or ''}".strip()
