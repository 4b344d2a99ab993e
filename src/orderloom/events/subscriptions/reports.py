"""What the API, the command line and the console are told about subscriptions."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from orderloom.events.subscriptions.letters import LetterKind
from orderloom.events.subscriptions.subscription import Kind
from orderloom.events.subscriptions.verbs import VERBS, Verb

State = Literal["stopped", "retrying", "failing", "filling", "vacant", "following"]


class SubscriptionStatus(BaseModel):
    """How a view, a reaction, a sink or an input is doing."""

    kind: Kind
    name: str
    generation: int | None = Field(description="For a view.")
    partition: int = Field(description="Counted from 0. Only a view can have several.")
    source: str | None = Field(default=None, description="What a reaction runs for.")
    view: str | None = Field(default=None, description="What a sink copies.")
    target: str | None = Field(default=None, description="A sink's: opensearch, redis or function.")
    declared: bool = Field(description="Whether the code of the process that answers has it.")
    holder: str | None = Field(description="The node that works on it now.")
    as_of: datetime | None = Field(
        description="Dead letters aside, it has dealt with everything committed before this time."
    )
    lag_seconds: float | None = Field(description="Null until it has begun.")
    fresh: bool | None = Field(default=None, description="For a view and a sink: see max_lag.")
    filling: bool = Field(default=False, description="It has yet to get all rows once.")
    applied: int = Field(description="Events that it has dealt with, or rows that it has sent.")
    waiting: int = Field(default=0, description="Events or rows that it has read and queued.")
    retrying: int = Field(default=0, description="Of those, the ones that have failed.")
    dead_letters: int
    drift: int | None = Field(default=None, description="Seen to be wrong, and not yet right.")
    error: str | None = Field(default=None, description="Why it is failing or retrying.")
    stopped: str | None = Field(description="Why it cannot read on, and the remedy.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> State:
        """The first of these that holds. One that is vacant has no holder."""
        if self.stopped:
            return "stopped"
        if self.retrying:
            return "retrying"
        if self.error:
            return "failing"
        if self.filling:
            return "filling"
        return "following" if self.holder else "vacant"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def actions(self) -> list[Verb]:
        """What an operator can do to it now."""
        return [verb for verb in VERBS.get(self.kind, ()) if not self.refusal_of(verb)]

    def refusal_of(self, verb: Verb) -> str | None:
        deployed = self.declared or self.holder
        if verb == "resume":
            return None if self.stopped else "has not stopped"
        if verb == "drop":
            return "is still deployed. Take it out of the code first" if deployed else None
        return None if deployed else "is not deployed"

    @property
    def label(self) -> str:
        if self.generation is None:
            return self.name
        partition = f", partition {self.partition}" if self.partition else ""
        return f"{self.name} (generation {self.generation}{partition})"

    @property
    def cause(self) -> str | None:
        return self.stopped or self.error

    @property
    def trouble(self) -> str | None:
        """What an operator should look into, as a heading for its `cause`."""
        if self.stopped:
            wrong = "has stopped"
        elif self.retrying:
            wrong = f"is retrying {self.retrying:,} of its events"
        elif self.error:
            wrong = "is failing"
        elif "drop" in self.actions:
            wrong = "is not in this code, and is waited for until it is dropped"
        elif self.dead_letters:
            wrong = f"has {self.dead_letters:,} dead letter{'s' if self.dead_letters > 1 else ''}"
        elif self.fresh is False:
            wrong = "is not fresh"
        else:
            return None
        return f"The {self.kind} {self.label} {wrong}"


class DeadLetter(BaseModel):
    """What a subscription could not take, and has set aside."""

    id: int
    subscription: str = Field(description="The name of the view, reaction, sink or input.")
    subscription_kind: Kind
    view: str | None = Field(description="Null unless the subscription is a view.")
    generation: int | None
    kind: LetterKind = Field(
        description="An event that cannot be taken, a row that cannot be built or sent, "
        "or a message that cannot be made an event."
    )
    row_key: str | None
    source: str | None
    event_type: str | None
    entity_key: str | None
    entity_version: int | None
    event_source: str | None
    event_id: str | None
    event_time: datetime | None
    cause: str
    attempts: int
    superseded: bool = Field(description="The view has since had a newer state of the entity.")
    created_at: datetime
    updated_at: datetime


class Retry(BaseModel):
    """What came of trying a dead letter again."""

    id: int
    mended: bool
    cause: str | None = Field(description="Why it is still a dead letter.")
