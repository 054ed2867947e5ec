"""Memory-map `.npy` files. Arrays for users are writable, because torch crashes on writing to a read-only map."""

import mmap
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
import numpy.typing as npt

from dgl_infomax.utils.filesystem import wrap_write_errors

_MAP_NORESERVE = 0x4000  # without it, Linux rejects a private mapping that is larger than memory
_COPY_ON_WRITE: dict[str, Any] = (
    {"flags": mmap.MAP_PRIVATE | _MAP_NORESERVE} if sys.platform == "linux" else {"access": mmap.ACCESS_COPY}
)
_is_read_only = ContextVar("is_read_only", default=False)


def get_data_limit() -> int | None:
    """Return the bytes of `ulimit -d`, or None. Linux counts private mappings in full, even if never written."""
    if sys.platform != "linux":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
    return None if limit == resource.RLIM_INFINITY else limit


@contextmanager
def assume_read_only() -> Iterator[None]:
    """Declare that nothing writes to arrays mapped in the block, so that `map_copy_on_write` copies no file."""
    token = _is_read_only.set(True)
    try:
        yield
    finally:
        _is_read_only.reset(token)


def map_copy_on_write(path: Path) -> np.ndarray:
    """Map the `.npy` file at `path` as a writable array whose changes do not reach the file.

    If a private mapping would exceed a memory limit, this maps an unnamed temporary copy instead.
    """
    stored, limit, memory = np.lib.format.open_memmap(path, "r"), get_data_limit(), None
    with path.open("rb") as file:
        if limit is None or stored.nbytes < limit // 64:
            with suppress(OSError):
                memory = mmap.mmap(file.fileno(), 0, **_COPY_ON_WRITE)
        if memory is None and _is_read_only.get():
            return stored
        if memory is None:
            with wrap_write_errors(Path(gettempdir())), TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                memory = mmap.mmap(copy.fileno(), 0)
    return np.ndarray(stored.shape, stored.dtype, memory, stored.offset, stored.strides).view(np.memmap)


def create_array(path: Path, shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """Create a `.npy` file of `shape` and `dtype` at `path`, and map it for writing."""
    with wrap_write_errors(path):
        array = np.lib.format.open_memmap(path, mode="w+", dtype=dtype, shape=shape)
        # A write into a hole of a mapped file kills the process with SIGBUS when the disk is full.
        if hasattr(os, "posix_fallocate") and array.size:
            with path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, array.offset + array.nbytes)
    return array
