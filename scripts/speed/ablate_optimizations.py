"""Disable each optimization of docs/architecture.md in turn, and print the cost in CPU time and memory.

python scripts/speed/ablate_optimizations.py time --data-dir DATA --cases 'dgi/*'
"""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

import torch
import torch.nn.functional as F
from peers.cases import CASES, PRODUCTS, REDDIT
from torch import Tensor

import dgl_infomax as di
from dgl_infomax.experiments.hardware import measure_seconds
from dgl_infomax.experiments.processes import ProcessRunner
from dgl_infomax.experiments.tables import format_duration, format_markdown_table, format_megabytes
from dgl_infomax.models.registry import get_method_class
from dgl_infomax.ops.distances import compute_distances
from dgl_infomax.ops.pointwise import _PReLU
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.training.train_step import TrainStep
from dgl_infomax.utils.device import CPU, DTYPES
from dgl_infomax.utils.memory import retain_freed_memory
from dgl_infomax.utils.profiler import Profiler
from dgl_infomax.utils.tensors import build_csr_tensor

NEVER = 2**62  # as a threshold
SCALES = {PRODUCTS: "@0.15", REDDIT: "@0.25"}
PRETRAINING_STEPS = {"sugrl-batch": 20}  # steps, since SUGRL's rows lose their gradient only as it learns
SETUP_OPTIMIZATIONS = {"sparse features", "features in bf16"}  # optimizations that act before the first step

type PatchFactory = Callable[[], AbstractContextManager[Any]]


def create_patch(name: str, replacement: Any) -> PatchFactory:
    return partial(patch, f"dgl_infomax.{name}", replacement)


def _torch_sparse_product(indptr: Tensor, indices: Tensor, values: Tensor, x: Tensor) -> Tensor:
    return (build_csr_tensor(indptr, indices, values.float(), (len(indptr) - 1, len(x))) @ x.float()).to(
        x.dtype
    )


def _autograd_distances(h: Tensor, permutations: Tensor, *others: Tensor, overwrite: bool) -> Tensor:
    negatives = [h.index_select(0, order) for order in permutations]
    return torch.stack([(y - h).norm(dim=1) for y in (*others, *negatives)])


NO_TILES = create_patch("ops.sparse.SparseMatrix._tiled", property(lambda matrix: None))
# The patch that disables each optimization, by the case that it targets.
OPTIMIZATIONS: dict[str, dict[str, PatchFactory]] = {
    "dgi/pubmed": {
        "shared projection": create_patch(
            "ops.rows.FeatureView.pair_with_permutation", lambda x, order: (x, replace(x, order=order))
        ),
        "sparse features": create_patch("data.graph_data.MAX_SPARSE_DENSITY", {"fp32": 0, "bf16": 0}),
        "embedding_bag": create_patch("ops.sparse._sum_bags", _torch_sparse_product),
        "scores": create_patch("nn.losses.compute_row_dots", lambda x, vector: x @ vector.to(x.dtype)),
        "PReLU's gradient": create_patch(
            "nn.PReLU.forward", lambda self, x: F.prelu(x, self.weight.to(x.dtype))
        ),
        "PReLU in place": create_patch(
            "nn.PReLU.forward", lambda self, x: _PReLU.apply(x, self.weight, False)
        ),
    },
    f"sampled-dgi/{REDDIT}": {
        "product order": create_patch(
            "ops.convolution._should_project_first", lambda matrix, x, width: width < x.width
        ),
        "features in bf16": create_patch("loader.neighbor_loader._MIN_CAST_COLUMNS", NEVER),
        "reading from the table": create_patch(
            "ops.rows.FeatureView.aggregate", lambda x, matrix: matrix @ x.dense()
        ),
    },
    f"sampled-dgi/{PRODUCTS}": {
        "oneDNN": create_patch("ops.dense._should_use_onednn", lambda x: False),
        "rounded sizes": create_patch("sampler.dgl_sampler._MIN_ROUNDED_NODES", NEVER),
    },
    "sugrl/pubmed": {
        "column blocks": create_patch("ops.sparse._MIN_REUSE", NEVER),
        "tiles": NO_TILES,
        "distances' gradient": create_patch("nn.losses.compute_distances", _autograd_distances),
    },
    "sugrl/synthetic:arxiv": {
        "MLP in chunks": create_patch("nn.encoders._CHUNK_ROWS", NEVER),
        "distances in place": create_patch(
            "nn.losses.compute_distances", lambda *args, overwrite: compute_distances(*args)
        ),
        "tables from NumPy": create_patch("utils.memory._LARGE_BYTES", NEVER),
    },
    f"sugrl-batch/{PRODUCTS}": {
        "skipping rows": create_patch("ops.dense._find_nonzero_rows", lambda grad: None),
        "dropout": create_patch("ops.rows.dropout", F.dropout),
    },
    f"inference/{REDDIT}": {
        "column blocks": create_patch("ops.sparse._MIN_REUSE", NEVER),
        "tiles": NO_TILES,
        "long chunks": create_patch("propagation.propagator._DENSE_MIN_DEGREE", NEVER),
    },
}


def _build_case(name: str, precision: str, data_dir: Path | None, step_count: int) -> tuple[Any, Any]:
    """Return the model of the case `name`, configured for `step_count` steps, and its graph."""
    case = CASES[name]
    settings = case.settings | {"epochs": None, "max_steps": step_count, "patience": None}
    model = get_method_class(case.method)(**settings, precision=precision, device="cpu", progress=False)
    return model, di.load(case.source + SCALES.get(case.source, ""), data_dir=data_dir, progress=False)


def _build_step_function(name: str, precision: str, data_dir: Path | None) -> Callable[[int], Any]:
    """Return a function that runs the forward and backward pass of a step, or inference, for the case `name`."""
    model, data = _build_case(name, precision, data_dir, PRETRAINING_STEPS.get(CASES[name].kind, 0))
    prepared = model.prepare(data)
    model.fit(prepared)
    if CASES[name].work == "inference":
        return lambda step: model.embed(prepared.inputs)
    loader = model._build_loader(prepared.inputs, FeatureView(prepared.features, DTYPES[precision], CPU))
    train_step = TrainStep(
        model.network, loader, Mock(), Profiler()
    )  # no optimizer, so the weights stay fixed
    return lambda step: train_step(step, loader.prepare(step))


def measure_times(name: str, precision: str, data_dir: Path | None, rounds: int) -> list[float]:
    """Return the lower quartile of the seconds with all optimizations, and without each, interleaved at random."""
    baseline, variants = _build_step_function(name, precision, data_dir), []
    for optimization, apply_patch in get_patches(name).items():
        with apply_patch():
            variants.append(
                (
                    apply_patch,
                    _build_step_function(name, precision, data_dir)
                    if optimization in SETUP_OPTIMIZATIONS
                    else baseline,
                )
            )

    seconds = torch.empty(rounds, len(variants))
    with retain_freed_memory():
        for step, (row, index) in enumerate(
            (row, i) for row in seconds for i in torch.randperm(len(variants))
        ):
            apply_patch, run_step = variants[index]
            with apply_patch():
                row[index] = measure_seconds(partial(run_step, step), CPU)
    return seconds.quantile(0.25, dim=0).tolist()


def measure_peak_bytes(name: str, optimization: str, precision: str, data_dir: Path | None) -> int:
    """Return the memory that a few steps, or inference, add to a fresh process without `optimization`."""
    is_inference, profiler = CASES[name].work == "inference", Profiler()
    model, data = _build_case(name, precision, data_dir, 0 if is_inference else 5)
    with get_patches(name)[optimization](), profiler.sample_memory(0.005):
        with profiler.phase("start"):
            pass
        with profiler.phase("work"):
            (model.fit_embed if is_inference else model.fit)(data)
    return profiler.phases["work"].peak_host_bytes - profiler.phases["start"].peak_host_bytes


def get_patches(name: str) -> dict[str, PatchFactory]:
    return {"none": nullcontext, **OPTIMIZATIONS[name]}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["time", "memory"])
    parser.add_argument(
        "--cases", nargs="+", default=["*"], help=f"names or globs, of: {', '.join(OPTIMIZATIONS)}"
    )
    parser.add_argument("--precisions", nargs="+", default=list(DTYPES), choices=DTYPES)
    parser.add_argument("--rounds", type=int, default=8, help="measurements per optimization [default: 8]")
    parser.add_argument("--data-dir", type=Path)
    args = parser.parse_args(argv)
    rows, runner = [["Case", "Disabled", *args.precisions]], ProcessRunner()
    for name in (name for name in OPTIMIZATIONS if any(fnmatch(name, glob) for glob in args.cases)):
        columns = []
        for precision in args.precisions:
            if args.measure == "time":
                baseline, *ablated = measure_times(name, precision, args.data_dir, args.rounds)
            else:
                baseline, *ablated = (
                    float(runner(measure_peak_bytes, name, optimization, precision, args.data_dir))
                    for optimization in get_patches(name)
                )
            baseline_text = (
                format_duration(baseline) if args.measure == "time" else f"{format_megabytes(baseline)} MB"
            )
            columns.append([baseline_text, *(f"{value / baseline:.2f} times" for value in ablated)])
        rows += [[name, *row] for row in zip(get_patches(name), *columns, strict=True)]
    print(format_markdown_table(rows, text_columns=2))


if __name__ == "__main__":
    # A fresh process finds `measure_peak_bytes` by its module's name, which must not be `__main__`.
    import_module("ablate_optimizations").main()
