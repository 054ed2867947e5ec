"""The truncated singular value decomposition."""

import torch
from torch import Tensor

from dgl_infomax.ops.concatenated import ConcatenatedMatrix
from dgl_infomax.ops.rows import FeatureMatrix, as_feature_matrix
from dgl_infomax.ops.sparse import SparseMatrix

_MAX_EXACT_COLUMNS = (
    1024  # beyond this, subspace iteration is faster than the covariance's eigendecomposition
)
_ITERATIONS = 3
_OVERSAMPLING = 16


def compute_decay_scales(count: int, power: float) -> Tensor:
    """Return (count,) factors that decay as rank ** -`power`, and are nearly constant over the first ten."""
    return (torch.arange(count) / 10 + 1) ** -power


def sample_rows[M: (FeatureMatrix, ConcatenatedMatrix)](x: M, seed: int = 0, max_rows: int = 2**15) -> M:
    """Return enough random rows of `x` to estimate column statistics and principal axes, or all of a small `x`."""
    entry_count = len(x.values) if isinstance(x, SparseMatrix) else x.shape[0] * x.shape[1]
    count = max(2**11, min(max_rows, 2**25 * len(x) // max(entry_count, 1)))
    if count >= len(x):
        return x
    rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))[:count]
    return x[rows.sort().values.to(x.device)]


def compute_column_means(x: FeatureMatrix) -> Tensor:
    if isinstance(x, Tensor):
        return x.mean(0)
    return (x.pattern.indices.bincount(x.values.double(), minlength=x.shape[1]) / len(x)).to(x.values.dtype)


def compute_principal_axes(
    features: FeatureMatrix, rank: int, *, center: bool, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """Return the leading (F, r) right singular vectors of (N, F) `features` on the CPU, with r = min(`rank`, F).

    The second result is the (r,) RMS of the rows along each vector. Both are estimated on `sample_rows`.
    """
    x = sample_rows(as_feature_matrix(features), seed)
    width = x.shape[1]
    basis = None
    if width <= max(_MAX_EXACT_COLUMNS, rank + _OVERSAMPLING):
        y = x.to_dense()
        y = y - y.mean(0) if center else y.clone()
    else:
        mean = compute_column_means(x) * center
        basis = torch.randn(width, rank + _OVERSAMPLING, generator=torch.Generator().manual_seed(seed))
        for _ in range(_ITERATIONS):
            # The columns of y sum to zero if it is centered, so the transpose needs no centering.
            y, _ = _scale_by_max_((x @ basis).sub_(mean @ basis))
            basis = torch.linalg.qr(x.T @ y).Q.contiguous()
        y = (x @ basis).sub_(mean @ basis)
    y, scale = _scale_by_max_(y)
    eigenvalues, eigenvectors = torch.linalg.eigh((y.T @ y).double() / len(y))
    axes = eigenvectors.flip(1)[:, :rank].float()
    axes = axes if basis is None else basis @ axes
    return orient_columns(axes), eigenvalues.flip(0)[:rank].clamp(min=0).sqrt().mul(scale).float()


def orient_columns(axes: Tensor) -> Tensor:
    """Return `axes` with each column's largest element positive, since the sign of an eigenvector is arbitrary."""
    return (axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()).contiguous()


def _scale_by_max_(y: Tensor) -> tuple[Tensor, float]:
    """Divide `y` in place by its largest magnitude, so that its squares fit float32. Also return that divisor."""
    low, high = y.aminmax()
    scale = max(-float(low), float(high)) or 1.0
    return y.div_(scale), scale
