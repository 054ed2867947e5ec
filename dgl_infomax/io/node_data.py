"""Assemble the nodes of one type: their row order, labels and features."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from dgl_infomax.data.dataset import FEATURELESS, Dataset, Split, has_label
from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.data.splits import create_split, sample_split
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.features import (
    RawMatrix,
    encode_features,
    merge_tables,
    read_features,
    validate_feature_kind,
)
from dgl_infomax.io.ids import argsort_ids, create_row_ids, find_unknown_ids
from dgl_infomax.io.json_features import FeatureLists
from dgl_infomax.io.labels import ParsedLabels, find_label_columns, parse_label_table, read_labels
from dgl_infomax.io.node_table import NodeTable
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.selections import SPLIT_INDICES
from dgl_infomax.io.tables import find_name_index
from dgl_infomax.preprocessing.column_encoder import Preprocessing
from dgl_infomax.preprocessing.leakage import find_leaking_columns
from dgl_infomax.preprocessing.names import normalize_column_name, split_names
from dgl_infomax.preprocessing.parsing import cast_to_text

log = logging.getLogger(__name__)

type Features = list[NodeTable | RawMatrix]

_CONVENTIONAL_LABEL_NAMES = ("label", "labels", "class", "target", "ml_target")


def read_all_features(ids: pa.Array, options: FileOptions) -> Features:
    """Read each of `options.features`. `ids` are the ids that occur in the edges."""
    features = [read_features(source, ids, options) for source in options.features]
    if len(features) > 1 and any(isinstance(source, RawMatrix | FeatureLists) for source in features):
        raise InputError(
            f"Only tables can be joined. Set {Option('features')} to one array or JSON file, or to tables."
        )
    return features


def order_nodes(ids: pa.Array, features: Features) -> tuple[pa.Array, np.ndarray]:
    """Return all node ids in their final order, and the row of each of `ids`. `features` may add nodes."""
    if features and isinstance(features[0], RawMatrix):
        node_ids = create_row_ids(features[0].values.shape[0], ids, features[0].name)
        return node_ids, match_ids(ids, node_ids)
    table_ids = [table.ids for table in features if isinstance(table, NodeTable)]
    encoded = pa.concat_arrays([ids, *table_ids]).dictionary_encode()
    order = argsort_ids(encoded.dictionary)
    rows = np.empty(len(order), np.int64)
    rows[order] = np.arange(len(order))
    return encoded.dictionary.take(order), rows[encoded.indices[: len(ids)]]


def validate_feature_rows(graph_name: str, node_ids: pa.Array, features: Features) -> None:
    """Raise `InputError` if `features` has rows for other nodes than `node_ids`."""
    for source in features:
        if isinstance(source, RawMatrix) and source.values.shape[0] != len(node_ids):
            raise InputError(
                f"{source.name} has {source.values.shape[0]:,} rows, but {graph_name} has {len(node_ids):,} "
                "nodes. Pass one row per node."
            )
        if isinstance(source, NodeTable) and len(unknown_ids := find_unknown_ids(source.ids, node_ids)):
            raise InputError(
                f"{source.name} has rows for {format_items(unknown_ids)}, which are not nodes of {graph_name}. "
                "Delete those rows."
            )


def attach_node_data(
    data: Dataset,
    node_ids: pa.Array,
    features: Features,
    options: FileOptions,
    fitted: Preprocessing | None,
    directory: Path,
) -> Dataset:
    """Return `data` with labels, a split and encoded `features`, which have no columns if none is usable.

    `node_ids` are the ids of its rows as strings. See `encode_features` for `fitted` and `directory`.
    """
    tables = [table for table in features if type(table) is NodeTable]
    trained_columns = {rule["column"] for rule in (fitted or {}).get("columns", ())}
    labels, label_names = _find_labels(tables, node_ids, options, trained_columns)
    if labels:
        data = replace(data, labels=labels[0], class_names=labels[1], split=None, metric="accuracy")
    elif options.label_column and data.labels is None:
        raise InputError(
            f"{Option('label_column')} requires a table. Pass one with {Option('labels')} or {Option('features')}."
        )
    excluded = dict.fromkeys(label_names, "the label")
    if options.ignore_columns:
        if not tables:
            raise InputError(
                f"{Option('ignore_columns')} requires a table of features. Pass {Option('features')}."
            )
        union = replace(tables[0], columns={name: c for table in tables for name, c in table.columns.items()})
        excluded |= dict.fromkeys(union.find_columns(options.ignore_columns, "ignore_columns"), "as asked")
    owners = {name: table for table in tables for name in table.value_columns if name not in excluded}
    masks = {name: table for name, table in owners.items() if _parse_mask_name(name) is not None}
    excluded |= dict.fromkeys(sorted(masks.keys() - trained_columns), "a split mask")
    excluded |= {table.id_column: "the id" for table in tables[:1] if table.id_column}
    if data.labels is not None:
        split = data.split or _build_split(masks, node_ids, data.labels, options) or sample_split(data.labels)
        metric = "r2" if data.labels.is_floating_point() else data.metric
        data = replace(data, split=split, metric="micro-f1" if data.labels.ndim == 2 else metric)

    values: torch.Tensor | None = None
    preprocessing: Preprocessing = {}
    # A model that was trained without features ignores those in the graph's own file.
    if features and (options.features or fitted != FEATURELESS):
        aligned = [table.align_rows(node_ids, excluded) for table in features if isinstance(table, NodeTable)]
        source = merge_tables(aligned) if aligned else features[0]
        values, preprocessing = encode_features(source, excluded, fitted, options, directory)
        # A matrix that comes with its own labels is a published dataset, which is used unchanged.
        labels_to_check = data.labels if labels or tables else None
        if leaks := find_leaking_columns(values, preprocessing, labels_to_check):
            names = format_items(leaks, limit=12)
            if not tables:
                raise InputError(f"{source.name}: {names} repeats the labels. Remove that column.")
            log.warning("%s: %s determines the labels, so it is not a feature", source.name, names)
            excluded |= dict.fromkeys(leaks, "it repeats the labels")
            values, preprocessing = encode_features(source, excluded, fitted, options, directory)
    for note in preprocessing.get("notes", ()):
        log.info("%s%s", "as in training, " if fitted else "", note)
    if values is None:
        validate_feature_kind(fitted, FEATURELESS["kind"])
        if preprocessing:
            log.info("%s: no column is usable as a feature", features[0].name)
        values, preprocessing = torch.empty(len(node_ids), 0), dict(FEATURELESS)
    return replace(data, features=values, preprocessing=preprocessing)


def _find_labels(
    tables: list[NodeTable], node_ids: pa.Array, options: FileOptions, trained_columns: Collection[str]
) -> tuple[ParsedLabels | None, list[str]]:
    """Return the labels if there are any, and the columns of the feature `tables` that hold labels.

    `trained_columns` are features of a trained model, and are never inferred to be labels.
    """
    label_file = str(options.labels) if isinstance(options.labels, Path) else None
    table = next((table for table in tables if table.name == label_file), None)
    if tables and options.label_column and options.labels is None:
        first_name = split_names(options.label_column)[0]
        table = max(tables, key=lambda table: find_name_index(table.value_columns, first_name) is not None)
    if table:
        names = find_label_columns(table, options)
        return parse_label_table(table, names, node_ids, options), names
    # These columns are excluded even without labels, which may be supplied after training.
    conventional = {
        name: table
        for table in tables
        for name in _find_conventional_label_columns(table, options)
        if name not in trained_columns
    }
    if options.labels is not None:
        labels, names = read_labels(options.labels, node_ids, options)
        keys = set(map(normalize_column_name, names))
        same_named = [name for t in tables for name in t.value_columns if normalize_column_name(name) in keys]
        return labels, [*conventional, *same_named]
    for name, table in conventional.items() if len(conventional) == 1 else ():
        # Gephi's Label is a caption, which differs for most nodes.
        if 1 < len(cast_to_text(table.columns[name]).unique()) <= len(node_ids) / 2:
            return parse_label_table(table, [name], node_ids, options), [name]
    return None, list(conventional)


def _find_conventional_label_columns(table: NodeTable, options: FileOptions) -> list[str]:
    names = table.value_columns
    if table.has_header:
        return [name for name in names if name.lower() in _CONVENTIONAL_LABEL_NAMES]
    # The LINQS format: id, numbers, class name.
    first_text_column = next((name for name in names if table.parse_numbers(name, options)[1].any()), None)
    return names[-1:] if len(names) > 1 and first_text_column == names[-1] else []


def _parse_mask_name(name: str) -> int | None:
    """Return 0, 1 or 2 if `name` is DGL's and PyG's name of a training, validation or test mask."""
    match = re.fullmatch(r"(\w+) mask", normalize_column_name(name))
    return SPLIT_INDICES.get(match[1]) if match else None


def _build_split(
    masks: dict[str, NodeTable], node_ids: pa.Array, labels: torch.Tensor, options: FileOptions
) -> Split | None:
    """Return the labeled nodes of the columns `masks`, if they are disjoint and include training and test nodes."""
    if not masks:
        return None
    is_member = np.zeros((3, len(node_ids)), bool)
    for name, table in masks.items():
        is_set = table.parse_numbers(name, options)[0] == 1
        is_member[_parse_mask_name(name), match_ids(table.ids, node_ids)[is_set]] = True
    is_member &= has_label(labels).numpy()
    if is_member[0].any() and is_member[2].any() and is_member.sum(axis=0).max() == 1:
        return create_split("the table's masks", *map(np.flatnonzero, is_member))
    log.warning("The split is random, because %s overlap or lack a part", format_items(masks))
    return None
