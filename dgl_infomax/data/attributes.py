"""The node ids and node attributes of a DGL, NetworkX or PyG graph, for both `load` and `fit`."""

import logging
import sys
from functools import cached_property
from typing import Any

import numpy as np
import pandas
import scipy.sparse
import torch

from dgl_infomax.data.frames import to_id_index
from dgl_infomax.errors import InputError, format_items

log = logging.getLogger(__name__)

# Conventional attribute names, in order of precedence.
FEATURE_NAMES = ("feat", "x", "features", "feature", "feats")
LABEL_NAMES = ("label", "y", "labels")
ID_NAMES = ("node_id", "node_ids", "n_id", "id", "_ID")  # the last is `dgl.NID`


def _is_instance(graph: Any, module_name: str, *class_names: str) -> bool:
    """Test the class of `graph` without importing its library, which its creator must have imported."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(graph, tuple(getattr(module, name) for name in class_names))


def is_networkx(graph: Any) -> bool:
    return _is_instance(graph, "networkx", "Graph")


def is_dgl(graph: Any) -> bool:
    return _is_instance(graph, "dgl", "DGLGraph")


def is_pyg(graph: Any) -> bool:
    return _is_instance(graph, "torch_geometric.data", "Data", "HeteroData")


def is_heterogeneous(graph: Any) -> bool:
    """Return whether `graph` is a DGL heterograph or a PyG `HeteroData`."""
    return hasattr(graph, "edge_types") if is_pyg(graph) else is_dgl(graph) and not graph.is_homogeneous


def is_name_list(features: Any) -> bool:
    """Return whether `features` is a list of attribute names, as opposed to feature values."""
    return isinstance(features, list) and all(isinstance(name, str) for name in features)


def get_networkx_ids(graph: Any) -> np.ndarray:
    """Return the (N,) int64 or str ids of a NetworkX `graph`, in the order of `graph.nodes`."""
    ids = to_id_index(list(graph))
    if not ids.is_unique:
        raise InputError(
            f"Expected distinct node ids, but several nodes are written {format_items(ids[ids.duplicated()])}. "
            "Relabel them."
        )
    return _to_id_array(ids)


def _to_id_array(ids: pandas.Index) -> np.ndarray:
    return ids.to_numpy(np.int64 if ids.dtype.kind == "i" else str)


class NodeAttributes(dict[str, Any]):
    """The N values of each attribute of `graph`'s nodes: a tensor, or a list with None for a missing value."""

    def __init__(self, graph: Any, node_type: str | None = None) -> None:
        super().__init__()
        self.graph, self.node_type = graph, node_type
        self.excluded_names: set[str | None] = set()  # not features by default, such as a split
        if is_networkx(graph):
            nodes = graph.nodes.values()
            names = dict.fromkeys(name for node in nodes for name in node)
            self.update({str(name): [node.get(name) for node in nodes] for name in names})
        elif is_dgl(graph):
            self.update(graph.nodes[node_type].data)
        elif is_pyg(graph):
            store = graph if node_type is None else graph[node_type]
            self.update(
                (name, values.tolist() if isinstance(values, np.ndarray) else values)
                for name, values in store.to_dict().items()
                if (isinstance(values, list) or getattr(values, "ndim", 0) > 0)
                and len(values) == store.num_nodes
                and not name.startswith(("edge", "adj", "batch", "ptr"))
                and (name != "weight" or node_type or len(values) != graph.num_edges)
            )

    def get_node_ids(self, num_nodes: int) -> np.ndarray:
        """Return NetworkX's nodes, or a conventional id attribute with distinct values, or the row indices."""
        if is_networkx(self.graph):
            return get_networkx_ids(self.graph)
        for values in (self[name] for name in ID_NAMES if name in self):
            ids = to_id_index(_flatten(values))
            if len(ids) == num_nodes and ids.is_unique:
                return _to_id_array(ids)
        return np.arange(num_nodes)

    @cached_property
    def has_coordinates(self) -> bool:
        """Whether `x` and `y` are the two coordinates of a position. In PyG they are always features and labels."""
        if is_pyg(self.graph) or not all(name in self and not _get_example(self[name]).ndim for name in "xy"):
            return False
        # File formats such as GraphML may hold numbers as text.
        x, y = (
            pandas.to_numeric(pandas.Series(_flatten(self[name])).dropna(), errors="coerce") for name in "xy"
        )
        is_class = y.dtype.kind == "b" or (
            y.dtype.kind in "iu" and x.dtype.kind == "f" and y.nunique() ** 2 <= len(y)
        )
        return not (x.hasnans or y.hasnans or is_class)

    @property
    def label_names(self) -> list[str]:
        """The attributes that hold labels by convention."""
        return [name for name in LABEL_NAMES if name in self and not (name == "y" and self.has_coordinates)]

    @property
    def candidate_names(self) -> list[str]:
        """The attributes that can be features: all but labels, ids, masks and DGL's internal fields."""
        excluded = (*self.label_names, *ID_NAMES, *self.excluded_names)
        return [
            name for name in self if not (name in excluded or name.endswith("_mask") or name.startswith("_"))
        ]

    def find_feature_name(self) -> str | None:
        """Return the attribute that holds the feature vectors by convention. A scalar counts only if it is alone."""
        remaining = self.keys() - self.excluded_names
        names = (name for name in FEATURE_NAMES if name in remaining)
        return next((name for name in names if _get_example(self[name]).ndim or len(remaining) == 1), None)

    def get_implicit_feature_names(self) -> list[str]:
        """Return what `fit` uses if no features are specified. Other attributes may be labels, so they are not used."""
        if name := self.find_feature_name():
            return [name]
        examples = {name: _get_example(self[name]) for name in self.candidate_names}
        numeric = [name for name, example in examples.items() if example.dtype.kind in "biuf"]
        if len(numeric) > 1 or any(
            examples[name].ndim or examples[name].dtype.kind == "f" for name in numeric
        ):
            raise InputError(
                f"The graph has the node attributes {format_items(examples)}, and it is unclear which are features. "
                f"Specify them, as in features={numeric[:5]}, or pass features=[] to use only the edges."
            )
        if examples:
            log.warning(
                "The node attributes %s look like names or classes, so only the edges are used. "
                "To use them as features, pass dgl_infomax.load(graph, features=%s).",
                format_items(examples),
                list(examples)[:5],
            )
        return []

    def validate_names(self, names: list[str]) -> None:
        if unknown := [name for name in names if name not in self]:
            raise InputError(
                f"The graph has no node attribute {format_items(unknown)}. It has {format_items(self) or 'none'}."
            )

    def select_features(self, names: list[str], *, numeric: bool) -> Any:
        """Return the attributes `names`: one of vectors as an (N, F) matrix, others as a DataFrame, and none as None.

        If `numeric`, scalar attributes must be complete and numeric. Otherwise they are left for the column encoder.
        """
        self.validate_names(names)
        if len(names) == 1 and holds_vectors(self[names[0]]):
            return stack_rows(self[names[0]], names[0])
        columns: dict[str, Any] = {}
        for name in names:
            if numeric or holds_vectors(self[name]):
                matrix = torch.as_tensor(stack_rows(self[name], name)).to_dense().float().numpy(force=True)
                columns |= {f"{name} {index}": column for index, column in enumerate(matrix.T)}
            else:
                columns[name] = _flatten(self[name])
        return pandas.DataFrame(columns) if columns else None


def holds_vectors(values: Any) -> bool:
    """Return whether the attribute `values` has several numbers per node."""
    example = _get_example(values)
    return example.size > 1 and example.dtype.kind in "biuf"


def stack_rows(values: Any, name: str) -> Any:
    """Return the N scalars or vectors `values` of the attribute `name` as an (N, F) matrix."""
    if isinstance(values, list):
        if missing_count := sum(value is None for value in values):
            raise InputError(f"{missing_count:,} nodes lack the attribute {name!r}. Set it for every node.")
        try:
            rows = [value.toarray() if scipy.sparse.issparse(value) else value for value in values]
            values = np.array([np.ravel(row) for row in rows], np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Expected the node attribute {name!r} to hold numeric vectors of one length ({error}). "
                "Pass dgl_infomax.load(graph), which encodes categories."
            ) from error
    return values if values.ndim == 2 else values.reshape(len(values), -1)


def _flatten(values: Any) -> Any:
    return values.flatten().numpy(force=True) if isinstance(values, torch.Tensor) else values


def _get_example(values: Any) -> np.ndarray:
    """Return an array with the shape and dtype kind of one node's entry in `values`."""
    if isinstance(values, torch.Tensor):
        return np.zeros(values.shape[1:], float if values.is_floating_point() else int)
    value: Any = next((value for value in values if value is not None), "")
    try:
        return np.asarray(value.toarray() if scipy.sparse.issparse(value) else value)
    except ValueError:  # a ragged list
        return np.asarray("")
