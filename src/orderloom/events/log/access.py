"""Where a broker is and how to get in, from the settings."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

from pydantic import Secret, SecretStr, TypeAdapter, ValidationError

from orderloom.errors import Misconfigured
from orderloom.settings import Settings

_PORTS = {"nats": 4222, "kafka": 9092}
_SERVER = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?")


@dataclass(frozen=True)
class Access:
    servers: list[str]
    """Each as host:port, and so safe to show."""
    stream: str
    replicas: int | None
    tls: bool
    ca_file: str | None
    cert_file: str | None
    key_file: str | None
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)
    options: dict[str, Any] = field(repr=False)
    credentials_file: str | None
    stream_config: dict[str, Any]
    watermarks_config: dict[str, Any]

    @property
    def watermarks(self) -> str:
        """The name of the stream that holds them."""
        return f"{self.stream}-watermarks"

    def config_of(self, stream: str) -> dict[str, Any]:
        """What overrides the settings that it is made with."""
        return self.stream_config if stream == self.stream else self.watermarks_config

    @classmethod
    def of(cls, url: str, settings: Settings, what: str = "ORDERLOOM_BROKER_URL") -> Self:
        """The URL is scheme://[user:password@]host:port,host:port. No error repeats it."""
        scheme, _, rest = url.partition("://")
        # Each server may also have a whole URL of its own, as NATS's tools write it.
        parts = [part.rpartition("@") for part in rest.split(f",{scheme}://")]
        login, hosts = parts[0][0], ",".join(part[2] for part in parts)
        servers = [_SERVER.fullmatch(host.strip()) for host in hosts.rstrip("/").split(",")]
        if not all(servers):
            raise Misconfigured(
                f"{what} must look like {scheme}://user:password@host:port,host:port"
                ", with the user and the password percent-encoded, or left out"
            )
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}", settings.broker_stream):
            raise Misconfigured("ORDERLOOM_BROKER_STREAM may have letters, digits, _, . and -")
        # A login without a colon is a token.
        user, _, password = map(unquote, login.rpartition(":"))
        if settings.broker_password:
            password = settings.broker_password.get_secret_value()
        files = [_file(settings, f"broker_{kind}_file") for kind in ("ca", "cert", "key")]
        return cls(
            [f"{server[1]}:{server[2] or _PORTS[scheme]}" for server in servers if server],
            settings.broker_stream,
            settings.broker_replicas,
            settings.broker_tls or any(files),
            files[0],
            files[1],
            files[2],
            settings.broker_user or user or None,
            password or None,
            _object(settings, "broker_options"),
            _file(settings, "broker_credentials_file"),
            _object(settings, "broker_stream_config"),
            _object(settings, "broker_watermarks_config"),
        )


@contextmanager
def client_for(scheme: str) -> Iterator[None]:
    """Around the import of a broker's client. The clients are extras, and slow to import."""
    try:
        yield
    except ModuleNotFoundError:
        raise Misconfigured(
            f"A {scheme}:// broker needs its client: pip install 'orderloom[{scheme}]'"
        ) from None


def _file(settings: Settings, name: str) -> str | None:
    path = getattr(settings, name)
    if path and not path.is_file():
        raise Misconfigured(f"ORDERLOOM_{name.upper()} names {path}, which is not a file")
    return str(path) if path else None


def _object(settings: Settings, name: str) -> dict[str, Any]:
    given = getattr(settings, name) or "{}"
    value = given.get_secret_value() if isinstance(given, (Secret, SecretStr)) else given
    if isinstance(value, dict):
        return value
    try:
        return TypeAdapter(dict[str, Any]).validate_json(value)
    except ValidationError:
        raise Misconfigured(f"ORDERLOOM_{name.upper()} must be a JSON object") from None
