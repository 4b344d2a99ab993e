"""Committing a transactional step with its transition, and with the steps that share its commit.

In `one_transaction()`, the decision that starts the next step is not saved. That step runs under a
savepoint, and one transition then tells of them all. Until then the database shows the first step
in flight, so whatever cuts the transaction off leaves the order as if only that one had begun.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from orderloom.calls.call import Call
from orderloom.calls.lender import Lender, run_within
from orderloom.calls.outcomes import Raised, Returned
from orderloom.calls.runner import runner
from orderloom.db.lending.loan import EndedByUser, Loan
from orderloom.orders.definition.steps import Step
from orderloom.orders.execution.recorder import OrderLost, Recorder
from orderloom.orders.execution.returns import Attempt, setback_of_step
from orderloom.orders.machine.outcomes import Checked, Ended, Excused, Failed, Succeeded
from orderloom.orders.machine.state import Work
from orderloom.orders.store.transitions import Assignment

_LOSSES_BEFORE_APART = 2
_SPOILT = Excused(
    Failed("error", "The transaction that it shared with later steps was lost", cause="shared_lost")
)

Prepare = Callable[[Assignment, int, Work], Awaitable[tuple[Attempt, Call]]]


class StepCommit:
    def __init__(self, attempt: Attempt, call: Call, recorder: Recorder, prepare: Prepare) -> None:
        self.attempt, self.call = attempt, call
        """The latest that has begun in this transaction."""
        self.earlier: list[Call] = []
        self._recorder = recorder
        self._prepare = prepare
        self._later_steps = _steps_that_join(attempt, recorder.order)

    async def run(self, lender: Lender) -> Ended | None:
        """None if all has committed. Otherwise the end of the step that is in flight."""
        longest = max((step.forward.timeout for step in self._later_steps.values()), default=0)
        adapter = self.attempt.step.adapter
        try:
            outcome = await lender.run(self.call, adapter, self._give, self._finish, longest)
            if isinstance(outcome, Returned):
                ended: Ended | None = outcome.value
                return ended
            # If the connection is lost, the commit may have gone through. The order's version has
            # then moved, and saving this outcome is refused.
            return _SPOILT if self._recorder.unsaved else setback_of_step(self.attempt, outcome)
        finally:
            self._recorder.unsaved = None

    def _give(self, db: Any) -> None:
        self.attempt.context._connection = db
        self._recorder.require_lease()

    async def _finish(self, loan: Loan, ended: Ended) -> Ended | None:
        recorder = self._recorder
        while isinstance(ended, (Succeeded, Checked)):
            try:
                if not await self._go_on(loan, ended):
                    await recorder.record_within(loan, ended, self.attempt.position)
                    return None
            except Exception as error:
                if not recorder.unsaved or isinstance(error, (OrderLost, EndedByUser)):
                    raise
                ended = setback_of_step(self.attempt, Raised(error))
            else:
                ended = await self._make_next_attempt(loan)
        if recorder.unsaved:
            await loan.back_to_savepoint()
            await recorder.record_within(loan, None, self.attempt.position)
        return ended

    async def _go_on(self, loan: Loan, ended: Ended) -> bool:
        """Whether the work that comes next is done in this transaction too."""
        attempt, later = self.attempt, self._later_steps
        if attempt.work == "run" and attempt.position + 1 not in later:
            return False
        decision = self._recorder.decide_ahead(ended) if later else None
        if decision is None or decision.progress.position not in later:
            return False
        if attempt.work == "run":
            await loan.set_savepoint()
        self._recorder.unsaved = decision
        return True

    async def _make_next_attempt(self, loan: Loan) -> Ended:
        order = self._recorder.order_ahead()
        position, work = order.progress.position, order.progress.in_flight
        assert work
        self.earlier.append(self.call)
        self.attempt, self.call = await self._prepare(order, position, work)
        if work == "check":
            outcome = await runner().run(self.call)
        else:
            self._give(loan.db)
            outcome = await run_within(loan, self.call)
        if isinstance(outcome, Returned):
            ended: Ended = outcome.value
            return ended
        return setback_of_step(self.attempt, outcome)


def _steps_that_join(attempt: Attempt, order: Assignment) -> dict[int, Step[Any, Any]]:
    """The later steps that share this commit, by position.

    Empty after a conflict or a lost transaction, so that only the faulty step is blamed.
    """
    shared, progress = attempt.step.shared_commit, order.progress
    if shared is None or attempt.work != "run":
        return {}
    steps = {n: step for n, step in enumerate(attempt.flow.steps) if step.shared_commit is shared}
    if (
        progress.work.conflicts
        or progress.losses.in_a_row >= _LOSSES_BEFORE_APART
        or any(progress.steps[position].returned for position in steps)
    ):
        return {}
    return {position: step for position, step in steps.items() if position > attempt.position}
