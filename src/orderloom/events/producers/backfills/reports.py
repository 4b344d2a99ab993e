"""What the API, the command line and the console are told about sources."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from orderloom.privacy.personal import Personal

Reason = Literal["asked", "new source", "new view", "restore"]


class Backfill(BaseModel):
    """One publishing of a source, whole."""

    id: int
    source: str
    reason: Reason
    state: Literal["running", "done", "failed", "asking"] = Field(
        description="One that is asking has deleted nothing yet. Its `error` says what it would."
    )
    published: int = Field(description="Entities so far.")
    expected: int | None = Field(description="An estimate of how many there are.")
    error: Annotated[str | None, Personal()] = Field(
        description="Why it stopped. One that nobody asked for stays running, and is tried again."
    )
    started_at: datetime
    finished_at: datetime | None


class SourceStatus(BaseModel):
    name: str
    whole: bool = Field(description="Read from its first event, or since a backfill.")
    cause: str | None = Field(description="Why it is not whole.")
    remedy: str | None
    partial: bool = Field(description="Entities from before its first event are not wanted.")
    has_export: bool
    regressions: int = Field(description="Events with a lower version than an earlier one.")
    unanswered: int = Field(description="Entities in doubt that have waited 10 s for its export.")
    backfill: Backfill | None = Field(description="The latest.")

    @property
    def troubles(self) -> list[str]:
        """In sentences. Empty if nothing needs an operator."""
        lines = (
            [] if self.whole else [f"{self.name} is not whole, because {self.cause}.", self.remedy]
        )
        if self.unanswered:
            lines.append(
                f"The views of {self.name} lag, because its export has not answered about "
                f"{self.unanswered:,} of its entities. A projector's log has the cause."
            )
        if self.backfill and self.backfill.error:
            lines += [f"The backfill of {self.name} has stopped.", self.backfill.error]
        return list(filter(None, lines))
