"""The function of a step that another service runs: one signed HTTP call."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import propagate
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from standardwebhooks.webhooks import Webhook

from orderloom.calls.code import check_plain
from orderloom.codec import roundtrip
from orderloom.codec.exact import load_object
from orderloom.errors import Invalid, Misconfigured
from orderloom.orders.definition.context import Context, Reject, RetryAfter

_MAX_ANSWER_BYTES = 1024 * 1024

_trusted_authorities = cache(ssl.create_default_context)


class RemoteFailed(Exception):
    """Its message has neither the URL nor the answer's body, which may be secret or personal."""


class RemoteStep:
    def __init__(
        self,
        flow: str,
        name: str,
        url: str,
        secret: str,
        input: Callable[[Context[Any]], object] | None,
    ) -> None:
        parts = urlsplit(url or "")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise Misconfigured(f"Step {name}: url must start with https:// or http://")
        if input is not None:
            check_plain(input, f"Step {name}: `input`")
        self._flow = flow
        self._name = name
        self._url = url
        self._signer = _signer(name, secret)
        self._input = input or (lambda ctx: ctx.details)

    def returning(self, result_type: Any) -> Callable[[Context[Any]], Any]:
        """The step's function. A step learns its result's type from the annotation."""

        async def run(ctx: Context[Any]) -> Any:
            result = await self._call(ctx, work="run")
            try:
                return roundtrip.read(shape, to_json(result))
            except ValidationError as error:
                cause = Invalid.from_validation(error)
                raise RemoteFailed(f"the result does not fit its type: {cause}") from None

        shape = TypeAdapter[Any](result_type)
        run.__annotations__["return"] = result_type
        return run

    async def undo(self, ctx: Context[Any]) -> None:
        await self._call(ctx, work="undo", result=ctx.results.get(self._name))

    async def _call(self, ctx: Context[Any], **fields: object) -> object:
        call = {
            "flow": self._flow,
            "step": self._name,
            "order_id": ctx.order_id,
            "attempt": ctx.attempt,
            "idempotency_key": ctx.idempotency_key,
            "run_key": ctx.run_key,
            "input": self._input(ctx),
            **fields,
        }
        status, headers, body = await self._post(ctx.idempotency_key, to_json(call))
        answer = {}
        with suppress(Invalid):
            answer = load_object(body)
        match status, answer:
            case 200, {"result": result}:
                return result
            case 422, {"reject": str(why)}:
                raise Reject(why)
            case 429, _ if (seconds := _seconds_until(headers.get("retry-after", ""))) is not None:
                raise RetryAfter(seconds)
            case 200, _:
                raise RemoteFailed('HTTP 200, but the body is not {"result": ...}')
        raise RemoteFailed(f"HTTP {status}")

    async def _post(self, message_id: str, call: bytes) -> tuple[int, Mapping[str, str], bytes]:
        import httpx

        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, call.decode()),
        }
        propagate.inject(headers)
        # The step's own timeout bounds the whole call.
        client = httpx.AsyncClient(timeout=None, verify=_trusted_authorities(), trust_env=False)
        body = bytearray()
        try:
            async with client, client.stream("POST", self._url, headers=headers, content=call) as r:
                async for chunk in r.aiter_bytes():
                    if len(body := body + chunk) > _MAX_ANSWER_BYTES:
                        raise RemoteFailed(f"HTTP {r.status_code}, with a body of over 1 MiB")
        except httpx.HTTPError as error:
            raise RemoteFailed(f"the service gave no answer ({error!r})") from None
        return r.status_code, r.headers, bytes(body)


def _signer(step: str, secret: str) -> Webhook:
    with suppress(ValueError, RuntimeError):
        if secret and secret.startswith("whsec_") and secret != "whsec_":
            return Webhook(secret)
    raise Misconfigured(
        f"Step {step}: secret must be whsec_ and then base64. "
        "Make one with: echo whsec_$(openssl rand -base64 32)"
    )


def _seconds_until(retry_after: str) -> float | None:
    """The header has either seconds or a date."""
    if retry_after.isdecimal():
        return int(retry_after)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return None
