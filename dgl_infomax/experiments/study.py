"""`Study`: the trials and the result of `tune`, and their file."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dgl_infomax.errors import InputError, Option
from dgl_infomax.evaluation.score import format_metric
from dgl_infomax.experiments.runs import get_metric_sign
from dgl_infomax.experiments.tables import format_markdown_table
from dgl_infomax.models.base import Method
from dgl_infomax.utils.directories import is_empty_or_missing, read_manifest, validate_format_version
from dgl_infomax.utils.filesystem import write_atomically
from dgl_infomax.utils.read_errors import wrap_read_errors

FORMAT, FORMAT_VERSION = "dgl_infomax study", 1
STUDY_FILE, CONFIG_FILE = "study.json", "best.toml"
COMPLETE, PRUNED, FAILED = "complete", "pruned", "failed"
LISTED_TRIALS = 5


@dataclass
class Trial:
    number: int
    sampled: dict[str, Any]  # the searched settings; trial 0 has none, and so runs the defaults
    params: dict[str, Any]  # the same, with `max_steps` lowered to the step that scored best
    state: str = FAILED
    valid: float | None = None  # the validation score of `params`, unless the trial stopped too early
    steps: int = 0
    intermediate: list[tuple[int, float]] = field(default_factory=list)  # (step, validation score)
    seconds: float = 0.0
    error: str | None = None


@dataclass
class Study:
    """The result of `tune`.

    Attributes:
        identity: Everything that determines the trials: the data's digest, the fixed settings and the ranges.
        metric: The metric of the validation scores.
        path: The study's directory, if it has one.
        trials: Every `Trial`, in order. None has a test score.
        score: The fields of the best trial's `Score`, with its `test` score.
        model: An untrained model with the best trial's settings.
    """

    identity: dict[str, Any]
    metric: str
    path: Path | None
    trials: list[Trial] = field(default_factory=list)
    score: dict[str, Any] | None = None
    model: Method[Any] | None = None

    @property
    def ranking(self) -> list[Trial]:
        """The scored trials, from the best validation score to the worst. Of equal ones, the earliest is first."""
        scored = [trial for trial in self.trials if trial.valid is not None]
        return sorted(scored, key=lambda trial: -get_metric_sign(self.metric) * (trial.valid or 0))

    @property
    def best(self) -> Trial:
        return self.ranking[0]

    def as_dict(self) -> dict[str, Any]:
        best = vars(self.best) | {"score": self.score}
        trials = list(map(vars, self.trials))
        return {"identity": self.identity, "metric": self.metric, "best": best, "trials": trials}

    def restore(self, overwrite: bool) -> None:
        """Read the trials in `path`. Those of another job raise `InputError`, unless `overwrite` discards all."""
        if self.path is None or is_empty_or_missing(self.path):
            return
        if not (stored := read_manifest(self.path / STUDY_FILE, FORMAT)):
            raise InputError(
                f"{self.path} exists and has no intact {STUDY_FILE}, so it is never replaced. Choose another path."
            )
        if overwrite:
            return
        validate_format_version(self.path, stored.get("format_version"), FORMAT_VERSION)
        with wrap_read_errors(self.path / STUDY_FILE, f"Restore it, or pass {Option('overwrite', True)}."):
            old, new = stored["identity"], json.loads(json.dumps(self.identity))
            differences = [name for name in new | old if old.get(name) != new.get(name)]
            self.trials, self.score = [Trial(**trial) for trial in stored["trials"]], stored["best"]["score"]
        if differences:
            raise InputError(
                f"{self.path} holds the study of another job, which differs in {', '.join(differences[:5])}. "
                f"Choose another path, or pass {Option('overwrite', True)}."
            )

    def save(self) -> None:
        """Write the study to `path`, once a trial has a score. A config that is no longer the best is removed."""
        if self.path and self.ranking:
            content = {"format": FORMAT, "format_version": FORMAT_VERSION} | self.as_dict()
            with write_atomically(self.path / STUDY_FILE) as temporary_path:
                temporary_path.write_text(json.dumps(content, indent=1))
                if self.score is None:
                    (self.path / CONFIG_FILE).unlink(missing_ok=True)

    def __str__(self) -> str:
        names = list(self.identity["search space"])
        table = [["Trial", f"validation {self.metric}", *names]]
        for rank, trial in enumerate(self.ranking):
            if rank < LISTED_TRIALS or not trial.params:
                values = (trial.params.get(name, "default") for name in names)
                cells = [
                    f"{value:.4g}" if isinstance(value, float) else str(value).lower() or "[]"
                    for value in values
                ]
                table.append([str(trial.number), format_metric(self.metric, trial.valid or 0), *cells])
        counts = ", ".join(
            f"{count} {state}" for state, count in Counter(t.state for t in self.trials).items()
        )
        lines = [f"{len(self.trials)} trial(s): {counts}.", format_markdown_table(table)]
        if score := self.score:
            test, valid = (
                format_metric(self.metric, value or 0) for value in (score["test"], score["valid"])
            )
            notes = f"validation {valid}; split: {score['split']}"
            lines.append(f"best: trial {self.best.number}, test {self.metric} {test} ({notes})")
        lines += [f"wrote {self.path / CONFIG_FILE}"] if self.path else []
        return "\n\n".join(lines)
