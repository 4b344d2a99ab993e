"""A flag for each setting, on every command."""

import inspect
import os
import tomllib
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from orderloom.cli.output import warn
from orderloom.errors import Misconfigured, OrderloomError
from orderloom.settings import Settings


def with_setting_flags(
    function: Callable[..., None], own: Callable[..., Any], shown: Container[str]
) -> Callable[..., None]:
    """Give `function` a context, `own`'s parameters after its first, and a flag per setting.

    The help lists only the settings in `shown`.
    """
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("context", keyword, annotation=typer.Context)]
    for parameter in list(inspect.signature(own).parameters.values())[1:]:
        parameters.append(parameter.replace(kind=keyword))
    for name, field in Settings.model_fields.items():
        option = typer.Option(
            f"--{name.replace('_', '-')}",
            help=field.description,
            metavar="",
            hidden=name not in shown,
            rich_help_panel="Settings (also ORDERLOOM_* variables; `serve --help` has them all)",
            show_default=False if field.default is None else str(field.default),
        )
        annotation = Annotated[str | None, option]
        parameters.append(
            inspect.Parameter(f"setting_{name}", keyword, default=None, annotation=annotation)
        )
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def take_settings(context: typer.Context, arguments: dict[str, Any]) -> dict[str, str]:
    """The flags that were given before the command and after it."""
    values = {name: arguments.pop(f"setting_{name}") for name in Settings.model_fields}
    return (context.obj or {}) | {name: text for name, text in values.items() if text is not None}


def with_projects_app(flags: dict[str, str]) -> dict[str, str]:
    """Unless a flag or a variable names the app, the working folder's pyproject.toml may."""
    file = Path("pyproject.toml")
    if "app" in flags or os.environ.get("ORDERLOOM_APP") or not file.is_file():
        return flags
    try:
        table = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {}).get("orderloom", {})
    except (OSError, ValueError) as error:
        raise Misconfigured(f"Cannot read {file.resolve()}: {error}") from None
    if not isinstance(table, dict) or table.keys() - {"app"}:
        raise Misconfigured(f'[tool.orderloom] in {file.resolve()} takes only app = "module:name"')
    return flags | table


@contextmanager
def errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except OrderloomError as error:
        warn(f"Error: {error}")
        raise typer.Exit(1) from None
