import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from graphs import features, messy_graph
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data.frames import align_frame
from dgl_infomax.data.preparation import as_graph_data

SETTINGS = {"dim": 16, "max_steps": 2, "progress": False, "device": "cpu"}
FRAME = pd.DataFrame(features(width=3).numpy(), columns=["b", "c", "a"])


def prepare(graph, x=None):
    return as_graph_data(graph, x, directed=False, weighted=False)


def create_path(**attributes):
    graph = nx.path_graph(["c", "a", "b"])
    for name, values in attributes.items():
        nx.set_node_attributes(graph, dict(zip(graph, values, strict=False)), name)
    return graph


@pytest.fixture
def two_tables(tmp_path):
    (tmp_path / "e.csv").write_text("source,target\nann,bo\nbo,cy\ncy,di\n")
    for name, scale in (("a", 1), ("b", 9)):
        rows = (f"{node},{i * scale + 0.5}\n" for i, node in enumerate(["ann", "bo", "cy", "di"]))
        (tmp_path / f"{name}.csv").write_text("id,size\n" + "".join(rows))
    return lambda name, **options: di.load(tmp_path / "e.csv", features=tmp_path / f"{name}.csv", **options)


@given(st.permutations(range(6)), st.sampled_from([int, float, str]), st.booleans())
def test_frame_rows_are_matched_by_index(order, kind, named):
    frame = pd.DataFrame({"v": [10.0 * i for i in order]}, index=[kind(i) for i in order])
    graph = nx.path_graph([4, 1, 5]) if named else np.array([[0, 1], [1, 5]])
    assert prepare(graph, frame).features.ravel().tolist() == (
        [40, 10, 50] if named else [0, 10, 20, 30, 40, 50]
    )


def test_tuple_ids_match_a_multiindex():
    graph = nx.grid_2d_graph(2, 2)
    series = pd.Series([3.0, 2, 1, 0], pd.MultiIndex.from_tuples(list(graph)[::-1]))
    assert prepare(graph, series).features.ravel().tolist() == [0, 1, 2, 3]


def test_align_frame_allows_missing_labels():
    labels = align_frame(pd.Series({"b": 1, "z": 2}), np.array(["a", "b"]), "labels", allow_missing=True)
    np.testing.assert_array_equal(labels, [np.nan, 1])
    with pytest.raises(di.InputError, match="no row"):
        align_frame(pd.Series([5, 6, 7]), np.array([1, 2, 3]), "labels", allow_missing=True)


def test_columns_are_matched_by_name_after_saving_and_in_lists(tmp_path):
    graph, shuffled = messy_graph(), FRAME.sample(frac=1, random_state=0)[["a", "b", "c"]].assign(more=0.5)
    di.DGI(**SETTINGS).fit(graph, FRAME).save(tmp_path / "model.pt")
    model, expected = (
        di.load_model(tmp_path / "model.pt"),
        di.DGI(**SETTINGS).fit_embed(graph, FRAME.to_numpy()),
    )
    assert torch.equal(model.embed(graph, shuffled), expected)
    assert torch.equal(model.embed(graph, pa.Table.from_pandas(FRAME[["a", "c", "b"]])), expected)
    assert model.continued(max_steps=1).fit(graph, shuffled).feature_names == ["b", "c", "a"]
    assert torch.equal(*prepare([graph, graph], [FRAME, shuffled]).features.chunk(2))
    assert torch.equal(prepare(graph, pd.DataFrame(features().numpy()).iloc[:, ::-1]).features, features())
    with pytest.raises(di.InputError, match="lack the columns 'c'"):
        model.embed(graph, FRAME.rename(columns={"c": "d"}))


def test_inductive_training_matches_a_frame_by_index():
    data = di.load("synthetic:small@0.1")
    frame = pd.DataFrame(data.features.to_dense().numpy()).sample(frac=1, random_state=0)
    first, second = (di.DGI(**SETTINGS, inductive=True).fit(data, x) for x in (frame, None))
    assert first.digest == second.digest


def test_dgl_view_carries_ids_and_preprocessing(two_tables):
    data, other = two_tables("a"), two_tables("b")
    frame = pd.DataFrame({"size": [3.0, 2, 1, 0]}, index=["di", "cy", "bo", "ann"])
    inputs = prepare(data.graph, frame)
    assert inputs.node_ids.tolist() == ["ann", "bo", "cy", "di"]
    assert inputs.features.ravel().tolist() == [0, 1, 2, 3]
    model = di.DGI(**SETTINGS).fit(data.graph, data.features)
    for mismatched in ((other.graph, other.features), (data, frame)):
        with pytest.raises(di.InputError, match="preprocessing=model"):
            model.embed(*mismatched)
    with pytest.raises(di.InputError, match="a DataFrame"):
        di.DGI(**SETTINGS).fit(data, frame).embed(data)


def test_list_of_graphs_requires_the_same_preprocessing(two_tables):
    first, mismatched = two_tables("a"), two_tables("b")
    model = di.DGI(**SETTINGS).fit([first, two_tables("b", preprocessing=first.preprocessing)])
    for call in (model.embed, di.DGI(**SETTINGS).fit):
        with pytest.raises(di.InputError, match="preprocessing="):
            call([first, mismatched])
    with pytest.raises(di.InputError, match="preprocessing="):
        model.embed([first, mismatched], [first.features.clone(), None])


def test_conventional_feature_attribute_is_used():
    graph = messy_graph()
    graph.ndata.update({"x": features(), "label": torch.zeros(60), "train_mask": torch.ones(60).bool()})
    assert torch.equal(prepare(graph).features, features())
    network = create_path(x=[[1, 2], [3, 4], [5, 6]], age=[7, 8, 9], size=[0.5, 1.5, 2.5])
    assert prepare(network).features.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert prepare(network, ["size", "age"]).features.tolist() == [[0.5, 7], [1.5, 8], [2.5, 9]]
    assert prepare(network, []).is_featureless
    assert prepare(network).node_ids.tolist() == ["c", "a", "b"]


def test_class_like_attributes_are_omitted_with_a_warning(caplog):
    assert prepare(nx.karate_club_graph()).is_featureless
    assert "'club'" in caplog.text


@pytest.mark.parametrize(
    ("graph", "x", "message"),
    [
        (messy_graph(), FRAME.set_axis([f"n{i}" for i in range(60)]), "no row for the nodes '0'"),
        (messy_graph(), FRAME.set_axis([0, *range(59)]), "several rows for '0'"),
        (messy_graph(), FRAME.assign(user=range(59, -1, -1)), "ids in the column 'user'"),
        (messy_graph(), FRAME.set_axis(["a", "a", "b"], axis=1), "several columns named 'a'"),
        (messy_graph(), FRAME[:59], "59 rows"),
        (create_path(), FRAME[:3], "no row for the nodes 'c'"),
        (nx.path_graph([1, 0, 2]), np.eye(3), "could mean node i"),
        (nx.path_graph([1, "1"]), None, "written '1'"),
        (create_path(size=[0.5, 1.5, 2.5]), None, r"features=\['size'\]"),
        (create_path(x=[1.5, 2, 3], y=[1, 2, 3]), None, "unclear"),
        (create_path(x=[[1, 2], [3, 4]]), None, "1 nodes lack"),
        (create_path(x=[[1, 2], [3, 4], [5]]), None, "one length"),
        (create_path(), ["age"], "no node attribute 'age'"),
    ],
)
def test_unmatchable_features_are_rejected(graph, x, message):
    with pytest.raises(di.InputError, match=message):
        prepare(graph, x)


def test_dataset_frame_is_indexed_by_id(two_tables):
    data = two_tables("a")
    frame = data.frame(torch.arange(8.0).view(4, 2))
    assert (frame.index.name, frame.loc["cy"].to_dict()) == ("id", {"dim_0": 4, "dim_1": 5})
    with pytest.raises(di.InputError, match="4 nodes"):
        data.frame(torch.ones(3, 2))


def test_pyg_data_provides_features_and_weights():
    pyg = pytest.importorskip("torch_geometric.data")
    graph = messy_graph()
    data = pyg.Data(features(), torch.stack(graph.edges()), graph.edata["weight"][:, None], torch.zeros(60))
    settings = SETTINGS | {"weighted": True, "directed": True}
    assert torch.equal(di.DGI(**settings).fit_embed(data), di.DGI(**settings).fit_embed(graph, features()))
    for invalid, message in (
        (pyg.Data(features()), "no edge_index"),
        (pyg.Data(features(9), data.edge_index), "outside the 9"),
    ):
        with pytest.raises(di.InputError, match=message):
            prepare(invalid)
