"""Allocate large CPU tensors so that the next training step reuses their memory."""

import ctypes
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LARGE_BYTES, _CACHE_LINE_BYTES = 2**25, 64
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_is_retaining = False  # so that a nested block, such as embedding in a callback, does not end the outer one
# Large buffers that were freed while retaining. In the heap, small allocations would split them.
_free_buffers: list[np.ndarray] = []


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Within the block, glibc keeps freed memory for the next step. It returns that memory afterwards.

    By default every tensor over 32 MB gets a new mapping, whose page faults cost more than the arithmetic.
    This does nothing if the user has tuned the allocator.
    """
    global _is_retaining
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
    if _is_retaining or is_tuned or not hasattr(libc, "malloc_trim"):
        yield
        return
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    _is_retaining = True
    try:
        yield
    finally:
        _is_retaining = False
        _free_buffers.clear()
        # The default count, and the thresholds to which glibc's dynamic adjustment converges.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)


def allocate_matrix(rows: int, columns: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return an uninitialized (rows, columns) CPU tensor, allocated by NumPy, which requests huge pages.

    torch requests aligned memory, and glibc cannot fit such a request into a freed block of the same size.
    The heap would grow to about twice the memory in use.
    """
    size = rows * columns * dtype.itemsize
    buffer = _acquire_buffer(size + _CACHE_LINE_BYTES)
    aligned = buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES :][:size]
    if size > _LARGE_BYTES:
        weakref.finalize(aligned, _release_buffer, buffer)
    # Autograd accumulates into a gradient in place only if it is not a view.
    return torch.from_numpy(aligned).view(dtype).view(rows, columns).detach()


def _acquire_buffer(size: int) -> np.ndarray:
    """Return `size` bytes. Free buffers of other sizes go back to the heap, so they never raise the peak."""
    with suppress(IndexError):
        while size > _LARGE_BYTES:
            if len(buffer := _free_buffers.pop()) == size:
                return buffer
            del buffer
    return np.empty(size, np.uint8)


def _release_buffer(buffer: np.ndarray) -> None:
    if _is_retaining:
        _free_buffers.append(buffer)


def is_large(count: int, like: Tensor) -> bool:
    """Return whether `allocate_rows_like(count, like)` uses `allocate_matrix`."""
    return like.is_cpu and like.ndim == 2 and count * like.shape[1] * like.itemsize > _LARGE_BYTES


def allocate_rows_like(count: int, like: Tensor) -> Tensor:
    """Return `count` uninitialized rows with the row shape, dtype and device of `like`."""
    if is_large(count, like):
        return allocate_matrix(count, like.shape[1], like.dtype)
    return like.new_empty(count, *like.shape[1:])
