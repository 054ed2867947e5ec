"""The nearest neighbors of one node."""

from typing import Any, NamedTuple

import numpy as np

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.errors import InputError, Option
from dgl_infomax.runs.embeddings import Embeddings, as_embeddings
from dgl_infomax.search import exact
from dgl_infomax.search.backends import Backend, select_backend

RANKINGS = ("predictor", "similarity")
MIN_DEVICE_WORK = 1e11  # queries × keys × columns; a CPU finishes less before torch is imported


class Neighbor(NamedTuple):
    id: int | str
    similarity: float  # the cosine, the inner product between two node types, or the link predictor's logit


def neighbors(
    run: Any,
    node_id: int | str,
    k: int = 10,
    *,
    type: str | None = None,
    among: str | None = None,
    unseen: Any = False,
    rank_by: Any = None,
    device: str = "auto",
) -> list[Neighbor]:
    """Find the nearest neighbors of one node, in one exact pass over the embeddings, or its most probable new links.

    Args:
        run: A `Run` or its directory, a DataFrame indexed by id, or an (N, D) matrix.
        node_id: The query node's id, as written in the source.
        k: The number of results.
        type: The query node's type, in a heterogeneous graph.
        among: The type of the results, by default the same. The score is the cosine within a type, and the inner
            product across two.
        unseen: Exclude the query's neighbors in the source, held out or not: True for a run, or the `Dataset` for
            embeddings in memory.
        rank_by: With `unseen`: "similarity", "predictor" (the run's), or a fitted `LinkPredictor`. The default is
            "predictor" for a run of all nodes, if a relation joins the two types.
        device: Where to compute. For one node, "auto" is the CPU, since reading the embeddings dominates.

    Returns:
        At most `k` pairs of an id and its score, best first.
    """
    embeddings = as_embeddings(run)
    h, rows = embeddings.h, embeddings.find_rows([node_id], type)
    type = (
        None
        if embeddings.schema.is_homogeneous
        else embeddings.schema.types[embeddings.schema.get_type_indices(rows)[0]]
    )
    search_filter = build_search_filter(embeddings, type, among, load_seen_edges(embeddings, unseen))
    k = clamp_result_count(k, search_filter)
    if not exact.compute_inverse_norms(h[rows]) > 0:
        raise InputError(f"The embedding of node {node_id!r} is zero or not finite, so it has no neighbors.")
    if predictor := select_predictor(embeddings, unseen, rank_by, (type, among), device, progress=False):
        search_filter = search_filter._replace(cosine=False)
        ((_, found_rows, scores),) = predictor.search(rows, k, search_filter)
    else:
        backend = select_backend_for_work(device, len(search_filter.among) * h.shape[1])
        ((_, found_rows, scores),) = exact.search(h, rows, k, search_filter, backend=backend)
    valid = scores > -np.inf
    ids, scores = embeddings.ids[found_rows[valid]], search_filter.clip_scores(scores[valid])
    return list(map(Neighbor, ids.tolist(), scores.tolist()))


def select_backend_for_work(device: str, work: int) -> Backend:
    """Resolve `device` for a search of `work` multiply-adds. "auto" keeps a short search on the CPU."""
    return select_backend("cpu" if device == "auto" and work < MIN_DEVICE_WORK else device)


def build_search_filter(
    embeddings: Embeddings, query_type: str | None, among: str | None, seen: NeighborIndex | None
) -> exact.SearchFilter:
    same_type = not among or not query_type or among == query_type
    return exact.SearchFilter(embeddings.schema.get_row_range(among or query_type), same_type, seen)


def load_seen_edges(embeddings: Embeddings, unseen: Any) -> NeighborIndex | None:
    """Return the edges that the keyword `unseen` excludes, between the rows of `embeddings`."""
    if hasattr(unseen, "node_ids") and hasattr(type(unseen), "csc"):
        import pandas

        from dgl_infomax.data.frames import align_frame, build_node_index

        edges, index = NeighborIndex.from_graph(unseen.csc), build_node_index(unseen.node_ids, unseen.schema)
        if (held := unseen.held_out) is not None:
            edges = add_edges(edges, np.hstack([part.edges for part in (held, held.valid) if part]))
        if embeddings.ids_are_indices and len(index) == len(embeddings.h):
            return edges
        rows = align_frame(
            pandas.Series(range(len(index)), index), embeddings.build_node_index(), "nodes of the Dataset"
        )
        return edges.restrict_to_rows(rows.to_numpy())
    if not isinstance(unseen, bool | np.bool_ | None) or (unseen and embeddings.run is None):
        raise InputError(
            f"{Option('unseen')} must be True for a run, or the Dataset for embeddings in memory."
        )
    if not unseen or embeddings.run is None:
        return None
    run, rows = embeddings.run, None
    if run.edges is not None:
        edges = run.edges
    else:
        from dgl_infomax.models.run_source import RunSource

        source = RunSource.from_run(run)
        edges, rows = NeighborIndex.from_graph(source.inputs.csc), source.rows
    edges = edges if run.held_out_edges is None else add_edges(edges, run.held_out_edges)
    return edges if rows is None else edges.restrict_to_rows(rows.numpy())


def add_edges(edges: NeighborIndex, pairs: np.ndarray) -> NeighborIndex:
    """Return the union of `edges` and the (2, K) `pairs`, in both directions."""
    import scipy.sparse

    shape = (len(edges.offsets) - 1,) * 2
    added = scipy.sparse.csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape)
    matrix = scipy.sparse.csr_array((np.ones(len(edges.indices), bool), edges.indices, edges.offsets), shape)
    matrix += added + added.T
    return NeighborIndex(matrix.indptr, matrix.indices)


def validate_rank_by(rank_by: Any) -> None:
    if rank_by not in (None, *RANKINGS):
        raise InputError(f"{Option('rank_by')} must be {' or '.join(RANKINGS)}, got {rank_by!r}.")


def select_predictor(
    embeddings: Embeddings,
    unseen: Any,
    rank_by: Any,
    types: tuple[str | None, str | None],
    device: str,
    progress: bool,
) -> Any:
    """Return the `LinkPredictor` that ranks the queries and results of `types`, or None to rank by similarity."""
    run, is_predictor = embeddings.run, hasattr(rank_by, "score_rows")
    validate_rank_by(None if is_predictor else rank_by)
    if rank_by is None:
        relations = [set(relation[1:]) for relation in embeddings.schema.relations]
        is_related = not embeddings.schema.has_node_types or {types[0], types[1] or types[0]} in relations
        rank_by = (
            "predictor" if unseen and run and not run.report.get("subset") and is_related else "similarity"
        )
    if rank_by == "similarity":
        return None
    if not unseen:
        raise InputError(f"The link predictor suggests only new links. Specify {Option('unseen', True)}.")
    if is_predictor:
        ids = rank_by.inputs.node_ids
        if len(ids) != len(embeddings.h) or not (
            embeddings.ids_are_indices or np.array_equal(ids, embeddings.ids)
        ):
            raise InputError(
                "Expected the predictor's nodes in its order. Pass `data.frame(predictor.embeddings)`."
            )
        return rank_by
    if run is None:
        raise InputError(f"For embeddings in memory, {Option('rank_by')} must be a fitted LinkPredictor.")
    from dgl_infomax.search.link_scores import load_predictor

    return load_predictor(run, device=device, progress=progress)


def clamp_result_count(k: int, search_filter: exact.SearchFilter) -> int:
    """Validate `k`, and reduce it to the number of possible results."""
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"The number of neighbors must be an integer of at least 1, got {k!r}.")
    return max(min(int(k), len(search_filter.among) - search_filter.cosine), 1)
