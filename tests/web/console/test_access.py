import re
from urllib.parse import parse_qs, urlsplit

import pytest

from orderloom.web.console.sessions import sign_in_link
from orderloom.web.keys import digest_of
from orderloom.web.routes.console import build_console
from tests.support.processes import API_KEY
from tests.support.waiting import eventually

PUBLIC = (
    "/console/sign-in",
    "/console/static/x",
    "/console/sign-in/provider",
    "/console/sign-in/callback",
)


def routes(method):
    """Every route that the console has, so that a new one cannot escape these tests."""
    console = build_console()
    return [
        re.sub(r"\{.*?}", "x", route.path)
        for router in (console.public, console.pages, console.actions)
        for route in router.routes
        if method in route.methods
    ]


async def signed_in(client):
    return (await client.get("/console/nodes")).status_code == 200


@pytest.mark.slow
async def test_no_page_and_no_action_is_open_to_a_stranger(idle_stall):
    stranger = await idle_stall.client(None)
    pages, actions = (set(routes(method)) - set(PUBLIC) for method in ("GET", "POST"))
    assert len(pages) > 10 and len(actions) > 10
    for path in pages:
        assert (await stranger.get(path)).headers["location"].startswith("/console/sign-in")
        assert (await stranger.get(path, headers={"Accept": "*/*"})).status_code == 401
    for path in actions:
        assert (await stranger.post(path)).status_code == 401


@pytest.mark.slow
async def test_every_action_wants_an_operator_and_the_sessions_own_form(idle_stall):
    viewer = await idle_stall.client((await idle_stall.keys.create("viewer")).key)
    operator = await idle_stall.client()
    for path in set(routes("POST")) - {*PUBLIC, "/console/sign-out"}:
        refusals = (404, 422) if path.startswith("/console/bulk-actions") else (403,)
        assert (await viewer.post(path, data=viewer.form)).status_code in refusals
        for form in ({}, viewer.form, {"form_token": "é"}):
            assert (await operator.post(path, data=form)).status_code == 403
        elsewhere = {"Sec-Fetch-Site": "same-site"}
        assert (await operator.post(path, data=operator.form, headers=elsewhere)).status_code == 403
        assert (await operator.post(path, data=operator.form)).status_code in (404, 422)


async def test_signing_in_sets_a_guarded_cookie_and_returns_to_the_page(idle_stall):
    # Over plain HTTP. `ThroughProxy` checks the cookie of every sign-in that passes the proxy.
    client = await idle_stall.client(None, api=idle_stall.app.asgi())
    form = (await client.get("/console/orders/a%2Fb?x=1")).headers["location"]
    answer = await client.post(form, data={"key": f" {API_KEY}\n"})
    assert answer.headers["location"] == "/console/orders/a%2Fb?x=1"
    cookie = answer.headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Path=/console"} <= set(cookie.split("; "))
    assert "Secure" not in cookie and API_KEY not in cookie
    behind_tls = await client.post(form, data={"key": API_KEY}, headers={"Origin": "https://shop"})
    assert "Secure" in behind_tls.headers["set-cookie"]
    for outside in ("https://localhost:1", "/../api/nodes", "/%2E%2e/x", "\\x", "/\r\nX: y"):
        answer = await client.post(PUBLIC[0], params={"next": outside}, data={"key": API_KEY})
        assert answer.headers["location"] == "/console"


async def test_signing_in_returns_to_the_page_of_a_form_or_of_a_period(idle_stall):
    client = await idle_stall.client(None)
    form = (await client.get("/console?window=1h")).headers["location"]
    signed_in = await (await idle_stall.client(None)).post(form, data={"key": API_KEY})
    assert signed_in.headers["location"] == "/console?window=1h"

    came_from = {"Referer": "http://localhost/console/orders/a%2Fb"}
    ended = await client.post("/console/orders/a%2Fb/retry", headers=came_from)
    (form,) = re.findall('method="post" action="(.*?)"', ended.text)
    signed_in = await client.post(form, data={"key": API_KEY})
    assert signed_in.headers["location"] == "/console/orders/a%2Fb"
    missing = await client.get("/console/orders/none", headers=came_from)
    assert 'href="/console/orders/a%2Fb">Go back' in missing.text


@pytest.mark.slow
async def test_a_wrong_key_a_services_key_and_a_foreign_form_do_not_sign_in(idle_stall):
    client, service = await idle_stall.client(None), await idle_stall.keys.create("service")
    for key, headers, status in [
        ("wrong", {}, 401),
        ("", {}, 401),
        (service.key, {}, 403),
        (API_KEY, {"Sec-Fetch-Site": "cross-site"}, 403),
    ]:
        answer = await client.post("/console/sign-in", data={"key": key}, headers=headers)
        assert answer.status_code == status and "set-cookie" not in answer.headers
    assert (await client.post("/console/sign-in", content=b"key=\xff")).status_code == 422


@pytest.mark.parametrize(("role", "status"), [("viewer", 200), ("service", 403)])
async def test_a_key_in_the_header_counts_as_it_does_in_the_api(idle_stall, role, status):
    key, client = await idle_stall.keys.create(role), await idle_stall.client(None)
    answer = await client.get("/console", headers={"Authorization": f"Bearer {key.key}"})
    assert answer.status_code == status
    policy = answer.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert answer.headers["cache-control"] == "no-store"


@pytest.mark.slow
async def test_a_session_works_on_every_web_process_until_its_key_is_revoked(idle_stall, processes):
    key = await idle_stall.keys.create("operator")
    here = await idle_stall.client(key.key)
    web = await processes.serve("web")
    async with web.client() as there:
        del there.headers["Authorization"]
        there.cookies = dict(here.cookies)
        assert await signed_in(there)
        await idle_stall.keys.revoke(key.id)

        async def shut_out():
            return not await signed_in(here) and not await signed_in(there)

        await eventually(shut_out)


@pytest.mark.slow
async def test_a_session_ends_by_signing_out_by_age_and_with_a_new_configured_key(idle_stall):
    leaving, staying = await idle_stall.client(), await idle_stall.client()
    copied = dict(leaving.cookies)
    assert (await leaving.post("/console/sign-out")).status_code == 403
    await leaving.post("/console/sign-out", data=leaving.form)
    leaving.cookies = copied
    assert not await signed_in(leaving) and await signed_in(staying)

    async with idle_stall.app.connect(database_url=idle_stall.db.url, api_key="another"):
        assert not await signed_in(staying)
    assert await signed_in(staying)
    await idle_stall.db.execute("UPDATE orderloom.console_tokens SET expires_at = now()")
    assert not await signed_in(staying)


async def test_a_link_signs_in_once_and_the_database_holds_no_secret(idle_stall):
    link = await sign_in_link(idle_stall.db, "http://localhost", API_KEY)
    (token,) = parse_qs(urlsplit(link).query)["token"]
    first, second = await idle_stall.client(None), await idle_stall.client(None)
    as_cookie = await second.get("/console", headers={"Cookie": f"orderloom_session={token}"})
    assert as_cookie.status_code == 303
    assert (await first.get(link)).headers["location"] == "/console"
    assert "has been used" in (await second.get(link)).text
    assert await signed_in(first) and not await signed_in(second)
    assert (await first.get(link)).headers["location"] == "/console"

    (row,) = await idle_stall.db.fetch("SELECT * FROM orderloom.console_tokens")
    assert not {digest_of(API_KEY), first.cookies["orderloom_session"].encode()} & set(row.values())
