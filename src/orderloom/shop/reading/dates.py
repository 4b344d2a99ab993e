"""Dates as people write them.

That is ISO 8601, numbers in any order, month names in common European languages, spreadsheet day
numbers and Unix times. `01.02.2024` has its day first. A time without an offset is in the import's
zone, and is refused in the hour that repeats when summer time ends.
"""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import NamedTuple

from orderloom import Invalid
from orderloom.shop.reading.conventions import Convention

_ORDERS = ("dmy", "mdy", "ymd")
_CLOCK = re.compile(
    r"(?:(?P<early_half>上午|下午|午前|午後|오전|오후) ?|(?<=\d)t|(?<![\d:]))"
    r"(?P<hour>\d\d?)(?::|(?<=\s\d)[.h]|(?<=\s\d\d)[.h])(?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?![\d.])"
    r" ?(?:(?P<half>[ap])\.? ?m\b\.?|uhr\b)?"
    r" ?(?P<zone>[a-z]{1,5}(?![a-z]))? ?(?P<offset>[+-]\d\d?(?::?\d\d)?)?"
)
_AFTERNOON = ("p", "下午", "午後", "오후")
_LANGUAGES = ("en", "en_GB", "de", "fr", "es", "it", "nl", "pt", "sv", "da", "nb", "fi", "pl", "tr")
_FILLERS = {"st", "nd", "rd", "th", "er", "of", "at", "de", "um", "à", "kl", "г", *"年月日년월일"}
_SPREADSHEET_DAY = re.compile(r"[2-6]\d{4}(?:[.,]\d+)?")
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_UNIX_TIME = re.compile(r"1\d{9}(\d{3})?")
_LONGEST = 80


class WrittenDate(NamedTuple):
    readings: dict[str, datetime]
    """The moment under each order of day, month and year that can read the text."""
    zone: str = ""
    """An abbreviation such as CET, which only the user's time zone can explain."""
    dotted: bool = False


class Dates(Convention):
    def __init__(self, order: str | None, zone: tzinfo, usual: str | None = None) -> None:
        """`order` is the user's word, and `usual` that of the program which wrote the file."""
        super().__init__([order] if order else _ORDERS, lambda text: _written(text).readings)
        self._usual = usual
        self._zone = zone
        self._all_dotted = True
        self.are_stated = False

    def observe(self, text: str, line: int) -> None:
        super().observe(text, line)
        readings, _, dotted = _written(text)
        self._all_dotted &= dotted or len(set(readings.values())) <= 1
        self.are_stated = True

    def settle(self) -> None:
        if self.contradiction:
            raise Invalid(
                f"The dates {self.contradiction} have day and month in different orders. Pass "
                "--date-order dmy, mdy or ymd; orders whose dates do not fit are then refused."
            )
        # No country's spreadsheets put the month first between dots.
        usual = "dmy" if self._all_dotted else self._usual
        self.ways = [usual] if usual in self.ways else self.ways
        self.check_settled("date", lambda way, at: f"--date-order {way} if it is {at:%d %B %Y}")

    def read(self, text: str) -> datetime:
        readings, zone, _ = _written(text)
        if not readings:
            raise ValueError("is not a date; write it as in 2024-01-31 14:30")
        if (moment := readings.get(self.ways[0])) is None:
            raise ValueError(f"is not a date in the --date-order {self.ways[0]}")
        return moment if moment.tzinfo else in_zone(moment, self._zone, zone)


def in_zone(moment: datetime, zone: tzinfo, abbreviation: str = "") -> datetime:
    both = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    fitting = [each for each in both if abbreviation in ("", (each.tzname() or "").lower())]
    if not fitting:
        raise ValueError(f"is in {abbreviation.upper()}; pass that zone as --timezone Region/City")
    first, last = fitting[0], fitting[-1]
    # A date without a time means the start of its day, even where midnight repeats.
    if first.timestamp() < last.timestamp() and first.time() > time():
        raise ValueError(
            f"came twice, as the clocks went back; add {first:%z} for the first time or {last:%z}"
        )
    return first


def is_date(text: str) -> bool:
    return bool(_written(text).readings)


@lru_cache(maxsize=4096)
def _written(text: str) -> WrittenDate:
    plain = " ".join(unicodedata.normalize("NFKC", text).split()).lstrip("'")
    if len(plain) > _LONGEST:
        return WrittenDate({})
    if moment := _machine_written(plain):
        return WrittenDate(dict.fromkeys(_ORDERS, moment))
    plain, clock, zone = plain.lower(), time(), ""
    try:
        if found := _CLOCK.search(plain):
            plain = f"{plain[: found.start()]} {plain[found.end() :]}"
            clock, zone = _clock(found)
        days = _days(plain)
    except ValueError:
        return WrittenDate({})
    readings = {order: datetime.combine(day, clock) for order, day in days.items()}
    return WrittenDate(readings, zone, dotted=bool(re.match(r"\d\d?\. ?\d\d?\.", plain)))


def _machine_written(text: str) -> datetime | None:
    if _SPREADSHEET_DAY.fullmatch(text):
        seconds = round(float(text.replace(",", ".")) * 86400)
        return _SPREADSHEET_EPOCH + timedelta(seconds=seconds)
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(int(text.ljust(13, "0")) / 1000, UTC)
    # Python would read the 8.26 of a Finnish clock as a fraction of an hour.
    if re.match(r"(19|2\d)\d\d(?!\S+ \d\d\.)", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return None


def _clock(found: re.Match[str]) -> tuple[time, str]:
    hour, half = int(found["hour"]), found["half"] or found["early_half"]
    if half and hour <= 12:
        hour = hour % 12 + (12 if half in _AFTERNOON else 0)
    zone, offset = found["zone"] or "", None
    if found["offset"]:
        hours, minutes = re.findall(r"(\d\d?):?(\d\d)?$", found["offset"])[0]
        ahead = timedelta(hours=int(hours), minutes=int(minutes or 0))
        offset = timezone(-ahead if found["offset"][0] == "-" else ahead)
    elif zone in ("z", "utc", "gmt"):
        offset = UTC
    microseconds = int((found["fraction"] or "").ljust(6, "0")[:6])
    return time(hour, int(found["minute"]), int(found["second"] or 0), microseconds, offset), zone


def _days(text: str) -> dict[str, date]:
    numbers = re.findall(r"\d+", text)
    if month := _month_named(set(re.findall(r"[^\W\d]+", text)) - _FILLERS):
        day, year = sorted(numbers, key=lambda number: len(number) == 4)
        return dict.fromkeys(_ORDERS, _day(y=year, m=str(month), d=day))
    if numbers and len(numbers[0]) == 4:
        year, number, day = numbers
        return dict.fromkeys(_ORDERS, _day(y=year, m=number, d=day))
    days = {}
    for order in _ORDERS:
        with suppress(ValueError):
            days[order] = _day(**dict(zip(order, numbers, strict=True)))
    return days


def _day(*, y: str, m: str, d: str) -> date:
    return datetime.strptime(f"{y} {m} {d}", "%y %m %d" if len(y) == 2 else "%Y %m %d").date()  # noqa: DTZ007


def _month_named(words: set[str]) -> int | None:
    """The month among words that are all names of months or weekdays in one language."""
    if not words:
        return None
    for language in _LANGUAGES:
        months, weekdays = _names(language)
        named = {months[word] for word in words if word in months}
        if len(named) <= 1 and words <= months.keys() | weekdays:
            return min(named, default=None)
    raise ValueError


@cache
def _names(language: str) -> tuple[dict[str, int], set[str]]:
    from babel.dates import get_day_names, get_month_names

    months: dict[str, int] = {}
    weekdays: set[str] = set()
    for width in ("wide", "abbreviated"):
        for number, name in get_month_names(width, locale=language).items():
            months[name.lower().rstrip(".")] = number
        weekdays.update(
            day.lower().rstrip(".") for day in get_day_names(width, locale=language).values()
        )
    return months, weekdays
