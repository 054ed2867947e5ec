"""Convert the edges of a graph object to a `CSCGraph`, or to relations. The caller's object is never modified."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.attributes import is_dgl, is_heterogeneous, is_networkx, is_pyg
from dgl_infomax.data.external_sort import EdgeChunk, symmetrize
from dgl_infomax.data.graph import WEIGHT, CSCGraph, get_source_csc
from dgl_infomax.data.matrices import convert_to_coo
from dgl_infomax.data.schema import Relation
from dgl_infomax.errors import InputError, Option

WEIGHT_NAMES = ("edge_weight", "weight", "edge_attr")  # in order of precedence
# Without features, the largest index of an edge_index determines N. This bounds the implied isolated nodes.
MAX_ISOLATED_NODES = 10_000_000


def as_csc_graph(
    graph: Any,
    *,
    num_nodes: int | None = None,
    directed: bool = False,
    weighted: bool = False,
    weight_name: str | None = None,
    check_order: bool = True,
) -> CSCGraph:
    """Convert a DGL graph, a PyG `Data`, a NetworkX graph, a sparse adjacency matrix or a (2, E) `edge_index`.

    Entry (i, j) of a matrix is an edge from i to j. Row i is the i-th item of a NetworkX graph's `nodes`, and
    `check_order` rejects one whose nodes are a permutation of the row indices. `num_nodes` applies to an
    `edge_index`, which cannot show trailing isolated nodes. `weight_name` is the edge attribute of the weights.
    """
    if csc := get_source_csc(graph):
        _validate_node_count(csc.num_nodes)
        if weighted and csc.weights is None:
            raise _create_weights_error("Load it with weighted=True")
        csc = csc if weighted or csc.weights is None else replace(csc, weights=None)
        return csc if directed or not csc.directed else symmetrize(csc)
    if is_heterogeneous(graph):
        raise InputError(
            "Expected a homogeneous graph, got a heterogeneous one. Pass it alone, or to dgl_infomax.load."
        )
    if is_networkx(graph):
        directed = directed and graph.is_directed()
        graph = _convert_networkx(graph, (weight_name or WEIGHT) if weighted else None, check_order)
    if is_dgl(graph) or is_pyg(graph):
        edges = _read_edges(graph, weighted, weight_name)
        num_nodes = graph.num_nodes() if is_dgl(graph) else graph.num_nodes or 0
        _validate_indices(edges[:2], num_nodes, num_nodes)
        hint = f"Set edata[{weight_name or WEIGHT!r}], or PyG's {weight_name or 'edge_weight'}, to one number per edge"
    elif scipy.sparse.issparse(graph) or (isinstance(graph, torch.Tensor) and graph.layout != torch.strided):
        edges, num_nodes, hint = _read_matrix(graph, weighted), graph.shape[0], ""
    elif isinstance(graph, torch.Tensor | np.ndarray):
        sources, targets = edge_index = _read_edge_index(graph)
        if num_nodes is None:
            num_nodes = min(int(edge_index.max(initial=-1)), edge_index.size + MAX_ISOLATED_NODES) + 1
        _validate_indices(edge_index, num_nodes, num_nodes)
        edges = sources, targets, None
        hint = "An edge_index holds no weights: pass a SciPy matrix or a DGL graph"
    else:
        raise InputError(
            f"Expected a graph, got a {type(graph).__name__}. Pass a DGL or NetworkX graph, a SciPy sparse matrix, "
            "a PyG Data or a (2, E) edge_index array. dgl_infomax.load also reads DataFrames, files and named datasets."
        )
    _validate_node_count(num_nodes)
    if weighted and edges[2] is None:
        raise _create_weights_error(hint)
    return CSCGraph.from_edges(*edges[:2], num_nodes, weights=edges[2], directed=directed)


def count_nodes(graph: Any) -> dict[str, int]:
    """Return the node count of each nonempty type of a heterogeneous `graph`."""
    if is_dgl(graph):
        return {name: graph.num_nodes(name) for name in graph.ntypes if graph.num_nodes(name)}
    counts = {name: store.num_nodes for name, store in graph.node_items()}
    for name in [name for source, _, target in graph.edge_types for name in (source, target)] + [*counts]:
        if counts.get(name) is None:
            raise InputError(
                f"The HeteroData has no node count for the type {name!r}. Set data[{name!r}].num_nodes."
            )
    return {name: count for name, count in counts.items() if count}


def read_relations(
    graph: Any, *, directed: bool, weighted: bool, weight_name: str | None
) -> dict[Relation, EdgeChunk]:
    """Return the edges of each relation of a heterogeneous `graph`.

    Unless `directed`, a relation that is the transpose of another is dropped. DGL and PyG need those to pass
    messages in both directions, which an undirected graph does anyway.
    """
    counts, relations = count_nodes(graph), dict[Relation, EdgeChunk]()

    def to_matrix(relation: Relation, edges: EdgeChunk) -> Any:
        values = np.ones(len(edges[0])) if edges[2] is None else edges[2]
        return scipy.sparse.csr_array((values, edges[:2]), (counts[relation.source], counts[relation.target]))

    def is_transpose(relation: Relation, edges: EdgeChunk) -> bool:
        return any(
            (other.target, other.source) == relation[1:]
            and len(other_edges[0]) == len(edges[0])
            and not (to_matrix(relation, edges) != to_matrix(other, other_edges).T).nnz
            for other, other_edges in relations.items()
        )

    keys = graph.edge_types if is_pyg(graph) else graph.canonical_etypes
    for source, name, target in sorted(keys, key=lambda key: _is_reverse_name(key[1])):
        relation = Relation(name, source, target)
        edges = _read_edges(graph[source, name, target], weighted, weight_name)
        _validate_indices(edges[:2], counts.get(source, 0), counts.get(target, 0))
        if source in counts and target in counts and (directed or not is_transpose(relation, edges)):
            relations[relation] = edges
    if weighted and all(edges[2] is None for edges in relations.values()):
        raise _create_weights_error(
            f"No relation has the edge attribute {weight_name or WEIGHT!r}. Specify {Option('weight_column')}"
        )
    # PyG's default name for every relation is "to".
    name_counts = Counter(relation.name for relation in relations)
    return {
        Relation(f"{source} {name} {target}" if name_counts[name] > 1 else name, source, target): edges
        for (name, source, target), edges in relations.items()
    }


def _is_reverse_name(name: str) -> bool:
    name = name.lower()
    return name.startswith(("rev_", "rev-", "reverse")) or name.endswith(("_by", "-by", " by", "_rev"))


def _read_edges(store: Any, weighted: bool, weight_name: str | None) -> EdgeChunk:
    """Return the edges of `store`: a DGL graph with one relation, a PyG `Data` or one of PyG's edge stores."""
    if is_dgl(store):
        # A graph that is restricted to CSC or CSR cannot list its edges in the order of their weights.
        sources, targets = (indices.cpu().numpy() for indices in store.formats("coo").edges())
        store = store.edata
    elif store.get("edge_index") is None:
        raise InputError("The PyG graph has no edge_index. Set one, and omit ToSparseTensor.")
    else:
        sources, targets = _read_edge_index(store.edge_index)
    for name in ([weight_name] if weight_name else WEIGHT_NAMES) if weighted else ():
        if name in store and torch.is_tensor(values := store[name]) and values.numel() == len(sources):
            return sources, targets, values.double().numpy(force=True).ravel()
    return sources, targets, None


def _read_edge_index(edge_index: Any) -> np.ndarray:
    """Return `edge_index` as (2, E) int64."""
    try:
        if isinstance(edge_index, torch.Tensor):  # possibly PyG's subclass
            edge_index = edge_index.as_subclass(torch.Tensor).numpy(force=True)
        edges = np.asarray(edge_index)
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected an integer edge_index of shape (2, E) ({error}).") from error
    if edges.ndim != 2 or len(edges) != 2 or (edges.size and edges.dtype.kind not in "iu"):
        raise InputError(
            f"Expected an integer edge_index of shape (2, E), got {edges.dtype} of shape {edges.shape}. "
            "Transpose a list of pairs, cast floats to int64, or wrap an adjacency matrix in scipy.sparse.csr_array."
        )
    return edges.astype(np.int64, copy=False)


def _read_matrix(matrix: Any, weighted: bool) -> EdgeChunk:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f"Expected a square adjacency matrix, got shape {tuple(matrix.shape)}. "
            "For a bipartite matrix B, pass scipy.sparse.bmat([[None, B], [B.T, None]])."
        )
    entries = convert_to_coo(matrix)
    for index in np.flatnonzero(~np.isfinite(entries.data))[:1]:
        raise InputError(
            f"Expected finite entries in the adjacency matrix, got {entries.data[index]} at ({entries.row[index]}, "
            f"{entries.col[index]}). If NaN or infinity means no edge, set those entries to 0."
        )
    mask = slice(None) if weighted else entries.data != 0  # an explicit zero is not an edge
    return entries.row[mask], entries.col[mask], entries.data if weighted else None


def _convert_networkx(graph: Any, weight_name: str | None, check_order: bool) -> Any:
    """Return the sparse adjacency matrix of `graph`."""
    import networkx

    _validate_node_count(len(graph))
    rows = range(len(graph))
    if check_order and all(row in graph for row in rows) and list(graph) != list(rows):
        raise InputError(
            f"The NetworkX graph's nodes are a permutation of 0 to {len(graph) - 1}, so row i could mean node i "
            "or the i-th node. Use dgl_infomax.load(graph), with any features as a DataFrame. For row i to be "
            "node i, pass networkx.to_scipy_sparse_array(graph, sorted(graph))."
        )
    if weight_name and all(value is None for _, _, value in graph.edges(data=weight_name)):
        raise _create_weights_error(f"Set a {weight_name!r} attribute on its edges")
    try:
        return networkx.to_scipy_sparse_array(graph, dtype=float, weight=weight_name, format="coo")
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected numbers in the edge attribute {weight_name!r} ({error}).") from error


def _validate_indices(endpoints: Any, num_sources: int, num_targets: int) -> None:
    for indices, count in zip(endpoints, (num_sources, num_targets), strict=True):
        if len(indices) and not 0 <= indices.min() <= indices.max() < count:
            raise InputError(
                f"The edge_index holds node {indices.min() if indices.min() < 0 else indices.max()}, outside the "
                f"{count:,} rows of the graph. Number the nodes from 0, for example with "
                "numpy.unique(edge_index, return_inverse=True), and pass one feature row per node."
            )


def _validate_node_count(num_nodes: int) -> None:
    if not num_nodes:
        raise InputError("The graph is empty; expected at least one node.")


def _create_weights_error(hint: str) -> InputError:
    return InputError(
        f"Expected edge weights, but the graph has none. {hint}, or omit {Option('weighted', True)}."
    )
