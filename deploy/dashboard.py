"""Builds the Grafana dashboard. Run `python deploy/dashboard.py` to rewrite its JSON."""

from dataclasses import dataclass
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef, LegendDisplayMode, LegendPlacement
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataTransformerConfig,
    VariableRefresh,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

PATH = Path(__file__).parent / "grafana" / "dashboards" / "gadserve.json"
SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
GRID_COLUMNS = 24
WORST_FIELDS = 20


@dataclass(frozen=True, slots=True)
class Panel:
    title: str
    description: str
    query: str
    unit: str = "percentunit"
    legend: str = "{{schema}}"


@dataclass(frozen=True, slots=True)
class Ranking:
    """A table of the series that counted most in the dashboard's time range."""

    title: str
    description: str
    query: str


def worst(metric: str, by: str) -> str:
    series = f'gad_{metric}{{schema=~"$schema"}}'
    # A field's series begins with its first failure, which increase() cannot see.
    new = f"{series} unless {series} offset $__range"
    counts = f"sum by ({by}) (({new}) or increase({series}[$__range]))"
    return f"sort_desc(topk({WORST_FIELDS}, round({counts}) > 0))"


def rate(metric: str, where: str = "", by: str = "schema") -> str:
    selector = ", ".join(filter(None, ['schema=~"$schema"', where]))
    return f"sum by ({by}) (rate(gad_{metric}{{{selector}}}[$__rate_interval]))"


def ratio(part: str, whole: str) -> str:
    # With no traffic, draw a gap: 0 / 0 would put NaN in the legend.
    return f"{part} / ({whole} > 0)"


def share(metric: str, where: str) -> str:
    return ratio(rate(metric, where), rate(metric))


def mean(histogram: str) -> str:
    return ratio(rate(f"{histogram}_sum"), rate(f"{histogram}_count"))


def p95(histogram: str) -> str:
    return f"histogram_quantile(0.95, {rate(f'{histogram}_bucket', by='schema, le')}) >= 0"


ROWS: dict[str, list[Panel | Ranking]] = {
    "Valid is not the same as right": [
        Panel(
            "Schema validity",
            "First candidates that fit the schema or grammar.",
            ratio(rate("schema_valid_total"), rate("outputs_total")),
        ),
        Panel(
            "Valid but wrong",
            "Valid first candidates that fail a check: what a grammar alone would have shipped.",
            ratio(rate("valid_but_wrong_total"), rate("schema_valid_total")),
        ),
    ],
    "Which field": [
        Ranking(
            "Failing fields",
            "Failed checks over all candidates. --gad-failure-log keeps examples.",
            worst("field_failures_total", by="schema, field, check"),
        ),
        Ranking(
            "Overruled fields",
            "Values returned that are not what the model meant.",
            worst("field_overruled_total", by="schema, field"),
        ),
        Ranking(
            "Repaired fields",
            "Values that failed a check and were replaced before the answer came back.",
            worst("field_repairs_total", by="schema, field, check"),
        ),
    ],
    "Checks": [
        Panel(
            "Failures by check",
            "Failed checks a second, over all candidates.",
            rate("check_failures_total", by="check"),
            "ops",
            "{{check}}",
        ),
        Panel(
            "Regenerations",
            "Candidates drawn again after a failed check, for each first candidate.",
            ratio(rate("regenerations_total"), rate("outputs_total")),
            "short",
        ),
        Panel(
            "Dropped items",
            "Array items a second removed by on_fail: drop.",
            rate("dropped_items_total"),
            "ops",
        ),
    ],
    "Answers": [
        Panel(
            "Requests by outcome",
            "Constrained API requests a second.",
            rate("requests_total", by="outcome"),
            "reqps",
            "{{outcome}}",
        ),
        Panel(
            "Empty results",
            "Answers that hold only nulls and empty values. Abstaining passes every check.",
            ratio(rate("empty_results_total"), rate("answers_total")),
        ),
        Panel(
            "Cut at max_tokens",
            "Requests that were closed early or refused because max_tokens ran out.",
            share("requests_total", 'outcome="length"'),
        ),
    ],
    "Alignment": [
        Panel(
            "Exact draws",
            "Answers proven to be exact draws from the posterior.",
            share("answers_total", 'exact="true"'),
        ),
        Panel(
            "Search cost", "Mean tokens beyond the answer's own.", mean("search_tokens"), "short"
        ),
        Panel(
            "Log mass",
            "Mean estimate of log P(constraint), in nats. Very low: prompt and schema disagree.",
            f"-({mean('log_mass')})",
            "short",
        ),
    ],
    "Time": [
        Panel("Latency", "Whole request, 95th percentile.", p95("request_seconds"), "s"),
        Panel("Compile time", "One constraint, 95th percentile.", p95("compile_seconds"), "s"),
        Panel("Mask time", "An answer's mean a token, 95th percentile.", p95("mask_seconds"), "s"),
    ],
    "Capacity": [
        Panel(
            "Grammar cache hits",
            "Look-ups that found a compiled grammar.",
            share("grammar_cache_total", 'result="hit"'),
        ),
        Panel(
            "Model tokens",
            "Tokens a second that vLLM generates, for all traffic, search included.",
            "sum by (instance) (rate(vllm:generation_tokens_total[$__rate_interval]))",
            "short",
            "{{instance}}",
        ),
        Panel(
            "Engine queue",
            "Rollouts and plain requests that wait for a slot. Add replicas if it stays above 0.",
            "sum by (instance) (vllm:num_requests_waiting)",
            "short",
            "{{instance}}",
        ),
    ],
}


def draw(panel: Panel, width: int) -> timeseries.Panel:
    query = prometheus.Dataquery().ref_id("A").expr(panel.query).legend_format(panel.legend)
    legend = common.VizLegendOptions().show_legend(True).placement(LegendPlacement.BOTTOM)
    chart = (
        timeseries.Panel()
        .title(panel.title)
        .description(panel.description)
        .datasource(SOURCE)
        .with_target(query)
        .unit(panel.unit)
        .legend(legend.display_mode(LegendDisplayMode.LIST).calcs(["lastNotNull"]))
        .fill_opacity(10)
        .span(width)
        .height(8)
    )
    return chart.min(0).max(1) if panel.unit == "percentunit" else chart.axis_soft_min(0)


def tabulate(ranking: Ranking, width: int) -> table.Panel:
    query = prometheus.Dataquery().ref_id("A").expr(ranking.query).instant()
    columns = {
        "excludeByName": {"Time": True},
        "indexByName": {"schema": 0, "field": 1, "check": 2, "Value": 3},
        "renameByName": {"schema": "schema or tool", "Value": "count"},
    }
    return (
        table.Panel()
        .title(ranking.title)
        .description(ranking.description)
        .datasource(SOURCE)
        .with_target(query.format(PromQueryFormat.TABLE))
        .with_transformation(DataTransformerConfig(id_val="organize", options=columns))
        .no_value("None")
        .span(width)
        .height(8)
    )


def render() -> str:
    schema = (
        dashboard.QueryVariable("schema")
        .datasource(SOURCE)
        .query('label_values({__name__=~"gad_requests_total|gad_field_.*_total"}, schema)')
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )
    board = (
        dashboard.Dashboard("gadserve")
        .uid("gadserve")
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(schema)
    )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            width = GRID_COLUMNS // len(panels)
            board.with_panel(
                draw(panel, width) if isinstance(panel, Panel) else tabulate(panel, width)
            )
    built = board.build()
    for number, item in enumerate(built.panels or [], start=1):
        item.id_val = number
    return JSONEncoder(sort_keys=True, indent=2).encode(built) + "\n"


if __name__ == "__main__":
    PATH.write_text(render())
