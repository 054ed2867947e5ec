"""The Open Graph Benchmark's link datasets. Their raw graph has only the training edges."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.dataset import FEATURELESS, Dataset
from dgl_infomax.data.external_sort import build_csc_graph
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.datasets.ogb_node import iter_edges, read_column, read_features, read_metadata
from dgl_infomax.datasets.planetoid import RestrictedUnpickler
from dgl_infomax.utils.read_errors import ReadContext, wrap_read_errors

NAMES = ("ogbl-ddi", "ogbl-collab", "ogbl-ppa", "ogbl-citation2")
_LEGACY_HEADER_PICKLES = 3  # the magic number, the protocol version and the system information


def list_files(name: str) -> tuple[str, ...]:
    """Return the files of the dataset `name`: release, two splits, node count, edges, edge count, and any features."""
    metadata = read_metadata(name)
    tables = ["num-node-list", "edge", "num-edge-list"] + ["node-feat"] * (
        metadata["has_node_attr"] == "True"
    )
    parts = (f"split/{metadata['split']}/{part}.pt" for part in ("valid", "test"))
    return f"RELEASE_v{metadata['version']}.txt", *parts, *(f"raw/{table}.csv.gz" for table in tables)


def read_ogbl(context: ReadContext) -> Dataset:
    metadata = read_metadata(context.name)
    _, valid_file, test_file, count_file, edge_file, edge_count_file, *feature_files = context.files
    with wrap_read_errors(count_file):
        count = read_column(count_file).item()
    metric = metadata["eval metric"]
    valid, test = (_read_split(path, count, per_source=metric == "mrr") for path in (valid_file, test_file))
    name = f"official ({metadata['split']})"
    held_out = HeldOut(**test, name=name, metric=metric, valid=HeldOut(**valid))
    features = read_features(context, feature_files[0], count) if feature_files else None
    # Such a file lists each edge of an undirected graph once.
    directed = context.directed and metadata["add_inverse_edge"] != "True"
    edges = iter_edges(context, edge_file, edge_count_file)
    graph = build_csc_graph(edges, count, context.directory, directed=directed)
    preprocessing = None if feature_files else dict(FEATURELESS)
    return Dataset(context.name, graph, features, preprocessing=preprocessing, held_out=held_out)


def _read_split(path: Path, num_nodes: int, *, per_source: bool) -> dict[str, Any]:
    """Return the fields of `HeldOut` in `path`. With `per_source`, each edge has its own negative targets."""
    with wrap_read_errors(path):
        content = _unpickle(path)

        def get_indices(key: str, ndim: int, dtype: type = np.int64) -> torch.Tensor:
            array = content[key] if isinstance(content, dict) else None
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu" or array.ndim != ndim:
                raise ValueError(f"expected {key!r} to be a {ndim}-dimensional integer array")
            if array.min() < 0 or array.max() >= num_nodes:
                raise ValueError(
                    f"{key!r} spans {array.min()} to {array.max()}; expected 0 to {num_nodes - 1}"
                )
            return torch.from_numpy(np.array(array, dtype, order="C"))

        if per_source:
            sources, targets = get_indices("source_node", 1), get_indices("target_node", 1)
            negatives = get_indices("target_node_neg", 2, np.int32)
            if not len(sources) == len(targets) == len(negatives):
                raise ValueError("expected one target and one row of negatives per source")
            edges = torch.stack([sources, targets])
            return {
                "edges": edges,
                "non_edges": edges[:, :0],
                "negative_targets": negatives,
                "num_nodes": num_nodes,
            }
        edges, non_edges = (get_indices(key, 2).T.contiguous() for key in ("edge", "edge_neg"))
        if not len(edges) == len(non_edges) == 2:
            raise ValueError("expected 'edge' and 'edge_neg' to have two columns")
        return {"edges": edges, "non_edges": non_edges, "num_nodes": num_nodes}


def _unpickle(path: Path) -> Any:
    """Read the NumPy arrays that `torch.save` wrote to `path`, as a zip file or a legacy stream. No code runs."""
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"PK":
            return [RestrictedUnpickler(file).load() for _ in range(_LEGACY_HEADER_PICKLES + 1)][-1]
        with zipfile.ZipFile(file) as archive:
            members = {Path(name).name: name for name in archive.namelist()}
            return RestrictedUnpickler(archive.open(members["data.pkl"])).load()
