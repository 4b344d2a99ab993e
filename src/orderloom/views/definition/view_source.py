"""A view's rows as a source of other views."""

from dataclasses import dataclass

from pydantic import BaseModel

from orderloom.events.sources.source import Source


@dataclass(frozen=True, eq=False)
class ViewSource(Source):
    """Its entities are the live rows of `view`. They come by that view's feed, not as events."""

    view: str = ""
    holds_personal: bool = False
    """Whether a source below it has personal fields. Nothing tells where in a row they went."""

    @property
    def needed_columns(self) -> set[str]:
        return {name for name, field in self.model.model_fields.items() if field.is_required()}

    def read(self, data: str) -> BaseModel:
        """A row also has its computed fields, and perhaps the columns of a later version."""
        return self.model.model_validate_json(data, extra="ignore", by_alias=False, by_name=True)


def holds_personal(source: Source) -> bool:
    return source.holds_personal if isinstance(source, ViewSource) else bool(source.personal)
