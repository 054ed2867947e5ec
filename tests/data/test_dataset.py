import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import dgl_infomax as di
from dgl_infomax.data.dataset import is_same_preprocessing
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.data.schema import Relation, Schema
from dgl_infomax.utils.backend import dgl

EDGES = pd.DataFrame({"source": list("abcd"), "target": list("bcda")})


def convert(*args, directed=False):
    return as_graph_data(*args, directed=directed, weighted=False)


@pytest.fixture
def data():
    return di.load(EDGES, features=pd.DataFrame({"id": list("abcd"), "size": [0.5, 2, 7, 3]}), directed=True)


def test_load_does_not_import_dgl(tmp_path):
    script = """
import sys, dgl_infomax as di
di.prepare(sys.argv[1] + "/edges.csv", sys.argv[1] + "/store")
di.hold_out(di.load(sys.argv[1] + "/store", split="random"), 0.3)
print("dgl" in sys.modules)
"""
    (tmp_path / "edges.csv").write_text("source,target\n0,1\n1,2\n2,0\n2,3\n")
    process = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert process.stdout.strip() == "False", process.stderr


def test_replace_shares_the_graph_or_takes_a_new_one(data):
    other = replace(data, features=torch.ones(4, 2), preprocessing={})
    assert isinstance(other.topology, CSCGraph) and other.csc is data.csc
    assert replace(data, graph=dgl.graph(([0], [3]))).csc.indices.tolist() == [3, 0]
    assert replace(data, name="copy").graph.adj_tensors("csc")[1].equal(data.csc.indices)


def test_view_describes_the_dataset_that_returned_it(data):
    assert data.graph is data.graph
    other = replace(data, features=torch.ones(4, 1), preprocessing={"kind": "other"})
    for dataset in (data, other, data):
        inputs = convert(dataset.graph, dataset.features)
        assert (inputs.preprocessing, inputs.read_options) == (dataset.preprocessing, dataset.read_options)
        assert inputs.node_ids.tolist() == list("abcd")


def test_in_place_changes_to_the_view_take_effect(data):
    data.graph.add_edges(0, 2)
    assert convert(data, directed=True).csc.num_edges == 5


def test_copies_of_the_view_are_ordinary_dgl_graphs(data, tmp_path):
    dgl.save_graphs(str(tmp_path / "graph.bin"), [data.graph])
    serialized = pickle.dumps(data.graph)
    assert b"dgl_infomax" not in serialized
    for graph in (pickle.loads(serialized), data.graph.add_self_loop(), data.graph.local_var()):
        inputs = convert(graph, data.features)
        assert (inputs.node_ids, inputs.preprocessing, inputs.csc.num_edges) == (None, {}, 8)


def test_user_supplied_dgl_graph_is_converted_with_the_models_options():
    data = di.Dataset("path", graph=dgl.graph(([0, 1], [1, 2])), features=torch.eye(3), node_ids=np.arange(3))
    assert [convert(data, directed=flag).csc.num_edges for flag in (False, True)] == [4, 2]


def test_derived_features_stand_for_no_features():
    data = di.load(EDGES)
    assert convert(data.graph, data.features).is_featureless
    assert not convert(data.graph, data.features.clone()).is_featureless
    assert pickle.loads(pickle.dumps(data)).features.equal(data.features)


def test_homogeneous_graph_has_a_schema_that_is_stored_as_none(data):
    schema = data.graph_schema
    assert (data.schema, schema.as_dict(), schema.has_node_types) == (None, None, False)
    assert (schema.rows_of("node"), schema.get_column_slice("node")) == (slice(0, 4), slice(0, 1))
    assert Schema.from_dict(None, 4) == data.csc.graph_schema
    assert data.csc.get_relation_indices().tolist() == [0] * 4


def test_preprocessing_comparison_ignores_notes_and_keys_that_older_rules_lack():
    def describe(notes=(), **rule):
        table = {"kind": "table", "notes": list(notes), "columns": [{"column": "a", "mean": 1} | rule]}
        return {"kind": "typed", "types": {"notes": table}}

    assert is_same_preprocessing(describe(["x"]), describe(unit="s", fingerprint="1"))
    assert not is_same_preprocessing(describe(fingerprint="1"), describe(fingerprint="2"))
    assert not is_same_preprocessing(describe(), describe(mean=2))
    assert not is_same_preprocessing(describe(), describe(scale=2))


def test_schema_repr_is_stable_because_checkpoint_digests_hash_it():
    assert repr(Schema(("a",), (0, 2), (0, 1), (Relation("r", "a", "a"),))) == (
        "Schema(types=('a',), starts=(0, 2), columns=(0, 1), relations=(Relation(name='r', source='a', target='a'),))"
    )
