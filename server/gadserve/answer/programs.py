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

    async def judge(self, candidate: Candidate, attempts: int, final: bool) -> None:
        """Refuse a repair that is not plausible, or an unfinished one that can no longer be.

        A mask will not end a query that has an unknown column, so the model would run on.
        """
        if not (broken := await self._broken()):
            return
        self.has_judged = bool(self.language.ddl)
        # At temperature 0 the later ones are what the search made of the first.
        meant = broken[:1] if self.prober.search.tree.greedy else broken
        text, prompt = candidate.drawn.decode(errors="replace"), self.prompt()
        is_plausible = self.language.is_plausible_repair
        if not any(is_plausible(text, each.text, prompt, final=final) for each in meant):
            raise refusals.no_plausible_repair(meant[0], attempts)

    async def changes(self) -> Changes:
        changes = Changes()
        for text, violation in await self._broken():
            changes.repair(violation, text)
        return changes

    async def _broken(self) -> list[Broken]:
        meant = await first_meant(self.prober, self.language) if self.probes else None
        failed = [
            Broken(each.text.decode(errors="replace"), each.outcome.violations[0])
            for each in self.rejected
        ]
        return [meant, *failed] if meant else failed
