"""The search policy: what a request's fields mean for its rollouts and its search."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from gadserve import tuning
from gadserve.answer.compiled import CompiledRequest
from gadserve.request.options import Defaults
from gadserve.rollout.settings import Learning, Sampling, Settings, Stopping
from gadserve.segmentation import Subject, segmentation_for


@dataclass(frozen=True)
class Policy:
    settings: Settings
    scoring: Settings  # For `probabilities`: no cuts, no learned values, no checks.
    retries: int
    tells: bool  # A refused call goes back to the model.
    budget: int
    scoring_budget: int
    exact: bool
    provable: bool  # In `auto`, nothing can settle a text early and no value steers it.
    shares_tree: bool  # One draw's rollouts save the next one's. Else draws run side by side.

    @classmethod
    def of(
        cls, request: CompiledRequest, given: Settings, defaults: Defaults, seeded: bool
    ) -> "Policy":
        """`given` holds the request's own parameters, and the scope of its adapter and salt."""
        options, alignment = request.parsed.options, request.parsed.options.alignment
        subject = Subject(alignment.mode, _kind_of_text(request), alignment.horizon)
        settings = _for_drawing(request, given, subject, seeded)
        exact, is_choice = subject.mode == "exact", subject.kind == "choice"
        if alignment.budget is None:
            budget, thorough = defaults.budget, defaults.budget * tuning.THOROUGH_BUDGETS
        else:
            budget = thorough = alignment.budget
        revises_all = is_choice and settings.segmentation.horizon is None
        return cls(
            settings,
            _for_scoring(settings, masked=subject.mode == "mask"),
            retries=defaults.retries if options.retries is None else options.retries,
            tells=bool(request.parsed.tools)
            and (options.on_bad_call or defaults.on_bad_call) == "tell",
            budget=thorough if exact else budget,
            scoring_budget=thorough,
            exact=exact,
            provable=revises_all and not settings.learning.beta,
            shares_tree=exact or (is_choice and subject.mode == "auto"),
        )


def _kind_of_text(request: CompiledRequest) -> Literal["documents", "choice", "program", "text"]:
    if request.parsed.language:
        return "program"
    if request.constraint.plans:
        return "documents"
    return "choice" if request.constraint.spec.kind == "choice" else "text"


def _for_drawing(
    request: CompiledRequest, given: Settings, subject: Subject, seeded: bool
) -> Settings:
    options, sampling = request.parsed.options, given.sampling
    if sampling.greedy and options.alignment.votes > 1:
        # Votes pool probability, which a greedy path does not have.
        sampling = replace(sampling, temperature=1.0)
    # A call or a program that was cut short and closed would run with half its conditions.
    on_length = options.on_length or (
        "error" if request.parsed.tools or request.parsed.language else "close"
    )
    settings = replace(
        given,
        sampling=sampling,
        stopping=replace(given.stopping, guard=on_length == "close"),
        segmentation=segmentation_for(subject),
        spans=request.spans,
        live=given.live or request.early,
    )
    beta = 0.0 if subject.mode == "exact" else options.alignment.beta
    return replace(settings, learning=Learning() if seeded else _learning(settings, beta))


def _learning(settings: Settings, beta: float) -> Learning:
    """Values that were learned on one distribution say nothing of another."""
    sampling, segmentation = settings.sampling, settings.segmentation
    model = (float(sampling.temperature), *sampling.shaping, *sorted(settings.stopping.tokens))
    scope = f"{settings.learning.scope} {model} {segmentation.by_field}"
    uses_values = segmentation.horizon != 0 and not sampling.altered
    return Learning(scope, beta if uses_values else 0.0)


def _for_scoring(drawing: Settings, masked: bool) -> Settings:
    sampling = drawing.sampling
    return Settings(
        drawing.grammar,
        drawing.max_tokens,
        Sampling(sampling.temperature or 1.0, sampling.shaping, masked=masked),
        Stopping(guard=False),
        learning=Learning(drawing.learning.scope),
        drafts=drawing.drafts,
    )
