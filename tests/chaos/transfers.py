"""Two flows whose steps share one transaction, and lock the same rows in opposite orders."""

import asyncio
from collections import defaultdict

from pydantic import BaseModel

from orderloom import Reject, RetryPolicy

PAIRS = 40
TABLES = f"""
CREATE TABLE purses AS
SELECT pair, side, 0 AS balance
FROM generate_series(0, {PAIRS - 1}) pair, unnest('{{east,west}}'::text[]) side;
CREATE TABLE moves (id bigserial, order_id text, what text, tx xid8 DEFAULT pg_current_xact_id());
"""
STEPS = ["debit", "credit", "confirm"]
_CHANGES = {"debit": -1, "credit": 1, "confirm": 0}
_PATIENT = RetryPolicy(attempts=100_000, first_delay=0.1, max_delay=0.5)


class Transfer(BaseModel, frozen=True):
    pair: int
    pause: float
    """In each step, with the locks held, so that a fault can strike anywhere in the transaction."""
    reject_at: str | None


def draw(dice, pair):
    reject_at = dice.choice(STEPS) if dice.random() < 0.2 else None
    return Transfer(pair=pair, pause=dice.random() / 5, reject_at=reject_at)


def _move(step, side, sign):
    async def move(ctx):
        transfer, what = ctx.details, step if sign > 0 else f"undo {step}"
        await ctx.db.execute(
            "UPDATE purses SET balance = balance + $1 WHERE (pair, side) = ($2, $3)",
            sign * _CHANGES[step],
            transfer.pair,
            side,
        )
        await ctx.db.execute("INSERT INTO moves VALUES (DEFAULT, $1, $2)", ctx.order_id, what)
        await asyncio.sleep(transfer.pause)
        if what == transfer.reject_at:
            raise Reject("as planned")

    return move


def define(app):
    flows = []
    for payer, payee in (("east", "west"), ("west", "east")):
        flows.append(flow := app.flow(f"{payee}ward", details=Transfer))
        with flow.one_transaction():
            for name, side in zip(STEPS, (payer, payee, payee), strict=True):
                step = flow.step(name=name, transactional=True)(_move(name, side, 1))
                step.undo(retry=_PATIENT)(_move(name, side, -1))
    return flows


async def find_violations(db, report):
    transfers, cancelled = report.transfers, report.cancelled
    moves, owed = defaultdict(list), defaultdict(int)
    for order_id, what in await db.fetch("SELECT order_id, what FROM moves ORDER BY id"):
        moves[order_id].append(what)
    orders = await db.fetch(
        "SELECT id, flow, status, progress -> 'failure' ->> 'reason' AS reason, "
        "(SELECT count(*) FROM orderloom.audit WHERE order_number = number "
        "AND entries -> 0 ->> 0 = 'lost') AS losses "
        "FROM orderloom.orders WHERE id = ANY ($1)",
        list(transfers),
    )
    violations = [
        f"{lost}: accepted, and lost" for lost in transfers.keys() - {o[0] for o in orders}
    ]
    for order_id, flow, status, reason, losses in orders:
        story, transfer = moves[order_id], transfers[order_id]
        doomed, done = transfer.reject_at or order_id in cancelled, STEPS[: len(story) // 2]
        if status == "COMPLETE":
            owed[transfer.pair] += 1 if flow == "eastward" else -1
            is_right = story == STEPS and not doomed
        else:
            is_right = story == done + [f"undo {step}" for step in reversed(done)]
            is_right &= bool(doomed) if reason in ("rejected", "cancelled") else losses >= 6
        if not is_right:
            violations.append(f"{order_id}: {status} ({reason}) after the moves {story}")
    for pair, side, balance in await db.fetch("SELECT pair, side, balance FROM purses"):
        if balance != (owed[pair] if side == "east" else -owed[pair]):
            violations.append(f"the {side} purse of pair {pair} holds {balance}")
    return violations


async def count(db):
    """The commits that held all of an order's steps, and the deadlocks that were met."""
    return await db.fetchrow(
        "SELECT (SELECT count(*) FROM (SELECT FROM moves GROUP BY tx HAVING count(*) = $1) AS one),"
        " (SELECT count(*) FROM orderloom.audit WHERE message LIKE 'DeadlockDetected%')",
        len(STEPS),
    )
