"""Time `neighbors --all` and `cluster` on a run, check the neighbors, and compare with scikit-learn's search."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas
import pyarrow.parquet
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import dgl_infomax as di
from dgl_infomax.utils.profiler import Profiler

TOP = 10


def time_call(name: str, work: Callable[[], Any]) -> Any:
    profiler, start = Profiler(), time.perf_counter()
    with profiler.sample_memory(), profiler.phase(name):
        result = work()
    seconds, peak = time.perf_counter() - start, profiler.phases[name].peak_host_bytes
    print(f"{name:<32} {seconds:7.1f} s {peak / 1e6:7,.0f} MB", flush=True)
    return result


def measure_recall(run: di.Run, table: Path, count: int = 500) -> float:
    """Return the fraction of the written neighbors that are as near as the true tenth, for a sample of nodes."""
    h, ids = run.embeddings, pandas.Index(run.node_ids)
    rows = np.sort(np.random.default_rng(7).choice(len(h), min(count, len(h)), replace=False))
    queries, best = normalize(h[rows]), np.empty((len(rows), 0), np.float32)
    for start in range(0, len(h), 50_000):
        scores = np.hstack([best, queries @ normalize(h[start : start + 50_000]).T])
        best = np.partition(scores, -TOP - 1)[:, -TOP - 1 :]  # a node is its own nearest
    results = pyarrow.parquet.read_table(table, filters=[("id", "in", ids[rows].tolist())]).to_pandas()
    query_indices = ids[rows].get_indexer(results["id"])
    cosines = (queries[query_indices] * normalize(h[ids.get_indexer(results["neighbor"])])).sum(1)
    return np.count_nonzero(cosines >= best.min(1)[query_indices] - 1e-6) / (TOP * len(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=di.Run, help="a run directory from `dgl-infomax embed`")
    parser.add_argument("--search", default="auto")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--clusters", type=int, default=50)
    parser.add_argument(
        "--peers", action="store_true", help="also time scikit-learn, whose time is quadratic"
    )
    args = parser.parse_args()
    run, write, cluster = args.run, di.export_neighbors, di.cluster
    with TemporaryDirectory() as scratch:
        neighbors_path, clusters_path = Path(scratch, "neighbors.parquet"), Path(scratch, "clusters.parquet")
        print(
            json.dumps(
                time_call(
                    "neighbors --all",
                    lambda: write(run, neighbors_path, TOP, search=args.search, device=args.device),
                )
            )
        )
        print(f"recall on other nodes: {measure_recall(run, neighbors_path):.3f}", flush=True)
        time_call("cluster", lambda: cluster(run, args.clusters, out=clusters_path))
    # For L2-normalized rows the two metrics give the same order, and scikit-learn has other code for each.
    for metric in ("cosine", "euclidean") if args.peers else ():
        peer = NearestNeighbors(n_neighbors=TOP, algorithm="brute", metric=metric).fit(
            normalize(run.embeddings)
        )
        time_call(f"scikit-learn, {metric}", peer.kneighbors)


if __name__ == "__main__":
    main()
