"""The sources that an app knows, with their upcasters and exports."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from orderloom.calls.code import check_plain
from orderloom.codec.annotations import is_model
from orderloom.errors import Misconfigured, NotFound
from orderloom.events.envelope import MAX_TYPE_LENGTH
from orderloom.events.log.protocol import TypeRule
from orderloom.events.sources.exports import Export
from orderloom.events.sources.history import EventHistory, HistoryMember
from orderloom.events.sources.remote import RemoteExport, route_of
from orderloom.events.sources.source import Source, Upcaster, family_of, type_version
from orderloom.privacy.personal import personal_fields
from orderloom.settings import Settings

M = TypeVar("M", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Any])


class Sources:
    """The versions of a flow, and the members of a history, are several models of one name."""

    def __init__(self) -> None:
        self._by_model: dict[type[BaseModel], Source] = {}
        self._histories: dict[str, EventHistory] = {}
        self._exports: dict[str, Export] = {}
        self._export_urls: dict[str, str] = {}

    def __iter__(self) -> Iterator[Source]:
        return iter(self._by_model.values())

    @property
    def names(self) -> list[str]:
        return sorted({source.name for source in self})

    def add(self, source: Source) -> None:
        for known in self:
            if known.model is source.model:
                raise Misconfigured(f"{source.model.__name__} is already the source {known.name}")
            if known.name == source.name and not _may_share_a_name(known, source):
                raise Misconfigured(f"The source {source.name} is defined twice")
        # A model with forward references is checked when it is first used.
        if source.model.__pydantic_complete__:
            personal_fields(source.model)
        self._by_model[source.model] = source

    def of(self, model: type[BaseModel]) -> Source:
        if model not in self._by_model:
            name = getattr(model, "__name__", repr(model))
            raise Misconfigured(f"{name} is not a source: decorate it with @app.source")
        return self._by_model[model]

    def named(self, name: str) -> Source:
        """Of a flow's versions, the newest."""
        if name in self._histories:
            return self._histories[name]
        if sources := [source for source in self if source.name == name]:
            return max(sources, key=lambda source: type_version(source.types[0]))
        known = ", ".join(self.names) or "none"
        raise NotFound(f"There is no source named {name!r}. The app has: {known}")

    def type_rules(self) -> list[TypeRule]:
        """Only a flow's sources read any version, and an order that is deleted never returns."""
        return [
            TypeRule(f"{family_of(event_type)}.v*", source.whole_state, final_deletion=True)
            if source.any_version
            else TypeRule(event_type, source.whole_state)
            for source in self
            for event_type in (*source.types, *source.upcasters)
        ]

    def export_of(
        self, source: Source, settings: Settings, *, remote: bool = True
    ) -> Export | None:
        """The app's own. Failing that, and with `remote`, the one at its `export_url`."""
        if own := self._exports.get(source.name):
            return own.under(settings)
        url = self._export_urls.get(source.name)
        return RemoteExport(source, url, settings) if url and remote else None

    def has_export(self, name: str) -> bool:
        return name in self._exports or name in self._export_urls

    def export_named(self, name: str, settings: Settings, *, remote: bool = True) -> Export:
        if export := self.export_of(source := self.named(name), settings, remote=remote):
            return export
        raise NotFound(
            f"The source {name} has no export here. Ask the service that produces it, "
            f"name its route with export_url=, or add @app.export({source.model.__name__})."
        )

    def source(
        self,
        name: str,
        *,
        types: Sequence[str],
        versioned: bool = True,
        ignore: Sequence[str] = (),
        export_url: str | None = None,
        whole_state: bool = False,
        partial: bool = False,
    ) -> Callable[[type[M]], type[M]]:
        """Declare the decorated model as a kind of entity, which views and reactions can take.

        Each event of the `types` carries one entity's whole state. With `versioned=False` each
        event is instead a fact of its own. `ignore` lists versions of those types to skip.
        `export_url` is the export route of the service that produces the source.
        `partial=True` says that entities from before its first event are not wanted.

        Several types are refused for a model that requires nothing but ids, because each probably
        carries only a part of the entity. If each does carry everything, pass `whole_state=True`.
        """
        check_declared_name(name, "a source")
        if isinstance(types, str) or isinstance(ignore, str) or not types:
            raise Misconfigured(f'Source {name}: give types as a list, such as ["Paid.v1"]')
        for event_type in types:
            _check_type(event_type, taken=ignore)

        def register(model: type[M]) -> type[M]:
            if not is_model(model):
                raise Misconfigured(f"The source {name} must be a pydantic model")
            source = Source(name, model, tuple(types), versioned, tuple(ignore), partial=partial)
            if versioned and not whole_state and _has_several_kinds(source):
                _refuse_partial_events(source)
                source.maybe_partial.update(types)
            self.add(source)
            if export_url:
                self._export_urls[name] = route_of(export_url, name)
            return model

        return register

    def history(
        self,
        name: str,
        events: Mapping[str, type[BaseModel]],
        *,
        ignore: Sequence[str] = (),
        export_url: str | None = None,
        partial: bool = False,
    ) -> EventHistory:
        """Declare events that each tell what happened to an entity, such as `LineAdded.v1`.

        `events` gives the model of each event type. A view takes the result as `History(...)`.
        """
        check_declared_name(name, "a source")
        if not (isinstance(events, Mapping) and events and all(map(is_model, events.values()))):
            raise Misconfigured(
                f'History {name}: give each type its model, as in {{"LineAdded.v1": LineAdded}}'
            )
        if any(known.name == name for known in self):
            raise Misconfigured(f"The source {name} is defined twice")
        types: dict[type[BaseModel], list[str]] = {}
        for event_type, model in events.items():
            _check_type(event_type, taken=ignore)
            types.setdefault(model, []).append(event_type)
        members = tuple(
            HistoryMember(name, model, tuple(its), ignore=tuple(ignore))
            for model, its in types.items()
        )
        for member in members:
            self.add(member)
        self._histories[name] = EventHistory(
            name, members[0].model, tuple(events), partial=partial, members=members
        )
        if export_url:
            self._export_urls[name] = route_of(export_url, name)
        return self._histories[name]

    def upcast(self, model: type[BaseModel], event_type: str) -> Callable[[F], F]:
        """Let a source read another version of one of its event types.

        The decorated function gets the data of an `event_type` event, and returns it as `model` or
        as a dict.
        """
        source = self.of(model)
        _check_type(event_type, taken=(*source.types, *source.upcasters, *source.ignore))

        def register(upcaster: F) -> F:
            check_plain(upcaster, f"The upcaster of {event_type}")
            source.upcasters[event_type] = Upcaster(upcaster)
            return upcaster

        return register

    def export(
        self,
        model: type[BaseModel] | EventHistory,
        *,
        database_url: str | None = None,
        producer: str | None = None,
    ) -> Callable[[F], F]:
        """Declare how to list a source's entities from its own tables, for backfills and checks.

        The decorated generator yields an `Entity` for each. It may take a connection, `keys` and
        `sample`. The connection is to `database_url`, or else to the app's database. `producer` is
        the `source` of the events whose entities it lists, where the source has other producers.
        """
        source = model if isinstance(model, EventHistory) else self.of(model)
        source = self._histories.get(source.name, source)

        def register(function: F) -> F:
            self._exports[source.name] = Export(source, function, database_url, producer)
            return function

        return register

    def offer_export(self, export: Export) -> None:
        """It serves unless the app has an `@app.export` of that source."""
        self._exports.setdefault(export.source.name, export)


def check_declared_name(name: str, what: str) -> None:
    """It has to be fit for a URL and a command line. `what` is, for example, "a source"."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise Misconfigured(f"{name!r} cannot name {what}: use letters, digits, _, . and -")


def _may_share_a_name(*sources: Source) -> bool:
    of_a_flow = all(each.any_version for each in sources)
    return of_a_flow or all(isinstance(each, HistoryMember) for each in sources)


def _has_several_kinds(source: Source) -> bool:
    """OrderCreated, OrderUpdated and OrderDeleted are one kind."""
    kinds = {re.sub(r"(?i)(creat|updat|chang|delet)ed$", "", each) for each in source.families}
    return len(kinds) > 1


def _refuse_partial_events(source: Source) -> None:
    """A model that takes partial events of several kinds can demand nothing of them but ids."""
    if not source.model.__pydantic_complete__:
        return
    fields = {
        name: field
        for name, field in source.model.model_fields.items()
        if name not in source.filled and not re.fullmatch(r"(.*_)?(id|key|version)|.*Id", name)
    }
    # A personal field has to allow None anyway.
    optional = [name for name in fields if (name,) not in {each.path for each in source.personal}]
    if len(optional) > 1 and not any(field.is_required() for field in fields.values()):
        raise Misconfigured(
            f"Source {source.name}: each event replaces the whole entity, so one of "
            f"{', '.join(source.types)} that leaves out {' or '.join(optional[:2])} would "
            "empty it. If each type tells only what happened, declare them with app.history. "
            "If each does carry everything, say so with whole_state=True."
        )


def _check_type(event_type: str, taken: Sequence[str]) -> None:
    if not isinstance(event_type, str) or not 0 < len(event_type) <= MAX_TYPE_LENGTH:
        raise Misconfigured(f"An event type is text of 1 to {MAX_TYPE_LENGTH} characters")
    if event_type in taken:
        raise Misconfigured(f"{event_type} may be in only one of types, ignore and an upcaster")
