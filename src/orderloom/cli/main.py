"""The entry point. Each module in `commands` has a Typer named `commands`, which joins this one."""

import importlib
import io
import pkgutil
import sys

import typer

from orderloom.cli import commands
from orderloom.cli.flags import given_flags, setting_options, with_options
from orderloom.cli.output import warn
from orderloom.errors import OrderloomError


def main() -> None:
    # Users' text must print under any locale, and JSON is UTF-8. Under PYTHONUNBUFFERED, Python's
    # own stream would also lose the rest of a write that a signal has cut short.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout = open(sys.stdout.fileno(), "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
    try:
        build_cli()(prog_name="orderloom")
    except OrderloomError as error:
        warn(f"Error: {error}")
        sys.exit(1)


def build_cli() -> typer.Typer:
    # Rich's tracebacks print local variables, which hold URLs and users' data.
    cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @cli.callback()
    @with_options("flags", setting_options(shown=()), given_flags)
    def orderloom(flags: dict[str, str]) -> None:
        """Orders that finish or are undone, and views across services, on PostgreSQL."""

    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    # The other commands load the whole package, and the children of `serve` would wait for that.
    for name in ["serve"] if sys.argv[1:2] == ["serve"] else names:
        cli.add_typer(importlib.import_module(f"{commands.__name__}.{name}").commands)
    return cli
