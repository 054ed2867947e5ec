"""Named datasets against DGL's and OGB's own loaders. No test here can reach a publisher."""

import gzip
import hashlib
import http.server
import io
import json
import os
import pickle
import shutil
import threading
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import networkx
import numpy as np
import pandas
import pytest
import scipy.sparse
import torch

import dgl_infomax as di
from dgl_infomax.data.subgraph import induce_subgraph
from dgl_infomax.datasets import archive, download, ogb_node
from dgl_infomax.evaluation.labels import as_labels
from dgl_infomax.evaluation.probes import Probe
from dgl_infomax.io import cache
from dgl_infomax.utils.backend import dgl, import_ogb

NODES = 60


class Publisher(http.server.BaseHTTPRequestHandler):
    """Serves `server.files` with range requests. `server.scripted` holds (status, headers, body) to send first."""

    def do_GET(self):
        server, start = self.server, int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requested_paths.append(self.path)
        server.request_headers.append(self.headers)
        if server.scripted:
            return self.respond(*server.scripted.pop(0))
        body = server.files.get(self.path)
        if body is None or server.sent_bytes >= server.byte_limit:
            return self.send_error(404 if body is None else 503)
        headers = server.get_validators(body)
        is_current = self.headers["If-Range"] in (None, *headers.values()) or server.ignores_if_range
        if not (server.supports_ranges and "Range" in self.headers and is_current):
            status, start = 200, 0
        elif start >= len(body):
            return self.respond(
                416, {"Content-Range": f"bytes */{len(body)}", "Content-Type": "text/html"}, b"<p>"
            )
        else:
            status, start = 206, max(start + server.range_shift, 0)
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        server.sent_bytes += len(body[start:][: server.truncate_at])
        self.respond(status, headers, body[start:], server.truncate_at)

    def respond(self, status, headers, body, truncate_at=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[:truncate_at])

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def publisher(monkeypatch, tmp_path):
    """A server on loopback, which replaces every publisher's URL."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Publisher)
    server.files, server.requested_paths, server.sent_bytes = {}, [], 0
    server.supports_ranges, server.truncate_at, server.byte_limit = True, None, float("inf")
    server.scripted, server.request_headers, server.range_shift, server.ignores_if_range = [], [], 0, False
    server.get_validators = lambda body: {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
    monkeypatch.setattr(download, "RETRY", download.RETRY.new(backoff_factor=0))
    server.url = f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    read_metadata = ogb_node.read_metadata
    monkeypatch.setattr(
        ogb_node,
        "read_metadata",
        lambda name: read_metadata(name) | {"url": server.url + Path(read_metadata(name)["url"]).name},
    )
    monkeypatch.setenv("DGL_REPO", server.url)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(archive, "CHUNK_VALUES", 50)
    monkeypatch.setattr(ogb_node, "_BLOCK_BYTES", 500)
    yield server
    server.shutdown()
    server.server_close()


def create_dgl_directory(publisher, name):
    digest = hashlib.sha1(f"{publisher.url}dataset/{name}.zip".encode()).hexdigest()[:8]
    directory = Path(os.environ["DGL_DOWNLOAD_DIR"], f"{name}_{digest}")
    directory.mkdir(parents=True)
    return directory


def get_edge_set(sources, targets, both=False):
    pairs = {(u, v) for u, v in zip(sources.tolist(), targets.tolist(), strict=True) if u != v}
    return pairs | {(v, u) for u, v in pairs} if both else pairs


def write_csv(path, rows, header=""):
    path = Path(f"{path}.csv.gz")
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, "%s", ",", header=header, comments="")


def write_ogbn(root, name):
    rng = np.random.default_rng(0)
    name = name.removesuffix("-typed")
    directory = root / name.replace("-", "_")
    raw = directory / "raw"
    split = (
        directory / "split" / {"ogbn-products": "sales_ranking", "ogbn-proteins": "species"}.get(name, "time")
    )
    raw.mkdir(parents=True)
    (directory / "processed").mkdir()
    (directory / f"RELEASE_v{2 if name == 'ogbn-mag' else 1}.txt").touch()
    edges, x = rng.integers(NODES - 2, size=(200, 2)), rng.standard_normal((NODES, 5)).round(6)
    labels, years = rng.integers(4, size=(NODES, 1)), np.full((NODES, 1), 2020)
    if name == "ogbn-papers100M":
        np.savez_compressed(
            raw / "data.npz",
            edge_index=edges.T.copy(),
            num_nodes_list=[NODES],
            num_edges_list=[200],
            node_feat=x.astype(np.float32),
            node_year=years,
        )
        np.savez_compressed(
            raw / "node-label.npz", node_label=np.where(np.arange(NODES)[:, None] < 50, labels, np.nan)
        )
    elif name == "ogbn-mag":
        counts = {"author": NODES + 9, "field_of_study": 7, "institution": 4, "paper": NODES}
        write_csv(raw / "num-node-dict", [list(counts.values())], ",".join(counts))
        triplets = [
            ("author", "affiliated_with", "institution"),
            ("author", "writes", "paper"),
            ("paper", "cites", "paper"),
            ("paper", "has_topic", "field_of_study"),
        ]
        write_csv(raw / "triplet-type-list", triplets)
        for source, verb, target in triplets:
            relation = f"{source}___{verb}___{target}"
            pairs = rng.integers([counts[source] - 1, counts[target] - 1], size=(150, 2))
            for table, rows in {
                "edge": pairs,
                "num-edge-list": [len(pairs)],
                "edge_reltype": [0] * len(pairs),
            }.items():
                write_csv(raw / "relations" / relation / table, rows)
        for table, rows in {
            "node-feat/paper/node-feat": x,
            "node-feat/paper/node_year": years,
            "node-label/paper/node-label": labels,
        }.items():
            write_csv(raw / table, rows)
        for path in (raw / "nodetype-has-label", split / "nodetype-has-split"):
            write_csv(path, [[False, False, False, True]], ",".join(counts))
        split /= "paper"
    else:
        tables = {
            "edge": edges,
            "num-node-list": [NODES],
            "num-edge-list": [200],
            "node-feat": x,
            "node-label": labels,
        }
        if name == "ogbn-proteins":
            del tables["node-feat"]
            tables["node-label"], tables["node_species"] = rng.integers(2, size=(NODES, 112)), years
            tables["edge-feat"] = rng.random((200, 8)).round(3)
        for table, rows in (tables | {"node_year": years}).items():
            write_csv(raw / table, rows)
    for part, rows in zip(("train", "valid", "test"), np.split(rng.permutation(50), [20, 30]), strict=True):
        write_csv(split / part, rows)
    return directory


def zip_directory(directory, prefix, **extra):
    body = io.BytesIO()
    with zipfile.ZipFile(body, "w") as file:
        for path in directory.rglob("*"):
            file.write(path, Path(prefix, path.relative_to(directory)))
        for name, text in extra.items():
            file.writestr(name, text)
    return body.getvalue()


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "features", "classes", "train"),
    [
        ("cora", 2_708, 5_278, 1_433, 7, 140),
        ("citeseer", 3_327, 4_552, 3_703, 6, 120),
        ("pubmed", 19_717, 44_324, 500, 3, 60),
        ("amazon-photo", 7_650, 119_081, 745, 8, 765),
        ("amazon-computers", 13_752, 245_861, 767, 10, 1_376),
        ("tolokers", 11_758, 519_000, 10, 2, 5_879),
    ],
)
def test_real_graphs_match_published_counts(
    real_data, monkeypatch, name, nodes, edges, features, classes, train
):
    monkeypatch.setattr(archive, "CHUNK_VALUES", 2**16)
    data = di.load(name, data_dir=real_data)
    assert (data.graph.num_nodes(), data.graph.num_edges()) == (nodes, 2 * edges)
    assert (data.features.shape, data.features.layout) == ((nodes, features), torch.strided)
    assert (data.labels.max() + 1, len(data.split.train)) == (classes, train)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "reference", "unlabeled"), [("cora", "cora_v2", 0), ("citeseer", "citeseer", 15)]
)
def test_planetoid_equals_dgl(real_data, publisher, name, reference, unlabeled):
    directory = create_dgl_directory(publisher, reference)
    for path in (real_data / name).iterdir():
        shutil.copyfile(path, directory / path.name.replace(name, reference))
    graph = dgl.data.CitationGraphDataset(name, verbose=False)[0]
    data = di.load(name)
    is_labeled = data.labels >= 0
    assert get_edge_set(*data.graph.edges()) == get_edge_set(*graph.edges())
    assert torch.allclose(torch.nn.functional.normalize(data.features, p=1), graph.ndata["feat"])
    assert torch.equal(data.labels[is_labeled], graph.ndata["label"][is_labeled])
    assert (~is_labeled).sum() == unlabeled
    for rows, mask in {data.split.train: "train", data.split.valid: "val", data.split.test: "test"}.items():
        assert torch.equal(rows, graph.ndata[f"{mask}_mask"].nonzero()[:, 0])
    assert not publisher.requested_paths


def test_planetoid_pickle_cannot_run_code(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "cora").mkdir()
    for part in ("y", "allx", "ally", "tx", "ty", "graph", "test.index"):
        (tmp_path / "cora" / f"ind.cora.{part}").write_bytes(pickle.dumps(Call()))
    with pytest.raises(di.InputError, match=r"ind\.cora\.y.*mkdir"):
        di.load("cora", data_dir=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_reddit_equals_dgl_but_keeps_the_files_order(publisher, layout):
    rng = np.random.default_rng(0)
    directory = create_dgl_directory(publisher, "reddit")
    upper = np.triu(rng.random((NODES, NODES)) < 0.1, 1)
    scipy.sparse.save_npz(
        directory / "reddit_graph.npz", scipy.sparse.coo_matrix(upper + upper.T).asformat(layout)
    )
    x = np.c_[np.arange(NODES), rng.random((NODES, 3))]
    np.savez(
        directory / "reddit_data.npz",
        feature=x,
        label=rng.integers(5, size=NODES),
        node_types=rng.integers(1, 4, NODES),
    )
    graph = dgl.data.RedditDataset()[0]
    row = graph.ndata["feat"][:, 0].long()  # DGL permutes the nodes
    for data in (di.load("reddit"), di.load("reddit")):
        assert get_edge_set(*data.graph.edges()) == get_edge_set(
            *(row[endpoints] for endpoints in graph.edges())
        )
        assert torch.equal(data.features[row], graph.ndata["feat"])
        assert torch.equal(data.labels[row], graph.ndata["label"])
        for rows, mask in {
            data.split.train: "train",
            data.split.valid: "val",
            data.split.test: "test",
        }.items():
            assert rows.tolist() == sorted(row[graph.ndata[f"{mask}_mask"]].tolist())
    assert not publisher.requested_paths


def test_ppi_equals_dgl(publisher, monkeypatch):
    rng = np.random.default_rng(0)
    directory = create_dgl_directory(publisher, "ppi")
    for part, ids in {"train": range(1, 21), "valid": (21, 22), "test": (23, 24)}.items():
        graph_ids = np.repeat(ids, 6)
        pairs = rng.integers(6, size=(len(ids), 9, 2)) + 6 * np.arange(len(ids))[:, None, None]
        links = [{"source": u, "target": v} for u, v in [*pairs.reshape(-1, 2).tolist(), (0, 6)]]
        nodes = [{"id": i} for i in range(len(graph_ids))]
        text = json.dumps(
            {"directed": False, "multigraph": False, "graph": {}, "nodes": nodes, "links": links}
        )
        (directory / f"{part}_graph.json").write_text(text)
        arrays = {
            "graph_id": graph_ids,
            "feats": rng.random((len(nodes), 4)),
            "labels": rng.integers(2, size=(len(nodes), 3)),
        }
        for name, array in arrays.items():
            np.save(directory / f"{part}_{name}.npy", array)
    # DGL's loader relies on a default that NetworkX has since changed.
    monkeypatch.setattr(
        dgl.data.ppi.json_graph, "node_link_graph", partial(networkx.node_link_graph, edges="links")
    )
    graphs = [(mode, graph) for mode in ("train", "valid", "test") for graph in dgl.data.PPIDataset(mode)]
    for data in (di.load("ppi"), di.load("ppi")):
        assert data.metric == "micro-f1"
        assert data.graph.num_edges() == sum(len(get_edge_set(*graph.edges())) for _, graph in graphs)
        parts = [
            induce_subgraph(data, np.flatnonzero(data.graph_ids == i)) for i in np.unique(data.graph_ids)
        ]
        for part, (mode, graph) in zip(parts, graphs, strict=True):
            assert get_edge_set(*part.graph.edges()) == get_edge_set(*graph.edges())
            assert torch.equal(part.features, graph.ndata["feat"])
            assert torch.equal(part.labels, graph.ndata["label"])
            assert len(getattr(part.split, mode)) == 6
    assert not publisher.requested_paths


@pytest.fixture
def load_with_ogb(tmp_path, monkeypatch):
    """Writes a small copy of a dataset into OGB's default root, and opens it with OGB's loader."""
    loader = import_ogb("ogb.nodeproppred.dataset")
    monkeypatch.setattr(loader, "decide_download", lambda url: pytest.fail("OGB did not find the files"))

    def load(name):
        write_ogbn(tmp_path / "dataset", name)
        return loader.NodePropPredDataset(name)

    return load


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["ogbn-arxiv", "ogbn-mag", "ogbn-products", "ogbn-proteins", "ogbn-papers100M"]
)
def test_ogbn_equals_ogb(load_with_ogb, name):
    reference = load_with_ogb(name)
    (graph, labels), split = reference[0], reference.get_idx_split()
    if name == "ogbn-mag":
        edges, x = graph["edge_index_dict"]["paper", "cites", "paper"], graph["node_feat_dict"]["paper"]
        labels, split = labels["paper"], {part: rows["paper"] for part, rows in split.items()}
    else:
        edges, x = graph["edge_index"], graph["node_feat"]
    if name == "ogbn-proteins":  # OGB lists each edge in both directions
        means = pandas.DataFrame(graph["edge_feat"]).groupby(edges[1]).mean()
        x = pytest.approx(means.reindex(range(NODES), fill_value=0).to_numpy())
    for directed in (False, True, False):
        data = di.load(name, directed=directed)
        assert get_edge_set(*data.graph.edges()) == get_edge_set(*edges, both=not directed)
        assert np.all(data.features.numpy() == x)
        assert np.array_equal(data.labels, np.nan_to_num(labels.squeeze(), nan=-1))
        assert all(np.array_equal(getattr(data.split, part), rows) for part, rows in split.items())
        assert data.split.name == f"official ({reference.meta_info['split']})"


@pytest.mark.filterwarnings("ignore")
def test_typed_mag_equals_ogb(load_with_ogb):
    reference = load_with_ogb("ogbn-mag")
    (graph, labels), split = reference[0], reference.get_idx_split()
    for directed in (False, True, False):
        data = di.load("ogbn-mag-typed", directed=directed)
        schema, csc = data.schema, data.csc
        for name, count in graph["num_nodes_dict"].items():
            assert data.node_ids[schema.rows_of(name)].tolist() == list(range(count))
        assert len(schema.relations) == len(graph["edge_index_dict"])
        for (source, verb, target), (sources, targets) in graph["edge_index_dict"].items():
            is_relation = csc.get_relation_indices().numpy() == schema.relations.index((verb, source, target))
            assert get_edge_set(csc.indices[is_relation], csc.get_targets()[is_relation]) == get_edge_set(
                sources + schema.rows_of(source).start, targets + schema.rows_of(target).start, not directed
            )
        papers = schema.rows_of("paper")
        assert np.array_equal(data.features.to_dense()[papers], graph["node_feat_dict"]["paper"])
        assert np.array_equal(data.labels[papers], labels["paper"][:, 0])
        assert (data.labels >= 0).sum() == NODES
        for part, rows in split.items():
            assert np.array_equal(getattr(data.split, part) - papers.start, rows["paper"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "metric"), [("ogbn-proteins", "rocauc"), ("ogbn-mag-typed", "acc")])
def test_scores_equal_ogb_evaluator(tmp_path, name, metric):
    write_ogbn(tmp_path, name)
    data = di.load(name, data_dir=tmp_path)
    h = di.Infomax(dim=32, max_steps=2, progress=False).fit_embed(data)
    probe = Probe(h, as_labels(data, None), data.split, "default", torch.device("cpu"), 0, False)
    outputs = torch.cat(list(probe.models.iter_outputs(h, data.split.test)))[:, 0]
    evaluator_input = {
        "y_true": data.labels[data.split.test].reshape(len(outputs), -1),
        "y_pred": outputs if metric == "rocauc" else probe.models.classes[outputs.argmax(1, keepdim=True)],
    }
    expected = (
        import_ogb("ogb.nodeproppred").Evaluator(name.removesuffix("-typed")).eval(evaluator_input)[metric]
    )
    assert probe.score().test == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "table", "text"),
    [
        ("ogbn-proteins", "edge-feat", b"1,1,1,1,1,1,1,1\n" * 199),
        ("ogbn-proteins", "edge-feat", b"1,1,1,1,1,1,1,1\n" * 201),
        ("ogbn-proteins", "edge", b"0,1\n"),
        ("ogbn-proteins", "node-label", b"0,1\n" * NODES),
        ("ogbn-mag-typed", "num-node-dict", b"author,paper\n69,60\n"),
        ("ogbn-mag-typed", "relations/author___writes___paper/edge", b"0,1\n"),
    ],
    ids=range(6),
)
def test_load_names_inconsistent_ogb_file(tmp_path, name, table, text):
    (write_ogbn(tmp_path, name) / "raw" / f"{table}.csv.gz").write_bytes(gzip.compress(text))
    with pytest.raises(di.InputError, match=f"cannot read .*{table}.csv"):
        di.load(name, data_dir=tmp_path)


def test_cache_is_reused_until_source_is_edited(tmp_path, monkeypatch):
    directory = write_ogbn(tmp_path, "ogbn-arxiv")
    labels = directory / "raw" / "node-label.csv.gz"
    labels.write_bytes(gzip.compress(b"1\n" * NODES, 0))
    before = sorted(directory.rglob("*"))
    load = partial(di.load, "ogbn-arxiv", data_dir=tmp_path, cache_dir=tmp_path / "cache")
    first = load()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "write_store", None)
        assert load(split="random").split.name == "random 10/90"
        assert load().split.name == "official (time)"
    state = labels.stat()
    labels.write_bytes(gzip.compress(b"2\n" * NODES, 0))
    os.utime(labels, ns=(state.st_atime_ns, state.st_mtime_ns))
    assert labels.stat().st_size == state.st_size
    assert (load().labels == 2).all()
    assert (first.labels == 1).all()
    assert len(list((tmp_path / "cache").glob("ogbn*"))) == 1
    assert sorted(directory.rglob("*")) == before


@pytest.mark.parametrize(
    ("table", "damage"),
    [
        ("raw/edge", lambda packed: packed[:-40]),
        ("raw/edge", lambda packed: gzip.compress(b"0,1\n")),
        ("raw/edge", lambda packed: gzip.compress(b"0,1\n2,x\n")),
        ("raw/node-feat", lambda packed: packed[:-40]),
        ("raw/node-feat", lambda packed: gzip.compress(b"0.5,1\n")),
        ("raw/node-label", lambda packed: b""),
        ("split/time/test", lambda packed: gzip.compress(b"999\n")),
    ],
)
def test_load_names_damaged_ogb_file(tmp_path, table, damage):
    path = write_ogbn(tmp_path, "ogbn-arxiv") / f"{table}.csv.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(di.InputError, match=f"cannot read .*{table}"):
        di.load("ogbn-arxiv", data_dir=tmp_path, cache_dir=tmp_path / "cache")
    assert not [path for path in (tmp_path / "cache").iterdir() if path.is_dir()]


def test_download_runs_once_and_extracts_inside_its_directory(tmp_path, publisher):
    source = write_ogbn(tmp_path / "publisher", "ogbn-arxiv")
    publisher.files["/arxiv.zip"] = zip_directory(source, "arxiv", **{"../../../stray": "x"})
    for _ in range(2):
        assert di.load("ogbn-arxiv", data_dir=tmp_path / "data").graph.num_nodes() == NODES
    assert publisher.requested_paths == ["/arxiv.zip"]
    assert (tmp_path / "data/ogbn_arxiv/processed").is_dir()  # OGB's loader needs it
    assert not list(tmp_path.rglob("stray"))


def test_download_adds_missing_files_without_replacing(tmp_path, publisher):
    directory = write_ogbn(tmp_path, "ogbn-arxiv")
    publisher.files["/arxiv.zip"] = zip_directory(directory, "arxiv")
    (directory / "raw/edge.csv.gz").unlink()
    write_csv(directory / "raw/node-label", [3] * NODES)
    assert (di.load("ogbn-arxiv", data_dir=tmp_path).labels == 3).all()


def test_download_accepts_archive_without_top_level_directory(real_data, tmp_path, publisher):
    publisher.files["/dataset/cora_v2.zip"] = zip_directory(real_data / "cora", "")
    assert di.load("cora", data_dir=tmp_path).graph.num_nodes() == 2_708


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("absent", "404"),
        ("page", "not a zip"),
        ("other", "does not contain"),
        ("offline", "refused"),
    ],
)
def test_failed_download_reports_cause_and_leaves_no_files(tmp_path, publisher, fault, message):
    if fault != "absent":
        publisher.files["/dataset/reddit.zip"] = (
            b"<html>" if fault == "page" else zip_directory(tmp_path, "", notes="x")
        )
    if fault == "offline":
        publisher.shutdown()
        publisher.server_close()
    with pytest.raises(di.InputError, match=f"reddit.zip.*{message}.*`data_dir`"):
        di.load("reddit", data_dir=tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.suffix != ".lock"]


@pytest.fixture
def arxiv(tmp_path, publisher):
    """Publishes a small archive, and gives a function that loads it and checks its labels."""
    source = write_ogbn(tmp_path / "publisher", "ogbn-arxiv")
    publisher.files["/arxiv.zip"] = zip_directory(source, "arxiv")

    def load():
        labels = di.load("ogbn-arxiv", data_dir=tmp_path / "data").labels
        assert np.array_equal(labels, np.loadtxt(source / "raw/node-label.csv.gz"))
        assert not list(tmp_path.glob("data/*.partial"))

    return load


def test_download_transfers_no_byte_twice_across_truncated_responses(arxiv, publisher):
    publisher.truncate_at, publisher.byte_limit = 200, 2_000
    with pytest.raises(di.InputError, match=r"503.*resumes from them"):
        arxiv()
    publisher.byte_limit = float("inf")
    arxiv()
    assert publisher.sent_bytes == len(publisher.files["/arxiv.zip"])


def interrupt_download(arxiv, publisher, byte_count=500):
    """Leave a partial archive of `byte_count` bytes, and reset the server's records."""
    publisher.truncate_at = publisher.byte_limit = byte_count
    with pytest.raises(di.InputError, match="503"):
        arxiv()
    publisher.truncate_at, publisher.byte_limit, publisher.sent_bytes = None, float("inf"), 0
    publisher.request_headers.clear()


@pytest.mark.parametrize("change", ["same size", "longer", "shorter", "no ranges"])
@pytest.mark.parametrize("ignores_if_range", [False, True])
def test_download_restarts_if_archive_changed(arxiv, publisher, change, ignores_if_range):
    body = publisher.files["/arxiv.zip"]
    old_size = {"shorter": 3 * len(body), "longer": 1000}.get(change, len(body))
    publisher.files["/arxiv.zip"] = b"PK".ljust(old_size)
    interrupt_download(arxiv, publisher, 2 * len(body) if change == "shorter" else 500)
    publisher.files["/arxiv.zip"], publisher.supports_ranges = body, change != "no ranges"
    publisher.ignores_if_range = ignores_if_range
    arxiv()


PAST, FUTURE = "Mon, 01 Jan 2001 00:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT"


@pytest.mark.parametrize(
    ("validators", "if_range"),
    [
        ({"ETag": '"v1"', "Last-Modified": PAST}, '"v1"'),
        ({"Last-Modified": PAST}, PAST),
        ({"ETag": 'W/"v1"', "Last-Modified": PAST}, None),
        ({"Last-Modified": FUTURE}, None),
        ({}, None),
    ],
)
def test_download_resumes_only_with_strong_validator(arxiv, publisher, validators, if_range):
    publisher.get_validators = lambda body: dict(validators)
    interrupt_download(arxiv, publisher)
    arxiv()
    (headers,) = publisher.request_headers
    assert (headers["If-Range"], headers["Range"]) == (if_range, "bytes=500-" if if_range else None)
    assert publisher.sent_bytes == len(publisher.files["/arxiv.zip"]) - (500 if if_range else 0)


@pytest.mark.parametrize(("shift", "request_count"), [(-500, 1), (-100, 1), (100, 2)])
def test_download_checks_start_of_content_range(arxiv, publisher, shift, request_count):
    interrupt_download(arxiv, publisher)
    publisher.range_shift = shift
    arxiv()
    assert len(publisher.request_headers) == request_count


def test_download_accepts_416_for_complete_partial_file(arxiv, publisher, tmp_path):
    interrupt_download(arxiv, publisher)
    next(tmp_path.glob("data/*.partial/archive.part")).write_bytes(publisher.files["/arxiv.zip"])
    arxiv()
    assert (len(publisher.request_headers), publisher.sent_bytes) == (1, 0)


@pytest.mark.parametrize(
    "responses",
    [
        [(200, {"Content-Type": "text/html; charset=utf-8"})],
        [(200, {"Content-Type": "application/zip", "ETag": '"portal"'})],
        [(200, {})],
        [(206, {"Content-Type": "text/html", "Content-Range": "bytes 500-520/*"})],
        [(206, {"Content-Range": "bytes 0-20/21"}), (200, {})],
        [(416, {"Content-Range": "bytes */21"}), (200, {})],
        [(403, {"Content-Type": "text/html"})],
    ],
)
def test_html_response_leaves_partial_archive_resumable(arxiv, publisher, responses):
    interrupt_download(arxiv, publisher)
    publisher.scripted = [(*response, b"<html>Sign in.</html>") for response in responses]
    with pytest.raises(di.InputError, match=r"not a zip archive|403"):
        arxiv()
    arxiv()
    assert publisher.sent_bytes == len(publisher.files["/arxiv.zip"]) - 500


def test_download_stops_retrying_without_progress(arxiv, publisher):
    publisher.truncate_at, publisher.supports_ranges = 200, False
    with pytest.raises(di.InputError, match=r"cannot download.*IncompleteRead"):
        arxiv()
    assert len(publisher.requested_paths) < 10


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_download_checks_space_first_and_keeps_complete_archive(
    arxiv, publisher, tmp_path, monkeypatch, supports_ranges
):
    body = io.BytesIO(publisher.files["/arxiv.zip"])
    with zipfile.ZipFile(body, "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("zeros", bytes(3_000_000))
        file.writestr("noise", np.random.default_rng(0).bytes(100_000))
    publisher.files["/arxiv.zip"], publisher.supports_ranges = body.getvalue(), supports_ranges
    usage = shutil.disk_usage(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(di.InputError, match="4 MB are needed"):
        patch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=2_000_000))
        arxiv()
    # Only a server that sends ranges shows the size of the contents ahead.
    archives = [path.read_bytes() for path in tmp_path.glob("data/*.partial/archive.*")]
    assert archives == ([] if supports_ranges else [body.getvalue()])
    publisher.byte_limit = float("inf") if supports_ranges else 0
    arxiv()


@pytest.mark.parametrize("part", [b"K\x01.", b"K\x01)R.", pickle.dumps({0: None}), pickle.dumps([[1]])])
@pytest.mark.parametrize("name", ["ally", "graph"])
def test_load_names_planetoid_file_with_wrong_content(real_data, tmp_path, name, part):
    shutil.copytree(real_data / "cora", tmp_path / "cora", copy_function=shutil.copyfile)
    (tmp_path / "cora" / f"ind.cora.{name}").write_bytes(part)
    with pytest.raises(di.InputError, match=f"ind.cora.{name}"):
        di.load("cora", data_dir=tmp_path)
