"""Read a date, a time or both. What the text leaves out or leaves open stays so."""

import re
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from gadserve.meaning.registries import locale
from gadserve.meaning.words import key, plain

_LANGUAGES = ("en", "en_GB", "de", "fr", "es", "it", "pt", "nl")
_CLOCK = re.compile(
    r"""(?: (?<![\w:+./-]) | (?<=\dt) )
    (?: (?P<word> noon | midnight )
      | (?P<hour>\d\d?) (?= : | \ ?[ap]\.?m )
        (?: :(?P<minute>[0-5]\d) (?: :(?P<second>[0-5]\d(?:\.\d{1,9})?) )? )?
        (?: \ ?(?P<half>[ap])\.?m\.? )? )
    (?: \ ?(?P<utc>z|utc|gmt) )?
    (?: \ ?(?P<sign>[-+]) (?P<hours>0\d|1[0-4]) (?: :?(?P<minutes>00|30|45) )? )?
    (?![\w:])""",
    re.VERBOSE | re.ASCII,
)
_NUMERIC = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})|(\d{4})年(\d\d?)月(\d\d?)日", re.ASCII)
_FILLER = re.compile(r"(?<=\d)(?:st|nd|rd|th|t)\b|\b(?:at|on|of|the|de)\b|,")
_DAY_SECONDS = 86_400

Day = tuple[int | None, int | None, int | None]


class Moment(NamedTuple):
    year: int | None = None
    month: int | None = None
    day: int | None = None
    seconds: Decimal | None = None  # Since midnight.
    offset: int | None = None  # Seconds ahead of UTC.

    @property
    def date(self) -> date | None:
        try:
            return date(self.year or 0, self.month or 0, self.day or 0)
        except ValueError:
            return None

    def filled(self) -> "Moment":
        """Return it in UTC, a date alone as its midnight, and a time with no zone as UTC."""
        if not self.date:
            return self._replace(offset=self.offset or 0)
        total = self.date.toordinal() * _DAY_SECONDS + (self.seconds or 0) - (self.offset or 0)
        return Moment(seconds=Decimal(total))

    def may_be(self, other: "Moment") -> bool:
        """Whether nothing that both say differs."""
        return all(a is None or b is None or a == b for a, b in zip(self, other, strict=True))


def moments(text: str) -> list[Moment]:
    """Return each reading of a plain text: 03/04/2027 has two, and most texts none."""
    text, seconds, offset = text.lower(), None, None
    if clock := _CLOCK.search(text):
        if (seconds := _seconds(clock)) is None:
            return []
        text, offset = f"{text[: clock.start()]} {text[clock.end() :]}", _offset(clock)
    rest = _FILLER.sub(" ", text).strip()
    if not rest or (clock and clock["word"] == "midnight"):  # A day has two midnights.
        return [Moment(seconds=seconds, offset=offset)] if clock and not rest else []
    return [Moment(*day, seconds, offset) for day in _numeric(rest) or _spelt(rest)]


def _seconds(clock: re.Match[str]) -> Decimal | None:
    if clock["word"]:
        return Decimal(_DAY_SECONDS // 2 if clock["word"] == "noon" else 0)
    hour = int(clock["hour"])
    if hour not in (range(1, 13) if clock["half"] else range(24)):
        return None
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    return hour * 3600 + int(clock["minute"] or 0) * 60 + Decimal(clock["second"] or 0)


def _offset(clock: re.Match[str]) -> int | None:
    if not clock["sign"]:
        return 0 if clock["utc"] else None
    size = int(clock["hours"]) * 3600 + int(clock["minutes"] or 0) * 60
    return -size if clock["sign"] == "-" else size


def _numeric(text: str) -> list[Day]:
    if month := re.fullmatch(r"([0-9]{4})-([0-9]{2})", text):
        return [(int(month[1]), int(month[2]), None)]
    if not (found := _NUMERIC.fullmatch(text)):
        return []
    first, second, third = (part for part in found.groups() if part and part.isdigit())
    if len(first) == 4 and len(third) <= 2:
        return [(int(first), int(second), int(third))]
    if len(third) != 4 or len(first) > 2:
        return []
    orders = dict.fromkeys([(int(first), int(second)), (int(second), int(first))])
    return [(int(third), month, day) for month, day in orders if month <= 12]


def _spelt(text: str) -> list[Day]:
    """Read a date whose month has a name. A weekday may stand beside it, if it is the right one."""
    parts = [part for part in re.split(r"[ ./]+|(?<=\w)-(?=\w)", text) if part]
    years = [int(part) for part in parts if re.fullmatch(r"[0-9]{4}", part)]
    days = [int(part) for part in parts if re.fullmatch(r"[0-9]{1,2}", part)]
    if not (years or days) or len(years) > 1 or len(days) > 1:
        return []
    months = [_month_numbers()[part] for part in parts if part in _month_numbers()]
    weekdays = [_weekday_numbers()[part] for part in parts if part in _weekday_numbers()]
    if len(months) != 1 or len(years + days + months + weekdays) != len(parts):
        return []
    day: Day = (years[0] if years else None, months[0], days[0] if days else None)
    whole = Moment(*day).date
    return [day] if not weekdays or (whole and weekdays == [whole.weekday()]) else []


@cache
def _month_numbers() -> dict[str, int]:
    names = [locale(name).months["format"]["wide"] for name in _LANGUAGES]
    names += [locale(name).months["format"]["abbreviated"] for name in ("en", "en_GB")]
    return {key(plain(name)): month for each in names for month, name in each.items()}


@cache
def _weekday_numbers() -> dict[str, int]:
    days = locale().days["format"]
    return {key(name): day for size in ("wide", "abbreviated") for day, name in days[size].items()}


def iso_forms(moment: Moment) -> Iterator[str]:
    """Yield the ISO spellings of what it says. Some of them may leave a part out."""
    day, zone = moment.date, "Z"
    if moment.offset:
        hours, minutes = divmod(abs(moment.offset) // 60, 60)
        zone = f"{'-' if moment.offset < 0 else '+'}{hours:02}:{minutes:02}"
    whole, fraction = divmod(moment.seconds or Decimal(0), 1)
    short = f"{int(whole) // 3600:02}:{int(whole) // 60 % 60:02}"
    full = f"{short}:{int(whole) % 60:02}" + (f"{fraction:f}"[1:] if fraction else "")
    if day:
        yield str(day)
        yield from (f"{day}T{time}" for time in (full + zone, full, short, f"{full}+00:00"))
        yield from (f"{day} {time}" for time in (full, short))
    elif moment.year and moment.month:
        yield f"{moment.year:04}-{moment.month:02}"
    else:
        yield from (short, full, full + zone)
