"""Signing in at a real OpenID provider, in a real browser, and its access tokens at the API."""

import asyncio
import json
import re
import shutil
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from playwright.async_api import async_playwright, expect

from orderloom import Misconfigured
from orderloom.roles.node import running_node
from orderloom.settings import Settings
from orderloom.web import provider as provider_module
from orderloom.web.listening import listen, url_of
from orderloom.web.server import serving
from tests.sinks.app import bearer
from tests.support import needs
from tests.support.processes import API_KEY
from tests.support.waiting import eventually
from tests.web import clinic
from tests.web.console.test_browser import OFFLINE_FLAGS, button


class Provider:
    def __init__(self, folder, redirect):
        self._folder, self._redirect = folder, redirect
        with listen("127.0.0.1", 0) as free:
            self._port = free.getsockname()[1]
        self.issuer = f"http://127.0.0.1:{self._port}"

    @asynccontextmanager
    async def running(self, kid):
        """With a new signing key."""
        self._kid, self._key = kid, rsa.generate_private_key(65537, 2048)
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self._key, as_dict=True) | {"kid": kid}
        del key["key_ops"]
        given = json.dumps({"port": self._port, "redirect": self._redirect, "key": key})
        process = await asyncio.create_subprocess_exec(
            needs.program("node"), "provider.js", given, cwd=self._folder, stdout=subprocess.PIPE
        )
        try:
            while b"ready" not in (line := await process.stdout.readline()):
                assert line, "the provider has ended"
            yield
        finally:
            process.kill()
            await process.wait()

    def token(self, algorithm="RS256", key=None, **changes):
        """An access token as the provider signs them, but with any claims."""
        claims = {"iss": self.issuer, "aud": "orders", "sub": "bo", "exp": time.time() + 600}
        claims |= {"groups": ["helpdesk"]} | changes
        signing = None if algorithm == "none" else key or self._key
        return jwt.encode(claims, signing, algorithm, {"kid": self._kid})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("provider")
    shutil.copytree(Path(__file__).with_name("provider"), folder, dirs_exist_ok=True)
    install = [needs.program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=folder, check=True, capture_output=True)
    return folder


@asynccontextmanager
async def deployment(folder, database_url):
    with listen("127.0.0.1", 0) as listener:
        url = url_of(listener)
        provider = Provider(folder, f"{url}/console/sign-in/callback")
        connecting = clinic.app.connect(
            database_url=database_url,
            api_key=API_KEY,
            oidc_issuer=provider.issuer,
            oidc_client_id="console",
            oidc_client_secret="s3cret",
            oidc_audience="orders",
            oidc_roles="helpdesk=support",
        )
        async with (
            connecting as runtime,
            running_node(runtime, drain=False),
            serving(clinic.app.asgi(), listener),
        ):
            yield url, provider


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_support_signs_in_finds_an_order_and_cancels_it(folder, database_url):
    async def sign_in(login):
        page = await (await browser.new_context()).new_page()
        # The provider's own pages ask for a font from another host.
        await page.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda route: route.abort())
        await page.goto(f"{url}/console/orders?flow=order")
        await page.get_by_role("link", name="Sign in with single sign-on").click()
        await page.fill("[name=login]", login)
        await page.fill("[name=password]", "any")
        await button(page, "Sign-in").click()
        await button(page, "Continue").click()
        await page.wait_for_url(f"{url}/**")
        return page

    async with (
        deployment(folder, database_url) as (url, provider),
        async_playwright() as playwright,
    ):
        chromium = needs.program("chromium")
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
        await clinic.order.submit({"address": clinic.SECRET, "item": "stuck"}, id="o-1")
        assert (await clinic.app.get("o-1", wait=60)).needs_attention
        async with provider.running("first"):
            stranger = await sign_in("eve+sales")
            await expect(stranger.get_by_role("alert")).to_contain_text("eve is in no group")
            await stranger.goto(f"{url}/console/orders")
            assert "/console/sign-in" in stranger.url
            page = await sign_in("ann+sales+helpdesk")

        assert page.url == f"{url}/console/orders?flow=order"
        await expect(page.locator(".who")).to_have_text("annsupport")
        await eventually(lambda: _is_found("o-1"))
        await page.get_by_role("searchbox").fill(clinic.SECRET)
        await page.keyboard.press("Enter")
        await page.wait_for_url(re.compile("q="))
        await page.get_by_role("link", name="o-1").click()
        await expect(page.locator("#actions > button")).to_have_text(
            ["Send a signal", "Cancel order"]
        )
        form = {"form_token": await page.input_value("[name=form_token] >> nth=0"), "reason": "r"}
        resolved = await page.request.post(f"{url}/console/orders/o-1/resolve", form=form)
        assert resolved.status == 403 and "grant to resolve" in await resolved.text()
        await button(page, "Cancel order").click()
        await button(page, "Cancel the order").click()
        await expect(page.locator("#status")).to_have_text("FAILED")
        await expect(page.locator("#audit")).to_contain_text("ann (ann@example.com)")
        await browser.close()


async def _is_found(order_id):
    return (await clinic.app.rows("marked", key=order_id)).items


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_only_a_good_token_opens_the_api_and_keys_never_depend_on_the_provider(
    folder, database_url, monkeypatch
):
    monkeypatch.setattr(provider_module, "KEYS_LAST", 1)
    async with (
        deployment(folder, database_url) as (url, provider),
        httpx.AsyncClient(base_url=url) as client,
    ):

        async def status(token, path="/api/orders"):
            return (await client.get(path, headers=bearer(token))).status_code

        async def becomes(token, wanted):
            async def has_it():
                return await status(token) == wanted

            await eventually(has_it)

        assert (await client.get("/console/sign-in/provider")).status_code == 503
        async with provider.running("first"):
            first = provider.token()
            assert await status(first) == 200 and await status(first, "/api/nodes") == 403
            assert await status(provider.token(groups=["sales"])) == 403
            for token in [
                provider.token(exp=time.time() - 1),
                provider.token(aud="console"),
                provider.token(iss="http://127.0.0.1:1"),
                provider.token("none"),
                provider.token("HS256", "a secret that is as long as it should be"),
                provider.token(key=rsa.generate_private_key(65537, 2048)),
            ]:
                for path in ("/api/orders", "/console/orders", "/api/views/marked/rows"):
                    assert await status(token, path) == 401
            await client.get("/console/sign-in/provider")
            foreign = await client.get("/console/sign-in/callback?code=c&state=another")
            assert foreign.status_code == 401 and "orderloom_session" not in client.cookies
        await becomes(first, 503)
        assert await status(API_KEY) == 200
        async with provider.running("second"):
            await becomes(provider.token(), 200)
            assert await status(first) == 401


def test_settings_that_cannot_be_right_are_refused():
    as_json = Settings.load(oidc_roles='{"cn=a,dc=b": "support", "c": ["viewer", "support"]}')
    assert as_json.roles_by_group == {"cn=a,dc=b": ["support"], "c": ["viewer", "support"]}
    for wrong in ({"oidc_roles": "helpdesk"}, {"oidc_issuer": "http://localhost.example"}):
        with pytest.raises(Misconfigured, match="ORDERLOOM_OIDC"):
            Settings.load(**wrong)
    unknown = Settings.load(oidc_issuer="https://a.example", oidc_audience="a", oidc_roles="a=b")
    with pytest.raises(Misconfigured, match="names the role b"):
        provider_module.Provider(unknown, clinic.app.roles)
