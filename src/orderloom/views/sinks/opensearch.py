"""Declaring an OpenSearch sink, and connecting to its server."""

import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any
from urllib.parse import unquote

from orderloom.errors import Misconfigured
from orderloom.settings import Settings
from orderloom.views.sinks.indexes import Indexes
from orderloom.views.sinks.store import Server

_TIMEOUT = 30


class OpenSearch(Server):
    """A sink that keeps a view's rows in OpenSearch, which then answers the view's searches."""

    kind = "opensearch"
    apart_by = "alias"

    def __init__(self, url: str, *, alias: str | None = None, **options: Any) -> None:
        """`alias` takes the place of the view's name. `options` go to opensearch-py's client."""
        super().__init__(url, ("opensearchpy",), ("http", "https"))
        if alias is not None and not re.fullmatch(r"[A-Za-z][\w.-]{0,99}", alias, re.ASCII):
            raise Misconfigured("An alias starts with a letter, and has letters, digits, . _ and -")
        self._alias = alias
        self._options = options

    @asynccontextmanager
    async def connect(self, view: str, settings: Settings) -> AsyncIterator[Indexes]:
        from opensearchpy import AsyncHttpConnection, AsyncOpenSearch

        url, secret = self._url, settings.opensearch_password
        options: dict[str, Any] = {"timeout": _TIMEOUT, "max_retries": 0}
        if user := unquote(url.username or "") or settings.opensearch_user:
            password = unquote(url.password or "") or (secret.get_secret_value() if secret else "")
            options["http_auth"] = user, password
        if url.scheme == "https" and not self._options.keys() & {"ca_certs", "client_cert"}:
            options["ssl_context"] = ssl.create_default_context(cafile=settings.opensearch_ca_file)
        # The client's default class cannot sign requests, as AWS wants them.
        connection = _silent(self._options.get("connection_class", AsyncHttpConnection))
        client = AsyncOpenSearch(
            url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),
            **options | self._options | {"connection_class": connection},
        )
        try:
            yield Indexes(client, self._alias or view, str(self))
        finally:
            await client.close()

    def _location(self) -> str:
        url = self._url
        port = url.port or self._options.get("port") or (443 if url.scheme == "https" else 9200)
        return f"{url.hostname}:{port}{url.path.rstrip('/')}"

    def _names_under(self, view: str) -> str:
        return f"{self._alias or view}/"


@cache
def _silent(connection: type[Any]) -> type[Any]:
    class Silent(connection):  # type: ignore[misc]
        """The client would log each request with its body, which holds rows or a search."""

        def log_request_success(self, *arguments: Any, **named: Any) -> None:
            pass

        def log_request_fail(self, *arguments: Any, **named: Any) -> None:
            pass

    return Silent
