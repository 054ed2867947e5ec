"""The result of a sweep, as data and as tables."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from dgl_infomax.evaluation.score import format_metric
from dgl_infomax.experiments.engine import PHASES
from dgl_infomax.experiments.hardware import format_machine
from dgl_infomax.experiments.runs import Runs, get_metric_sign
from dgl_infomax.experiments.tables import (
    format_duration,
    format_markdown_table,
    format_megabytes,
    format_number,
)

RESULTS_FILE, PHASES_FILE, SCALING_FILE = "bench.json", "phases.png", "scaling.png"
OK = "ok"
type Row = dict[str, Any]


def format_score(row: Row, part: str) -> str:
    """Return the metric and score of a finished `row` on the "valid" or "test" `part`, or "" if it has none."""
    score = row["score"] or {}
    if score.get(part) is None:
        return ""
    return f"{score['metric']} {format_mean_std(row, partial(format_metric, score['metric']), 'score', part)}"


def format_mean_std(row: Row, format_value: Callable[[float], str], *keys: str) -> str:
    """Format the value at the path `keys` in `row`, and its standard deviation if `row` has several seeds."""
    parts = Runs([row, row.get("std", {})]).get_values(*keys)
    return " ± ".join(map(format_value, parts))


def _format_rates(row: Row, peaks: list[str]) -> dict[str, str]:
    """Return the cells of a finished `row` in the table of rates, by column."""
    return {
        "Source": row["source"],
        "Case": row["case"],
        "seeds": str(len(row.get("seeds", ())) or ""),
        "job": format_mean_std(row, format_duration, "job_seconds"),
        "steps": f"{row['steps']:,.0f}",
        "per step": format_duration(row["step_seconds"]) if row["steps"] else "",
        "trained nodes/s": format_number(row["trained_nodes_per_second"]) if row["steps"] else "",
        "embedded nodes/s": format_number(row["embedded_nodes_per_second"]),
        **{
            f"{peak} MB": format_mean_std(row, format_megabytes, f"peak_{peak.lower()}_bytes")
            for peak in peaks
        },
        "validation": format_score(row, "valid"),
        "test": format_score(row, "test"),
        "split": row["score"]["split"] if row["score"] else "",
        "best": "*" * row["best"],
    }


@dataclass
class Benchmark:
    """One row for each case, with its `source`, `case`, `method`, `status` and, if that is "ok", measurements."""

    machine: dict[str, Any]
    rows: list[Row] = field(default_factory=list)

    def add_row(self, row: Row) -> None:
        """Append `row`, and set "best" in the row of its source that has the best validation score."""
        self.rows.append(row)
        rows = [other for other in self.rows if other["source"] == row["source"]]
        scored = [other for other in rows if (other.get("score") or {}).get("valid") is not None]
        best = max(
            scored, key=lambda r: get_metric_sign(r["score"]["metric"]) * r["score"]["valid"], default=None
        )
        for other in rows:
            other["best"] = other is best

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        times = [["Source", "Case", *PHASES, "total"]]
        for row in self.rows:
            cells = [""] * len(PHASES) + [row["status"]]
            if row["status"] == OK:
                cells = [f"{seconds:,.3f}" for seconds in (*row["seconds"].values(), row["total_seconds"])]
            times.append([row["source"], row["case"], *cells])
        parts = [
            format_machine(self.machine),
            "Seconds by phase:",
            format_markdown_table(times, text_columns=2),
        ]
        peaks = ["host", "mapped"] + ["GPU"] * bool(self.machine["gpu"])
        if rates := [_format_rates(row, peaks) for row in self.rows if row["status"] == OK]:
            header = [column for column in rates[0] if any(row[column] for row in rates)]
            table = format_markdown_table(
                [header, *([row[column] for column in header] for row in rates)], text_columns=2
            )
            notes = " ± is the standard deviation over the seeds." * any("std" in row for row in self.rows)
            notes += " * marks each source's best validation score." * ("best" in header)
            parts += [f"Time without the probe, rates, peak memory and score.{notes}", table]
        return "\n\n".join(parts)
