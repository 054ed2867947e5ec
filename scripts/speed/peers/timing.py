"""One contender's time and memory on one case. Each of these functions is called in a fresh process."""

import gc
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

import dgl_infomax as di
from dgl_infomax.config import METHODS
from dgl_infomax.data.dataset import Dataset
from dgl_infomax.experiments.hardware import measure_seconds
from dgl_infomax.models.registry import get_method_class
from dgl_infomax.utils.device import resolve_device
from dgl_infomax.utils.profiler import Profiler
from peers.base import Peer
from peers.cases import Case
from peers.plain_sugrl import PlainSUGRL
from peers.stock_dgl import StockDGI

STOCK, PYG, PLAIN = "stock DGL", "PyG", "plain torch"
# torch.optim imports the second. Importing PyG starts the GPU's driver, after which no fork could use it.
PRELOAD = ["dgl_infomax.jobs.embedding", "torch._dynamo"]
DEVICE_SAMPLER = ", device sampler"  # a suffix of a peer's name
MIN_STEPS = 3
# On a GPU, steps are timed in groups. The warm-up uses up the batches that workers have prefetched.
GROUP_STEPS, WARM_UP_GROUPS, PEER_GROUPS, OUR_GROUPS = 32, 2, 6, 30


@dataclass(frozen=True)
class Conditions:
    device: str
    seconds: float  # to spend on the repeats
    scale: float | None  # of generated graphs
    options: dict[str, Any]  # of `load`

    def source(self, case: Case) -> str:
        scaled = self.scale is not None and case.source.startswith("synthetic:")
        return f"{case.source}@{self.scale:g}" if scaled else case.source

    def load(self, case: Case) -> Dataset:
        return di.load(self.source(case), progress=False, **self.options)


def cache_source(case: Case, conditions: Conditions) -> None:
    """Put a large source into the cache, so that no contender pays for it."""
    conditions.load(case)


def time_ours(case: Case, conditions: Conditions, precision: str) -> dict[str, Any]:
    device = _initialize_device(conditions.device)
    settings = case.settings | {"device": conditions.device, "precision": precision, "progress": False}

    def build_model(**overrides: Any) -> Any:
        return get_method_class(case.method)(**settings | overrides)

    def time_job() -> list[float]:
        with tempfile.TemporaryDirectory() as directory:
            out, source = Path(directory, "run"), conditions.source(case)
            seconds = measure_seconds(
                lambda: di.embed_source(source, out, build_model(), **conditions.options), device
            )
            phases.update(di.Run(out).report["phases"])
            if case.work == "neighbors":
                options: dict[str, Any] = {"device": conditions.device, "search": "exact", "progress": False}
                seconds = measure_seconds(
                    lambda: di.export_neighbors(out, Path(directory, "top.parquet"), 10, **options), device
                )
        return [seconds]

    def work() -> list[float]:
        data = conditions.load(case)

        def time_steps(count: int) -> list[float]:
            return build_model(epochs=None, max_steps=count, patience=None).fit(data).history.step_seconds

        if case.work == "step" and device.type == "cuda":
            return time_steps(OUR_GROUPS * GROUP_STEPS)[WARM_UP_GROUPS * GROUP_STEPS :]
        if case.work == "step":
            return time_steps(1 + max(MIN_STEPS, round(conditions.seconds / min(time_steps(2)))))[1:]
        if case.work == "inference":
            return _time_repeats(
                partial(build_model(max_steps=0, batch_size=256).fit(data).embed, data), device, conditions
            )
        return _time_repeats(lambda: build_model().fit_embed(data), device, conditions)

    phases: dict[str, Any] = {}
    result = _profile_work(time_job if case.work in ("job", "neighbors") else work, device)
    # The job's own profiler resets the GPU's peak counter.
    peak = max([result["peak_gpu_bytes"], *(phase["peak_gpu_bytes"] for phase in phases.values())])
    return result | {"peak_gpu_bytes": peak, "phases": phases}


def time_peer(case: Case, conditions: Conditions, name: str) -> dict[str, Any]:
    """Return the time and memory of the fastest variant of the peer `name`, and the time of each variant."""
    device = _initialize_device(conditions.device)
    inference = {"batch_size": "full"} if case.work == "inference" else {}
    settings, load = (
        METHODS[case.method].from_dict(case.settings | inference),
        cache(partial(conditions.load, case)),
    )

    def work(build: Callable[..., Peer]) -> list[float]:
        peer = build(load(), settings, device)
        if case.work == "inference":
            return _time_repeats(peer.embed, device, conditions)
        if device.type == "cuda":
            seconds = [
                measure_seconds(lambda: [peer.step() for _ in range(GROUP_STEPS)], device)
                for _ in range(PEER_GROUPS)
            ]
            return [fmean(seconds[WARM_UP_GROUPS:]) / GROUP_STEPS]
        return _time_repeats(peer.step, device, conditions, MIN_STEPS)

    results = []
    for variant, build in get_variants(name, device).items():
        if (
            case.work == "step" or "edge_index" not in variant
        ):  # an edge_index needs too much memory for inference
            try:
                results.append(_profile_work(partial(work, build), device) | {"variant": variant})
            except RuntimeError as error:  # some sparse products have no bf16 kernel
                if "bf16" not in variant:
                    raise
                print(f"{name}, {variant}: {error}", file=sys.stderr)
    seconds = {result["variant"]: result["seconds"] for result in results}
    return min(results, key=lambda result: result["seconds"]) | {"variants": seconds}


def get_variants(name: str, device: torch.device) -> dict[str, Callable[..., Peer]]:
    """Return the constructors of the peer `name`. On a GPU, each also has a variant under bf16 autocast."""
    variants: dict[str, Callable[..., Peer]] = {name: StockDGI if name == STOCK else PlainSUGRL}
    if name.startswith(PYG):
        from peers.pyg import PyGDGI

        variants = {"sparse adjacency": PyGDGI, "edge_index": partial(PyGDGI, sparse=False)}
    if name.endswith(DEVICE_SAMPLER):
        variants = {variant: partial(build, device_sampler=True) for variant, build in variants.items()}
    if device.type == "cuda":
        variants |= {f"{variant}, bf16": partial(build, bf16=True) for variant, build in variants.items()}
    return variants


def _initialize_device(name: str) -> torch.device:
    """Return the device `name`, with its context and BLAS library initialized."""
    device = resolve_device(name)
    torch.ones(8, 8, device=device).matrix_power(2).sum().item()
    return device


def _time_repeats(
    work: Callable[[], Any], device: torch.device, conditions: Conditions, min_count: int = 0
) -> list[float]:
    """Return the seconds of each call of `work` after the first, or of the first if it is very long."""
    first = measure_seconds(work, device)
    if not min_count and first > 10 * conditions.seconds and first > 10:
        return [first]
    times = [measure_seconds(work, device)]
    while len(times) < min_count or sum(times) < conditions.seconds:
        times.append(measure_seconds(work, device))
    return times


def _profile_work(work: Callable[[], list[float]], device: torch.device) -> dict[str, Any]:
    gc.collect()
    profiler = Profiler(device)
    with profiler.sample_memory():
        with profiler.phase("start"):
            pass
        with profiler.phase("work"):
            times = work()
    peaks = {name: value for name, value in profiler.as_dict()["work"].items() if name.startswith("peak")}
    start = profiler.phases["start"].peak_host_bytes
    return {"seconds": median(times), "repeats": len(times), **peaks, "start_host_bytes": start}
