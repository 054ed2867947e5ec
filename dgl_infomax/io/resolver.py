"""Resolve the `source` of `load`: a dataset name, a generated graph, a file, a table, a graph object or a store."""

import difflib
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from dgl_infomax.data.dataset import Dataset, is_same_preprocessing
from dgl_infomax.data.frames import is_frame
from dgl_infomax.data.store import MANIFEST, open_store
from dgl_infomax.datasets import registry, synthetic
from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.graph_spec import build_graph_spec
from dgl_infomax.io.options import FileOptions, list_source_files
from dgl_infomax.io.read_options import ReadOptions, check_read_options
from dgl_infomax.utils.filesystem import PathLike, get_default_directory, resolve_user_path
from dgl_infomax.utils.read_errors import ReadContext

# A smaller source is read in about the time that it takes to start Python, so it is not cached.
LARGE_FILE_BYTES = 16 * 2**20
_LARGE_GENERATED_NODES = 10_000
_DATASET_NAMES = {name.lower(): name for name in registry.NAMES}


@dataclass(frozen=True)
class Source:
    name: str
    read: Callable[[Path], Dataset]  # takes a scratch directory
    is_large: bool = False
    files: list[Path] = field(default_factory=list)
    cache_key: dict[str, Any] = field(default_factory=dict)  # what the result depends on besides `files`
    paths: tuple[Path, ...] = ()  # the user's files, directories and patterns, which no output may replace


@dataclass(frozen=True)
class SourceOptions:
    """The keywords of `load` that determine the result of `Source.read`."""

    data_dir: PathLike | None = None
    directed: bool = False
    progress: bool = True
    preprocessing: dict[str, Any] | None = None
    file_keywords: dict[str, Any] = field(default_factory=dict)  # the specified fields of `FileOptions`
    read_options: ReadOptions = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [option.name for option in fields(FileOptions)]
        if unknown := sorted(self.file_keywords.keys() - names):
            raise InputError(
                f"there is no option {unknown[0]!r}. The options for files are {', '.join(names)}."
            )

    @cached_property
    def file_options(self) -> FileOptions:
        return FileOptions(**self.file_keywords)


def find_dataset_name(source: Any) -> str | None:
    """Return the dataset that `source` names, if any. A dataset takes precedence over a path of that name."""
    return _DATASET_NAMES.get(source.lower()) if isinstance(source, str) else None


def is_table(source: Any) -> bool:
    """Return whether `source` is a DataFrame of edges, or a dict of tables."""
    return is_frame(source) or isinstance(source, dict)


def resolve_source(source: Any, options: SourceOptions) -> Source:
    """Return the `Source`, whose `read` fills `Dataset.read_options` and checks them against those of `options`."""
    expected = options.read_options
    options = replace(
        options,
        directed=options.directed or expected.get("directed", False),
        file_keywords=options.file_keywords | ({"weighted": True} if expected.get("weighted") else {}),
    )
    resolved = _dispatch_source(source, options)

    def read(directory: Path) -> Dataset:
        data = resolved.read(directory)
        check_read_options(expected, data.read_options)
        flags = {
            "directed": options.directed or data.csc.directed,
            "weighted": bool(options.file_keywords.get("weighted")),
        }
        return replace(data, read_options=flags | data.read_options)

    return replace(resolved, read=read)


def _dispatch_source(source: Any, options: SourceOptions) -> Source:
    if is_table(source):
        return _resolve_files(source, options)
    if isinstance(source, Dataset):
        return _resolve_loaded(source, "the Dataset", options)
    if not isinstance(source, str | os.PathLike):
        return Source("graph", partial(_read_graph_object, source, options))
    text = os.fspath(source)
    if text.startswith(synthetic.PREFIX):
        return _resolve_generated(text, options)
    if name := find_dataset_name(source):
        return _resolve_named(name, options)
    path = Path(text) if text == "-" else resolve_user_path(text)
    files = list_source_files(path)
    if not files and not path.exists():
        names = [*registry.NAMES, *(synthetic.PREFIX + name for name in synthetic.SHAPES)]
        hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(text, names, 1))
        raise InputError(
            f"there is no file, store or dataset {text!r}.{hint} The datasets are {', '.join(names)}."
        )
    # Any other directory holds the parts of a table.
    if path.is_dir() and (not files or any(path.glob("*.npy")) or (path / MANIFEST).exists()):
        return _resolve_loaded(replace(open_store(path), source_files=(path,)), str(path), options)
    return _resolve_files(path, options)


def _read_graph_object(graph: Any, options: SourceOptions, directory: Path) -> Dataset:
    """Read a graph object, or the one in a file of `dgl.save_graphs`."""
    from dgl_infomax.io.objects import read_object
    from dgl_infomax.io.saved_graphs import read_saved_graph

    # The default weight column of a table corresponds to the default weight attribute of a graph object.
    stored = options.read_options.get("weight_column")
    default = stored if isinstance(stored, str) and stored not in ("weight", "column 3") else None
    weight = options.file_keywords.get("weight_column") or default
    weights: dict[str, Any] = {"weighted": True, "weight_column": weight} if weight else {}
    keywords: dict[str, Any] = {"directed": options.directed, "preprocessing": options.preprocessing}
    if isinstance(graph, Path):
        data = read_saved_graph(graph, FileOptions(**options.file_keywords | weights), directory, **keywords)
    else:
        data = read_object(graph, options.file_keywords | weights, directory, **keywords)
    return replace(data, read_options=weights)


def _resolve_generated(name: str, options: SourceOptions) -> Source:
    shape = synthetic.parse_shape(name)
    _reject_file_options(name, options.file_options)
    return Source(
        name,
        lambda directory: synthetic.generate_dataset(
            ReadContext(name, [], directory, False, options.progress)
        ),
        shape.nodes > _LARGE_GENERATED_NODES,
        cache_key=asdict(shape),
    )


def _resolve_named(name: str, options: SourceOptions) -> Source:
    _reject_file_options(name, options.file_options)
    data_directory = get_default_directory(options.data_dir, "DGL_INFOMAX_DATA", "data")
    entry, files = registry.locate_dataset(name, data_directory, options.progress)
    return Source(
        name,
        lambda directory: entry.read(ReadContext(name, files, directory, options.directed, options.progress)),
        entry.large,
        files,
        {"directed": options.directed},
        tuple(files),
    )


def _reject_file_options(source_name: str, options: FileOptions) -> None:
    for name, value in vars(options).items():
        if hasattr(value, "shape") or value:
            raise InputError(
                f"{Option(name)} applies to a file of edges, and {source_name} is not one. Omit it."
            )


def _resolve_loaded(data: Dataset, source_name: str, options: SourceOptions) -> Source:
    """Use a store or a `Dataset` as it is, provided that it satisfies `options`."""
    weighted = options.file_options.weighted
    _reject_file_options(source_name, replace(options.file_options, weighted=False))
    graph = data.to_csc(directed=options.directed, weighted=weighted)
    is_unsatisfied = {
        "directed": options.directed and not graph.directed,
        "weighted": weighted and graph.weights is None,
    }
    if name := next(filter(is_unsatisfied.get, is_unsatisfied), None):
        raise InputError(
            f"the graph in {source_name} is not {name}. "
            f"Omit {Option(name, True)}, or prepare it again with that option."
        )
    if options.preprocessing and not is_same_preprocessing(options.preprocessing, data.preprocessing):
        raise InputError(
            f"the features in {source_name} were not made as the model's were. Pass the original files instead."
        )
    return Source(
        data.name, lambda _: replace(data.without_derived_features(), topology=graph), paths=data.source_files
    )


def _resolve_files(source: Any, options: SourceOptions) -> Source:
    file_options = options.file_options
    if file_options.types is None:
        file_options = replace(file_options, types=options.read_options.get("types"))

    def read(directory: Path) -> Dataset:
        from dgl_infomax.io.reader import read_files

        if isinstance(source, Path) and source.suffix.lower() in (".bin", ".dgl"):
            return _read_graph_object(source, options, directory)
        return read_files(
            source,
            file_options,
            directed=options.directed,
            directory=directory,
            preprocessing=options.preprocessing,
            progress=options.progress,
            defaults=options.read_options,
        )

    spec = build_graph_spec(source, file_options)
    paths = tuple(dict.fromkeys(path for path in (source, *spec.sources) if isinstance(path, Path)))
    files = list(dict.fromkeys(file for path in paths for file in list_source_files(path) or [path]))
    # A source that is partly in memory is never cached.
    is_on_disk = all(isinstance(table, Path) for table in spec.sources) and all(map(Path.is_file, files))
    if not is_on_disk or sum(file.stat().st_size for file in files) < LARGE_FILE_BYTES:
        return Source(spec.name, read, files=files, paths=paths)
    cache_key = {
        "tables": repr(spec),
        "directed": options.directed,
        "preprocessing": options.preprocessing,
        "read_options": options.read_options,
    }
    return Source(spec.name, read, True, files, cache_key, paths)
