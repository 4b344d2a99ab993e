"""A connection to NATS that is made on demand, and whose failures are all `Unavailable`."""

import asyncio
import inspect
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError
from nats.js import JetStreamContext
from nats.js.errors import APIError, ServiceUnavailableError
from pydantic_core import from_json, to_json

from orderloom.errors import Misconfigured, Unavailable
from orderloom.events.log import protocol
from orderloom.events.log.access import Access

_FAILURES = (NatsError, OSError, TimeoutError)
_REQUEST_TIMEOUT = 3


@asynccontextmanager
async def bounded() -> AsyncIterator[None]:
    """Raises `TimeoutError` at the deadline for calls, and lets no cancellation get lost.

    The client swallows one that comes as it sends, and a loop would then never stop.
    """
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    async with asyncio.timeout(protocol.CALL_DEADLINE):
        try:
            yield
        finally:
            if task.cancelling() > before:
                raise asyncio.CancelledError


def jetstream(client: Client) -> JetStreamContext:
    return client.jetstream(timeout=_REQUEST_TIMEOUT)


async def request(client: Client, endpoint: str, /, **body: object) -> dict[str, Any]:
    """A call of JetStream's API, for the fields that the client's classes leave out."""
    try:
        reply = await client.request(f"$JS.API.{endpoint}", to_json(body), _REQUEST_TIMEOUT)
    except NoRespondersError:
        raise ServiceUnavailableError from None
    answer: dict[str, Any] = from_json(reply.data)
    if "error" in answer:
        APIError.from_error(answer["error"])
    return answer


class NatsLink:
    """The client's own reconnection is off: it would send buffered messages long after their
    sender has given up, and drop deliveries without a word.
    """

    def __init__(self, access: Access) -> None:
        self._access = access
        self._client = Client()
        self._connecting = asyncio.Lock()
        self._discovered: list[str] = []
        self._last_error: Exception | None = None
        if unknown := access.options.keys() - inspect.signature(Client.connect).parameters.keys():
            raise Misconfigured(f"ORDERLOOM_BROKER_OPTIONS: nats-py has no option {min(unknown)}")
        self._options: dict[str, Any] = {
            "name": "orderloom",
            "ping_interval": 5,
            "tls": _tls_context(access) if access.tls else None,
            "user": access.user,
            "password" if access.user else "token": access.password,
            "user_credentials": access.credentials_file,
            **access.options,
            # With a limit, a publish would wait for a flush, and for ever if the server has died.
            "pending_size": 0,
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,
            "reconnect_time_wait": 0,
            "error_cb": self._note,
        }

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        try:
            async with bounded():
                async with self._connecting:
                    if not self._client.is_connected:
                        await self._connect()
                yield self._client
        except _FAILURES as error:
            if isinstance(error, TimeoutError) and not isinstance(error, NatsError):
                # The connection may have gone silent, so the next call makes a new one.
                await self.close()
            raise self._unavailable(error) from error

    async def close(self) -> None:
        await _close(self._client)

    async def _connect(self) -> None:
        """Try the servers of the URL, then those that the cluster has told of."""
        if told := [server.netloc for server in self._client.discovered_servers]:
            self._discovered = told
        await _close(self._client)
        failures = []
        for server in dict.fromkeys([*self._access.servers, *self._discovered]):
            client, self._last_error = Client(), None
            try:
                await client.connect(f"nats://{server}", **self._options)
            except BaseException as error:
                await _close(client)
                if not isinstance(error, _FAILURES):
                    raise
                failures.append(self._last_error or error)
            else:
                self._client = client
                return
        raise self._unavailable(failures[0])

    def _unavailable(self, error: BaseException) -> Unavailable:
        place = ", ".join(self._access.servers)
        return Unavailable(f"NATS at {place} is not available: {str(error) or 'no answer'}")

    async def _note(self, error: Exception) -> None:
        self._last_error = error


async def _close(client: Client) -> None:
    async def close() -> None:
        with suppress(*_FAILURES):
            await client.close()

    if client.options:
        # Not `wait_for`, which would also wait for the client to heed the cancellation.
        closing = asyncio.create_task(close())
        try:
            await asyncio.wait([closing], timeout=1)
        finally:
            closing.cancel()


def _tls_context(access: Access) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=access.ca_file)
        if access.cert_file:
            context.load_cert_chain(access.cert_file, access.key_file)
    except OSError as error:
        raise Misconfigured(f"Cannot load the broker's TLS files, which are PEM: {error}") from None
    return context
