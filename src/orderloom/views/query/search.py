"""What a search asks for: words to look up in the index, and a closer look where that is needed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from orderloom.codec.leaves import leaves
from orderloom.views.definition.words import exact_words, index_words

MAX_WORDS, MAX_LENGTH = 32, 2000


class SearchTerm(NamedTuple):
    """A word that the index must have for the row."""

    text: str
    prefix: bool

    @property
    def last(self) -> str:
        """The words that fit lie from `text` to this."""
        return self.text + "\U0010ffff" if self.prefix else self.text

    def covers(self, word: str) -> bool:
        return self.text <= word <= self.last


@dataclass(frozen=True)
class Typed:
    """What stood between two spaces. Punctuation parts it into pieces, as in a.b@example.com."""

    terms: tuple[SearchTerm, ...]
    exact: str
    """Its pieces, each after a space. One more space ends it, unless it is a prefix."""

    @property
    def settled_by_index(self) -> bool:
        """The index knows neither the order of a row's words nor their marks."""
        return self.exact.isascii() and len(self.terms) == 1

    @property
    def typos(self) -> int:
        """How many a search store may forgive. A number or a code is meant as it is typed."""
        word = self.terms[0].text
        if len(self.terms) > 1 or not word.isalpha() or len(word) < 4:
            return 0
        return 1 if len(word) < 8 else 2


@dataclass(frozen=True)
class Search:
    typed: tuple[Typed, ...] = ()
    by_prefix: bool = False
    leading: SearchTerm | None = None
    """The term that the rows are found by, which should be the rarest."""
    common: bool = False
    """Whether even that one has many rows."""
    within: tuple[str, ...] | None = None
    """The only fields that count, where the index has the words of others too."""

    def and_for(self, text: str, *, prefix: bool) -> "Search":
        if len(text) > MAX_LENGTH:
            raise ValueError(f"has more than {MAX_LENGTH} characters")
        typed = filter(None, (_read(each, prefix) for each in text.split()))
        search = Search(tuple(dict.fromkeys([*self.typed, *typed])), self.by_prefix or prefix)
        if len({term for each in search.typed for term in each.terms}) > MAX_WORDS:
            raise ValueError(f"has more than {MAX_WORDS} words")
        return search

    @property
    def terms(self) -> list[SearchTerm]:
        """Without a prefix that another term implies, so that no word fits two of them."""
        terms = dict.fromkeys(term for each in self.typed for term in each.terms)
        return [
            term
            for term in terms
            if not (term.prefix and any(term.covers(t.text) for t in terms if t != term))
        ]

    def to_check(self, *, forgiving: bool = False) -> list[str]:
        """What `has_all` must find in a row that the index has given."""
        return [
            each.exact
            for each in self.typed
            if self.within or not (each.settled_by_index or (forgiving and each.typos))
        ]


def has_all(searched: Iterable[object], wanted: list[str]) -> bool:
    """Whether the pieces of each typed word stand together and in order, within one value."""
    text = "\n".join(f" {' '.join(exact_words(leaf))} " for leaf in leaves(list(searched)))
    return all(each in text for each in wanted)


def _read(text: str, prefix: bool) -> Typed | None:
    if not (words := index_words(text)):
        return None
    terms = (*(SearchTerm(word, False) for word in words[:-1]), SearchTerm(words[-1], prefix))
    return Typed(terms, f" {' '.join(exact_words(text))}" + ("" if prefix else " "))
