"""`evaluate`: score embeddings on a task."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas
import torch

from dgl_infomax.config import Settings
from dgl_infomax.data.dataset import Dataset, Split
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.errors import InputError, Option
from dgl_infomax.evaluation.labels import Labels, as_labels
from dgl_infomax.evaluation.links import evaluate_links
from dgl_infomax.evaluation.probes import Probe
from dgl_infomax.evaluation.recommendation import score_recommendations
from dgl_infomax.evaluation.rows import as_embedding_matrix
from dgl_infomax.evaluation.score import Score, build_score, merge_scores, resolve_metric
from dgl_infomax.evaluation.validation import align_inputs, resolve_split
from dgl_infomax.utils.device import resolve_device
from dgl_infomax.utils.tensors import as_scipy

TASKS = ("classify", "regress", "cluster", "link", "recommend")
EDGE_TASKS = ("link", "recommend")
PROBE_TASKS = (None, "classify", "regress")
MAX_CLUSTERS = 1_000  # the time of k-means++ grows with the square of their number


def evaluate(
    h: Any,
    data: Any,
    *,
    task: str | None = None,
    metric: str | None = None,
    probe: str = "default",
    split: Split | str | None = None,
    type: str | None = None,
    predictor: Any = None,
    exhaustive: bool = False,
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = True,
) -> Score:
    """Score embeddings against labels or held-out edges.

    A DataFrame or Series is matched by its index to the ids of the `Dataset`, or else to the index of `h`.

    Args:
        h: (N, D) embeddings, which may be sparse or memory-mapped. For edges, also a fitted `LinkPredictor`.
        data: A `Dataset` or N labels. For "link" and "recommend", the `HeldOut` edges from `hold_out`,
            or a `Dataset` that has some.
        task: One of `TASKS`. By default, "regress" for continuous labels, "classify" for others, and "link" for edges.
        metric: The metric of `Score.test`, which also selects the probe's C. By default it is the dataset's, or
            "roc-auc" if one class has over 80% of the labels.
        probe: "default", or a paper's protocol: "dgi" or "sugrl".
        split: A `Split`, or the training, validation and test percentages to sample. By default it is the
            dataset's, or else "10/10/80".
        type: The only node type whose labels are scored, or the type that receives recommendations.
        predictor: A fitted `LinkPredictor` to score beside `h`, if `h` is not its embeddings.
        exhaustive: For "recommend", score the classic recommenders on all scored users instead of a sample.
        device: Where the classifier and the recommendations are computed.
        seed: For sampled splits and random initialization.
        progress: Whether to report progress on stderr.

    Returns:
        The `Score`. If several node types have labels, each is fitted and scored separately, in `by_type`.
    """
    if task not in (None, *TASKS):
        raise InputError(f"{Option('task')} must be one of {', '.join(TASKS)}, got {task!r}.")
    if hasattr(h, "score_rows"):
        predictor, h = h, h.embeddings
    if isinstance(data, Dataset) and data.held_out and task in (None, *EDGE_TASKS):
        data = data.held_out
    h, data, split, ids = align_inputs(h, data, split)
    task = task or ("link" if isinstance(data, HeldOut) else None)
    if task in PROBE_TASKS:
        return score_probes(
            fit_probes(h, data, ids, task, metric, probe, split, type, device, seed, progress)
        )
    if probe != "default" or split is not None:
        raise InputError(
            f"{Option('probe')} and {Option('split')} apply only to classification and regression. "
            f"Omit them for the {task} task."
        )
    Settings(device=str(device), seed=seed)  # validates both
    h = as_embedding_matrix(h)
    if task == "cluster":
        metric = resolve_metric(metric, ("nmi", "ari"), "clusters")
        labels = _split_labels_by_type(h, data, ids, task, type)
        scores = _map_types(lambda part: _score_clusters(h, part, metric, seed, progress), labels)
        return merge_scores(scores, [int(part.get_labeled_mask().sum()) for part in labels.values()])
    if not isinstance(data, HeldOut):
        raise InputError(
            f"The {task} task needs edges that training never saw. Call "
            "`reduced, held = dgl_infomax.hold_out(data, 0.1)`, embed `reduced`, and evaluate against `held`."
        )
    if len(h) != data.num_nodes:
        raise InputError(f"Expected embeddings of all {data.num_nodes:,} nodes, got {len(h):,} rows.")
    if task == "link":
        return evaluate_links(h, data, metric, seed, predictor)
    return score_recommendations(
        h,
        data,
        predictor,
        metric=metric,
        type=type,
        exhaustive=exhaustive,
        device=device,
        seed=seed,
        progress=progress,
    )


def fit_probes(
    h: Any,
    data: Any,
    ids: pandas.Index | None,
    task: str | None,
    metric: str | None,
    probe: str,
    split: Split | str | None,
    type: str | None,
    device: str | torch.device,
    seed: int,
    progress: bool,
) -> dict[str, Probe]:
    """Fit one probe per labeled node type, or one under the key "". The arguments come from `align_inputs`."""
    if task not in PROBE_TASKS:
        raise InputError(f"Only the tasks classify and regress make predictions, got {task!r}.")
    Settings(device=str(device), seed=seed)  # validates both
    h, resolved_device = as_embedding_matrix(h), resolve_device(str(device))

    def fit_probe(labels: Labels) -> Probe:
        if labels.continuous and probe != "default":
            raise InputError(
                f"The probe {probe} is a classifier, but the labels are continuous. Omit {Option('probe')}."
            )
        return Probe(
            h, labels, resolve_split(split, labels, seed), probe, resolved_device, seed, progress, metric
        )

    return _map_types(fit_probe, _split_labels_by_type(h, data, ids, task, type))


def score_probes(probes: dict[str, Probe]) -> Score:
    return merge_scores(_map_types(Probe.score, probes), [len(probe.split.test) for probe in probes.values()])


def _map_types[T, R](function: Callable[[T], R], by_type: dict[str, T]) -> dict[str, R]:
    """Apply `function` to each value of `by_type`. If there are several types, an error names its type."""
    results = {}
    for name, value in by_type.items():
        try:
            results[name] = function(value)
        except InputError as error:
            if len(by_type) == 1:
                raise
            raise InputError(
                f"Node type {name!r}: {error.text} {Option('type')} selects one type."
            ) from error
    return results


def _split_labels_by_type(
    h: torch.Tensor, data: Any, ids: pandas.Index | None, task: str | None, node_type: str | None
) -> dict[str, Labels]:
    """Return the labels of `node_type` or of each labeled type, or all labels under the key ""."""
    labels = as_labels(data, None if isinstance(data, Dataset | Labels) else task)
    if len(h) != len(labels.values):
        raise InputError(
            f"The embeddings have {len(h):,} rows and the labels {len(labels.values):,}; expected equal counts."
        )
    if labels.node_types is None and ids is not None and list(ids.names) == ["type", "id"]:
        labels = replace(labels, node_types=pandas.Categorical(ids.get_level_values("type").astype(str)))
    names = [node_type] if node_type else labels.list_labeled_types() or [""]
    by_type = {name: labels.select_type(name) for name in names}
    if not by_type[names[0]].get_labeled_mask().any():
        raise InputError("None of these nodes has a label. Pass labels for some of them.")
    return _map_types(lambda part: as_labels(part, task), by_type)


def _score_clusters(h: torch.Tensor, labels: Labels, metric: str, seed: int, progress: bool) -> Score:
    """Cluster the labeled rows of `h` as `cluster` does, with one cluster per class."""
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    from dgl_infomax.clustering.kmeans import cluster_rows

    if labels.multilabel:
        raise InputError(
            f"Clustering needs one class per node, got several. Use {Option('task', 'classify')}."
        )
    rows = labels.get_labeled_mask().nonzero()[:, 0]
    targets, count = labels.values[rows].numpy(), len(labels.values[rows].unique())
    if not 2 <= count <= MAX_CLUSTERS:
        raise InputError(
            f"Clustering needs 2 to {MAX_CLUSTERS:,} classes, and these labels have {count:,}. "
            "Check the label column, or merge the rarest classes."
        )
    clusters = cluster_rows(
        as_scipy(h) if h.is_sparse_csr else h.numpy(), rows.numpy(), count, seed, progress
    )
    functions = {"nmi": normalized_mutual_info_score, "ari": adjusted_rand_score}
    values = {name: float(function(targets, clusters)) for name, function in functions.items()}
    return build_score("cluster", metric, "all labeled nodes", "k-means", values)
