"""Merge the nodes of each type and the edges of each relation into one heterogeneous `Dataset`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.data.dataset import FEATURELESS, Dataset, Split, has_label
from dgl_infomax.data.edge_weights import validate_weights
from dgl_infomax.data.external_sort import RUN_EDGES, attach_relations, build_csc_graph
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.matrices import CHUNK_VALUES, as_array
from dgl_infomax.data.schema import Relation, Schema
from dgl_infomax.data.splits import sample_split
from dgl_infomax.errors import InputError
from dgl_infomax.utils.chunks import iter_slices, map_scratch_array, open_npy_appender
from dgl_infomax.utils.mmap import create_array
from dgl_infomax.utils.tensors import as_tensor, build_csr_tensor

# The relation index, per chunk or per edge; sources and targets as rows within their types; weights.
type HeteroEdgeChunk = tuple[int | np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]
type _GlobalEdges = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]

MAX_RELATIONS = 2**15  # relation indices are stored in 16 bits


def build_hetero_dataset(
    name: str,
    nodes: Mapping[str, Dataset],
    relations: Sequence[Relation],
    edges: Iterable[HeteroEdgeChunk],
    directory: Path,
    *,
    directed: bool = False,
) -> Dataset:
    """Return one graph of all node types. Its large arrays are memory-mapped from files in `directory`.

    `nodes` holds each type's ids, features, labels, split and preprocessing, in a `Dataset` whose graph is not read.
    The types are sorted by name, so that each has the same feature columns in another graph.
    The chunks of `edges` are read once, and may be of any size and in any order.
    """
    nodes = dict(sorted(nodes.items()))
    parts = list(nodes.values())
    schema = Schema(
        tuple(nodes),
        (0, *accumulate(len(part.node_ids) for part in parts)),
        (0, *accumulate(part.features.shape[1] for part in parts)),
        tuple(relations),
    )
    if len(relations) > MAX_RELATIONS:
        raise InputError(
            f"{name} has {len(relations):,} relations, and the limit is {MAX_RELATIONS:,}. Merge some."
        )
    if not schema.starts[-1]:
        raise InputError(f"{name} is empty; expected at least one node.")
    label_fields = _merge_labels(nodes, schema)
    directory = directory / "typed"  # the types' input features may be files in the parent
    directory.mkdir(parents=True, exist_ok=True)
    csc = _build_edges(schema, edges, directory, directed)
    features = _merge_features([part.features for part in parts], schema, directory)
    ids = [part.node_ids for part in parts]
    has_text_ids = any(array.dtype.kind not in "iu" for array in ids)
    node_ids = np.concatenate(list(map(_convert_to_text, ids)) if has_text_ids else ids)
    return Dataset(name, csc, features, node_ids, preprocessing=_merge_preprocessing(nodes), **label_fields)


def get_type_preprocessing(preprocessing: dict[str, Any] | None, node_type: str) -> dict[str, Any] | None:
    """Return the part of a trained model's `preprocessing` that applies to `node_type`."""
    if preprocessing and preprocessing.get("kind") == "typed":
        return preprocessing["types"].get(node_type, FEATURELESS)
    return preprocessing


def _convert_to_text(ids: np.ndarray) -> np.ndarray:
    """Convert integer `ids` to the narrowest string dtype. `astype(str)` would allocate 21 characters each."""
    if ids.dtype.kind not in "iu":
        return ids
    return ids.astype(f"U{max(len(str(ids.min(initial=0))), len(str(ids.max(initial=0))))}")


def _build_edges(
    schema: Schema, edges: Iterable[HeteroEdgeChunk], directory: Path, directed: bool
) -> CSCGraph:
    """Build the graph from `edges`, which are spilled to a file until each relation's size and scale are known.

    Among several relations, weights are divided by their relation's geometric mean, as their units may differ.
    A relation without weights then has the weight 1.
    """
    sizes, log_sums, weighted_sizes = np.zeros((3, len(schema.relations)))
    layouts = []  # the record dtype and the length of each spilled chunk
    with TemporaryFile(dir=directory) as spill_file:
        for chunk in _iter_global_edges(schema, edges):
            relation, _, _, weights = chunk
            sizes += np.bincount(relation, minlength=len(sizes))
            if weights is not None:
                log_sums += np.bincount(relation, np.log(weights), len(sizes))
                weighted_sizes += np.bincount(relation, minlength=len(sizes))
            records = np.rec.fromarrays([array for array in chunk if array is not None])
            spill_file.write(records.data)
            layouts.append((records.dtype, len(records)))
        scales = np.exp(log_sums / weighted_sizes.clip(min=1)) if len(sizes) > 1 else np.ones(1)

        def iter_chunks() -> Iterator[_GlobalEdges]:
            spill_file.seek(0)
            for dtype, length in layouts:
                records = np.frombuffer(spill_file.read(length * dtype.itemsize), dtype)
                relation, sources, targets, *stored = (records[name] for name in dtype.names or ())
                weights = stored[0] / scales[relation] if stored else np.ones(length)
                yield relation, sources, targets, weights if weighted_sizes.any() else None

        weight_chunks = (chunk[1:] for chunk in iter_chunks())
        csc = build_csc_graph(weight_chunks, schema.starts[-1], directory, directed=directed)
        relation_chunks = ((*chunk[1:3], chunk[0]) for chunk in iter_chunks())
        csc = attach_relations(csc, schema, relation_chunks, sizes, directory)
    if csc.weights is not None and not weighted_sizes.all():  # unweighted duplicates do not add up
        is_unweighted = torch.from_numpy(weighted_sizes == 0)
        for span in iter_slices(csc.num_edges, RUN_EDGES):
            csc.weights[span].masked_fill_(is_unweighted[csc.get_relation_indices(span)], 1)
    return csc


def _iter_global_edges(schema: Schema, edges: Iterable[HeteroEdgeChunk]) -> Iterator[_GlobalEdges]:
    """Yield `edges` in small chunks, with a relation index per edge and endpoints as rows of the merged graph."""
    starts = np.array(schema.starts)[schema.endpoint_types]
    counts = np.diff(schema.starts)[schema.endpoint_types]
    for relations, sources, targets, weights in edges:
        validate_weights(weights)
        for span in iter_slices(len(sources), RUN_EDGES):
            relation = relations[span] if isinstance(relations, np.ndarray) else np.array([relations])
            endpoints = np.stack([sources[span], targets[span]]).astype(np.int64, copy=False)
            if (invalid_indices := np.argwhere((endpoints < 0) | (endpoints >= counts[relation].T))).size:
                side, edge = invalid_indices[0]
                name, *types = schema.relations[relation[edge % len(relation)]]
                raise InputError(
                    f"An edge of {name!r} refers to row {endpoints[side, edge]} of the type {types[side]!r}, "
                    "which has no such row. Correct the edges."
                )
            endpoints = (endpoints + starts[relation].T).astype(np.int32)
            relation = np.broadcast_to(relation.astype(np.int16), endpoints.shape[1])
            if weights is None:
                yield relation, endpoints[0], endpoints[1], None
            else:
                mask = weights[span] > 0
                positive_weights = weights[span][mask].astype(np.float64)
                yield relation[mask], endpoints[0, mask], endpoints[1, mask], positive_weights


def _merge_features(parts: list[torch.Tensor], schema: Schema, directory: Path) -> torch.Tensor:
    """Return the block-diagonal (N, F) matrix of the types' features `parts`, dense or CSR, whichever is smaller."""
    shape = schema.starts[-1], schema.columns[-1]
    if len(parts) == 1 or not shape[1]:
        return parts[0] if shape[1] else torch.empty(shape)
    blocks = list(map(as_array, parts))
    chunks = (
        (block[span], slice(first + span.start, first + span.stop), column)
        for block, first, column in zip(blocks, schema.starts, schema.columns, strict=False)
        if block.shape[1]
        for span in iter_slices(block.shape[0], CHUNK_VALUES // block.shape[1])
    )
    if 3 * sum(block.size for block in blocks) > shape[0] * shape[1]:  # a stored entry takes 12 bytes, not 4
        dense = create_array(directory / "features.npy", shape, np.float32)
        for chunk, rows, column in chunks:
            values = chunk.toarray() if scipy.sparse.issparse(chunk) else chunk
            dense[rows, column : column + chunk.shape[1]] = values
        return as_tensor(map_scratch_array(directory / "features.npy"))
    lengths = np.zeros(shape[0] + 1, np.int64)
    files = directory / "features_indices.npy", directory / "features_values.npy"
    with (
        open_npy_appender(files[0], np.int64) as append_indices,
        open_npy_appender(files[1], np.float32) as append_values,
    ):
        for chunk, rows, column in chunks:
            entries = scipy.sparse.csr_array(chunk)
            lengths[1:][rows] = np.diff(entries.indptr)
            append_indices(entries.indices.astype(np.int64) + column)
            append_values(entries.data)
    indices, values = (as_tensor(map_scratch_array(file)) for file in files)
    return build_csr_tensor(as_tensor(lengths.cumsum()), indices, values, shape)


def _merge_preprocessing(nodes: dict[str, Dataset]) -> dict[str, Any]:
    with_features = {name: part for name, part in nodes.items() if part.features.shape[1]}
    if not with_features or len(nodes) == 1:
        return next((part.preprocessing for part in with_features.values()), dict(FEATURELESS))
    return {
        "kind": "typed",
        "types": {name: part.preprocessing for name, part in with_features.items()},
        "widths": {name: part.features.shape[1] for name, part in with_features.items()},
    }


def _merge_labels(nodes: dict[str, Dataset], schema: Schema) -> dict[str, Any]:
    """Return the label fields of the merged `Dataset`. Each labeled type in `nodes` has separate classes."""
    type_labels = {name: part.labels for name, part in nodes.items() if part.labels is not None}
    if not type_labels:
        return {}
    first, example = next(iter(type_labels.items()))
    if len({(values.dtype, values.ndim) for values in type_labels.values()}) > 1:
        raise InputError(
            f"The types {', '.join(map(repr, type_labels))} have different kinds of label, and a graph holds one kind. "
            "Keep one type's labels, and pass the others to evaluate."
        )
    are_classes, are_indicators = not example.is_floating_point(), example.ndim == 2
    widths = [sum(values.shape[1] for values in type_labels.values())] if are_indicators else []
    labels = example.new_full((schema.starts[-1], *widths), -1 if are_classes else torch.nan)
    class_names: list[str] = []
    splits = {}
    for name, values in type_labels.items():
        rows, offset = schema.rows_of(name), len(class_names)
        splits[rows.start] = nodes[name].split or sample_split(values)
        if len(type_labels) > 1 and (are_classes or are_indicators):
            count = values.shape[1] if are_indicators else int(values.max()) + 1
            class_names += [f"{name}: {label}" for label in nodes[name].class_names or range(count)]
        if are_indicators:
            padded = torch.nn.functional.pad(values, (offset, widths[0] - offset - values.shape[1]))
            values = padded.where(has_label(values)[:, None], torch.nan)
        labels[rows] = values.where(values < 0, values + offset) if are_classes else values
    parts = (torch.cat([split.parts[i] + start for start, split in splits.items()]) for i in range(3))
    return {
        "labels": labels,
        "split": Split(" and ".join(dict.fromkeys(split.name for split in splits.values())), *parts),
        "metric": nodes[first].metric,
        "class_names": class_names or nodes[first].class_names,
    }
