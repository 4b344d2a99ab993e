"""Fetching schemas from a registry that speaks Confluent's API."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka import schema_registry

from orderloom.errors import Misconfigured, Unavailable
from orderloom.events.formats import avro, protobuf
from orderloom.events.formats.framing import Schema, Schemas, read_json
from orderloom.settings import Settings

_TIMEOUT = 4
_NO_SUCH_SCHEMA = 40403
_ASK_AGAIN_AFTER = 30


class SchemaRegistry:
    """Making it does no I/O."""

    def __init__(self, url: str, settings: Settings) -> None:
        login, _, host = urlsplit(url).netloc.rpartition("@")
        self._place = f"The schema registry at {host}"
        config: dict[str, Any] = {"url": url, "timeout": _TIMEOUT, "max.retries": 0}
        if settings.registry_user and not login:
            secret = settings.registry_password
            password = secret.get_secret_value() if secret else ""
            config["basic.auth.user.info"] = f"{settings.registry_user}:{password}"
        if settings.registry_ca_file:
            config["ssl.ca.location"] = str(settings.registry_ca_file)
        try:
            self._client = schema_registry.SchemaRegistryClient(config)
        except OSError:
            raise Misconfigured("ORDERLOOM_REGISTRY_CA_FILE must name a PEM file") from None
        self._schemas: dict[int, Schema] = {}
        self._lacking: dict[int, str] = {}
        self._lacking_since = monotonic()

    async def schemas(self, ids: Iterable[int]) -> Schemas:
        """Raises `Unavailable` unless the registry has answered for each."""
        if monotonic() - self._lacking_since > _ASK_AGAIN_AFTER:
            self._lacking, self._lacking_since = {}, monotonic()
        found: dict[int, Schema | str] = {}
        for each in ids:
            known = self._schemas.get(each) or self._lacking.get(each)
            found[each] = answer = known or await asyncio.to_thread(self._fetch, each)
            if isinstance(answer, str):
                self._lacking[each] = answer
            else:
                self._schemas[each] = answer
        return found

    def close(self) -> None:
        self._client.close()

    def _fetch(self, number: int) -> Schema | str:
        with self._explained():
            try:
                found = self._client.get_schema(number, fmt="serialized")
            except schema_registry.SchemaRegistryError as error:
                if error.error_code != _NO_SUCH_SCHEMA:
                    raise
                return f"It names the schema {number}, which the input's registry= does not have."
            if found.schema_type == "JSON":
                return Schema("JSON", read_json)
            references = self._references_of(found)
        text = found.schema_str or ""
        try:
            if found.schema_type == "PROTOBUF":
                return protobuf.schema_of(text, references)
            return avro.schema_of(text, references.values())
        except Exception as error:
            return (
                f"Its schema, number {number}, cannot be used ({type(error).__name__}). For "
                "Protobuf, the input's registry= has to answer requests with format=serialized."
            )

    def _references_of(self, schema: Any) -> dict[str, str]:
        """By name, each after those that it refers to."""
        texts: dict[str, str] = {}
        for each in schema.references or ():
            found = self._client.get_version(each.subject, each.version, True, "serialized").schema
            texts |= self._references_of(found) | {each.name: found.schema_str or ""}
        return texts

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except schema_registry.SchemaRegistryError as error:
            cause = f"answers with the status {error.http_status_code}"
            if error.http_status_code in (401, 403):
                cause += ": set ORDERLOOM_REGISTRY_USER and ORDERLOOM_REGISTRY_PASSWORD"
            raise Unavailable(f"{self._place} {cause}") from None
        except Exception as error:
            raise Unavailable(f"{self._place} cannot be reached: {error!r}") from None
