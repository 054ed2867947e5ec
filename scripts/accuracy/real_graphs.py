"""The real graphs that the accuracy scripts read from a data directory, and two perturbations."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch

import dgl_infomax as di
from dgl_infomax.data.dataset import get_input_features
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.splits import sample_split

STANDARD_GRAPHS = [
    "cora",
    "citeseer",
    "pubmed",
    "amazon-photo",
    "amazon-computers",
    "coauthor-cs",
    "blogcatalog",
]
TWITCH = [f"twitch-{part}" for part in ("DE", "ENGB", "ES", "PTBR", "RU")]

# The edges of each graph that comes as files, and the other keywords of `load`.
_FILES: dict[str, tuple[str, dict[str, str]]] = {
    "minesweeper": ("minesweeper/minesweeper.npz", {}),
    "counties": ("counties/edges.csv", {"features": "counties/nodes.csv", "label_column": "vote_share"}),
    "wordnet": ("wordnet/edges.parquet", {"features": "wordnet/nodes.parquet", "label_column": "label"}),
    "dblp-authors": ("dblp-authors/edges.csv.gz", {"labels": "dblp-authors/labels.csv.gz"}),
    "arxiv-citations": ("arxiv-citations/edges.parquet", {"labels": "arxiv-citations/labels.csv.gz"}),
    "github": (
        "user-files/github/musae_git_edges.csv",
        {
            "features": "user-files/github/musae_git_features.json",
            "labels": "user-files/github/musae_git_target.csv",
            "label_column": "ml_target",
        },
    ),
} | {
    name: (
        f"{(stem := 'user-files/' + name.replace('-', '/'))}_edges.csv",
        {"features": f"{stem}.json", "labels": f"{stem}_target.csv", "label_column": "mature"},
    )
    for name in TWITCH
}
NAMES = [*STANDARD_GRAPHS, "tolokers", *_FILES]


@lru_cache(1)
def load_graph(name: str, data_directory: Path) -> di.Dataset:
    """Load a graph of `NAMES`, with its published split if it has one."""
    if name not in _FILES:
        return di.load(name, data_dir=data_directory, progress=False)
    edges, options = _FILES[name]
    resolved_options: dict[str, Any] = {
        k: data_directory / v if k in ("features", "labels") else v for k, v in options.items()
    }
    data = di.load(data_directory / edges, progress=False, **resolved_options)
    assert data.labels is not None
    if name == "counties":
        return replace(data, split=sample_split(data.labels, 0.6, 0.2))
    if (published := data_directory / name / "split.csv.gz").exists():
        return replace(data, features=get_input_features(data), split=_read_split(published, data.node_ids))
    return data


def _read_split(path: Path, node_ids: np.ndarray) -> di.Split:
    parts = pandas.read_csv(path, index_col="id")["part"].reindex(node_ids).to_numpy()
    return di.Split(
        "published", *(torch.from_numpy(np.flatnonzero(parts == p)) for p in ("train", "valid", "test"))
    )


def with_random_features(data: di.Dataset, columns: int, seed: int) -> di.Dataset:
    """Return `data` with `columns` Gaussian columns as its only features."""
    noise = torch.randn(len(data.node_ids), columns, generator=torch.Generator().manual_seed(seed))
    return replace(data, features=noise, preprocessing={})


def with_random_edges(data: di.Dataset, seed: int) -> di.Dataset:
    """Return `data` with the same number of edges, sampled uniformly."""
    csc = data.csc
    endpoints = np.random.default_rng(seed).integers(csc.num_nodes, size=(2, csc.num_edges // 2))
    return replace(data, graph=CSCGraph.from_edges(endpoints[0], endpoints[1], csc.num_nodes))
