"""Heterogeneous graphs from flags, a graph.toml and dicts, compared with pandas on the same tables."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.cli.main import main

PLAYS = pd.DataFrame({"user": [1, 2, 2, 3], "artist": [1, 1, 7, 2], "plays": [4, 1, 2, 2]})
FRIENDS = pd.DataFrame({"user_a": [1, 9], "user_b": [2, 3]})
USERS = pd.DataFrame({"id": [9, 3, 2, 1, 5], "member": [1, 0, 1, 0, 1], "plan": list("abaab")})
TOML = """
[[edges]]
file = "plays.csv"
types = ["user", "artist"]
weight-column = "plays"

[[edges]]
file = "friends.csv"
types = ["user", "user"]
relation = "knows"
header = true

[nodes.user]
features = "users.csv"
label_column = "plan"
split = "split.csv"
"""
EXPECTED = {(f"user {u}", "user-artist", f"artist {a}") for u, a, _ in PLAYS.to_numpy()}
KNOWN = {("user 1", "knows", "user 2"), ("user 9", "knows", "user 3")}


def get_node_names(data):
    return [
        f"{data.schema.types[t]} {i}"
        for t, i in zip(data.schema.get_type_indices(), data.node_ids, strict=True)
    ]


def get_triples(data):
    graph, names = data.csc, get_node_names(data)
    targets = np.repeat(np.arange(len(names)), graph.indptr.diff())
    relations = [data.schema.relations[r].name for r in graph.get_relation_indices(slice(0, len(targets)))]
    return {(names[u], r, names[v]) for u, r, v in zip(graph.indices, relations, targets, strict=True)}


@pytest.fixture
def toml(write):
    for name, frame in {"plays": PLAYS, "friends": FRIENDS, "users": USERS}.items():
        write(f"{name}.csv", frame.to_csv(index=False))
    write("split.csv", "id,part\n9,train\n3,train\n1,test\n")
    return write("graph.toml", TOML)


@pytest.mark.parametrize("columns", [["user", "artist"], ["plays", "artist", "user"]])
def test_node_types_have_separate_id_spaces(columns):
    data = di.load(PLAYS[columns], types="user,artist", directed=True)
    assert get_node_names(data) == ["artist 1", "artist 2", "artist 7", "user 1", "user 2", "user 3"]
    assert get_triples(data) == EXPECTED


def test_columns_are_matched_with_types_by_their_stems():
    frame = PLAYS.set_axis(["userId", "artist_id", "rating"], axis=1).iloc[:, ::-1]
    for types in ("users,artists", "user,band"):
        data = di.load(frame, types=types)
        assert data.node_ids.tolist() == [1, 2, 7, 1, 2, 3]


def test_toml_and_dict_give_same_graph(toml):
    tables = {("user", "artist"): {"file": PLAYS, "weighted": True}, ("user", "knows", "user"): FRIENDS}
    in_memory = di.load(tables, features={"user": USERS}, label_column="plan", directed=True)
    for data in (in_memory, di.load(toml, directed=True)):
        assert get_triples(data) == EXPECTED | KNOWN
        assert get_node_names(data)[3:] == [f"user {i}" for i in (1, 2, 3, 5, 9)]
        assert data.features.to_dense().ravel().tolist() == [0, 0, 0, 0, 1, 0, 1, 1]
        assert data.labels.tolist() == [-1, -1, -1, 0, 0, 1, 1, 0]
        assert sorted(data.graph.edata["weight"].tolist()) == pytest.approx([0.5, 1, 1, 1, 1, 2])
    assert (data.split.train.tolist(), data.split.test.tolist()) == ([5, 7], [3])


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from("xyz"), st.integers(0, 5)), min_size=1))
def test_relation_column_assigns_relations(rows):
    rows = {(u, v): r for u, r, v in rows}
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "e.txt")).write_text(
            "".join(f"{u}\t{r}\t{v}\n" for (u, v), r in rows.items())
        )
        data = di.load(path, relation_column=2, types="a,b", header="no", directed=True)
    assert get_triples(data) == {(f"a {u}", r, f"b {v}") for (u, v), r in rows.items()}


def test_rectangular_matrix_gives_bipartite_graph(tmp_path):
    scipy.sparse.save_npz(path := tmp_path / "r.npz", scipy.sparse.csr_array([[0, 1, 0], [1, 0, 0]]))
    data = di.load(path, types="u,i", directed=True)
    assert (len(data.node_ids), get_triples(data)) == (5, {("u 0", "u-i", "i 1"), ("u 1", "u-i", "i 0")})


def test_preprocessing_fixes_feature_columns_of_snapshot(toml, write):
    preprocessing = json.loads(json.dumps(di.load(toml).preprocessing))
    write("users.csv", USERS.assign(member=1, extra=range(5)).to_csv(index=False))
    data = di.load(toml, preprocessing=preprocessing, weighted=True)
    assert data.features.to_dense().tolist() == [[0]] * 3 + [[1]] * 5


def test_type_prefix_assigns_files_to_node_types(toml, write, monkeypatch):
    write("genres.csv", "id,genre\n1,pop\n2,folk\n7,pop\n")
    write("plans.csv", "id,plan\n1,a\n2,b\n")
    monkeypatch.chdir(toml.parent)
    files = "--features user=users.csv --ignore-columns user=plan --labels artist=genres.csv --labels user=plans.csv"
    command = f"embed plays.csv --types user,artist {files} --method dgi --dim 8 --max-steps 1 --no-evaluate"
    assert not main([*command.split(), "--out", "run"])
    source = di.Run("run").report["source"]
    monkeypatch.chdir("run")
    data = di.load(source["source"], **source["options"])
    assert data.class_names == ["artist: folk", "artist: pop", "user: a", "user: b"]
    assert data.features.shape == (8, 1)
    with pytest.raises(di.InputError, match="Specify the type of the features"):
        di.load(PLAYS, types="user,artist", features=USERS)
    with pytest.raises(di.InputError, match="'users', which is not a node type"):
        di.load(PLAYS, types="user,artist", features={"users": USERS})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("features =", "feature =", r"\[nodes.user\] has the unknown key 'feature'. Did you mean 'features'"),
        ('types = ["user", "user"]', "", r"\[\[edges\]\] 2 lacks the key 'types'"),
        ('["user", "artist"]', '["user"]', r"\[\[edges\]\] 1 has types = .*source type and the target type"),
        ("friends.csv", "foes.csv", "file = 'foes.csv', but .*foes.csv is missing"),
        ("[nodes.user]", "[nodes.users]", r"\[nodes.users\]. Use one of artist, user"),
        ("[nodes.user]", "[nodes]", "needs a type"),
        ("[[edges]]", "[[edge]]", "the key 'edge'"),
        ("header = true", 'header = "maybe"', 'header = \'maybe\'; expected "yes" or "no"'),
        ("header = true", 'weighted = "no"', "true or false"),
        ('"plays.csv"', "plays.csv", "line 3"),
        ('label_column = "plan"', "", "a split and no labels"),
    ],
)
def test_invalid_toml_error_names_key_and_fix(toml, old, new, message):
    toml.write_text(TOML.replace(old, new))
    with pytest.raises(di.InputError, match=rf"graph\.toml.*{message}"):
        di.load(toml)


def test_cache_is_invalidated_by_toml_or_table_change(toml, write, monkeypatch, tmp_path):
    monkeypatch.setattr("dgl_infomax.io.resolver.LARGE_FILE_BYTES", 0)

    def cached():
        return get_triples(di.load(toml, cache_dir=tmp_path / "cache", directed=True)) - EXPECTED

    assert cached() == KNOWN
    write("friends.csv", "a,b\n1,2\n")
    assert cached() == {("user 1", "knows", "user 2")}
    toml.write_text(TOML.replace("knows", "likes"))
    assert cached() == {("user 1", "likes", "user 2")}


@pytest.mark.parametrize("content", ["", "user_a,user_b\n"])
@pytest.mark.parametrize("types", ['["user", "user"]', '["user", "club"]'])
def test_empty_table_gives_relation_without_edges(toml, write, caplog, content, types):
    write("friends.csv", content)
    toml.write_text(TOML.replace('["user", "user"]', types))
    data = di.load(toml, directed=True)
    assert get_triples(data) == EXPECTED
    assert "the relation 'knows' is empty" in caplog.text
    assert np.isfinite(np.asarray(di.Infomax(dim=8, progress=False).fit_embed(data))).all()
    write("plays.csv", "user,artist,plays\n")
    with pytest.raises(di.InputError, match="no rows"):
        di.load(toml)


def test_relation_names_ignore_letter_case():
    frame = pd.DataFrame({"src": [1, 2, 3, 4], "dst": [2, 3, 4, 5], "via": ["CALL", "call", "10²", "102"]})
    data = di.load(frame, relation_column="via")
    assert [relation.name for relation in data.schema.relations] == ["102", "10²", "call"]
