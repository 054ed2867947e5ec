"""Read a DGL, PyG, NetworkX or SciPy graph as a `Dataset`, with its features, labels, split and ids."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow as pa
import torch

from dgl_infomax.data.attributes import (
    NodeAttributes,
    holds_vectors,
    is_heterogeneous,
    is_name_list,
    stack_rows,
)
from dgl_infomax.data.convert import as_csc_graph, count_nodes, read_relations
from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.frames import is_frame
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.data.hetero import build_hetero_dataset, get_type_preprocessing
from dgl_infomax.data.matrices import as_features
from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.errors import InputError, Message, Option, format_items
from dgl_infomax.io.ids import as_ids
from dgl_infomax.io.labels import ParsedLabels, parse_label_array, parse_label_table
from dgl_infomax.io.node_table import NodeTable
from dgl_infomax.io.object_splits import find_node_splits, read_split
from dgl_infomax.io.options import EDGE_TABLE_OPTIONS, FileOptions
from dgl_infomax.io.reader import read_files
from dgl_infomax.io.table_reader import open_frame
from dgl_infomax.preprocessing.names import split_names
from dgl_infomax.utils.filesystem import create_temporary_directory

log = logging.getLogger(__name__)

NAME = "graph"


def read_object(
    graph: Any,
    options: dict[str, Any],
    directory: Path,
    *,
    directed: bool,
    preprocessing: dict[str, Any] | None,
    read_labels: bool = True,
) -> Dataset:
    """Read `graph`, keeping its node order. Large arrays are memory-mapped from files in `directory`.

    `options` holds fields of `FileOptions`. For a heterogeneous graph, any of them can be a dict by node type.
    """
    if option := next(filter(options.get, (*EDGE_TABLE_OPTIONS, "missing_ends", "types")), None):
        raise InputError(
            f"{Option(option)} applies to a table of edges, not to a {type(graph).__name__}. Omit it."
        )
    options = dict(options)
    weight_name = options.pop("weight_column", None)
    weighted = bool(options.pop("weighted", False) or weight_name)
    edge_options: dict[str, Any] = {"directed": directed, "weighted": weighted, "weight_name": weight_name}
    counts: dict[Any, int]
    if is_heterogeneous(graph):
        counts, relations = count_nodes(graph), read_relations(graph, **edge_options)
        _validate_options_by_type(options, counts)
    else:
        row_count = options["features"].shape[0] if _is_array(options.get("features")) else None
        has_arrays = row_count is not None or _is_array(options.get("labels"))
        csc = as_csc_graph(graph, num_nodes=row_count, check_order=has_arrays, **edge_options)
        counts = {None: csc.num_nodes}

    nodes, split_sources = {}, {}
    for index, (name, count) in enumerate(counts.items()):
        attributes = NodeAttributes(graph, name)
        split_sources[name] = attributes, find_node_splits(attributes)
        type_options = options | {k: v.get(name) for k, v in options.items() if name and isinstance(v, dict)}
        data = _read_nodes(attributes, count, type_options, read_labels)
        fitted = get_type_preprocessing(preprocessing, name) if name else preprocessing
        file_options, scratch = FileOptions(**type_options), directory / str(index)
        nodes[name] = read_files(data, file_options, directed=False, directory=scratch, preprocessing=fitted)
    labeled = {name: data for name, data in nodes.items() if data.labels is not None}
    for name, data in labeled.items():
        nodes[name] = replace(data, split=read_split(*split_sources[name], data, len(labeled)) or data.split)
    if not is_heterogeneous(graph):
        return replace(nodes[None], topology=csc)
    edges = ((index, *chunk) for index, chunk in enumerate(relations.values()))
    return build_hetero_dataset(NAME, nodes, list(relations), edges, directory, directed=directed)


def read_graph_data(
    graph: Any,
    features: Any = None,
    *,
    directed: bool,
    weighted: bool,
    feature_names: list[str] | None = None,
    preprocessing: dict[str, Any] | None = None,
) -> GraphData:
    """Convert the arguments of `fit` or `embed`. `feature_names` and `preprocessing` are a trained model's."""
    if is_heterogeneous(graph):
        if features is None or isinstance(features, dict):
            features = dict(features or {})
            for name in [name for name in count_nodes(graph) if name not in features]:
                features[name] = NodeAttributes(graph, name).get_implicit_feature_names()
        options, features = {"features": features, "weighted": weighted}, None
        with create_temporary_directory() as directory:
            graph = read_object(
                graph, options, directory, directed=directed, preprocessing=preprocessing, read_labels=False
            )
    return as_graph_data(graph, features, directed=directed, weighted=weighted, feature_names=feature_names)


def _validate_options_by_type(options: dict[str, Any], counts: dict[str, int]) -> None:
    for option, value in options.items():
        if isinstance(value, dict) and (unknown := value.keys() - counts.keys()):
            raise InputError(
                f"{Option(option)} has the key {format_items(unknown)}; expected node types: {format_items(counts)}."
            )
        is_shared = not isinstance(value, dict | None) and not (isinstance(value, list) and not value)
        if is_shared and option in ("features", "labels", "label_column"):
            raise InputError(
                f"The graph has the node types {format_items(counts)}. Specify {Option(option)} as a dict by type."
            )


def _is_array(values: Any) -> bool:
    return hasattr(values, "shape") and not is_frame(values)


def _read_nodes(
    attributes: NodeAttributes, count: int, options: dict[str, Any], read_labels: bool
) -> Dataset:
    """Return the `count` nodes of one type, with the features and labels that are arrays in node order.

    Those are removed from `options`. What remains there is tables, which `read_files` matches by id and encodes.
    """
    data = Dataset(attributes.node_type or NAME, node_ids=attributes.get_node_ids(count))
    label_name = next((n for n in attributes.label_names if not _holds_captions(attributes[n])), None)
    if options.get("label_column") in attributes and options.get("labels") is None:
        label_name = options.pop("label_column")
    attributes.excluded_names.add(label_name)
    values = attributes.get(label_name or "") if read_labels and options.get("labels") is None else None
    if _is_array(options.get("labels")):
        values = options.pop("labels")
    features = options.pop("features", None)
    if values is not None:
        name = f"the labels of {data.name}"
        labels, class_names = _parse_labels(values, name, count, FileOptions(**options))
        data = replace(data, labels=labels, class_names=class_names)

    if isinstance(features, str) and features in attributes:
        features = [features]
    elif features is None:
        features = _get_default_feature_names(attributes, split_names(options.pop("ignore_columns", None)))
    if is_name_list(features) and not (features and all(Path(name).is_file() for name in features)):
        features = attributes.select_features(features, numeric=False)
        features = _build_node_table(data.name, features, data.node_ids) if is_frame(features) else features
    if _is_array(features):
        return replace(data, features=as_features(features, count))
    options["features"] = features
    return data


def _holds_captions(values: Any) -> bool:
    """Return whether most of `values` are distinct strings, as in the attribute `label` of Gephi and GML graphs."""
    return isinstance(values, list) and 2 * len({v for v in values if isinstance(v, str)}) > len(values)


def _get_default_feature_names(attributes: NodeAttributes, ignored: list[str]) -> list[str]:
    """Return the conventional feature attribute, or else all candidates, other than `ignored`."""
    if attributes.node_type is None:  # in a heterogeneous graph, one list may serve all types
        attributes.validate_names(ignored)
    attributes.excluded_names.update(ignored)
    names = attributes.candidate_names
    if not (name := attributes.find_feature_name()):
        return names
    if len(names) > 1:
        hint = f"To use others of {format_items(names)}, list them in {Option('features')}."
        log.info(Message(f"{attributes.node_type or NAME}: the features are {name!r}. {hint}"))
    return [name]


def _build_node_table(name: str, frame: pandas.DataFrame, node_ids: np.ndarray) -> NodeTable:
    chunks = zip(*open_frame(frame).iter_batches(0), strict=True)
    arrays = [pa.chunked_array(column).combine_chunks() for column in chunks][-frame.shape[1] :]
    return NodeTable(name, as_ids(node_ids, name), dict(zip(frame, arrays, strict=True)))


def _parse_labels(values: Any, name: str, count: int, options: FileOptions) -> ParsedLabels:
    rows = np.arange(count)
    if isinstance(values, list) and not holds_vectors(values):
        table = _build_node_table(name, pandas.DataFrame({"label": values}), rows)
        return parse_label_table(table, ["label"], as_ids(rows, name), options)
    values = stack_rows(values, name) if isinstance(values, list) else values
    if values.shape[0] != count:
        raise InputError(
            f"Expected one row per node in {name}, got {values.shape[0]:,} rows for {count:,} nodes."
        )
    array = values.numpy(force=True) if isinstance(values, torch.Tensor) else values
    return parse_label_array(name, array, as_ids(rows, name), options)
