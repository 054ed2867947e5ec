import gzip
from itertools import count

import pytest

from dgl_infomax.io.resolver import SourceOptions, resolve_source


@pytest.fixture
def write(tmp_path):
    """Return a function that writes text or bytes to a file, compressed if its name ends in `.gz`."""

    def write(name, content):
        content = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        path.write_bytes(gzip.compress(content) if name.lower().endswith(".gz") else content)
        return path

    return write


@pytest.fixture
def read(tmp_path, write):
    """Return a function that reads a graph. Edges, features or labels that are text are saved as CSV first."""
    counter = count()

    def read(edges, directed=True, preprocessing=None, **options):
        def save(name, content):
            return write(f"{name}.csv", content) if isinstance(content, str) else content

        options |= {name: save(name, options[name]) for name in ("features", "labels") if name in options}
        source_options = SourceOptions(None, directed, False, preprocessing, options)
        return resolve_source(save("edges", edges), source_options).read(tmp_path / f"arrays-{next(counter)}")

    return read


@pytest.fixture(scope="session")
def edges_of():
    """Return a function that maps each (source id, target id) of a dataset, as text, to its weight."""

    def edges_of(data):
        sources, targets = (data.node_ids[rows.numpy()].astype(str).tolist() for rows in data.graph.edges())
        weights = data.graph.edata["weight"].tolist() if data.graph.edata else [1] * len(sources)
        return dict(zip(zip(sources, targets, strict=True), weights, strict=True))

    return edges_of
