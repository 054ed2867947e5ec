"""Describing the machine that a benchmark ran on, with its measured matrix rate and memory bandwidth."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from dgl_infomax.utils.device import DTYPES, describe_hardware, resolve_device, resolve_precision


def measure_seconds(function: Callable[[], Any], device: torch.device) -> float:
    """Call `function`, and return the seconds until it and `device` have finished."""
    start = time.perf_counter()
    function()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def measure_machine(device_name: str) -> dict[str, Any]:
    """Return the hardware of `device_name`, its matrix rate in each native precision and its memory bandwidth."""
    device = resolve_device(device_name)
    matrix_size, element_count = (8192, 2**28) if device.type == "cuda" else (1536, 2**26)

    def measure_best(function: Callable[[], Any]) -> float:
        return min(measure_seconds(function, device) for _ in range(5))

    rates = {}
    for precision in dict.fromkeys(["fp32", resolve_precision("auto", device)]):
        a, b, out = torch.randn(3, matrix_size, matrix_size, device=device).to(DTYPES[precision])
        rates[precision] = 2 * matrix_size**3 / measure_best(partial(torch.mm, a, b, out=out))
    source, target = torch.ones(2, element_count, device=device)
    return describe_hardware(device) | {
        "device": str(device),
        "torch": str(torch.__version__),
        "operations_per_second": rates,
        "bytes_per_second": 2
        * source.nbytes
        / measure_best(partial(target.copy_, source)),  # read and written
    }


def format_machine(machine: dict[str, Any]) -> str:
    """Format `machine`, a result of `measure_machine`, as one line."""
    host = (
        f"{machine['processor']}, {machine['threads']} thread(s), {machine['memory_bytes'] / 2**30:.0f} GiB"
    )
    rates = ", ".join(
        f"{rate / 1e9:,.0f} in {name}" for name, rate in machine["operations_per_second"].items()
    )
    return (
        f"{machine['gpu'] + ' with ' if machine['gpu'] else ''}{host}; torch {machine['torch']}. "
        f"Matrix products, GFLOP/s: {rates}. Copying memory: {machine['bytes_per_second'] / 1e9:,.0f} GB/s."
    )
