"""Read a file from `dgl.save_graphs` as the graph object that it holds."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dgl_infomax.data.attributes import FEATURE_NAMES, ID_NAMES, NodeAttributes
from dgl_infomax.data.dataset import Dataset
from dgl_infomax.errors import InputError
from dgl_infomax.io.objects import read_object
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.table_reader import CORRUPT_FILE_HINT
from dgl_infomax.utils.read_errors import wrap_read_errors

_MAGIC = 0xDD2E4FF046B4A13F


def read_saved_graph(path: Path, options: FileOptions, *args: Any, **kwargs: Any) -> Dataset:
    """Read `path`, passing other arguments to `read_object`.

    The ids of a homogeneous graph are its row indices, and its features are a single attribute.
    """
    from dgl_infomax.utils.backend import dgl

    if (count := _count_graphs(path)) != 1:
        raise InputError(f"{path} holds {count} graphs; expected 1. Save one, or merge them with dgl.batch.")
    try:
        (graph,), _ = dgl.load_graphs(str(path))
    except dgl.DGLError as error:
        raise InputError(f"Cannot read {path}: DGL reports that it is damaged. Save it again.") from error
    features: Any = options.features or None
    if graph.is_homogeneous:
        for name in ID_NAMES:
            graph.ndata.pop(name, None)
        excluded = options.label_column, NodeAttributes(graph).has_coordinates and "x"
        names = [n for n in (*FEATURE_NAMES, "h", "attr") if n in graph.ndata and n not in excluded]
        features = features or (graph.ndata[names[0]].reshape(graph.num_nodes(), -1) if names else [])
    try:
        data = read_object(graph, vars(options) | {"features": features}, *args, **kwargs)
    except InputError as error:
        raise InputError(f"{path}: {error.text}") from error
    return replace(data, name=path.name)


def _count_graphs(path: Path) -> int:
    """Read the graph count from the index at the end of `path`. DGL's loader reads past the end of a truncated file."""
    with wrap_read_errors(path, CORRUPT_FILE_HINT), path.open("rb") as file:
        size = path.stat().st_size
        if int.from_bytes(file.read(8), "little") == _MAGIC:
            file.seek(size - 8)
            index_bytes = int.from_bytes(file.read(8), "little")
            file.seek(max(size - 8 - index_bytes, 0))
            count = int.from_bytes(file.read(8), "little")
            if index_bytes == 8 * (count + 1):
                return count
        raise ValueError("it is not a whole file from dgl.save_graphs")
