"""Detect an edge list whose ids are unique only within a node type, so that equal ids may be different nodes."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.endpoints import are_conventional
from dgl_infomax.io.id_index import Replay
from dgl_infomax.io.ids import as_integers, normalize_float_ids
from dgl_infomax.io.table_reader import TableReader

_SINGLE_TYPE_COMMENT = r"^%\s*a?sym\b|^# (Und|D)irected graph"  # of KONECT and SNAP


def count_degrees(batches: Iterable[list[np.ndarray]], node_count: int) -> np.ndarray:
    """Return the (3, node_count) out-degrees, in-degrees and self loop counts of the edges in `batches`."""
    degrees = np.zeros((3, node_count), np.int64)
    for sources, targets, *_ in batches:
        for counts, nodes in zip(degrees, (sources, targets, sources[sources == targets]), strict=True):
            np.add.at(counts, nodes, 1)
    return degrees


def validate_single_id_space(
    table: TableReader, names: tuple[str, str] | None, ids: pa.Array, replay: Replay
) -> bool:
    """Raise if sources and targets share `ids` although `table` indicates two node types.

    `names` are the headers of the endpoint columns, if any. Returns whether there are two types with disjoint ids.
    """
    comments, types = table.comments, "user,item"
    spaces = ["".join(re.findall(r"(?i):(?:START|END)_ID\((.+)\)$", name)) for name in names or ()]
    if re.match(r"%\s*bip\b", comments):  # KONECT
        cause = "its first line declares a bipartite graph"
    elif len(set(spaces)) == 2:  # Neo4j
        cause, types = "its header declares two id spaces", ",".join(space or "node" for space in spaces)
    elif names and not are_conventional(*names):
        cause = f"the columns are called {names[0]!r} and {names[1]!r}"
    elif (names and not re.fullmatch(r"(column )?\d+", names[0])) or re.search(
        _SINGLE_TYPE_COMMENT, comments
    ):
        return False
    elif table.delimiter == "::":
        cause = "it has the format of MovieLens ratings"
    elif not (cause := _describe_separate_numberings(normalize_float_ids(ids), replay)):
        return False
    indices = normalize_float_ids(ids).dictionary_encode().indices.to_numpy()  # 7 and 7.0 are one id
    if count_degrees(replay(indices), len(ids))[:2].all(axis=0).any():
        raise _create_shared_id_error(table.name, cause, types)
    return True


def _describe_separate_numberings(ids: pa.Array, replay: Replay) -> str:
    """Return the evidence that the sources and the targets are numbered independently, or "" if there is none."""
    if (numbers := as_integers(ids)) is None or len(numbers) < 10:
        return ""
    degrees = count_degrees(replay(np.arange(len(ids))), len(ids))
    sources, targets = (numbers[counts > 0] for counts in degrees[:2])
    start, (small, large) = numbers.min(), sorted((int(sources.max()), int(targets.max())))
    coverages = [len(side) / max(side.max(), 1) * (side.min() == start <= 1) for side in (sources, targets)]
    is_dense = degrees[0].sum() >= 2 * len(ids)  # this excludes trees and samples of edges
    if min(coverages) >= 0.9:
        is_independent = large - small > max(3, 0.03 * large)
    elif coverages[0] >= 0.9:  # rare items are absent; a layered graph's targets start after its sources
        is_independent = is_dense and large / 1.5 > small >= 10 * (targets.min() - 1)
    else:
        is_independent = is_dense and coverages[1] >= 0.9 and sources.max() > 1.5 * len(ids)
    if is_independent and start >= 0 and large >= 10:
        return f"sources run from {sources.min()} to {sources.max()} and targets to {targets.max()}"
    # An undirected graph is often listed with the smaller id always on one side.
    signs = (np.sign(numbers[u] - numbers[v]) for u, v, *_ in replay(np.arange(len(ids))))
    if not is_dense or not any(batch.min() < 0 < batch.max() for batch in signs):
        return ""
    if _is_overlap_random(sources, targets):
        return "only about as many as two independent sets of numbers would"
    # Equal numbers meet at a predictable rate if they are unrelated, and most graphs have no self loops at all.
    if 0 < degrees[2].sum() <= 3 + 3 * (degrees[0] @ degrees[1]) / degrees[0].sum():
        is_range_shorter = min(coverages) >= 0.99 and large > small + 1
        if is_range_shorter or _are_degrees_unrelated(degrees[:2, degrees[:2].all(axis=0)]):
            return "an id's edges as a source are unrelated to its edges as a target"
    return ""


def _is_overlap_random(sources: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether the distinct ids of the two sides have gaps, and overlap only as much as by chance."""
    low, high = int(max(sources.min(), targets.min())), int(min(sources.max(), targets.max()))
    sides = [side[(side >= low) & (side <= high)] for side in (sources, targets)]
    shared_count, (fewer, more) = (
        len(np.intersect1d(sides[0], sides[1], assume_unique=True)),
        sorted(map(len, sides)),
    )
    if fewer < 10 or not shared_count or fewer + more - shared_count > 0.75 * (high - low):
        return False
    expected = fewer * more / (high - low + 1)
    is_at_chance = abs(shared_count - expected) < 3 * expected**0.5 and shared_count < 0.75 * fewer
    return is_at_chance or shared_count < min(5 * expected, 0.25 * fewer)  # ids are rarely spread evenly


def _are_degrees_unrelated(degrees: np.ndarray) -> bool:
    """Return whether both rows of the (2, N) `degrees` vary more than in a random graph, but are uncorrelated."""
    is_skewed = degrees.shape[1] >= 50 and (degrees.var(axis=1) > 2 * degrees.mean(axis=1)).all()
    return is_skewed and abs(np.corrcoef(np.log(degrees))[0, 1]) < 3 / degrees.shape[1] ** 0.5


def validate_type_columns(
    table_name: str, ids: pa.Array, replay: Replay, type_names: list[str], has_two_types: bool
) -> None:
    """Raise if the type columns assign two of `type_names` to one node.

    The last array of each replayed batch holds the (2, E) type indices of its sources and targets. With
    `has_two_types`, a source and a target are different nodes anyway.
    """
    node_types, type_pairs = np.full((2, len(ids)), -1), set()
    conflict = None
    for sources, targets, *_, type_indices in replay(np.arange(len(ids))):
        type_pairs |= set(map(tuple, np.unique(type_indices, axis=1).T.tolist()))
        for side, nodes, types in zip((0, int(has_two_types)), (sources, targets), type_indices, strict=True):
            is_new = node_types[side, nodes] < 0
            node_types[side, nodes[is_new]] = types[is_new]
            for edge in np.flatnonzero(node_types[side, nodes] != types)[:1]:
                node = nodes[edge]
                conflict = ids[node].as_py(), type_names[node_types[side, node]], type_names[types[edge]]
    if conflict is None:
        return
    cause = "its type columns give the id {!r} the types {!r} and {!r}".format(*conflict)
    if len(type_pairs) == 1:
        raise _create_shared_id_error(table_name, cause, ",".join(type_names[i] for i in type_pairs.pop()))
    raise InputError(
        f"{table_name}: {cause}. List one table for each pair of types in a graph.toml, or prefix each id with its "
        f"type. If equal ids are the same node, specify {Option('types', 'node,node')}."
    )


def _create_shared_id_error(table_name: str, cause: str, types: str) -> InputError:
    return InputError(
        f"{table_name}: sources and targets share ids, but {cause}. If they are two node types, name both, as in "
        f"{Option('types', types)}. If equal ids are the same node, specify {Option('types', 'node,node')}."
    )
