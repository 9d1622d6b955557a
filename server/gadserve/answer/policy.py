"""What a request's `alignment` and `on_length` mean for its rollouts and its search."""

from dataclasses import dataclass

from msgspec.structs import replace

from gadserve.answer.options import Defaults
from gadserve.answer.task import Task
from gadserve.rollout.messages import Settings

_HORIZON = 32
_THOROUGH = 16  # `exact` and `probabilities` default to this many times the budget.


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
    def of(cls, task: Task, sampling: Settings, defaults: Defaults, seeded: bool) -> "Policy":
        """`sampling` holds the request's own parameters, and the scope of its adapter and salt."""
        ask, alignment = task.ask, task.ask.options.alignment
        exact, is_choice = alignment.mode == "exact", task.constraint.spec.kind == "choice"
        horizon = 0 if alignment.mode == "mask" else alignment.horizon
        if horizon is None and not (exact or is_choice):
            horizon = _HORIZON
        # Votes pool probability, which a greedy path does not have.
        temperature = sampling.temperature or float(alignment.votes > 1)
        fields = bool(task.constraint.plans) and not exact and not alignment.horizon
        on_length = ask.options.on_length or ("error" if ask.tools or ask.language else "close")
        learns = not (exact or seeded or horizon == 0 or sampling.altered)
        # Values that were learned on one model say nothing of another.
        model = (temperature, *sampling.shaping, *sorted(sampling.stop_tokens))
        settings = replace(
            sampling,
            temperature=temperature,
            spans=task.spans,
            guard=on_length == "close",
            horizon=horizon,
            # Most tokens may follow in an expression too, which is no free text for that.
            open_cuts=not (exact or ask.language),
            field_cuts=fields,
            ties=fields and horizon != 0,
            beta=alignment.beta if learns else 0.0,
            scope=None if seeded else f"{sampling.scope} {model} {fields}",
            live=sampling.live or task.early,
        )
        scoring = Settings(
            sampling.grammar,
            sampling.max_tokens,
            temperature or 1.0,
            sampling.shaping,
            guard=False,
            masked=alignment.mode == "mask",
            scope=settings.scope,
            drafts=sampling.drafts,
        )
        budget = defaults.budget if alignment.budget is None else alignment.budget
        thorough = budget * (_THOROUGH if alignment.budget is None else 1)
        return cls(
            settings,
            scoring,
            retries=defaults.retries if ask.options.retries is None else ask.options.retries,
            tells=bool(ask.tools) and (ask.options.on_bad_call or defaults.on_bad_call) == "tell",
            budget=thorough if exact else budget,
            scoring_budget=thorough,
            exact=exact,
            provable=is_choice and horizon is None and not settings.beta,
            shares_tree=exact or (is_choice and alignment.mode == "auto"),
        )
