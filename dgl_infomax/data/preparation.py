"""Convert the arguments of `fit` and `embed` to `GraphData`."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.attributes import NodeAttributes, get_networkx_ids, is_name_list, is_networkx
from dgl_infomax.data.convert import as_csc_graph
from dgl_infomax.data.dataset import FEATURELESS, Dataset, find_input_features, is_derived
from dgl_infomax.data.frames import align_frame, is_frame, select_columns
from dgl_infomax.data.graph import MAX_NODES, CSCGraph, get_source_csc, get_view_source
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.data.matrices import as_features
from dgl_infomax.data.subgraph import induce_subgraph
from dgl_infomax.errors import InputError, Option
from dgl_infomax.utils.tensors import as_scipy, from_scipy


def as_graph_data(
    graph: Any,
    features: Any = None,
    *,
    directed: bool,
    weighted: bool,
    feature_names: list[str] | None = None,
) -> GraphData:
    """Convert a `Dataset`, a homogeneous `graph` with its `features`, or a list of either.

    A DataFrame's rows are matched to the nodes by its index, and its columns to a trained model's `feature_names`.
    """
    if isinstance(graph, GraphData):
        return graph
    if isinstance(graph, list | tuple):
        features = [features] * len(graph) if features is None or is_name_list(features) else features
        if not graph or not isinstance(features, list | tuple) or len(features) != len(graph):
            raise InputError(
                "Expected a list of at least one graph, and a list of as many feature matrices. "
                "Stack a pair of source and target ids into one (2, E) array."
            )
        parts: list[GraphData] = []
        for pair in zip(graph, features, strict=True):
            part = as_graph_data(*pair, directed=directed, weighted=weighted, feature_names=feature_names)
            parts.append(part)
            feature_names = feature_names or part.feature_names
        return parts[0] if len(parts) == 1 else _build_disjoint_union(parts, feature_names)
    if isinstance(features, dict):
        raise InputError(
            "Features by type require a DGL heterograph or a PyG HeteroData. Pass these to load."
        )

    source = graph if isinstance(graph, Dataset) else get_view_source(graph)
    node_ids = source.node_ids if source else get_networkx_ids(graph) if is_networkx(graph) else None
    graph_ids, input_features = None, None
    if isinstance(source, Dataset):
        graph, graph_ids, input_features = source.topology, source.graph_ids, find_input_features(source)
        features = input_features if features is None else features
    elif source and source.features:
        input_features = source.features()
    is_encoded = features is not None and features is input_features
    # FEATURELESS is outdated if features were put into a dataset that had none.
    preprocessing = source.preprocessing if source and is_encoded else {}
    preprocessing = {} if preprocessing == FEATURELESS else preprocessing
    is_indexed = is_frame(features)
    has_values = not (features is None or is_derived(features) or is_name_list(features))
    row_count = (features.shape[0] if hasattr(features, "shape") else len(features)) if has_values else None
    csc = as_csc_graph(graph, num_nodes=row_count, directed=directed, weighted=weighted)
    if is_derived(features):
        features = None  # each model computes its own positional encoding
    elif not has_values:
        attributes = NodeAttributes(graph)
        names = attributes.get_implicit_feature_names() if features is None else features
        features = attributes.select_features(names, numeric=True)
    if (num_nodes := csc.num_nodes) > MAX_NODES:
        raise InputError(f"The graph has {num_nodes:,} nodes, and the limit is {MAX_NODES:,}. Split it.")

    if is_indexed and (node_ids is not None or row_count == num_nodes):
        features = align_frame(features, np.arange(num_nodes) if node_ids is None else node_ids, "features")
    column_names = None
    if is_frame(features) and len(features) == num_nodes:
        features, column_names = select_columns(features, feature_names)
    x = torch.empty(num_nodes, 0) if features is None else as_features(features, num_nodes)
    return GraphData(
        _set_feature_count(csc, x.shape[1]),
        x,
        _get_graph_slices(graph_ids, num_nodes),
        dict(FEATURELESS) if features is None else preprocessing,
        node_ids,
        column_names,
        read_options=source.read_options if source else {},
        source_files=source.source_files if source else (),
    )


def _set_feature_count(csc: CSCGraph, num_features: int) -> CSCGraph:
    """Update the schema of `csc` for features that replace those that it was loaded with."""
    schema = csc.graph_schema
    if schema.is_homogeneous or schema.columns[-1] == num_features:
        return csc
    if num_features and schema.has_node_types:
        raise InputError("Each node type has features of its own. Pass them to load, as a dict by type.")
    return replace(csc, schema=replace(schema, columns=(0,) * len(schema.types) + (num_features,)))


def _get_graph_slices(graph_ids: np.ndarray | None, num_nodes: int) -> list[slice]:
    boundaries = [] if graph_ids is None else (np.flatnonzero(np.diff(graph_ids)) + 1).tolist()
    if graph_ids is not None and len(boundaries) >= len(np.unique(graph_ids)):
        raise InputError("The nodes of each graph in graph_ids must be consecutive. Sort the nodes by graph.")
    return [slice(*pair) for pair in pairwise([0, *boundaries, num_nodes])]


def _build_disjoint_union(parts: list[GraphData], feature_names: list[str] | None) -> GraphData:
    """Concatenate the graphs `parts`. Their node ids may repeat, so the result has none."""
    graphs = [part.csc for part in parts]
    if any(graph.schema for graph in graphs):
        raise InputError(
            "A list cannot hold heterogeneous graphs. Pass one at a time, or merge them with dgl.batch."
        )
    if any(part.is_featureless for part in parts):
        raise InputError("Positional encodings do not transfer between graphs. Pass features for each graph.")
    preprocessing = next((part.preprocessing for part in parts if part.preprocessing), {})
    if not all(part.is_encoded_like(preprocessing, None) for part in parts):
        raise InputError(
            "Each graph's features were scaled and encoded by their own statistics. Load them all with the first "
            "graph's or the model's, as in load(..., preprocessing=first.preprocessing)."
        )
    if len(widths := {part.width for part in parts}) > 1:
        raise InputError(
            f"The graphs' features have {sorted(widths)} columns; expected the same columns in each."
        )
    starts = np.cumsum([0, *(graph.num_nodes for graph in graphs)]).tolist()
    degrees = torch.cat([torch.zeros(1, dtype=torch.int64), *(graph.indptr.diff() for graph in graphs)])
    weights = [graph.weights for graph in graphs if graph.weights is not None]
    csc = CSCGraph(
        degrees.cumsum(0),
        torch.cat([graph.indices + start for graph, start in zip(graphs, starts, strict=False)]),
        torch.cat(weights) if weights else None,
        any(graph.directed for graph in graphs),
    )
    if all(part.features.is_sparse_csr for part in parts):
        features = from_scipy(scipy.sparse.vstack([as_scipy(part.features) for part in parts]))
    else:
        features = torch.cat([part.features.to_dense() for part in parts])
    return GraphData(
        csc,
        features,
        [slice(*pair) for pair in pairwise(starts)],
        preprocessing,
        feature_names=feature_names if any(part.feature_names for part in parts) else None,
        parts=tuple(parts),
        read_options=parts[0].read_options,
        source_files=tuple(path for part in parts for path in part.source_files),
    )


def get_loaded_options(graph: Any) -> dict[str, Any]:
    """Return the `directed` and `weighted` with which `graph`, or the first graph of a list, was loaded."""
    graph = graph[0] if isinstance(graph, list | tuple) and graph else graph
    csc = get_source_csc(graph.topology if isinstance(graph, Dataset) else graph)
    return {"directed": bool(csc and csc.directed), "weighted": bool(csc and csc.weights is not None)}


def select_training_subgraph(data: Any, features: Any) -> tuple[Dataset, Any]:
    """Return the subgraph of the training nodes of `data`, and `features` if they are a DataFrame to match to it."""
    if not isinstance(data, Dataset):
        raise InputError(
            "Inductive training needs the split: call fit with the whole Dataset. "
            f"If this graph is already the training graph, specify {Option('inductive', False)}."
        )
    if data.split is None:
        raise InputError(
            f"Inductive training needs a split, and {data.name} has none. Specify {Option('labels')}."
        )
    types = data.graph_schema.get_type_indices()
    is_unsplit = ~np.isin(types, types[torch.cat(data.split.parts)])  # such a type is included completely
    rows = torch.from_numpy(np.union1d(data.split.train, np.flatnonzero(is_unsplit)))
    if is_frame(features):
        return induce_subgraph(data, rows), features
    if features is not None and not is_derived(features) and features is not find_input_features(data):
        data = replace(data, features=as_features(features, len(data.node_ids)), preprocessing={})
    if find_input_features(data) is None:
        raise InputError(
            f"Inductive training needs features, and {data.name} has none. Specify {Option('features')}."
        )
    return induce_subgraph(data, rows), None
