"""A search as OpenSearch takes it. A user's words are only ever the values of term queries."""

from collections.abc import Mapping
from itertools import starmap
from typing import Any

from pydantic_core import to_jsonable_python

from orderloom.views.definition.shape import Shape
from orderloom.views.query.filters import Filter, Query, newest_first
from orderloom.views.query.search import Search
from orderloom.views.sinks.mappings import LONGEST_KEYWORD, WORDS, field_kinds

_Clause = dict[str, Any]

_ORDERED = ("bigint", "date", "timestamptz")


def search_body(
    shape: Shape, indexed: Mapping[str, str], query: Query, search: Search
) -> dict[str, Any] | None:
    """`indexed` has the index's `field_kinds`: just after a promotion they are not yet the view's.

    A score counts the words that match exactly. It owes nothing to the other rows, so it stays the
    same from page to page, and tells a reader nothing about them.

    None if the index cannot keep a reader to their own rows, since a cursor may name any match.
    """
    shared = {name for name, kind in field_kinds(shape).items() if indexed.get(name) == kind}
    if any(each.is_owner and each.column.name not in shared for each in query.filters):
        return None
    filters = [_filter(shape, each) for each in query.filters if each.column.name in shared]
    # Each word once, because OpenSearch refuses a search of over 1,024 clauses.
    wanted = dict.fromkeys((term.text, each.typos) for each in search.typed for term in each.terms)
    leading = dict.fromkeys(each.terms[0].text for each in search.typed)
    exact = [_points(_match(word, 0), 2) for word in leading]
    words = " ".join(each.exact.strip() for each in search.typed)
    texts = [name for name in shape.search if name in shared and shape.by_name[name].type == "text"]
    if texts and len(search.typed) > 1:
        together = {"multi_match": {"query": words, "type": "phrase", "fields": texts}}
        exact.append(_points(together, 1))
    newest = newest_first(shape)
    usable = newest and newest.column.name in shared and newest.column.type in _ORDERED
    by_time = newest.column.name if newest and usable else "_unmapped"
    return {
        "query": {
            "bool": {
                "filter": [*starmap(_match, wanted), *filter(None, filters)],
                "should": exact,
            }
        },
        "sort": [
            {"_score": "desc"},
            {by_time: {"order": "desc", "missing": 0, "unmapped_type": "long"}},
            {"key": "asc"},
        ],
        "size": query.limit,
        "_source": False,
        "track_total_hits": False,
        **({"search_after": list(query.after_rank)} if query.after_rank else {}),
    }


def _match(word: str, typos: int) -> _Clause:
    if not typos:
        return {"term": {WORDS: word}}
    return {"fuzzy": {WORDS: {"value": word, "fuzziness": typos, "rewrite": "constant_score"}}}


def _points(clause: _Clause, points: int) -> _Clause:
    return {"constant_score": {"filter": clause, "boost": points}}


def _filter(shape: Shape, each: Filter) -> _Clause | None:
    """It may let more rows through, but never fewer: PostgreSQL applies every filter again."""
    name, column_type, value = each.column.name, each.column.type, to_jsonable_python(each.value)
    if each.operator in ("eq", "in") and column_type in ("text", "bigint", "boolean"):
        values = value if each.operator == "in" else [value]
        if all(len(str(one)) <= LONGEST_KEYWORD for one in values):
            searched = column_type == "text" and name in shape.search
            return {"terms": {f"{name}.keyword" if searched else name: values}}
    elif each.operator in ("lt", "lte", "gt", "gte") and column_type in _ORDERED:
        return {"range": {name: {each.operator[:2] + "e": value}}}
    return None
