"""Test texts against a constraint, with no model. `gad lint` and the HTTP route share this."""

from typing import NotRequired, TypedDict

from gadserve import limits
from gadserve.answer.compiled import CompiledRequest
from gadserve.constraint.json.sorting import Sorted
from gadserve.constraint.sandbox import Sandbox
from gadserve.constraint.spec import Trial
from gadserve.errors import LimitExceeded


class Result(TypedDict):
    grammar: bool
    checker: bool
    violations: list[dict[str, str]]
    support: NotRequired[dict[str, float]]


def sorting(request: CompiledRequest) -> list[Sorted]:
    lowered = request.constraint.plans
    # A tool whose arguments we did not lower has only the checker to rely on.
    plans = [
        next((each for each in lowered if each.schema.root == plan.schema.root), plan)
        for plan in request.tool_plans.values()
    ] or lowered
    if plans:
        return [entry for plan in plans for entry in plan.sorting()]
    whole = [Sorted(path="", keyword=request.constraint.spec.kind, enforced="mask")]
    return whole + [Sorted(path="", keyword="language", enforced="checker")] * bool(
        request.parsed.language
    )


async def judge_texts(request: CompiledRequest, texts: list[str], sandbox: Sandbox) -> list[Result]:
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    if len(texts) > limits.CHECK_TEXTS or sum(map(len, encoded)) > limits.CHECK_TEXT_BYTES:
        raise LimitExceeded(
            f"texts may hold {limits.CHECK_TEXTS} texts and {limits.CHECK_TEXT_BYTES} bytes.",
            param="texts",
        )
    trial = Trial(request.constraint.built.program, encoded, request.spans, request.indexes)
    masked = await sandbox.admits(trial) if texts else []
    results = []
    for text, (fits, passes) in zip(encoded, masked, strict=True):
        # A document or a program has a judge of its own. Any other text is judged by its grammar.
        judged = fits or request.document or request.parsed.language
        outcome = await request.review()(text, final=True) if judged else None
        violations = [*outcome.violations, *outcome.dropped] if outcome else []
        clean = outcome is not None and not (outcome.failures or outcome.dropped)
        result = Result(grammar=passes, checker=clean, violations=[v.body() for v in violations])
        if outcome and outcome.support:
            result["support"] = outcome.support
        results.append(result)
    return results
