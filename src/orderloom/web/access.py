"""The one place that decides whether a caller may use a route, of the API or of the console."""

from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

from fastapi import Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from orderloom.grants import VERBS, Grants
from orderloom.runtime import Runtime
from orderloom.web.callers import Caller
from orderloom.web.guard import restore_slashes
from orderloom.web.keys import Keys, digest_of
from orderloom.web.veil import Veil

if TYPE_CHECKING:
    from orderloom.web.provider import Provider

Finder = Callable[[Request], Awaitable[str]]
_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Awaitable[Any]])

_veil: ContextVar[Veil] = ContextVar("veil")


@dataclass(frozen=True)
class Need:
    verb: str | None
    thing: str | Finder | None = None

    async def check(self, request: Request, caller: Caller) -> str | None:
        """Returns the thing, unless the caller's grants make it needless to look for."""
        if self.verb is None or (caller.may(self.verb, "*") and caller.may("personal", "*")):
            return None
        thing: str | None
        if callable(self.thing):
            # First, so that a stranger to the verb cannot learn from a 404 what exists.
            caller.require(self.verb)
            thing = await self.thing(request)
        else:
            thing = self.thing and self.thing.format_map(request.path_params)
        caller.require(self.verb, thing)
        return thing


def needs(verb: str | None, thing: str | Finder | None = None) -> Callable[[_Endpoint], _Endpoint]:
    """Name the grant that a route wants. A route that names none is closed to everybody.

    `thing` may hold path parameters, as in `"{name}"`, or be a function that finds it. Without
    one, a grant on any thing lets the caller in, and the route itself asks `caller_of(request)`
    about the things that it comes to. A verb of None lets in every known caller.

    What the route returns passes through the caller's veil.
    """
    if verb is not None and verb not in VERBS:
        raise ValueError(f"{verb} is not among the verbs in orderloom.grants")

    def mark(endpoint: _Endpoint) -> _Endpoint:
        @wraps(endpoint)
        async def veiled(**arguments: Any) -> Any:
            return veil().over(await endpoint(**arguments))

        veiled.need = Need(verb, thing)  # type: ignore[attr-defined]
        return cast(_Endpoint, veiled)

    return mark


def veil() -> Veil:
    """Over what this request's caller may not see. A route that makes its own bytes applies it."""
    return _veil.get()


def need_of(endpoint: object) -> Need | None:
    return getattr(endpoint, "need", None)


async def admit(request: Request, caller: Caller, need: Need | None) -> None:
    request.state.caller = caller
    if need is None:
        raise HTTPException(403, "This route names no grant, so it is closed")
    thing = await need.check(request, caller)
    flow = thing if need.verb == "read" else None
    app = (await runtime_of(request)).app
    _veil.set(Veil(caller, app.flows, app.views, flow or "*"))


def caller_of(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _actor(request: Request) -> str:
    return caller_of(request).actor


Actor = Annotated[str, Depends(_actor)]


class RequireGrant(HTTPBearer):
    """What every route of the API depends on, unless it is public."""

    def __init__(self) -> None:
        super().__init__(scheme_name="ApiKey")

    async def __call__(self, request: Request) -> None:  # type: ignore[override]
        # Not a dependency of its own, since FastAPI's work for each is felt on the busiest routes.
        await restore_slashes(request)
        need = self._need(request)
        takes_readers = need is not None and need.verb == "query"
        await admit(request, await bearer_of(request, takes_readers=takes_readers), need)

    def _need(self, request: Request) -> Need | None:
        return need_of(request.scope["route"].endpoint)


class BareRoute(APIRoute):
    """Its function takes the request and its path's parameters, and returns a response.

    It is called without FastAPI's solving of dependencies, which costs a sixth of a submission.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        require_grant = RequireGrant()

        async def handle(request: Request) -> Response:
            await require_grant(request)
            own = {each.name: request.path_params[each.name] for each in self.dependant.path_params}
            return cast(Response, await self.endpoint(request=request, **own))

        return handle


class RequireGrantToCall(RequireGrant):
    """An app's own route is the thing, under its name."""

    def _need(self, request: Request) -> Need:
        async def name(request: Request) -> str:
            return str(request.scope["route"].name)

        return Need("fetch" if request.method in ("GET", "HEAD") else "call", name)


async def bearer_of(request: Request, *, takes_readers: bool = False) -> Caller:
    """Whom the header `Authorization` names. The provider is asked last, since it may be away."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    token, caller = token.strip(), None
    if scheme.lower() == "bearer":
        runtime = await runtime_of(request)
        caller = await _reader_with(runtime, token) if takes_readers else None
        caller = caller or await keys_of(runtime).identify(digest_of(token))
        if caller is None and (provider := provider_of(runtime)):
            person = await provider.person_with_token(token)
            caller = provider.caller(person) if person else None
    if caller is None:
        raise _unknown("Send a valid API key in the header `Authorization: Bearer KEY`")
    return caller


async def _reader_with(runtime: Runtime, token: str) -> Caller | None:
    if (reader := await runtime.views.tokens.reader_of(token)) is None:
        return None
    if reader.seconds_left <= 0:
        raise _unknown("The token has expired")
    views = [view.name for view in runtime.app.views if reader.field in view.owners]
    grants = Grants(f"{verb}:{view}" for view in views for verb in ("query", "personal"))
    return Caller("reader", "reader", grants, reader=reader)


def _unknown(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


async def runtime_of(request: Request) -> Runtime:
    runtime: Runtime = await request.app.state.runtime()
    return runtime


Connected = Annotated[Runtime, Depends(runtime_of)]


@lru_cache(maxsize=8)
def keys_of(runtime: Runtime) -> Keys:
    return Keys(runtime.db, runtime.settings.api_key, runtime.app.roles)


@lru_cache(maxsize=8)
def provider_of(runtime: Runtime) -> "Provider | None":
    """Raises `Misconfigured` if its settings are wrong."""
    if not runtime.settings.oidc_issuer:
        return None
    from orderloom.web.provider import Provider

    return Provider(runtime.settings, runtime.app.roles)
