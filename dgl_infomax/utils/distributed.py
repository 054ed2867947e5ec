"""The ranks of a torchrun job. Every function also works in a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, cast

import psutil
import torch
import torch.distributed as dist
from threadpoolctl import threadpool_limits

from dgl_infomax.utils.device import get_cpu_count

# A failed host closes no sockets, so the other ranks detect the failure only by this timeout.
TIMEOUT = timedelta(minutes=10)
_LOADING_TIMEOUT = timedelta(hours=6)


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if get_world_size() > 1 else 0


def get_local_leader() -> int:
    """Return the lowest rank on this host."""
    return get_rank() - int(os.environ.get("LOCAL_RANK", 0)) if get_world_size() > 1 else 0


@contextmanager
def init_process_group(device: torch.device) -> Iterator[Callable[[], object]]:
    """Initialize the process group for `device`, if torchrun started this process and the caller has not done so.

    Yields a barrier with a timeout of hours, for after the ranks have downloaded or converted their source.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield lambda: None
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
    loading_group = dist.new_group(backend="gloo", timeout=_LOADING_TIMEOUT)
    with limit_threads(shared=True):
        yield lambda: dist.all_reduce(torch.zeros(1), group=cast(dist.ProcessGroup, loading_group))
    dist.destroy_process_group()


@contextmanager
def limit_threads(*, shared: bool) -> Iterator[None]:
    """Use this rank's fraction of the host's cores if `shared`, or else all of them while the other ranks wait.

    torchrun sets OMP_NUM_THREADS to 1 unless the user has set it. The user's value takes precedence.
    """
    cores, previous_count = 0, torch.get_num_threads()
    with suppress(psutil.Error):
        launcher = psutil.Process().parent() if "LOCAL_WORLD_SIZE" in os.environ else None
        if launcher and "OMP_NUM_THREADS" not in launcher.environ():
            cores = min(psutil.cpu_count(logical=False) or 1, get_cpu_count())
    threads = cores // int(os.environ["LOCAL_WORLD_SIZE"]) if cores and shared else cores
    if threads <= previous_count:
        yield
        return
    with threadpool_limits(threads):
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(previous_count)


def all_gather[T](value: T) -> list[T]:
    """Return every rank's `value`. This is also a barrier."""
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size()
    dist.all_gather_object(values, value)
    return values


def all_reduce_mean(values: torch.Tensor) -> torch.Tensor:
    if get_world_size() > 1:
        dist.all_reduce(values)
        values /= get_world_size()
    return values


def exchange_rows(local_rows: torch.Tensor, row_counts: list[int]) -> Iterator[torch.Tensor]:
    """Yield the (row_counts[r], D) `local_rows` of each rank r, in rank order."""
    for rank, row_count in enumerate(row_counts):
        shape = row_count, local_rows.shape[1]
        rows = local_rows.contiguous() if rank == get_rank() else local_rows.new_empty(shape)
        if get_world_size() > 1:
            dist.broadcast(rows, rank)
        yield rows
