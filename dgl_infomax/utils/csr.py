"""The row gather of a CSR (or CSC) matrix, for NumPy arrays and for tensors. Importing it does not import torch."""

from typing import Any

import numpy as np


def select_rows(indptr: Any, rows: Any) -> tuple[Any, Any]:
    """Return the (n + 1,) `indptr` of the submatrix of `rows`, and the indices of its entries in the full matrix.

    `indptr` and the (n,) `rows` are both arrays or both tensors. A slice of rows gives a slice of entries.
    """
    if isinstance(rows, slice):
        offsets = indptr[rows.start : rows.stop + 1]
        return offsets - offsets[0], slice(int(offsets[0]), int(offsets[-1]))
    starts = indptr[rows]
    lengths = indptr[rows + 1] - starts
    if isinstance(indptr, np.ndarray):
        offsets = np.pad(lengths.cumsum(), (1, 0))
        return offsets, (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])
    import torch

    offsets = torch.nn.functional.pad(lengths.cumsum(0, dtype=lengths.dtype), (1, 0))
    shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
    return offsets, shifts + torch.arange(len(shifts), device=shifts.device, dtype=shifts.dtype)
