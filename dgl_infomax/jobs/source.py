"""A job's source: the arguments that load it, the paths that it reads, and their record in the run."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.graph_spec import build_graph_spec
from dgl_infomax.io.ogb_objects import is_ogb_object
from dgl_infomax.io.options import FileOptions, resolve_paths
from dgl_infomax.io.resolver import find_dataset_name, is_table
from dgl_infomax.models.base import Method
from dgl_infomax.utils.filesystem import resolve_user_path

_DIRECTORY_KEYS, _FILE_KEYS = ("data_dir", "cache_dir"), ("features", "labels")


class JobSource(NamedTuple):
    source: Any
    options: dict[str, Any]  # keywords of `load`, with absolute paths
    paths: list[Path]  # the files, directories and glob patterns that are read
    directories: list[Path]  # `data_dir` and `cache_dir`
    record: dict[str, Any]  # the source and the options in JSON types; empty if any of them is in memory

    @classmethod
    def from_arguments(cls, source: Any, options: dict[str, Any], model: Method[Any]) -> Self:
        """Complete the `options` of `load` with those that `model` requires or was trained with."""
        options = options | {k: str(resolve_user_path(options[k])) for k in _DIRECTORY_KEYS if options.get(k)}
        options |= {key: True for key in ("directed", "weighted") if getattr(model.settings, key)}
        options |= {key: value for key in ("preprocessing", "read_options") if (value := getattr(model, key))}
        directories = [Path(options[key]) for key in _DIRECTORY_KEYS if options.get(key)]
        is_named = isinstance(source, str | os.PathLike)
        # For a graph object, `features` may name attributes.
        if not is_named and (not is_table(source) or is_ogb_object(source)):
            return cls(source, options, [*getattr(source, "source_files", ())], directories, {})
        if is_named and not find_dataset_name(source):
            path = resolve_user_path(source)
            source = path if path.exists() or "*" in str(source) else source
        files = {key: resolve_files(options[key]) for key in _FILE_KEYS if options.get(key) is not None}
        types = options.get("types") or model.read_options.get("types")
        tables = build_graph_spec(source, FileOptions(**files, types=types)).sources
        is_on_disk = is_named and all(isinstance(table, str | os.PathLike) for table in tables)
        is_on_disk &= isinstance(options.get("split"), str | None)
        record = {"source": os.fspath(source), "options": options | files} if is_on_disk else {}
        paths = [path for path in (source, *tables) if isinstance(path, Path)]
        return cls(source, options | files, paths, directories, record)


def resolve_files(files: Any) -> Any:
    """Return a file, or a list or dict of files, with each path as an absolute string."""
    if isinstance(files, list | tuple):
        return resolve_files(files[0]) if len(files) == 1 else list(map(resolve_files, files))
    resolved = resolve_paths(files)
    if isinstance(resolved, dict):
        return {name: resolve_files(file) for name, file in resolved.items()}
    return str(resolved) if isinstance(resolved, Path) else resolved


def validate_hold_out(hold_out: float | None, split_options: dict[str, Any], model: Method[Any]) -> None:
    """Raise `InputError` if `split_options` lack the fraction `hold_out`, or if `model` may have seen its edges."""
    if hold_out is None and (name := next(filter(split_options.get, split_options), None)):
        raise InputError(f"{Option(name)} requires a fraction: {Option('hold_out', 0.2)}.")
    if hold_out is not None and model.has_trained_weights:
        raise InputError(
            f"{Option('hold_out')} needs a new model: this one may have seen the held-out edges."
        )
