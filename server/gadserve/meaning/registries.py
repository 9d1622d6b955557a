"""The standard lists of names and codes, from CLDR and ISO. Each is read on first use."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from babel import Locale

_COMMON_SIGNS = "$£¥€"  # In English, these and their nouns alone mean USD, GBP, JPY and EUR.


class Member(NamedTuple):
    codes: list[str]  # The usual one first.
    names: list[str]
    hints: tuple[str, ...] = ()  # What may mean it, but need not.


@cache
def locale(name: str = "en") -> "Locale":
    from babel import Locale

    return Locale.parse(name)


def _currencies() -> Iterator[Member]:
    import pycountry
    from babel.numbers import get_currency_name

    english = locale()
    known = map(str, english.currencies)
    nouns = {code: get_currency_name(code, 1, english).split()[-1] for code in known}
    signs: dict[str, set[str]] = {}  # "dollar" has $, since CAD is written CA$.
    for code, symbol in english.currency_symbols.items():
        if code in nouns and not symbol[-1].isalpha():
            signs.setdefault(nouns[code], set()).add(symbol[-1])
    for currency in pycountry.currencies:
        code = currency.alpha_3
        counted = [get_currency_name(code, count, english) for count in (1, 2)]
        symbol, bare = english.currency_symbols.get(code, code), [n.split()[-1] for n in counted]
        names = [currency.name, *counted, symbol, *(bare if symbol in _COMMON_SIGNS else [])]
        hints = (*bare, *signs.get(nouns.get(code, ""), ()))
        yield Member([code], [name for name in names if name != code], hints)


def _countries() -> Iterator[Member]:
    import pycountry
    from babel.core import get_global

    aliases = get_global("territory_aliases")
    former = {getattr(each, "alpha_2", "") for each in pycountry.historic_countries}
    others = {to[0]: code for code, to in aliases.items() if len(code) == 2 and code not in former}
    for country in pycountry.countries:
        code = country.alpha_2
        names = [getattr(country, kind, "") for kind in ("name", "official_name", "common_name")]
        codes = [code, country.alpha_3, others.get(code, "")]
        names.append(locale().territories.get(code, ""))
        yield Member(list(filter(None, codes)), list(filter(None, names)))


def _states() -> Iterator[Member]:
    import pycountry

    for state in pycountry.subdivisions.get(country_code="US"):  # type: ignore[no-untyped-call]
        yield Member([state.code.removeprefix("US-"), state.code], [state.name])


def _languages() -> Iterator[Member]:
    from babel.core import get_global

    aliases = get_global("language_aliases")
    for code, name in locale().languages.items():
        if len(code) == 2:
            longer = [alias for alias, to in aliases.items() if to == code and len(alias) == 3]
            yield Member([code, *longer], [name])


def _weekdays() -> Iterator[Member]:
    days = locale().days["format"]
    for day, name in days["wide"].items():
        yield Member([days["abbreviated"][day], days["short"][day]], [name])


def _months() -> Iterator[Member]:
    months, british = locale().months["format"], locale("en_GB").months["format"]
    for month, name in months["wide"].items():
        yield Member([months["abbreviated"][month], british["abbreviated"][month]], [name])


def _units() -> Iterator[Member]:
    from babel.units import format_unit

    def spellings(unit: str, *lengths: str) -> list[str]:
        written = (
            format_unit(count, unit, length, locale=locale(name))  # type: ignore[arg-type]
            for length in lengths
            for name in ("en", "en_GB")
            for count in (1, 2)
        )
        return list(dict.fromkeys(text[1:].strip() for text in written))

    for unit in map(str, locale().unit_display_names):
        kind, _, name = unit.partition("-")
        if name.endswith("-person"):  # Years of age, which are written as other years are.
            continue
        names = [*spellings(unit, "long"), name]
        codes = [code for code in spellings(unit, "short", "narrow") if code not in names]
        if kind == "mass":
            codes += [f"{code}s" for code in codes if len(code) == 2]  # As in "lbs".
        if kind == "temperature":
            letters = [code.removeprefix("°") for code in codes]
            codes = [*letters, *codes, *map(str.lower, letters)]
        yield Member([code for code in codes if any(map(str.isalpha, code))], names)


REGISTRIES: dict[str, Callable[[], Iterator[Member]]] = {
    "currency": _currencies,
    "country": _countries,
    "state": _states,
    "language": _languages,
    "weekday": _weekdays,
    "month": _months,
    "unit": _units,
}
