"""Read splits and node lists from files that refer to nodes by id."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_infomax.data.dataset import Split
from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.data.splits import create_split
from dgl_infomax.datasets.archive import NpzMember, list_array_names
from dgl_infomax.errors import InputError, format_items
from dgl_infomax.io.arrays import read_array
from dgl_infomax.io.ids import as_ids
from dgl_infomax.io.node_table import read_node_table
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.table_reader import CORRUPT_FILE_HINT
from dgl_infomax.io.tables import get_format_suffix, open_table, read_json
from dgl_infomax.preprocessing.names import normalize_column_name
from dgl_infomax.preprocessing.parsing import MISSING_VALUES, cast_to_text, fold_text
from dgl_infomax.utils.filesystem import PathLike, resolve_user_path
from dgl_infomax.utils.read_errors import wrap_read_errors

_SPLIT_NAMES = (("train", "training"), ("valid", "validation", "val", "dev"), ("test", "testing"))
SPLIT_INDICES = {name: index for index, names in enumerate(_SPLIT_NAMES) for name in names}


def read_nodes(path: PathLike, node_ids: np.ndarray, header: str | None = None) -> np.ndarray:
    """Return the rows in `node_ids` of the distinct nodes that `path` lists, in the file's order.

    `header` is "yes", "no", or None to detect whether a table has one.
    """
    path = resolve_user_path(path)
    graph_ids = as_ids(node_ids, path)
    if (suffix := get_format_suffix(path)) in (".npy", ".json"):
        return _find_rows(path, read_array(path) if suffix == ".npy" else read_json(path), graph_ids)
    table = open_table(path, delimiters="\t;,|")  # an id may contain spaces
    ids = read_node_table(table, graph_ids, FileOptions(nodes_header=header), "nodes").ids
    return _find_rows(path, ids, graph_ids)


def read_split(path: PathLike, node_ids: np.ndarray) -> Split:
    """Read a split of `node_ids`: a table with a column of train, valid and test, or JSON or `.npz` with those keys."""
    path = resolve_user_path(path)
    graph_ids = as_ids(node_ids, path)
    content: dict[str, object]
    if (suffix := get_format_suffix(path)) == ".npz":
        with wrap_read_errors(path, CORRUPT_FILE_HINT):
            content = {name: NpzMember(path, name).read() for name in list_array_names(path)}
    else:
        content = read_json(path) if suffix == ".json" else _read_split_table(path, graph_ids)
    parts = [np.empty(0, np.int64)] * 3
    for name, ids in content.items() if isinstance(content, dict) else ():
        for word in SPLIT_INDICES.keys() & normalize_column_name(name).split():
            index = SPLIT_INDICES[word]
            parts[index] = np.union1d(parts[index], _find_rows(path, ids, graph_ids))
    if not (parts[0].size and parts[2].size):
        raise InputError(
            f"{path} must list both training and test nodes, got {parts[0].size:,} and {parts[2].size:,}. "
            "Name the parts train and test."
        )
    if (duplicates := np.flatnonzero(np.bincount(np.concatenate(parts)) > 1)).size:
        raise InputError(
            f"{path} lists the nodes {format_items(graph_ids.take(duplicates))} in two parts. Keep each in one."
        )
    return create_split(path.name, *parts)


def _read_split_table(path: Path, graph_ids: pa.Array) -> dict[str, object]:
    table = read_node_table(open_table(path), graph_ids, FileOptions(), "nodes")
    columns = [fold_text(cast_to_text(table.columns[name])) for name in table.value_columns]
    columns = [column for column in columns if pc.any(pc.is_in(column, pa.array(SPLIT_INDICES))).as_py()]
    if len(columns) != 1:
        raise InputError(f"{path} has {len(columns)} columns of train, valid and test; expected exactly one.")
    names = [name for name in columns[0].unique().to_pylist() if name not in MISSING_VALUES]
    if unknown_names := [name for name in names if name not in SPLIT_INDICES]:
        raise InputError(
            f"{path} has the parts {format_items(unknown_names)}; expected train, valid, test or an empty cell."
        )
    return {name: table.ids.filter(pc.equal(columns[0], name)) for name in names}


def _find_rows(path: Path, selection: object, graph_ids: pa.Array) -> np.ndarray:
    """Return the rows of `selection`: ids, or a mask whose entry i is for the node with id i."""
    if isinstance(selection, list):
        selection = pa.array(map(str, selection), pa.string())
    elif isinstance(selection, np.ndarray) and selection.ndim == 1 and selection.dtype == bool:
        selection = np.flatnonzero(selection)
    if not isinstance(selection, pa.Array | np.ndarray) or getattr(selection, "ndim", 1) != 1:
        raise InputError(f"{path} does not hold a list of nodes; expected a one-dimensional list of ids.")
    ids = pc.unique(as_ids(selection, path))
    if ((rows := match_ids(ids, graph_ids)) < 0).any():
        raise InputError(
            f"{path} lists {format_items(ids.filter(rows < 0))}, which the graph does not have; "
            f"expected ids as written, such as {format_items(graph_ids[:3])}."
        )
    return rows
