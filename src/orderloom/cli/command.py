"""What every command shares: the app, its connection, and the way to stop."""

import asyncio
import gc
import getpass
import importlib
import signal
import sys
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any

import asyncpg
import typer
import uvloop

from orderloom.app import App
from orderloom.cli.flags import errors_in_one_line, take_settings, with_setting_flags
from orderloom.errors import Misconfigured, OrderloomError
from orderloom.runtime import Runtime
from orderloom.settings import Settings
from orderloom.telemetry.logs import configure_logs

_COMMON_SETTINGS = ("app", "database_url", "data_dir")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count them.")]
Cursor = Annotated[str | None, typer.Option(help="Where the last page ended.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="As the command `list` shows it.")]


@dataclass(frozen=True)
class Invocation:
    """The first argument of every command."""

    flags: dict[str, str]

    @cached_property
    def app(self) -> App:
        return _load_app(Settings.load(**self.flags).app)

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

    def connect(self, **settings: Any) -> AbstractAsyncContextManager[Runtime]:
        return self.app.connect(**self.flags | settings)


def command(function: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Make `async def name(call: Invocation, ...)` a function that Typer can register."""

    @wraps(function)
    def run(context: typer.Context, **arguments: Any) -> None:
        call = Invocation(take_settings(context, arguments))
        with errors_in_one_line():
            uvloop.run(run_command(call.flags, lambda: function(call, **arguments)))

    return with_setting_flags(run, function, _COMMON_SETTINGS)


async def run_command(flags: dict[str, str], work: Callable[[], Awaitable[None]]) -> None:
    # Batches make many short-lived objects, which the default would collect in mid-batch.
    gc.set_threshold(20_000)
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


def _load_app(spec: str) -> App:
    module_name, _, attribute = spec.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), attribute)):
        raise Misconfigured(f"The app must be named as module:name, such as shop:app, not {spec!r}")
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except OrderloomError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if place.filename.startswith("<") else f" ({place.filename}:{place.lineno})"
        raise Misconfigured(
            f"Cannot load the app {spec}: {type(error).__name__}: {error}{where}"
        ) from error
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        apps = [name for name, value in vars(module).items() if isinstance(value, App)]
        hint = f" Did you mean {module_name}:{apps[0]}?" if apps else ""
        raise Misconfigured(f"The module {module_name} has no App named {attribute}.{hint}")
    return app
