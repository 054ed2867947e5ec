"""The objects of OGB's node loaders: a dataset, its item `(graph, labels)`, and the library-agnostic graph dict."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.attributes import NodeAttributes, is_dgl, is_heterogeneous, is_pyg
from dgl_infomax.errors import InputError, Option


def is_ogb_dataset(source: Any) -> bool:
    return hasattr(source, "get_idx_split") and isinstance(source, Sized)


def is_ogb_object(source: Any) -> bool:
    return is_ogb_dataset(source) or _is_labeled_pair(source) or _is_graph_dict(source)


def unpack_ogb_object(source: Any) -> tuple[Any, Any]:
    """Return the graph and the labels, or None, of one of OGB's objects. Any other `source` is the graph."""
    if not is_ogb_object(source):
        return source, None
    if is_ogb_dataset(source):
        if len(source) != 1:
            raise InputError(f"Expected a node dataset, which has one graph; got {len(source):,} graphs.")
        source = source[0]
    graph, labels = source if _is_labeled_pair(source) else (source, None)
    if _is_graph_dict(graph):
        fields = graph.to_dict() if is_pyg(graph) else graph
        graph, labels = _convert_to_dgl(fields), fields.get("y_dict") if labels is None else labels
    if is_heterogeneous(graph):
        return graph, labels
    if isinstance(labels, Mapping):
        if len(labels) != 1:
            raise InputError(f"The graph has one node type, so {Option('labels')} must be one array.")
        (labels,) = labels.values()
    return _add_mean_edge_features(graph) if is_dgl(graph) else graph, labels


def _is_graph_dict(graph: Any) -> bool:
    """OGB's PyG loader stores a heterogeneous graph's dicts in a homogeneous `Data`."""
    keys = set(graph.keys()) if isinstance(graph, dict) or is_pyg(graph) else set()
    return {"edge_index_dict", "num_nodes_dict"} <= keys or (
        not is_pyg(graph) and {"edge_index", "num_nodes"} <= keys
    )


def _is_labeled_pair(source: Any) -> bool:
    if not (isinstance(source, tuple) and len(source) == 2):
        return False
    is_graph = is_dgl(source[0]) or is_pyg(source[0]) or _is_graph_dict(source[0])
    return (
        is_graph
        and isinstance(source[1], torch.Tensor | np.ndarray | Mapping)
        and not _is_graph_dict(source[1])
    )


def _convert_to_dgl(fields: Mapping[str, Any]) -> Any:
    from dgl_infomax.utils.backend import dgl

    try:
        if "edge_index" in fields:
            graph = dgl.graph(
                tuple(torch.as_tensor(fields["edge_index"])), num_nodes=int(fields["num_nodes"])
            )
            features = {None: fields.get("node_feat")}
            if fields.get("edge_feat") is not None:
                graph.edata["feat"] = torch.as_tensor(fields["edge_feat"])
        else:
            edges = {key: tuple(torch.as_tensor(index)) for key, index in fields["edge_index_dict"].items()}
            graph = dgl.heterograph(edges, {name: int(n) for name, n in fields["num_nodes_dict"].items()})
            features = fields.get("node_feat_dict") or fields.get("x_dict") or {}
        for node_type, x in features.items():
            if x is not None:
                graph.nodes[node_type].data["feat"] = torch.as_tensor(x)
    except (dgl.DGLError, TypeError, ValueError) as error:
        raise InputError(f"Expected a graph dict as OGB's NodePropPredDataset gives it: {error}") from error
    return graph


def _add_mean_edge_features(graph: Any) -> Any:
    """If only the edges have features, as in ogbn-proteins, return `graph` with each node's mean of them."""
    if "feat" not in graph.edata or NodeAttributes(graph).find_feature_name():
        return graph
    graph, values = graph.local_var(), graph.edata["feat"].reshape(graph.num_edges(), -1)
    sums, counts = torch.zeros(graph.num_nodes(), values.shape[1]), torch.zeros(graph.num_nodes(), 1)
    for nodes in graph.edges():
        sums.index_add_(0, nodes.cpu(), values.float().cpu())
        counts += nodes.cpu().bincount(minlength=len(sums))[:, None]
    graph.ndata["feat"] = (sums / counts.clamp(min=1)).to(graph.device)
    return graph
