"""The speed benchmark's table and plot."""

from pathlib import Path

from matplotlib.figure import Figure

from loadtest.harness.data import Json
from loadtest.harness.results import grouped, table
from loadtest.harness.stats import ratio
from loadtest.tasks.loads import LOADS

BASELINE = "stock"
SETTING = ("model", "temperature", "load", "clients", "stream")
INPUTS = (*SETTING, "slow_compile", "first", "requests")


def report(records: list[Json]) -> str:
    sections = []
    for (model, temperature), found in grouped(records, "model", "temperature").items():
        rows = [_row(record, found) for record in sorted(found, key=_order)]
        sections.append(f"### {model}, temperature {temperature}\n\n{table(rows)}")
    return "\n\n".join(sections) or table([])


def _order(record: Json) -> tuple[object, ...]:
    inputs = (record[name] for name in INPUTS)
    return list(LOADS).index(record["load"]), *inputs, record["server"] != BASELINE


def _rate(record: Json, name: str) -> float | None:
    return ratio(record.get(name), record.get("seconds"))


def _row(record: Json, records: list[Json]) -> Json:
    def twin(fields: tuple[str, ...], **changes: object) -> Json:
        wanted = {name: record[name] for name in fields} | changes
        return next((other for other in records if wanted.items() <= other.items()), {})

    stock = twin(INPUTS, server=BASELINE)
    slow = record["slow_compile"]
    quiet = twin((*SETTING, "server", "requests"), slow_compile=False) if slow else {}
    return {
        "Load": record["load"] + " + slow compile" * slow,
        "Clients": record["clients"],
        "Stream": record["stream"],
        "Server": record["server"],
        "Valid": f"{record['valid']}/{record['requests']}",
        "Errors": len(record["errors"]) or None,
        "Valid/s": _rate(record, "valid"),
        "x stock": ratio(_rate(record, "valid"), _rate(stock, "valid")),
        "Grounded or runs/s": _rate(record, "sound"),
        "Tokens/s": _rate(record, "tokens"),
        "Tokens/s x stock": ratio(_rate(record, "tokens"), _rate(stock, "tokens")),
        "TTFT s": record["ttft"],
        "p50 s": record["p50"],
        "p99 s": record["p99"],
        "p99 x undisturbed": ratio(record["p99"], quiet.get("p99")),
        "Slow request s": record["slow_request"],
        "Memory MB": record["memory_mb"],
    }


def plot(records: list[Json], path: Path) -> None:
    """A panel for each load: valid answers a second against clients."""
    quiet = sorted((record for record in records if not record["slow_compile"]), key=_order)
    panels = grouped(quiet, "load", "model", "temperature")
    if not panels:
        return
    servers = sorted({record["server"] for record in quiet})
    columns = min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(4.5 * columns, 3.4 * rows), layout="constrained")
    for index, ((load, model, temperature), panel) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index, xscale="log", xlabel="clients")
        for (server, stream), line in grouped(panel, "server", "stream").items():
            axes.plot(
                [record["clients"] for record in line],
                [record["valid"] / record["seconds"] for record in line],
                "o--" if stream else "o-",
                color=f"C{servers.index(server)}",
                label=server + ", streamed" * stream,
            )
        clients = sorted({record["clients"] for record in panel})
        axes.set_xticks(clients, map(str, clients))
        axes.minorticks_off()
        axes.set(ylim=(0, None), ylabel="valid answers a second")
        axes.set_title(f"{load}\n{Path(model).name}, temperature {temperature}", fontsize="medium")
        axes.legend(fontsize="small")
    figure.savefig(path, dpi=120)
