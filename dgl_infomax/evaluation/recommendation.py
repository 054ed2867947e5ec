"""Recall and NDCG of each node's held-out edges among its top 20 recommendations, beside classic recommenders."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError, Option
from dgl_infomax.evaluation.rows import sample_indices
from dgl_infomax.evaluation.score import EMBEDDINGS, PREDICTOR, Score, build_score, resolve_metric
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.search import exact
from dgl_infomax.search.backends import Array, Backend, select_backend
from dgl_infomax.search.nearest import add_edges
from dgl_infomax.search.topk import TopK, split_range
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.progress import create_progress_bar
from dgl_infomax.utils.tensors import from_scipy

TOP_K = 20
SVD_RANKS, SVD_ITERATIONS = (8, 16, 32, 64, 128), 5
# Users are sampled once their count times that of the items and edges exceeds the limit, but not below MIN_USERS.
MAX_WORK, MAX_BASELINE_WORK, MIN_USERS = 3e10, 1e9, 1_000
MAX_PREDICTOR_WORK, MIN_PREDICTOR_USERS = 4e9, 5_000  # reranking costs several times more per user
GPU_WORK_FACTOR = 100
BLOCK_VALUES = 1 << 22

type Recommender = Callable[[np.ndarray], Array]  # from n indices of users to their (n, items) scores


def score_recommendations(
    h: torch.Tensor,
    held: HeldOut,
    predictor: Any = None,
    *,
    metric: str | None = None,
    type: str | None = None,
    classic: bool = True,
    exhaustive: bool = False,
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = False,
) -> Score:
    """Return the mean recall and NDCG at 20 of the `LinkPredictor` `predictor`, or else of the (N, D) embeddings `h`.

    Users are the nodes of the source type of the relation in `held`, or of `type`, that have a held-out edge.
    Items are the nodes of its other type. Within one type, every node is both. Unless `exhaustive`, the
    predictor and the other recommenders get smaller samples of the users. The expensive ones require `classic`.
    """
    user_rows, item_rows, user_noun = _find_users_and_items(held, type)
    if held.train_edges is None:
        raise InputError("Recommendations need the training edges. Restore the run's source, or embed again.")
    pairs = np.hstack([held.edges.numpy(), held.edges.numpy()[::-1]])
    pairs = pairs[:, (pairs[0] >= user_rows.start) & (pairs[0] < user_rows.stop)]
    expected = np.unique(pairs[0] * held.num_nodes + pairs[1])
    all_users, edge_counts = np.unique(expected // held.num_nodes, return_counts=True)
    metric = resolve_metric(metric, (f"recall@{TOP_K}", f"ndcg@{TOP_K}"), "recommendations")
    k, backend = min(TOP_K, len(item_rows)), select_backend(device)
    work_per_user = (20 * len(item_rows) + len(held.train_edges.indices) / 2) / (
        GPU_WORK_FACTOR if backend.use_float16 else 1
    )
    gains = 1 / np.log2(np.arange(TOP_K) + 2)

    def sample_users(users: np.ndarray, max_work: float, min_count: int) -> np.ndarray:
        return users[sample_indices(len(users), max(int(max_work / work_per_user), min_count), seed).numpy()]

    def score_results(name: str, users: np.ndarray, results: Iterable[exact.SearchResult]) -> Score:
        recalls, ndcgs = [], []
        options: dict[str, Any] = {
            "desc": name,
            "total": len(users),
            "unit": " users",
            "delay": 2,
            "leave": False,
        }
        with create_progress_bar(enabled=progress, **options) as bar:
            for rows, items, scores in results:
                keys = rows[:, None] * held.num_nodes + items
                hits = (expected.take(expected.searchsorted(keys), mode="clip") == keys) & (scores > -np.inf)
                scored = np.isin(rows, users)
                hits, counts = hits[scored], edge_counts[all_users.searchsorted(rows[scored])]
                recalls.append(hits.sum(1) / counts)
                ndcgs.append(hits @ gains[:k] / gains.cumsum()[np.minimum(counts, TOP_K) - 1])
                bar.update(len(hits))
        recall, ndcg = (float(np.concatenate(values).mean()) for values in (recalls, ndcgs))
        sampled = "sampled " * (len(users) < len(all_users))
        split = f"{held.describe(held.edges.shape[1])}, for {len(users):,} {sampled}{user_noun}"
        return build_score(
            "recommend", metric, split, name, {f"recall@{TOP_K}": recall, f"ndcg@{TOP_K}": ndcg}
        )

    seen = add_edges(held.train_edges, held.valid.edges.numpy()) if held.valid else held.train_edges
    search_filter = exact.SearchFilter(item_rows, not held.is_bipartite, seen)
    queries = users = sample_users(all_users, MAX_WORK, MIN_USERS)
    if predictor and not exhaustive:
        queries = users = sample_users(users, MAX_PREDICTOR_WORK, MIN_PREDICTOR_USERS)
    if user_rows == item_rows and len(users) > 0.6 * len(user_rows):  # the symmetric search costs about half
        queries = np.arange(user_rows.start, user_rows.stop)
    results = exact.search(h.to_dense().numpy(), queries, k, search_filter, backend=backend)
    score = score_results("cosine" if search_filter.cosine else "inner product", users, results)
    scores = {}
    if predictor:
        scores[EMBEDDINGS], score = (
            score,
            score_results(PREDICTOR, users, predictor.search(users, k, search_filter, symmetric=True)),
        )
    if held.valid:
        options: dict[str, Any] = {
            "metric": metric,
            "type": type,
            "device": device,
            "seed": seed,
            "progress": progress,
            "exhaustive": exhaustive,
        }
        score = replace(
            score, valid=score_recommendations(h, held.valid, predictor, classic=False, **options).test
        )
    interactions = held.train_edges.get_submatrix(
        *(np.arange(rows.start, rows.stop) for rows in (user_rows, item_rows))
    )
    users = users if exhaustive else sample_users(users, MAX_BASELINE_WORK, MIN_USERS)
    rank = partial(_rank_items, users, user_rows, k, search_filter, backend)
    recommenders = _build_recommenders(
        interactions.astype(np.float32), held.is_bipartite, classic, backend, seed
    )
    scores |= {
        name: max(
            (score_results(variant, users, rank(recommender)) for variant, recommender in variants.items()),
            key=lambda result: result.test,
        )
        for name, variants in recommenders.items()
    }
    return replace(score, baselines=scores)


def _rank_items(
    users: np.ndarray,
    user_rows: range,
    k: int,
    search_filter: exact.SearchFilter,
    backend: Backend,
    recommender: Recommender,
) -> Iterator[exact.SearchResult]:
    """Yield the top `k` items of `recommender` for `users`, as `exact.search` does for embeddings."""
    items = search_filter.among
    values = max(BLOCK_VALUES, backend.memory_bytes // 512)
    size = 8 * max(
        values // max(len(user_rows), len(items)) // 8, 1
    )  # the sparse product is fastest on eights
    for rows in (users[span] for span in iter_slices(len(users), size)):
        scores = backend.asarray(recommender(rows - user_rows.start))
        exact.mask_excluded(scores, items, search_filter.find_excluded(rows), backend)
        top = TopK(backend.asarray(np.ones(len(rows), bool)), k, backend)
        for tile in split_range(range(len(items)), len(items), backend.group_size):
            top.add(top.find_candidates(scores[:, tile.start : tile.stop]), items.start + tile.start)
        yield exact.SearchResult(rows, *top.to_numpy())


def _find_users_and_items(held: HeldOut, user_type: str | None) -> tuple[range, range, str]:
    """Return the rows of the users and of the items, and the noun for the users."""
    schema = held.schema or Schema.create_homogeneous(held.num_nodes)
    if held.relation is None:
        if held.is_bipartite:
            raise InputError(
                "The graph is bipartite and has no node types, so its users are unknown. "
                f"Embed it again with {Option('types', 'user,item')}."
            )
        rows = schema.get_row_range(user_type)
        return rows, rows, "nodes"
    name, *types = held.relation
    if user_type not in (None, *types):
        raise InputError(
            f"{Option('type')} must be {types[0]!r} or {types[1]!r}, the endpoints of the held-out relation "
            f"{name!r}, got {user_type!r}."
        )
    types = types if user_type in (None, types[0]) else types[::-1]
    users, items = map(schema.get_row_range, types)
    return users, items, f"{types[0]} nodes"


def _build_recommenders(
    interactions: Any, is_bipartite: bool, classic: bool, backend: Backend, seed: int
) -> dict[str, dict[str, Recommender]]:
    """Return the variants of each recommender, for the (users, items) CSR matrix `interactions`."""
    device = torch.device(backend.device)
    degrees = interactions.sum(0)
    popularity = torch.from_numpy(degrees).to(device)

    def score_by_adamic_adar(users: np.ndarray) -> np.ndarray:
        weights = scipy.sparse.diags_array(1 / np.log(degrees.clip(min=2)))
        return (interactions[users] @ weights @ interactions).toarray()

    # Popularity ranks as the degree product does. A user and an item have no common neighbor.
    recommenders: dict[str, dict[str, Recommender]] = {
        "popularity": {"edge counts": lambda users: popularity.repeat(len(users), 1)},
        **({} if is_bipartite else {"Adamic-Adar": {"common neighbors": score_by_adamic_adar}}),
    }
    if not classic:
        return recommenders
    user_scales, item_scales = (
        scipy.sparse.diags_array(interactions.sum(axis).clip(min=1) ** -0.5) for axis in (1, 0)
    )
    normalized = SparseMatrix.from_tensor(from_scipy(user_scales @ interactions @ item_scales)).to(device)
    max_rank = min(SVD_RANKS[-1], *interactions.shape)
    user_factors, item_factors = map(backend.asarray, _factorize(interactions, max_rank, seed))

    def score_by_svd(rank: int, users: np.ndarray) -> Array:
        return user_factors[users, :rank] @ item_factors[:, :rank].T

    def score_by_shared_users(users: np.ndarray) -> torch.Tensor:
        histories = SparseMatrix.from_tensor(from_scipy(interactions[users])).to(device).to_dense()
        return (normalized.T @ (normalized @ histories.T.contiguous())).T

    return recommenders | {
        "truncated SVD": {
            f"{min(rank, max_rank)} components": partial(score_by_svd, rank) for rank in SVD_RANKS
        },
        "item to item": {"shared users": score_by_shared_users},
    }


def _factorize(interactions: Any, rank: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return U·S and V of a randomized SVD of the CSR matrix `interactions`, with at least `rank` columns.

    scikit-learn's takes twice as long, since SciPy's sparse products use one thread.
    """
    matrix, generator = (
        SparseMatrix.from_tensor(from_scipy(interactions)),
        torch.Generator().manual_seed(seed),
    )
    basis = torch.randn(interactions.shape[1], rank + 8, generator=generator)
    for _ in range(SVD_ITERATIONS):
        basis = torch.linalg.qr(matrix.T @ (matrix @ basis)).Q.contiguous()
    projected = matrix @ basis
    rotation = torch.linalg.eigh((projected.T @ projected).double()).eigenvectors.flip(1).float()
    return projected @ rotation, basis @ rotation
