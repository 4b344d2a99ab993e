"""Clients of one Kafka cluster, and the threads in which their blocking calls run."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, Protocol, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from orderloom.errors import Misconfigured, Unavailable
from orderloom.events.log import protocol
from orderloom.events.log.access import Access
from orderloom.events.log.protocol import APPEND_TIMEOUT, BATCH_BYTES


class _Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T")
C = TypeVar("C", bound=_Closable)


def concerns_the_group(error: KafkaError) -> bool:
    """The client looks for its group's coordinator although it never joins, and may be refused."""
    return error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED


class KafkaLink:
    def __init__(self, access: Access) -> None:
        self._place = ", ".join(access.servers)
        self._last_error: KafkaError | None = None
        transport = "SSL" if access.tls else "PLAINTEXT"
        logs_in = access.user or access.options.keys() & {"sasl.mechanism", "sasl.mechanisms"}
        config = {
            "bootstrap.servers": ",".join(access.servers),
            "client.id": "orderloom",
            "security.protocol": f"SASL_{transport}" if logs_in else transport,
            "sasl.mechanism": access.user and "SCRAM-SHA-512",
            "sasl.username": access.user,
            "sasl.password": access.password,
            "ssl.ca.location": access.ca_file,
            "ssl.certificate.location": access.cert_file,
            "ssl.key.location": access.key_file,
            "reconnect.backoff.max.ms": 1000,
            # Its own log would go to standard error, unstructured. Errors arrive at `note`.
            "log_level": 0,
            "error_cb": self.note,
            # A topic that a broker makes by itself forgets its events after a week.
            "allow.auto.create.topics": False,
        }
        given = {name: value for name, value in config.items() if value is not None}
        self._config: dict[str, Any] = given | access.options

    def admin(self, **config: Any) -> AdminClient:
        return self._make(AdminClient, config)

    def producer(self) -> Producer:
        config = {
            "enable.idempotence": True,
            "acks": "all",
            "linger.ms": 2,
            "message.timeout.ms": APPEND_TIMEOUT * 1000,
            # As Java's clients do, so that an entity has one partition whoever publishes it.
            "partitioner": "murmur2_random",
            "topic.metadata.refresh.interval.ms": 30_000,
        }
        return self._make(Producer, config)

    def consumer(self, *, when_lost: str, **more: Any) -> Consumer:
        """It joins no group and commits nothing: offsets are stored with the rows."""
        config = {
            "group.id": self._config.get("group.id", "orderloom"),
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "auto.offset.reset": when_lost,
            "queued.max.messages.kbytes": BATCH_BYTES // 1024,
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 100,
        }
        return self._make(Consumer, config | more)

    def unavailable(self, error: object) -> Unavailable:
        """With the last error that a client reported, which tells of TLS and of logins."""
        causes = [error, *filter(None, [self._last_error])]
        self._last_error = None
        text = "; ".join(
            each.str() if isinstance(each, KafkaError) else str(each) for each in causes
        )
        return Unavailable(f"Kafka at {self._place} is not available: {text}")

    def _make(self, client: Callable[[dict[str, Any]], T], config: dict[str, Any]) -> T:
        try:
            return client(self._config | config)
        except KafkaException as error:
            raise Misconfigured(f"The Kafka client refuses: {error.args[0].str()}") from None

    def note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN and not concerns_the_group(error):
            self._last_error = error


class ClientThread(Generic[C]):
    """One thread for one client, so that its calls never overlap, even after one was cancelled."""

    def __init__(self, link: KafkaLink, make: Callable[[KafkaLink], C]) -> None:
        self._link = link
        self._make = make
        self._started: tuple[ThreadPoolExecutor, C] | None = None

    async def run(self, function: Callable[[C], T]) -> T:
        if self._started is None:
            self._started = ThreadPoolExecutor(1, "kafka"), self._make(self._link)
        thread, client = started = self._started
        try:
            async with asyncio.timeout(protocol.CALL_DEADLINE):
                return await asyncio.wrap_future(thread.submit(function, client))
        except KafkaException as error:
            raise self._link.unavailable(error.args[0]) from error
        except TimeoutError:
            # The thread may never come back, so the next call gets another, with a new client.
            if self._started is started:
                self.close()
            raise self._link.unavailable("no answer") from None

    def close(self) -> None:
        if self._started:
            (thread, client), self._started = self._started, None
            thread.submit(client.close)
            thread.shutdown(wait=False)
