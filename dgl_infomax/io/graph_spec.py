"""The tables of a graph and the options of each: from one file's options, a `graph.toml` or a dict."""

import difflib
import tomllib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.data.schema import Relation
from dgl_infomax.errors import InputError, Option
from dgl_infomax.io.options import EDGE_OPTIONS, FileOptions, list_source_files
from dgl_infomax.utils.filesystem import resolve_user_path
from dgl_infomax.utils.read_errors import wrap_read_errors

type Section = dict[str, Any]  # the keys of one [[edges]] or [nodes.TYPE]

_OPTIONS = FileOptions.__dataclass_fields__
_PER_TYPE_OPTIONS = ("labels", "label_column", "id_column", "ignore_columns")
_EDGE_KEYS = ("file", "relation", *EDGE_OPTIONS, "missing", "decimal", "dates", "text_model")
_NODE_KEYS = (*(name for name in _OPTIONS if name not in (*EDGE_OPTIONS, "nodes_header")), "split")
_LIST_KEYS = ("features", "types", "label_column", "ignore_columns", "edge_attributes", "missing")
_EXAMPLE = (
    'Start each edge table with [[edges]], followed by file = "plays.csv" and types = ["user", "artist"].'
)


@dataclass(frozen=True)
class GraphSpec:
    name: str
    edges: dict[Relation, tuple[Any, FileOptions]]  # each edge source, by the relation of its edges
    nodes: dict[str, FileOptions]  # for every node type
    splits: dict[str, Any]  # the split file of each node type that has one

    @property
    def sources(self) -> list[Any]:
        """Every file, and every table or array in memory, that is read."""
        node_sources = [source for table in self.nodes.values() for source in (*table.features, table.labels)]
        sources = [*(source for source, _ in self.edges.values()), *node_sources, *self.splits.values()]
        return [source for source in sources if source is not None]


def build_graph_spec(source: Any, options: FileOptions) -> GraphSpec:
    """Return the tables of `source`. `options` apply to every table that does not override them."""
    name = source.name if isinstance(source, Path | Dataset) else "edges"
    node_sections: dict[str, Section] = {}
    if isinstance(source, Path) and source.suffix.lower() == ".toml":
        edge_sections, node_sections = _read_toml(source)
    elif isinstance(source, dict) and source:
        edge_sections = [_parse_dict_item(*item) for item in source.items()]
    else:
        edge_sections = [{"file": source}]
    # A trained model passes `weighted` on, although only some of its tables may have had weights.
    if any(section.get("weighted") or section.get("weight_column") for section in edge_sections):
        options = replace(options, weighted=False)
    edge_options = [_override_options(options, section) for section in edge_sections]
    table_counts = Counter(tuple(table_options.endpoint_types) for table_options in edge_options)
    edges = {}
    for section, table_options in zip(edge_sections, edge_options, strict=True):
        file, endpoint_types = section["file"], tuple(table_options.endpoint_types)
        stem = file.name.partition(".")[0] if isinstance(file, Path) else "edges"
        default_name = "-".join(endpoint_types) if table_counts[endpoint_types] == 1 else stem
        if (relation := Relation(str(section.get("relation", default_name)), *endpoint_types)) in edges:
            raise InputError(
                f"{name} has two tables of {relation.name!r}. Set a distinct `relation` for each."
            )
        edges[relation] = file, table_options
    types = sorted(set().union(*table_counts))
    for unknown in sorted(node_sections.keys() - set(types)):
        raise InputError(
            f"{name}: no edges have the type of [nodes.{unknown}]. Use one of {', '.join(types)}."
        )
    nodes = {t: _select_type_options(options, t, types) for t in types}
    nodes |= {t: _override_options(nodes[t], section) for t, section in node_sections.items()}
    splits = {t: section["split"] for t, section in node_sections.items() if "split" in section}
    return GraphSpec(name, dict(sorted(edges.items())), nodes, splits)


def _override_options(options: FileOptions, section: Section) -> FileOptions:
    return replace(options, **{name: value for name, value in section.items() if name in _OPTIONS})


def _select_type_options(options: FileOptions, node_type: str, types: list[str]) -> FileOptions:
    """Return `options` without the values for other `types`, which are given as a dict or as in `user=age`."""

    def select_value(name: str, value: Any) -> Any:
        if isinstance(value, str) and value.partition("=")[0] in types and "=" in value:
            value = dict([value.split("=", 1)])
        if isinstance(value, dict):
            for unknown in value.keys() - set(types):
                raise InputError(
                    f"{Option(name)} is specified for {unknown!r}, which is not a node type; expected one of "
                    f"{', '.join(types)}."
                )
            return value.get(node_type)
        if value is not None and name in ("features", "labels") and len(types) > 1:
            example = Option(name, f"{types[0]}=FILE", python=f"{name}={{{types[0]!r}: table}}")
            raise InputError(
                f"the graph has the types {', '.join(types)}. Specify the type of the {name}, as in {example}."
            )
        return value

    selected = [select_value("features", value) for value in options.features]
    features = [item for v in selected for item in (v if isinstance(v, list | tuple) else [v])]
    values = {name: select_value(name, getattr(options, name)) for name in _PER_TYPE_OPTIONS}
    if len(types) > 1 and all(table is None for table in (*features, values["labels"])):
        values = dict.fromkeys(values)  # this type has no table in which to search for a column
    return replace(options, features=features, **values)


def _parse_dict_item(name: Any, value: Any) -> Section:
    """Return the section for one item of a dict source. `value` is a table, or has the keys of [[edges]]."""
    section = value if isinstance(value, dict) else {"file": value}
    section = _validate_keys(section, _EDGE_KEYS, f"the table {name!r}")
    parts = name if isinstance(name, tuple) else (name,)
    if not 0 < len(parts) <= 3 or not all(isinstance(part, str) for part in parts) or "file" not in section:
        raise InputError(
            f"{name!r} does not name a table of edges; expected a dict such as {{('user', 'plays', 'artist'): frame}}."
        )
    if isinstance(section["file"], str | Path):
        section["file"] = resolve_user_path(section["file"])
    types = {"types": [parts[0], parts[-1]]} if len(parts) > 1 else {}
    return types | ({} if len(parts) == 2 else {"relation": parts[len(parts) // 2]}) | section


def _read_toml(path: Path) -> tuple[list[Section], dict[str, Section]]:
    """Return the section of each edge table, and that of each node type."""
    with wrap_read_errors(path, f"Correct it. {_EXAMPLE}"):
        document = tomllib.loads(path.read_text("utf-8-sig"))
    edges, nodes = document.pop("edges", None), document.pop("nodes", {})
    for unknown in document:
        raise InputError(f"{path} has the key {unknown!r}. Put every key under [[edges]] or [nodes.TYPE].")
    if not edges or not isinstance(edges, list) or not all(isinstance(section, dict) for section in edges):
        raise InputError(f"{path} has no [[edges]]. {_EXAMPLE}")
    if not isinstance(nodes, dict) or not all(isinstance(section, dict) for section in nodes.values()):
        raise InputError(
            f"{path}: [nodes] needs a type. Start each type's keys with a line such as [nodes.user]."
        )

    def parse_section(section: Section, keys: Collection[str], title: str) -> Section:
        location = f"{path}: {title}"
        section = _validate_keys(section, keys, location)
        for name in (name for name in ("file", "types") if name in keys and name not in section):
            raise InputError(f"{location} lacks the key {name!r}. {_EXAMPLE}")
        return {name: _parse_value(name, value, path.parent, location) for name, value in section.items()}

    return (
        [parse_section(section, _EDGE_KEYS, f"[[edges]] {i}") for i, section in enumerate(edges, 1)],
        {name: parse_section(section, _NODE_KEYS, f"[nodes.{name}]") for name, section in nodes.items()},
    )


def _validate_keys(section: Section, keys: Collection[str], location: str) -> Section:
    """Return `section` with its keys spelled as Python keywords. Raise for one that is not in `keys`."""
    section = {str(name).replace("-", "_"): value for name, value in section.items()}
    for name in sorted(section.keys() - set(keys)):
        hint = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, keys, 1))
        raise InputError(f"{location} has the unknown key {name!r}.{hint} Its keys are {', '.join(keys)}.")
    return section


def _parse_value(name: str, value: Any, directory: Path, location: str) -> Any:
    """Validate the TOML `value` of the key `name`, and resolve its paths relative to `directory`."""
    choices = _OPTIONS[name].metadata.get("choices", ()) if name in _OPTIONS else ()
    value = ("yes" if value else "no") if isinstance(value, bool) and "yes" in choices else value
    items = value if name in _LIST_KEYS and isinstance(value, list) else [value]
    if name == "weighted":
        is_valid, expected = isinstance(value, bool), "true or false"
    elif name == "types":
        items = value.split(",") if isinstance(value, str) else items
        is_valid = len(items) == 2 and all(isinstance(item, str) and item.strip() for item in items)
        expected = 'the source type and the target type, as in ["user", "artist"]'
    else:
        is_valid = value in choices if choices else all(type(v) in (str, int) and v != "" for v in items)
        expected = " or ".join(f'"{choice}"' for choice in choices) or "a quoted string"
    if not is_valid:
        raise InputError(f"{location} has {name} = {value!r}; expected {expected}.")
    if name not in ("file", "features", "labels", "split"):
        return str(directory / value) if name == "text_model" and (directory / str(value)).is_dir() else value
    paths = [directory / Path(str(item)).expanduser() for item in items]
    for missing in (path for path in paths if not path.exists() and not list_source_files(path)):
        raise InputError(
            f"{location} has {name} = {value!r}, but {missing} is missing. Paths are relative to {directory}."
        )
    return paths if name == "features" else paths[0]
