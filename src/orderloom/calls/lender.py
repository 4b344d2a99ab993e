"""Running a call in a transaction that commits together with the engine's own write."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from random import uniform
from typing import Any

from orderloom.calls.call import Call
from orderloom.calls.in_thread import InThread
from orderloom.calls.outcomes import ConnectionLost, Deferred, Outcome, Raised, Returned, TimedOut
from orderloom.calls.runner import runner
from orderloom.calls.shares import Shares
from orderloom.calls.threads import IdleThreads
from orderloom.db.errors import is_outage
from orderloom.db.lending.loan import Loan
from orderloom.db.lending.own import OwnTransaction
from orderloom.db.lending.protocol import DEADLINE, Adapter, BlockingTransaction
from orderloom.db.pool import Database
from orderloom.errors import Misconfigured, Unavailable
from orderloom.telemetry.logs import log

_LONGEST_WAIT = 5.0
"""Seconds for which a call keeps its slot while it waits for a connection."""


class _RollBack(Exception):
    """Leaves a transaction without committing it."""


class Lender:
    def __init__(self, db: Database, lease: float) -> None:
        """`db` is for users' code alone, so that it cannot starve the engine.

        The server frees the locks of a process that has frozen, before its `lease` has run out.
        """
        self._db = db
        self._idle_limit = lease * 0.8
        self._threads = IdleThreads()
        self._shares: dict[Hashable, Shares] = {}
        """Of each pool's connections."""

    async def run(
        self,
        call: Call,
        adapter: Adapter | None,
        prepare: Callable[[Any], None],
        commit: Callable[[Loan, Any], Awaitable[Any]],
        longest_statement: float = 0,
    ) -> Outcome:
        """`prepare` hands the user's code its `db`. No adapter means asyncpg.

        If the function returns, `commit` gets its value, and the outcome has what `commit` returns.
        Whatever that does not commit is rolled back. It may run further calls, with `run_within`,
        and `longest_statement` is then the longest of their timeouts.
        """
        shares, member = self._shares_of(adapter), call.kind.name
        if not await shares.take(member, patience=min(call.timeout / 2, _LONGEST_WAIT)):
            return Deferred(uniform(0, 0.5))
        outcome: Outcome | None = None
        took = 0.0
        try:
            async with self.lend(adapter, max(call.timeout, longest_statement)) as loan:
                prepare(loan.db)
                outcome = await run_within(loan, call)
                took = runner().clock() - call.started
                if type(outcome) is not Returned:
                    raise _RollBack
                return Returned(await commit(loan, outcome.value))
        except _RollBack:
            assert outcome
            return outcome
        except Unavailable as outage:
            return self._outcome_of_outage(outage, outcome, took)
        except Exception as error:
            if outcome is None:
                raise
            # The function returned, but its transaction failed: at a flush, on a deferred
            # constraint, or because the function had swallowed an earlier error.
            return Raised(error)
        finally:
            shares.give_back(member)

    @asynccontextmanager
    async def lend(self, adapter: Adapter | None, timeout: float) -> AsyncIterator[Loan]:
        """Raises `Unavailable` for no connection, or in place of an error if it was lost."""
        settings = {
            "orderloom.lent": "on",
            "idle_in_transaction_session_timeout": _milliseconds(self._idle_limit),
        }
        loan = adapter.transaction() if adapter else OwnTransaction(self._db)
        if isinstance(loan, BlockingTransaction):
            loan = InThread(loan, self._threads)
        if adapter:
            # A thread's statement cannot be cancelled from here. Under this name, a dispatcher
            # ends the transaction if its process freezes in the middle of a statement.
            settings["statement_timeout"] = _milliseconds(timeout + 1)
            settings["application_name"] = "orderloom"
        failure, is_open = None, False
        try:
            await loan.open(settings)
            is_open = True
            yield loan
        except Exception as error:
            failure = error
        except BaseException:
            loan.abandon()
            raise
        finally:
            try:
                is_lost = await loan.close()
            except TimeoutError:
                is_lost = True
        if failure and (is_lost or not is_open or is_outage(failure)):
            raise Unavailable(
                f"The database is not available ({type(failure).__name__})"
            ) from failure
        if failure:
            raise failure

    def _shares_of(self, adapter: Adapter | None) -> Shares:
        pool, limit = adapter.pool() if adapter else (None, None)
        if pool not in self._shares:
            size = limit or self._db.size
            self._shares[pool] = Shares(size, kept=max(size // 5, 1))
        return self._shares[pool]

    def _outcome_of_outage(
        self, outage: Unavailable, outcome: Outcome | None, took: float
    ) -> Outcome:
        if outcome is None:
            log.warning("a call got no connection, and will be tried again", cause=str(outage))
            return Deferred(uniform(0.5, 1.5))
        if isinstance(outcome, (TimedOut, Deferred)):
            return outcome
        if took >= self._idle_limit:
            return TimedOut(f"Its transaction was idle for over {self._idle_limit:g} s")
        return ConnectionLost(outcome.error if type(outcome) is Raised else None)


async def run_within(loan: Loan, call: Call) -> Outcome:
    """A call that is given up takes the transaction with it, and keeps no connection."""
    if isinstance(loan, InThread):
        call.thread = loan.thread
    outcome = await runner().run(call)
    if call.is_running:
        loan.abandon()
    return outcome


async def check_adapter(adapter: Adapter, db: Database, user: str) -> None:
    """Refuse an adapter whose transaction could not commit together with the engine's write."""
    # An advisory lock is seen in one database only, and for one transaction only.
    key = str(secrets.randbits(63))
    take = "SELECT pg_try_advisory_xact_lock(CAST(CAST({} AS text) AS bigint))"
    try:
        async with Lender(db, DEADLINE).lend(adapter, DEADLINE) as loan:
            await loan.select(take, key)
            is_unseen = await db.fetchval(take.format("$1"), key)
    except Unavailable as outage:
        raise Misconfigured(
            f"{user} cannot open a PostgreSQL transaction through {adapter}: "
            f"{str(outage).rstrip('.')}. It must lead to the same database as Orderloom's."
        ) from outage
    if is_unseen:
        raise Misconfigured(
            f"{user} uses {adapter}, which leads to another database than Orderloom's, or "
            "commits each statement by itself. Point both at the same database, or drop "
            "transactional= and pass ctx.idempotency_key to the other one."
        )


def _milliseconds(seconds: float) -> str:
    return str(min(int(seconds * 1000), 2**31 - 1))
