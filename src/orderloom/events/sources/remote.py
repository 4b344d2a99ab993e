"""The export of a source that another service produces, read from that service's route."""

import ssl
import tempfile
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from orderloom.calls.generators import iterate
from orderloom.db.pool import Database
from orderloom.errors import Invalid, Misconfigured
from orderloom.events.envelope import Event
from orderloom.events.sources.exports import Export, ExportFailed
from orderloom.events.sources.snapshots import Snapshot
from orderloom.events.sources.source import Source
from orderloom.settings import Settings

_LONGEST_QUERY = 4000
_CONNECT_TIMEOUT = 5.0
_REMEDIES = {
    401: "Set ORDERLOOM_EXPORT_KEY to a viewer's key of that service.",
    403: "ORDERLOOM_EXPORT_KEY must be a viewer's key of that service.",
    404: "Check export_url, and that the service has an export of that name.",
    409: "Its export has failed. Run `orderloom export` in that service to see why.",
}


def route_of(export_url: str, source: str) -> str:
    """A service's bare address stands for its route to the source of the same name."""
    parts = urlsplit(str(export_url))
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise Misconfigured(
            f"Source {source}: export_url must be an http:// or https:// address with no password "
            "in it. The key goes in ORDERLOOM_EXPORT_KEY."
        )
    path = parts.path if parts.path.strip("/") else f"/api/sources/{quote(source)}/export"
    return parts._replace(path=path).geturl()


class RemoteExport(Export):
    def __init__(self, source: Source, url: str, settings: Settings) -> None:
        self.source = source
        self._url = url
        self._settings = settings

    async def _run(self, db: Database, **asked: Any) -> AsyncGenerator[Event, None]:
        for query in _queries(asked.get("keys"), asked.get("sample")):
            # On disk first, so that a slow reader here holds no transaction open over there.
            with tempfile.TemporaryFile() as file:
                await self._download(query, file)
                answer = _Answer(file)
                try:
                    async with aclosing(iterate(answer.events)) as events:
                        async for event in events:
                            yield event
                except Invalid as error:
                    raise self._failure(f"gave no whole export: {error}") from None
                if answer.header.snapshot == 1:
                    return

    async def _download(self, query: dict[str, str], file: IO[bytes]) -> None:
        import httpx

        key, patience = self._key(), self._settings.export_timeout
        url = httpx.URL(self._url).copy_merge_params(query)
        try:
            async with (
                httpx.AsyncClient(
                    headers={"Authorization": f"Bearer {key}"} if key else {},
                    timeout=httpx.Timeout(patience, connect=min(patience, _CONNECT_TIMEOUT)),
                    verify=ssl.create_default_context(),
                    trust_env=False,
                ) as client,
                client.stream("GET", url) as response,
            ):
                if (status := response.status_code) == 200:
                    async for chunk in response.aiter_bytes():
                        file.write(chunk)
                    return None
        except httpx.HTTPError as error:
            raise self._failure(f"is away ({type(error).__name__}). Try again later.") from None
        if query and status in (400, 422):
            # A service that cannot give a part of its export can still give all of it.
            return await self._download({}, file)
        if status >= 500 or status == 429:
            raise self._failure(f"is away (HTTP {status}). Try again later.")
        raise self._failure(f"answered HTTP {status}. {_REMEDIES.get(status, 'Check export_url.')}")

    def _key(self) -> str | None:
        if not (secret := self._settings.export_key):
            return None
        key: str | None = secret.get_secret_value().strip()
        if key and key.startswith("{"):
            try:
                key = TypeAdapter(dict[str, str]).validate_json(key).get(self.source.name)
            except ValidationError:
                raise Misconfigured(
                    'ORDERLOOM_EXPORT_KEY must be a key, or JSON such as {"customer": "KEY"}'
                ) from None
        if key and not (key.isascii() and key.isprintable()):
            raise Misconfigured("ORDERLOOM_EXPORT_KEY has a character that no key has")
        return key

    def _failure(self, cause: str) -> ExportFailed:
        # Without its query, which may hold a secret.
        address = self._url.partition("?")[0]
        return ExportFailed(f"The service that exports {self.source.name}, at {address}, {cause}")


class _Answer(Snapshot):
    may_be_partial = True

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(Path())
        self._file = file

    def _lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        return self._lines_of(self._file)

    def _refusal(self, cause: str) -> Invalid:
        return Invalid(f"{cause}.")


def _queries(keys: Sequence[str] | None, sample: int | None) -> Iterator[dict[str, str]]:
    """Many keys take several requests, because servers limit an address's length."""
    if keys is None:
        yield {} if sample is None else {"sample": str(sample)}
        return
    chunk, length = list[str](), 0
    for key in dict.fromkeys(keys):
        chunk.append(key)
        if (length := length + len(quote(to_json(key), safe="")) + 3) > _LONGEST_QUERY:
            yield {"keys": to_json(chunk).decode()}
            chunk, length = [], 0
    if chunk:
        yield {"keys": to_json(chunk).decode()}
