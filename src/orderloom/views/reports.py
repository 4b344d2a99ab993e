"""What the API, the command line and the console are told about views."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

GenerationState = Literal["loading", "next", "live", "previous"]
Staleness = Literal["lag", "stopped", "not_whole"]
DriftKind = Literal["missing", "extra", "stale", "altered", "row"]

NO_EXPORT = "it has no export: give it one with @app.export, or name its service's with export_url="


class Freshness(BaseModel):
    as_of: datetime | None = Field(
        description="Dead letters aside, the view holds everything committed before this time."
    )
    fresh: bool = Field(
        description="Its sources are whole, it lags under max_lag, and a token's write has come."
    )
    stale_because: Staleness | None = Field(
        description="Null if it is fresh. For not_whole, /api/sources has the remedy."
    )


class Searched(Freshness):
    searched_in: str | None = Field(
        default=None,
        exclude_if=lambda where: where is None,
        description="For a search: opensearch, or postgresql, which forgives no typo.",
    )


class RowPage(Searched):
    """A page of a view's rows. While `next_cursor` is not null, there are more."""

    items: list[dict[str, Any]]
    next_cursor: str | None


class RowCount(Searched):
    """How many of a view's rows match."""

    count: int
    groups: dict[str, int] = Field(description="By the values of group__by, the largest first.")
    sum: int | Decimal | float | None = Field(
        default=None, exclude_if=lambda total: total is None, description="Of the field sum__of."
    )
    sums: dict[str, int | Decimal | float] | None = Field(
        default=None, exclude_if=lambda totals: totals is None, description="By group."
    )


class RowAnswer(Freshness):
    row: dict[str, Any]


class Finding(BaseModel):
    kind: DriftKind
    source: str | None = Field(description="None for a row.")
    key: str
    row: str | None = Field(default=None, description="The key of a row that it is part of.")
    repaired: bool = False


class SourceDrift(BaseModel):
    source: str
    checked: int = 0
    missing: int = 0
    extra: int = 0
    stale: int = 0
    altered: int = 0
    unchecked: str | None = Field(default=None, description="Why it was not fully checked.")
    has_export: bool = True
    is_sink: bool = Field(default=False, description="It is only compared with the view itself.")

    @property
    def drift(self) -> int:
        return self.missing + self.extra + self.stale + self.altered


class Reconciliation(BaseModel):
    view: str
    generation: int
    at: datetime
    sample: int | None = Field(description="None where everything was checked.")
    sources: list[SourceDrift] = []
    derived: list[SourceDrift] = Field(default=[], description="Derived parts, and each total.")
    rows_checked: int = 0
    rows_wrong: int = Field(default=0, description="Rows that differ from what their parts build.")
    repaired: int = 0
    earlier_findings: int = Field(default=0, description="Those that it could not check again.")
    examples: list[Finding] = []

    def give_example(self, finding: Finding) -> None:
        if len(self.examples) < 100:
            self.examples.append(finding)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def drift(self) -> int:
        """What was found, whether or not it was repaired."""
        return self.rows_wrong + sum(source.drift for source in self.sources + self.derived)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unchecked(self) -> list[str]:
        return [source.source for source in self.sources + self.derived if source.unchecked]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """No drift is left, no check broke off, and at least one source was checked."""
        broke_off = any(each.unchecked and each.has_export for each in self.sources + self.derived)
        return self.drift_left == 0 and not broke_off

    @property
    def checked_nothing(self) -> bool:
        return all(each.unchecked or each.is_sink for each in self.sources)

    @property
    def drift_left(self) -> int | None:
        """None where nothing was found because nothing could be checked."""
        left = self.drift - self.repaired + self.earlier_findings
        return None if self.checked_nothing and not left else left


class Comparison(BaseModel):
    """How many of a generation's rows differed from those of the generation `live`."""

    live: int
    at: datetime
    added: int
    removed: int
    changed: int


class GenerationStatus(Freshness):
    id: int
    version: int
    state: GenerationState
    sources: list[str] = Field(description="The sources whose events it reads.")
    reads: list[str] = Field(description="The views whose rows it reads.")
    progress: float = Field(description="How much of the log it has applied, from 0 to 1.")
    behind: int | None = Field(description="Positions still to read; null if the log is down.")
    lag_seconds: float
    max_lag: float
    apply_delay_seconds: float | None = Field(
        description="Apply time minus event time, for the oldest event of the last batch."
    )
    rows: int = Field(description="An estimate.")
    queued_rows: int
    partitions: int
    dead_letters: int
    applied: int
    skipped: int = Field(description="Events of a type that no source knows.")
    gaps: int = Field(description="Times that an entity's version rose by more than one.")
    conflicts: int = Field(description="Events of an equal version with other data.")
    holder: str | None = Field(description="The node that reads the log for it now.")
    stopped: str | None = Field(description="Why it cannot read on, and the remedy.")
    offsets: dict[int, int]
    created_at: datetime
    caught_up_at: datetime | None
    comparison: Comparison | None = Field(description="The last one with the live generation.")

    @computed_field(description="The same as holder.")  # type: ignore[prop-decorator]
    @property
    def projector(self) -> str | None:
        return self.holder


class ViewStatus(Freshness):
    """The figures are those of the live generation."""

    name: str
    version: int
    sources: list[str]
    reads: list[str]
    lag_seconds: float
    max_lag: float
    apply_delay_seconds: float | None
    dead_letters: int
    skipped: int
    gaps: int
    conflicts: int
    stopped: str | None
    drift: int | None = Field(description="Found and not repaired; null until a source is checked.")
    reconciliation: Reconciliation | None
    generations: list[GenerationStatus]

    def losses_with(self, other: GenerationStatus) -> list[str]:
        """What readers would lose if that generation were made the live one, in sentences."""
        [live] = [each for each in self.generations if each.state == "live"]
        losses = []
        if (compared := other.comparison) and compared.removed:
            losses.append(f"When last compared, it lacked {compared.removed:,} of the live rows.")
        elif not compared and other.rows < live.rows:
            losses.append(f"It has about {live.rows - other.rows:,} fewer rows than the live one.")
        if other.dead_letters:
            noun = "dead letter" if other.dead_letters == 1 else "dead letters"
            letters = f"{other.dead_letters:,} {noun}"
            losses.append(f"It has {letters}, against {live.dead_letters:,} in the live one.")
        return losses


class ColumnChange(BaseModel):
    """The values are text, and long ones are cut."""

    name: str
    live: str | None
    new: str | None


class RowDifference(BaseModel):
    key: str
    change: Literal["added", "removed", "changed"]
    columns: list[ColumnChange]


class Difference(BaseModel):
    """How a generation's rows differ from the live ones, in the columns that both have."""

    rows: int
    added: int
    removed: int
    changed: int
    examples: list[str] = Field(description="Some of the keys.")
    differences: list[RowDifference] = Field(description="The rows of those keys, by column.")
    added_columns: list[str]
    removed_columns: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def identical(self) -> bool:
        return not (self.added or self.removed or self.changed)


class Rebuild(BaseModel):
    view: str
    generation: GenerationStatus
    resumed: bool
    difference: Difference
    live_is_behind: bool = Field(description="Then some differences may be only its lag.")


class PersonalData(BaseModel):
    view: str
    version: int
    source: str
    field: str
    person: str = Field(description="The field that names the person, or `key`.")
    through: str | None = Field(
        exclude_if=lambda view: view is None,
        description="The view that reads the source, if this one does not.",
    )
    live: bool
