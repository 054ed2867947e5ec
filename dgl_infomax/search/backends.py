"""The array libraries that exact search runs on: NumPy on a CPU, which spares the import of torch, and torch on a GPU.

The search calls only functions that both libraries spell alike, through `xp`. The others are methods here.
"""

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from dgl_infomax.config import Settings

type Array = Any  # an array or a tensor, as `Backend.xp` creates them


class Backend:
    """NumPy, in float32."""

    xp: Any = np
    device: Any = "cpu"
    use_float16 = False
    group_size = 16  # columns per group maximum; see `TopK.select_groups`
    memory_bytes = 0  # of the device, for tiles that are copied to it

    def asarray(self, array: Any) -> Array:
        return np.asarray(array)

    def to_numpy(self, array: Array) -> np.ndarray:
        return array

    def find_nonzero(self, mask: Array) -> tuple[Array, Array]:
        """Return the rows and the columns of the True entries in the (n, m) `mask`."""
        return np.divmod(np.flatnonzero(mask), mask.shape[1])  # several times as fast as `nonzero`

    def find_kth_largest(self, scores: Array, k: int) -> Array:
        """Return the (n,) `k`-th largest value in each row of the (n, m) `scores`."""
        return np.partition(scores, -k, 1)[:, -k]

    def map[T, R](self, function: Callable[[T], R], tiles: Iterable[T]) -> Iterator[R]:
        """Run `function` on whole tiles in threads, so that the selection is as parallel as the products."""
        thread_count = max((library["num_threads"] for library in self._blas.info()), default=1)
        with self._blas.limit(limits=1), ThreadPoolExecutor(thread_count) as pool:
            yield from pool.map(function, tiles)

    @cached_property
    def _blas(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")


class TorchBackend(Backend):
    """torch on `device`, with float16 products that float32 then corrects."""

    use_float16 = True
    group_size = 64

    def __init__(self, device: Any) -> None:
        import torch

        from dgl_infomax.utils.device import get_total_memory

        self.xp, self.device, self.memory_bytes = torch, device, get_total_memory(device)

    def asarray(self, array: Any) -> Array:
        from dgl_infomax.utils.tensors import as_tensor

        return (as_tensor(array) if isinstance(array, np.ndarray) else array).to(self.device)

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.cpu().numpy()

    def find_nonzero(self, mask: Array) -> tuple[Array, Array]:
        return mask.nonzero(as_tuple=True)

    def find_kth_largest(self, scores: Array, k: int) -> Array:
        return scores.topk(k, sorted=False).values.amin(1)


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def select_backend(device: Any) -> Backend:
    """Return the backend for `device`: "auto", "cpu", "cuda", "cuda:N" or a `torch.device`."""
    name = Settings(device=str(device)).device
    if name == "cpu" or (name == "auto" and "torch" not in sys.modules and not _has_cuda_driver()):
        return Backend()
    from dgl_infomax.utils.device import resolve_device

    resolved = resolve_device(name)
    return Backend() if resolved.type == "cpu" else TorchBackend(resolved)
