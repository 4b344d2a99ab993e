"""An input's connections to its topics."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, Protocol

from pydantic import Secret

from orderloom.errors import Misconfigured
from orderloom.events.formats.framing import schema_id
from orderloom.events.log.access import Access, client_for
from orderloom.events.log.protocol import Bounds
from orderloom.events.log.stream import EPOCH, Message, Stream
from orderloom.events.producers.inputs.definition import Input, Login
from orderloom.settings import Settings

if TYPE_CHECKING:
    from orderloom.events.formats.registry import SchemaRegistry

_MICROSECOND = timedelta(microseconds=1)


class Topic(Stream, Protocol):
    async def newest(self) -> Message | None: ...

    async def has_lost_its_start(self) -> bool: ...

    async def keeps_deletions_for(self) -> float | None:
        """Seconds after which compaction may remove a tombstone. None if that never happens."""


def place_of(message: Message) -> str:
    """With its time, because a topic that is made anew gives its positions a second time."""
    return f"{message.partition}:{message.position}:{(message.time - EPOCH) // _MICROSECOND}"


class Topics:
    """Opening them does no I/O."""

    def __init__(self, input: Input, settings: Settings) -> None:
        self._url = input.url.get_secret_value()
        self._access = access_of(input, settings)
        self._registry = _registry_of(input, settings)
        self._opened: dict[str, Topic] = {}
        self._looks: dict[str, tuple[float, Bounds]] = {}

    def __getitem__(self, name: str) -> Topic:
        if name not in self._opened:
            self._opened[name] = _open(self._url.partition("://")[0], self._access, name)
        return self._opened[name]

    async def look(self, name: str, tolerance: float) -> Bounds:
        """Bounds that were asked for at most `tolerance` seconds ago."""
        now = monotonic()
        if name in self._looks and self._looks[name][0] > now - tolerance:
            return self._looks[name][1]
        bounds = await self[name].bounds()
        self._looks[name] = now, bounds
        return bounds

    async def fetch(self, name: str, place: str) -> Message | None:
        """None if the broker no longer has it."""
        partition, position, _ = map(int, place.split(":"))
        found = await self.with_schemas(await self[name].messages_at({partition: position}))
        return next((each for each in found if place_of(each) == place), None)

    async def newest(self, name: str) -> Message | None:
        found = await self[name].newest()
        return found and (await self.with_schemas([found]))[0]

    async def with_schemas(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Fetched here, so that reading a message does no I/O and an outage is not its fault."""
        if not self._registry:
            return messages
        starts = {part[:5] for each in messages for part in (each.key, each.value) if part}
        schemas = await self._registry.schemas(
            number for number in map(schema_id, starts) if number is not None
        )
        return [Message(*each[:-1], schemas) for each in messages]

    async def aclose(self) -> None:
        if self._registry:
            self._registry.close()
        for topic in self._opened.values():
            await topic.aclose()


def access_of(input: Input, settings: Settings) -> Access:
    """How an input reaches its broker.

    One without `login=` borrows the login in the settings, unless that is for another broker.
    """
    url, what = input.url.get_secret_value(), f"The url of the input {input.name}"
    own = Access.of(url, _with_login(settings, input.login or Login()), what)
    if input.login:
        return own
    log_url = settings.broker_url.get_secret_value() if settings.broker_url else ""
    if log_url.startswith(("nats://", "kafka://")):
        shared = Access.of(log_url, settings)
        if set(shared.servers).isdisjoint(own.servers):
            return own
    else:
        shared = Access.of(url, settings, what)
    login = own if own.password else shared
    return replace(shared, servers=own.servers, user=login.user, password=login.password)


def _with_login(settings: Settings, login: Login) -> Settings:
    fields = dict(login) | {"options": Secret(login.options) if login.options else None}
    return settings.model_copy(update={f"broker_{name}": value for name, value in fields.items()})


def _registry_of(input: Input, settings: Settings) -> "SchemaRegistry | None":
    if not input.registry:
        return None
    try:
        from orderloom.events.formats.registry import SchemaRegistry
    except ImportError:
        raise Misconfigured(
            "registry= needs its client: pip install 'orderloom[registry]'"
        ) from None
    return SchemaRegistry(input.registry.get_secret_value(), settings)


def _open(scheme: str, access: Access, name: str) -> Topic:
    with client_for(scheme):
        if scheme == "nats":
            from orderloom.events.log.nats.subject import NatsSubject

            return NatsSubject(access, name)
        from orderloom.events.log.kafka.cluster import Cluster
        from orderloom.events.log.kafka.link import KafkaLink
        from orderloom.events.log.kafka.topic import KafkaTopic

        return KafkaTopic(KafkaLink(access), name, Cluster)
