"""Hold edges out of training, so that links and recommendations are scored on edges that the model never saw."""

import logging
from dataclasses import replace

import numpy as np
import pandas
import torch

from dgl_infomax.data.bipartite import find_bipartition
from dgl_infomax.data.convert import as_csc_graph
from dgl_infomax.data.dataset import EDGE_ATTRIBUTES, Dataset, get_input_features
from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError, Message, Option

log = logging.getLogger(__name__)

TIME_SPLIT = "latest"  # the name of a split by time


def remove_edges(data: Dataset, edges: torch.Tensor) -> Dataset:
    """Return `data` without the (2, K) `edges`, in either direction."""
    csc = data.to_csc(directed=True)
    count = csc.num_nodes
    lower, upper = edges.numpy()
    removed = np.unique(np.concatenate([lower * count + upper, upper * count + lower]))
    keys = csc.get_targets()
    keys *= count
    keys += csc.indices.numpy()
    positions = keys.searchsorted(removed).clip(max=len(keys) - 1)
    positions = positions[keys[positions] == removed]  # a directed edge may have no reverse
    del keys
    indptr = csc.indptr - torch.from_numpy(positions.searchsorted(csc.indptr.numpy()))
    indices, weights, relations = (
        None if array is None else torch.from_numpy(np.delete(array.numpy(), positions))
        for array in (csc.indices, csc.weights, csc.relations)
    )
    assert indices is not None
    reduced = CSCGraph(indptr, indices, weights, csc.directed, csc.schema, relations)
    # A positional encoding of the full graph would leak the held-out edges.
    return replace(data, topology=reduced, features=get_input_features(data))


def build_graph(edges: NeighborIndex, schema: Schema | None) -> CSCGraph:
    """Return the featureless graph of `edges`. Relations between the same two types of `schema` become one."""
    if schema:
        relations = {frozenset(relation[1:]): relation for relation in reversed(schema.relations)}
        schema = replace(
            schema, columns=(0,) * len(schema.columns), relations=tuple(sorted(relations.values()))
        )
    indptr, indices = (torch.from_numpy(array.astype(np.int64)) for array in edges)
    return CSCGraph(indptr, indices, schema=schema)


class PairIndex:
    """Enumerates the pairs that may be edges of the relation `relation_index` of the undirected `csc`.

    In a bipartite graph, each pair has one node from each side. With `graph_ids`, both are from one graph.

    Attributes:
        edges: The sorted indices of the pairs that are edges of that relation.
    """

    def __init__(
        self, csc: CSCGraph, relation_index: int | None, graph_ids: np.ndarray | None = None
    ) -> None:
        schema = csc.graph_schema
        self.relation = None if relation_index is None else schema.relations[relation_index]
        # The eligible pairs are (u, v) where u is the p-th of the rows `left`, with first[v] <= p < stop[v].
        nodes = np.arange(csc.num_nodes)
        is_left = is_right = np.ones(len(nodes), bool)
        if self.relation:
            is_left, is_right = schema.get_type_indices() == schema.endpoint_types[relation_index][:, None]
        elif graph_ids is None and (mask := find_bipartition(csc)) is not None:
            is_left, is_right = ~mask, mask
        left_indices, self.is_bipartite = is_left.cumsum() - 1, not (is_left & is_right).any()
        first, stop = (
            np.zeros_like(nodes),
            np.where(is_right, is_left.sum() if self.is_bipartite else left_indices, 0),
        )
        if graph_ids is not None and not self.relation:
            _, starts, graphs = np.unique(graph_ids, return_index=True, return_inverse=True)
            first = starts[graphs]
        # Index those pairs by v and then by u. The graph's edges are in that order.
        self._left, self._first, self._offsets = (
            nodes[is_left],
            first,
            np.concatenate([[0], np.cumsum(stop - first)]),
        )
        sources, targets = csc.indices.numpy(), csc.get_targets()
        is_eligible = is_left[sources] & is_right[targets] & (self.is_bipartite or sources < targets)
        targets = targets[is_eligible]
        self.edges = self._adjacent = (self._offsets[:-1] - first)[targets]
        self._adjacent += left_indices[sources[is_eligible]]
        if self.relation and csc.relations is not None:
            self.edges = self._adjacent[csc.relations.numpy()[is_eligible] == relation_index]

    def decode(self, indices: np.ndarray) -> torch.Tensor:
        """Return the (2, n) rows of the pairs `indices`."""
        right = self._offsets.searchsorted(indices, "right") - 1
        return torch.from_numpy(
            np.stack([self._left[indices - self._offsets[right] + self._first[right]], right])
        )

    def create_split(self, edges: torch.Tensor, rng: np.random.Generator) -> HeldOut:
        """Return the (2, K) `edges` with a uniform sample of K non-adjacent pairs, or with all if there are fewer."""
        if not (count := int(self._offsets[-1]) - len(self._adjacent)):
            raise InputError(
                f"All nodes are adjacent, so there is no link to predict. Omit {Option('hold_out')}."
            )
        # The index of the r-th non-edge is r plus the count of edges before it, so no sample is rejected.
        ranks = np.sort(rng.choice(count, min(edges.shape[1], count), replace=False))
        ranks += (self._adjacent - np.arange(len(self._adjacent))).searchsorted(ranks, "right")
        return HeldOut(edges, self.decode(ranks), len(self._first), self.is_bipartite, self.relation)


def hold_out(
    data: Dataset, fraction: float, seed: int = 0, relation: str | None = None, *, valid: float = 0
) -> tuple[Dataset, HeldOut]:
    """Remove a uniform sample of the edges, or the latest if `data` has times, and sample as many non-adjacent pairs.

    Args:
        data: The graph.
        fraction: The fraction of the adjacent pairs to remove for testing, between 0 and 1.
        seed: The random seed.
        relation: The name, or "source,target" types, of the relation to sample from. With several node types, the
            default is the largest relation between two different types.
        valid: The fraction to remove for validation as well.

    Returns:
        `data` without those edges in either direction, and the pairs.
    """
    if data.held_out is not None:
        raise InputError(f"{data.name} has an official link split. Omit {Option('hold_out')}.")
    if not 0 <= valid < 1:
        raise InputError(f"The fraction of validation edges must be between 0 and 1, got {valid}. Try 0.05.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"The seed of the split must be an integer of at least 0, got {seed!r}.")
    if not 0 < fraction < 1:
        raise InputError(
            f"The fraction of edges to hold out must be between 0 and 1, got {fraction}. Try 0.1."
        )
    preprocessing_steps = [data.preprocessing, *data.preprocessing.get("types", {}).values()]
    if any(step.get("kind") == EDGE_ATTRIBUTES for step in preprocessing_steps):
        raise InputError(
            f"Features that aggregate edge attributes would leak the held-out edges. Omit {Option('edge_attributes')}."
        )
    csc = as_csc_graph(data.csc)
    pairs = PairIndex(csc, _resolve_relation(csc, relation), data.graph_ids)
    counts = [round(part * len(pairs.edges)) for part in (fraction, valid) if part]
    if not all(counts) or sum(counts) >= len(pairs.edges):
        raise InputError(
            f"Holding out {fraction + valid:g} of the {len(pairs.edges):,} edges of {(pairs.relation or data).name} "
            f"leaves none to {'train on' if all(counts) else 'score'}. Choose another fraction."
        )
    rng, later_edges = np.random.default_rng(seed), None
    if data.edge_times is None:
        parts = np.split(rng.choice(len(pairs.edges), sum(counts), replace=False), counts[:-1])
    else:
        parts, later_edges = _split_by_time(
            data.edge_times, pairs.decode(pairs.edges).numpy(), data.csc, counts
        )
    test, *validation = (pairs.create_split(pairs.decode(pairs.edges[np.sort(part)]), rng) for part in parts)
    del pairs
    name = "" if later_edges is None else TIME_SPLIT
    held_out = replace(test, valid=next(iter(validation), None), later_edges=later_edges, name=name)
    removed = [part.edges for part in (test, *validation)] + ([] if later_edges is None else [later_edges])
    reduced = remove_edges(data, torch.cat(removed, 1))
    return reduced, held_out.with_graph(NeighborIndex.from_graph(reduced.csc), data.node_ids, data.schema)


def _split_by_time(
    edge_times: np.ndarray, edges: np.ndarray, csc: CSCGraph, counts: list[int]
) -> tuple[list[np.ndarray], torch.Tensor]:
    """Split the (2, E) `edges` by the time of each pair's first row in `edge_times`. Equal times stay together.

    Returns:
        The indices of about `counts` edges, the latest part first, and the (2, L) other pairs that are as late.
    """
    num_nodes = csc.num_nodes
    table_keys, keys = (
        [num_nodes, 1] @ np.sort(pairs.astype(np.int64), 0) for pairs in (edge_times[:, :2].T, edges)
    )
    first_times = pandas.Series(edge_times[:, 2]).groupby(table_keys).min()
    times = first_times.reindex(keys, fill_value=-np.inf).to_numpy()
    if len(values := np.unique(times)) <= len(counts):
        raise InputError(
            f"The edges have {len(values)} distinct time(s); expected at least {len(counts) + 1}. "
            f"Check {Option('time_column')}."
        )
    later_counts = len(times) - np.sort(times).searchsorted(values)
    parts, stop = [], len(values)
    for i, count in enumerate(np.cumsum(counts)):
        lowest = len(counts) - i  # leaves a time for each remaining part
        start = lowest + int(np.abs(later_counts[lowest:stop] - count).argmin())
        parts.append(np.flatnonzero((times >= values[start]) & (times <= values[stop - 1])))
        stop = start
    is_late = edge_times[:, 2] >= values[stop]
    if csc.weights is not None and np.isin(table_keys[is_late], table_keys[~is_late]).any():
        raise InputError(
            "Some training edges recur in the held-out period, so their summed weights would leak it. "
            f"Omit {Option('weighted', True)} and {Option('weight_column')}, or keep only each pair's first row."
        )
    later_keys = np.setdiff1d(first_times.index[first_times >= values[stop]], keys)
    return parts, torch.from_numpy(np.stack(np.divmod(later_keys, num_nodes)))


def _resolve_relation(csc: CSCGraph, name: str | None) -> int | None:
    """Return the index of the relation with the name or types `name`, or of the default. None means all edges."""
    schema = csc.graph_schema
    if name is None and not schema.has_node_types:
        return None
    if schema.is_homogeneous:
        raise InputError(
            f"Got the relation {name!r}, but this graph has no relations. Omit it, or load it with {Option('types')}."
        )
    relations = schema.relations
    matching = [
        relation_index
        for relation_index, (relation_name, source, target) in enumerate(relations)
        if name in (None, relation_name, f"{source},{target}", f"{target},{source}")
    ]
    if name is not None and len(matching) != 1:
        choices = ", ".join(
            f"{relation_name} ({source},{target})" for relation_name, source, target in relations
        )
        raise InputError(
            f"{len(matching)} relations match {name!r}. Specify the name or the types of one: {choices}."
        )
    if len(matching) == 1:
        return matching[0]
    sizes = csc.get_relation_indices().bincount(minlength=len(relations)).tolist()
    relation_index = max(
        matching, key=lambda item: (relations[item].source != relations[item].target, sizes[item])
    )
    hint = f"For another relation, specify {Option('hold_out_relation')}."
    log.info(Message(f"holding out edges of {relations[relation_index].name!r}. {hint}"))
    return relation_index
