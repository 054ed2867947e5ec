"""Copying large tensors between the host and a GPU through pinned buffers, so that transfers overlap host work."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor

_BUFFER_BYTES = 2**25
_MAX_PENDING_BUFFERS = 3


def _split_rows(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.split(max(1, _BUFFER_BYTES * len(tensor) // max(tensor.nbytes, 1)))


def copy_to_device(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return `tensor.to(device, dtype)`. All host threads read a large dense `tensor`, which may be mapped."""
    if not (tensor.is_cpu and device.type == "cuda" and tensor.nbytes > _BUFFER_BYTES):
        return tensor.to(device, dtype)
    output = torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device=device)
    parts, stream = _split_rows(tensor), torch.cuda.current_stream(device)
    for part, destination in zip(parts, output.split(len(parts[0])), strict=True):
        buffer = torch.empty(part.shape, dtype=output.dtype, pin_memory=True).copy_(part)
        stream.synchronize()  # the previous transfer, so that two buffers suffice
        destination.copy_(buffer, non_blocking=True)
    return output


def iter_host_chunks(chunks: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield the rows of `chunks` on the CPU, in order.

    While the caller handles some rows, a GPU copies the following ones on a second stream, and computes the next chunk.
    """
    previous: Iterable[Tensor] = ()
    for chunk in chunks:
        if chunk.is_cuda:
            current = _download_rows(chunk, torch.cuda.current_stream(chunk.device).record_event())
            yield from previous
            previous = current
        else:
            yield from chain(previous, [chunk])
    yield from previous


def _download_rows(chunk: Tensor, is_computed: torch.cuda.Event) -> Iterator[Tensor]:
    pending: deque[tuple[Tensor, torch.cuda.Event]] = deque()
    stream, parts = torch.cuda.Stream(chunk.device), deque(_split_rows(chunk))
    stream.wait_event(is_computed)
    chunk.record_stream(stream)
    while parts or pending:
        with torch.cuda.stream(stream):
            while parts and len(pending) < _MAX_PENDING_BUFFERS:
                pending.append((parts.popleft().to("cpu", non_blocking=True), stream.record_event()))
        buffer, is_copied = pending.popleft()
        is_copied.synchronize()
        yield buffer
