"""What to do about the results, in plain words. Only a gain that is beyond noise counts."""

from gadserve.commands.answers import pointer
from gadserve.commands.evaluation.results import Results, is_quietly_wrong, is_right
from gadserve.commands.evaluation.trials import ALIGNED, BASELINE, DESCRIBED

_NAMES = {ALIGNED: "gadserve's defaults", DESCRIBED: '"describe": true'}
_FEW_EXAMPLES = 100
_MOST_FIELDS = 5


def best_mode(results: Results) -> str:
    """Of gadserve's own. `describe` lengthens the prompt, so it has to earn its place."""
    if not results.challengers:
        return BASELINE
    if results.gain(DESCRIBED, is_right, base=ALIGNED).sign > 0:
        return DESCRIBED
    beats_masking = [mode for mode in results.challengers if results.gain(mode, is_right).sign > 0]
    return next(iter(beats_masking), ALIGNED)


def recommendation(results: Results) -> list[str]:
    if not results.challengers:
        unaligned = "This server does not align, so there is nothing to compare. Try `gad serve`."
        return [*_of_labels(results), unaligned]
    mode = best_mode(results)
    return [*_of_labels(results), _verdict(results, mode), *_of_fields(results, mode)]


def _of_labels(results: Results) -> list[str]:
    """A field that no mode ever gets right is more often a fault of its labels."""
    never_right = [
        pointer(field) or "/"
        for field in results.fields
        if not any(results.field_share(mode, field).part for mode in results.trials)
    ]
    advice = (
        f"First check the labels of {', '.join(never_right[:_MOST_FIELDS])}: no answer matched "
        "one. Keys, dates and letter case must be written as the answers have them."
    )
    return [advice] if never_right else []


def _verdict(results: Results, mode: str) -> str:
    accuracy, quiet = results.gain(mode, is_right), results.gain(mode, is_quietly_wrong)
    right, base = (results.share(each, is_right).value for each in (mode, BASELINE))
    wrong, base_wrong = (results.share(each, is_quietly_wrong).value for each in (mode, BASELINE))
    of_accuracy = f"{right:.0%} of the answers are right, against {base:.0%} under masking."
    of_flags = f"{wrong:.0%} are wrong with no flag, against {base_wrong:.0%}."
    if accuracy.sign > 0:
        return f"Use {_NAMES[mode]}: {of_accuracy} {of_flags}"
    if accuracy.sign < 0 and quiet.sign < 0:
        return (
            f"It is a trade. With {_NAMES[mode]}, {of_accuracy} But {of_flags} Keep masking only "
            "if a wrong answer costs you less than a flag or a refusal."
        )
    if accuracy.sign < 0 or quiet.sign > 0:
        return f"Keep masking. With {_NAMES[mode]}, {of_accuracy} {of_flags}"
    if quiet.sign < 0:
        return f"No difference in accuracy, but use {_NAMES[mode]} for the flags: {of_flags}"
    verdict = (
        f"No difference. With {_NAMES[mode]}, {of_accuracy} The true gain may be anything from "
        f"{100 * accuracy.low:+.0f} to {100 * accuracy.high:+.0f} points."
    )
    return verdict + " More examples would narrow that." * (results.size < _FEW_EXAMPLES)


def _of_fields(results: Results, mode: str) -> list[str]:
    if len(results.fields) < 2:
        return []
    signs = {pointer(field): results.field_gain(mode, field).sign for field in results.fields}
    return [
        f"{word} than under masking: {', '.join(names[:_MOST_FIELDS])}."
        for word, wanted in (("Fields that are better", 1), ("Fields that are worse", -1))
        if (names := [name for name, sign in signs.items() if sign == wanted])
    ]
