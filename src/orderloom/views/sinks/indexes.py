"""The indexes of one sink in OpenSearch: one for each filling, behind an alias."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from zlib import crc32

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from orderloom.errors import Unavailable
from orderloom.views.definition.shape import Shape
from orderloom.views.query.filters import Rank
from orderloom.views.query.records import row_json
from orderloom.views.sinks.mappings import mappings
from orderloom.views.sinks.store import ReadableStore, Rows

if TYPE_CHECKING:
    from opensearchpy import AsyncOpenSearch

_SEARCH_TIMEOUT = 3
_GRACE = 3
_LONGEST_ID = 512


class RequestRefused(Unavailable):
    """The server works, but will not do what this one request asks."""


class Indexes(ReadableStore):
    """Each writer goes through an alias of its own, which the next one takes away.

    Versions alone would not stop a frozen writer, because a deletion's is forgotten in a minute.
    """

    in_place = False
    searchable = True

    def __init__(self, client: "AsyncOpenSearch", alias: str, place: str) -> None:
        self._client = client
        self._alias = alias
        self._place = place
        # An index's name is in lower case. The checksum keeps ours apart from all others.
        self._stem = f"{alias.lower()}.{crc32(alias.encode()):08x}-"
        self._index = self._writer = ""
        self._shown = False

    async def resume(self, mark: str, fence: int) -> bool:
        index, _, uuid = mark.partition(" ")
        found = (await self._indexes()).get(index)
        if found is None or _uuid(found) != uuid:
            return False
        self.mark, self._index, self._writer = mark, index, f"{index}.{fence}"
        earlier = [name for name in found["aliases"] if 0 <= _number(name, f"{index}.") < fence]
        actions = [{"remove": {"index": index, "alias": name}} for name in earlier]
        await self._change_aliases([*actions, {"add": {"index": index, "alias": self._writer}}])
        return True

    async def begin(
        self, shape: Shape, model: type[BaseModel] | None, version: int, fence: int, deployment: str
    ) -> None:
        indexes = await self._indexes()
        if not all(name.endswith(f"-{deployment}") for name in indexes):
            raise Unavailable(
                f"Another deployment keeps its rows under {self._alias} in {self._place}. "
                f"Give this sink another alias=. "
                f"If that one is gone, delete the indexes {self._stem}*."
            )
        self._index = index = f"{self._stem}{version}-{deployment}"
        self._writer, self._shown = f"{index}.{fence}", False
        for name, found in self._earlier(indexes).items():
            if self._alias not in found["aliases"]:
                await self._ask("DELETE", f"/{name}")
        # No settings, so that the cluster's defaults and templates decide on shards and copies.
        definition = {"mappings": mappings(shape, model), "aliases": {self._writer: {}}}
        await self._ask("PUT", f"/{index}", definition)
        self.mark = f"{index} {_uuid((await self._indexes()).get(index, {}))}"

    async def write(self, rows: Rows, version: int) -> Mapping[str, str]:
        fitting = {key: row for key, row in rows.items() if len(key.encode()) <= _LONGEST_ID}
        refused = await self._bulk(fitting, version)
        await self._remove(refused)
        cause = f"OpenSearch takes no key of over {_LONGEST_ID} bytes"
        return refused | {key: cause for key, row in rows.items() if row and key not in fitting}

    async def settle(self) -> None:
        answer = await self._ask("POST", f"/{self._writer}/_refresh")
        if answer["_shards"]["failed"] or not answer["_shards"]["successful"]:
            raise Unavailable(f"{self._place} cannot refresh the index")
        if not self._shown:
            await self._replace_earlier_indexes()
            self._shown = True

    async def _replace_earlier_indexes(self) -> None:
        earlier = self._earlier(await self._indexes())
        shown = [name for name, each in earlier.items() if self._alias in each["aliases"]]
        # In one step, so that no reader finds the alias missing or doubled.
        actions = [{"remove": {"index": name, "alias": self._alias}} for name in shown]
        await self._change_aliases(
            [*actions, {"add": {"index": self._index, "alias": self._alias}}]
        )
        if shown:
            # A search that is under way would fail if its index went.
            await asyncio.sleep(_GRACE)
        for name in earlier:
            await self._ask("DELETE", f"/{name}")

    async def check(self) -> None:
        found = (await self._indexes()).get(self._index, {})
        aliases = {self._writer, self._alias} if self._shown else {self._writer}
        if self.mark != f"{self._index} {_uuid(found)}" or not aliases <= found["aliases"].keys():
            raise Unavailable(f"{self._place} has lost the index, or another process now writes it")

    async def read(self, keys: Sequence[str]) -> dict[str, Any]:
        if not keys:
            return {}
        documents = (await self._ask("POST", f"/{self._alias}/_mget", {"ids": keys}))["docs"]
        for each in documents:
            if "error" in each and each["error"]["type"] != "index_not_found_exception":
                raise Unavailable(f"{self._place} cannot read the index ({each['error']['type']})")
        return {each["_id"]: each["_source"] for each in documents if each.get("found")}

    async def keys(self) -> AsyncIterator[list[str]]:
        await self._ask("POST", f"/{self._alias}/_refresh")
        body = {"size": self.batch, "sort": ["_doc"], "_source": False}
        page = await self._ask("POST", f"/{self._alias}/_search", body, scroll="1m")
        while hits := page["hits"]["hits"]:
            yield [hit["_id"] for hit in hits]
            more = {"scroll_id": page["_scroll_id"], "scroll": "1m"}
            page = await self._ask("POST", "/_search/scroll", more)
        await self._ask("DELETE", "/_search/scroll", {"scroll_id": page["_scroll_id"]})

    async def search(self, body: dict[str, Any]) -> list[Rank]:
        answer = await self._ask(
            "POST",
            f"/{self._alias}/_search",
            body,
            request_timeout=_SEARCH_TIMEOUT,
            allow_partial_search_results="false",
            filter_path="hits.hits.sort,hits.hits._id",
        )
        hits = answer.get("hits", {}).get("hits", [])
        return [(round(hit["sort"][0]), hit["sort"][1], hit["_id"]) for hit in hits]

    async def _bulk(self, rows: Rows, version: int) -> dict[str, str]:
        lines = []
        for key, row in rows.items():
            target = {"_id": key, "version": version, "version_type": "external_gte"}
            lines.append(to_json({"index" if row else "delete": target}))
            if row:
                lines.append(row_json(row))
        keys, refused = list(rows), {}
        for number, status, error in await self._errors_of(lines):
            if status not in (400, 409):
                raise Unavailable(f"{self._place} takes no rows ({error['type']})")
            # The rest of its reason quotes the value.
            field = re.search(r"(?:field|for) \[([\w.]+)\]", error.get("reason", ""))
            where = f" in {field[1]}" if field else ""
            refused[keys[number]] = f"OpenSearch refuses the row: {error['type']}{where}"
        return refused

    async def _remove(self, keys: Iterable[str]) -> None:
        """Whatever their versions, since somebody may have set one by hand."""
        lines = [to_json({"delete": {"_id": key}}) for key in keys]
        for _, _, error in await self._errors_of(lines):
            raise Unavailable(f"{self._place} removes no rows ({error['type']})")

    async def _errors_of(self, lines: list[bytes]) -> list[tuple[int, int, dict[str, Any]]]:
        """Send them in bulk. Returns the number, status and error of each action that failed."""
        if not lines:
            return []
        answer = await self._ask(
            "POST",
            f"/{self._writer}/_bulk",
            b"\n".join([*lines, b""]),
            require_alias="true",
            filter_path="errors,items.*.error,items.*.status",
        )
        items = answer["items"] if answer["errors"] else []
        outcomes = enumerate(outcome for item in items for outcome in item.values())
        return [(n, each["status"], each["error"]) for n, each in outcomes if "error" in each]

    async def _indexes(self) -> dict[str, Any]:
        only = "*.aliases,*.settings.index.uuid"
        found = await self._ask("GET", f"/{self._stem}*", expand_wildcards="all", filter_path=only)
        return {name: {"aliases": {}} | each for name, each in found.items()}

    def _earlier(self, indexes: dict[str, Any]) -> dict[str, Any]:
        own = _number(self._index, self._stem)
        return {name: each for name, each in indexes.items() if _number(name, self._stem) < own}

    async def _change_aliases(self, actions: list[dict[str, Any]]) -> None:
        if not (await self._ask("POST", "/_aliases", {"actions": actions}))["acknowledged"]:
            raise Unavailable(f"{self._place} has not confirmed a change of aliases")

    async def _ask(self, method: str, path: str, body: Any = None, **parameters: Any) -> Any:
        from opensearchpy import exceptions

        try:
            return await self._client.transport.perform_request(
                method, path, params=parameters, body=body
            )
        except exceptions.ConnectionError as error:
            cause = "does not answer"
            if isinstance(error.info, ssl.SSLCertVerificationError):
                cause = "has a certificate that is not trusted: set ORDERLOOM_OPENSEARCH_CA_FILE"
        except exceptions.AuthenticationException:
            cause = "refuses the login: set ORDERLOOM_OPENSEARCH_USER and its password"
        except exceptions.TransportError as error:
            said = _error_in(error.info or error.error)
            kind = said.get("type", error.status_code)
            cause = f"refuses a request ({kind})"
            # The reason may quote the request, so it is shown only for those without rows or words.
            if method == "PUT" or path == "/_aliases":
                cause += f": {said.get('reason')!s:.500}"
            if kind == "invalid_alias_name_exception":
                cause = f"has an index named {self._alias}: delete it, or give the sink an alias="
            if error.status_code == 400:
                raise RequestRefused(f"{self._place} {cause}") from None
        raise Unavailable(f"{self._place} {cause}")


def _error_in(answer: Any) -> dict[str, Any]:
    """OpenSearch's `type` and `reason`. Another answer, such as a proxy's, is all reason."""
    try:
        parsed = from_json(answer) if isinstance(answer, str) else answer
        return dict(parsed["error"])
    except (ValueError, LookupError, TypeError):
        return {"reason": answer}


def _uuid(index: dict[str, Any]) -> str:
    return str(index.get("settings", {}).get("index", {}).get("uuid"))


def _number(name: str, start: str) -> int:
    found = re.match(re.escape(start) + r"(\d+)", name)
    return int(found[1]) if found else -1
