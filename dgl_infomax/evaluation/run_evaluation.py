"""Evaluation of a run directory. The readers and the models are imported only by the options that need them."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from dgl_infomax.data.dataset import Split, get_input_features
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.errors import InputError, Message, Option
from dgl_infomax.evaluation.labels import Labels, as_labels, list_node_types, scatter_labels
from dgl_infomax.evaluation.predictions import write_predictions
from dgl_infomax.evaluation.protocols import PROTOCOLS, find_protocol
from dgl_infomax.evaluation.recommendation import score_recommendations
from dgl_infomax.evaluation.rows import as_embedding_matrix
from dgl_infomax.evaluation.score import Score
from dgl_infomax.evaluation.stored import LABELS, load_labels
from dgl_infomax.evaluation.tasks import EDGE_TASKS, evaluate, fit_probes, score_probes
from dgl_infomax.evaluation.validation import PERCENTAGES
from dgl_infomax.runs.held_out import load_held_out
from dgl_infomax.runs.metrics import record_score
from dgl_infomax.runs.run import HELD_OUT, MODEL, Run
from dgl_infomax.runs.tables import validate_table_path
from dgl_infomax.search.nearest import validate_rank_by
from dgl_infomax.utils.filesystem import PathLike, resolve_user_path

log = logging.getLogger(__name__)


def evaluate_run(
    run: Run | PathLike,
    *,
    task: str | None = None,
    metric: str | None = None,
    probe: str | None = None,
    labels: PathLike | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    split: PathLike | None = None,
    type: str | None = None,
    test_pairs: Any = None,
    test_negatives: Any = None,
    valid_pairs: Any = None,
    valid_negatives: Any = None,
    rank_by: str | None = None,
    baselines: bool = False,
    predictions: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    seed: int = 0,
    progress: bool = True,
    **read_options: Any,
) -> Score:
    """Score a run against its stored labels or held-out edges, or against a file of labels.

    The score is also recorded in the run's `metrics.json`.

    `task`, `metric`, `device`, `seed` and `progress` are as in `evaluate`.

    Args:
        run: A `Run` or its directory.
        probe: As in `evaluate`, or "paper", the protocol of the run's method. That is the default for a run made
            with the paper's preset.
        labels: A file of labels. `label_column`, `id_column` and `read_options` are the keywords of `load` for it.
        split: A file, "official" (the run's), percentages to sample such as "80/10/10", or "random" ("10/90").
        type: As in `evaluate`. It is also the node type of the ids in `labels` and `split`.
        test_pairs: A file or DataFrame of edges to score instead of the run's held-out ones. `read_options` apply.
        test_negatives: Their negative pairs, which all of them share. By default, as many are sampled with `seed`.
        valid_pairs: The validation edges.
        valid_negatives: Their negative pairs.
        rank_by: For "link" and "recommend": "predictor", the default, or "similarity", which fits no predictor.
        baselines: Reload the source and fill `Score.baselines`. The task "recommend" always has baselines, and
            this makes them `exhaustive`.
        predictions: A table to write, with the columns of `predict`.
        overwrite: Whether an existing `predictions` file may be replaced.

    Returns:
        The `Score`.
    """
    run = run if isinstance(run, Run) else Run(run)
    if predictions is not None:
        predictions = validate_table_path(
            predictions, overwrite=overwrite, sources=[run.sources, labels, split]
        )
    data: Labels | HeldOut | None = None
    pair_files = (test_pairs, test_negatives), (valid_pairs, valid_negatives)
    has_pairs = any(table is not None for part in pair_files for table in part)
    if (has_pairs or rank_by) and task not in (None, *EDGE_TASKS):
        raise InputError(f"The {task} task ranks no pairs. Specify {Option('task', 'link')}.")
    has_only_edges = labels is None and (run.path / HELD_OUT).exists() and not (run.path / LABELS).exists()
    if task in EDGE_TASKS or (task is None and (has_pairs or rank_by or has_only_edges)):
        if labels or label_column or id_column or split:
            raise InputError(f"The {task or 'link'} task reads no labels and no split. Omit those options.")
        validate_rank_by(rank_by)
        run.require_all_nodes()
        if has_pairs:
            from dgl_infomax.evaluation.pair_files import read_link_split

            data = read_link_split(run, *pair_files, seed, **read_options)
        else:
            data = _require_held_out(run)
        is_recommendation = data.is_bipartite and data.relation and test_negatives is None
        task, resolved_split = task or ("recommend" if is_recommendation else "link"), None
    else:
        data = load_run_labels(run, labels, label_column, id_column, type, **read_options)
        if data is None:
            raise InputError(
                f"{run.path} has no labels. Specify {Option('labels', 'FILE')}, "
                f"or inspect it without labels: `dgl-infomax neighbors {run.path} ID`."
            )
        resolved_split = _resolve_split_option(run, split, [type] if type else data.list_labeled_types())
        if task == "classify" or (task is None and not data.continuous):
            probe = _resolve_probe(run, data, probe)
    options: dict[str, Any] = {"task": task, "metric": metric, "probe": probe or "default", "type": type}
    options |= {"split": resolved_split, "device": device, "seed": seed, "progress": progress}
    score: Callable[..., Score] = partial(evaluate, data=data, exhaustive=baselines, **options)
    if predictions is None:
        has_edges = isinstance(data, HeldOut) and data.train_edges is not None
        use_predictor = rank_by == "predictor" or (has_edges and rank_by is None)
        result = score(
            run.embeddings, predictor=_load_predictor(run, device, progress) if use_predictor else None
        )
    else:
        probes = fit_probes(run.embeddings, data, None, **options)
        result = score_probes(probes)
        write_predictions(probes, run, predictions, overwrite)
    if baselines and task != "recommend":
        from dgl_infomax.evaluation.baselines import score_baselines

        if isinstance(data, HeldOut):  # the heuristics are scored already
            score = partial(score, data=data.with_graph(None, None, data.schema))
        result = replace(result, baselines=result.baselines | score_baselines(run, score, device, progress))
    files = {"labels": labels, "split": split if isinstance(resolved_split, Split) else None}
    files |= {"test_pairs": test_pairs, "test_negatives": test_negatives}
    files |= {"valid_pairs": valid_pairs, "valid_negatives": valid_negatives}
    keywords = {"label_column": label_column, "id_column": id_column, "type": type, "seed": seed}
    return _record(run, result, files, keywords | read_options)


def _record(run: Run, score: Score, files: dict[str, Any], keywords: dict[str, Any]) -> Score:
    """Add `score` to the metrics of `run`, with the `files` and `keywords` that determined it, and return it."""
    options = {
        name: value if isinstance(value, int) else str(value) for name, value in keywords.items() if value
    }
    for name, file in files.items():
        if file is not None:
            options[name] = (
                str(resolve_user_path(file)) if isinstance(file, str | os.PathLike) else "in memory"
            )
    record_score(run.path, score.as_dict() | {"options": dict(sorted(options.items()))})
    return score


def score_new_run(run: Run, *, device: str, progress: bool) -> list[Score]:
    """Return the scores that `embed` prints: on the labels and on the held-out edges, where `run` has them."""
    scores, held = [], load_held_out(run)
    tasks = [None] * (run.path / LABELS).exists() + ["link"] * bool(held)
    for task in tasks + ["recommend"] * bool(
        held and held.train_edges and held.is_bipartite and held.relation
    ):
        try:
            if task == "recommend" and held:
                h, predictor = as_embedding_matrix(run.embeddings), _load_predictor(run, device, progress)
                score = score_recommendations(
                    h, held, predictor, classic=False, device=device, progress=progress
                )
                scores.append(_record(run, score, {}, {}))
            else:
                scores.append(evaluate_run(run, task=task, device=device, progress=progress))
        except InputError as error:  # the run is complete, and too few labels must not make it a failure
            log.warning(Message(f"not scored: {error.text}"))
    return scores


def _load_predictor(run: Run, device: str, progress: bool) -> Any:
    from dgl_infomax.search.link_scores import load_predictor

    return load_predictor(run, device=device, progress=progress)


def load_run_labels(
    run: Run,
    path: Any = None,
    label_column: str | None = None,
    id_column: str | None = None,
    node_type: str | None = None,
    **read_options: Any,
) -> Labels | None:
    """Return the labels in `path`, or else those that `run` stores, in the order of its rows.

    `read_options` are further fields of `FileOptions`.
    """
    if path is None:
        if label_column or id_column:
            raise InputError(
                f"{Option('label_column')} and {Option('id_column')} require {Option('labels', 'FILE')}."
            )
        return load_labels(run)
    from dgl_infomax.io.ids import as_ids
    from dgl_infomax.io.labels import read_labels
    from dgl_infomax.io.options import FileOptions

    options = FileOptions(labels=path, label_column=label_column, id_column=id_column, **read_options)
    rows = _get_rows_for_file(run, path, node_type)
    (values, class_names), columns = read_labels(
        options.labels, as_ids(run.node_ids[rows], run.path), options
    )
    values = scatter_labels(values, rows, len(run.node_ids))
    labels = as_labels(Labels(values, class_names=class_names, node_types=list_node_types(run.schema)))
    _reject_leaks(run, labels, columns, node_type)
    return labels


def _get_rows_for_file(run: Run, path: Any, node_type: str | None) -> slice:
    """Return the rows of `run` that the ids in `path` refer to."""
    schema = run.graph_schema
    if node_type is None and schema.has_node_types:
        raise InputError(
            f"Each node type has its own ids. Specify the {Option('type')} of {path}: {', '.join(schema.types)}."
        )
    rows = schema.get_row_range(node_type)
    return slice(rows.start, rows.stop)


def _reject_leaks(run: Run, labels: Labels, label_columns: list[str], node_type: str | None) -> None:
    """Raise if the model read `labels` as a feature, since any embeddings would then predict them."""
    from dgl_infomax.models.run_source import reload_dataset
    from dgl_infomax.preprocessing.leakage import list_feature_columns, reject_leaked_labels
    from dgl_infomax.preprocessing.names import normalize_column_name
    from dgl_infomax.training import serialization

    model = serialization.load(run.path / MODEL, "model")  # `load_model` would need a custom encoder's class
    preprocessing = model["preprocessing"]
    if not (columns := list_feature_columns(preprocessing, model["in_features"])):
        return
    if "types" in preprocessing:  # another type's column of the same name is another column
        columns = list_feature_columns(
            preprocessing["types"].get(node_type, {}), preprocessing["widths"].get(node_type, 0)
        )
    feature_names = {normalize_column_name(column.name) for column in columns}
    for name in label_columns:
        if normalize_column_name(name) in feature_names:
            raise InputError(
                f"The column {name!r} was a feature of {run.path}, so the embeddings contain these labels. "
                f"Embed again with {Option('label_column', name)}. If it only shares the name, rename it."
            )
    try:
        data, rows = reload_dataset(run, preprocessing, model.get("read_options"))
    except InputError as error:
        log.warning(Message(f"The labels were compared with the features by column name only. {error.text}"))
        return
    reject_leaked_labels(
        get_input_features(data), preprocessing, labels.values, rows=rows, run_name=str(run.path)
    )


def _require_held_out(run: Run) -> HeldOut:
    if (held := load_held_out(run)) is None:
        raise InputError(
            f"{run.path} was trained on every edge, so a score on its edges would only measure memorization. "
            f"Embed again with {Option('hold_out', 0.1)}, or specify {Option('test_pairs', 'FILE')}."
        )
    if held.train_edges is None:  # a run of format 1 stores no edges
        from dgl_infomax.models.run_source import load_training_edges

        with suppress(InputError):  # its embeddings can be scored without them
            return held.with_graph(load_training_edges(run), None, run.schema)
    return held


def _resolve_split_option(run: Run, split: PathLike | None, labeled_types: list[str]) -> Split | str | None:
    if split is None or split == "official":
        return None
    if isinstance(split, str) and (split == "random" or PERCENTAGES.fullmatch(split)):
        return "10/90" if split == "random" else split
    from dgl_infomax.io.selections import read_split

    rows = _get_rows_for_file(run, split, labeled_types[0] if len(labeled_types) == 1 else None)
    type_split = read_split(resolve_user_path(split), run.node_ids[rows])
    return Split(type_split.name, *(part + rows.start for part in type_split.parts))


def _resolve_probe(run: Run, labels: Labels, probe: str | None) -> str:
    """Return the key of `PROTOCOLS` for `probe`, which may be None or "paper"."""
    method = run.report["method"]
    if probe is None:
        has_paper_probe = run.report.get("preset") == "paper" and find_protocol(method, labels.dataset)
        return method if has_paper_probe else "default"
    if probe == "paper" and method not in PROTOCOLS.keys() - {"default"}:
        raise InputError(
            f"The method of {run.path}, {method}, has no paper's probe. Choose default, dgi or sugrl."
        )
    return method if probe == "paper" else probe
