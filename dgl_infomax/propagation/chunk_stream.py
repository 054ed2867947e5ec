"""A matrix that is computed lazily in row chunks, and its destinations: a GPU, host memory or a file."""

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_infomax.errors import InputError, Option
from dgl_infomax.utils import distributed
from dgl_infomax.utils.chunks import iter_slices, map_in_threads, map_scratch_array, open_npy_appender
from dgl_infomax.utils.device import fits_on_device, get_total_memory
from dgl_infomax.utils.filesystem import wrap_write_errors, write_atomically
from dgl_infomax.utils.memory import allocate_matrix, retain_freed_memory
from dgl_infomax.utils.mmap import map_copy_on_write
from dgl_infomax.utils.tensors import as_tensor
from dgl_infomax.utils.transfer import iter_host_chunks

# NumPy has no bf16.
_FILE_DTYPES = {
    torch.float32: np.float32,
    torch.float16: np.float16,
    torch.bfloat16: np.int16,
    torch.int32: np.int32,
}
# The end of the dict in a `.npy` header that `to_file` wrote, and in one of `numpy.save`. Readers skip the spaces.
HEADER_MARKER, _NUMPY_HEADER_END = b",   }", b", }  "
# A thread per chunk keeps each chunk in one core's cache, and no core idles while a file is written.
_MAX_THREADS, _MIN_TASKS_PER_THREAD = 16, 4


def needs_scratch_file(size: int) -> bool:
    """Return whether an intermediate table of `size` bytes goes to a mapped scratch file. Several are alive at once."""
    return size > get_total_memory() // 32


def parse_output_dtype(dtype: Any) -> torch.dtype:
    """Return the torch dtype for `dtype`, which is a name or a dtype of torch or NumPy."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in ("float32", "float16"):
        raise InputError(f"{Option('dtype')} must be float32 or float16, got {dtype!r}.")
    return getattr(torch, name)


def _fits_float16(rows: Tensor) -> Tensor:
    """Return whether `rows` do not overflow, and have norms well above float16's smallest step of 2⁻²⁴."""
    norms, min_norm = rows.norm(dim=1), 2**-18 * rows.shape[1] ** 0.5
    return (rows.abs().amax() < 65504) & ((norms == 0) | (norms > min_norm)).all()


class Task(NamedTuple):
    """The computation of one chunk."""

    rows: slice  # of the stream
    compute: Callable[[], Tensor]

    @classmethod
    def from_chunk(cls, start: int, chunk: Tensor) -> "Task":
        return cls(slice(start, start + len(chunk)), lambda: chunk)

    @torch.no_grad()
    def run(self) -> Tensor:
        return self.compute()


@dataclass(frozen=True, eq=False)
class ChunkStream:
    """A (count, D) matrix whose row chunks are computed as it is iterated. It can be consumed once.

    The iterator of `tasks` ends only after all of them have run, so it can release what they read.
    """

    tasks: Iterable[Task]
    count: int
    dtype: torch.dtype | None = None  # of a destination table; by default that of the chunks
    concurrent_count: int = 0  # how many of the leading tasks may run concurrently

    @classmethod
    def from_chunks(cls, chunks: Iterable[Tensor], count: int) -> "ChunkStream":
        def iter_tasks() -> Iterator[Task]:
            start = 0
            for chunk in chunks:
                yield Task.from_chunk(start, chunk)
                start += len(chunk)

        return cls(iter_tasks(), count)

    def __iter__(self) -> Iterator[Tensor]:
        tasks, thread_count = iter(self.tasks), min(torch.get_num_threads(), _MAX_THREADS)
        if thread_count > 1 and self.concurrent_count >= _MIN_TASKS_PER_THREAD * thread_count:
            yield next(tasks).run()  # it fills the caches that the others share
            yield from map_in_threads(Task.run, islice(tasks, self.concurrent_count - 1), _MAX_THREADS)
        yield from map(Task.run, tasks)

    def map(self, function: Callable[[Tensor, slice], Tensor]) -> "ChunkStream":
        """Return the stream of `function(chunk, the chunk's rows)`, which runs in the chunk's task."""

        def compose_task(task: Task) -> Task:
            return Task(task.rows, lambda: function(task.compute(), task.rows))

        return replace(self, tasks=map(compose_task, self.tasks))

    def cast_validated(self, dtype: torch.dtype) -> "ChunkStream":
        """Return the embeddings cast to `dtype`. Iterating raises an `InputError` if they are out of its range."""
        # They are read at the end, so that a GPU is not synchronized for each chunk.
        is_finite: Tensor | bool = True
        is_in_range: Tensor | bool = True
        lock = Lock()

        def cast_chunk(chunk: Tensor, _: slice) -> Tensor:
            nonlocal is_finite, is_in_range
            checks = chunk.sum().isfinite(), dtype != torch.float16 or _fits_float16(chunk)
            with lock:
                is_finite &= checks[0]
                is_in_range &= checks[1]
            return chunk.to(dtype)

        def iter_tasks() -> Iterator[Task]:
            yield from self.map(cast_chunk).tasks
            if not is_finite:
                raise InputError(
                    "the embeddings overflow float32. Scale the features as they were in training."
                )
            if not is_in_range:
                raise InputError(
                    f"the embeddings are too large or too small for float16. Omit {Option('dtype')}."
                )

        return replace(self, tasks=iter_tasks())

    def _peek(self) -> tuple[Tensor, torch.dtype, "ChunkStream"]:
        """Return the first chunk, the dtype of a table that holds the result, and the stream of all chunks."""
        tasks = iter(self.tasks)
        first = next(tasks).run()
        dtype = self.dtype or (first.dtype if first.dtype in _FILE_DTYPES else torch.float32)
        return first, dtype, replace(self, tasks=chain([Task.from_chunk(0, first)], tasks))

    def to_memory(self) -> Tensor:
        first, dtype, stream = self._peek()
        return _fill_table(allocate_matrix(self.count, first.shape[1], dtype), stream, first.device)

    def to_file(self, path: Path, *, overwrite: bool = True) -> Tensor:
        """Write the `.npy` file `path` atomically, and map it. Ranks other than 0 get an empty tensor."""
        first, dtype, stream = self._peek()
        if distributed.get_rank() > 0:
            _write_files({}, stream, dtype)
            return torch.empty(0, first.shape[1])
        with write_atomically(path, overwrite=overwrite) as temporary_path:
            _write_files({temporary_path: slice(0, first.shape[1])}, stream, dtype)
            with temporary_path.open("r+b") as file:
                header = file.readline()
                file.seek(0)
                file.write(header.replace(_NUMPY_HEADER_END, HEADER_MARKER))
        return as_tensor(map_copy_on_write(path))

    def to_table(
        self,
        device: torch.device,
        scratch_directory: Path,
        buffer: Tensor | None = None,
        is_long_lived: bool = False,
    ) -> Tensor:
        """Return the matrix in the first of `device`, host memory and a scratch file that it fits.

        It overwrites `buffer` if that has the same shape, dtype and location.
        """
        first, dtype, stream = self._peek()
        width = first.shape[1]
        size = dtype.itemsize * self.count * width
        fits_gpu = device.type != "cpu" and (device.type != "cuda" or fits_on_device(size, device))
        on_device, in_file = distributed.all_gather(
            (fits_gpu, needs_scratch_file(size * (1 + is_long_lived)))
        )[0]
        if in_file and not on_device:
            return stream.to_column_blocks(scratch_directory, width)[0]
        if buffer is None or (buffer.shape, buffer.dtype, buffer.is_cpu) != (
            (self.count, width),
            dtype,
            not on_device,
        ):
            shape = self.count, width
            buffer = (
                torch.empty(shape, dtype=dtype, device=device)
                if on_device
                else allocate_matrix(*shape, dtype)
            )
        return _fill_table(buffer, stream, first.device)

    def to_column_blocks(self, scratch_directory: Path, max_columns: int) -> list[Tensor]:
        """Return mapped scratch files of at most `max_columns` columns each. A machine's ranks share one copy."""
        first, dtype, stream = self._peek()
        width, leader = first.shape[1], distributed.get_local_leader()
        name = distributed.all_gather(f"dgl-infomax-{uuid.uuid4().hex}")[leader]
        files = {
            scratch_directory / f"{name}-{part.start}.npy": part for part in iter_slices(width, max_columns)
        }
        try:
            with wrap_write_errors(scratch_directory):
                scratch_directory.mkdir(parents=True, exist_ok=True)
                _write_files(files if distributed.get_rank() == leader else {}, stream, dtype)
            distributed.all_gather(None)
            column_blocks = [as_tensor(map_scratch_array(path)).view(dtype) for path in files]
            distributed.all_gather(None)
        finally:
            for path in files:
                with suppress(OSError):
                    path.unlink()  # the mapping keeps the data until it is released
        return column_blocks


@retain_freed_memory()
def _fill_table(table: Tensor, stream: ChunkStream, stream_device: torch.device) -> Tensor:
    if table.is_cpu and stream_device.type != "cpu":
        stream = ChunkStream.from_chunks(iter_host_chunks(stream), stream.count)
    deque(stream.map(lambda chunk, rows: table[rows].copy_(chunk)), maxlen=0)
    return table


@retain_freed_memory()
def _write_files(files: dict[Path, slice], stream: ChunkStream, dtype: torch.dtype) -> None:
    """Write each file's columns of `stream`. A rank without `files` still computes its shard of the chunks."""
    file_dtype, stream = _FILE_DTYPES[dtype], stream.map(lambda chunk, _: chunk.to(dtype).contiguous())
    with ExitStack() as stack:
        writers = [
            (
                stack.enter_context(open_npy_appender(path, file_dtype, (columns.stop - columns.start,))),
                columns,
            )
            for path, columns in files.items()
        ]
        for chunk in iter_host_chunks(stream) if files else stream:
            for append, columns in writers:
                append(chunk.view(torch.uint8).numpy().view(file_dtype)[:, columns])
