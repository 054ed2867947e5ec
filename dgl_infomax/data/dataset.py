"""`Dataset`, the result of `load`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from weakref import ref

import numpy as np
import pandas
import torch

from dgl_infomax.data.convert import as_csc_graph
from dgl_infomax.data.frames import build_embedding_frame
from dgl_infomax.data.graph import CSCGraph, get_source_csc, get_view_source
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.data.schema import Schema

FEATURELESS = {"kind": "structural"}  # the `preprocessing` of a graph without input features
SPLIT_PARTS = ("train", "valid", "test")  # the fields of a split
EDGE_ATTRIBUTES = "edge attributes"  # the "kind" of a `preprocessing` that aggregates edge attributes
Metric = Literal["accuracy", "micro-f1", "roc-auc", "r2"]


@dataclass(frozen=True, eq=False)
class Split:
    """The int64 row indices of the training, validation and test nodes. `name` is printed beside every score."""

    name: str
    train: torch.Tensor
    valid: torch.Tensor
    test: torch.Tensor

    @property
    def parts(self) -> tuple[torch.Tensor, ...]:
        return self.train, self.valid, self.test


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Dataset:
    """A graph with the features, labels and ids of its N nodes. Row i of every array is node i.

    Args:
        name: The name in messages and reports.
        graph: A `CSCGraph` or a DGL graph. None describes only the nodes.
        features: (N, F) float32, dense (possibly memory-mapped) or sparse CSR. By default F is 0.
        node_ids: (N,) int64 or str, as written in the source. By default 0 to N - 1.
        labels: (N,) int64 classes, (N, C) float32 indicators or (N,) float64 values. -1 or NaN means unlabeled.
        split: The training, validation and test nodes.
        metric: The default metric for `labels`. It is "r2" for continuous values.
        class_names: The name of each class.
        graph_ids: (N,) int64 graph index of each node, if `graph` is a disjoint union of graphs.
        preprocessing: How the features were encoded, as JSON values. A model applies it to new graphs.
        endpoint_description: How the endpoint columns of an edge table were read, for the summary line.
        read_options: The keywords of `load` with which the edges were read, as JSON values. A model stores them.
        source_files: The paths that `load` read, which no output may replace.
        edge_times: (R, 3) float64 source row, target row and time of each row of the edge tables with a `time_column`.
        held_out: The official validation and test edges of a link dataset, whose `graph` has the training edges.
        topology: The stored value of `graph`. `dataclasses.replace` passes it, which avoids building the DGL view.
    """

    name: str
    topology: Any
    features: torch.Tensor
    node_ids: np.ndarray
    labels: torch.Tensor | None
    split: Split | None
    metric: Metric
    class_names: list[str] | None
    graph_ids: np.ndarray | None
    preprocessing: dict[str, Any]
    endpoint_description: str
    read_options: dict[str, Any]
    source_files: tuple[Path, ...]
    edge_times: np.ndarray | None
    held_out: HeldOut | None

    def __init__(
        self,
        name: str,
        graph: Any = None,
        features: torch.Tensor | None = None,
        node_ids: np.ndarray | None = None,
        labels: torch.Tensor | None = None,
        split: Split | None = None,
        metric: Metric = "accuracy",
        class_names: list[str] | None = None,
        graph_ids: np.ndarray | None = None,
        preprocessing: dict[str, Any] | None = None,
        endpoint_description: str = "",
        read_options: dict[str, Any] | None = None,
        source_files: tuple[Path, ...] = (),
        *,
        edge_times: np.ndarray | None = None,
        held_out: HeldOut | None = None,
        topology: Any = None,
    ) -> None:
        topology = topology if graph is None else graph
        node_ids = np.arange(as_csc_graph(topology).num_nodes) if node_ids is None else node_ids
        features = torch.empty(len(node_ids), 0) if features is None else features
        preprocessing, read_options = preprocessing or {}, read_options or {}
        arguments = locals()
        vars(self).update({field: arguments[field] for field in self.__dataclass_fields__})
        self.__post_init__()

    def __post_init__(self) -> None:
        """A hook for subclasses, which also runs after unpickling."""

    @property
    def graph(self) -> Any:
        """A DGL graph that shares the arrays of `csc`. The first access imports DGL."""
        if isinstance(self.topology, CSCGraph):
            vars(self)["topology"] = self.topology.to_dgl()  # retained, so that in-place changes take effect
        if source := get_view_source(self.topology):
            features = find_input_features(self)
            source.features = ref(features) if isinstance(features, torch.Tensor) else None
            source.node_ids, source.preprocessing = self.node_ids, self.preprocessing
            source.read_options, source.source_files = self.read_options, self.source_files
        return self.topology

    @property
    def csc(self) -> CSCGraph:
        """The graph in CSC format."""
        return self.to_csc()

    def to_csc(self, *, directed: bool = False, weighted: bool = False) -> CSCGraph:
        """Return the graph in CSC format. `directed` and `weighted` apply only to a user-supplied DGL graph."""
        return get_source_csc(self.topology) or as_csc_graph(
            self.topology, directed=directed, weighted=weighted
        )

    @property
    def schema(self) -> Schema | None:
        """The node types and relations, or None for a homogeneous graph. Ids are unique only within a type."""
        csc = get_source_csc(self.topology)
        return csc.schema if csc else None

    @property
    def graph_schema(self) -> Schema:
        """The schema, also for a homogeneous graph."""
        return self.schema or Schema.create_homogeneous(len(self.node_ids), get_input_features(self).shape[1])

    def frame(self, h: Any) -> pandas.DataFrame:
        """Return embeddings as a DataFrame with the columns that `export` writes.

        Args:
            h: (N, D) embeddings.

        Returns:
            A DataFrame indexed by id, or by type and id if there are several node types.
        """
        return build_embedding_frame(h, self.node_ids, self.schema)

    def without_derived_features(self) -> "Dataset":
        """Return a base-class `Dataset` with only the input features, which have no columns if there are none."""
        arguments: dict[str, Any] = vars(self) | {"features": get_input_features(self)}
        return Dataset(**arguments)

    def __repr__(self) -> str:
        features = find_input_features(self)
        parts = [repr(self.name), f"{len(self.node_ids):,} nodes"]
        parts += [] if features is None else [f"{features.shape[1]:,} features"]
        parts += [] if self.labels is None else [f"{int(has_label(self.labels).sum()):,} labeled"]
        return f"<Dataset {', '.join(parts)}{f'; {self.schema}' if self.schema else ''}>"

    def __getstate__(self) -> dict[str, Any]:
        """Pickle a DGL view as its `CSCGraph` and its attributes, because it has no types or directed flag itself."""
        graph = self.topology
        if (csc := get_source_csc(graph)) and csc is not graph:
            graph = replace(csc), dict(graph.ndata), dict(graph.edata)
        return vars(self) | {"topology": graph, "features": get_input_features(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self.topology, tuple):
            vars(self)["topology"], ndata, edata = self.topology
            self.graph.ndata.update(ndata)
            self.graph.edata.update(edata)
        self.__post_init__()


def mark_derived(features: torch.Tensor) -> torch.Tensor:
    """Flag `features` as a positional encoding of a graph, which a model recomputes, and return them."""
    vars(features)["_is_derived"] = True
    return features


def is_derived(features: Any) -> bool:
    """Return whether `features` stand for no input features: they have no columns, or `mark_derived` flagged them."""
    return isinstance(features, torch.Tensor) and (
        features.shape[1:] == (0,) or "_is_derived" in vars(features)
    )


def find_input_features(data: Dataset) -> torch.Tensor | None:
    """Return the input features of `data`, or None. This never computes a positional encoding."""
    features = vars(data).get("features")
    return None if is_derived(features) else features


def get_input_features(data: Dataset) -> torch.Tensor:
    """Return the (N, F) input features of `data`, where F is 0 if it has none."""
    features = find_input_features(data)
    return torch.empty(len(data.node_ids), 0) if features is None else features


def has_label(labels: torch.Tensor) -> torch.Tensor:
    """Return the (N,) mask of the labeled nodes, for `labels` in the format of `Dataset.labels`."""
    return ~labels.reshape(len(labels), -1)[:, 0].isnan() if labels.is_floating_point() else labels >= 0


def is_same_preprocessing(first: Any, second: Any) -> bool:
    """Return whether the `preprocessing` values `first` and `second` are equal, apart from their notes."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_same_preprocessing, first, second))
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return bool(first == second)
    keys = (first.keys() | second.keys()) - ({"notes"} if "kind" in first else set())
    # The column rules of older models and stores lack these two keys.
    keys -= (first.keys() ^ second.keys()) & {"fingerprint", "unit"}
    return all(
        key in first and key in second and is_same_preprocessing(first[key], second[key]) for key in keys
    )
