"""Aggregation over a table that is larger than memory, with only sequential disk reads.

Neighbors lie anywhere in a table, so it must be in memory while it is aggregated. But columns are independent. So a
large table is split into column blocks that fit, and the edges are read once per column block. The results are kept
in scratch files until the layer reaches their chunk, where the block's matrix returns them in place of a product.
"""

import mmap
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.utils import distributed
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.device import CPU, get_machine_memory
from dgl_infomax.utils.filesystem import create_scratch_directory, wrap_write_errors

type Aggregation = Callable[[SparseMatrix, Tensor], Tensor]

_MIN_TABLE_BYTES = 2**25  # a smaller table is paged in quickly in any order
_CHUNK_BYTES, _CACHE_LINE_BYTES = 2**23, 64


def get_max_column_block_bytes() -> int:
    """Return the bytes of a table that can stay in memory while the edges and the results are streamed."""
    return get_machine_memory() * 2 // 5


class OutOfCorePass:
    """Wraps the blocks of one pass. Each call of `iter_blocks(device)` must yield this rank's blocks again."""

    def __init__(
        self, iter_blocks: Callable[[torch.device], Iterator[Block]], scratch_directory: Path
    ) -> None:
        self._iter_blocks, self._scratch_directory = iter_blocks, scratch_directory
        self._max_bytes = min(distributed.all_gather(get_max_column_block_bytes()))
        self._cleanup = ExitStack()
        # Per aggregation: a directory of results for each column block, and the operands, to keep their ids unique.
        self._results: dict[Hashable, tuple[list[Path], Tensor, Tensor | None]] = {}

    def iter_computations(
        self, function: Callable[[Block], Tensor], device: torch.device
    ) -> Iterator[Callable[[], Tensor]]:
        """Yield a call of `function` for each block. All must have returned when the iterator ends."""
        with self._cleanup:
            self._cleanup.callback(self._results.clear)
            for chunk, block in enumerate(self._iter_blocks(device)):
                yield partial(self._apply_function, function, chunk, block)

    def _apply_function(self, function: Callable[[Block], Tensor], chunk: int, block: Block) -> Tensor:
        arguments = (getattr(block, field.name) for field in fields(Block) if field.init)
        output = function(
            _OutOfCoreBlock(*arguments, inner=block, load_result=partial(self._load_result, chunk))
        )
        for directories, *_ in self._results.values():
            for directory in directories:  # frees disk space for the layer's output
                (directory / f"{chunk}.npy").unlink()
        return output

    def _load_result(
        self, chunk: int, norm: str, aggregation: Aggregation, x: Tensor, rows: Tensor | None
    ) -> Tensor | None:
        """Return the aggregation of `x[rows]` for `chunk`, or None if `x` is small enough to be read directly."""
        if not x.is_cpu or x.nbytes < _MIN_TABLE_BYTES:
            return None
        key = norm, aggregation, id(x), id(rows)
        if key not in self._results:
            self._results[key] = self._aggregate_all(norm, aggregation, x, rows), x, rows
        if not (directories := self._results[key][0]):
            return None
        parts = [np.load(directory / f"{chunk}.npy") for directory in directories]
        return torch.from_numpy(np.concatenate(parts, axis=1)).view(x.dtype)

    def _aggregate_all(
        self, norm: str, aggregation: Aggregation, x: Tensor, rows: Tensor | None
    ) -> list[Path]:
        if x.nbytes <= self._max_bytes:
            _page_in(x, rows)
            return []
        column_blocks, directories = self._split_columns(x, rows), []
        while column_blocks:
            _page_in(column_block := column_blocks.pop(0))  # rebinding it releases the previous file
            with wrap_write_errors(self._scratch_directory):
                directories.append(
                    self._cleanup.enter_context(create_scratch_directory(self._scratch_directory))
                )
                for chunk, block in enumerate(self._iter_blocks(CPU)):
                    result = aggregation(block.matrix(norm).to(CPU), column_block).contiguous()
                    np.save(directories[-1] / f"{chunk}.npy", result.view(torch.uint8).numpy())
        return directories

    def _split_columns(self, x: Tensor, rows: Tensor | None) -> list[Tensor]:
        """Return `x[rows]` as the fewest column blocks that fit, of about equal width, in whole cache lines."""
        row_count, line_width = len(x if rows is None else rows), _CACHE_LINE_BYTES // x.itemsize
        max_width = max(self._max_bytes // (row_count * x.itemsize), 1)
        step = line_width if max_width >= line_width else 1
        step_count = -(-x.shape[1] // step)
        block_count = -(-step_count // (max_width // step))
        parts = iter_slices(row_count, _CHUNK_BYTES // x[0].nbytes)
        stream = ChunkStream.from_chunks(
            (x[part if rows is None else rows[part]] for part in parts), row_count
        )
        return stream.to_column_blocks(self._scratch_directory, step * -(-step_count // block_count))


def _page_in(x: Tensor, rows: Tensor | None = None) -> None:
    """Touch each page of a mapped `x`, or of its sorted `rows`. A disk reads far faster in order than at random."""
    step = max(mmap.PAGESIZE // x[0].nbytes, 1)
    (x[::step, 0] if rows is None else x[rows, 0]).sum()


@dataclass(frozen=True, eq=False, kw_only=True)
class _OutOfCoreBlock(Block):
    inner: Block
    load_result: Callable[..., Tensor | None]

    def matrix(self, norm: str) -> SparseMatrix:
        matrix = self.inner.matrix(norm)
        return _OutOfCoreMatrix(matrix.pattern, matrix.values, load_result=partial(self.load_result, norm))


@dataclass(frozen=True, eq=False, kw_only=True)
class _OutOfCoreMatrix(SparseMatrix):
    load_result: Callable[..., Tensor | None]

    def multiply(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        result = self.load_result(SparseMatrix.multiply, x, rows)
        return super().multiply(x, rows) if result is None else result

    def maximum(self, x: Tensor) -> Tensor:
        result = self.load_result(SparseMatrix.maximum, x, None)
        return super().maximum(x) if result is None else result

    def to(self, device: torch.device) -> SparseMatrix:
        return replace(self, pattern=self.pattern.to(device), values=self.values.to(device))
