"""The table and the plot of the fidelity benchmark."""

from pathlib import Path

from matplotlib.figure import Figure

from loadtest.fidelity.peers import PEERS
from loadtest.harness.data import Json
from loadtest.harness.results import grouped, table

COLUMNS = {
    "task": "Task",
    "method": "Method",
    "distance": "Distance above noise",
    "tokens": "Tokens",
    "recomputed": "Recomputed",
    "seconds": "Seconds",
    "draws": "Draws",
}


def report(records: list[Json]) -> str:
    ordered = [record for group in grouped(records, "model", "task").values() for record in group]
    return table([{title: r.get(name) for name, title in COLUMNS.items()} for r in ordered])


def plot(records: list[Json], path: Path) -> None:
    if not (tasks := grouped(records, "task")):
        return
    rows, marks = -(-len(tasks) // 4), {}
    methods = [method for (method,) in grouped(records, "method")]
    figure = Figure(figsize=(14, 3.4 * rows), layout="constrained")
    for number, ((task,), group) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(rows, 4, number, title=task, xscale="log", ylim=(-0.08, 1))
        axes.set(xlabel="model tokens an answer", ylabel="total variation above noise")
        axes.set_xlim(1, max(1000, *(3 * record["tokens"] for record in group)))
        for record in group:
            method = record["method"]
            style: Json = {"marker": "x" if method in PEERS else "o", "alpha": 0.8, "ls": ""}
            point, colour = (record["tokens"], record["distance"]), f"C{methods.index(method)}"
            (marks[method],) = axes.plot(*point, color=colour, **style)
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=len(marks))
    figure.savefig(path, dpi=90)
