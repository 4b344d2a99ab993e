"""The console as a team deploys it: mounted under a prefix, behind a proxy that ends TLS."""

import asyncio
import re
import ssl
from contextlib import asynccontextmanager

import httpx
import uvicorn
from fastapi import FastAPI, Request, Response

from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.events.test_broker_access import certificate

PREFIX = "/back-office"

_HOP_BY_HOP = {b"host", b"connection", b"content-length", b"transfer-encoding", b"date"}


@asynccontextmanager
async def behind_https_proxy(api, folder):
    """Yields the proxy's origin, and a context that trusts it. Nothing but the prefix is served."""
    site = FastAPI()
    site.mount(PREFIX, api)
    cert, key = certificate(folder, "proxy")

    async def forward(scope, receive, send):
        # As nginx does by default, it names the inner server as the host.
        target = scope["raw_path"] + b"?" * bool(scope["query_string"]) + scope["query_string"]
        headers = [each for each in scope["headers"] if each[0] not in _HOP_BY_HOP]
        answer = await inner.handle_async_request(
            httpx.Request(
                scope["method"],
                httpx.URL(url_of(inside), raw_path=target),
                headers=[*headers, (b"x-forwarded-proto", b"https")],
                content=await Request(scope, receive).body(),
            )
        )
        response = Response(await answer.aread(), answer.status_code)
        response.raw_headers += [e for e in answer.headers.raw if e[0].lower() not in _HOP_BY_HOP]
        await response(scope, receive, send)

    tls = {"ssl_certfile": cert, "ssl_keyfile": key}
    config = uvicorn.Config(forward, interface="asgi3", lifespan="off", log_config=None, **tls)
    proxy = uvicorn.Server(config)
    with listen("127.0.0.1", 0) as inside, listen("127.0.0.1", 0) as outside:
        async with serving(site, inside), httpx.AsyncHTTPTransport() as inner:
            running = asyncio.create_task(proxy.serve([outside]))
            try:
                origin = url_of(outside).replace("http:", "https:")
                yield origin, ssl.create_default_context(cafile=cert)
            finally:
                proxy.should_exit = proxy.force_exit = True
                await running


class ThroughProxy(httpx.AsyncHTTPTransport):
    """Lets a test that is written for http://localhost/console run through the proxy.

    It adds the prefix to each request. Every address in an answer must have the prefix, and every
    cookie must be secure; it then takes both off again.
    """

    def __init__(self, origin, trust):
        super().__init__(verify=trust)
        self._origin = origin

    async def handle_async_request(self, request):
        headers = request.headers.copy()
        del headers["host"]
        if "referer" in headers:
            headers["referer"] = headers["referer"].replace(
                "http://localhost", self._origin + PREFIX
            )
        url = httpx.URL(self._origin, raw_path=PREFIX.encode() + request.url.raw_path)
        answer = await super().handle_async_request(
            httpx.Request(request.method, url, headers=headers, content=await request.aread())
        )
        text, headers = (await answer.aread()).decode(), answer.headers
        addresses = re.findall(r'(?:href|src|action)="([^"#]+)"', text) + headers.get_list(
            "location"
        )
        assert all(each.startswith(f"{PREFIX}/") for each in addresses), addresses
        if "location" in headers:
            headers["location"] = headers["location"].removeprefix(PREFIX)
        if cookie := headers.get("set-cookie"):
            assert f"Path={PREFIX}/console" in cookie
            assert "; Secure" in cookie or "Max-Age=0" in cookie
            headers["set-cookie"] = cookie.replace(PREFIX, "").replace("; Secure", "")
        headers.pop("content-length", None)
        return httpx.Response(answer.status_code, headers=headers, text=text.replace(PREFIX, ""))
