"""The table and the plot of the fidelity benchmark."""

from pathlib import Path

from matplotlib.figure import Figure

from loadtest.data import Json
from loadtest.fidelity.peers import PEERS
from loadtest.results import grouped, table

COLUMNS = {
    "task": "Task",
    "method": "Method",
    "distance": "Distance above noise",
    "tokens": "Tokens",
    "recomputed": "Recomputed",
    "seconds": "Seconds",
    "draws": "Draws",
}
_LABEL: Json = {"fontsize": 8, "rotation": 60}


def report(records: list[Json]) -> str:
    ordered = [record for group in grouped(records, "model", "task").values() for record in group]
    return table([{title: r.get(name) for name, title in COLUMNS.items()} for r in ordered])


def plot(records: list[Json], path: Path) -> None:
    if not (tasks := grouped(records, "task")):
        return
    rows = -(-len(tasks) // 4)
    figure = Figure(figsize=(14, 3.4 * rows), layout="constrained")
    for number, ((task,), group) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(rows, 4, number, title=task, xscale="log", ylim=(-0.08, 1))
        axes.set(xlabel="model tokens an answer", ylabel="total variation above noise")
        axes.set_xlim(1, max(1000, *(3 * record["tokens"] for record in group)))
        for record in group:
            point, peer = (record["tokens"], record["distance"]), record["method"] in PEERS
            axes.plot(*point, "s" if peer else "o", color="gray" if peer else "tab:blue")
            offset = (8, 2) if peer else (-4, 5)
            axes.annotate(record["method"], point, offset, textcoords="offset points", **_LABEL)
    figure.savefig(path, dpi=90)
