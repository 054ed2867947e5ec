"""The store: a prepared dataset as `.npy` files, which are memory-mapped, and one JSON file."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dgl_infomax.data.dataset import SPLIT_PARTS, Dataset, Split
from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError
from dgl_infomax.utils.chunks import find_backing_file
from dgl_infomax.utils.digests import hash_arrays, hash_file, is_intact
from dgl_infomax.utils.directories import read_manifest, replace_directory, validate_format_version
from dgl_infomax.utils.filesystem import create_scratch_directory, require_space, wrap_write_errors
from dgl_infomax.utils.mmap import map_copy_on_write
from dgl_infomax.utils.read_errors import wrap_read_errors
from dgl_infomax.utils.tensors import as_tensor, build_csr_tensor

FORMAT = "dgl_infomax store"
# Version 2 added the schema, and 3 the link split and the edge times. A store without those two is written as 2.
FORMAT_VERSION = 3
MANIFEST = "store.json"
_CSR_NAMES = ("features_indptr", "features_indices", "features_values")
_DAMAGED = "it is damaged, or was changed after it was written"
_HINT = "Prepare the store again."


def read_store_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata of the store at `path`, or {} if it is not a store."""
    return read_manifest(path / MANIFEST, FORMAT)


def write_store(path: Path, read: Callable[[Path], Dataset], origin: Any = None) -> None:
    """Replace `path` by a store of `read(scratch_directory)`. The caller must hold `lock_path(path)`."""
    with (
        wrap_write_errors(path),
        create_scratch_directory(path if path.exists() else path.parent) as directory,
    ):
        staging_directory, scratch = directory / "store", directory / "scratch"
        staging_directory.mkdir()
        scratch.mkdir()
        metadata, files = _write_arrays(read(scratch), staging_directory, scratch)
        # The dataset and its memory maps have been released, which Windows requires for moving the files.
        for name, file in files.items():
            file.replace(staging_directory / name)
        metadata |= {
            "origin": origin,
            "digests": {name: hash_file(staging_directory / name) for name in files},
        }
        metadata["digests"][MANIFEST] = _hash_metadata(json.loads(json.dumps(metadata)))
        (staging_directory / MANIFEST).write_text(json.dumps(metadata, indent=1))
        replace_directory(staging_directory, path, [*files, MANIFEST])


def _write_arrays(
    data: Dataset, staging_directory: Path, scratch: Path
) -> tuple[dict[str, Any], dict[str, Path]]:
    """Write `data`, and return its metadata and file paths. An array that is mapped from `scratch` is not copied."""
    csc = data.csc
    arrays = _collect_arrays(data, csc)
    files: dict[str, Path] = {}
    for name, array in arrays.items():
        file = find_backing_file(array, within=scratch)
        if file is None or file in files.values():
            file = staging_directory / f"{name}.npy"
            require_space(staging_directory, array.nbytes, file.name)
            np.save(file, array, allow_pickle=False)
        files[f"{name}.npy"] = file
    metadata = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION if data.held_out or data.edge_times is not None else 2,
        "name": data.name,
        "nodes": csc.num_nodes,
        "edges": csc.num_edges,
        "features": data.features.shape[1],
        "directed": csc.directed,
        "schema": csc.graph_schema.as_dict(),
        "split": data.split and data.split.name,
        "metric": data.metric,
        "class_names": data.class_names,
        "preprocessing": data.preprocessing,
        "ends": data.endpoint_description,
        "read_options": data.read_options,
        "held_out": data.held_out and {"name": data.held_out.name, "metric": data.held_out.metric},
        "arrays": {name: [array.dtype.str, *array.shape] for name, array in arrays.items()},
    }
    return metadata, files


def _hash_metadata(metadata: dict[str, Any]) -> str:
    return hash_arrays(np.frombuffer(json.dumps(metadata | {"digests": None}).encode(), np.uint8))


def _collect_arrays(data: Dataset, csc: CSCGraph) -> dict[str, np.ndarray]:
    x = data.features
    arrays: dict[str, Any] = {
        "indptr": csc.indptr,
        "indices": csc.indices,
        "weights": csc.weights,
        "relations": csc.relations,
        "node_ids": data.node_ids,
        "labels": data.labels,
        "graph_ids": data.graph_ids,
        "edge_times": data.edge_times,
        **(data.held_out.get_arrays("held_out_") if data.held_out else {}),
    }
    if x.is_sparse_csr:
        arrays |= zip(_CSR_NAMES, (x.crow_indices(), x.col_indices(), x.values()), strict=True)
    else:
        arrays["features"] = x
    if data.split is not None:
        arrays |= {part: getattr(data.split, part) for part in SPLIT_PARTS}
    return {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def open_store(path: Path) -> Dataset:
    """Memory-map and verify the store at `path`. Processes share its pages, and writes are copy-on-write."""
    metadata = read_store_metadata(path)
    if not metadata:
        raise InputError(
            f"{path} is a directory but not a store: it has no {MANIFEST} from dgl-infomax. "
            "Specify a file, a dataset's name, or the directory that `dgl-infomax prepare` wrote."
        )
    with wrap_read_errors(path / MANIFEST, _HINT):
        validate_format_version(path, metadata["format_version"], FORMAT_VERSION)
        digests = metadata.get("digests", {})
        layouts = metadata["arrays"]
        is_well_formed = all(isinstance(part, dict) for part in (digests, layouts, metadata["preprocessing"]))
        if not is_well_formed or (digests and digests[MANIFEST] != _hash_metadata(metadata)):
            raise ValueError(_DAMAGED)
        arrays = {name: _open_array(path / f"{name}.npy", layout) for name, layout in layouts.items()}
        node_ids, graph_ids = arrays.pop("node_ids"), arrays.pop("graph_ids", None)
        tensors = {name: as_tensor(array) for name, array in arrays.items()}
        csc = CSCGraph(
            tensors["indptr"],
            tensors["indices"],
            tensors.get("weights"),
            metadata["directed"],
            Schema.from_dict(metadata.get("schema")).or_none(),
            tensors.get("relations"),
        )
        matrices = [(csc.indptr, csc.indices, len(node_ids))]
        if (features := tensors.get("features")) is None:
            indptr, indices, values = (tensors[name] for name in _CSR_NAMES)
            matrices.append((indptr, indices, metadata["features"]))
        # Each check is one pass over an array that releases the GIL. Results are read in order, so errors are stable.
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            file_names = [f"{name}.npy" for name in layouts]
            bounds_checks = [pool.submit(_validate_csr, path, *matrix) for matrix in matrices]
            digest_checks = pool.map(lambda name: is_intact(path / name, digests.get(name)), file_names)
        for check in bounds_checks:
            check.result()
        for name, is_valid in zip(file_names, digest_checks, strict=True):
            if not is_valid:
                raise InputError(f"Cannot read {path / name}: {_DAMAGED}. {_HINT}")
        if features is None:
            features = build_csr_tensor(indptr, indices, values, (len(node_ids), metadata["features"]))
        if held_out := metadata.get("held_out"):
            held_out = HeldOut.from_arrays(tensors, "held_out_", num_nodes=len(node_ids), **held_out)
            held_out = held_out.with_graph(NeighborIndex.from_graph(csc), node_ids, csc.schema)
        return Dataset(
            metadata["name"],
            csc,
            features,
            node_ids,
            tensors.get("labels"),
            metadata["split"] and Split(metadata["split"], *(tensors[part] for part in SPLIT_PARTS)),
            metadata["metric"],
            metadata["class_names"],
            graph_ids,
            metadata["preprocessing"],
            metadata.get("ends", ""),
            metadata.get("read_options"),
            edge_times=arrays.get("edge_times"),
            held_out=held_out,
        )


def _open_array(path: Path, expected_layout: list[Any]) -> np.ndarray:
    with wrap_read_errors(path, _HINT):
        array = map_copy_on_write(path)
        if [array.dtype.str, *array.shape] != expected_layout:
            raise ValueError(f"expected the dtype and shape {expected_layout} of {MANIFEST}")
    return array


def _validate_csr(path: Path, indptr: torch.Tensor, indices: torch.Tensor, num_columns: int) -> None:
    """Check the bounds of `indptr` and `indices`, which DGL and torch dereference without checks."""
    pointers = indptr.numpy()
    is_monotonic = pointers[0] == 0 and pointers[-1] == len(indices) and (pointers[:-1] <= pointers[1:]).all()
    # Seen as unsigned, a negative index is too large, so one pass checks both bounds.
    if not is_monotonic or (len(indices) and indices.numpy().view(np.uint64).max() >= num_columns):
        raise InputError(f"{path} is damaged: its indices are out of range. {_HINT}")
