"""Convert a caller's features or embeddings to a float32 tensor."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.errors import InputError
from dgl_infomax.utils.tensors import as_scipy, as_tensor, from_scipy

CHUNK_VALUES = 1 << 22


def as_matrix(values: Any, name: str) -> torch.Tensor:
    """Return `values` as (N, F) float32 on the CPU, dense or CSR, without a copy if possible. Errors use `name`."""
    if not isinstance(values, torch.Tensor) and not scipy.sparse.issparse(values):
        try:
            with np.errstate(over="ignore"):  # an overflow becomes infinity, which callers report
                values = as_tensor(np.asarray(values, dtype=np.float32, order="C"))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Expected the {name} to be a matrix of numbers ({error}). Pass a tensor, or a NumPy or SciPy array."
            ) from error
    if values.ndim != 2 or not values.shape[1]:
        raise InputError(
            f"Expected {name} with one row per node and at least one column, got shape {tuple(values.shape)}."
        )
    if scipy.sparse.issparse(values):
        return from_scipy(values)
    matrix = values.detach().to("cpu", torch.float32)
    if matrix.layout == torch.strided:
        return matrix.contiguous()
    if matrix.layout == torch.sparse_csr and matrix.col_indices().dtype == torch.int64:
        return matrix
    return from_scipy(convert_to_coo(matrix))


def as_features(features: Any, num_nodes: int) -> torch.Tensor:
    """Return `as_matrix(features)`, after checking that it has `num_nodes` rows of finite values."""
    matrix = as_matrix(features, "features")
    if len(matrix) != num_nodes:
        raise InputError(
            f"The features have {len(matrix):,} rows, but the graph has {num_nodes:,} nodes. "
            "Pass one row per node, in the graph's order."
        )
    if (row := find_non_finite_row(matrix)) is not None:
        raise InputError(
            f"Expected finite features, got NaN or infinity (as float32) in row {row}. "
            "Fill or remove those values, for example with numpy.nan_to_num."
        )
    return matrix


def as_array(matrix: torch.Tensor) -> Any:
    """Wrap the dense or CSR `matrix`, which is on the CPU, as a NumPy or SciPy array."""
    return as_scipy(matrix) if matrix.is_sparse_csr else matrix.numpy()


def convert_to_coo(matrix: Any) -> Any:
    """Return a sparse tensor or SciPy `matrix` in SciPy's COO format."""
    if scipy.sparse.issparse(matrix):
        return matrix.tocoo()
    entries = matrix.detach().cpu().to_sparse_coo().coalesce()
    values = entries.values().to(torch.promote_types(matrix.dtype, torch.float32))
    return scipy.sparse.coo_array((values.numpy(), entries.indices().numpy()), matrix.shape)


def find_non_finite_row(matrix: torch.Tensor) -> int | None:
    """Return the first row with NaN or infinity. `matrix` comes from `as_matrix`, and may be larger than memory."""
    values = matrix.values() if matrix.is_sparse_csr else matrix.view(-1)
    for start in range(0, len(values), CHUNK_VALUES):
        chunk = values[start : start + CHUNK_VALUES]
        # A sum allocates nothing, and is finite unless a value is not or the sum itself overflows.
        if chunk.sum().isfinite() or chunk.isfinite().all():
            continue
        index = start + int((~chunk.isfinite()).nonzero()[0])
        if matrix.is_sparse_csr:
            return int(torch.searchsorted(matrix.crow_indices(), index, right=True)) - 1
        return index // matrix.shape[1]
    return None
