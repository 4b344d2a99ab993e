"""One attempt of a reaction at one event, and what its outcome means."""

from functools import partial
from random import random
from typing import Any

from orderloom.calls.call import Call, Kind
from orderloom.calls.guard import Guard, Overrun
from orderloom.calls.lender import Lender
from orderloom.calls.outcomes import Returned
from orderloom.calls.quarantine import KillsItsProcess, contain
from orderloom.calls.runner import runner
from orderloom.db.lending.loan import Loan
from orderloom.events.envelope import Event
from orderloom.orders.execution.errors import setback_of
from orderloom.orders.machine.absorb import EXCUSES
from orderloom.orders.machine.outcomes import Excused, Failed, Postponed
from orderloom.reactions.context import Reaction
from orderloom.reactions.queue import QueuedEvent, Setback
from orderloom.reactions.registry import Rule, Screening, digest
from orderloom.settings import Settings

_STILL_RUNNING = Setback(
    "StillRunning", "An earlier call for this key is out of time, and still runs", 1.5, counts=False
)
_KINDS = {"rejected": "Reject", "timeout": "TimedOut"}


class ReactionAttempts:
    def __init__(self, rule: Rule, lender: Lender, deps: Any, settings: Settings) -> None:
        self.at_once = 50 if rule.code.is_async and not rule.transactional else settings.pool_size
        self._rule = rule
        self._lender = lender
        self._deps = deps
        self._lease = settings.node_timeout
        self._excuses: dict[int, int] = {}
        """By entry, how many attempts in a row the database has undone."""

    async def judge(self, events: list[Event]) -> list[Screening]:
        verdicts = await Guard(self._lease / 2).map(
            self._rule.judge,
            events,
            work=f"`when` of {self._rule.name}",
            subject=self._rule.digest_of,
        )
        return [
            Screening(True, trouble=f"Its `when` or a validator {each}")
            if isinstance(each, Overrun)
            else each
            for each in verdicts
        ]

    async def run(self, entry: QueuedEvent) -> Setback | None:
        """None if the event is dealt with."""
        if entry.done:
            return None
        rule, event = self._rule, entry.event
        line = digest(rule.name, event.key or [event.source, event.id])
        # A call that was given up must not land after a later one for its key.
        if runner().still_running("reaction", line):
            return _STILL_RUNNING
        excuses = self._excuses.pop(entry.id, 0)
        [verdict] = await self.judge([event])
        if verdict.trouble:
            return Setback("Invalid", verdict.trouble, delay=None)
        if not verdict.wanted:
            return None
        context: Reaction[Any] = Reaction(
            event.id if event.key is None else event.key,
            verdict.state,
            event.version,
            event.type,
            event.time,
            entry.failures + 1,
            rule.digest_of(event),
            self._deps,
        )
        call = Call(
            Kind("reaction", rule.name),
            line,
            partial(rule.code.function, context),
            is_async=rule.code.is_async,
            timeout=rule.code.timeout,
            lease=self._lease,
        )
        if rule.transactional:
            prepare = partial(setattr, context, "_connection")
            run = partial(self._lender.run, call, rule.adapter, prepare, partial(_commit, entry))
        else:
            run = partial(runner().run, call)
        try:
            outcome = await contain(f"reaction {rule.name}", entry.id, run)
        except KillsItsProcess as fatal:
            return Setback("KillsItsProcess", str(fatal), delay=None)
        if isinstance(outcome, Returned):
            return None
        match setback_of(outcome, transactional=rule.transactional, reaction=rule.name):
            case Postponed(seconds):
                return Setback("RetryAfter", f"It was put off for {seconds:g} s", seconds, False)
            case Excused(failed):
                self._excuses[entry.id] = excuses + 1
                if excuses < EXCUSES.attempts:
                    delay = EXCUSES.delay(excuses + 1, random())
                    return Setback(*_kind_and_cause(failed), delay, counts=False)
            case Failed() as failed:
                pass
        failures = entry.failures + 1
        if failures >= rule.retry.attempts or not failed.retryable:
            return Setback(*_kind_and_cause(failed), None)
        return Setback(*_kind_and_cause(failed), rule.retry.delay(failures, random()))


async def _commit(entry: QueuedEvent, loan: Loan, _: object) -> None:
    # If another attempt has committed first, this one's writes must not land too.
    if await loan.call("finish_reaction", str(entry.id)):
        await loan.commit()


def _kind_and_cause(failed: Failed) -> tuple[str, str]:
    if kind := _KINDS.get(failed.reason):
        return kind, f"{kind}: {failed.message}".removesuffix(": ")
    return failed.cause or "Error", failed.message
