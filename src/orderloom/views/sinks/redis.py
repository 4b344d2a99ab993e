"""A view's rows in Redis or Valkey, each as JSON under the key VIEW:ROW_KEY."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel
from pydantic_core import from_json

from orderloom.errors import Misconfigured, Unavailable
from orderloom.settings import Settings
from orderloom.views.definition.shape import Shape
from orderloom.views.query.records import row_json
from orderloom.views.sinks.store import ReadableStore, Rows, Server

if TYPE_CHECKING:
    from redis import asyncio as redis

_TIMEOUT = 10


class Redis(Server):
    """A sink that keeps each row of a view as JSON, under the key `VIEW:ROW_KEY`.

    It owns that prefix, and removes every key under it that is not a row. So it does not start
    under a prefix that is in use.
    """

    kind = "redis"
    apart_by = "prefix"

    def __init__(self, url: str, *, prefix: str | None = None, **options: Any) -> None:
        """`prefix` takes the place of `VIEW:`. `options` go to redis-py's client."""
        super().__init__(url, ("redis", "hiredis"), ("redis", "rediss", "unix"))
        if prefix is not None and not prefix.endswith(":"):
            raise Misconfigured("A prefix must end in a colon: every other key under it is removed")
        self._address = url
        self._prefix = prefix
        self._options = options

    @asynccontextmanager
    async def connect(self, view: str, settings: Settings) -> AsyncIterator[ReadableStore]:
        from redis import asyncio as redis

        password = settings.redis_password
        given = {
            "username": settings.redis_user,
            "password": password and password.get_secret_value(),
            "ssl_ca_certs": settings.redis_ca_file and str(settings.redis_ca_file),
            "socket_timeout": _TIMEOUT,
            "socket_connect_timeout": _TIMEOUT,
        }
        options: dict[str, Any] = {name: value for name, value in given.items() if value}
        client = redis.Redis.from_url(self._address, **options | self._options)
        pool = client.connection_pool
        pool.connection_class = _packing_quickly(pool.connection_class)
        try:
            yield _Keys(client, self._names_under(view), str(self))
        finally:
            await client.aclose()

    def _location(self) -> str:
        url, options = self._url, self._options | dict(parse_qsl(self._url.query))
        if url.scheme == "unix":
            return f"{url.path}?db={options.get('db', 0)}"
        db = dict(parse_qsl(url.query)).get("db") or url.path.strip("/") or options.get("db", 0)
        return f"{url.hostname}:{url.port or options.get('port', 6379)}/{db}"

    def _names_under(self, view: str) -> str:
        return self._prefix or f"{view}:"


class _Memory(NamedTuple):
    evicted: int = 0
    """Keys, since the server started."""
    limit: int = 0
    """The bytes above which it evicts any key. Zero if it never does."""

    def __str__(self) -> str:
        return f"{self.evicted}/{self.limit}"

    @classmethod
    def of(cls, filling: str) -> Self:
        return cls(*map(int, filling.split("/")[1:]))


class _Keys(ReadableStore):
    """One more key names the filling and counts its writes, in the same transactions as the rows.

    A writer goes on only while that key is as it left it. So a frozen one cannot put an old row
    back, and a server that has lost its last writes is noticed. The filling's name ends with
    the state of the server's memory at its start, by which evictions since then are noticed.
    """

    def __init__(self, client: "redis.Redis", prefix: str, place: str) -> None:
        self._client = client
        self._prefix = prefix
        self._marker = f"orderloom.sink.{prefix[:-1]}"
        self._place = place

    async def resume(self, mark: str, fence: int) -> bool:
        def has_all(found: str) -> bool:
            (filling, writes), (wanted, written) = _parts(found), _parts(mark)
            return filling == wanted and writes >= written

        await self._check_evictions(mark)
        return await self._commit(has_all, {})

    async def begin(
        self, shape: Shape, model: type[BaseModel] | None, version: int, fence: int, deployment: str
    ) -> None:
        self.mark = f"{deployment}-{version}/{await self._memory()} 0"
        with self._explained():
            if (found := await self._client.get(self._marker)) is None:
                await self._check_unused()
            elif not _text(found).startswith(f"{deployment}-"):
                raise Unavailable(
                    f"Another deployment keeps its rows under {self._prefix} in {self._place}. "
                    "Give this sink another prefix=. "
                    f"If that one is gone, delete the key {self._marker}."
                )
            await self._client.set(self._marker, self.mark)

    async def write(self, rows: Rows, version: int) -> Mapping[str, str]:
        if not await self._commit(self.mark.__eq__, rows):
            raise self._changed()
        return {}

    async def settle(self) -> None:
        """Each write is seen at once, unless it has pushed out another."""
        await self.check()

    async def check(self) -> None:
        await self._check_evictions(self.mark)
        with self._explained():
            if _text(await self._client.get(self._marker)) != self.mark:
                raise self._changed()

    async def read(self, keys: Sequence[str]) -> dict[str, Any]:
        with self._explained():
            values = await self._client.mget([self._prefix + key for key in keys]) if keys else []
        return {key: _parsed(v) for key, v in zip(keys, values, strict=True) if v is not None}

    async def keys(self) -> AsyncIterator[list[str]]:
        pattern, cursor = re.sub(r"[*?\[\]\\]", r"\\\g<0>", self._prefix) + "*", None
        while cursor != 0:
            with self._explained():
                cursor, found = await self._client.scan(cursor or 0, pattern, self.batch * 5)
            names = map(_text, found)
            yield [name.removeprefix(self._prefix) for name in names if "\0" not in name]

    async def _memory(self) -> _Memory:
        from redis.exceptions import ResponseError

        with self._explained():
            try:
                info = await self._client.info("stats") | await self._client.info("memory")
            except ResponseError:
                return _Memory()  # The login may not ask.
        # The other policies evict only keys that expire, and rows do not.
        evicts = str(info.get("maxmemory_policy")).startswith("allkeys")
        return _Memory(info.get("evicted_keys", 0), info.get("maxmemory", 0) if evicts else 0)

    async def _check_evictions(self, mark: str) -> None:
        """An eviction ends the filling. Another is of use only once the limit has changed."""
        filling, _ = _parts(mark)
        then, now = _Memory.of(filling), await self._memory()
        if now.evicted <= then.evicted or not (then.limit or now.limit):
            return
        with self._explained():
            if _parts(_text(await self._client.get(self._marker)))[0] == filling:
                await self._client.delete(self._marker)
        if now.limit == then.limit:
            raise Unavailable(
                f"{self._place} evicts keys, so rows are missing. Raise its maxmemory from "
                f"{now.limit} bytes, or set a maxmemory-policy that is not allkeys-*. "
                "The sink is then filled again."
            )

    async def _check_unused(self) -> None:
        """Rows may be there from before the marker was evicted. Any other key is not ours."""
        async for keys in self.keys():
            found = await self.read(keys)
            for key in keys:
                if not (isinstance(row := found.get(key), dict) and row.get("key") == key):
                    raise Unavailable(
                        f"{self._place} has keys under {self._prefix} that are no rows, and the "
                        "sink would remove them. Give it another prefix=, or delete them."
                    )

    async def _commit(self, expected: Callable[[str], bool], rows: Rows) -> bool:
        with self._explained():
            async with self._client.pipeline() as transaction:
                await transaction.watch(self._marker)
                found = _text(await transaction.get(self._marker))
                if not expected(found):
                    return False
                filling, writes = _parts(found)
                mark = f"{filling} {writes + 1}"
                transaction.multi()  # type: ignore[no-untyped-call]
                pairs, gone = self._arguments(rows)
                if gone:
                    transaction.delete(*gone)
                transaction.execute_command("MSET", self._marker, mark, *pairs)
                await transaction.execute()
        self.mark = mark
        return True

    def _arguments(self, rows: Rows) -> tuple[list[str | bytes], list[str]]:
        """For MSET and for DEL."""
        prefix, pairs, gone = self._prefix, list[str | bytes](), []
        for key, row in rows.items():
            if row:
                pairs += prefix + key, row_json(row)
            else:
                gone.append(prefix + key)
        return pairs, gone

    def _changed(self) -> Unavailable:
        return Unavailable(f"{self._place} has lost writes, or another process now writes to it")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from redis import exceptions

        try:
            yield
        except exceptions.WatchError:
            raise self._changed() from None
        except exceptions.AuthenticationError:
            remedy = "set ORDERLOOM_REDIS_USER and ORDERLOOM_REDIS_PASSWORD"
            raise Unavailable(f"{self._place} refuses the login: {remedy}") from None
        except exceptions.ResponseError as error:
            # Its text quotes the command, which holds rows.
            kind = type(error).__name__
            raise Unavailable(f"{self._place} refuses a command ({kind})") from None
        except (exceptions.RedisError, OSError) as error:
            raise Unavailable(f"{self._place} cannot be reached: {error}") from None


def _packing_quickly(connection: type[Any]) -> type[Any]:
    from hiredis import pack_command

    class Quick(connection):  # type: ignore[misc]
        """The client would look at each argument in Python, which takes longer than the write."""

        def pack_command(self, *arguments: Any) -> Any:
            if arguments[0] == "MSET":
                return [pack_command(arguments)]
            return super().pack_command(*arguments)

    return Quick


def _text(value: bytes | str | None) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value or ""


def _parts(mark: str) -> tuple[str, int]:
    filling, _, writes = mark.partition(" ")
    return filling, int(writes) if writes.isdecimal() else -1


def _parsed(value: bytes | str) -> Any:
    """What somebody has spoilt by hand is simply not the row."""
    try:
        return from_json(value)
    except ValueError:
        return value
