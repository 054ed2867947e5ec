"""The probes' metrics, computed for S models at once and one chunk of nodes at a time."""

from collections.abc import Collection, Iterable

import numpy as np
import torch
from torch import Tensor

from dgl_infomax.datasets import ogb_node
from dgl_infomax.evaluation.labels import Labels
from dgl_infomax.utils.backend import import_ogb

RANKING_METRICS = ("roc-auc", "average-precision")


def list_metrics(labels: Labels) -> tuple[str, ...]:
    if labels.continuous:
        return "r2", "mae"
    return "micro-f1" if labels.multilabel else "accuracy", "macro-f1", *RANKING_METRICS


def compute_metrics(
    names: Collection[str],
    labels: Labels,
    rows: Tensor,
    outputs: Iterable[Tensor],
    classes: Tensor,
    positive: int | None = None,
) -> dict[str, Tensor]:
    """Return the (S,) values of each metric in `names`, which are NaN where the labels leave it undefined.

    Args:
        rows: (n,) rows of `labels` to score.
        outputs: (n_i, S, K) chunks that together cover `rows`.
        classes: (K,) class of each output column.
        positive: The only column that the ranking metrics read. By default they average over all classes.
    """
    targets, values = labels.values[rows], {}
    if labels.continuous:
        errors, variance = (
            torch.cat(list(outputs))[:, :, 0] - targets[:, None],
            targets.double().var(correction=0),
        )
        r2 = 1 - errors.square().mean(0) / (variance if targets.min() < targets.max() else torch.nan)
        return {"r2": r2, "mae": errors.abs().mean(0)}
    if ranking_names := [name for name in names if name in RANKING_METRICS]:
        logits = torch.cat([chunk.cpu() for chunk in outputs])
        members = targets > 0 if labels.multilabel else targets[:, None] == classes
        scores = logits if labels.multilabel else logits.double().log_softmax(2)
        if positive is not None:  # log-odds, which do not saturate
            scores, members = logits[..., [positive]] - logits[..., [1 - positive]], members[:, [positive]]
        values = {name: compute_ranking_metric(name, scores, members) for name in ranking_names}
        outputs = logits.split(1 << 12)
    if labels.multilabel:
        hits, totals = _count_multilabel_hits(targets, outputs)
        values["micro-f1"] = 2 * hits.sum(1).double() / totals.sum(1).clamp(min=1)
    else:
        predicted = classes[torch.cat([chunk.max(2).indices.cpu() for chunk in outputs])]
        values["accuracy"] = _compute_accuracy(predicted, targets[:, None], labels.dataset)
        hits, totals = _count_class_hits(predicted, targets, classes)
    # The mean is over the classes that occur or are predicted.
    values["macro-f1"] = (2 * hits.double() / totals).nanmean(1).nan_to_num()
    return {name: values[name] for name in names}


def compute_ranking_metric(name: str, scores: Tensor, members: Tensor) -> Tensor:
    """Return the (S,) mean of a ranking metric of the (n, S, K) `scores`, given the (n, K) mask `members`.

    The mean is over the columns that have both members and non-members.
    """
    from sklearn.metrics import average_precision_score, roc_auc_score

    function = roc_auc_score if name == "roc-auc" else average_precision_score
    columns = np.flatnonzero((members.any(0) & ~members.all(0)).numpy())
    values = [
        [function(members[:, column].numpy(), model[:, column].numpy()) for column in columns]
        for model in scores.unbind(1)
    ]
    return torch.tensor(values, dtype=torch.float64).mean(1)


def _compute_accuracy(predicted: Tensor, targets: Tensor, dataset: str) -> Tensor:
    if dataset not in ogb_node.NAMES:
        return (predicted == targets).double().mean(0)
    evaluator = import_ogb("ogb.nodeproppred").Evaluator(ogb_node.get_official_name(dataset))
    results = [evaluator.eval({"y_true": targets, "y_pred": column}) for column in predicted.split(1, 1)]
    return torch.tensor([result["acc"] for result in results], dtype=torch.float64)


def _count_class_hits(predicted: Tensor, targets: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for each model and class, the (S, C) true positives and the (S, C) predicted plus actual members."""
    all_classes = torch.cat([classes, targets.unique()]).unique()

    def count_classes(values: Tensor) -> Tensor:
        return torch.searchsorted(all_classes, values.contiguous()).bincount(minlength=len(all_classes))

    hits = torch.stack([count_classes(targets[column == targets]) for column in predicted.T])
    return hits, torch.stack(list(map(count_classes, predicted.T))) + count_classes(targets)


def _count_multilabel_hits(targets: Tensor, logits: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the counts of `_count_class_hits` for (n, C) `targets` and chunks of (n_i, S, C) `logits`."""
    start, hits, totals = 0, torch.zeros((), dtype=torch.int64), torch.zeros((), dtype=torch.int64)
    for chunk in logits:
        predicted, actual = (chunk > 0).cpu(), targets[start : start + len(chunk), None].bool()
        hits = hits + (predicted & actual).count_nonzero(0)
        totals = totals + predicted.count_nonzero(0) + actual.count_nonzero(0)
        start += len(chunk)
    return hits, totals
