"""Detect target leakage: feature columns that determine the labels, under any name and in any coding.

Each column gets the same out-of-sample test, once for its values and once for its missingness. The rows are
sorted by the column, and each row's label is predicted by that of the preceding row, as in Chatterjee's rank
correlation. The column leaks if this predictor is almost never wrong, to a degree that chance cannot explain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.dataset import EDGE_ATTRIBUTES, has_label
from dgl_infomax.data.matrices import as_array
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.preprocessing.column_encoder import Preprocessing, Rule, count_features

# Every column is screened on a small class-balanced sample, and only the candidates are tested on a large one.
SCREENING_ROWS, CONFIRMATION_ROWS, SCREENING_TOLERANCE_FACTOR = 1024, 50_000, 4
# The largest loss of a leak, relative to that of random predictions. These correspond to 1% of flipped binary
# labels, and to a correlation of 0.998.
CLASS_TOLERANCE, CONTINUOUS_TOLERANCE = 0.04, 0.06
# The predictor may abstain on one value. The other rows must then amount to this fraction of a class.
MIN_COVERAGE, MIN_COVERAGE_IF_MISSING = 0.97, 1 / 3
MIN_ROWS = 5
MIN_LOG_LIKELIHOOD_RATIO = 11
_INDICATOR_WEIGHT = 1e200  # exceeds every float32 feature, so that missing values sort last


@dataclass(frozen=True)
class FeatureColumn:
    """The range of features that encodes one input column."""

    name: str
    start: int
    width: int = 1
    missing_value: float | None = None  # what `_project_columns` yields for a missing cell
    degree_index: int | None = None  # of an edge attribute: the feature that is 0 without such edges


def list_feature_columns(preprocessing: Preprocessing, width: int, start: int = 0) -> list[FeatureColumn]:
    """Return the input columns that `preprocessing` encodes as `width` features, from the index `start` on."""
    columns: list[FeatureColumn] = []
    match preprocessing.get("kind"):
        case None:
            columns = [FeatureColumn(f"column {index + 1}", start + index) for index in range(width)]
        case "table":
            for rule in preprocessing["columns"]:
                rule_width = count_features(rule)
                columns.append(FeatureColumn(rule["column"], start, rule_width, _get_missing_value(rule)))
                start += rule_width
        case "typed":
            for node_type, type_preprocessing in preprocessing["types"].items():
                type_width = preprocessing["widths"][node_type]
                columns += list_feature_columns(type_preprocessing, type_width, start)
                start += type_width
        case kind if kind == EDGE_ATTRIBUTES:
            node_width = width - sum(block_width for _, block_width in preprocessing["blocks"])
            columns = list_feature_columns(preprocessing["nodes"], node_width, start)
            start, degree_index = start + node_width, None
            for name, block_width in preprocessing["blocks"]:
                # A degree is part of the graph, which every model sees.
                if name in ("number of outgoing edges", "number of incoming edges"):
                    degree_index = start
                else:
                    columns.append(FeatureColumn(name, start, block_width, degree_index=degree_index))
                start += block_width
    return columns


def _get_missing_value(rule: Rule) -> float | None:
    if rule.get("gaps"):
        return _INDICATOR_WEIGHT
    return 0.0 if rule["type"] not in ("flag", "number") or rule.get("mean") else None


def find_leaking_columns(
    features: torch.Tensor | None,
    preprocessing: Preprocessing,
    labels: torch.Tensor | None,
    rows: torch.Tensor | None = None,
) -> list[str]:
    """Find the input columns that determine the labels.

    Args:
        features: (N, F) encoded features, dense or CSR.
        preprocessing: The description of how `features` were encoded.
        labels: (R,) or (R, C) labels, as a `Dataset` holds them.
        rows: (R,) row of `features` for each label. None means that label i belongs to row i.

    Returns:
        The names of the leaking columns. There are none if `features` or `labels` is None.
    """
    if features is None or labels is None:
        return []
    matrix = as_array(features)
    random = np.random.default_rng(0)
    labeled = random.permutation(np.flatnonzero(has_label(labels)))
    feature_rows = labeled if rows is None else rows.numpy()[labeled]
    columns = list_feature_columns(preprocessing, features.shape[1])
    threshold = max(MIN_LOG_LIKELIHOOD_RATIO, np.log(1000 * max(len(columns), 1)))
    names = []
    for degree_index, group in groupby(columns, lambda column: column.degree_index):
        indices = np.arange(len(labeled))
        if degree_index is not None:
            indices = _gather(matrix, feature_rows, np.array([degree_index])).nonzero()[0]
        if len(indices) < MIN_ROWS:
            continue
        screening = indices[_sample_balanced(labels.numpy()[labeled[indices]])]
        confirmation = np.union1d(screening, indices[:CONFIRMATION_ROWS])
        candidates = list(group)
        for sample, factor in ((screening, SCREENING_TOLERANCE_FACTOR), (confirmation, 1)):
            if candidates:
                sample = random.permutation(sample)  # rows with equal values must not be grouped by class
                test = _LeakTest(labels.numpy()[labeled[sample]], factor, threshold)
                projections = _project_columns(matrix, feature_rows[sample], candidates, test.min_nonzeros)
                candidates = [column for column, values in projections if test(values, column.missing_value)]
        names += [column.name for column in candidates]
    return names


def reject_leaked_labels(
    features: torch.Tensor,
    preprocessing: Preprocessing,
    labels: torch.Tensor,
    *,
    rows: torch.Tensor | None = None,
    run_name: object,
) -> None:
    """Raise `InputError` if a feature of the run `run_name` determines `labels`. See `find_leaking_columns`."""
    if names := find_leaking_columns(features, preprocessing, labels, rows):
        raise InputError(
            f"The column {format_items(names)} was a feature of {run_name} and determines these labels, so "
            f"the embeddings contain them. Embed again with {Option('labels')}, or without that column."
        )


def _sample_balanced(labels: np.ndarray) -> np.ndarray:
    """Return indices into the shuffled `labels`, with equally many per class as far as the classes allow."""
    if labels.ndim == 2:  # a row counts for its rarest label
        order = labels.sum(axis=0).argsort()
        labels = (labels > 0)[:, order].argmax(axis=1)
    elif labels.dtype.kind == "f":
        return np.arange(min(len(labels), SCREENING_ROWS))
    order, sizes = labels.argsort(kind="stable"), np.unique(labels, return_counts=True)[1]
    index_in_class = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return order[index_in_class.argsort(kind="stable")[: max(SCREENING_ROWS, 8 * len(sizes))]]


def _gather(matrix: Any, rows: np.ndarray, indices: np.ndarray) -> Any:
    return matrix[rows][:, indices] if scipy.sparse.issparse(matrix) else matrix[np.ix_(rows, indices)]


def _project_columns(
    matrix: Any, rows: np.ndarray, columns: Sequence[FeatureColumn], min_nonzeros: float
) -> Iterator[tuple[FeatureColumn, np.ndarray]]:
    """Yield each of `columns` that has `min_nonzeros` in `rows`, with its features reduced to one number per row.

    Random weights give each category, set of categories or text a distinct number.
    """
    for batch in batched(columns, 2**23 // len(rows) + 1):
        indices = np.concatenate([np.arange(column.start, column.start + column.width) for column in batch])
        indptr = np.cumsum([0, *(column.width for column in batch)])
        weights = 1 + np.random.default_rng(0).random(len(indices))
        weights[indptr[1:][[c.missing_value == _INDICATOR_WEIGHT for c in batch]] - 1] = _INDICATOR_WEIGHT
        projection = scipy.sparse.csc_array((weights, np.arange(len(indices)), indptr))
        projected = _gather(matrix, rows, indices) @ projection
        if scipy.sparse.issparse(projected):
            selected = np.flatnonzero(projected.count_nonzero(axis=0) >= min_nonzeros)
            batch, projected = tuple(batch[i] for i in selected), projected[:, selected].toarray(order="F")
        yield from zip(batch, projected.T, strict=True)


class _Target:
    """One variable to predict: classes, continuous values, or one label of multi-label data."""

    def __init__(self, labels: np.ndarray, *, is_continuous: bool) -> None:
        _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self.is_continuous, self.sizes, self.frequencies = is_continuous, sizes, sizes[codes] / len(codes)
        # The loss is the distance of two `values`, up to 1: a difference of quantiles, or 0/1 for classes.
        self.values: np.ndarray = codes
        self.chance_losses = 1 - self.frequencies
        if is_continuous:
            self.values = (sizes.cumsum() - sizes / 2)[codes] / len(codes)
            self.chance_losses = np.abs(self.values[:, None] - self.values[:128]).mean(axis=1)

    def compute_min_loss(self, rows: np.ndarray) -> float:
        """Return the loss that remains if `rows` are in the order of their labels."""
        values = self.values[rows]
        return float(np.ptp(values) if self.is_continuous else np.count_nonzero(np.bincount(values)) - 1)

    def is_covered_without(self, rows: np.ndarray, are_missing: bool) -> bool:
        """Return whether enough rows remain if the predictor abstains on `rows`."""
        min_coverage, row_count = MIN_COVERAGE_IF_MISSING if are_missing else MIN_COVERAGE, len(self.values)
        if self.is_continuous:  # half of the rows count as one class
            return 2 * (1 - len(rows) / row_count) >= min_coverage
        # Otherwise a flag that is merely necessary for a rare class would cover the frequent class.
        sizes = self.sizes if are_missing else np.minimum(self.sizes, row_count - self.sizes)
        recalls = 1 - np.bincount(self.values[rows], minlength=len(sizes)) / sizes
        return bool(recalls.clip(min=0).sum() >= min_coverage)


class _LeakTest:
    """The test against one shuffled sample of `labels`. `threshold` is the required log-likelihood ratio."""

    def __init__(self, labels: np.ndarray, tolerance_factor: float, threshold: float) -> None:
        is_continuous = labels.ndim == 1 and labels.dtype.kind == "f"
        self.tolerance = tolerance_factor * (CONTINUOUS_TOLERANCE if is_continuous else CLASS_TOLERANCE)
        self.threshold = threshold
        labels = labels.reshape(len(labels), -1)
        labels = labels[:, np.ptp(labels, axis=0) > 0]
        self.targets = [_Target(column, is_continuous=is_continuous) for column in labels.T]
        self.indicators, self.chance_losses = labels > 0, [t.chance_losses.sum() for t in self.targets]
        smallest = min((target.sizes.min() for target in self.targets), default=0)
        self.min_nonzeros = max(MIN_ROWS, MIN_COVERAGE_IF_MISSING * smallest)

    def __call__(self, values: np.ndarray, missing_value: float | None) -> bool:
        """Return whether the (R,) `values` of a column leak, or whether their missingness does."""
        views = [values]
        if missing_value is not None and (is_missing := values == missing_value).any():
            views.append(np.where(is_missing, missing_value, -1))
        return bool(self.targets) and any(self._predicts_labels(view, missing_value) for view in views)

    def _predicts_labels(self, values: np.ndarray, missing_value: float | None) -> bool:
        order = values.argsort(kind="stable")
        values, target = values[order], self.targets[0]
        if len(self.targets) > 1:
            changes = np.count_nonzero(np.diff(self.indicators[order], axis=0), axis=0)
            target = self.targets[np.argmin(changes / self.chance_losses)]
        labels, chance_losses = target.values[order], target.chance_losses[order]
        losses = np.append(0, np.abs(labels[1:] - labels[:-1]).clip(max=1))
        is_repeat = np.append(False, values[1:] == values[:-1])
        is_unique = ~is_repeat & np.append(~is_repeat[1:], True)
        groups = np.cumsum(~is_repeat)
        group_losses = np.bincount(groups, losses * is_repeat)
        # The second attempt abstains on the value with the largest loss, which may stand for "unknown".
        for abstained in {0, int(group_losses.argmax())}:
            is_used = groups != abstained
            if group_losses.sum() - group_losses[abstained] > self.tolerance * chance_losses[is_used].sum():
                continue
            # Mostly repeated values are codes, and a code says nothing about the adjacent one.
            is_ordered = 3 * chance_losses[is_unique].sum() >= chance_losses[is_used].sum()
            is_predicted = is_used & (is_repeat | (is_unique & is_ordered))
            if np.count_nonzero(is_predicted) < MIN_ROWS - 1:
                continue
            rows, row_losses = order[is_predicted], losses[is_predicted]
            allowance = min(losses[is_predicted & is_unique].sum(), target.compute_min_loss(rows))
            if row_losses.sum() - allowance > self.tolerance * chance_losses[is_predicted].sum():
                continue
            p_values = (target.frequencies[rows] + 2 * row_losses).clip(max=1)
            log_ratio = -np.log(p_values).sum() + np.log(self.tolerance) * row_losses.sum()
            are_missing = bool((values[~is_used][:1] == missing_value).any())
            if log_ratio > self.threshold and target.is_covered_without(order[~is_used], are_missing):
                return True
        return False
