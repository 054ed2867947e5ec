"""One case of a benchmark: a model on a source, warmed up, and repeated or run with several seeds."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.experiments.engine import PEAKS, Experiment
from dgl_infomax.experiments.methods import clone_model
from dgl_infomax.experiments.runs import Result, aggregate_results
from dgl_infomax.models.base import Method
from dgl_infomax.utils.profiler import Profiler

WARM_UP_STEPS = 2
DEFAULT_REPEATS, TIME_BUDGET_SECONDS = 3, 60


@dataclass(frozen=True)
class Case:
    """A `model` on a `source`. `options` are keywords of `Experiment.from_source`, and the rest are as for `bench`."""

    source: Any
    model: Method[Any]
    options: dict[str, Any]
    seeds: int | None
    share_preprocessing: bool
    repeats: int | None
    evaluate: bool

    def measure_size(self, progress: bool) -> Result:
        """Load the source and count it. This also downloads and converts it, outside the timed runs."""
        csc = self._load(progress).data.csc
        return {"nodes": csc.num_nodes, "edges": csc.num_edges}

    def measure(self) -> Result:
        """Return the measurements. With `seeds` they are means, beside their "std" and each seed's "runs"."""
        shared = self._load() if self.seeds else None
        self._run_once(shared, **{} if self.model.is_trained else {"max_steps": WARM_UP_STEPS})
        if not (shared and self.seeds):
            return self._repeat(None, self.repeats)
        if self.model.device.type == "cuda":  # the warm-up's preprocessing included compiling the kernels
            shared.prepared.clear()
        seeds = range(self.model.settings.seed, self.model.settings.seed + self.seeds)
        runs = [self._repeat(shared, self.repeats or 1, seed=seed) for seed in seeds]
        measurements = [{key: run[key] for key in run.keys() - {"settings"}} for run in runs]
        std = {"std": aggregate_results(measurements, stdev)} if len(runs) > 1 else {}
        return runs[0] | aggregate_results(measurements, fmean) | std | {"seeds": list(seeds), "runs": runs}

    def _load(self, progress: bool = False) -> Experiment:
        overrides: dict[str, Any] = {"progress": progress, "scratch_dir": tempfile.gettempdir()}
        return Experiment.from_source(self.source, self.model, **self.options | overrides)

    def _repeat(self, shared: Experiment | None, repeats: int | None, **changes: Any) -> Result:
        """Return the median of `repeats` runs, with the peak memory of all."""
        runs = [self._run_once(shared, **changes)]
        while len(runs) < (repeats or DEFAULT_REPEATS):
            if repeats is None and sum(run["total_seconds"] for run in runs) > TIME_BUDGET_SECONDS:
                break
            runs.append(self._run_once(shared, **changes))
        median_run = sorted(runs, key=lambda run: run["total_seconds"])[(len(runs) - 1) // 2]
        peaks = {peak: max(run[peak] for run in runs) for peak in PEAKS}
        return median_run | peaks | {"repeats": [run["total_seconds"] for run in runs]}

    def _run_once(self, shared: Experiment | None, **changes: Any) -> Result:
        model = clone_model(self.model, **changes)
        model.profiler = Profiler(model.device, synchronize=True)
        experiment = shared or self._load()
        if not self.share_preprocessing:
            experiment.prepared.clear()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            result = experiment.run(model, evaluate=self.evaluate, directory=Path(directory))
        step_seconds = result["step_seconds"]
        rate = step_seconds and _count_seeds_per_step(result["settings"], experiment.data) / step_seconds
        return result | {"trained_nodes_per_second": rate}


def _count_seeds_per_step(settings: dict[str, Any], data: Dataset) -> float:
    """Return the mean number of seed nodes per step under `settings`, on `data`."""
    graph_ids = np.zeros(len(data.node_ids), bool) if data.graph_ids is None else data.graph_ids
    if settings["inductive"] and data.split:
        graph_ids = graph_ids[data.split.train.numpy()]
    if settings["batch_size"] != "full":
        return len(graph_ids) / math.ceil(len(graph_ids) / settings["batch_size"])
    return len(graph_ids) / (len(np.unique(graph_ids)) if settings.get("corruption") == "other-graph" else 1)
