"""Who is looking at a page, and whether a form really came from them."""

import hmac
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request

from orderloom.codec import storable
from orderloom.errors import Conflict
from orderloom.runtime import Runtime
from orderloom.web.access import Connected, admit, bearer_of, keys_of, need_of, provider_of
from orderloom.web.callers import Caller
from orderloom.web.console import sessions
from orderloom.web.console.sections import sections_for
from orderloom.web.guard import read_body

COOKIE = "orderloom_session"
NO_VISITOR = "The console is for those with a grant to read or to monitor. You have neither."

_MOST_FIELDS = 200


async def caller_for(runtime: Runtime, holder: sessions.Holder | None) -> Caller | None:
    if isinstance(holder, bytes):
        return await keys_of(runtime).identify(holder)
    provider = provider_of(runtime) if holder else None
    return provider.caller(holder) if provider and holder else None


async def require_visitor(request: Request, runtime: Connected) -> None:
    """A session, or a key in the header as the API takes it, with the page's grant."""
    token = request.cookies.get(COOKIE)
    caller = (
        await caller_for(runtime, await sessions.find_session(runtime.db, token)) if token else None
    )
    if token and caller:
        request.state.form_token = sessions.form_token(token)
    else:
        caller = await bearer_of(request)
    if not sections_for(request, caller):
        raise HTTPException(403, NO_VISITOR)
    await admit(request, caller, need_of(request.scope["route"].endpoint))


async def read_form(request: Request) -> dict[str, str]:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "The form came from another site. Use the console's own.")
    # Percent-encoding can make a document three times its size.
    body = await read_body(request, 3 * storable.MAX_DOCUMENT_BYTES)
    try:
        return dict(parse_qsl(body.decode(), max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise HTTPException(422, "The form cannot be read. Reload the page.") from None


Form = Annotated[dict[str, str], Depends(read_form)]


async def require_own_form(request: Request, form: Form) -> None:
    """Browsers add a cookie to a request by themselves, but never a key."""
    expected = getattr(request.state, "form_token", None)
    if expected and not hmac.compare_digest(form.get("form_token", "").encode(), expected.encode()):
        raise HTTPException(403, "The form is not from this session. Reload the page.")


def require_as_seen(form: dict[str, str], now: object) -> None:
    """A form's field `seen` has what its page showed of the thing that it acts on."""
    if form.get("seen", str(now)) != str(now):
        raise Conflict("That has changed since this page was shown. Look at it again.")
