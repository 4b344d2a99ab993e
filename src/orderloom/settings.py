"""Every setting. Each is a field here, an `ORDERLOOM_` variable and a command-line flag."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, Secret, SecretStr, TypeAdapter, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from orderloom.errors import Invalid, Misconfigured

WORKERS = ("dispatcher", "processor", "relay", "projector")
ROLES = ("web", *WORKERS)
DEFAULT_CONCURRENCY = 50

ROOTS_OLD_FOLDER = Path("/var/lib/orderloom")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ORDERLOOM_",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        frozen=True,
    )

    app: str = "orderloom.shop:app"
    """The app to load, as module:name. Also `app` under tool.orderloom in pyproject.toml."""
    database_url: SecretStr | None = None
    """A postgresql:// URL. Unset: the embedded database."""
    data_dir: Path | None = None
    """The embedded database's folder. Unset: .orderloom in the working folder."""
    read_database_url: SecretStr | None = None
    """The database that holds the views. Unset: the same database."""
    migrate_at_start: bool = True
    """Whether a start may migrate. If not, only `orderloom migrate` does."""
    broker_url: SecretStr | None = None
    """The log: postgresql://, nats:// or kafka://. Unset: a table in the same database."""
    broker_stream: str = "orderloom"
    """The NATS stream or the Kafka topic."""
    broker_user: str | None = None
    """The user name for the broker."""
    broker_password: SecretStr | None = None
    """That user's password, or a NATS token where there is no user."""
    broker_tls: bool = False
    """Whether to use TLS with the broker. Any of the three files below implies it."""
    broker_ca_file: Path | None = None
    """The certificate authority to trust for the broker. Unset: the system's."""
    broker_cert_file: Path | None = None
    """The client's certificate for the broker."""
    broker_key_file: Path | None = None
    """The key of that certificate."""
    broker_credentials_file: Path | None = None
    """A NATS .creds file to log in with."""
    broker_options: Annotated[SecretStr | Secret[dict[str, Any]] | None, NoDecode] = None
    """More options for the broker's client: a JSON object, or in Python a dict."""
    broker_replicas: int | None = Field(default=None, ge=1)
    """Copies of a new stream or topic. Unset: three, or one on a lone NATS server."""
    broker_stream_config: str | None = None
    """Settings for a new stream or topic of events, as a JSON object."""
    broker_watermarks_config: str | None = None
    """Settings for a new stream or topic of watermarks, as a JSON object."""
    registry_user: str | None = None
    """The user name for inputs' schema registries."""
    registry_password: SecretStr | None = None
    """That user's password."""
    registry_ca_file: Path | None = None
    """The certificate authority to trust for a registry at https://. Unset: the system's."""
    log_retention: float = Field(default=7 * 86400, ge=0)
    """Seconds after which the PostgreSQL log keeps only each entity's newest events."""
    service_name: str | None = None
    """What this database's relay and events are called. Unset: a name made at first use."""
    opensearch_user: str | None = None
    """The user name for OpenSearch sinks."""
    opensearch_password: SecretStr | None = None
    """That user's password."""
    opensearch_ca_file: Path | None = None
    """The certificate authority to trust for https://. Unset: the system's."""
    redis_user: str | None = None
    """The user name for Redis sinks."""
    redis_password: SecretStr | None = None
    """That user's password, or the server's where there is no user."""
    redis_ca_file: Path | None = None
    """The certificate authority to trust for rediss://. Unset: the system's."""
    external_sinks: bool = True
    """Whether to use the app's OpenSearch and Redis sinks. The test harness does not."""
    cors_origins: str = ""
    """The origins whose pages may call the query routes of views, separated by commas."""
    reconcile_interval: float = Field(default=600, ge=0)
    """Seconds between checks of each view against its sources; 0 for never."""
    export_key: SecretStr | None = None
    """A viewer's key for other services' export routes, or a JSON object of keys by source."""
    export_timeout: float = Field(default=60, gt=0)
    """Seconds of silence after which an export has failed, here or behind an export_url."""
    erase_timeout: float = Field(default=60, gt=0)
    """Seconds that a function under @app.on_erase or @app.find_by_email may take."""
    api_key: SecretStr | None = None
    """An operator's key. Unset: the first start makes one and shows it."""
    oidc_issuer: str | None = None
    """The OpenID provider's URL. With a client id, people sign in to the console there."""
    oidc_client_id: str | None = None
    """The console's client at that provider."""
    oidc_client_secret: SecretStr | None = None
    """That client's secret."""
    oidc_roles: str = ""
    """Which group has which role, as group=role,group=role or as a JSON object."""
    oidc_groups_claim: str = "groups"
    """The claim that lists a person's groups. Dots lead inside a claim."""
    oidc_audience: str | None = None
    """The API takes the provider's access tokens for this audience. Unset: none."""
    oidc_scopes: str | None = None
    """The scopes to ask for. Unset: openid profile email, and groups if it is offered."""
    oidc_redirect_url: str | None = None
    """The public URL of /console/sign-in/callback. Unset: as the request has it."""
    node_timeout: float = Field(default=10, gt=0)
    """Seconds of silence after which a node's work is taken over."""
    stall_after: float = Field(default=60, gt=0)
    """Seconds after which an order that a node has not touched is dispatched again."""
    poll_interval: float = Field(default=0.1, gt=0)
    """Seconds between looks for work when no wake-up comes."""
    pool_size: int = Field(default=10, ge=2)
    """The most connections in each of a process's pools."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """json, text, or auto for text on a terminal and JSON elsewhere."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """debug, info, warning or error."""

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """The environment's settings, with those overrides that are not None on top."""
        given = {name: value for name, value in overrides.items() if value is not None}
        for name in (name for name in cls.model_fields if name.endswith("_url")):
            # As from a missing secret. Read as unset, it would send the data somewhere else.
            variable = f"ORDERLOOM_{name.upper()}"
            url = given.get(name, os.environ.get(variable))
            if isinstance(url, str) and not url.strip():
                raise Misconfigured(f"{variable} is set, and empty. Give it a URL, or unset it.")
        try:
            return cls(**given)
        except ValidationError as error:
            causes = Invalid.from_validation(error).fields.items()
            raise Misconfigured(
                "; ".join(f"ORDERLOOM_{name.upper()}: {cause}" for name, cause in causes)
            ) from None

    @field_validator("cors_origins")
    @classmethod
    def _check_origins(cls, given: str) -> str:
        """As browsers send them: a slash at the end or a capital would match nothing."""
        origins = [each.rstrip("/").lower() for each in given.replace(",", " ").split()]
        if not all(re.fullmatch(r"\*|[a-z][\w+.-]*://[\w.:\[\]-]+", each) for each in origins):
            raise ValueError("must be origins such as https://shop.example, separated by commas")
        return ",".join(origins)

    def logs_as_text(self, *, dev: bool) -> bool:
        if self.log_format == "auto":
            return dev or sys.stderr.isatty()
        return self.log_format == "text"

    @field_validator("oidc_issuer")
    @classmethod
    def _check_issuer(cls, given: str | None) -> str | None:
        """Whoever can change its answers on their way can sign in as anybody."""
        if given and not re.match(
            r"https://|http://(localhost|127(\.\d+){3}|\[::1])(:\d+)?(/|$)", given
        ):
            raise ValueError("must start with https://, unless it is on this machine")
        return given

    @field_validator("oidc_roles")
    @classmethod
    def _check_roles(cls, given: str) -> str:
        _read_roles(given)
        return given

    @property
    def roles_by_group(self) -> dict[str, list[str]]:
        return _read_roles(self.oidc_roles)

    @property
    def embedded_folder(self) -> Path:
        if self.data_dir:
            return self.data_dir
        folder = Path(".orderloom")
        if os.geteuid() == 0 and not folder.exists() and (ROOTS_OLD_FOLDER / "postgres").exists():
            raise Misconfigured(
                f"{ROOTS_OLD_FOLDER} holds a database that Orderloom 0.1 kept for root, and each "
                f"project now has its own. If it is this project's, set ORDERLOOM_DATA_DIR="
                f"{ROOTS_OLD_FOLDER}. To start with an empty one, run `mkdir -m 700 {folder}`."
            )
        return folder


def _read_roles(text: str) -> dict[str, list[str]]:
    wrong = ValueError('must be group=role,group=role, or JSON such as {"group": ["role"]}')
    if text.lstrip().startswith("{"):
        try:
            given = TypeAdapter(dict[str, str | list[str]]).validate_json(text)
        except ValidationError:
            raise wrong from None
        return {group: [each] if isinstance(each, str) else each for group, each in given.items()}
    roles: dict[str, list[str]] = {}
    for pair in filter(str.strip, text.split(",")):
        group, _, role = map(str.strip, pair.partition("="))
        if not (group and role) or "=" in role:
            raise wrong
        roles.setdefault(group, []).append(role)
    return roles
