"""Names against standard codes: what a text may stand for in the registries."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gadserve.meaning.registries import REGISTRIES, Member
from gadserve.meaning.words import FUNCTION_WORDS, key, plain, words

# Everyday words that happen to be codes.
_ORDINARY = FUNCTION_WORDS | frozenset(
    """ad ago arm bar bit bob bra cat cod col com cop cub cup day div dom dot em fat fin fry fun
    gel gin go gum guy hat hi id jam kin lie lit lo ma mac mad man mar may mod mop nav no nor oh ok
    pa pan pen per pry rod rub run sag sat sin sun tel ton top try us vat vie war yo""".split()  # noqa: SIM905
)


class _Reading(NamedTuple):
    """What one text may be in one registry. Members go by their index."""

    named: frozenset[int]
    coded: frozenset[int]
    hinted: frozenset[int]

    @property
    def known(self) -> frozenset[int]:
        return self.named | self.coded


class _Index:
    def __init__(self, registry: str) -> None:
        self.members: list[Member] = list(REGISTRIES[registry]())
        self._cased = registry == "unit"  # mW is not MW.
        self.exact: dict[str, set[int]] = defaultdict(set)
        self._codes: dict[str, set[int]] = defaultdict(set)
        self._names: dict[str, set[int]] = defaultdict(set)
        self._hints: dict[str, set[int]] = defaultdict(set)
        for number, member in enumerate(self.members):
            for code in map(plain, member.codes):
                self.exact[code].add(number)
                self._codes[key(code)].add(number)
            for name in map(plain, member.names):
                self._names[key(name)].add(number)
                for word in words(name):  # "Korea" may be either, and "mile" a nautical one.
                    self._hints[key(word)].add(number)
            for hint in member.hints:
                self._hints[key(plain(hint))].add(number)

    def read(self, text: str) -> _Reading:
        found = key(text)
        named, coded, hinted = (
            frozenset(table.get(found, ())) for table in (self._names, self._codes, self._hints)
        )
        if self._cased and text in self.exact:
            return _Reading(named, frozenset(self.exact[text]), hinted | coded)
        if self._cased and len(coded) > 1:
            return _Reading(named, frozenset(), hinted | coded)
        return _Reading(named, coded, hinted)


@cache
def _index(registry: str) -> _Index:
    return _Index(registry)


def _readings(one: str, other: str) -> Iterator[tuple[_Reading, _Reading]]:
    for registry in REGISTRIES:
        yield _index(registry).read(one), _index(registry).read(other)


def _is_ordinary(text: str) -> bool:
    return key(text) in _ORDINARY and not text.isupper()


def same_member(one: str, other: str) -> bool:
    """A name settles what a code stands for. Two codes must each leave no doubt."""
    readings = list(_readings(one, other))
    if any(a.named & b.known or b.named & a.known for a, b in readings):
        return True
    if _is_ordinary(one) or _is_ordinary(other):
        return False
    # UK and UKR are one language, but two countries.
    agree = [len(a.coded) == 1 and a.coded == b.coded for a, b in readings if a.coded and b.coded]
    return bool(agree) and all(agree)


def distinct_members(one: str, other: str) -> bool:
    """Whether they are of one registry, and no reading in any makes them the same."""
    distinct = False
    for first, second in _readings(one, other):
        if first.known & (second.known | second.hinted) or second.known & first.hinted:
            return False
        trust = sorted([_trust(one, first), _trust(other, second)])
        distinct |= trust[0] >= 1 and trust[1] == 2
    return distinct


def _trust(text: str, reading: _Reading) -> int:
    """Return 2 if the text is surely a member, 1 if it is one beside such a text, or else 0."""
    if reading.named:
        return 2
    if not reading.coded or _is_ordinary(text):
        return 0
    return 1 if len(text) == 1 or key(text) in _ORDINARY else 2


def distinct_by_case(one: str, other: str) -> bool:
    """Whether two words that differ only in case are the symbols of two units, as Mb and MB."""
    if one == other or not 2 <= len(one) <= 4:
        return False
    units = _index("unit").exact
    return one in units and other in units and not units[one] & units[other]


def is_currency(text: str) -> bool:
    reading = _index("currency").read(text)
    return bool(reading.named or (reading.coded and not _is_ordinary(text)))


def is_known_code(text: str) -> bool:
    return not _is_ordinary(text) and any(_index(name).read(text).coded for name in REGISTRIES)


def codes_of(text: str) -> Iterator[str]:
    """Yield the codes of what the text names, or of the one thing that it is a code of."""
    readings = [(_index(name), _index(name).read(text)) for name in REGISTRIES]
    named = [index.members[n] for index, reading in readings for n in sorted(reading.named)]
    coded = [index.members[n] for index, reading in readings for n in reading.coded]
    coded = [member for member in coded if text in member.codes] or coded
    for member in named or (coded if len(coded) == 1 else []):
        yield from member.codes
