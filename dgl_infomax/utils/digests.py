"""Hashes that detect changes to arrays and files."""

import mmap
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from dgl_infomax.utils.filesystem import get_default_directory

ALWAYS_READ_BYTES = 2**30
_CACHE_TTL_SECONDS = 7 * 24 * 3600
_WINDOW_BYTES = 2**25  # mapped at a time, so that hashing adds little to the resident memory


def hash_arrays(*arrays: Any) -> str:
    """Return a digest of the shapes and bytes of `arrays`: NumPy arrays or CPU tensors. None is skipped."""
    hasher = xxhash.xxh3_64()
    for array in arrays:
        if array is not None:
            hasher.update(str(tuple(array.shape)).encode())
            hasher.update(np.ravel(np.asarray(array)).view(np.uint8).data)
    return hasher.hexdigest()


def hash_file(path: Path) -> str:
    """Return the XXH3 digest of the file `path`. Mapping it avoids a copy, which would take almost half of the time."""
    hasher, size = xxhash.xxh3_64(), path.stat().st_size
    with path.open("rb") as file:
        for offset in range(0, size, _WINDOW_BYTES):
            length = min(_WINDOW_BYTES, size - offset)
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset) as window:
                hasher.update(window)
    return hasher.hexdigest()


def is_intact(path: Path, expected: str | None) -> bool:
    """Return whether `path` has the digest `expected`, which is None for the files of release 0.1.0.

    A match of a large file is cached for a week, or until its `stat` changes.
    """
    status = path.stat()
    if expected is None or status.st_size <= ALWAYS_READ_BYTES:
        return expected is None or hash_file(path) == expected
    cache_directory = get_default_directory(None, "DGL_INFOMAX_CACHE", "stores")
    stamp = cache_directory / ".checked" / xxhash.xxh3_64_hexdigest(bytes(path))
    state = f"{expected} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
    with suppress(OSError):
        if stamp.read_bytes() == state and time.time() - stamp.stat().st_mtime < _CACHE_TTL_SECONDS:
            return True
    if hash_file(path) != expected:
        return False
    with suppress(OSError):
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.write_bytes(state)
    return True
