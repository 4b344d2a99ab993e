"""The entry point. Each module in `commands` has a Typer named `commands`, which joins this one."""

import importlib
import io
import pkgutil
import sys
from typing import Any

import typer

from orderloom.cli import commands
from orderloom.cli.flags import take_settings, with_setting_flags


def main() -> None:
    # Users' text must print under any locale, and JSON is UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    build_cli()(prog_name="orderloom")


def build_cli() -> typer.Typer:
    # Rich's tracebacks print local variables, which hold URLs and users' data.
    cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    def orderloom(context: typer.Context, **arguments: Any) -> None:
        """Orders that finish or are undone, and views across services, on PostgreSQL."""
        context.obj = take_settings(context, arguments)

    cli.callback()(with_setting_flags(orderloom, lambda: None, shown=()))
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    # The other commands load the whole package, and the children of `serve` would wait for that.
    for name in ["serve"] if sys.argv[1:2] == ["serve"] else names:
        cli.add_typer(importlib.import_module(f"{commands.__name__}.{name}").commands)
    return cli
