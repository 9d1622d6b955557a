"""JSON numbers within bounds, as a grammar that compares digit by digit."""

from decimal import Decimal
from typing import Any, NamedTuple

from gadserve import limits
from gadserve.constraint import expr as ex

# What XGrammar is shown of a number, which the tracker follows exactly.
ANY_NUMBER = ex.seq(ex.chars("-0123456789"), ex.Repeat(ex.chars("+-.0123456789eE")))
_DIGIT = ex.Chars(((48, 57),))
_NONZERO = ex.Chars(((49, 57),))
_EXPONENT = ex.seq(ex.Repeat(ex.lit("0"), 0, 1), _NONZERO, ex.Repeat(_DIGIT, 0, 1))
_LARGEST_MODULUS = 100
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


class _Bound(NamedTuple):
    value: Decimal
    strict: bool


def exact(number: Any) -> Decimal:
    return Decimal(str(number))


def _bound(parts: list[dict[str, Any]], keyword: str, sign: int) -> _Bound | None:
    """Return the tightest lower bound of `sign * x`."""
    bounds = []
    for part in parts:
        exclusive = part.get("exclusive" + keyword.title())
        if keyword in part:
            bounds.append(_Bound(sign * exact(part[keyword]), exclusive is True))
        if exclusive is not None and not isinstance(exclusive, bool):
            bounds.append(_Bound(sign * exact(exclusive), True))
    return max(bounds, default=None)


def digits_within(sub: dict[str, Any]) -> int:
    """Return the most digits on one side of the point that the subschema's numbers are given."""
    named = [*(sub.get(word) for word in (*_BOUNDS, "multipleOf", "const")), *sub.get("enum", ())]
    numbers = [exact(each) for each in named if type(each) in (int, float)]
    places = [place for each in numbers if each.is_finite() for place in _digits(each)]
    if not numbers:
        return limits.DIGITS
    # Where one bound is missing, `_Magnitudes` puts it beyond the other.
    return max([limits.DIGITS + 1, *(abs(place) + 3 for place in places)])


def number(
    parts: list[dict[str, Any]], integer: bool, digits: int, rules: dict[str, ex.Expr]
) -> ex.Expr:
    """Match the numbers that all the parts allow. New rules go into `rules`.

    `digits` limits each side of the point where nothing else does.
    """
    low, negated_high = _bound(parts, "minimum", 1), _bound(parts, "maximum", -1)
    step = next((exact(part["multipleOf"]) for part in parts if "multipleOf" in part), None)
    if not (low or negated_high or step):
        return _any_number(integer, digits)
    zero = _Bound(Decimal(0), False)
    signs = []
    for sign, floor, ceiling in (("", low, negated_high), ("-", negated_high, low)):
        floor = max(floor or zero, zero._replace(strict=bool(sign)))
        top = ceiling and _Bound(-ceiling.value, ceiling.strict)
        if top is None or top.value >= floor.value:
            forms = [_Magnitudes(floor, top, step, integer, rules).all()]
            # Powers of ten are allowed where every one of them is within the bounds.
            if not (integer or step or floor.value) and (top is None or top.value >= 1):
                power = ex.lit("-") if top else ex.Repeat(ex.chars("+-"), 0, 1)
                mantissa = ex.seq(_NONZERO, _fraction(limits.DIGITS))
                forms.append(ex.seq(mantissa, ex.chars("eE"), power, _EXPONENT))
            signs.append(ex.seq(ex.lit(sign), ex.alt(*forms)))
    bounded = low and negated_high
    return ex.alt(*signs) if bounded else ex.seq(ex.OPEN, ex.alt(*signs), ex.OPEN)


def _fraction(digits: int) -> ex.Expr:
    return ex.Repeat(ex.seq(ex.lit("."), ex.Repeat(_DIGIT, 1, digits)), 0, 1)


def _any_number(integer: bool, digits: int) -> ex.Expr:
    whole = ex.alt(ex.lit("0"), ex.seq(_NONZERO, ex.Repeat(_DIGIT, 0, digits - 1)))
    power = ex.seq(ex.chars("eE"), ex.Repeat(ex.chars("+-"), 0, 1), ex.Repeat(_DIGIT, 1, 3))
    tail = () if integer else (_fraction(digits), ex.Repeat(power, 0, 1))
    return ex.seq(ex.OPEN, ex.Repeat(ex.lit("-"), 0, 1), whole, *tail, ex.OPEN)


class _Magnitudes:
    """Unsigned decimals from `low` to `high`. A place is a power of ten: -1 is the tenths."""

    def __init__(
        self,
        low: _Bound,
        high: _Bound | None,
        step: Decimal | None,
        integer: bool,
        rules: dict[str, ex.Expr],
    ) -> None:
        self._bounds = (low, high or _Bound(Decimal(10) ** limits.DIGITS + 10 * low.value, True))
        self._digits = [_digits(bound.value) for bound in self._bounds]
        self._rules, self._prefix = rules, f"n{len(rules)}x"
        rules[self._prefix] = ex.EMPTY  # Reserves the prefix.
        self._last = 0 if integer else min([-limits.DIGITS, *self._digits[0], *self._digits[1]])
        self._scale, self._modulus = self._last, 1
        if step is not None:
            scale = min(0, int(step.normalize().as_tuple().exponent))
            modulus = int(step.scaleb(-scale))
            self._scale = scale  # Below this place every digit is 0.
            self._modulus = modulus if modulus <= _LARGEST_MODULUS else 1

    def all(self) -> ex.Expr:
        first, last = (max([0, *digits]) for digits in self._digits)
        return ex.alt(
            *(
                self._digit(place, (place == first, place == last), 0, leading=place > 0)
                for place in range(first, last + 1)
            )
        )

    def _digit(self, place: int, tight: tuple[bool, bool], residue: int, leading: bool) -> ex.Expr:
        """`tight` says whether the digits so far equal those of each bound."""
        low, high = (digits.get(place, 0) for digits in self._digits)
        by_rest: dict[ex.Expr, str] = {}
        for digit in range(max(leading, low if tight[0] else 0), high + 1 if tight[1] else 10):
            if digit and place < self._scale:
                break
            added = digit * pow(10, max(place - self._scale, 0), self._modulus)
            still = (tight[0] and digit == low, tight[1] and digit == high)
            rest = self._rest(place - 1, still, (residue + added) % self._modulus)
            by_rest[rest] = by_rest.get(rest, "") + str(digit)
        return ex.alt(*(ex.seq(ex.chars(digits), rest) for rest, digits in by_rest.items()))

    def _rest(self, place: int, tight: tuple[bool, bool], residue: int) -> ex.Expr:
        if place < self._scale and residue:
            return ex.NOTHING
        if place < -1 and not residue and not any(tight):
            digit = _DIGIT if self._scale <= self._last else ex.lit("0")
            if place < self._scale or self._scale <= self._last:
                return ex.Repeat(digit, 0, place - self._last + 1)
        name = f"{self._prefix}{place + 1000}x{tight[0]:d}{tight[1]:d}x{residue}"
        if name not in self._rules:
            more = self._digit(place, tight, residue, False) if place >= self._last else ex.NOTHING
            more = ex.seq(ex.lit("."), more) if place == -1 else more
            ends = place < 0 and not residue and self._within(place, tight)
            self._rules[name] = ex.alt(more, ex.EMPTY if ends else ex.NOTHING)
        return ex.Ref(name)

    def _within(self, place: int, tight: tuple[bool, bool]) -> bool:
        """Whether the bounds hold if every digit from `place` down is 0."""
        equal = [min(digits, default=place + 1) > place for digits in self._digits]
        low, high = self._bounds
        above = not tight[0] or (equal[0] and not low.strict)
        return above and not (tight[1] and equal[1] and high.strict)


def _digits(value: Decimal) -> dict[int, int]:
    """Map each place to its digit, leaving out zeros."""
    _, digits, exponent = value.as_tuple()
    return {int(exponent) + i: digit for i, digit in enumerate(reversed(digits)) if digit}
