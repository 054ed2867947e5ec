"""Rescale feature columns of much larger magnitude than the others, such as a Unix timestamp."""

import torch
from torch import Tensor, nn

from dgl_infomax.nn.projection import get_entries, replace_values
from dgl_infomax.ops.rows import FeatureMatrix
from dgl_infomax.ops.sparse import SparseMatrix

_MAX_MAGNITUDE_RATIO = 10  # to the median column's RMS, above which a column is oversized
_CLIP_STDS = 8  # bounds outliers, such as the timestamps of a later snapshot
_SAMPLE_ROWS, _SAMPLE_VALUES = 256, 2**20


class ColumnScaling(nn.Module):
    """Standardizes the oversized columns and leaves the others unchanged. It is fitted without gradients.

    Zeros are preserved, so sparse features stay sparse, and a column that has zeros is scaled but not centered.
    """

    mean: Tensor  # (F,)
    scale: Tensor  # (F,)
    limit: Tensor  # (F,) the largest magnitude of a result; infinite for a column that is not scaled

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("limit", torch.full((width,), torch.inf))

    def fit(self, features: Tensor) -> bool:
        """Fit to (N, F) dense or CSR `features` on the CPU, and return whether any column is oversized."""
        row_count, columns, values = _sample_nonzeros(features)

        def average_by_column(entries: Tensor) -> Tensor:
            return columns.bincount(entries, len(self.mean)) / counts.clamp(min=1)

        counts = columns.bincount(minlength=len(self.mean))
        if not len(values):
            return False
        rms = average_by_column(values.square()).sqrt()
        median = float(rms[counts > 0].median())
        oversized = rms > (0 if median > _MAX_MAGNITUDE_RATIO else _MAX_MAGNITUDE_RATIO * max(median, 0.1))
        if not oversized.any():
            return False
        mean = torch.where(oversized & (counts == row_count), average_by_column(values), 0)
        std = average_by_column((values - mean[columns]).square()).sqrt()
        target_std = min(max(median, 0.1), 1)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(oversized, torch.where(std > 0, target_std / std, 0), 1))
        self.limit.copy_(torch.where(oversized, _CLIP_STDS * target_std, torch.inf))
        return True

    def forward(self, x: FeatureMatrix) -> FeatureMatrix:
        """Scale the (n, F) float32 matrix `x`."""
        values, columns = get_entries(x)
        mean, scale, limit = (buffer.to(x.device)[columns] for buffer in (self.mean, self.scale, self.limit))
        # Subtracting first is exact in float32 for values near the mean, however large it is.
        return replace_values(x, (values - mean).mul_(scale).clamp_(-limit, limit).mul_(values != 0))


def _sample_nonzeros(features: Tensor) -> tuple[int, Tensor, Tensor]:
    """Sample evenly spaced rows of `features`. Return their count, and their nonzeros' columns and values."""
    entry_count = len(features.values()) if features.is_sparse_csr else features.numel()
    stride = max(1, min(entry_count // _SAMPLE_VALUES, len(features) // _SAMPLE_ROWS))
    rows = torch.arange(0, len(features), stride)
    from_tensor = SparseMatrix.from_tensor
    x = from_tensor(features)[rows] if features.is_sparse_csr else from_tensor(features[rows])
    nonzero = x.values != 0
    return len(rows), x.pattern.indices[nonzero].long(), x.values[nonzero].double()
