"""Link prediction: how well the predictor, the embeddings and two heuristics rank held-out edges above non-edges."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.evaluation.metrics import RANKING_METRICS, compute_ranking_metric
from dgl_infomax.evaluation.rows import gather_rows, get_chunk_size, sample_indices
from dgl_infomax.evaluation.score import EMBEDDINGS, PREDICTOR, Score, build_score, resolve_metric
from dgl_infomax.link_prediction.heuristics import score_adamic_adar, score_degree_product
from dgl_infomax.transforms.link_split import TIME_SPLIT

MAX_PAIRS = (
    250_000  # of a random split's edges and non-edges; the sampling error of ROC-AUC is then under 0.1 points
)

type PairScorer = Callable[[Tensor, Tensor], Any]  # from (P, 1) sources and (P, K) targets to (P, K) scores


def evaluate_links(h: Tensor, held: HeldOut, metric: str | None, seed: int, predictor: Any = None) -> Score:
    """Score the `LinkPredictor` `predictor`, or else the (N, D) embeddings `h`, on `held`.

    `metric` is a ranking metric, "mrr", or "hits@K" for any K. The other scorers are in `Score.baselines`.
    """
    metric = metric or held.metric
    hits = str(metric).lower() if re.fullmatch(r"hits@[1-9]\d*", str(metric).lower()) else "hits@K"
    pooled_metrics = RANKING_METRICS if held.negative_targets is None else ()
    metric = resolve_metric(metric, (*pooled_metrics, "mrr", hits), "links")
    max_pairs = None if held.name else MAX_PAIRS

    def sample_pairs(pairs: Tensor) -> Tensor:
        return (pairs[:, sample_indices(pairs.shape[1], max_pairs, seed)] if max_pairs else pairs)[..., None]

    def measure(scorer: PairScorer, part: HeldOut) -> dict[str, float]:
        edges = part.edges[..., None] if part.negative_targets is not None else sample_pairs(part.edges)
        positive = torch.as_tensor(scorer(*edges))
        if part.negative_targets is None:
            negative = torch.as_tensor(scorer(*sample_pairs(part.non_edges))).T
        else:
            negative = torch.as_tensor(scorer(edges[0], part.negative_targets))
        return _compute_metrics(positive, negative, metric, pooled_metrics)

    edge_count, non_edge_count = (sample_pairs(pairs).shape[1] for pairs in (held.edges, held.non_edges))
    negatives = f"{non_edge_count:,} non-edges"
    if held.negative_targets is not None:
        edge_count, negatives = held.edges.shape[1], f"{held.negative_targets.shape[1]:,} negatives each"
    split = f"{held.describe(edge_count)}, {negatives}"

    def score(name: str, scorer: PairScorer) -> Score:
        valid = measure(scorer, held.valid)[metric] if held.valid else None
        return build_score("link", metric, split, name, measure(scorer, held), valid)

    similarity = "inner product" if held.is_bipartite else "cosine"
    scores = {EMBEDDINGS: score(similarity, partial(_compute_similarities, h, not held.is_bipartite))}
    if held.train_edges is not None:
        scores["Adamic-Adar"] = score("common neighbors", partial(score_adamic_adar, held.train_edges))
        scores["degree product"] = score("degrees", partial(score_degree_product, held.train_edges))
    if not predictor:
        return replace(scores.pop(EMBEDDINGS), baselines=scores)
    is_unordered = held.name in ("", TIME_SPLIT)  # `hold_out` removes pairs in both directions
    return replace(score(PREDICTOR, partial(predictor.score_rows, symmetric=is_unordered)), baselines=scores)


def _compute_similarities(h: Tensor, normalize: bool, sources: Tensor, targets: Tensor) -> Tensor:
    """Return the (P, K) inner products of the rows `sources` (P, 1) and `targets` (P, K) of `h`."""
    size, similarities = max(get_chunk_size(h) // targets.shape[1], 1), []
    for chunk in zip(sources.split(size), targets.split(size), strict=True):
        first, second = (
            gather_rows(h, rows.flatten(), normalize=normalize)
            for rows in (torch.broadcast_tensors(*chunk) if h.is_sparse_csr else chunk)
        )
        product = first * second if h.is_sparse_csr else first[:, None] * second.view(*chunk[1].shape, -1)
        similarities.append((product @ torch.ones(h.shape[1])).view(chunk[1].shape))
    return torch.cat(similarities)


def _compute_metrics(
    positive: Tensor, negative: Tensor, metric: str, pooled_metrics: Collection[str]
) -> dict[str, float]:
    """Compare the (P, 1) scores `positive` with `negative`, which is (1, M) if shared and otherwise (P, M)."""
    values, count = {}, negative.shape[1]
    if pooled_metrics:
        scores = torch.cat([positive.flatten(), negative.flatten()])[:, None, None]
        is_edge = torch.arange(len(scores))[:, None] < len(positive)
        values = {name: float(compute_ranking_metric(name, scores, is_edge)) for name in pooled_metrics}
    # Each edge's rank among the negatives, as OGB defines it: ties count as misses for hits, and half for MRR.
    negative.numpy().sort()
    worst, best = (
        1 + count - torch.searchsorted(negative.contiguous(), positive.reshape(len(negative), -1), side=side)
        for side in ("left", "right")
    )
    if metric == "mrr":
        values[metric] = float((2 / (worst + best).double()).mean())
    elif metric not in values:
        ranks = worst if pooled_metrics else (worst + best) / 2  # OGB averages ties for per-edge negatives
        values[metric] = float((ranks <= min(int(metric.removeprefix("hits@")), count + 1)).double().mean())
    return values
