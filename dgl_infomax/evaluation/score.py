"""The result of an evaluation."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from dgl_infomax.errors import InputError, Option

PREDICTOR, EMBEDDINGS = "link predictor", "embeddings"  # a `Score.probe`, and the key of its plain baseline


@dataclass(frozen=True)
class Score:
    """Report `test`, with the name of the `split`. Every metric is at most 1, except "mae", in the labels' unit."""

    task: str
    metric: str
    split: str
    probe: str
    valid: float | None  # None if the split has no validation nodes
    test: float
    also: dict[str, float] = field(default_factory=dict)  # the task's other metrics, on the test nodes
    baselines: dict[str, "Score"] = field(default_factory=dict)
    # If several node types have labels, each one's score. The fields above are then means, weighted by test nodes.
    by_type: dict[str, "Score"] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        if self.by_type:
            return "\n".join(f"{name}: {self._select_type(name)}" for name in self.by_type)
        if not self.baselines:
            return self._format_line(f"split: {self.split}")
        rows = {**self.baselines, PREDICTOR if self.probe == PREDICTOR else "these embeddings": self}
        width = max(map(len, rows))
        lines = [
            f"{name:<{width}}  {row._format_line(*[row.split] * (row.split != self.split))}"
            for name, row in rows.items()
        ]
        return "\n".join([f"split: {self.split}", *lines])

    def _select_type(self, node_type: str) -> "Score":
        baselines = {name: score.by_type[node_type] for name, score in self.baselines.items()}
        return replace(self.by_type[node_type], baselines=baselines)

    def _format_line(self, *notes: str) -> str:
        values = ", ".join(
            f"{name} {format_metric(name, value)}" for name, value in _get_values(self).items()
        )
        valid = [] if self.valid is None else [f"validation {format_metric(self.metric, self.valid)}"]
        notes += (f"{'ranked by' if self.task in ('link', 'recommend') else 'probe:'} {self.probe}",)
        return f"{'test ' * (self.task in ('classify', 'regress'))}{values} ({'; '.join([*valid, *notes])})"


def _get_values(score: Score) -> dict[str, float]:
    return {score.metric: score.test, **score.also}


def build_score(
    task: str, metric: str, split: str, probe: str, values: dict[str, float], valid: float | None = None
) -> Score:
    """Return a `Score` whose `test` is `values[metric]`, with the other `values` in `also`."""
    also = {name: value for name, value in values.items() if name != metric}
    return Score(task, metric, split, probe, valid, values[metric], also)


def merge_scores(by_type: dict[str, Score], node_counts: list[int]) -> Score:
    """Average the metrics that all scores in `by_type` have, weighted by `node_counts`. One score is returned as is."""
    first, *others = scores = list(by_type.values())
    if not others:
        return first
    values = [_get_values(score) for score in scores]
    shared = [name for name in values[0] if all(name in row for row in values)]
    means = {name: fmean([row[name] for row in values], node_counts) for name in shared}
    valids = [score.valid for score in scores if score.valid is not None and score.metric == shared[0]]
    valid = fmean(valids, node_counts) if len(valids) == len(scores) else None
    return replace(
        build_score(first.task, shared[0], first.split, first.probe, means, valid), by_type=by_type
    )


def resolve_metric(metric: str | None, choices: Collection[str], subject: str) -> str:
    """Return `metric` in lowercase, or the first of `choices`, which are the metrics of `subject`."""
    name = next(iter(choices)) if metric is None else str(metric).lower()
    if name not in choices:
        raise InputError(
            f"{Option('metric')} for {subject} must be one of {', '.join(choices)}, got {metric!r}."
        )
    return name


def format_metric(metric: str, value: float) -> str:
    """Format a `value` of `metric`. All but the regression metrics are shown in percent."""
    if metric == "mae":
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return f"{value:.3f}" if metric == "r2" else f"{value:.1%}"
