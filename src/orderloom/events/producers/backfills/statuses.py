"""Whether a source is whole, and the remedy if it is not. No I/O."""

from orderloom.events.producers.backfills.publishing import Held
from orderloom.events.producers.backfills.reports import Backfill, SourceStatus
from orderloom.events.producers.inputs.rewinds import Rewind
from orderloom.events.sources.source import Source
from orderloom.events.sources.wholeness import SourceState


def status_of(
    source: Source,
    told: SourceState,
    held: Held,
    latest: Backfill | None,
    *,
    has_export: bool,
    is_captured: bool,
) -> SourceStatus:
    """`told` is what this deployment has put on the log, and `held` what its views have read."""
    # A view may have yet to read the end of the backfill that has mended its loss.
    losses = [each for each in held.losses if not told.has_mended(each)]
    losses = losses or told.gaps(partial=source.partial)
    command = f"orderloom backfill {source.name}"
    if not losses:
        remedy = None
    elif latest and latest.state == "running":
        remedy = "Wait for the backfill that has begun. A relay must be running."
    elif latest and latest.state == "asking":
        remedy = f"Check what the export reads. Then run `{command}`, if need be with --confirm."
    elif all(each.producer.endswith(Rewind.producer("")) for each in losses):
        input = losses[0].producer.removesuffix(Rewind.producer(""))
        remedy = (
            f"Unless it has been run since, run `orderloom inputs rewind {input}`. Then wait for "
            "the input to reach the end of its topics. A relay must be running."
        )
    elif is_captured:
        remedy = "Run `orderloom cdc snapshot`."
    elif has_export:
        remedy = f"Run `{command}`."
    else:
        remedy = (
            f"Run `{command} --from FILE` with its producer's export, or add "
            f"@app.export({source.model.__name__}) and run it without. A new snapshot of Debezium "
            "does the same."
        )
    if remedy and all(each.at_start for each in losses):
        remedy += " If its past is not wanted, declare the source with partial=True."
    return SourceStatus(
        name=source.name,
        whole=not losses,
        cause=losses[0].cause if losses else None,
        remedy=remedy,
        partial=source.partial,
        has_export=has_export,
        regressions=held.regressions,
        unanswered=held.unanswered,
        backfill=latest,
    )
