"""Signing in with a key or a one-time link, and signing out."""

from fastapi import Depends, Request, Response

from orderloom.web.access import Connected, keys_of, needs, runtime_of
from orderloom.web.console import sessions
from orderloom.web.console.access import COOKIE, NO_VISITOR, Form, may_visit, require_own_form
from orderloom.web.console.rendering import Links, page_in_console, redirect, render
from orderloom.web.console.routers import Console
from orderloom.web.keys import digest_of


def add_pages(console: Console) -> None:
    @console.public.get("/sign-in")
    async def show_form(request: Request, token: str = "") -> Response:
        if not token:
            return render(request, "sign_in.html", error=None)
        db = (await runtime_of(request)).db
        if key := await sessions.use_link(db, token):
            return await _sign_in(request, key)
        if await sessions.find_session(db, request.cookies.get(COOKIE, "")):
            return redirect(request, page_in_console(request.query_params.get("next", "")))
        error = "This link has been used or has expired. Sign in with a key."
        return render(request, "sign_in.html", error=error)

    @console.public.post("/sign-in")
    async def sign_in(request: Request, form: Form) -> Response:
        return await _sign_in(request, digest_of(form.get("key", "").strip()))

    @console.pages.post("/sign-out", dependencies=[Depends(require_own_form)])
    @needs(None)
    async def sign_out(request: Request, runtime: Connected) -> Response:
        await sessions.end_session(runtime.db, request.cookies.get(COOKIE, ""))
        response = redirect(request, "/sign-in")
        response.delete_cookie(COOKIE, Links(request).root)
        return response


async def _sign_in(request: Request, key_digest: bytes) -> Response:
    caller = await (await keys_of(request)).identify(key_digest)
    if caller is None:
        return render(request, "sign_in.html", 401, error="That key is unknown or was revoked.")
    if not may_visit(caller):
        return render(request, "sign_in.html", 403, error=NO_VISITOR)
    response = redirect(request, page_in_console(request.query_params.get("next", "")))
    response.set_cookie(
        COOKIE,
        await sessions.start_session((await runtime_of(request)).db, key_digest),
        max_age=int(sessions.LIFETIME.total_seconds()),
        path=Links(request).root,
        httponly=True,
        # Lax, so that a link in an alert opens signed in.
        samesite="lax",
        # Behind a proxy that ends TLS, only the browser's Origin may tell of it.
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
    )
    return response
