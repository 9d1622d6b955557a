"""A text without its accidents: letter case, accents, typography and separators."""

import unicodedata
from functools import lru_cache

import inflection
import regex

from gadserve.text.characters import pattern
from gadserve.text.folding import BREAK, fold

FUNCTION_WORDS = frozenset(
    """a about after all also am an and any are as at be been being but by can could did do does
    for from had has have he her him his how i if in into is it its me my of on or our s shall she
    should so some such than that the their them then there these they this those to too very was
    we were what when where which while who whom why will with would you your""".split()  # noqa: SIM905
)
_LATIN_LETTER = regex.compile(r"LATIN (SMALL|CAPITAL) LETTER ([A-Z]) WITH .*")
_LATIN_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])[\u0300-\u0336]+")
_SEPARATORS = pattern(r"""
    [\s_]
  | (?<=[\w)]) [-–] (?=[\w(]) | (?<=\s) [-–—] (?=\s)
  | (?<=\w) [.,:;] (?=\s) | (?<=\w) [.!] $
  | (?<=\b\p{L}) \. (?=\p{L}\b)                        # U.S.A.
  | (?<=^\d{3}) \. (?=\d{3}\.\d{4}$) | (?<=^\d{3}\.\d{3}) \. (?=\d{4}$)  # 555.123.4567
  | (?<=\p{L}) ' (?=\p{L})
  | ^ \# (?=\w) | (?<=\s) \# (?=\d)
""")
_BRACKETS = regex.compile(r"\(([^()]*)\)")
_WRAPPED = regex.compile(r"""(["'])(.+)\1""", regex.S)
_FEWEST_GROUPED_DIGITS = 5  # 12-34 is a pair, and 123-4567 one number.


@lru_cache(4096)
def _plain_character(character: str) -> str:
    if "\uff01" <= character <= "\uff5e":  # Full width.
        return unicodedata.normalize("NFKC", character)
    if letter := _LATIN_LETTER.fullmatch(unicodedata.name(character, "")):
        return str(letter[2].lower() if letter[1] == "SMALL" else letter[2])
    if unicodedata.name(character, "").startswith("GREEK"):
        return _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", character))
    return character


def unaccented(text: str) -> str:
    return text if text.isascii() else _LATIN_ACCENTS.sub("", "".join(map(_plain_character, text)))


def plain(text: str) -> str:
    """Return the text without typography, accents or quotation marks around it."""
    text = unaccented(fold(text).replace(BREAK, "-"))
    return wrapped[2] if (wrapped := _WRAPPED.fullmatch(text)) else text


def words(text: str) -> list[str]:
    """Split a plain text at what only separates. A sign or a decimal point stays in its word."""
    if not _BRACKETS.fullmatch(text):  # In accounts, (5) is -5.
        text = _BRACKETS.sub(r" \1 ", text)
    return [word for word in _SEPARATORS.split(text) if word]


def stands_in(part: str, text: str) -> bool:
    """Whether the text holds this part as whole words."""
    return part in text and bool(regex.search(rf"(?<!\w){regex.escape(part)}(?!\w)", text))


def key(text: str) -> str:
    return "".join(words(text)).casefold()


def same_but_for_separators(one: str, other: str) -> bool:
    if not key(one) or key(one) != key(other):
        return False
    gaps, other_gaps = _gaps_between_digits(one), _gaps_between_digits(other)
    regrouped = gaps <= other_gaps or other_gaps <= gaps
    is_long = sum(map(str.isdigit, one)) >= _FEWEST_GROUPED_DIGITS
    return gaps == other_gaps or (regrouped and is_long)


def _gaps_between_digits(text: str) -> set[int]:
    gaps, offset, last = set(), 0, ""
    for word in words(text.casefold()):
        if last[-1:].isdigit() and word[0].isdigit():
            gaps.add(offset)
        offset, last = offset + len(word), word
    return gaps


def is_plural(many: str, one: str) -> bool:
    """Whether the last word of `many` is the English plural of the last word of `one`."""
    if not (words(many) and words(one)) or key(many) == key(one):
        return False
    (*head, plural), (*other_head, singular) = words(many), words(one)
    if plural.istitle() and singular.istitle():  # Roberts is not Robert.
        return False
    plural, singular = plural.lower(), singular.lower()
    is_noun = len(singular) > 2 and singular.isalpha() and bool(set(singular) & set("aeiouy"))
    if (
        not is_noun
        or singular in FUNCTION_WORDS
        or key(" ".join(head)) != key(" ".join(other_head))
    ):
        return False
    return inflection.pluralize(singular) == plural and inflection.singularize(plural) == singular
