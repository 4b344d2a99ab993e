"""One Kafka topic, for reading."""

from collections.abc import Callable
from typing import Generic, TypeVar

from orderloom.events.log.kafka.cluster import Cluster
from orderloom.events.log.kafka.link import ClientThread, KafkaLink
from orderloom.events.log.kafka.receiver import KafkaReceiver
from orderloom.events.log.protocol import Bookmarks, Bounds, Offsets
from orderloom.events.log.stream import Message

C = TypeVar("C", bound=Cluster)

# For a login that may not read a topic's settings.
_ASSUMED_POLICY, _KAFKAS_DEFAULT_MS = "compact", 86_400_000


class KafkaTopic(Generic[C]):
    def __init__(self, link: KafkaLink, name: str, cluster: Callable[[KafkaLink], C]) -> None:
        self.asking = ClientThread(link, cluster)
        self._link = link
        self._name = name
        self._newest: tuple[Bounds | None, Message | None] = None, None

    async def bounds(self) -> Bounds:
        return await self.asking.run(lambda cluster: cluster.bounds(self._name))

    async def subscribe(
        self, offsets: dict[int, int], last_read: Bookmarks | None
    ) -> KafkaReceiver:
        return KafkaReceiver(self._link, self._name, offsets, self.bounds)

    async def messages_at(self, positions: Offsets) -> list[Message]:
        return await self.asking.run(lambda cluster: cluster.messages_at(self._name, positions))

    async def newest(self) -> Message | None:
        bounds = await self.bounds()
        if bounds != self._newest[0]:
            # A transaction's marker takes a partition's last position.
            found = [
                message
                for back in (1, 2)
                for message in await self.messages_at(
                    {p: at - back for p, at in bounds.end.items()}
                )
            ]
            self._newest = bounds, max(found, key=lambda message: message.time, default=None)
        return self._newest[1]

    async def has_lost_its_start(self) -> bool:
        return any((await self.bounds()).start.values())

    async def keeps_deletions_for(self) -> float | None:
        config = await self.asking.run(lambda cluster: cluster.config_of(self._name))
        if "compact" not in (config.get("cleanup.policy") or _ASSUMED_POLICY):
            return None
        return int(config.get("delete.retention.ms") or _KAFKAS_DEFAULT_MS) / 1000

    async def aclose(self) -> None:
        self.asking.close()
