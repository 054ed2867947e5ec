"""The options for reading a user's files. Each field is a keyword of `load` and a command-line flag."""

import glob
import re
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.delta import LOG_DIRECTORY, list_delta_files
from dgl_infomax.preprocessing.names import split_names
from dgl_infomax.utils.filesystem import resolve_user_path

ENDPOINT_OPTIONS = ("source_column", "target_column")
# These apply only to an edge table, and so not to a matrix or a graph object.
EDGE_TABLE_OPTIONS = (
    *ENDPOINT_OPTIONS,
    "relation_column",
    "time_column",
    "edge_attributes",
    "header",
    "id_lists",
)
EDGE_OPTIONS = (*EDGE_TABLE_OPTIONS, "types", "weighted", "weight_column", "missing_ends", "edge_format")


def _declare_option(help_text: str, *choices: str, default: Any = None, **argparse_options: Any) -> Any:
    metadata = {"help": help_text, **argparse_options} | ({"choices": choices} if choices else {})
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class FileOptions:
    """A column is specified by its name, in any letter case, or by its position from 1. `features` becomes a list."""

    features: Any = _declare_option(  # noqa: RUF009
        "a table with ids, .npy, sparse .npz or JSON; repeat it to join tables; TYPE=FILE for one node type",
        action="append",
    )
    labels: Any = _declare_option(  # noqa: RUF009
        "node labels, used only to evaluate: a table with ids, .npy or JSON; TYPE=FILE for one node type",
        action="append",
    )
    label_column: str | None = _declare_option("the label column, in the labels or else in the features")
    id_column: str | None = _declare_option("the node id column (default: the one that matches the edges)")
    ignore_columns: str | None = _declare_option("comma-separated columns to exclude from the features")
    text_model: str | None = _declare_option(
        "a sentence-transformers model for free text: a name or directory"
    )
    edge_format: str | None = _declare_option(
        "the format of the edge file (default: by extension)",
        "table",
        "adjlist",
        "graphml",
        "gexf",
        "gml",
        "pajek",
    )
    source_column: str | None = _declare_option("the edge list's column of source nodes")
    target_column: str | None = _declare_option("the edge list's column of target nodes")
    types: str | None = _declare_option("the source and target node types, such as user,item or user,user")
    relation_column: str | None = _declare_option("the edge list's column that names each edge's relation")
    time_column: str | None = _declare_option("the edge list's dates or times; the latest edges are held out")
    edge_attributes: str | None = _declare_option(
        "the edge list's columns to aggregate onto the nodes, or all"
    )
    weighted: bool = _declare_option("use the edge weights", default=False)
    weight_column: str | None = _declare_option(
        "the edge list's weight column (implies a weighted graph). Duplicates of one direction are summed, and an "
        "undirected edge takes the maximum of its two directions"
    )
    id_lists: str | None = _declare_option(
        "whether an endpoint such as a;b;c lists several nodes", "yes", "no"
    )
    missing_ends: str | None = _declare_option(
        "skip edges with a missing endpoint, or keep NULL as an id", "skip", "keep"
    )
    header: str | None = _declare_option("whether the edge list's first row is a header", "yes", "no")
    features_header: str | None = _declare_option("whether the features' first row is a header", "yes", "no")
    labels_header: str | None = _declare_option("whether the labels' first row is a header", "yes", "no")
    nodes_header: str | None = _declare_option("whether the node list's first row is a header", "yes", "no")
    label_lists: str | None = _declare_option("whether a cell such as a,b lists several labels", "yes", "no")
    minus_one: str | None = _declare_option("the meaning of the label -1", "class", "unlabelled")
    missing: str | None = _declare_option("additional comma-separated words for a missing number or label")
    decimal: str | None = _declare_option("the decimal separator, where 1,250 is ambiguous", "point", "comma")
    dates: str | None = _declare_option("how to parse 01/02/2024", "day-first", "month-first")

    def __post_init__(self) -> None:
        for option in fields(self):
            choices, value = option.metadata.get("choices"), getattr(self, option.name)
            if choices and not isinstance(value, dict) and value not in (None, *choices):
                raise InputError(f"{option.name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
        features = self.features if isinstance(self.features, list | tuple) else [self.features]
        object.__setattr__(
            self, "features", [resolve_paths(source) for source in features if source is not None]
        )
        object.__setattr__(self, "labels", resolve_paths(self.labels))
        if len(self.endpoint_types) != 2 or not all(self.endpoint_types):
            raise InputError(
                f"{Option('types')} must name the source type and the target type, such as user,item or user,user; "
                f"got {self.types!r}."
            )

    @property
    def endpoint_types(self) -> list[str]:
        return ["node", "node"] if self.types is None else split_names(self.types)

    @property
    def use_weights(self) -> bool:
        by_table = self.weight_column if isinstance(self.weight_column, dict) else {"": self.weight_column}
        return self.weighted or any(column is not None for column in by_table.values())


def resolve_paths(source: Any) -> Any:
    """Resolve the paths in the option value `source`. `user=users.csv` becomes a dict, unless that file exists."""
    if isinstance(source, dict):
        return {name: resolve_paths(value) for name, value in source.items()}
    if not isinstance(source, str | PathLike):
        return source
    path = resolve_user_path(source)
    match = isinstance(source, str) and re.fullmatch(r"([\w -]+)=(.+)", source)
    return {match[1]: resolve_user_path(match[2])} if match and not list_source_files(path) else path


def list_source_files(source: Path) -> list[Path]:
    """Return the file `source` itself, or the nonempty part files of the directory or glob pattern `source`."""
    if source.is_dir():
        paths = [
            p for p in source.rglob("*") if not re.search(r"(^|/)[._]", p.relative_to(source).as_posix())
        ]
    elif source.exists() or str(source) == "-":
        return [source]
    else:
        # An existing directory, such as run[1], is not part of the pattern.
        root = next(filter(Path.is_dir, source.parents), Path())
        pattern = Path(glob.escape(str(root)), *source.parts[len(root.parts) :])
        paths = list(map(Path, glob.glob(str(pattern))))  # noqa: PTH207
    for root in (source, *source.parents) if paths else ():
        if (root / LOG_DIRECTORY).is_dir():
            paths = list(list_delta_files(root).intersection(paths))
        elif (root / ".hoodie").is_dir() or any(root.glob("metadata/*.metadata.json")):
            raise InputError(
                f"{root} is a Hudi or Iceberg table, which retains deleted rows. Export it as Parquet."
            )
    return sorted(path for path in paths if path.is_file() and path.stat().st_size)
