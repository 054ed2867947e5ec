import numpy as np
import pandas
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_infomax.data.node_ids import find_rows, match_ids, select_rows
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError

SCHEMA = Schema(("item", "user"), (0, 3, 5), (0, 0, 0), ())
NODE_IDS = np.array([10, 20, 30, 30, 40])
IDS = st.integers(-3, 30) | st.integers(-3, 30).map(str) | st.sampled_from(["007", "a", "", 2**63, 2**70])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(IDS, max_size=4), st.lists(IDS, max_size=60))
def test_match_ids_equals_a_search_by_text(ids, node_ids):
    texts = list(map(str, node_ids))
    expected = [texts.index(str(node)) if str(node) in texts else -1 for node in ids]
    assert match_ids(ids, node_ids).tolist() == expected
    assert match_ids(ids, np.array(texts, str)).tolist() == expected
    assert match_ids(ids, np.arange(31)).tolist() == [
        int(node) if str(node) in map(str, range(31)) else -1 for node in ids
    ]


@pytest.mark.parametrize(
    "ids",
    [
        [7, 5],
        ["7", 5.0],
        np.array([7.0, 5.0]),
        np.array(["7", "5"]),
        torch.tensor([7, 5], dtype=torch.int32),
        list(torch.tensor([7, 5])),
        pandas.Series([7, 5], dtype="category"),
        pandas.Index(["7", "5"]),
        pa.chunked_array([["7"], ["5"]]),
        range(7, 4, -2),
    ],
)
def test_find_rows_accepts_every_container(ids):
    assert find_rows(ids, np.array([5, 6, 7])).tolist() == [2, 0]
    assert find_rows(ids, np.array(["007", "5", "7"])).tolist() == [2, 1]


def test_find_rows_resolves_ids_within_their_types():
    pairs = [("user", 30), ("item", 30), ("item", 10)]
    for ids in (pairs, pandas.MultiIndex.from_tuples(pairs), {"user": [30], "item": np.array([30, 10])}):
        assert find_rows(ids, NODE_IDS, SCHEMA).tolist() == [3, 2, 0]
    assert find_rows([30, 30], NODE_IDS, SCHEMA, pa.array(["user", "item"])).tolist() == [3, 2]
    assert find_rows([40, 30], NODE_IDS, SCHEMA, "user").tolist() == [4, 3]
    assert find_rows([40, 10, 9], NODE_IDS, SCHEMA, allow_unknown=True).tolist() == [4, 0, -1]


def test_find_rows_rejects_unknown_and_ambiguous_ids():
    with pytest.raises(InputError, match=r"'30' is ambiguous: the types 'item' and 'user'"):
        find_rows([10, 30], NODE_IDS, SCHEMA)
    with pytest.raises(InputError, match=r"Unknown user ids '10' in run; .* such as '30', '40'"):
        find_rows([10], NODE_IDS, SCHEMA, "user", source="run")
    with pytest.raises(InputError, match="Unknown node type 'shop'"):
        find_rows([("shop", 10)], NODE_IDS, SCHEMA)


def test_select_rows_reads_nodes_as_ids_and_rows_as_indices():
    node_ids, schema = np.array([2, 0, 1]), Schema.create_homogeneous(3)
    assert select_rows(node_ids, schema) is None
    assert select_rows(node_ids, schema, nodes=[0, 2]).tolist() == [1, 0]
    assert select_rows(node_ids, schema, rows=[0, 2]).tolist() == [0, 2]
    assert select_rows(node_ids, schema, nodes=[False, True, True]).tolist() == [1, 2]
    assert select_rows(NODE_IDS, SCHEMA, nodes="user").tolist() == [3, 4]
    assert select_rows(NODE_IDS, SCHEMA, nodes={"user": [40]}).tolist() == [4]


@pytest.mark.parametrize(
    "selection",
    [
        {"rows": [3]},
        {"rows": [-1]},
        {"rows": [0.5]},
        {"rows": []},
        {"rows": "user"},
        {"nodes": []},
        {"nodes": [3]},
        {"nodes": [True, False]},
        {"nodes": np.zeros((2, 2), int)},
        {"nodes": [0], "rows": [0]},
    ],
)
def test_select_rows_rejects_invalid_selections(selection):
    with pytest.raises(InputError):
        select_rows(np.arange(3), Schema.create_homogeneous(3), **selection)
