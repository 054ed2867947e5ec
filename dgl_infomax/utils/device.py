"""The host's devices, bf16 support, CPUs and memory."""

import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from dgl_infomax.errors import InputError, Option
from dgl_infomax.utils.cgroups import get_cpu_quota, read_limits
from dgl_infomax.utils.mmap import get_data_limit

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def resolve_device(name: str) -> torch.device:
    """Return the device `name`. `auto` selects a GPU if there is one, and under torchrun the local rank's."""
    count = torch.cuda.device_count()
    if name.startswith("cpu") or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= count:
        cause = f"torch sees {count} GPU(s)" if torch.version.cuda else "this torch is built without CUDA"
        raise InputError(
            f"Device cuda:{index} is not available: {cause}. Specify {Option('device', 'cpu')}, or an existing GPU."
        )
    return torch.device("cuda", index)


def resolve_precision(name: str, device: torch.device) -> str:
    """Resolve the `name` `auto` to bf16 if `device` supports it natively. Emulated, it is slower than fp32."""
    if name != "auto":
        return name
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()  # private, so it may be absent
    return "bf16" if native else "fp32"


def get_total_memory(device: torch.device = CPU) -> int:
    """Return the bytes of `device` that this rank may use. Free memory would make `auto` settings vary."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    rank_bytes = get_machine_memory() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(rank_bytes, get_data_limit() or rank_bytes)


def get_machine_memory() -> int:
    """Return the bytes that all ranks of this host may use together, including mapped files."""
    limits = read_limits("", "memory.max") + read_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def fits_on_device(size: int, device: torch.device) -> bool:
    """Return whether a table of `size` bytes should be stored on `device`, where several coexist."""
    return size < get_total_memory(device) // 5


def get_cpu_count() -> int:
    """Return the logical CPUs that this process may use: its affinity mask, capped by any cgroup quota."""
    process = psutil.Process()
    available = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min(available, get_cpu_quota() or available)


def describe_hardware(device: torch.device) -> dict[str, Any]:
    """Return the host's and `device`'s properties, for a report."""
    processor = platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return {
        "system": platform.system(),
        "processor": processor,
        "cpu_bf16": resolve_precision("auto", CPU) == "bf16",
        "threads": torch.get_num_threads(),
        "memory_bytes": get_total_memory(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }
