"""The trials of all modes, on the examples that can be scored."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gadserve.commands.answers import Field
from gadserve.commands.evaluation.trials import BASELINE, Trial
from gadserve.commands.statistics import Gain, Share, paired_gain, share_of

Fact = Callable[[Trial], bool]


@dataclass
class Results:
    trials: dict[str, list[Trial]]  # By mode, each in the order of the examples.
    unscored: list[str]  # Why each line was left out.

    @property
    def size(self) -> int:
        return len(self.trials[BASELINE])

    @property
    def challengers(self) -> list[str]:
        return [mode for mode in self.trials if mode != BASELINE]

    @cached_property
    def fields(self) -> dict[Field, list[int]]:
        """The numbers of the examples that label each field."""
        labelled: dict[Field, list[int]] = defaultdict(list)
        examples = [trial.example for trial in self.trials[BASELINE]]
        for number, example in enumerate(examples):
            for field in example.fields():
                labelled[field].append(number)
        # An empty list says of each field of its items that there is none.
        for field in list(labelled):
            within = [other for other in labelled if other[: len(field) + 1] == (*field, None)]
            for other in within:
                labelled[other] += labelled[field]
            if within:
                del labelled[field]
        return {field: sorted(set(numbers)) for field, numbers in labelled.items()}

    def share(self, mode: str, fact: Fact) -> Share:
        return share_of(map(fact, self.trials[mode]))

    def gain(self, mode: str, fact: Fact, base: str = BASELINE) -> Gain:
        return paired_gain(*([fact(trial) for trial in self.trials[m]] for m in (mode, base)))

    def field_share(self, mode: str, field: Field) -> Share:
        return share_of(self._has_right(mode, field))

    def field_gain(self, mode: str, field: Field) -> Gain:
        return paired_gain(self._has_right(mode, field), self._has_right(BASELINE, field))

    def _has_right(self, mode: str, field: Field) -> list[bool]:
        return [self.trials[mode][number].has_right(field) for number in self.fields[field]]


def is_right(trial: Trial) -> bool:
    return trial.is_right


def is_quietly_wrong(trial: Trial) -> bool:
    return trial.is_quietly_wrong
