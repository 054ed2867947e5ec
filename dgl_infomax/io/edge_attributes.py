"""Aggregate edge attributes, such as the amount and channel of payments, into node features.

The attributes are encoded by the rules of node tables. For its outgoing and its incoming edges separately, a node
gets the logarithm of their count and the mean of their features.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.dataset import EDGE_ATTRIBUTES, Dataset
from dgl_infomax.data.edge_aggregation import sum_at_nodes
from dgl_infomax.data.hetero import get_type_preprocessing
from dgl_infomax.data.matrices import as_array
from dgl_infomax.data.schema import Relation
from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.edge_list import EdgeSource
from dgl_infomax.io.features import validate_feature_kind
from dgl_infomax.io.options import FileOptions
from dgl_infomax.preprocessing.column_encoder import (
    Preprocessing,
    Rule,
    apply_columns,
    concatenate_blocks,
    count_features,
    fit_columns,
)
from dgl_infomax.preprocessing.leakage import find_leaking_columns
from dgl_infomax.preprocessing.names import get_by_name

log = logging.getLogger(__name__)

_OPTION = Option("edge_attributes")


@dataclass(frozen=True)
class EdgeAggregate:
    """The attributes of one edge table, aggregated at its sources or at its targets."""

    table: str  # the relation, which is the same in an updated graph
    direction: str
    rules: list[Rule]
    values: scipy.sparse.csc_array  # (N, 1 + C)


def aggregate_attributes(
    relation: Relation,
    graph: EdgeSource,
    rows: dict[str, np.ndarray],
    node_counts: dict[str, int],
    options: FileOptions,
    fitted: Preprocessing | None,
) -> list[EdgeAggregate]:
    """Aggregate the attributes of `graph`, the table of `relation`, at its sources and at its targets.

    For each node type, `rows` has the row of each id in `graph`, and `node_counts` the number of nodes.
    `fitted` is the preprocessing of a trained model, or None to fit one.
    """
    assert graph.attributes is not None
    table = " ".join(relation)
    if fitted := get_type_preprocessing(fitted, relation.source):
        validate_feature_kind(fitted, EDGE_ATTRIBUTES)
        if not (rules := get_by_name(fitted["tables"], table)):
            raise InputError(f"The model has no attributes of {relation.name!r}. Omit {_OPTION} for it.")
        x: torch.Tensor | None = apply_columns(graph.attributes, rules, {}, options)
    else:
        x, preprocessing = fit_columns(graph.attributes, {}, options)
        rules, notes = preprocessing["columns"], "; ".join(preprocessing["notes"])
        if x is None:
            raise InputError(f"{graph.attributes.name} has no usable attribute: {notes}. Omit {_OPTION}.")
        log.info("%s, aggregated at the nodes: %s", graph.attributes.name, notes)
    assert x is not None
    aggregates, chunks = [], [chunk[1:3] for chunk in graph.edges(rows)]
    for side, (node_type, direction) in enumerate(zip(relation[1:], ("outgoing", "incoming"), strict=True)):
        endpoints = np.concatenate([chunk[side] for chunk in chunks])
        degrees = np.bincount(endpoints, minlength=node_counts[node_type])
        means = sum_at_nodes(endpoints, as_array(x), len(degrees), 1 / degrees[endpoints])
        parts = map(scipy.sparse.csc_array, (np.log1p(degrees)[:, None], means))
        values = scipy.sparse.hstack(list(parts), "csc", np.float32)
        aggregates.append(EdgeAggregate(table, direction, rules, values))
    return aggregates


def append_aggregates(
    nodes: Dataset, aggregates: list[EdgeAggregate], fitted: Preprocessing | None
) -> Dataset:
    """Append `aggregates` to the features of `nodes`. `fitted` is a trained model's preprocessing, if any."""
    blocks = []
    for aggregate in aggregates:
        widths = [("number", 1), *((rule["column"], count_features(rule)) for rule in aggregate.rules)]
        blocks += [[f"{name} of {aggregate.direction} edges", width] for name, width in widths]
    tables = {aggregate.table: aggregate.rules for aggregate in aggregates}
    for table in (fitted or {}).get("tables", ()):
        if not get_by_name(tables, table):
            raise InputError(f"The model was trained with attributes of {table!r}. Specify {_OPTION} for it.")
    description = {"kind": EDGE_ATTRIBUTES, "nodes": nodes.preprocessing, "tables": tables, "blocks": blocks}
    preprocessing = fitted or description
    x = concatenate_blocks(
        [scipy.sparse.csc_array(as_array(nodes.features)), *(a.values for a in aggregates)]
    )
    if leaks := find_leaking_columns(x, preprocessing, nodes.labels):
        raise InputError(f"{format_items(leaks)} repeats the labels. List only other columns in {_OPTION}.")
    return replace(nodes, features=x, preprocessing=preprocessing)
