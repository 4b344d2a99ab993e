"""Browsing a view's rows, with the filters and the search that its API has."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from fastapi import Request, Response

from orderloom.errors import Forbidden, Invalid
from orderloom.views.definition.columns import Column
from orderloom.views.definition.shape import Shape
from orderloom.views.reports import RowPage
from orderloom.web.access import Connected, caller_of, needs
from orderloom.web.console.rendering import render
from orderloom.web.console.routers import Console


def add_pages(console: Console) -> None:
    @console.pages.get("/views/{name}/rows")
    @needs("query", "{name}")
    async def show_rows(request: Request, runtime: Connected, name: str) -> Response:
        shape = await runtime.views.shape(name)
        # A form sends its empty fields too.
        asked = {field: value for field, value in request.query_params.items() if value.strip()}
        sight = caller_of(request).sight
        find = partial(runtime.views.reader.page, name, sight=sight)
        # A search store puts the best match first, and an index may be on a hidden field.
        ranked = "q" in asked and runtime.views.sinks.searches(name)
        if not (ranked or await runtime.views.hides(name, sight)):
            asked.setdefault("sort", _indexed_order(shape, asked))
        try:
            page, refusal = await _rows_as_meant(find, shape, asked), None
        except (Forbidden, Invalid) as error:
            page, refusal = None, str(error)
        return render(
            request,
            "rows.html",
            view=await runtime.views.status(name),
            shape=shape,
            page=page,
            refusal=refusal,
            sort=asked.get("sort", ""),
            main_filters=main_filters(shape),
        )

    @console.pages.get("/views/{name}/row")
    @needs("query", "{name}")
    async def show_row(request: Request, runtime: Connected, name: str, key: str) -> Response:
        return render(
            request,
            "row.html",
            name=name,
            answer=await runtime.views.reader.row(name, key, None, caller_of(request).sight),
            is_an_order=is_keyed_by_order(runtime.app.flows.names, await runtime.views.shape(name)),
        )


async def _rows_as_meant(
    find: Callable[[Mapping[str, str]], Awaitable[RowPage]], shape: Shape, asked: Mapping[str, str]
) -> RowPage:
    """A paste brings spaces along, but a stored text can have them too, so it is tried first."""
    meant = {field: _as_meant(shape, field, value.strip()) for field, value in asked.items()}
    texts = {column.name for column in shape.by_name.values() if column.type == "text"}
    to_the_letter = meant | {field: asked[field] for field in texts & asked.keys()}
    if to_the_letter != meant:
        with suppress(Invalid):
            if (page := await find(to_the_letter)).items:
                return page
    page = await find(meant)
    if "q" in meant and not page.items:
        # Whole words come first, since a search store ranks them and forgives their typos.
        with suppress(Forbidden, Invalid):
            return await find({"q__prefix" if name == "q" else name: meant[name] for name in meant})
    return page


def _as_meant(shape: Shape, field: str, value: str) -> str:
    """An upper bound such as `2026-01-31` or `2026-01-31 09:30` takes in that day or minute."""
    column = shape.by_name.get(field.removesuffix("__lte"))
    up_to_a_time = field.endswith("__lte") and column and column.type == "timestamptz"
    if up_to_a_time and re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", value):
        return value + "0000-00-00 23:59:59.999999"[len(value) :]
    return value


def is_keyed_by_order(flows: Iterable[str], shape: Shape) -> bool:
    of_flows = {f"{flow}.{part}" for flow in flows for part in ("Details", "Progress")}
    return any(each.join == "One" and each.source in of_flows for each in shape.parameters)


def _indexed_order(shape: Shape, asked: Mapping[str, str]) -> str:
    """The order of the index that fits the filters best, such as a customer's newest first."""
    best, longest = "key", -1
    for index in shape.indexes:
        fixed = next((n for n, name in enumerate(index) if name not in asked), len(index))
        rest = index[fixed : fixed + 1]
        if rest and fixed > longest and (fixed or rest[0].startswith("-")):
            best, longest = rest[0], fixed
    return best


def main_filters(shape: Shape) -> list[Column]:
    """The text fields that lead an index are what the view was made to be asked by."""
    leading = {index[0] for index in shape.indexes}
    return [column for column in shape.columns if column.name in leading and column.type == "text"]
