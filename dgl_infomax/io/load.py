"""`load` and `prepare`: convert a source to a `Dataset` or a store."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import torch

from dgl_infomax.data.attributes import is_networkx
from dgl_infomax.data.dataset import Dataset, Split
from dgl_infomax.data.splits import sample_split
from dgl_infomax.data.store import open_store, read_store_metadata, write_store
from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.cache import load_cached
from dgl_infomax.io.object_splits import convert_split
from dgl_infomax.io.ogb_objects import is_ogb_dataset, unpack_ogb_object
from dgl_infomax.io.resolver import Source, SourceOptions, is_table, resolve_source
from dgl_infomax.transforms.positional_encoding import structural_features
from dgl_infomax.utils.chunks import copy_if_small, find_backing_file
from dgl_infomax.utils.directories import is_empty_or_missing
from dgl_infomax.utils.filesystem import (
    PathLike,
    create_temporary_directory,
    get_default_directory,
    lock_path,
    resolve_user_path,
    validate_outside_sources,
)

SPLITS = ("official", "random")


def load(
    source: Any,
    *,
    data_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    directed: bool = False,
    split: str | Split | Mapping[str, Any] | None = None,
    progress: bool = True,
    preprocessing: dict[str, Any] | None = None,
    read_options: dict[str, Any] | None = None,
    **file_options: Any,
) -> Dataset:
    """Load a graph with its features, labels and split.

    Args:
        source: A dataset name, `synthetic:NAME`, a file, a directory or pattern of parts, a store, a DataFrame of
            edges, a dict of tables, or a graph of DGL, PyG, NetworkX or SciPy. Also a node dataset of OGB, or its
            `(graph, labels)`.
        data_dir: Where a named dataset is searched for, and downloaded to if it is missing.
        cache_dir: Where a large source is converted once. Its arrays are then memory-mapped.
        directed: Whether to keep the edge directions.
        split: "official" is the source's split or else a seeded 10/10/80 one. "random" is a seeded 10/90 split.
            A dict such as OGB's `get_idx_split()` has masks or row indices, or ids for tables, files and NetworkX.
        progress: Whether to show progress bars.
        preprocessing: A trained model's `preprocessing`, to encode the features as in training.
        read_options: A trained model's `read_options`, to read the edges as in training. A conflict is an error.
        **file_options: The fields of `FileOptions`, such as `features`, `labels` and `weight_column`.

    Returns:
        The `Dataset`.
    """
    options = SourceOptions(data_dir, directed, progress, preprocessing, file_options, read_options or {})
    resolved, add_split = _resolve(source, options, split)
    if resolved.is_large:
        cache_directory = get_default_directory(cache_dir, "DGL_INFOMAX_CACHE", "stores")
        data = load_cached(cache_directory, resolved.name, resolved.files, resolved.cache_key, resolved.read)
    else:
        with create_temporary_directory() as scratch:
            data = resolved.read(scratch)
            if not data.features.is_sparse_csr and find_backing_file(data.features.numpy(), within=scratch):
                data = replace(data, features=copy_if_small(data.features.numpy()))
    data = replace(add_split(data), source_files=resolved.paths)
    return data if data.features.shape[1] else FeaturelessDataset(**vars(data))


def prepare(source: Any, out: PathLike, *, overwrite: bool = False, **options: Any) -> Dataset:
    """Convert a source into a store, and open it.

    Args:
        source: As for `load`.
        out: The directory of the store.
        overwrite: Whether to replace an existing store at `out`.
        **options: The keywords of `load`. `cache_dir` is unused, so that a large graph is not stored twice.

    Returns:
        The store's `Dataset`. A graph without features has no feature columns; `load(out)` derives them.
    """
    options = {name: value for name, value in options.items() if name != "cache_dir" and value is not None}
    keywords = {
        field.name: options.pop(field.name) for field in fields(SourceOptions) if field.name in options
    }
    split = options.pop("split", None)
    out = resolve_user_path(out).resolve()
    with lock_path(out, wait=False):
        if read_store_metadata(out):
            if not overwrite:
                raise InputError(f"{out} is already a store. Pass {Option('overwrite', True)} to replace it.")
        elif not is_empty_or_missing(out):
            raise InputError(
                f"{out} exists and is not a store, so it is never replaced. Choose another path."
            )
        resolved, add_split = _resolve(source, SourceOptions(**keywords, file_keywords=options), split)
        if inside := [path for path in resolved.files if path.resolve().is_relative_to(out)]:
            raise InputError(f"the source {inside[0]} is inside the output directory. Choose another path.")
        validate_outside_sources(out, [path for path in resolved.paths if path.resolve() != out])
        write_store(out, lambda scratch: add_split(resolved.read(scratch)))
        return replace(open_store(out), source_files=(out, *resolved.paths))


class FeaturelessDataset(Dataset):
    """A graph without features. Models derive their own, so `features` is computed on first access."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.features.shape[1]:
            del vars(self)["features"]

    @cached_property
    def features(self) -> torch.Tensor:
        return structural_features(self)


def _resolve(source: Any, options: SourceOptions, split: Any) -> tuple[Source, Callable[[Dataset], Dataset]]:
    """Return the `Source`, and a function that adds `split` to its data, which may come from the cache."""
    if not isinstance(split, Split | Mapping | None) and str(split) not in SPLITS:
        raise InputError(f"there is no split {split!r}. Choose {' or '.join(SPLITS)}.")
    graph, labels = unpack_ogb_object(source)
    if labels is not None:
        options = replace(options, file_keywords={"labels": labels} | options.file_keywords)

    def add_split(data: Dataset) -> Dataset:
        if isinstance(split, Split | Mapping):
            holds_ids = is_table(graph) or is_networkx(graph) or isinstance(graph, str | os.PathLike)
            data = replace(data, split=convert_split(split, data.node_ids, data.graph_schema, holds_ids))
        elif is_ogb_dataset(source):
            official = convert_split(source.get_idx_split(), data.node_ids, data.graph_schema)
            kind = getattr(source, "meta_info", {}).get("split")
            name = f"official ({kind})" if kind else "the dataset's split"
            data = replace(data, split=replace(official, name=name))
        if is_ogb_dataset(
            source
        ):  # another library's class may have only `get_idx_split` in common with OGB's
            metric = "roc-auc" if getattr(source, "eval_metric", None) == "rocauc" else data.metric
            data = replace(data, name=getattr(source, "name", data.name), metric=metric)
        if data.labels is None or (data.split is not None and split != "random"):
            return data
        return replace(data, split=sample_split(data.labels, valid=0 if split == "random" else 0.1))

    return resolve_source(graph, options), add_split
