"""A query that runs only because it asks something else is worse than an error."""

from collections.abc import Callable
from dataclasses import dataclass

from gadserve.answer import refusals
from gadserve.answer.candidate import Candidate
from gadserve.answer.changes import Changes
from gadserve.conflict.probe import Prober
from gadserve.conflict.programs import Broken, first_meant
from gadserve.languages import Language


@dataclass
class Repairs:
    """Compares one answer's program with those that the model wrote, or meant, before it."""

    language: Language
    prober: Prober
    prompt: Callable[[], str]
    probes: bool  # The caller wants to know what the mask changed.
    rejected: list[Candidate]  # Those that have failed their check so far.
    has_judged: bool = False  # A repair had to be plausible, so the draw is not the posterior's.

    async def refuse_if_run_on(self, candidate: Candidate, attempts: int) -> None:
        """Refuse an unfinished program that can no longer be a plausible repair.

        A mask will not end a query that has an unknown column, so the model would run on.
        """
        self._judge(candidate, await self._broken(), attempts, final=False)

    async def changes(self, answer: Candidate, attempts: int) -> Changes:
        """Return the programs that the answer repairs, or refuse it if that is not plausible."""
        broken, changes = await self._broken(), Changes()
        self._judge(answer, broken, attempts, final=True)
        for text, violation in broken:
            changes.repair(violation, text)
        return changes

    def _judge(
        self, candidate: Candidate, broken: list[Broken], attempts: int, final: bool
    ) -> None:
        if not broken:
            return
        self.has_judged = bool(self.language.ddl)
        # At temperature 0 the later ones are what the search made of the first.
        meant = broken[:1] if self.prober.search.tree.greedy else broken
        text, prompt = candidate.drawn.decode(errors="replace"), self.prompt()
        is_plausible = self.language.is_plausible_repair
        if not any(is_plausible(text, each.text, prompt, final=final) for each in meant):
            raise refusals.no_plausible_repair(meant[0], attempts)

    async def _broken(self) -> list[Broken]:
        meant = await first_meant(self.prober, self.language) if self.probes else None
        failed = [
            Broken(each.text.decode(errors="replace"), each.outcome.violations[0])
            for each in self.rejected
        ]
        return [meant, *failed] if meant else failed
