"""Print a grammar as EBNF for XGrammar.

What would make XGrammar's automaton large is printed loosely and left to the tracker: long
counted repeats, which keys were written already, the names that an extra key may not have, and
the fine points of numbers, escapes and white space.
"""

import math

from gadserve.constraint import expr as ex
from gadserve.constraint.expand import Lengths

_LONGEST_EXACT_REPEAT = 4
_ESCAPE = ex.seq(ex.lit("\\"), ex.chars('"\\/bfnrtu'))
_BETWEEN_ENTRIES = ex.Repeat(ex.chars(", \t\r\n"))


def to_ebnf(grammar: ex.Grammar, root: str) -> str:
    printer = _Printer(grammar)
    lines = [f"root ::= {printer.show(ex.Ref(root))}"]
    while printer.pending:
        name = printer.pending.pop()
        lines.append(f"{name} ::= {printer.show(grammar.rules[name])}")
    if printer.has_text:
        plain, escape = printer.show(ex.PLAIN), printer.show(_ESCAPE)
        lines.append(f'text ::= "\\"" | {plain} text | {escape} text')
    return "\n".join(lines)


def _character(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\U{code:08x}"


class _Printer:
    def __init__(self, grammar: ex.Grammar) -> None:
        self._length = Lengths(grammar.costs)
        self._named: set[str] = set()
        self.pending: list[str] = []
        self.has_text = False

    def show(self, node: ex.Expr) -> str:
        match node:
            case ex.Lit(data):
                return '"' + "".join(_character(ord(char)) for char in data.decode()) + '"'
            case ex.Chars(ranges):
                negated = ranges[-1][1] == ex.LAST_CODE_POINT and ex.complement(ranges)
                spans = (f"{_character(low)}-{_character(high)}" for low, high in negated or ranges)
                return f"[{'^' if negated else ''}{''.join(spans)}]"
            case ex.Seq(items):
                return " ".join(self.show(i) for i in items if not isinstance(i, ex.Mark)) or '""'
            case ex.Alt(items):
                return "(" + " | ".join(self.show(i) for i in items if self._possible(i)) + ")"
            case ex.Repeat():
                return self._repeat(node)
            case ex.Ref(name):
                if name not in self._named:
                    self._named.add(name)
                    self.pending.append(name)
                return name
            case ex.Text(body, _, free):
                self.has_text |= free
                return '"\\"" text' if free else f'"\\"" {self.show(body)} "\\""'
            case ex.Members():
                entry = ex.alt(*node.required, *node.optional, node.extra or ex.NOTHING)
                return self.show(ex.Repeat(ex.seq(entry, _BETWEEN_ENTRIES)))
            case ex.Loosely(_, shown):
                return self.show(shown)
        return '""'

    def _possible(self, node: ex.Expr) -> bool:
        return self._length(node) < math.inf

    def _repeat(self, node: ex.Repeat) -> str:
        if node.high == 0 or not self._possible(node.item):
            return '""'
        item = self.show(node.item)
        if not (isinstance(node.item, ex.Chars | ex.Ref)):
            item = f"({item})"
        if node.high is None or node.high > _LONGEST_EXACT_REPEAT:
            return f"{item}*"
        return f"{item}{{{node.low},{node.high}}}"
