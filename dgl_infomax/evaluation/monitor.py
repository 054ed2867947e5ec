"""`Monitor`, the callback that scores on validation data during training, and logs to TensorBoard."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from dgl_infomax.data.dataset import Dataset, Split
from dgl_infomax.errors import InputError, Option
from dgl_infomax.evaluation.labels import Labels, as_labels
from dgl_infomax.evaluation.probes import Probe
from dgl_infomax.evaluation.score import Score, format_metric
from dgl_infomax.evaluation.tasks import evaluate, score_probes
from dgl_infomax.evaluation.validation import resolve_split
from dgl_infomax.utils import distributed
from dgl_infomax.utils.filesystem import (
    PathLike,
    ensure_writable_directory,
    resolve_user_path,
    validate_outside_sources,
)

if TYPE_CHECKING:
    from dgl_infomax.models.callbacks import Progress

log = logging.getLogger(__name__)


class Monitor:
    """A callback for `fit`. It reads no test label and no test edge, and does not change the trained model.

    Args:
        data: The `Dataset` that the model is fitted to. Its validation nodes and validation edges are scored.
        eval_every: Score after every `eval_every` steps, and after the last one.
        tensorboard: The directory to which the losses and scores are logged.

    Attributes:
        scores: A dict for each score, with the keys `step`, `task`, `metric`, `split`, `probe` and `valid`.
    """

    def __init__(
        self,
        data: Dataset | None = None,
        *,
        eval_every: int | None = None,
        tensorboard: PathLike | None = None,
    ) -> None:
        self.data, self.eval_every = data, eval_every
        self.scores: list[dict[str, Any]] = []
        self._directory, self._writer = None, None
        if eval_every is not None:
            self._select_validation_data()
        if tensorboard is not None and distributed.get_rank() == 0:
            import_summary_writer()
            self._directory = resolve_user_path(tensorboard)
            validate_outside_sources(self._directory, data and data.source_files)
            ensure_writable_directory(self._directory)

    def _select_validation_data(self) -> None:
        data = self.data
        if not hasattr(self.eval_every, "__index__") or (self.eval_every or 0) < 1:
            raise InputError(f"{Option('eval_every')} must be an integer >= 1, got {self.eval_every!r}.")
        if not isinstance(data, Dataset):
            raise InputError(f"{Option('eval_every')} needs the Dataset that `load` returned as `data`.")
        self._edges = data.held_out and data.held_out.valid
        self._nodes: dict[str, tuple[Labels, Split]] = {}  # by node type
        if data.labels is not None:
            labels = as_labels(data)
            for node_type in labels.list_labeled_types() or [""]:
                split = resolve_split(None, type_labels := as_labels(labels.select_type(node_type)), 0)
                if len(split.valid):
                    self._nodes[node_type] = type_labels, split
        if not (self._nodes or self._edges):
            raise InputError(
                f"{Option('eval_every')} needs validation nodes or edges, and {data.name} has none. Specify "
                f"{Option('labels')} with a split that has some, or {Option('hold_out', 0.1)} and "
                f"{Option('hold_out_valid', 0.05)}."
            )

    def __call__(self, progress: "Progress") -> None:
        step = progress.step
        while self.scores and self.scores[-1]["step"] >= step:  # an earlier training got further
            self.scores.pop()
        self._log_scalar("train/loss", progress.loss, step, purge_step=step)
        if self.eval_every and (step % self.eval_every == 0 or step == progress.steps):
            for score in self._iter_scores(progress):
                description = {key: getattr(score, key) for key in ("task", "metric", "split", "probe")}
                self.scores.append({"step": step, **description, "valid": score.test})
                self._log_scalar(f"valid/{score.task}/{score.metric}", score.test, step)
                value = format_metric(score.metric, score.test)
                log.info("step %d: validation %s %s (split: %s)", step, score.metric, value, score.split)

    def _iter_scores(self, progress: "Progress") -> Iterator[Score]:
        """Yield scores whose `test` is the validation score. All ranks embed, and rank 0 scores."""
        parts = [part for _, split in self._nodes.values() for part in (split.train, split.valid)]
        rows, model = None if self._edges else torch.cat(parts).unique(), progress.model
        h = model.embed(self.data, rows=rows) if model.settings.inductive else progress.embed(rows=rows)
        if distributed.get_rank() > 0:
            return
        if self._nodes:
            yield score_probes(
                {name: _fit_probe(h, rows, *part, model.device) for name, part in self._nodes.items()}
            )
        if self._edges:
            yield evaluate(h, replace(self._edges, train_edges=None), task="link", progress=False)

    def log_scores(self, scores: Iterable[Score], step: int) -> None:
        """Log the final `scores` of a model that was trained for `step` steps to TensorBoard."""
        for score in scores:
            for part, value in (("valid", score.valid), ("test", score.test)):
                if value is not None:
                    self._log_scalar(f"final/{part}/{score.task}/{score.metric}", value, step)

    def _log_scalar(self, tag: str, value: float, step: int, purge_step: int | None = None) -> None:
        """A new writer hides the directory's earlier events from `purge_step` on, which a resumed job repeats."""
        if self._directory and distributed.get_rank() == 0:
            writer = self._writer or import_summary_writer()(str(self._directory), purge_step=purge_step)
            self._writer = writer
            writer.add_scalar(tag, value, step)
            writer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Stop the thread of the TensorBoard writer. The events are already on disk."""
        if self._writer:
            self._writer.close()
        self._writer = None


def _fit_probe(h: Tensor, rows: Tensor | None, labels: Labels, split: Split, device: torch.device) -> Probe:
    """Return a probe that tests on the validation nodes. `h` embeds the sorted `rows`, or else all nodes."""
    train, valid = split.train, split.valid
    if rows is not None:
        train, valid = torch.searchsorted(rows, train), torch.searchsorted(rows, valid)
        labels = replace(labels, values=labels.values[rows], split=None, node_types=None)
    return Probe(h, labels, Split(split.name, train, valid, valid), "default", device, 0, False)


def import_summary_writer() -> Any:
    """Return torch's `SummaryWriter`, or raise `InputError` if TensorBoard is not installed."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError(
            f"{Option('tensorboard')} needs TensorBoard ({error}). Run: pip install 'dgl_infomax[tensorboard]'"
        ) from error
    return SummaryWriter
