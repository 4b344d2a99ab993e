"""What a search shows of a row: the lines that match, and what tells it from the others."""

import re
from dataclasses import dataclass

from orderloom.codec.leaves import leaves
from orderloom.views.definition.shape import Shape
from orderloom.views.definition.words import words_of
from orderloom.views.query.records import Row
from orderloom.web.console.rows import main_filters

_LINES_SHOWN = 2
_LONGEST_LINE = 80


@dataclass(frozen=True)
class Excerpt:
    """A line of a view's row, in pieces that each say whether they matched."""

    field: str
    pieces: list[tuple[str, bool]]

    @property
    def matched(self) -> bool:
        return any(matched for _, matched in self.pieces)


def excerpts_of(shape: Shape, row: Row, text: str) -> list[Excerpt]:
    words, shown = set(words_of(text)), dict[str, Excerpt]()
    for name in (*shape.search, *(column.name for column in main_filters(shape))):
        lines = [line for leaf in leaves(row.get(name)) for line in leaf.splitlines() if line]
        hits = {line: len(words.intersection(words_of(line))) for line in lines}
        best = sorted(filter(hits.get, lines), key=lambda line: (-hits[line], len(line)))
        if best and hits[best[0]] == len(words):
            best = [line for line in best if hits[line] == len(words)]
        # Of a long field, such as the list of products, only what matched is worth its room.
        for line in best[:_LINES_SHOWN] or (lines if len(lines) == 1 else ()):
            shown.setdefault(line, Excerpt(name, _pieces(line, words)))
    return sorted(shown.values(), key=lambda excerpt: not excerpt.matched)


def _pieces(line: str, words: set[str]) -> list[tuple[str, bool]]:
    def matches(piece: str) -> bool:
        return not words.isdisjoint(words_of(piece))

    first = next((each.start() for each in re.finditer(r"\S+", line) if matches(each[0])), 0)
    start = max(first - _LONGEST_LINE // 2, 0) if len(line) > _LONGEST_LINE else 0
    end = start + _LONGEST_LINE
    part = f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
    return [(piece, matches(piece)) for piece in re.split(r"(\s+)", part)]
