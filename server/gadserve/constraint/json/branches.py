"""Spread a conjunction of subschemas into alternatives.

`$ref` and `allOf` add to the conjunction; `anyOf`, `oneOf` and `if` split it.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gadserve.constraint.json.schema import Parts, Schema, Sub

_MOST_BRANCHES = 256


class Branches:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        # By a subschema's id: the keywords left out, since they made too many alternatives.
        self.skipped: dict[int, set[str]] = defaultdict(set)

    def of(self, subs: list[Sub], within: tuple[int, ...] = ()) -> list[Parts]:
        """Return the conjunction as alternatives, each a list of plain subschemas."""
        branches: list[Parts] = [[]]
        for sub in subs:
            if sub is False or id(sub) in within:
                return []
            for word, options in self._factors(sub, (*within, id(sub))) if sub is not True else ():
                multiplies = min(len(branches), len(options)) > 1
                if multiplies and len(branches) * len(options) > _MOST_BRANCHES:
                    self.skipped[id(sub)].add(word)
                else:
                    branches = [[*old, *new] for old in branches for new in options]
        return [list({id(part): part for part in parts}.values()) for parts in branches]

    def _factors(
        self, sub: dict[str, Any], within: tuple[int, ...]
    ) -> Iterator[tuple[str, list[Parts]]]:
        if not self._schema.overridden(sub):
            yield "not", [] if sub.get("not") in (True, {}) else [[sub]]
            yield "allOf", self.of(sub.get("allOf", []), within)
            words: list[str] = [word for word in ("anyOf", "oneOf") if word in sub]
            splits = {word: [[option] for option in sub[word]] for word in words}
            if "if" in sub and "else" in sub and self._schema.draft not in ("draft-04", "draft-06"):
                splits["if"] = [[sub["if"], sub.get("then", True)], [sub["else"]]]
            for word, split in splits.items():
                yield word, [parts for option in split for parts in self.of(option, within)]
        yield "$ref", self.of(self._schema.targets(sub), within)
