"""Options that many commands share, and among them a flag for each setting."""

import inspect
import os
import tomllib
from collections.abc import Callable, Container, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from orderloom.errors import Misconfigured
from orderloom.settings import Settings

Function = Callable[..., Any]


def with_options(
    parameter: str, options: Mapping[str, Any], combine: Function
) -> Callable[[Function], Function]:
    """Typer sees `options`, by name and annotation, in place of one parameter of a command.

    For that parameter, the command gets what `combine` makes of their values.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def run(**arguments: Any) -> Any:
            values = {name: arguments.pop(name) for name in options}
            return function(**arguments, **{parameter: combine(**values)})

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = inspect.signature(function).parameters.values()
        seen = [each.replace(kind=keyword) for each in own if each.name != parameter]
        for name, annotation in options.items():
            seen.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
        run.__signature__ = inspect.Signature(seen)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in seen}
        return run

    return decorate


def setting_options(shown: Container[str]) -> dict[str, Any]:
    """The options that `given_flags` takes. The help lists only the settings in `shown`."""
    options: dict[str, Any] = {"context": typer.Context}
    for name, field in Settings.model_fields.items():
        option = typer.Option(
            f"--{name.replace('_', '-')}",
            help=field.description,
            metavar="",
            hidden=name not in shown,
            rich_help_panel="Settings (also ORDERLOOM_* variables; `serve --help` has them all)",
            show_default=False if field.default is None else str(field.default),
        )
        options[name] = Annotated[str | None, option]
    return options


def given_flags(context: typer.Context, **settings: str | None) -> dict[str, str]:
    """Those that were given before the command and after it. The context carries the first."""
    flags: dict[str, str] = context.ensure_object(dict)
    flags.update({name: text for name, text in settings.items() if text is not None})
    return flags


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
