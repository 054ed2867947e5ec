"""Time and peak memory per phase."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

import psutil
import torch

from dgl_infomax.utils.device import CPU


@dataclass
class Phase:
    seconds: float = 0.0
    calls: int = 0
    peak_host_bytes: int = 0  # this process and its workers, without mapped files
    peak_mapped_bytes: int = 0  # resident pages of mapped files, which the system can drop
    peak_gpu_bytes: int = 0


class Profiler:
    """Accumulates the seconds of named phases, which may nest and repeat. Inside `sample_memory`, it samples memory.

    With `synchronize`, a phase waits for the GPU, so that its kernels are not attributed to the next phase.
    """

    def __init__(self, device: torch.device = CPU, *, synchronize: bool = False) -> None:
        self.device = device
        self.synchronize = synchronize and device.type == "cuda"
        self.phases: dict[str, Phase] = {}
        self._active_phases: tuple[Phase, ...] = ()
        self._process: psutil.Process | None = None
        self._workers_bytes = 0

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        phase, outer = self.phases.setdefault(name, Phase()), self._active_phases
        self._active_phases = (*outer, phase)
        start = time.perf_counter()
        try:
            yield
        finally:
            if self.synchronize:
                torch.cuda.synchronize(self.device)
            phase.seconds += time.perf_counter() - start
            phase.calls += 1
            # A phase may be shorter than the sampling interval.
            if self._process and (phase.calls == 1 or not outer):
                self._sample_memory(self._process)
            self._active_phases = outer

    @contextmanager
    def sample_memory(self, interval: float = 0.02) -> Iterator[None]:
        self._process = process = psutil.Process()
        stopped = threading.Event()

        def sample_periodically() -> None:
            next_worker_sample = 0.0
            while not stopped.wait(interval):
                if (now := time.perf_counter()) > next_worker_sample:
                    self._sample_workers(process)
                    # Reading the workers' page tables is slow, so spend at most 5% of the time on it.
                    next_worker_sample = now + max(0.5, 20 * (time.perf_counter() - now))
                self._sample_memory(process)

        thread = threading.Thread(target=sample_periodically, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()
            self._process = None

    def _sample_workers(self, process: psutil.Process) -> None:
        with suppress(psutil.Error):
            # A forked worker shares most pages with its parent: count those that are unique to it.
            self._workers_bytes = sum(child.memory_full_info().uss for child in process.children())

    def _sample_memory(self, process: psutil.Process) -> None:
        memory = process.memory_info()
        mapped = getattr(memory, "shared", 0)
        gpu = 0
        if self.device.type == "cuda" and torch.cuda.is_initialized():
            gpu = torch.cuda.max_memory_allocated(self.device)
            torch.cuda.reset_peak_memory_stats(self.device)
        for phase in self._active_phases:
            phase.peak_host_bytes = max(phase.peak_host_bytes, memory.rss - mapped + self._workers_bytes)
            phase.peak_mapped_bytes = max(phase.peak_mapped_bytes, mapped)
            phase.peak_gpu_bytes = max(phase.peak_gpu_bytes, gpu)

    def as_dict(self) -> dict[str, dict[str, Any]]:
        return {name: asdict(phase) for name, phase in self.phases.items()}
