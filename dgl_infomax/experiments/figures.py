"""The figures of a sweep."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from dgl_infomax.experiments.engine import PHASES
from dgl_infomax.experiments.results import OK, PHASES_FILE, SCALING_FILE, Row, format_mean_std, format_score
from dgl_infomax.experiments.tables import format_duration
from dgl_infomax.utils.filesystem import write_atomically

# Green is loading and preprocessing, orange batching, blue training and purple inference.
# The probe is not part of the job, so the figures omit its time.
_JOB_PHASES = [phase for phase in PHASES if phase != "probe"]
_COLORS = dict(zip(_JOB_PHASES, map(colormaps["tab20c"], (8, 10, 4, 6, 0, 1, 3, 12, 18)), strict=True))
_LEGEND_STYLE: dict[str, Any] = {"loc": "outside lower center", "frameon": False}


def save_figures(rows: list[Row], directory: Path, overwrite: bool) -> None:
    """Plot the time by phase of `rows` into `directory`, and the scaling if their graphs differ in size."""
    figures = {PHASES_FILE: plot_phases(rows)}
    finished = [row for row in rows if row["status"] == OK]
    if len({(row["nodes"], row["edges"]) for row in finished}) > 1:
        figures[SCALING_FILE] = plot_scaling(finished)
    for name, figure in figures.items():
        with write_atomically(directory / name, overwrite=overwrite) as temporary_path:
            figure.savefig(temporary_path, dpi=130)


def plot_phases(rows: list[Row]) -> Figure:
    """Return a figure of `rows` with a panel per source and a stacked bar per case."""
    sources = _group_rows(rows, "source")
    figure = Figure(figsize=(10, 0.6 + 0.8 * len(sources) + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots(len(sources), squeeze=False, height_ratios=list(map(len, sources.values())))[:, 0]
    for axis, (source, cases) in zip(axes, sources.items(), strict=True):
        for index, row in enumerate(cases):
            end = 0.0
            for phase, color in _COLORS.items() if row["status"] == OK else ():
                axis.barh(index, row["seconds"][phase], 0.7, left=end, color=color)
                end += row["seconds"][phase]
            std = row.get("std", {}).get("job_seconds", 0)
            if std:
                axis.errorbar(end, index, xerr=std, color="black", capsize=3, linewidth=1)
            is_marked = row.get("best", False) and len(cases) > 1
            label, weight = _format_bar_label(row, is_marked), "bold" if is_marked else "normal"
            axis.annotate(
                label,
                (end + std, index),
                (6, 0),
                textcoords="offset points",
                va="center",
                size="small",
                weight=weight,
            )
        max_seconds = max(row.get("job_seconds", 0) for row in cases) or 1
        axis.set(xlim=(0, 1.75 * max_seconds), ylim=(len(cases) - 0.5, -0.5))
        axis.set_yticks(range(len(cases)), [row["case"] for row in cases])
        axis.set_title(_format_source(source, cases), loc="left", parse_math=False, size="medium")
        axis.spines[["top", "right"]].set_visible(False)
    seeds = max(len(row.get("seeds", ())) for row in rows)
    axes[-1].set_xlabel("seconds" + f" (mean ± standard deviation over {seeds} seeds)" * (seeds > 1))
    handles = [Patch(color=color, label=phase) for phase, color in _COLORS.items()]
    figure.legend(handles=handles, ncols=len(handles), fontsize="small", columnspacing=1, **_LEGEND_STYLE)
    return figure


def plot_scaling(rows: list[Row]) -> Figure:
    """Return a log-log figure of `rows` against graph size, with a panel per measure and a line per case."""
    measures: dict[str, Callable[[Row], float]] = {
        "job, seconds": lambda row: row["job_seconds"],
        "training step, ms": lambda row: 1000 * (row["step_seconds"] or 0),
        "inference, seconds": lambda row: row["seconds"]["inference"],
        "peak host memory, MB": lambda row: row["peak_host_bytes"] / 1e6,
        "peak mapped files, MB": lambda row: row["peak_mapped_bytes"] / 1e6,
        "peak GPU memory, MB": lambda row: row["peak_gpu_bytes"] / 1e6,
    }
    measures = {title: measure for title, measure in measures.items() if any(map(measure, rows))}
    rows = sorted(rows, key=_get_graph_size)
    figure = Figure(figsize=(11, 7), layout="constrained")
    for index, (title, measure) in enumerate(measures.items(), 1):
        axis = figure.add_subplot(
            2, 3, index, title=title, xlabel="nodes + edges", xscale="log", yscale="log"
        )
        for case, points in _group_rows(rows, "case").items():
            sizes, values = list(map(_get_graph_size, points)), list(map(measure, points))
            (line,) = axis.plot(sizes, values, "o-", label=case)
            if all("std" in point for point in points):
                errors = [measure(point["std"]) for point in points]
                axis.errorbar(sizes, values, errors, fmt="none", color=line.get_color(), capsize=3)
        _format_log_axis(axis.xaxis, list(map(_get_graph_size, rows)), EngFormatter(sep=""))
        _format_log_axis(axis.yaxis, list(filter(None, map(measure, rows))), "{x:g}")
        axis.grid(alpha=0.3)
    sources = (_format_source(source, cases) for source, cases in _group_rows(rows, "source").items())
    figure.suptitle(textwrap.fill("; ".join(sources), 150), size="small", parse_math=False)
    figure.legend(*axis.get_legend_handles_labels(), ncols=3, **_LEGEND_STYLE)
    return figure


def _format_log_axis(axis: Any, values: list[float], formatter: Any) -> None:
    """Give `axis` round ticks, and at least a decade around `values`, so that a flat line looks flat."""
    ratio = max(values) / min(values)
    margin = max(1.5, (10 / ratio) ** 0.5)
    axis.axes.set(**{f"{axis.axis_name}lim": (min(values) / margin, max(values) * margin)})
    axis.set(
        major_locator=LogLocator(subs=(1, 3) if ratio < 100 else (1,)),
        major_formatter=formatter,
        minor_formatter=NullFormatter(),
    )


def _format_source(source: str, rows: list[Row]) -> str:
    """Return the name `source` with the split of its `rows`, if they have scores."""
    splits = dict.fromkeys(row["score"]["split"] for row in rows if row.get("score"))
    return source + f" (split: {'; '.join(splits)})" * bool(splits)


def _format_bar_label(row: Row, is_marked: bool) -> str:
    if row["status"] != OK:
        return row["status"]
    lines = [format_mean_std(row, format_duration, "job_seconds") + ", best by validation" * is_marked]
    scores = {"validation": format_score(row, "valid"), "test": format_score(row, "test")}
    return "\n".join(lines + [f"{part} {score}" for part, score in scores.items() if score])


def _get_graph_size(row: Row) -> int:
    return row["nodes"] + row["edges"]


def _group_rows(rows: list[Row], key: str) -> dict[str, list[Row]]:
    return {
        value: [row for row in rows if row[key] == value] for value in dict.fromkeys(row[key] for row in rows)
    }
