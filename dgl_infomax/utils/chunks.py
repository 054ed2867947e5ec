"""Process arrays larger than memory in chunks, on several threads, into memory-mapped files."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from threading import Barrier
from weakref import WeakValueDictionary

import numpy as np
import numpy.typing as npt
import torch

from dgl_infomax.utils.tensors import as_tensor

IN_MEMORY_BYTES = 2**26
# Each thread holds a chunk and its temporaries, and with more threads the disk is the bottleneck.
_MAX_THREADS = 4
_MAPS: WeakValueDictionary[int, np.memmap] = WeakValueDictionary()


def iter_slices(total: int, size: int) -> Iterator[slice]:
    """Return slices of at most `size` elements that cover `range(total)`."""
    size = max(size, 1)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_threads: int = _MAX_THREADS
) -> Iterator[Result]:
    """Map `function` over `items` on threads, consuming only a few items ahead of the caller.

    The threads divide torch's thread count among themselves.
    """
    total_count = torch.get_num_threads()
    thread_count = min(total_count, max_threads)
    all_started = Barrier(thread_count)

    def limit_torch_threads(_: int) -> None:
        torch.get_num_threads()  # otherwise the thread's first operation would reset its count
        torch.set_num_threads(total_count // thread_count)
        all_started.wait()

    with ThreadPoolExecutor(thread_count) as pool:
        if thread_count > 1:
            try:
                list(pool.map(limit_torch_threads, range(thread_count)))
            finally:
                all_started.abort()
                torch.set_num_threads(total_count)  # it also sets the default for new threads
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def open_npy_appender(
    path: Path, dtype: npt.DTypeLike, row_shape: tuple[int, ...] = ()
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends rows of `row_shape` to a new `.npy` file at `path`."""
    row_count = 0

    def write_header() -> None:
        # NumPy pads the header so that the first axis can grow in place.
        description = np.lib.format.dtype_to_descr(np.dtype(dtype))
        header = {"descr": description, "fortran_order": False, "shape": (row_count, *row_shape)}
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)

    def append(chunk: np.ndarray) -> None:
        nonlocal row_count
        file.write(np.ascontiguousarray(chunk, dtype).data)
        row_count += len(chunk)

    with path.open("wb") as file:
        write_header()
        yield append
        write_header()


def map_scratch_array(path: Path) -> np.ndarray:
    """Map the `.npy` file at `path` for reading and writing, and register it for `find_backing_file`."""
    array = np.load(path, mmap_mode="r+")
    _MAPS[array.ctypes.data] = array
    return array


def find_backing_file(array: np.ndarray, within: Path) -> Path | None:
    """Return the file under `within` that `map_scratch_array` mapped as exactly `array`, or None."""
    mapped, get_layout = _MAPS.get(array.ctypes.data), attrgetter("shape", "strides", "dtype")
    if mapped is None or get_layout(mapped) != get_layout(array):
        return None
    path = Path(str(mapped.filename))
    return path if path.is_relative_to(within.resolve()) and path.exists() else None


def copy_if_small(array: np.ndarray) -> torch.Tensor:
    """Return the mapped `array` as a tensor. A small one is copied, so that its file can be deleted."""
    return as_tensor(array if array.nbytes > IN_MEMORY_BYTES else np.array(array))


def write_rows(path: Path, chunks: Iterable[np.ndarray], width: int) -> np.ndarray:
    """Concatenate `chunks` of shape (rows, `width`) into a mapped float32 matrix at `path`."""
    with open_npy_appender(path, np.float32, (width,)) as append:
        for chunk in chunks:
            append(chunk)
    return map_scratch_array(path)
