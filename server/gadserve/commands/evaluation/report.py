"""The sections of the report, which the terminal and the page both show."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from gadserve.commands import answers
from gadserve.commands.evaluation.advice import best_mode, recommendation
from gadserve.commands.evaluation.results import Results, is_quietly_wrong, is_right
from gadserve.commands.evaluation.trials import BASELINE, Trial
from gadserve.commands.statistics import cuts

Row = dict[str, object]
_MOST_FIELDS, _WORST_EXAMPLES, _MOST_UNSCORED = 50, 10, 5


class Section(NamedTuple):
    title: str
    notes: Sequence[str]
    rows: Sequence[Row] = ()


def report(results: Results, precision: float) -> list[Section]:
    sections = [
        _unscored(results),
        _whole_answers(results),
        _fields(results),
        _confidence(results, precision),
        _worst(results),
        Section("Recommendation", recommendation(results)),
    ]
    return [section for section in sections if section]


def _unscored(results: Results) -> Section | None:
    if not results.unscored:
        return None
    return Section(f"Not scored: {len(results.unscored)}", results.unscored[:_MOST_UNSCORED])


def _whole_answers(results: Results) -> Section:
    rows: list[Row] = [
        {
            "Mode": mode,
            "Right": results.share(mode, is_right),
            "Gain": "" if mode == BASELINE else results.gain(mode, is_right),
            "Wrong with no flag": results.share(mode, is_quietly_wrong),
            "Flagged": results.share(mode, lambda trial: bool(trial.flags)),
            "Errors": results.share(mode, lambda trial: bool(trial.error)),
            "Tokens": f"{fmean(trial.tokens for trial in trials):.0f}",
        }
        for mode, trials in results.trials.items()
    ]
    note = (
        "An error counts as wrong. A gain is in points over masking, with its paired 95% interval. "
        "Tokens are those generated for an answer, search included."
    )
    return Section("Whole answers", [note], rows)


def _fields(results: Results) -> Section | None:
    if list(results.fields) == [()]:
        return None
    mode, rows = best_mode(results), []
    for field in sorted(results.fields, key=lambda field: results.field_share(mode, field).value):
        row: Row = {
            "Field": answers.pointer(field) or "/",
            BASELINE: results.field_share(BASELINE, field),
        }
        for each in results.challengers:
            row[each], row[f"Gain of {each}"] = (
                results.field_share(each, field),
                results.field_gain(each, field),
            )
        rows.append(row)
    note = "The worst comes first. A field within a list is right if it is in all the items."
    return Section("Accuracy by field", [note], rows[:_MOST_FIELDS])


def _confidence(results: Results, precision: float) -> Section | None:
    rows = [_threshold(mode, results.trials[mode], precision) for mode in results.challengers]
    note = (
        f"The lowest confidence above which {precision:.1%} of the values were right. It was "
        "picked on these same examples, so count on the lower limit."
    ).replace(".0%", "%")
    return Section("Confidence", [note], rows) if rows else None


def _threshold(mode: str, trials: list[Trial], precision: float) -> Row:
    values = (value for trial in trials for value in trial.values)
    scored = [(v.confidence, v.is_right) for v in values if v.confidence is not None]
    cut = next((c for c in reversed(list(cuts(scored))) if c.precision.value >= precision), None)
    return {
        "Mode": mode,
        "Threshold": f"{cut.threshold:g}" if cut else "none reaches it",
        "Values kept": cut.coverage if cut else "",
        "Of those, right": cut.precision if cut else "",
        "Lower 95% limit": f"{cut.precision.interval()[0]:.0%}" if cut else "",
    }


def _worst(results: Results) -> Section | None:
    mode = best_mode(results)
    wrong = [trial for trial in results.trials[mode] if not trial.is_right]
    wrong.sort(key=lambda trial: (trial.is_quietly_wrong, _surest_error(trial)), reverse=True)
    note = f"In the mode {mode}. First those with no flag, and of those the most confident."
    rows = [_mistake(trial) for trial in wrong[:_WORST_EXAMPLES]]
    return Section("Worst examples", [note], rows) if rows else None


def _surest_error(trial: Trial) -> float:
    return max((value.confidence or 0 for value in trial.values if not value.is_right), default=0)


def _mistake(trial: Trial) -> Row:
    """Show the field with the wrong value that the server was surest of."""
    wrong = [value for value in trial.values if not value.is_right]
    surest = max(wrong, key=lambda value: value.confidence or 0, default=None)
    missed = (field for field in trial.example.fields() if not trial.has_right(field))
    field = () if trial.error else answers.field_of(surest.path) if surest else next(missed, ())
    return {
        "Example": trial.example.name,
        "Field": answers.pointer(field) or "/",
        "Expected": answers.shown(answers.values_at(trial.example.expected, field)),
        "Answer": "" if trial.error else answers.shown(answers.values_at(trial.answer, field)),
        "Confidence": "" if not surest or surest.confidence is None else f"{surest.confidence:.2f}",
        "Flag": trial.error or next(iter(trial.flags.values()), ""),
    }
