"""Running a loader's host stage ahead of the training steps, in worker processes."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Generator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dgl_infomax.loader.base import Loader
from dgl_infomax.utils.device import get_cpu_count
from dgl_infomax.utils.profiler import Profiler

_MAX_WORKERS = 32  # each holds a permutation of all nodes
_THREADS_PER_WORKER = 4

type _Layout = list[tuple[torch.dtype, int]]  # the dtype and the bytes of each tensor in a buffer


def get_worker_count(device: torch.device) -> int:
    """Return the number of sampling workers for training on `device`. DGL samples on one thread.

    A GPU leaves nearly all cores to the workers. On a CPU, sampling is at most about a quarter of a step.
    Workers share the graph by forking, which is safe on Linux.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:  # a daemon cannot have children
        return 0
    if device.type == "cpu":
        return min(torch.get_num_threads() // _THREADS_PER_WORKER, _MAX_WORKERS)
    core_count = get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(core_count - 2, _MAX_WORKERS))


class _PackedSteps(Dataset):
    """Each step's tensors in one buffer, since every tensor costs a transfer between processes and to the GPU."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    def __getitem__(self, step: int) -> tuple[Tensor, _Layout]:
        tensors = self.loader.prepare(step)
        aligned = [F.pad(tensor.view(torch.uint8), (0, -tensor.nbytes % 16)) for tensor in tensors]
        return torch.cat(aligned), [(tensor.dtype, tensor.nbytes) for tensor in tensors]


def _unpack_buffer(buffer: Tensor, layout: _Layout) -> list[Tensor]:
    parts = buffer.split([size + -size % 16 for _, size in layout])
    return [part[:size].view(dtype) for part, (dtype, size) in zip(parts, layout, strict=True)]


def _ignore_signals(worker_id: int) -> None:
    """A scheduler signals the process group. The trainer saves its checkpoint, and then stops the workers."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)


def prefetch_steps(
    loader: Loader, steps: range, device: torch.device, worker_count: int, profiler: Profiler
) -> Generator[list[Tensor], None, None]:
    """Yield `loader.prepare(step)` on `device` for each of `steps`. Results do not depend on `worker_count`."""
    if not (worker_count and loader.uses_workers and steps):
        for step in steps:
            with profiler.phase("sample"):
                tensors = loader.prepare(step)
            with profiler.phase("transfer"):
                tensors = [tensor.to(device, non_blocking=True) for tensor in tensors]
            yield tensors
        return
    iterator = iter(
        DataLoader(
            _PackedSteps(loader),
            batch_size=None,
            sampler=steps,
            num_workers=worker_count,
            collate_fn=tuple,
            pin_memory=device.type == "cuda",
            worker_init_fn=_ignore_signals,
            multiprocessing_context="fork",
            generator=torch.Generator(),
        )
    )
    try:
        for _ in steps:
            with profiler.phase("sample"):
                buffer, layout = next(iterator)
            with profiler.phase("transfer"):
                tensors = _unpack_buffer(buffer.to(device, non_blocking=True), layout)
            yield tensors
    finally:
        # The workers ignore SIGTERM, so Python would hang at exit.
        iterator._shutdown_workers()  # type: ignore[attr-defined]
