"""Sources: the kinds of entity that an app knows, and the event types that carry each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel

from orderloom.errors import Misconfigured

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    model: type[BaseModel]
    types: tuple[str, ...]
    versioned: bool = True
    ignore: tuple[str, ...] = ()
    any_version: bool = False
    """Every `.vN` of its types is read with `model`. Flows' own sources are like this."""


class Sources:
    """Several versions of a flow each add a model under the same source name."""

    def __init__(self) -> None:
        self._by_model: dict[type[BaseModel], Source] = {}

    def __iter__(self) -> Iterator[Source]:
        return iter(self._by_model.values())

    def add(self, source: Source) -> None:
        self._by_model[source.model] = source

    def of(self, model: type[BaseModel]) -> Source:
        if model not in self._by_model:
            raise Misconfigured(f"{model.__name__} is not a source: decorate it with @app.source")
        return self._by_model[model]

    def source(
        self, name: str, *, types: Sequence[str], versioned: bool = True, ignore: Sequence[str] = ()
    ) -> Callable[[type[M]], type[M]]:
        """Declare the decorated model as the state that events of these types carry."""

        def register(model: type[M]) -> type[M]:
            self.add(Source(name, model, tuple(types), versioned, tuple(ignore)))
            return model

        return register

    def upcast(self, model: type[BaseModel], event_type: str) -> object:
        raise NotImplementedError

    def export(self, model: type[BaseModel]) -> object:
        raise NotImplementedError

    def cdc(self, model: type[BaseModel], *, table: str, key: str) -> object:
        raise NotImplementedError
