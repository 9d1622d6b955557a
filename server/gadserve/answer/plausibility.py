"""A total that adds up only because a number was bent to fit is worse than an error."""

import math
from dataclasses import dataclass, field

from gadserve import tuning
from gadserve.answer.candidate import Candidate
from gadserve.checks.review import Range
from gadserve.violations import Violation


@dataclass
class Plausibility:
    """Compares the values that pass a check across fields with those that failed it before."""

    greedy: bool
    has_judged: bool = False  # A repair had to be plausible, so the draw is not the posterior's.
    # By path and check: the likeliest values that failed, and how the last ones did.
    _failed: dict[tuple[str, str], tuple[float, Violation]] = field(default_factory=dict)

    def judge(self, candidate: Candidate) -> None:
        """Fail the candidate if it passes by values that the model finds far less likely."""
        outcome = candidate.outcome
        failures = {(failure.path, failure.check): failure for failure in outcome.failures}
        for key, ranges in outcome.evidence.items():
            likelihood = self._likelihood(candidate, ranges)
            earlier, failure = self._failed.get(key, (-math.inf, None))
            if key in failures:
                self._failed[key] = (max(likelihood, earlier), failures[key])
            elif failure:
                self.has_judged = True
                if likelihood < earlier - tuning.IMPLAUSIBLE_NUMBERS:
                    start, end = min(ranges)[0], max(end for _, end in ranges)
                    outcome.failures.append(Violation(*key, failure.message, start, end))
                    candidate.implausible.append(failure)

    def _likelihood(self, candidate: Candidate, ranges: list[Range]) -> float:
        nodes = dict.fromkeys(node for span in ranges for node in candidate.within(*span))
        return sum(node.step.score - (0 if self.greedy else node.step.kept) for node in nodes)
