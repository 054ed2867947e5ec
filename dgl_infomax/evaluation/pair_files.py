"""A link split from the user's own files of pairs."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.frames import is_frame
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.pairs import read_pairs
from dgl_infomax.models.run_source import load_training_edges
from dgl_infomax.runs.run import Run
from dgl_infomax.search.nearest import add_edges
from dgl_infomax.transforms.link_split import PairIndex, build_graph

log = logging.getLogger(__name__)


def read_link_split(
    run: Run, test: tuple[Any, Any], valid: tuple[Any, Any], seed: int, **file_options: Any
) -> HeldOut:
    """Read the `test` and `valid` parts, each a table of edges and one of negatives, for the nodes of `run`.

    Negatives that are None are sampled with `seed`. `file_options` are those of `read_pairs`.
    """
    for name, (edges, negatives) in {"test_pairs": test, "valid_pairs": valid}.items():
        if edges is None and (negatives is not None or name == "test_pairs"):
            raise InputError(f"The other files of pairs require {Option(name, 'FILE')}.")
    schema, train_edges = run.graph_schema, load_training_edges(run)

    def read_rows(table: Any) -> np.ndarray:
        return read_pairs(table, run.node_ids, schema, **file_options).astype(np.int64)

    parts = [part for part in (test, valid) if part[0] is not None]
    positives = [_drop_training_edges(read_rows(edges), train_edges, _get_name(edges)) for edges, _ in parts]
    held_out_edges = [] if run.held_out_edges is None else [run.held_out_edges]
    graph = build_graph(add_edges(train_edges, np.hstack(positives + held_out_edges)), run.schema)
    relation_index = None
    if schema.has_node_types:
        types = np.unique(np.sort(schema.get_type_indices(np.hstack(positives)), 0), axis=1).T
        relation_types = np.sort(graph.graph_schema.endpoint_types, 1)
        if len(types) > 1 or not len(indices := np.flatnonzero((relation_types == types).all(1))):
            raise InputError(
                f"The pairs of {_get_name(test[0])} must all have the types of one relation. Check {Option('types')}."
            )
        relation_index = int(indices[0])
    pair_index, rng, splits = PairIndex(graph, relation_index), np.random.default_rng(seed), []
    for edges, (source, negatives) in zip(positives, parts, strict=True):
        split = replace(pair_index.create_split(torch.from_numpy(edges), rng), name=_get_name(source))
        non_edges = split.non_edges.numpy() if negatives is None else read_rows(negatives)
        if (
            negatives is None and not split.is_bipartite
        ):  # a directed predictor must not get the lower row first
            non_edges = rng.permuted(non_edges, axis=0)
        splits.append(replace(split, non_edges=torch.from_numpy(non_edges)))
    return replace(splits[0], valid=next(iter(splits[1:]), None)).with_graph(train_edges, None, run.schema)


def _get_name(table: Any) -> str:
    return "the DataFrame" if is_frame(table) else Path(table).name


def _drop_training_edges(pairs: np.ndarray, train_edges: NeighborIndex, name: str) -> np.ndarray:
    """Return the (2, E) `pairs` of the table `name` without self loops and `train_edges`."""
    rows = np.arange(len(train_edges.offsets) - 1)
    is_known = train_edges.get_submatrix(rows, rows)[*pairs] | (pairs[0] == pairs[1])
    if is_known.all():
        raise InputError(
            f"Every pair of {name} is a training edge, so a score would only measure memorization. "
            "Embed a graph without them."
        )
    if is_known.any():
        log.warning(
            "%s: skipped %d of %d pairs that are training edges or self loops",
            name,
            is_known.sum(),
            len(is_known),
        )
    return pairs[:, ~is_known]
