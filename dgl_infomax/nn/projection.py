"""Project features of any kind and width onto principal components of a fixed scale."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_infomax.ops.dense import apply_affine
from dgl_infomax.ops.rows import FeatureMatrix
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.ops.spectral import (
    compute_column_means,
    compute_decay_scales,
    compute_principal_axes,
    sample_rows,
)

_MIN_WORD_COLUMNS = 64
_NUMERIC_STD = 0.15  # the std of a numeric column beside a bag of words, whose rows have norm 1


def select_weighting(features: FeatureMatrix) -> str:
    """Return `tf-idf` if `features` are word counts, `sqrt` if they are weighted words, and otherwise `standard`."""
    x = sample_rows(features, max_rows=2**12)
    words = _find_word_columns(x)
    if words.sum() < _MIN_WORD_COLUMNS or _count_nonzeros(x)[words].mean() >= len(x) / 2:
        return "standard"
    values, columns = get_entries(x)
    return "sqrt" if (values.frac() * words[columns]).any() else "tf-idf"


class Projection(nn.Module):
    """Weights and centers features, and keeps their leading components, scaled to a mean squared row norm of 1.

    The weightings are `sqrt` (square roots, L2-normalized), `tf-idf` (the same, times the inverse document
    frequency), `standard` (equal column variances) and `none`. The first two standardize any column that is not
    a word count. Later components are scaled down slightly, which helps a probe with few labels. Revision 1 has
    neither refinement. The module is fitted without gradients.
    """

    weights: Tensor  # (F,)
    number_weights: Tensor  # (F,) of the numeric columns in a bag of words
    mean: Tensor  # (F,) of the weighted features
    axes: Tensor  # (F, width)

    def __init__(self, in_features: int, components: int, weighting: str, revision: int = 2) -> None:
        super().__init__()
        self.weighting, self.width, self.is_refined = weighting, min(components, in_features), revision > 1
        self.register_buffer("weights", torch.ones(in_features))
        self.register_buffer("number_weights", torch.zeros(in_features), persistent=self.is_refined)
        self.register_buffer("mean", torch.zeros(in_features))
        self.register_buffer("axes", torch.zeros(in_features, self.width))

    def fit(self, features: FeatureMatrix, seed: int) -> Tensor:
        """Fit to (N, F) `features` on the CPU, and return the (width,) standard deviations of the components."""
        x = sample_rows(features, seed)
        if self.weighting == "tf-idf":
            self.weights = ((len(x) + 1) / (_count_nonzeros(x) + 1)).log() + 1
        if self.weighting == "standard":
            self.weights = _compute_standard_weights(x)
        elif self.weighting != "none" and self.is_refined and (is_numeric := ~_find_word_columns(x)).any():
            self.weights[is_numeric] = 0
            self.number_weights = _compute_standard_weights(x) * is_numeric * _NUMERIC_STD
        x = self._apply_weights(x)
        axes, stds = compute_principal_axes(x, self.width, center=True, seed=seed)
        if self.is_refined:
            scales = compute_decay_scales(self.width, 0.25)
            axes, stds = axes * scales, stds * scales
        norm = float(stds.double().norm()) or 1
        self.mean, self.axes = compute_column_means(x), axes / norm
        return stds / norm

    def forward(self, x: FeatureMatrix) -> Tensor:
        """Map `x` of shape (n, F) to shape (n, width)."""
        x = self._apply_weights(x)
        if isinstance(x, SparseMatrix):
            return (x @ self.axes).sub_(self.mean @ self.axes)
        return apply_affine(x.sub_(self.mean), self.axes)

    def _apply_weights(self, x: FeatureMatrix) -> FeatureMatrix:
        values, columns = get_entries(x)
        if self.weighting not in ("sqrt", "tf-idf"):
            return replace_values(x, values * self.weights[columns])
        words = replace_values(x, values.abs().sqrt_().copysign_(values).mul_(self.weights[columns]))
        normalized = (
            F.normalize(words, out=words) if isinstance(words, Tensor) else words.normalize_rows(2).values
        )
        return replace_values(x, normalized.addcmul_(values, self.number_weights[columns]))


def get_entries(x: FeatureMatrix) -> tuple[Tensor, Tensor | slice]:
    """Return the stored values of `x`, and the index that expands an (F,) vector to them."""
    return (x, slice(None)) if isinstance(x, Tensor) else (x.values, x.pattern.indices)


def replace_values(x: FeatureMatrix, values: Tensor) -> FeatureMatrix:
    """Return the matrix that has the sparsity pattern of `x` and stores `values`."""
    return values if isinstance(x, Tensor) else SparseMatrix(x.pattern, values)


def _find_word_columns(x: FeatureMatrix) -> Tensor:
    """Return the (F,) mask of the columns of `x` that are nonnegative, often zero and of typical magnitude."""
    values, _ = get_entries(x)
    counts = _count_nonzeros(x)
    magnitudes = compute_column_means(replace_values(x, values.abs())) * len(x) / counts.clamp(min=1)
    median_magnitude = float(magnitudes[counts > 0].median()) if counts.any() else 0
    never_negative = compute_column_means(replace_values(x, values.clamp(max=0))) == 0
    return never_negative & (counts < 0.9 * len(x)) & (magnitudes <= 100 * median_magnitude)


def _compute_standard_weights(x: FeatureMatrix) -> Tensor:
    """Return (F,) factors that equalize the column variances of `x`, except that rare indicators stay small."""
    stds, fractions = _compute_column_stds(x), (2 * _count_nonzeros(x) / len(x)).clamp(max=1)
    return torch.where(stds > 1e-30, fractions.sqrt() / stds, 0)


def _count_nonzeros(x: FeatureMatrix) -> Tensor:
    """Return the (F,) number of nonzeros in each column of `x`."""
    if isinstance(x, Tensor):
        return x.sign().abs_().sum(0)
    return x.pattern.indices[x.values != 0].bincount(minlength=x.shape[1]).float()


def _compute_column_stds(x: FeatureMatrix) -> Tensor:
    """Return the (F,) standard deviation of each column of `x`."""
    if isinstance(x, Tensor):
        return x.std(0, correction=0)
    columns, means = x.pattern.indices, compute_column_means(x).double()
    stored_squares = columns.bincount((x.values - means[columns]).square(), minlength=len(means))
    zero_counts = len(x) - x.pattern.count_column_entries()
    return ((stored_squares + zero_counts * means.square()) / len(x)).sqrt().float()
