"""The accuracy of an earlier snapshot's classifier after the graph has gained 3% of its nodes and edges."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import torch
from real_graphs import NAMES, load_graph
from sklearn.linear_model import LogisticRegression
from tables import run_seeds

import dgl_infomax as di
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.experiments.runs import Result
from dgl_infomax.experiments.tables import format_markdown_table

GROWTH = 0.03


def sample_earlier_snapshot(data: di.Dataset, rng: np.random.Generator) -> tuple[np.ndarray, CSCGraph]:
    """Return the shuffled rows of the nodes that remain in an earlier snapshot of `data`, and its graph."""
    node_count = len(data.node_ids)
    old_rows = rng.permutation(node_count)[round(GROWTH * node_count) :]
    sources, targets = (
        pandas.Index(old_rows).get_indexer(endpoints.numpy()) for endpoints in data.graph.edges()
    )
    is_old_edge = (sources >= 0) & (sources < targets) & (rng.random(len(sources)) >= GROWTH)
    return old_rows, CSCGraph.from_edges(sources[is_old_edge], targets[is_old_edge], len(old_rows))


def iter_scores(data: di.Dataset, with_features: bool, seed: int) -> Iterator[tuple[str, float]]:
    """Yield the accuracies of a classifier that is trained on a fifth of the snapshot's nodes."""
    assert data.labels is not None
    labels, (old_rows, csc) = data.labels.numpy(), sample_earlier_snapshot(data, np.random.default_rng(seed))
    x = data.features.to_dense() if with_features else None
    snapshot = di.Dataset("snapshot", csc, torch.empty(len(old_rows), 0), data.node_ids[old_rows])
    model = di.Infomax(seed=seed, progress=False)
    h = model.fit_embed(snapshot, None if x is None else x[old_rows]).numpy()
    train_count = len(old_rows) // 5
    classifier = LogisticRegression(C=10, max_iter=300).fit(h[:train_count], labels[old_rows[:train_count]])
    yield "Earlier snapshot", classifier.score(h[train_count:], labels[old_rows[train_count:]])
    for name, updated_h in {
        "--model": model.embed(data.graph, x),
        "--init-from": model.continued().fit_embed(data.graph, x),
    }.items():
        is_correct = classifier.predict(updated_h.numpy()) == labels
        yield f"`{name}`, old nodes", is_correct[old_rows[train_count:]].mean()
        yield f"`{name}`, new nodes", np.delete(is_correct, old_rows).mean()


def score_case(data: di.Dataset, with_features: bool, seed: int) -> Result:
    return {"scores": dict(iter_scores(data, with_features, seed))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--graphs", nargs="+", choices=NAMES, default=["cora", "pubmed", "amazon-photo"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    lines = []
    for name in args.graphs:
        data = load_graph(name, args.data_dir)
        cases = [True] * (data.preprocessing.get("kind") != "structural") + [False]
        for with_features, runs in run_seeds(partial(score_case, data), cases, args.seeds).items():
            columns = list(runs[0]["scores"])
            cells = [runs.format("scores", column) for column in columns]
            lines.append([name + ", edges alone" * (not with_features), *cells])
    print(format_markdown_table([["", *columns], *lines]))


if __name__ == "__main__":
    main()
