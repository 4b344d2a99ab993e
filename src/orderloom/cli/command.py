"""What every command shares: the app, its connection, its report, and the way to stop."""

import asyncio
import gc
import getpass
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Annotated, Any, TypeVar

import asyncpg
import typer
import uvloop

from orderloom.app import App
from orderloom.cli.apps import is_the_shops, load_app
from orderloom.cli.flags import (
    Function,
    given_flags,
    setting_options,
    with_options,
    with_projects_app,
)
from orderloom.cli.output import Part, print_json, say, table_of, warn
from orderloom.errors import Misconfigured, OrderloomError
from orderloom.runtime import Runtime
from orderloom.settings import Settings
from orderloom.telemetry.logs import configure_logs

T = TypeVar("T")

_NAME_YOUR_APP = (
    "Name yours with --app module:name, ORDERLOOM_APP, or `app` under [tool.orderloom] in "
    "pyproject.toml."
)

_SETTINGS = setting_options(shown=("app", "database_url", "data_dir"))
_JSON = {"as_json": Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]}

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count them.")]
Cursor = Annotated[str | None, typer.Option(help="Where the last page ended.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="As the command `list` shows it.")]


@dataclass(frozen=True)
class Invocation:
    """The first argument of every command."""

    flags: dict[str, str]
    as_json: bool = False

    @cached_property
    def app(self) -> App:
        return load_app(Settings.load(**self.flags).app)

    @property
    def named_app(self) -> App:
        """For a command that judges the code, and must not judge the built-in shop's instead."""
        if "app" not in Settings.load(**self.flags).model_fields_set:
            raise Misconfigured(f"No app is named. {_NAME_YOUR_APP}")
        return self.app

    @cached_property
    def settings(self) -> Settings:
        return self.app.load_settings(**self.flags)

    @property
    def actor(self) -> str:
        """How the audit trail names whoever ran the command."""
        try:
            return f"{getpass.getuser()} (command line)"
        except (KeyError, OSError):
            return "command line"

    @asynccontextmanager
    async def connect(self, *, needs_app: bool = False, **settings: Any) -> AsyncIterator[Runtime]:
        """With no app named, a database that is not the shop's gets an app with nothing in it.

        A command that would do wrong without its app's code says `needs_app`, and is refused.
        """
        async with AsyncExitStack() as stack:
            given = Settings.load(**self.flags)
            if "app" not in given.model_fields_set and not await is_the_shops(given, stack):
                if needs_app:
                    raise Misconfigured(
                        "No app is named, and this is not the built-in shop's database. "
                        f"{_NAME_YOUR_APP} To set the shop up here, name it: --app {given.app}"
                    )
                vars(self)["app"] = App()
            yield await stack.enter_async_context(self.app.connect(**self.flags | settings))

    def report(self, value: object, *text: Part, warnings: Iterable[str] = ()) -> None:
        """Say what was found or done, or with `--json` print `value` and nothing else."""
        if self.as_json:
            print_json(value)
            return
        for part in text:
            say(part)
        for warning in warnings:
            warn(warning)

    def report_list(
        self,
        items: Sequence[T],
        row: Callable[[T], Mapping[str, object]],
        *,
        empty: str,
        warnings: Iterable[str] = (),
    ) -> None:
        listing = table_of([row(item) for item in items], empty=empty)
        self.report({"items": items}, listing, warnings=warnings)


class Commands(typer.Typer):
    """A group of commands. Without a name, they stand directly under `orderloom`."""

    def __init__(self, name: str | None = None, help: str | None = None) -> None:
        super().__init__(name=name, help=help, no_args_is_help=True)

    def add(
        self, name: str | None = None, *, help: str | None = None, reports: bool = True
    ) -> Callable[[Function], None]:
        """Register `async def name(call: Invocation, ...)`. One that reports takes `--json`."""

        def register(function: Function) -> None:
            @self.command(name, help=help)
            @with_options("call", _JSON | _SETTINGS if reports else _SETTINGS, _invocation)
            @wraps(function)
            def run(call: Invocation, **arguments: Any) -> None:
                uvloop.run(run_command(call.flags, lambda: function(call=call, **arguments)))

        return register


def _invocation(as_json: bool = False, **options: Any) -> Invocation:
    return Invocation(with_projects_app(given_flags(**options)), bool(as_json))


async def run_command(flags: dict[str, str], work: Callable[[], Awaitable[None]]) -> None:
    # Batches keep many objects alive and make no cycles, so a collection would only cost time.
    gc.set_threshold(100_000)
    configure_logs(Settings.load(**flags))
    try:
        await work()
    except asyncpg.PostgresError as error:
        raise OrderloomError(f"the database refused: {error.args[0]}") from None


def stop_on_signal() -> asyncio.Event:
    """Set by the first SIGTERM or Ctrl-C. The second ends the process at once."""
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
    return stop
