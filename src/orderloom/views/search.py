"""Text as the words that search compares: without case, accents or punctuation."""

import re
import unicodedata
from collections.abc import Iterator

_LONGEST_WORD = 64

# Letters that Unicode does not take apart.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
# Thai, Lao, Japanese and Chinese have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,{_LONGEST_WORD}}}|[{_UNSPACED}]")


def words_of(value: object) -> list[str]:
    """The distinct words of every string and number in a JSON value, sorted."""
    text = " ".join(leaves(value))
    if not text.isascii():
        # A soft hyphen is unseen, and Unicode would make these signs letters of the word before.
        text = text.replace("\xad", "").replace("™", " ").replace("℠", " ")
        parted = unicodedata.normalize("NFKD", text)
        text = "".join(char for char in parted if not unicodedata.category(char).startswith("M"))
    return sorted(set(_WORD.findall(text.casefold().translate(_PLAIN))))


def leaves(value: object) -> Iterator[str]:
    if isinstance(value, (dict, list)):
        for child in value.values() if isinstance(value, dict) else value:
            yield from leaves(child)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
