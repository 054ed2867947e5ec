"""Time the calls that read a finished run, by default on generated embeddings of ogbn-products' size."""

import argparse
import json
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import dgl_infomax as di
from dgl_infomax.evaluation.stored import save_labels
from dgl_infomax.runs.run import EMBEDDINGS, FORMAT, FORMAT_VERSION, NODE_IDS, REPORT
from dgl_infomax.utils.mmap import create_array

TRAIN_FRACTION = 0.08  # as in ogbn-products


def write_run(directory: Path, nodes: int, dim: int, classes: int) -> tuple[di.Run, np.ndarray]:
    """Like real embeddings, these have imbalanced, overlapping classes, a common mean and a few strong axes."""
    random = np.random.default_rng(0)
    frequencies = np.geomspace(1, 0.002, classes)
    labels = random.choice(classes, nodes, p=frequencies / frequencies.sum())
    centers = random.standard_normal((classes, dim), np.float32) * 2.5 / dim**0.5
    mixing = (random.standard_normal((dim, dim)) / np.arange(1, dim + 1)[:, None] ** 0.5).astype(np.float32)
    h = create_array(directory / EMBEDDINGS, (nodes, dim), np.float32)
    for start in range(0, nodes, 16_384):
        chunk = labels[start : start + 16_384]
        h[start : start + len(chunk)] = (
            centers[chunk] + random.standard_normal((len(chunk), dim), "f4")
        ) @ mixing + 1
    np.save(directory / NODE_IDS, np.arange(nodes))
    train = round(TRAIN_FRACTION * nodes)
    split = di.Split("generated", *torch.arange(nodes).tensor_split([train, train + train // 5]))
    data = di.Dataset(
        "generated", None, torch.empty(nodes, 0), np.arange(nodes), torch.from_numpy(labels), split
    )
    save_labels(directory, data)
    report = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "dataset": "generated",
        "method": "no method",
    }
    (directory / REPORT).write_text(json.dumps(report))
    return di.Run(directory), labels


# Each takes the run and an output directory. Regression reads the classes' numbers as values.
CALLS: dict[str, Callable[[di.Run, Path], Any]] = {
    "classify": lambda run, out: di.evaluate_run(run),
    "predictions": lambda run, out: di.evaluate_run(run, predictions=out / "classes.parquet"),
    "regress": lambda run, out: di.evaluate_run(run, task="regress", predictions=out / "values.parquet"),
    "cluster": lambda run, out: di.evaluate_run(run, task="cluster"),
    "plot": lambda run, out: di.plot(run, out / "plot.png", coordinates=out / "xy.csv").name,
    "neighbors": lambda run, out: di.neighbors(run, 0)[0],
    "export": lambda run, out: di.export(run, out / "h.parquet").name,
    "export-csv": lambda run, out: di.export(run, out / "h.csv").name,  # three times the embeddings' size
}


def time_recommendations(source: str, directory: Path) -> None:
    """Embed `source` with a tenth of its edges held out, and compare the time with that of scoring recommendations."""
    for module in ("dgl_infomax.jobs.embedding", "dgl_infomax.evaluation", "sklearn.utils.extmath"):
        import_module(module)  # imports are not timed
    di.load(source)  # nor is generating or downloading the graph
    start = time.perf_counter()
    run = di.embed_source(source, directory / "run", di.Infomax(progress=False), hold_out=0.1)
    embed_seconds = time.perf_counter() - start
    for rank_by in ("similarity", "predictor"):  # the second includes fitting the predictor
        start = time.perf_counter()
        print(di.evaluate_run(run, task="recommend", rank_by=rank_by, progress=False))
        seconds = time.perf_counter() - start
        print(
            f"embed {embed_seconds:.2f} s, by {rank_by} {seconds:.2f} s, ratio {seconds / embed_seconds:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", nargs="*", choices=list(CALLS), default=list(CALLS)[:-1])
    parser.add_argument("--nodes", type=int, default=2_449_029)
    parser.add_argument("--dim", type=int, default=512)
    parser.add_argument("--classes", type=int, default=47)
    parser.add_argument("--run", type=Path, help="a run to time, which is generated there if it is missing")
    parser.add_argument(
        "--recommend", metavar="SOURCE", help="instead, time recommendations against embedding"
    )
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if args.recommend:
            time_recommendations(args.recommend, Path(scratch))
            return
        directory = args.run or Path(scratch, "run")
        if not directory.exists():
            directory.mkdir(parents=True)
            write_run(directory, args.nodes, args.dim, args.classes)
        for name in args.calls:
            start = time.perf_counter()
            result = CALLS[name](di.Run(directory), Path(scratch))
            print(f"{name:<12} {time.perf_counter() - start:7.2f} s  {result}", flush=True)


if __name__ == "__main__":
    main()
