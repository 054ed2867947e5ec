"""The arrays in an `.npz` file, read whole or a chunk at a time."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from dgl_infomax.utils.chunks import iter_slices, map_scratch_array
from dgl_infomax.utils.mmap import create_array
from dgl_infomax.utils.read_errors import ReadContext

CHUNK_VALUES = 2**20
MAX_COMPRESSION_RATIO = 1032  # of deflate


def list_array_names(path: Path) -> set[str]:
    """Return the names of the arrays in the `.npz` file at `path`."""
    with zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}


class NpzMember:
    """The array `name` in the `.npz` file `path`. Its declared size is validated before any allocation."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        if name not in list_array_names(path):
            raise KeyError(name)
        with self._open() as (file, size):
            npy = np.lib.format
            read_header = (
                npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            )
            self.shape, self.is_fortran_order, self.dtype = read_header(file)
            self._offset = file.tell()
        if self.dtype.hasobject:
            raise ValueError(f"{name} is an array of Python objects, which could run code when read")
        if self.dtype.kind == "V":
            raise ValueError(f"{name} has the structured dtype {self.dtype}; expected numbers or text")
        self.size = math.prod(self.shape)
        if self.size * self.dtype.itemsize > min(
            size - self._offset, MAX_COMPRESSION_RATIO * path.stat().st_size
        ):
            raise ValueError(f"{name} declares the shape {self.shape}, which is more than the file holds")

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], int]]:
        with zipfile.ZipFile(self.path) as archive, archive.open(f"{self.name}.npy") as file:
            yield file, archive.getinfo(file.name).file_size

    def read(self) -> np.ndarray:
        with self._open() as (file, _):
            return np.lib.format.read_array(file)

    def read_shape(self) -> list[int]:
        """Read this member as the shape of a sparse matrix: its row and column counts."""
        if self.shape != (2,) or self.dtype.kind not in "iu":
            raise ValueError(f"{self.name} must be two integers, got {self.dtype} of shape {self.shape}")
        return self.read().tolist()

    def values(self, start: int = 0, count: int | None = None, group: int = 1) -> Iterator[np.ndarray]:
        """Yield `count` values from index `start` in file order, in chunks whose length is a multiple of `group`."""
        with self._open() as (file, _):
            file.seek(self._offset + start * self.dtype.itemsize)
            for chunk_slice in iter_slices(
                self.size if count is None else count, max(CHUNK_VALUES // group, 1) * group
            ):
                length = chunk_slice.stop - chunk_slice.start
                yield np.frombuffer(file.read(length * self.dtype.itemsize), self.dtype, length)

    def pairs(self, axis: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Return chunks of source and target indices from an integer matrix whose `axis` has length 2."""
        if len(self.shape) != 2 or self.shape[axis] != 2 or self.dtype.kind not in "iu":
            raise ValueError(
                f"{self.name} must be pairs of integers, but is {self.dtype} of shape {self.shape}"
            )
        if (axis == 1) != self.is_fortran_order:
            return ((chunk[0::2], chunk[1::2]) for chunk in self.values(group=2))
        edge_count = self.size // 2
        return zip(self.values(0, edge_count), self.values(edge_count, edge_count), strict=True)

    def features(self, context: ReadContext) -> np.ndarray:
        """Copy the matrix to a float32 file in `context.directory`, and return its memory map."""
        if len(self.shape) != 2 or not self.size:
            raise ValueError(
                f"{self.name} must have a row of features for each node, but its shape is {self.shape}"
            )
        path = context.directory / "features.npy"
        matrix = create_array(path, self.shape, np.float32)
        file_order_view = matrix.T if self.is_fortran_order else matrix
        row_offset = 0
        for chunk in context.track_progress(self.values(group=file_order_view.shape[1]), "features"):
            rows = chunk.reshape(-1, file_order_view.shape[1])
            file_order_view[row_offset : row_offset + len(rows)] = rows
            row_offset += len(rows)
        return map_scratch_array(path)
