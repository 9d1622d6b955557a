"""How well a score ranks values, and how true it is as a probability."""

from pathlib import Path

import numpy as np
from gadserve.commands.statistics import cuts
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from loadtest.harness.data import Json

SCORES = {"confidence": "Confidence", "logprob": "Mean log probability", "votes": "Five votes"}
_BINS = 5

Floats = NDArray[np.float64]


def _column(values: list[Json], name: str) -> Floats:
    return np.array([value[name] for value in values], np.float64)


def auroc(scores: Floats, right: Floats) -> float:
    """The chance that a right value scores higher than a wrong one."""
    higher, lower = scores[right == 1], scores[right == 0]
    return float(mannwhitneyu(higher, lower).statistic / (len(higher) * len(lower)))


def calibration(values: list[Json]) -> tuple[Floats, Floats]:
    """Return the mean confidence and the share that is right, for each fifth of the values."""
    confidence, right = _column(values, "confidence"), _column(values, "right")
    bins = np.array_split(confidence.argsort(), _BINS)
    return np.array([confidence[b].mean() for b in bins]), np.array([right[b].mean() for b in bins])


def summary(values: list[Json]) -> Json:
    right = _column(values, "right")
    ranks = {
        f"AUROC: {title}": auroc(_column(values, name), right) for name, title in SCORES.items()
    }
    said, found = calibration(values)
    error = float(np.abs(said - found).mean())
    return (
        {"Values": len(values), "Right": f"{right.mean():.0%}"}
        | ranks
        | {"Calibration error": error}
    )


def _risk_by_coverage(values: list[Json], score: str) -> tuple[list[float], list[float]]:
    found = list(cuts((value[score], value["right"]) for value in values))
    return [cut.coverage.value for cut in found], [1 - cut.precision.value for cut in found]


def plot(samples: dict[str, list[Json]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.2 * (len(samples) + 1), 3.2), layout="constrained")
    *panels, last = figure.subplots(1, len(samples) + 1)
    last.plot([0, 1], [0, 1], color="0.8")
    for panel, (task, values) in zip(panels, samples.items(), strict=True):
        for name, title in SCORES.items():
            curve = _risk_by_coverage(values, name)
            panel.plot(*curve, label=title, marker="." if name == "votes" else "")
        panel.set(title=task, xlabel="Share of values kept", ylabel="Share of those that is wrong")
        panel.set(xlim=(0.1, 1), ylim=(0, None))
        last.plot(*calibration(values), marker=".", label=task)
    panels[0].legend(fontsize=8)
    last.set(title="Calibration", xlabel="Confidence", ylabel="Share that is right")
    last.legend(fontsize=8)
    figure.savefig(path, dpi=90)
