"""An operator's verbs are the same in Python, `app.sync`, HTTP and the command line."""

import inspect
from typing import get_args, get_type_hints

import pytest
import typer
from pydantic import BaseModel

import orderloom
from orderloom import App
from orderloom.blocking import BlockingApp
from orderloom.cli.main import build_cli
from orderloom.operations.client import Client
from orderloom.operations.operator import Operator
from orderloom.shop import app as shop

LOCAL = {"serve", "demo", "migrate", "check", "import", "export", "contracts", "keys", "cdc"}
"""These need the machine's files, or the database's own login."""

# `THINGS VERB` is `VERB_THING`. Those that are not, with their call and their operation:
NAMED_OTHERWISE = {
    "orders show": ("get", "get_order"),
    **{
        f"orders {verb}": (verb, f"{verb}_order")
        for verb in ("retry", "cancel", "resolve", "rerun")
    },
    "orders move": ("bulk", "start_bulk_action"),
    "flows steps": ("list_steps",) * 2,
    "orders stop-bulk": ("stop_bulk_action",) * 2,
    "schedules give-up": ("give_up_ticks",) * 2,
    "views personal-data": ("list_personal_data",) * 2,
    **{
        f"{kind}s list": ("list_subscriptions", f"list_{kind}s")
        for kind in ("reaction", "sink", "input")
    },
}


def commands():
    for name, group in typer.main.get_command(build_cli()).commands.items():
        if name not in LOCAL:
            yield from (f"{name} {verb}".strip() for verb in getattr(group, "commands", [""]))


def names_of(command):
    things, _, verb = command.replace("-", "_").partition(" ")
    name = f"{verb}_{things if verb == 'list' else things.removesuffix('s')}" if verb else things
    return NAMED_OTHERWISE.get(command, (name, name))


def calls(of):
    found = {name: each for name, each in vars(of).items() if inspect.isfunction(each)}
    return {name: each for name, each in found.items() if name[0] != "_"}


CALLS = calls(Client) | calls(Operator)
del CALLS["runtime"], CALLS["transaction"]


@pytest.fixture(scope="module")
def operations():
    """The method and the path of each, by its id."""
    return {
        operation["operationId"]: (method, path)
        for path, methods in shop.asgi().openapi()["paths"].items()
        for method, operation in methods.items()
    }


def test_every_command_is_a_call_and_a_route(operations):
    names = [names_of(command) for command in commands()]
    assert ("refill_sink", "refill_sink") in names
    assert [call for call, _ in names if call not in CALLS] == []
    assert [operation for _, operation in names if operation not in operations] == []


def test_every_verb_of_python_and_of_http_is_a_command(operations):
    of_python, of_http = map(set, zip(*map(names_of, commands()), strict=True))
    # Without an id, `orders retry` and its like are a bulk action. `erase` waits for its report.
    assert calls(Operator).keys() - of_python <= {"bulk", "get_erasure"}
    for_services = (
        "track_shipment",
        "submit",
        "send",
        "signal",
        "publish",
        "create_reader_token",
        "start_bulk",
    )
    posts = {
        name
        for name, (method, path) in operations.items()
        if method == "post" and not path.startswith(("/api/flows/checkout", "/api/shop"))
    }
    assert [name for name in posts - of_http if not name.startswith(for_services)] == []


def test_the_blocking_app_has_every_call_with_its_parameters():
    blocking = calls(BlockingApp)
    assert blocking.keys() - {"submit", "close"} == CALLS.keys()
    for name in CALLS:
        assert inspect.signature(blocking[name]) == inspect.signature(getattr(App, name))


def test_what_the_calls_return_is_exported():
    def models_in(annotation):
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            generic = annotation.__pydantic_generic_metadata__
            return {generic["origin"] or annotation, *generic["args"]}
        return {model for each in get_args(annotation) for model in models_in(each)}

    returned = {m for each in CALLS.values() for m in models_in(get_type_hints(each)["return"])}
    exported = {name: getattr(orderloom, name) for name in orderloom.__all__}
    assert {orderloom.Page, orderloom.DeadLetter} < returned
    assert [each for each in returned if exported.get(each.__name__) is not each] == []
