"""Reading a database's URL, as psql or SQLAlchemy would write it, for asyncpg.

asyncpg sends every parameter that it does not know to the server as a setting, and ignores what
it does not know in the environment and in a service file.
"""

import configparser
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from orderloom.errors import Misconfigured

_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<login>[^/]*)@)?(?P<hosts>[^/?]*)"
    r"(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
)
_HOST = re.compile(r"(?P<host>/.*?|\[[^\]]*\]|[^:]*|.*:.*:.*)(?::(?P<port>\d{0,5}))?")

_NUMBERS = {
    "connect_timeout": 5,
    "keepalives": 1,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 0,
}
_OTHER_NAMES = {"ssl": "sslmode", "database": "dbname", "timeout": "connect_timeout"}
_WITHOUT_EFFECT = (
    "async_fallback",
    "client_encoding",
    "fallback_application_name",
    "gssdelegation",
    "load_balance_hosts",
    "prepared_statement_cache_size",
    "sslcompression",
    "sslsni",
    "statement_cache_size",
)
# Protections that asyncpg cannot give, each with the values that do not ask for it.
_DEMANDS = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "requiressl": ("0",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
    "replication": ("0", "false", "no", "off"),
}


@dataclass(frozen=True)
class Address:
    urls: list[str]
    """One for each host, in a form that asyncpg takes."""
    place: str
    """For messages. It holds no secret."""
    numbers: dict[str, int]
    """The timeouts and keepalives, under libpq's names."""
    may_be_read_only: bool


def is_database_url(url: str) -> bool:
    return _URL.fullmatch(url.strip()) is not None


def parameters_of(url: str) -> dict[str, str]:
    """Where the database is and who logs in, under libpq's names, for another client library."""
    given = _parameters(url)
    if with_port := re.fullmatch(r"([^/,:]*):(\d+)", given.get("host", "")):
        given["host"], given["port"] = with_port.groups()
    names = ("host", "port", "dbname", "user", "password")
    return {name: given[name] for name in names if name in given}


def name_of(url: str) -> str:
    """For people. It holds no secret."""
    return f"{_parameters(url).get('dbname', 'the default one')} at {read_address(url).place}"


def with_database(url: str, name: str) -> str:
    """The URL of another database on the same server."""
    parts = _URL.fullmatch(url.strip())
    if not parts:
        raise _malformed()
    # A name in the query would win over the one in the path.
    pairs = parse_qsl(parts["query"] or "")
    kept = [(key, value) for key, value in pairs if _OTHER_NAMES.get(key, key) != "dbname"]
    return f"{parts.string[: parts.end('hosts')]}/{name}?{urlencode(kept, quote_via=quote)}"


def read_address(url: str) -> Address:
    given = _parameters(url)
    inherited = _inherited(given.get("service") or os.environ.get("PGSERVICE"))
    for name, harmless in _DEMANDS.items():
        value = given.pop(name, inherited.get(name))
        if value and value not in harmless:
            raise Misconfigured(
                f"The database connection asks for {name}={value}, which the driver cannot do. "
                "Remove it from the URL, the PG variables or the service file. To be sure of the "
                "server, use sslmode=verify-full with sslrootcert=system or a file."
            )
    for name in _WITHOUT_EFFECT:
        given.pop(name, None)
    _settle_tls(given, inherited)
    numbers = {name: _number(name, given.pop(name, "")) for name in _NUMBERS}
    wanted = given.pop("target_session_attrs", "read-write")
    may_be_read_only = wanted in ("read-only", "standby", "prefer-standby")
    if may_be_read_only:
        given["target_session_attrs"] = wanted
    given.setdefault("application_name", "orderloom")

    hosts = _hosts(given)
    if not hosts:
        # The environment names the hosts, so asyncpg has to choose among them.
        given.setdefault("target_session_attrs", "read-write")
    # asyncpg must choose here too: only it knows how to prefer a standby.
    groups = [",".join(hosts)] if may_be_read_only or not hosts else hosts
    query = urlencode(given, quote_via=quote)
    return Address(
        [f"postgresql://{group}?{query}" for group in groups],
        unquote(", ".join(hosts)) or "its socket",
        numbers,
        may_be_read_only,
    )


def _parameters(url: str) -> dict[str, str]:
    parts = _URL.fullmatch(url.strip())
    if not parts:
        raise _malformed()
    user, _, password = (parts["login"] or "").partition(":")
    found = {"user": user, "password": password, "host": parts["hosts"], "dbname": parts["dbname"]}
    given = {name: unquote(value) for name, value in found.items() if value}
    pairs = parse_qsl(parts["query"] or "")
    given |= {_OTHER_NAMES.get(name, name): value for name, value in pairs}
    # SQLAlchemy repeats the parameter for each host.
    if hosts := [value for name, value in pairs if name == "host"]:
        given["host"] = ",".join(hosts)
        if port := re.fullmatch(r"[^,]*:(\d+)", parts["hosts"]):
            given.setdefault("port", port[1])
    if modes := {value for name, value in pairs if name in ("ssl", "sslmode")}:
        modes = {{"true": "require", "false": "disable"}.get(mode.lower(), mode) for mode in modes}
        if len(modes) > 1:
            raise Misconfigured("The database URL gives ssl or sslmode twice. Keep one.")
        given["sslmode"] = modes.pop()
    return given


def _inherited(service: str | None) -> dict[str, str]:
    """What psql would take from the environment and the service file where the URL is silent."""
    names = (*_DEMANDS, "sslmode", "sslrootcert")
    found = {name: os.environ.get(f"PG{name.replace('_', '').upper()}", "") for name in names}
    if service:
        services = configparser.ConfigParser(interpolation=None)
        services.read(os.environ.get("PGSERVICEFILE") or Path.home() / ".pg_service.conf")
        if service not in services:
            raise Misconfigured(f"The database's service={service} is not in the service file")
        found |= services[service]
    return found


def _settle_tls(given: dict[str, str], inherited: dict[str, str]) -> None:
    if given.get("sslrootcert", inherited["sslrootcert"]) == "system":
        if given.setdefault("sslmode", inherited["sslmode"] or "verify-full") != "verify-full":
            raise Misconfigured("The database's sslrootcert=system needs sslmode=verify-full")
        given["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        if name in given and not os.access(given[name], os.R_OK):
            raise Misconfigured(f"The database URL's {name}, {given[name]}, is no readable file")


def _number(name: str, value: str) -> int:
    if value and not re.fullmatch("[0-9]{1,9}", value):
        raise Misconfigured(f"The database URL's {name} must be a whole number")
    # To libpq a zero means the system's default, which is hours or for ever.
    return 0 if (name, value) == ("keepalives", "0") else int(value or 0) or _NUMBERS[name]


def _hosts(given: dict[str, str]) -> list[str]:
    """Take the hosts out of `given`, each as `host:port`."""
    if "hostaddr" in given:
        if "host" in given:
            raise Misconfigured("The database URL has both a host and hostaddr. Keep one.")
        given["host"] = given.pop("hostaddr")
    if "host" not in given:
        return []
    names, ports = given.pop("host").split(","), given.pop("port", "").split(",")
    if len(ports) not in (1, len(names)):
        raise Misconfigured("The database URL must have one port, or one for each host")
    hosts = []
    for name, port in zip(names, ports * len(names), strict=False):
        parts = _HOST.fullmatch(name)
        if not parts:
            raise _malformed()
        host, port = parts["host"].strip("[]"), parts["port"] or port
        if port and not (port.isdecimal() and int(port) < 65536):
            raise Misconfigured("The database URL's port must be a number up to 65535")
        is_ipv6 = ":" in host and not host.startswith("/")
        host = f"[{host}]" if is_ipv6 else quote(host or "localhost", safe="")
        hosts.append(f"{host}:{port}" if port else host)
    return hosts


def _malformed() -> Misconfigured:
    return Misconfigured(
        "The database URL must look like postgresql://user:password@host:5432/name"
    )
