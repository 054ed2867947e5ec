"""The graph formats that NetworkX parses. Node attributes become a feature table, and edges an edge table."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

import networkx as nx
import numpy as np
import pyarrow as pa
from bs4 import UnicodeDammit

from dgl_infomax.errors import InputError, Option, format_items
from dgl_infomax.io.arrays import validate_declared_shape
from dgl_infomax.io.edge_list import EdgeSource, read_edge_list
from dgl_infomax.io.endpoints import find_conventional_endpoints
from dgl_infomax.io.ids import validate_ids
from dgl_infomax.io.node_table import NodeTable
from dgl_infomax.io.options import ENDPOINT_OPTIONS, FileOptions
from dgl_infomax.io.table_reader import CORRUPT_FILE_HINT, TableReader
from dgl_infomax.io.tables import get_format_suffix, open_bytes, read_json
from dgl_infomax.utils.read_errors import wrap_read_errors

type Attributes = dict[str, Any]


class _ParsedGraph(NamedTuple):
    nodes: list[tuple[Any, Attributes]]
    edges: list[tuple[Any, Any, Attributes, bool]]  # the last field is whether the edge is directed


def read_graph_file(path: Path, file_format: str, options: FileOptions, scratch: Path) -> EdgeSource:
    """Read the file `path`, whose `file_format` is a key of `_PARSERS`."""
    has_two_types = len(set(options.endpoint_types)) > 1
    if (has_two_types and file_format != "adjlist") or options.source_column or options.target_column:
        raise InputError(
            f"{path} has one node type, and defines its endpoints. Omit {Option('types')}, "
            f"{Option('source_column')} and {Option('target_column')}."
        )
    # NetworkX warns about untyped attributes, which are read as text anyway.
    with wrap_read_errors(path, CORRUPT_FILE_HINT), warnings.catch_warnings(action="ignore"):
        try:
            nodes, edges = _PARSERS[file_format](path)
        except (ParseError, nx.NetworkXError, RecursionError, StopIteration) as error:
            raise ValueError(error) from error
        if not edges:
            raise ValueError("it has no edges")
    sources, targets, attributes, is_directed = zip(*edges, strict=True)
    endpoints = [pa.array(map(str, ids), pa.string()) for ids in (sources, targets)]
    columns = _create_columns(attributes)
    # An undirected edge is listed in both directions, so that it stays undirected with `directed`.
    reverse = [column.filter(~np.array(is_directed)) for column in (*endpoints[::-1], *columns.values())]
    batches = [[*endpoints, *columns.values()], reverse]
    table = TableReader(str(path), lambda: batches, ["source", "target", *columns])
    overrides: dict[str, Any] = {"source_column": "source", "target_column": "target", "id_lists": "no"}
    overrides |= {"types": options.endpoint_types, "missing_ends": "keep"}
    options = replace(options, **overrides)
    graph = read_edge_list(table, options, scratch, progress=False)
    read_options = {name: value for name, value in graph.read_options.items() if name not in ENDPOINT_OPTIONS}
    graph = replace(graph, description="", read_options=read_options)
    if has_two_types:
        return graph
    declared_ids = pa.array([str(node) for node, _ in nodes], pa.string())
    ids = pa.concat_arrays([declared_ids, *endpoints]).unique()
    columns = _create_columns([record for _, record in nodes])
    # Cytoscape's format repeats the id as the attributes `name` and `value`.
    columns = {name: column for name, column in columns.items() if name == "label" or column != declared_ids}
    features = NodeTable(str(path), declared_ids, columns).align_rows(ids)
    return replace(graph, features=replace(features, ids=validate_ids(ids, path)))


def _create_columns(records: Sequence[Attributes]) -> dict[str, pa.Array]:
    """Return one text column per attribute. Nested attributes, such as `graphics` and `viz`, are omitted."""
    names = dict.fromkeys(k for record in records for k, v in record.items() if not isinstance(v, dict))
    values = {str(name): [record.get(name) for record in records] for name in names}
    return {name: pa.array(["" if v is None else str(v) for v in cells]) for name, cells in values.items()}


def _convert_networkx(graph: nx.Graph) -> _ParsedGraph:
    edges = [(*edge, graph.is_directed()) for edge in graph.edges(data=True)]
    return _ParsedGraph(list(graph.nodes(data=True)), edges)


def _apply_labels(graph: _ParsedGraph) -> _ParsedGraph:
    """Use the attribute `label` as the id if every node has a distinct one."""
    labels = {node: str(record.get("label", "")) for node, record in graph.nodes}
    if len(set(labels.values()) - {""}) < len(labels):
        return graph
    return _ParsedGraph(
        [(labels[node], {k: v for k, v in record.items() if k != "label"}) for node, record in graph.nodes],
        [(labels[u], labels[v], record, is_directed) for u, v, record, is_directed in graph.edges],
    )


def _read_text(path: Path) -> str:
    with open_bytes(path) as stream:
        text = UnicodeDammit(stream.read(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return re.sub(r"\r\n?", "\n", text or "")


def _parse_graphml(path: Path) -> _ParsedGraph:
    """Include the nodes and edges of nested graphs, which `nx.read_graphml` drops."""
    reader = nx.GraphMLReader()
    with open_bytes(path) as stream:
        text = stream.read().replace(b"<graphml>", f'<graphml xmlns="{reader.NS_GRAPHML}">'.encode(), 1)
    root = fromstring(text)
    keys, defaults = reader.find_graphml_keys(root)
    if len(root.findall("{*}graph")) != 1 or root.findall(".//{*}hyperedge"):
        raise ValueError("expected one top-level graph without hyperedges")

    def decode_attributes(element: Element, tag: str) -> Attributes:
        record = {keys[k]["name"]: v for k, v in defaults.items() if keys[k]["for"] in (tag, "all", None)}
        return record | reader.decode_data_elements(keys, element)

    nodes = [(node.attrib["id"], decode_attributes(node, "node")) for node in root.findall(".//{*}node")]
    edges = []
    for graph in root.findall(".//{*}graph"):
        default = str(graph.get("edgedefault") == "directed").lower()
        for edge in graph.findall("{*}edge"):
            record, is_directed = decode_attributes(edge, "edge"), edge.get("directed", default) == "true"
            edges.append((edge.attrib["source"], edge.attrib["target"], record, is_directed))
    return _ParsedGraph(nodes, edges)


def _parse_gexf(path: Path) -> _ParsedGraph:
    with open_bytes(path) as stream:
        graph = _convert_networkx(nx.read_gexf(stream))
    for *_, record, _ in graph.edges:
        record.setdefault("weight", 1)  # the format's default
    return graph


def _parse_gml(path: Path) -> _ParsedGraph:
    # Published files repeat edges without declaring a multigraph, which NetworkX rejects.
    text = re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1 ", _read_text(path), count=1)
    return _apply_labels(_convert_networkx(nx.parse_gml(text, label=None)))


def _parse_pajek(path: Path) -> _ParsedGraph:
    """Parse each section separately, because NetworkX reads all sections as the type of the first."""
    text = re.sub(r"(?im)^\s*(%|\*network).*", "", _read_text(path))
    parts = re.split(r"(?m)^\s*\*(\w+)(.*)", text)[1:]
    if len(parts) < 3 or parts[0].lower() != "vertices":
        raise ValueError("expected the section *Vertices first")
    vertex_count = int(parts[1].split()[0])
    validate_declared_shape(path, (vertex_count,), text.count("\n"))
    labels = dict(re.findall(r'(?m)^\s*(\d+)[ \t]+("[^"]*"|\S+)', parts[2]))
    indices = [str(index + 1) for index in range(vertex_count)]
    vertex_lines = [f"*vertices {vertex_count}", *(f"{index} {index}" for index in indices)]
    edges = []
    for section, body in zip(map(str.lower, parts[3::3]), parts[5::3], strict=True):
        lines = [line for line in body.splitlines() if line.strip()]
        if section in ("arcs", "edges", "matrix"):
            graph = nx.parse_pajek([*vertex_lines, f"*{section}", *lines])
        elif section in ("arcslist", "edgeslist"):
            graph = nx.parse_adjlist(lines, create_using=nx.MultiDiGraph)
        else:
            raise ValueError(f"the section *{section} is not supported")
        if unknown := set(graph).difference(indices):
            raise ValueError(f"its edges have the undeclared vertices {format_items(sorted(unknown))}")
        is_directed = "edges" not in section
        edges += [(u, v, {"weight": w}, is_directed) for u, v, w in graph.edges(data="weight", default=1)]
    nodes = [(index, {"label": labels[index].strip('"')} if index in labels else {}) for index in indices]
    return _apply_labels(_ParsedGraph(nodes, edges))


def _parse_adjacency_list(path: Path) -> _ParsedGraph:
    if get_format_suffix(path) == ".json":
        neighbors = read_json(path)
        if not isinstance(neighbors, dict) or not all(isinstance(ids, list) for ids in neighbors.values()):
            raise ValueError("expected an object that maps each node to the list of its neighbors")
        neighbors = {node: list(map(str, ids)) for node, ids in neighbors.items()}
        return _convert_networkx(nx.from_dict_of_lists(neighbors, nx.DiGraph))
    text = re.sub(r"(?m)^\s*[#%].*", "", _read_text(path))
    if re.search(r'["{}]', text):
        raise ValueError("expected only unquoted node ids, without edge attributes")
    lines = [line for line in re.sub(r"(?m)[,;]|:(?=\s|$)", " ", text).splitlines() if line.strip()]
    return _convert_networkx(nx.parse_adjlist(lines, comments="\0", create_using=nx.MultiDiGraph))


def _parse_json_graph(path: Path) -> _ParsedGraph:
    document = read_json(path)
    edges_key = next((name for name in ("links", "edges") if isinstance(document.get(name), list)), None)
    if "nodes" in document and "adjacency" in document:
        return _convert_networkx(nx.adjacency_graph(document))
    if "elements" in document and "data" in document:
        return _convert_networkx(nx.cytoscape_graph(document))
    if not edges_key or not document[edges_key] or "nodes" not in document:
        raise InputError(
            f"{path} has the keys {format_items(document)}; expected 'nodes' and a nonempty 'links' or 'edges', "
            f"or a list of records. If it maps each node to its neighbors, "
            f"specify {Option('edge_format', 'adjlist')}."
        )
    names = list(first_edge) if isinstance(first_edge := document[edges_key][0], dict) else []
    indices = find_conventional_endpoints(names)
    source, target = (names[i] for i in indices) if indices else ("source", "target")
    document["multigraph"] = True
    graph = nx.node_link_graph(document, directed=True, source=source, target=target, edges=edges_key)
    if len(graph) != len(document["nodes"]):
        raise ValueError("expected a distinct 'id' for each node, and only those ids as endpoints")
    return _convert_networkx(graph)


_PARSERS: dict[str, Callable[[Path], _ParsedGraph]] = {
    "graphml": _parse_graphml,
    "gexf": _parse_gexf,
    "gml": _parse_gml,
    "pajek": _parse_pajek,
    "adjlist": _parse_adjacency_list,
    "json": _parse_json_graph,
}
