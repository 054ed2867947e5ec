"""The link predictor beside the plain embeddings and Adamic-Adar, over several seeds, as a Markdown table."""

import argparse
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import torch
from real_graphs import load_graph
from reproduce_typed import load_pairs
from sklearn.metrics import roc_auc_score
from tables import Result, add_run_arguments, run_seeds

import dgl_infomax as di
from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.node_ids import find_rows
from dgl_infomax.experiments.tables import format_markdown_table
from dgl_infomax.link_prediction.heuristics import score_adamic_adar
from dgl_infomax.link_prediction.sparse_rows import build_adjacency, map_pairs
from dgl_infomax.search import exact
from dgl_infomax.transforms.link_split import PairIndex

METRICS = {
    **dict.fromkeys(["usair", "yeast", "power"], "ROC-AUC"),
    **dict.fromkeys(["citeseer", "citeseer-resampled", "pubmed"], "MRR"),
    "ogbl-ddi": "Hits@20",
    **dict.fromkeys(
        ["gowalla", "cora", "air-routes", "twitch-ENGB", "github", "lastfm", "amazon"], "Recall@20"
    ),
}
COLUMNS = ["Predictor", "Embeddings", "Adamic-Adar"]
K, NEGATIVE_SETS = 20, 200


@dataclass(frozen=True)
class LinkTask:
    train: di.Dataset
    positives: np.ndarray  # (2, P) rows; with two node types, the users are first
    negatives: np.ndarray | None = None  # (2, M) rows, or (2, sets, M)


def split_randomly(data: di.Dataset, fraction: float, part: str, seed: int) -> LinkTask:
    """Hold out `fraction` of the edges. Validation edges are a second sample, from the training edges."""
    train, held_out = di.hold_out(data, fraction, seed)
    if part == "valid":
        train, held_out = di.hold_out(train, 0.1, seed + 1)
    return LinkTask(train, held_out.edges.numpy(), held_out.non_edges.numpy())


def load_task(name: str, data_directory: Path, part: str, seed: int) -> LinkTask:
    """Return the published split of the graph `name`, or else the random one of `seed`."""
    if METRICS[name] == "MRR":
        name, _, is_resampled = name.partition("-")
        train, positives, negatives = (
            np.loadtxt(data_directory / "link-splits" / name / f"{stem}.txt", np.int64).T
            for stem in ("train_pos", f"{part}_pos", f"{part}_neg")
        )
        data = load_graph(name, data_directory)
        if is_resampled:  # the published positives, with other uniform sets of as many non-edges
            rng, pairs = np.random.default_rng(seed), PairIndex(data.csc, None)
            split = pairs.create_split(torch.from_numpy(negatives).repeat(1, NEGATIVE_SETS), rng)
            negatives = rng.permutation(split.non_edges.numpy(), axis=1).reshape(2, NEGATIVE_SETS, -1)
        return LinkTask(
            replace(data, graph=CSCGraph.from_edges(train[0], train[1], len(data.node_ids))),
            positives,
            negatives,
        )
    if name == "ogbl-ddi":
        data = load_graph(name, data_directory)
        split = data.held_out.valid if data.held_out and part == "valid" else data.held_out
        assert split is not None
        return LinkTask(data, split.edges.numpy(), split.non_edges.numpy())
    if name == "gowalla":
        train, test = (
            pandas.read_parquet(data_directory / name / f"{stem}.parquet") for stem in ("train", "test")
        )
        data = di.load({("user", "item"): train}, progress=False)
        if part == "valid":
            return split_randomly(data, 0.1, "test", seed)
        rows = [
            find_rows(test.iloc[:, i], data.node_ids, data.schema, t) for i, t in enumerate(("user", "item"))
        ]
        return LinkTask(data, np.stack(rows))
    if name in ("lastfm", "amazon"):
        return split_randomly(load_pairs(name, data_directory / "typed"), 0.2, part, seed)
    if name == "air-routes":
        edges, nodes = (
            data_directory / f"user-files/{name}/{name}-latest-{stem}.csv" for stem in ("edges", "nodes")
        )
        data = di.load(edges, features=nodes, progress=False)
    elif METRICS[name] == "ROC-AUC":
        data = di.load(data_directory / f"small-networks/{name}.csv", progress=False)
    else:
        data = load_graph(name, data_directory)
    return split_randomly(data, 0.1, part, seed)


def compute_pair_metric(metric: str, task: LinkTask, score: Callable[..., np.ndarray]) -> float:
    """Return `metric` as OGB defines it. Every positive is ranked against all negatives."""
    assert task.negatives is not None
    positives, negatives = score(*task.positives), np.sort(score(*task.negatives))
    if metric == "ROC-AUC":
        return roc_auc_score(np.repeat([1, 0], [len(positives), len(negatives)]), np.r_[positives, negatives])
    if metric == "Hits@20":
        return float((positives > negatives[-K]).mean())
    sets = negatives.reshape(-1, 1, negatives.shape[-1])
    ranks = 1 + ((sets > positives[:, None]).sum(2) + (sets >= positives[:, None]).sum(2)) / 2
    return float((1 / ranks).mean())


def compute_recall(expected: np.ndarray, node_count: int, results: Iterable[exact.SearchResult]) -> float:
    """Return the mean fraction of each query's (2, P) `expected` pairs that are in `results`."""
    keys, counts, recalls = np.sort(expected[0] * node_count + expected[1]), np.bincount(expected[0]), []
    for rows, targets, scores in results:
        found = rows[:, None] * node_count + targets
        hits = (keys.take(keys.searchsorted(found), mode="clip") == found) & (scores > -np.inf)
        recalls.append(hits.sum(1) / counts[rows])
    return float(np.concatenate(recalls).mean())


def search_by_adamic_adar(edges: NeighborIndex, queries: np.ndarray) -> Iterable[exact.SearchResult]:
    adjacency = build_adjacency(edges)
    weighted = (adjacency / np.log(adjacency.sum(0).clip(min=2))).tocsr()
    for rows in np.array_split(queries, 1 + len(queries) // 256):
        scores = (weighted[rows] @ adjacency).toarray()
        scores[adjacency[rows].nonzero()] = scores[np.arange(len(rows)), rows] = -np.inf
        values, targets = torch.from_numpy(scores).topk(K)
        yield exact.SearchResult(rows, targets.numpy(), values.numpy())


def score_case(data_directory: Path, device: str, part: str, name: str, seed: int) -> Result:
    task = load_task(name, data_directory, part, seed)
    edges, schema, node_count = (
        NeighborIndex.from_graph(task.train.csc),
        task.train.schema,
        len(task.train.node_ids),
    )
    start = time.process_time()
    predictor = di.LinkPredictor(di.Infomax(seed=seed, device=device, progress=False)).fit(task.train)
    h = predictor.embeddings
    if METRICS[name] == "Recall@20":
        expected = task.positives if schema else np.hstack([task.positives, task.positives[::-1]])
        among = schema.get_row_range(schema.relations[0].target) if schema else range(node_count)
        queries, search_filter = np.unique(expected[0]), exact.SearchFilter(among, not schema, edges)
        evaluate = partial(compute_recall, expected, node_count)
        methods = [predictor.search(queries, K, search_filter), exact.search(h, queries, K, search_filter)]
        methods += (
            [] if schema else [search_by_adamic_adar(edges, queries)]
        )  # users and items share no neighbor
    else:
        unit = torch.nn.functional.normalize(torch.from_numpy(h)).numpy()
        score_cosine = partial(map_pairs, lambda u, v: np.vecdot(unit[u], unit[v]), node_count=node_count)
        evaluate = partial(compute_pair_metric, METRICS[name], task)
        methods = [predictor.score_rows, score_cosine, partial(score_adamic_adar, edges)]
    scores = [evaluate(methods[0])]
    seconds = time.process_time() - start
    scores += map(evaluate, methods[1:])
    return dict(zip(COLUMNS, scores, strict=False), cpu_seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--graphs", nargs="+", choices=list(METRICS), default=list(METRICS))
    parser.add_argument("--seeds", type=int, default=3)
    add_run_arguments(parser)
    args = parser.parse_args()

    score = partial(score_case, args.data_dir.resolve(), args.device, args.nodes)
    table = [["", "Metric", *COLUMNS, "CPU seconds"]]
    for graph, runs in run_seeds(score, args.graphs, args.seeds, args.jobs, args.out).items():
        seconds = np.mean(runs.get_values("cpu_seconds"))
        table.append([graph, METRICS[graph], *map(runs.format, COLUMNS), f"{seconds:.0f}"])
    print(format_markdown_table(table))
    print(f"\nPercent on the {args.nodes} pairs, over {args.seeds} seed(s).")
    print("CPU seconds are the process time of embedding, fitting and the predictor's scoring.")


if __name__ == "__main__":
    main()
