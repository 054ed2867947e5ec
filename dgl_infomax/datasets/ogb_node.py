"""The Open Graph Benchmark's node datasets, streamed from their raw files.

OGB's own loaders read everything into memory, write beside the raw files and may prompt.
"""

import csv
import gzip
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.metadata import distribution
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from dgl_infomax.data.dataset import Dataset, Metric
from dgl_infomax.data.edge_aggregation import sum_at_nodes
from dgl_infomax.data.external_sort import EdgeChunk, build_csc_graph
from dgl_infomax.data.hetero import HeteroEdgeChunk, build_hetero_dataset
from dgl_infomax.data.schema import Relation
from dgl_infomax.data.splits import create_split
from dgl_infomax.datasets.archive import NpzMember
from dgl_infomax.utils.chunks import map_in_threads, map_scratch_array, open_npy_appender, write_rows
from dgl_infomax.utils.read_errors import ReadContext, wrap_read_errors
from dgl_infomax.utils.tensors import as_tensor

TYPED_MAG = "ogbn-mag-typed"  # all of ogbn-mag, whereas the name ogbn-mag loads only papers and citations
NAMES = ("ogbn-arxiv", "ogbn-mag", TYPED_MAG, "ogbn-products", "ogbn-proteins", "ogbn-papers100M")
MAG_RELATIONS = (
    Relation("cites", "paper", "paper"),
    Relation("writes", "author", "paper"),
    Relation("affiliated_with", "author", "institution"),
    Relation("has_topic", "paper", "field_of_study"),
)
_METRICS: dict[str, Metric] = {"acc": "accuracy", "rocauc": "roc-auc"}
_BLOCK_BYTES = 2**22


def get_official_name(name: str) -> str:
    """Return the name under which OGB publishes the files of the dataset `name`."""
    return "ogbn-mag" if name == TYPED_MAG else name


def read_metadata(name: str) -> dict[str, str]:
    """Return OGB's metadata of the dataset `name`, without the slow import of OGB."""
    task = "link" if name.startswith("ogbl") else "node"
    lines = distribution("ogb").locate_file(f"ogb/{task}proppred/master.csv").read_text().splitlines()
    return {row[""]: row[get_official_name(name)] for row in csv.DictReader(lines)}


def list_files(name: str) -> tuple[str, ...]:
    """Return the files of the dataset `name`: release, three splits, labels, features, then edges and edge counts.

    The heterogeneous graph has the last two for each relation, followed by its node counts.
    """
    metadata = read_metadata(name)
    split = f"split/{metadata['split']}"
    tables = ["node-label", "edge-feat" if metadata["has_edge_attr"] == "True" else "node-feat"]
    edges = ["edge", "num-edge-list"]
    if metadata["is hetero"] == "True":
        split += "/paper"
        tables = [f"{table}/paper/{table}" for table in tables]
        relations = MAG_RELATIONS if name == TYPED_MAG else MAG_RELATIONS[:1]
        directories = [f"relations/{source}___{verb}___{target}" for verb, source, target in relations]
        edges = [f"{directory}/{table}" for directory in directories for table in edges]
        edges += ["num-node-dict"] * (name == TYPED_MAG)
    raw = [f"raw/{table}.csv.gz" for table in tables + edges]
    if metadata["binary"] == "True":
        raw = ["raw/node-label.npz"] + ["raw/data.npz"] * 3
    parts = (f"{split}/{part}.csv.gz" for part in ("train", "valid", "test"))
    return f"RELEASE_v{metadata['version']}.txt", *parts, *raw


def read_ogbn(context: ReadContext) -> Dataset:
    metadata = read_metadata(context.name)
    _, train, valid, test, label_file, feature_file, *edge_files = context.files
    labels = _read_labels(label_file, int(metadata["num tasks"]))
    count = len(labels)
    parts = (_read_node_indices(path, count) for path in (train, valid, test))
    split = create_split(f"official ({metadata['split']})", *parts)
    edges: Iterable[EdgeChunk] = iter_edges(context, *edge_files[:2])
    if metadata["has_edge_attr"] == "True":
        with wrap_read_errors(feature_file):
            pairs = _materialize_edges(edges, context.directory / "pairs.npy")
            features = as_tensor(_average_edge_features(context, feature_file, pairs, count))
        edges = [(pairs[:, 0], pairs[:, 1], None)]
    else:
        features = read_features(context, feature_file, count)
    metric = _METRICS[metadata["eval metric"]]
    data = Dataset(context.name, None, features, np.arange(count), labels, split, metric)
    if context.name == TYPED_MAG:
        return _add_other_node_types(context, data, edge_files)
    # Such a file lists each edge of an undirected graph once.
    directed = context.directed and metadata["add_inverse_edge"] != "True"
    return replace(data, topology=build_csc_graph(edges, count, context.directory, directed=directed))


def read_features(context: ReadContext, path: Path, num_nodes: int) -> torch.Tensor:
    """Return the memory-mapped (`num_nodes`, F) node features in `path`."""
    with wrap_read_errors(path):
        if path.suffix == ".npz":
            features = NpzMember(path, "node_feat").features(context)
        else:
            chunks = context.track_progress(_iter_csv_chunks(path, np.float32), "features")
            features = write_rows(context.directory / "features.npy", chunks, _count_columns(path))
        if len(features) != num_nodes:
            raise ValueError(f"it has {len(features):,} rows, and the dataset has {num_nodes:,} nodes")
    return as_tensor(features)


def _add_other_node_types(context: ReadContext, papers: Dataset, files: list[Path]) -> Dataset:
    with wrap_read_errors(files[-1]), gzip.open(files[-1], "rt") as file:
        names, node_counts = csv.reader(file)
        counts = dict(zip(names, map(int, node_counts), strict=True))
        if counts["paper"] != len(papers.node_ids):
            raise ValueError(f"it declares {counts['paper']:,} papers; expected {len(papers.node_ids):,}")
        counts = {name: counts[name] for _, *types in MAG_RELATIONS for name in types}
    edges = (
        (index, *chunk)
        for index, relation_files in enumerate(batched(files[:-1], 2))
        for chunk in iter_edges(context, *relation_files)
    )
    return build_mag(context, papers, counts, edges)


def build_mag(
    context: ReadContext, papers: Dataset, node_counts: dict[str, int], edges: Iterable[HeteroEdgeChunk]
) -> Dataset:
    """Return a graph with the schema of ogbn-mag: `papers`, and featureless types of the given `node_counts`."""
    nodes = {name: Dataset(name, None, torch.empty(n, 0), np.arange(n)) for name, n in node_counts.items()}
    nodes["paper"] = papers
    return build_hetero_dataset(
        context.name, nodes, MAG_RELATIONS, edges, context.directory, directed=context.directed
    )


def _read_labels(path: Path, task_count: int) -> torch.Tensor:
    """Return (N,) class indices, or an (N, `task_count`) indicator matrix if there are several tasks."""
    with wrap_read_errors(path):
        if path.suffix == ".npz":
            labels = NpzMember(path, "node_label").read().reshape(-1, 1)
        else:
            labels = np.concatenate(list(_iter_csv_chunks(path, np.float32)))
        if labels.shape[1] != task_count:
            raise ValueError(f"it has {labels.shape[1]} columns, and the dataset has {task_count}")
        if task_count == 1:
            labels = np.nan_to_num(labels[:, 0], nan=-1, copy=False).astype(np.int64)
    return torch.from_numpy(np.ascontiguousarray(labels))


def iter_edges(context: ReadContext, path: Path, count_file: Path) -> Iterator[EdgeChunk]:
    binary = path.suffix == ".npz"
    with wrap_read_errors(count_file):
        count = (NpzMember(count_file, "num_edges_list").read() if binary else read_column(count_file)).item()
    with wrap_read_errors(path):
        edge_count = 0
        rows = _iter_csv_chunks(path, np.int64)  # lazy, so a binary file is never parsed
        pairs: Iterable[Any] = (
            NpzMember(path, "edge_index").pairs(axis=0) if binary else map(np.transpose, rows)
        )
        for sources, targets in context.track_progress(pairs, "edges"):
            edge_count += len(sources)
            yield sources, targets, None
        if edge_count != count:
            raise ValueError(f"it has {edge_count:,} edges, and the dataset declares {count:,}")


def _materialize_edges(edges: Iterable[EdgeChunk], path: Path) -> np.ndarray:
    """Write `edges` to `path` and return its (E, 2) memory map, so that they are parsed only once."""
    with open_npy_appender(path, np.int64, (2,)) as append:
        for sources, targets, _ in edges:
            append(np.stack([sources, targets], 1))
    return map_scratch_array(path)


def _average_edge_features(context: ReadContext, path: Path, pairs: np.ndarray, num_nodes: int) -> np.ndarray:
    """Return the (N, C) means of the attributes in `path` over each node's edges, as OGB's baselines do."""
    sums, offset = np.zeros((num_nodes, 1)), 0
    for values in context.track_progress(_iter_csv_chunks(path, np.float32), "edge attributes"):
        endpoints, offset = pairs[offset : offset + len(values)], offset + len(values)
        if offset <= len(pairs):
            sums = sums + sum(sum_at_nodes(nodes, values, num_nodes) for nodes in endpoints.T)
    if offset != len(pairs):
        raise ValueError(f"it has {offset:,} rows, and the dataset has {len(pairs):,} edges")
    return (sums / np.bincount(pairs.ravel(), minlength=num_nodes).clip(min=1)[:, None]).astype(np.float32)


def _read_node_indices(path: Path, num_nodes: int) -> np.ndarray:
    with wrap_read_errors(path):
        rows = read_column(path)
        if rows.min() < 0 or rows.max() >= num_nodes:
            raise ValueError(f"its indices span {rows.min()} to {rows.max()}; expected 0 to {num_nodes - 1}")
    return rows


def read_column(path: Path) -> np.ndarray:
    return np.concatenate(list(_iter_csv_chunks(path, np.int64))).squeeze(1)


def _count_columns(path: Path) -> int:
    with gzip.open(path) as file:
        return file.readline().count(b",") + 1


def _iter_csv_chunks(path: Path, dtype: npt.DTypeLike) -> Iterator[np.ndarray]:
    """Yield row chunks of `path`, a gzipped CSV file of `dtype` values without a header."""
    import pyarrow.csv

    types = {str(i): pyarrow.from_numpy_dtype(dtype) for i in range(_count_columns(path))}

    def parse_block(lines: bytes) -> np.ndarray:
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(lines),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=len(lines) + 1, use_threads=False),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
            memory_pool=pyarrow.system_memory_pool(),
        )
        return np.stack([column.to_numpy() for column in table.columns]).T

    # Arrow's own allocator, which its gzip stream would use, reserves a gigabyte that a memory cap counts.
    with gzip.open(path) as file:
        yield from map_in_threads(parse_block, iter(lambda: file.read(_BLOCK_BYTES) + file.readline(), b""))
