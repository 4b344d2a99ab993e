"""`orderloom serve`. It checks its flags, takes the port, and then becomes the parent process."""

import importlib.util
import ipaddress
import json
import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from orderloom.cli.flags import given_flags, setting_options, with_options, with_projects_app
from orderloom.cli.output import say
from orderloom.cli.serving.plan import PLAN_VARIABLE, Duties, Plan
from orderloom.settings import DEFAULT_CONCURRENCY, ROLES, Settings
from orderloom.web.listening import listen, url_of

commands = typer.Typer()

# What follows the log has processes of its own, so that it can stop no order and no HTTP answer.
_KINDS = (("web", "dispatcher", "processor"), ("relay", "projector"))


@commands.command()
@with_options("flags", setting_options(shown=Settings.model_fields), given_flags)
def serve(
    flags: dict[str, str],
    only: Annotated[
        str | None,
        typer.Option(metavar="ROLES", envvar="ORDERLOOM_ONLY", help=f"Some of {','.join(ROLES)}."),
    ] = None,
    processes: Annotated[
        int,
        typer.Option(
            min=1, max=256, envvar="ORDERLOOM_PROCESSES", help="How many children of each kind."
        ),
    ] = 1,
    host: Annotated[
        str, typer.Option(envvar="ORDERLOOM_LISTEN_HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            envvar="ORDERLOOM_LISTEN_PORT",
            help="8000; without the web role, none unless it is given.",
        ),
    ] = None,
    node: Annotated[
        str | None, typer.Option(envvar="ORDERLOOM_NODE", help="This node's name, for people.")
    ] = None,
    concurrency: Annotated[
        int,
        typer.Option(
            min=1, max=10_000, envvar="ORDERLOOM_CONCURRENCY", help="Orders at once, per child."
        ),
    ] = DEFAULT_CONCURRENCY,
    dev: Annotated[
        bool, typer.Option("--dev", help="Reload when the code changes, and log whole tracebacks.")
    ] = False,
    reload: Annotated[bool, typer.Option(help="With --dev: whether to reload.")] = True,
) -> None:
    """Run the web server and the workers, or only some roles."""
    flags, roles = with_projects_app(flags), _parse_roles(only)
    settings = Settings.load(**flags)
    if dev and processes > 1:
        raise typer.BadParameter("--dev runs one process", param_hint="--processes")
    listener = None
    if "web" in roles or port is not None:
        listener = listen(host, 8000 if port is None else port)
        listener.set_inheritable(True)
    url = url_of(listener) if listener else None
    whole = Duties(
        roles=roles,
        flags=flags,
        node=node,
        concurrency=concurrency,
        dev=dev,
        deployed=bool(only) or not _is_loopback(host),
        listener=listener.detach() if listener else None,
    )
    if dev and not reload:
        _serve_in_this_process(whole, url)
        return
    _become_parent(
        Plan(
            kinds=[[part] * processes for part in ([whole] if dev else _divide(whole))],
            url=url,
            watched=[str(folder) for folder in _folders_of(settings.app)] if dev else [],
            logs_as_text=settings.logs_as_text(dev=dev),
        )
    )


def _divide(whole: Duties) -> list[Duties]:
    """An assignment for each kind of child that has a role. The first answers on the port."""
    parts: list[Duties] = []
    for kind in _KINDS:
        if roles := [role for role in kind if role in whole["roles"]]:
            parts.append(
                {**whole, "roles": roles, "listener": None if parts else whole["listener"]}
            )
    return parts


def _become_parent(plan: Plan) -> NoReturn:
    """A fresh interpreter in this same process, without what reading the flags has loaded."""
    # The arguments are passed on only for people who list the processes.
    command = [sys.executable, "-P", "-m", "orderloom.cli.serving.parent", *sys.argv[1:]]
    os.execve(sys.executable, command, os.environ | {PLAN_VARIABLE: json.dumps(plan)})


def _serve_in_this_process(assignment: Duties, url: str | None) -> None:
    """For a debugger, which follows no child."""
    import uvloop

    from orderloom.cli.command import run_command, stop_on_signal
    from orderloom.cli.serving.child import run_roles
    from orderloom.cluster.nodes import Node

    def announce(_: object, node: Node, database: str) -> None:
        say(f"Database: {database}")
        if url:
            say(f"Listening on {url}")
        say(f"Node {node.name} is running: {', '.join(node.roles)}")

    flags = assignment["flags"]
    uvloop.run(run_command(flags, lambda: run_roles(assignment, stop_on_signal(), announce)))


def _folders_of(app: str) -> list[Path]:
    """The working folder, and the app's package or module if that is somewhere else."""
    top = app.partition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    paths = [Path(place).resolve() for place in places if place and Path(place).exists()]
    return [Path.cwd(), *(path for path in paths if not path.is_relative_to(Path.cwd()))]


def _parse_roles(only: str | None) -> list[str]:
    wanted = set(ROLES) if only is None else {role.strip() for role in only.split(",")}
    if unknown := wanted - set(ROLES):
        raise typer.BadParameter(
            f"{min(unknown)!r} is not one of {', '.join(ROLES)}", param_hint="--only"
        )
    return [role for role in ROLES if role in wanted]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
