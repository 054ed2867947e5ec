"""Row access to a matrix that may be sparse, or memory-mapped and larger than memory."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.matrices import as_matrix, find_non_finite_row
from dgl_infomax.errors import InputError
from dgl_infomax.utils.device import CPU
from dgl_infomax.utils.tensors import as_scipy, as_tensor, from_scipy

CHUNK_VALUES = 1 << 20  # a chunk of this size stays in the CPU's cache between two products
GPU_CHUNK_VALUES = 1 << 25  # amortizes kernel launches


def as_embedding_matrix(h: Any) -> torch.Tensor:
    """Convert the embeddings `h` as `as_matrix` does, but without copying float16, which `gather_rows` upcasts."""
    is_float16 = isinstance(h, np.ndarray) and h.dtype == np.float16
    if is_float16 and h.ndim == 2 and h.size and h.flags.c_contiguous:
        return as_tensor(h)
    return as_matrix(h, "embeddings")


def get_chunk_size(h: torch.Tensor, output_count: int = 0, device: torch.device = CPU) -> int:
    """Return how many rows of `h` to process at a time on `device`, if each yields `output_count` values."""
    stored = len(h.values()) if h.is_sparse_csr else h.numel()
    values = CHUNK_VALUES if device.type == "cpu" else GPU_CHUNK_VALUES
    return max(values * len(h) // max(stored, output_count * len(h), 1), 256)


def gather_rows(
    h: torch.Tensor, rows: torch.Tensor, *, normalize: bool = False, device: torch.device = CPU
) -> torch.Tensor:
    """Copy `h[rows]` to `device` in float32 and in the same layout. `normalize` gives nonzero rows unit L2 norm."""
    if h.is_sparse_csr:
        csr = as_scipy(h)[rows.numpy()]
        if normalize:
            csr = scipy.sparse.diags_array(np.sqrt(csr.power(2).sum(axis=1)).clip(min=1e-30) ** -1) @ csr
        x = from_scipy(csr).to(device)
    else:
        x = h.index_select(0, rows).to(device).float()
        if normalize:
            x /= x.norm(dim=1, keepdim=True).clamp_(min=1e-30)
    if (index := find_non_finite_row(x)) is not None:
        raise InputError(
            f"The embeddings must be finite, got NaN or infinity in row {int(rows[index])}. Embed again."
        )
    return x


def sample_indices(rows: torch.Tensor | int, limit: int, seed: int = 0) -> torch.Tensor:
    """Sample at most `limit` of `rows`, or of `range(rows)`, without replacement and in their order."""
    count = rows if isinstance(rows, int) else len(rows)
    indices = np.random.default_rng(seed).choice(count, min(limit, count), replace=False)
    ordered = torch.from_numpy(np.sort(indices))
    return ordered if isinstance(rows, int) else rows[ordered]
