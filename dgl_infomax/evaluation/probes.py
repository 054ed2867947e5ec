"""Linear probes: a classifier or a regressor that is fitted to the frozen embeddings of the training nodes."""

import math
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from dgl_infomax.data.dataset import Split
from dgl_infomax.data.splits import sample_split
from dgl_infomax.errors import InputError
from dgl_infomax.evaluation.calibration import fit_calibration, fit_thresholds
from dgl_infomax.evaluation.labels import Labels
from dgl_infomax.evaluation.linear import LinearModels, fit_adam, fit_logistic, fit_ridge
from dgl_infomax.evaluation.metrics import RANKING_METRICS, compute_metrics, list_metrics
from dgl_infomax.evaluation.protocols import RIDGE, AdamLinear, Logistic, Ridge, get_protocol
from dgl_infomax.evaluation.rows import sample_indices
from dgl_infomax.evaluation.score import Score, build_score, resolve_metric
from dgl_infomax.utils.progress import create_progress_bar

# If one class has more of the training labels than this, predicting only that class is hard to beat in accuracy.
MAX_BALANCED_MAJORITY = 0.8
MIN_BALANCED_FIRST_CLASS = 0.4  # below this fraction, the first of two classes is the positive one
CALIBRATION_VALUES = 1 << 18


class Probe:
    """A probe of the (N, D) embeddings `h`. The constructor fits it, without reading the test nodes.

    `name` is a key of `PROTOCOLS`; continuous labels always get ridge regression. `metric` is the one that is
    reported first and selects C. It defaults to that of `labels`, or to ROC-AUC if the classes are imbalanced.
    """

    def __init__(
        self,
        h: Tensor,
        labels: Labels,
        split: Split,
        name: str,
        device: torch.device,
        seed: int,
        progress: bool,
        metric: str | None = None,
    ) -> None:
        self.h, self.labels, self.split, self.device, self.seed = h, labels, split, device, seed
        self.name = "ridge" if labels.continuous else name
        self.bar = partial(create_progress_bar, enabled=progress, desc="probe", delay=2, leave=False)
        self.priors, self.positive = torch.empty(0), None  # for one class per node
        if not labels.values.is_floating_point():
            self.priors = labels.values[split.train].unique(return_counts=True)[1].double() / len(split.train)
        if len(self.priors) == 2:
            self.positive = int(self.priors[0] >= MIN_BALANCED_FIRST_CLASS)
        self.imbalanced = bool((self.priors > MAX_BALANCED_MAJORITY).any())
        self.explicit_metric = metric is not None
        default_metric = "roc-auc" if self.imbalanced else labels.metric
        self.metric = resolve_metric(metric or default_metric, list_metrics(labels), "these labels")
        protocol = RIDGE if labels.continuous else get_protocol(name, labels.dataset)
        if isinstance(protocol, AdamLinear):
            self.models = fit_adam(
                h, split.train, labels.values[split.train], protocol, device, self.bar, seed
            )
            # Rows that choose settings, with a model that was not fitted to them.
            self._tuning = self.models.average(), split.valid
        else:
            self.models, self._tuning = self._fit_and_select_c(protocol)

    @cached_property
    def calibration(self) -> tuple[float, Tensor]:
        """The scale and the (K,) bias that turn the mean model's logits into calibrated ones."""
        logits, targets = self._compute_tuning_logits()
        if not len(logits):
            return 1.0, torch.zeros(len(self.models.classes))
        return fit_calibration(logits, targets, self.priors if self._needs_offsets() else None)

    @cached_property
    def decision_offsets(self) -> Tensor:
        """The (K,) values that are added to the logits before the largest is taken."""
        if not self._needs_offsets() or not len(self._tuning[1]):
            return torch.zeros(len(self.models.classes))
        if self.metric == "accuracy" or (
            self.positive is None and not self.imbalanced
        ):  # the most probable class
            return (self.calibration[1] / self.calibration[0]).float()
        return fit_thresholds(self._compute_tuning_logits()[0], self.priors)

    def score(self) -> Score:
        """Return the validation and test metrics, each a mean over the probe's starts."""
        models = replace(self.models, bias=self.models.bias + self.decision_offsets.to(self.models.bias))
        ranked = self.positive is not None or self.imbalanced or self.metric in RANKING_METRICS
        names = [name for name in list_metrics(self.labels) if ranked or name not in RANKING_METRICS]

        def measure(rows: Tensor, names: list[str]) -> dict[str, float]:
            values = self._measure(models, rows, names) if len(rows) else {}
            return {name: float(value.mean()) for name, value in values.items() if not value.isnan().any()}

        test, metric = measure(self.split.test, names), self.metric
        if metric not in test:
            if self.explicit_metric or self.labels.metric not in test:
                raise InputError(
                    f"{metric} needs labels that differ among the test nodes. Use a larger split."
                )
            metric = self.labels.metric
        task, valid = "regress" if self.labels.continuous else "classify", measure(self.split.valid, [metric])
        return build_score(task, metric, self.split.name, self.name, test, valid.get(metric))

    def _needs_offsets(self) -> bool:
        """A C that is selected by ranking may leave the majority class the most probable one for every node."""
        return self.imbalanced or (len(self.priors) > 0 and self.metric in RANKING_METRICS)

    def _compute_tuning_logits(self) -> tuple[Tensor, Tensor]:
        """Return the (n, K) logits of a sample of the tuning rows, and their targets as columns of the logits."""
        model, rows = self._tuning
        rows = sample_indices(rows, max(CALIBRATION_VALUES // len(model.classes), 1_000), self.seed)
        logits, targets = (
            torch.cat(list(model.iter_outputs(self.h, rows)))[:, 0].cpu(),
            self.labels.values[rows],
        )
        if self.labels.multilabel:
            return logits, targets
        seen = torch.isin(targets, model.classes)
        return logits[seen], torch.searchsorted(model.classes, targets[seen])

    def _measure(self, models: LinearModels, rows: Tensor, names: list[str]) -> dict[str, Tensor]:
        outputs = models.iter_outputs(self.h, rows, partial(self.bar, desc="scoring", unit=" chunks"))
        return compute_metrics(names, self.labels, rows, outputs, models.classes, self.positive)

    def _fit(self, rows: Tensor, protocol: Logistic | Ridge) -> LinearModels:
        if isinstance(protocol, Ridge):
            return fit_ridge(self.h, rows, self.labels.values[rows], protocol)
        return fit_logistic(self.h, rows, self.labels.values[rows], protocol, self.device, self.bar)

    def _fit_and_select_c(
        self, protocol: Logistic | Ridge
    ) -> tuple[LinearModels, tuple[LinearModels, Tensor]]:
        """Return the final model, and the value of `_tuning`."""
        train, valid = self.split.train, self.split.valid
        if not len(valid) and len(protocol.cs) > 1:
            # A fifth of the training nodes select C, and then all of them are fitted.
            inner = sample_split(self.labels.values[train], train=0.8, valid=0, seed=self.seed)
            if len(inner.test):
                # Offsets carry over to the final model only if both have the same penalty per training node.
                factor = len(train) / len(inner.train) if self._needs_offsets() else 1
                candidates = self._fit(
                    train[inner.train], replace(protocol, cs=tuple(factor * c for c in protocol.cs))
                )
                best = self._select_best(candidates, train[inner.test])
                model = self._fit(train, replace(protocol, cs=protocol.cs[: best + 1])).select(-1)
                return model, (candidates.select(best), train[inner.test])
        candidates = self._fit(train, protocol)
        model = candidates.select(self._select_best(candidates, valid) if len(valid) else -1)
        return model, (model, valid)

    def _select_best(self, candidates: LinearModels, rows: Tensor) -> int:
        """Return the index of the best of `candidates` on `rows`.

        Scores within noise of the best are compared by their 1:2:1 mean with the adjacent ones. Ties go to the
        larger C, since a classifier that has learned nothing may tie on a few nodes.
        """
        metric = "roc-auc" if self.imbalanced and self.metric not in RANKING_METRICS else self.metric
        values = self._measure(candidates, rows, [metric])[metric]
        if values.isnan().any():  # the labels of `rows` are all the same
            return len(values) // 2
        if metric == "mae":
            return int(values.argmin())
        scores = values.tolist()
        padded = [scores[0], *scores, scores[-1]]
        noise = 0.5 / math.sqrt(len(rows))  # the largest standard error of a proportion
        near_best = [i for i, score in enumerate(scores) if score >= max(scores) - noise]
        return max(near_best, key=lambda i: (padded[i] + 2 * padded[i + 1] + padded[i + 2], i))
