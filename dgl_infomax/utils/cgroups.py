"""The CPU and memory limits that containers and SLURM set through Linux control groups."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def read_limits(controller: str, *file_names: str) -> list[list[int]]:
    """Return the integers in `file_names` for each cgroup of this process, and each ancestor, that has them.

    `controller` is the directory in cgroup v1, and empty in v2.
    """
    limits = []
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller not in controllers.split(","):
                continue
            group = Path(path.lstrip("/"))
            for directory in (group, *group.parents):
                with suppress(OSError, ValueError):
                    texts = [(CGROUP_ROOT / controller / directory / name).read_text() for name in file_names]
                    limits.append([int(value) for text in texts for value in text.split()])
    return limits


def get_cpu_quota() -> int | None:
    """Return the CPU quota of this process, rounded up to whole CPUs, or None if it has none."""
    # Without a quota, cgroup v2 reads "max" and v1 reads -1.
    limits = read_limits("", "cpu.max") + read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((math.ceil(quota / period) for quota, period in limits if quota > 0), default=None)


def apply_cpu_quota() -> None:
    """Lower the default thread counts to the CPU quota, unless the user has set OMP_NUM_THREADS.

    The libraries start one thread per core of the host, and the kernel then throttles them all.
    """
    if "OMP_NUM_THREADS" in os.environ or not (quota := get_cpu_quota()):
        return
    if quota >= len(os.sched_getaffinity(0)):
        return
    from threadpoolctl import ThreadpoolController

    if torch := sys.modules.get("torch"):
        torch.set_num_threads(min(quota, torch.get_num_threads()))
    for library in ThreadpoolController().lib_controllers:
        library.set_num_threads(min(quota, library.num_threads))
    os.environ["OMP_NUM_THREADS"] = str(quota)  # for the libraries that are not loaded yet
