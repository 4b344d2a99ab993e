"""Text as the words that search compares: without case, accents or punctuation."""

import re
import unicodedata
from functools import cache
from itertools import filterfalse

from orderloom.codec.leaves import leaves

_LONGEST_WORD = 64

# Letters that Unicode does not take apart.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
# Thai, Lao, Japanese and Chinese have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# In the scripts of India and Sri Lanka a mark is a vowel, not an accent.
_VOWEL_SIGNS = "".join(
    char for char in map(chr, range(0x900, 0xE00)) if unicodedata.category(char).startswith("M")
)
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}]){{1,{_LONGEST_WORD}}}|[{_UNSPACED}]")
_ASCII_WORD = re.compile(rf"[a-z0-9]{{1,{_LONGEST_WORD}}}")
# Marks that people leave out when they type. The short i and u of Cyrillic, and yi, are letters.
_ACCENTS = re.compile(
    "(?<![иИуУ])\u0306|(?<![іІ])\u0308|(?![\u0306\u0308])"
    "[\u0300-\u036f\u0483-\u0489\u0591-\u07ff\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff"
    "\ufe00-\ufe2f\U000e0100-\U000e01ef]"
)


def words_of(value: object) -> list[str]:
    """The distinct index words of every string and number in a JSON value, sorted."""
    texts = [" ".join(leaves(value))]
    if not texts[0].isascii():
        # Text beyond ASCII takes ten times as long, and is often only a word or two.
        pieces = texts[0].split()
        texts = [" ".join(pick(str.isascii, pieces)) for pick in (filter, filterfalse)]
    return sorted(set().union(*map(index_words, texts)))


def index_words(text: str) -> list[str]:
    """As the index holds them, in order. They lack nearly all marks, so some words fall together.

    Every release must make the same ones, because each finds rows that another has written.
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    text = "".join(char for char in _parted(text) if not _is_mark(char) or char in _VOWEL_SIGNS)
    return _WORD.findall(text.casefold().translate(_PLAIN))


def exact_words(text: str) -> list[str]:
    """The same words, whole, and with the marks that make one word another: バ is not パ."""
    if not text.isascii():
        text = _ACCENTS.sub(lambda found: "" if _is_mark(found[0]) else found[0], _parted(text))
        text = unicodedata.normalize("NFC", text)
    return _exact_word().findall(text.casefold().translate(_PLAIN))


def _parted(text: str) -> str:
    # A soft hyphen is unseen, and Unicode would make these signs letters of the word before.
    text = text.replace("\xad", "").replace("™", " ").replace("℠", " ")
    return unicodedata.normalize("NFKD", text)


def _is_mark(char: str) -> bool:
    return unicodedata.category(char).startswith("M")


@cache
def _exact_word() -> re.Pattern[str]:
    marks = "".join(filter(_is_mark, map(chr, range(0x300, 0x20000))))
    letter = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*)*|[{_UNSPACED}][{marks}]*")
