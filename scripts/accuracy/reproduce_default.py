"""The default method beside its baselines and other tools, on perturbed graphs, and in ablations."""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import numpy as np
import scipy.sparse
from deepwalk_protocol import load_blogcatalog3, score_deepwalk_protocol
from real_graphs import NAMES, STANDARD_GRAPHS, load_graph, with_random_edges, with_random_features
from tables import add_run_arguments, run_seeds
from third_party_embedders import MAX_NETMF_NODES, TOOLS

import dgl_infomax as di
from dgl_infomax.experiments.runs import Result, Runs
from dgl_infomax.experiments.tables import format_markdown_table
from dgl_infomax.transforms import positional_encoding

DEFAULT, PAPER, RAW, NO_TRAINING = "Default", "Paper DGI", "Raw features", "No training"
EDGES, REWIRED = "Edges alone", "Rewired"
LARGE, LARGE_EDGES = "Large-graph plan", "Large-graph plan, edges alone"
MULTILABEL_GRAPH = "blogcatalog3"  # scored by DeepWalk's protocol
NOISE = {"One random column": 1, "Three random columns": 3}
ABLATIONS: dict[str, dict[str, Any]] = {
    "without training": {"max_steps": 0},
    "without structure": {"structure_scale": 0},
    "without feature weighting": {"weighting": "none"},
    "without smoothing": {"smoothing": 0},
    "without self features": {"own_scale": 0},
    "without neighbors' features": {"neighbor_scale": 0},
}
TABLES = {
    "baselines": [RAW, PAPER, NO_TRAINING, EDGES, DEFAULT],
    "peers": [*TOOLS, DEFAULT],
    "perturbed": [EDGES, *NOISE, RAW, REWIRED],
    "large": [DEFAULT, LARGE, EDGES, LARGE_EDGES],
    "ablation": [DEFAULT, *ABLATIONS],
}


def embed_graph(row: str, data: di.Dataset, seed: int, device: str) -> Any:
    settings = {"seed": seed, "device": device, "progress": False}
    if row == RAW:
        return data.features
    if row == NO_TRAINING:
        return di.no_training(data, device=device)
    if row == PAPER:  # elsewhere the paper has no settings: its Cora model, for at most 300 epochs
        has_preset = data.name in STANDARD_GRAPHS[:3]
        model = (
            di.DGI.preset("paper", data.name, **settings) if has_preset else di.DGI(epochs=300, **settings)
        )
        return model.fit_embed(data)
    if row in (LARGE, LARGE_EDGES):
        with mock.patch.object(positional_encoding, "_LARGE_WORK", 0):
            return embed_graph(DEFAULT if row == LARGE else EDGES, data, seed, device)
    if row in NOISE:
        data = with_random_features(data, NOISE[row], seed)
    graph = data.graph if row == EDGES else with_random_edges(data, seed) if row == REWIRED else data
    return di.Infomax(**settings, **ABLATIONS.get(row, {})).fit_embed(graph)


def score_case(data_directory: Path, device: str, case: tuple[str, str], seed: int) -> Result:
    """`seed` also seeds the preprocessing, so the runs do not share it."""
    graph, row = case
    is_multilabel = graph == MULTILABEL_GRAPH
    data, labels = (
        load_blogcatalog3(data_directory) if is_multilabel else (load_graph(graph, data_directory), None)
    )
    if row == "NetMF" and len(data.node_ids) > MAX_NETMF_NODES:
        return {}
    if row in TOOLS:
        indptr, indices, _ = (tensor.numpy() for tensor in data.graph.adj_tensors("csc"))
        shape = (len(data.node_ids),) * 2
        h, seconds = TOOLS[row](scipy.sparse.csr_array((np.ones(len(indices)), indices, indptr), shape), seed)
    else:
        di.Infomax(progress=False)  # so that imports are not timed
        start = time.perf_counter()
        h, seconds = embed_graph(row, data, seed, device), time.perf_counter() - start
    if labels is None:
        return {"seconds": seconds, **di.evaluate(h, data, device=device, progress=False).as_dict()}
    protocol = {"metric": "micro-f1", "split": "DeepWalk's protocol with half of the labels"}
    return {"seconds": seconds, **protocol, **score_deepwalk_protocol(h, labels, seed)}


def format_table(results: dict[tuple[str, str], Runs], rows: list[str], graphs: list[str], key: str) -> str:
    """Format the mean ± standard deviation of `key` over the seeds. Scores are in percent."""
    lines, scale = [["", *graphs, "Mean"]], 1 if key == "seconds" else 100
    for row in rows:
        cells = [results[graph, row] for graph in graphs]
        values = [runs.get_values(key) for runs in cells]
        mean = f"{scale * fmean(map(fmean, values)):.2f}" if all(values) else ""
        lines.append([row, *(runs.format(key, scale=scale) for runs in cells), mean])
    return format_markdown_table(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--graphs", nargs="+", choices=[*NAMES, MULTILABEL_GRAPH], default=STANDARD_GRAPHS)
    parser.add_argument("--table", choices=TABLES, default="baselines")
    parser.add_argument("--rows", nargs="+", help="some of the table's rows")
    parser.add_argument("--seeds", type=int, default=3)
    add_run_arguments(parser)
    args = parser.parse_args()

    rows = [row for row in TABLES[args.table] if row in (args.rows or [row])]
    results = run_seeds(
        partial(score_case, args.data_dir, args.device),
        [(graph, row) for graph in args.graphs for row in rows],
        lambda case: 1 if case[1] in (RAW, NO_TRAINING) else args.seeds,
        args.jobs,
        args.out,
    )
    notes = dict.fromkeys(
        f"{graph}: {run['metric']}, {run['split']}"
        for (graph, _), (run, *_) in results.items()
        if "metric" in run
    )
    print(f"Scores on the {args.nodes} nodes, over {args.seeds} seed(s). {'; '.join(notes)}.\n")
    print(format_table(results, rows, args.graphs, args.nodes))
    print(
        f"\nSeconds from a loaded graph to embeddings.\n\n{format_table(results, rows, args.graphs, 'seconds')}"
    )


if __name__ == "__main__":
    main()
