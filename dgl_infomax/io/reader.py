"""Build a `Dataset` from a user's files. A homogeneous graph is the case of one node type and one relation."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.external_sort import build_csc_graph
from dgl_infomax.data.hetero import build_hetero_dataset, get_type_preprocessing
from dgl_infomax.data.schema import Relation
from dgl_infomax.datasets import npz
from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.edge_attributes import aggregate_attributes, append_aggregates
from dgl_infomax.io.edge_list import EdgeSource
from dgl_infomax.io.edge_sources import read_edge_sources, reject_table_options
from dgl_infomax.io.features import Preprocessing, RawMatrix
from dgl_infomax.io.graph_spec import GraphSpec, build_graph_spec
from dgl_infomax.io.ids import as_ids, as_node_ids
from dgl_infomax.io.node_data import attach_node_data, order_nodes, read_all_features, validate_feature_rows
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.read_options import ReadOptions, merge_table_options
from dgl_infomax.io.selections import read_split
from dgl_infomax.io.tables import get_format_suffix
from dgl_infomax.preprocessing.names import merge_names
from dgl_infomax.utils.filesystem import create_scratch_directory, wrap_write_errors
from dgl_infomax.utils.read_errors import ReadContext

log = logging.getLogger(__name__)

type RowsByType = dict[str, np.ndarray]  # for each node type, the row of each id of one edge source


def read_files(
    source: Any,
    options: FileOptions,
    *,
    directed: bool,
    directory: Path,
    preprocessing: Preprocessing | None = None,
    progress: bool = False,
    defaults: ReadOptions | None = None,
) -> Dataset:
    """Read a graph with its features and labels. A graph without features gets a matrix with no columns.

    Args:
        source: A path, a DataFrame of edges, a dict of those, or a `Dataset` whose nodes already have their rows.
        options: The options of every table that does not override them.
        directed: Whether to keep the edge directions.
        directory: The directory for large arrays, which are memory-mapped.
        preprocessing: A trained model's, to encode the features as in training.
        progress: Whether to show progress bars.
        defaults: A trained model's `read_options`, for the options that are not specified.
    """
    spec = build_graph_spec(source, options)
    context = ReadContext(spec.name, [], directory, directed, progress)
    (first_source, first_options), *other_sources = spec.edges.values()
    is_single = not other_sources and len(spec.nodes) == 1
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        if isinstance(first_source, Dataset):
            data = _add_node_data(first_source, spec, preprocessing, directory)
        elif is_single and get_format_suffix(first_source) == ".npz" and npz.is_bundle(first_source):
            reject_table_options(first_source, first_options)
            bundle = npz.read_bundle(replace(context, files=[first_source]), first_options.use_weights)
            data = _add_node_data(bundle, spec, preprocessing, directory)
        else:
            with create_scratch_directory(directory) as scratch:
                sources = read_edge_sources(spec, defaults or {}, scratch, progress)
                nodes, rows = _read_nodes(spec, sources, preprocessing, directory)
                data = _build_dataset(nodes, sources, rows, context)
    if any(table_options.use_weights for _, table_options in spec.edges.values()):
        data = replace(data, read_options=data.read_options | {"weighted": True})
        rule = "" if directed else ", and an edge takes the maximum of its two directions"
        log.info("%s: the weights of duplicates in one direction are summed%s", spec.name, rule)
    if options.text_model and '"type": "text model"' not in json.dumps(data.preprocessing):
        raise InputError(f"no feature is a column of free text. Omit {Option('text_model')}.")
    return data


def _add_node_data(
    data: Dataset, spec: GraphSpec, preprocessing: Preprocessing | None, directory: Path
) -> Dataset:
    """Add the features, labels and split of `spec` to `data`, whose nodes already have their rows."""
    ((node_type, options),) = spec.nodes.items()
    ids = as_ids(data.node_ids, spec.name)
    embedded_features = [RawMatrix(data.name, data.features)] if data.features.shape[1] else []
    features = read_all_features(ids, options) or [*embedded_features]
    validate_feature_rows(spec.name, ids, features)
    data = attach_node_data(data, ids, features, options, preprocessing, directory)
    return _add_split(data, spec, node_type)


def _read_nodes(
    spec: GraphSpec, sources: dict[Relation, EdgeSource], preprocessing: Preprocessing | None, directory: Path
) -> tuple[dict[str, Dataset], dict[Relation, RowsByType]]:
    """Return each node type's ids, features and labels, and the rows of the ids of each of `sources`."""
    nodes: dict[str, Dataset] = {}
    rows: dict[Relation, RowsByType] = defaultdict(dict)
    for index, (node_type, options) in enumerate(spec.nodes.items()):
        incident = {relation: source for relation, source in sources.items() if node_type in source.ids}
        embedded_features = [source.features for source in incident.values() if source.features]
        id_arrays = [source.ids[node_type] for source in incident.values()]
        all_ids = pa.concat_arrays([*id_arrays, *(table.ids for table in embedded_features)])
        distinct_ids = all_ids.unique() if len(id_arrays) > 1 or embedded_features else all_ids
        if not len(all_ids):  # all its tables are empty, so no feature or label can be matched
            log.warning("%s: the type %r has no edges, and so no nodes", spec.name, node_type)
            nodes[node_type] = Dataset(spec.name, node_ids=np.empty(0, np.int64))
            for relation in incident:
                rows[relation][node_type] = np.empty(0, np.int64)
            continue
        features = read_all_features(distinct_ids, options) or [*embedded_features]
        if all(source.lists_all_nodes for source in incident.values()):
            validate_feature_rows(spec.name, distinct_ids, features)
        ids, id_rows = order_nodes(all_ids, features)
        for relation, source in incident.items():
            rows[relation][node_type], id_rows = np.split(id_rows, [len(source.ids[node_type])])
        type_preprocessing = get_type_preprocessing(preprocessing, node_type)
        if type_preprocessing and any(source.attributes for source in incident.values()):
            type_preprocessing = type_preprocessing.get("nodes", type_preprocessing)
        (type_directory := directory / f"type-{index}").mkdir(exist_ok=True)
        data = Dataset(spec.name, node_ids=as_node_ids(ids, spec.name))
        data = attach_node_data(data, ids, features, options, type_preprocessing, type_directory)
        nodes[node_type] = _add_split(data, spec, node_type)

    node_counts, aggregates = {name: len(data.node_ids) for name, data in nodes.items()}, defaultdict(list)
    for relation, source in sources.items():
        if source.attributes:
            options = spec.edges[relation][1]
            pair = aggregate_attributes(relation, source, rows[relation], node_counts, options, preprocessing)
            for node_type, aggregate in zip(relation[1:], pair, strict=True):
                aggregates[node_type].append(aggregate)
    if not aggregates and any(options.edge_attributes == "all" for _, options in spec.edges.values()):
        raise InputError(
            f"{spec.name} has no columns besides the endpoints. Omit {Option('edge_attributes')}."
        )
    for node_type, type_aggregates in aggregates.items():
        type_preprocessing = get_type_preprocessing(preprocessing, node_type)
        nodes[node_type] = append_aggregates(nodes[node_type], type_aggregates, type_preprocessing)
    return nodes, rows


def _add_split(nodes: Dataset, spec: GraphSpec, node_type: str) -> Dataset:
    if node_type not in spec.splits:
        return nodes
    if nodes.labels is None:
        raise InputError(f"{spec.name}: [nodes.{node_type}] has a split and no labels. Add the key `labels`.")
    return replace(nodes, split=read_split(spec.splits[node_type], nodes.node_ids))


def _build_dataset(
    nodes: dict[str, Dataset],
    sources: dict[Relation, EdgeSource],
    rows: dict[Relation, RowsByType],
    context: ReadContext,
) -> Dataset:
    """Join the node types and the edge sources. Relations are sorted, so the order of a file's rows has no effect."""
    graph_name, directory, directed = context.name, context.directory, context.directed
    names = {table: source.relations or [table.name] for table, source in sources.items()}
    spellings = merge_names(name for table_names in names.values() for name in table_names)
    relations = {table: [table._replace(name=spellings[name]) for name in names[table]] for table in sources}
    index_of = {relation: i for i, relation in enumerate(sorted(set().union(*relations.values())))}
    indices = {table: np.array([index_of[relation] for relation in relations[table]]) for table in sources}
    edges: Iterable[Any] = (
        (indices[table][chunk[0]], *chunk[1:])
        for table, source in sources.items()
        for chunk in source.edges(rows[table])
    )
    if len(nodes) == len(index_of) == 1:
        (data,) = nodes.values()
        csc = build_csc_graph(
            (chunk[1:] for chunk in edges), len(data.node_ids), directory, directed=directed
        )
        data = replace(data, topology=csc)
    else:
        data = build_hetero_dataset(graph_name, nodes, list(index_of), edges, directory, directed=directed)
    descriptions = dict.fromkeys(source.description for source in sources.values() if source.description)
    by_table = {" ".join(table): source.read_options for table, source in sources.items()}
    starts = dict(zip(data.graph_schema.types, data.graph_schema.starts, strict=False))
    times = [
        np.stack([u + starts.get(table.source, 0), v + starts.get(table.target, 0), t], 1)
        for table, source in sources.items()
        for u, v, t in (source.times(rows[table]) if source.times else ())
    ]
    edge_times, description = np.concatenate(times) if times else None, "; ".join(descriptions)
    read_options = merge_table_options(by_table)
    return replace(data, edge_times=edge_times, endpoint_description=description, read_options=read_options)
