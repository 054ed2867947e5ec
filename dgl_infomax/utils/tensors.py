"""Conversions between NumPy, SciPy and torch."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
import torch


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """Wrap `array`, which may be a read-only memory map, without a copy."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def from_scipy(matrix: Any) -> torch.Tensor:
    """Copy the SciPy sparse `matrix` into a float32 CSR tensor."""
    csr = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
    csr.sum_duplicates()
    indptr, indices = (torch.from_numpy(a.astype(np.int64)) for a in (csr.indptr, csr.indices))
    return build_csr_tensor(indptr, indices, torch.from_numpy(csr.data), csr.shape)


def build_csr_tensor(
    indptr: torch.Tensor, indices: torch.Tensor, values: torch.Tensor, shape: tuple[int, int]
) -> torch.Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(indptr, indices, values, shape, check_invariants=False)


def as_scipy(features: torch.Tensor) -> scipy.sparse.csr_array:
    """Wrap the CSR tensor `features`, which is on the CPU, as a SciPy array."""
    parts = (features.values(), features.col_indices(), features.crow_indices())
    return scipy.sparse.csr_array(tuple(part.numpy() for part in parts), shape=tuple(features.shape))
