"""What CLDR knows of month names and currencies, for the main languages and countries."""

from collections import defaultdict
from functools import cache
from typing import Literal, NamedTuple, cast

from gadserve.meaning.registries import locale
from gadserve.meaning.words import unaccented

Order = Literal["dmy", "mdy", "ymd"]

_LOCALES = (
    *("en_US", "en_GB", "en_IN", "en_AU", "en_SG", "de_DE", "de_CH", "fr_FR", "es_ES", "it_IT"),
    *("pt_BR", "nl_NL", "sv_SE", "da_DK", "nb_NO", "pl_PL", "cs_CZ", "ru_RU", "uk_UA", "tr_TR"),
    *("id_ID", "ms_MY", "hi_IN", "th_TH", "ar_AE", "he_IL", "ja_JP", "zh_CN", "ko_KR"),
)


class Currency(NamedTuple):
    order: Order | None  # Of the dates where it is used, if all those countries agree.
    decimals: int


def month_key(name: str) -> str:
    return unaccented(name).casefold().rstrip(".")


@cache
def months() -> dict[str, int]:
    """By `month_key`. Where two languages differ on a name, the earlier one has it."""
    found: dict[str, int] = {}
    for name in _LOCALES:
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for number, month in locale(name).months[context][width].items():
                    if len(key := month_key(month)) >= 3:
                        found.setdefault(key, number)
    return found


@cache
def currencies() -> dict[str, Currency]:
    """By code and by local sign, in upper case."""
    from babel.numbers import get_currency_precision, get_territory_currencies

    orders, decimals = defaultdict[str, set[Order]](set), defaultdict[str, int](int)
    for place in map(locale, _LOCALES):
        fields = (letter for letter in place.date_formats["short"].pattern if letter in "dMy")
        order = cast(Order, "".join(dict.fromkeys(fields)).lower())
        code = str(get_territory_currencies(place.territory or "")[0])
        for name in (code, place.currency_symbols.get(code, code).upper().rstrip(".")):
            orders[name].add(order)
            decimals[name] = max(decimals[name], get_currency_precision(code))
    return {
        name: Currency(min(own) if len(own) == 1 else None, decimals[name])
        for name, own in orders.items()
    }
