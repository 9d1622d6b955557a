"""Judges for tests."""

SMALL_JUDGE = "cross-encoder/nli-deberta-v3-small"


class ScriptedJudge:
    """`holds` says whether a claim follows from its evidence."""

    def __init__(self, holds):
        self.holds, self.asked = holds, []

    async def support(self, pairs):
        self.asked += pairs
        return [0.98 if self.holds(*pair) else 0.02 for pair in pairs]
