"""Signing in at the OpenID provider, with a key or by a one-time link, and signing out."""

import hmac
import secrets
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urljoin

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from orderloom.errors import NotFound
from orderloom.runtime import Runtime
from orderloom.web.access import Connected, needs, provider_of, runtime_of
from orderloom.web.console import sessions
from orderloom.web.console.access import COOKIE, NO_VISITOR, Form, caller_for, require_own_form
from orderloom.web.console.rendering import Links, page_in_console, redirect, sign_in_form
from orderloom.web.console.routers import Console
from orderloom.web.console.sections import sections_for
from orderloom.web.keys import digest_of

if TYPE_CHECKING:
    from orderloom.web.provider import Provider

_ATTEMPT_COOKIE, _ATTEMPT_LASTS = "orderloom_sign_in", 900


def add_pages(console: Console) -> None:
    @console.public.get("/sign-in")
    async def show_form(request: Request, runtime: Connected, token: str = "") -> Response:
        wanted = request.query_params.get("next", "")
        if not token:
            return await sign_in_form(request)
        if holder := await sessions.use_link(runtime.db, token):
            return await _sign_in(request, holder, wanted)
        if await sessions.find_session(runtime.db, request.cookies.get(COOKIE, "")):
            return redirect(request, page_in_console(wanted))
        return await sign_in_form(
            request, "This link has been used or has expired. Sign in with a key."
        )

    @console.public.post("/sign-in")
    async def sign_in(request: Request, form: Form, next: str = "") -> Response:
        return await _sign_in(request, digest_of(form.get("key", "").strip()), next)

    @console.public.get("/sign-in/provider")
    async def go_to_provider(request: Request, runtime: Connected, next: str = "") -> Response:
        secret = secrets.token_urlsafe(24)
        try:
            address = await _provider(runtime).address_for(_callback(request, runtime), secret)
        except HTTPException as away:
            return await sign_in_form(request, away.detail, away.status_code, next)
        response = RedirectResponse(address, 303)
        remembered = f"{secret}.{quote(page_in_console(next), safe='')}"
        await _set_cookie(request, response, _ATTEMPT_COOKIE, remembered, _ATTEMPT_LASTS)
        return response

    @console.public.get("/sign-in/callback")
    async def come_back(
        request: Request, runtime: Connected, code: str = "", state: str = ""
    ) -> Response:
        secret, _, wanted = request.cookies.get(_ATTEMPT_COOKIE, "").partition(".")
        provider, wanted = _provider(runtime), unquote(wanted)
        try:
            if not (
                secret and hmac.compare_digest(state.encode(), provider.state(secret).encode())
            ):
                raise HTTPException(401, "This sign-in is too old, or began elsewhere. Try again.")
            if not code:
                raise HTTPException(401, "The provider did not sign you in.")
            person = await provider.person_with_code(code, _callback(request, runtime), secret)
        except HTTPException as refusal:
            return await sign_in_form(request, refusal.detail, refusal.status_code, wanted)
        response = await _sign_in(request, person, wanted)
        response.delete_cookie(_ATTEMPT_COOKIE, Links(request).root)
        return response

    @console.pages.post("/sign-out", dependencies=[Depends(require_own_form)])
    @needs(None)
    async def sign_out(request: Request, runtime: Connected) -> Response:
        await sessions.end_session(runtime.db, request.cookies.get(COOKIE, ""))
        response = redirect(request, "/sign-in")
        response.delete_cookie(COOKIE, Links(request).root)
        return response


def _provider(runtime: Runtime) -> "Provider":
    if runtime.settings.oidc_client_id and (provider := provider_of(runtime)):
        return provider
    raise NotFound("Signing in at a provider needs ORDERLOOM_OIDC_ISSUER and _CLIENT_ID")


def _callback(request: Request, runtime: Runtime) -> str:
    own = urljoin(str(request.base_url), Links(request)("/sign-in/callback"))
    return runtime.settings.oidc_redirect_url or own


async def _sign_in(request: Request, holder: sessions.Holder, wanted: str) -> Response:
    runtime = await runtime_of(request)
    if (caller := await caller_for(runtime, holder)) is None:
        return await sign_in_form(request, "That key is unknown or was revoked.", 401)
    if not sections_for(request, caller):
        in_no_group = f"{caller.name} is in no group that has a role here."
        is_key = isinstance(holder, bytes)
        return await sign_in_form(
            request, NO_VISITOR if is_key or caller.roles else in_no_group, 403
        )
    response = redirect(request, page_in_console(wanted))
    session = await sessions.start_session(runtime.db, holder)
    await _set_cookie(request, response, COOKIE, session, int(sessions.LIFETIME.total_seconds()))
    return response


async def _set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int
) -> None:
    # Behind a proxy that ends TLS, only the browser's Origin or the setting may tell of it.
    public = request.headers.get("origin") or _callback(request, await runtime_of(request))
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        path=Links(request).root,
        httponly=True,
        # Lax, so that a link in an alert opens signed in.
        samesite="lax",
        secure=public.startswith("https"),
    )
