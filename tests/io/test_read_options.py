import json

import networkx as nx
import pandas as pd
import pytest

from dgl_infomax.errors import InputError
from dgl_infomax.io.load import load

PAYMENTS = pd.DataFrame(
    {"payer": [1, 2, 3], "shop": [1, 1, 2], "amount": [5, 6, 7], "weight": [1, 2, 3], "via": list("aba")}
)
OPTIONS = {"types": "user,shop", "source_column": 1, "weight_column": "AMOUNT", "relation_column": "via"}


def get_read_options(source, **options):
    return json.loads(json.dumps(load(source, **options).read_options))


def test_read_options_reproduce_graph_from_reordered_columns(edges_of):
    stored = get_read_options(PAYMENTS, directed=True, **OPTIONS)
    assert stored == {
        "directed": True,
        "weighted": True,
        "source_column": "payer",
        "target_column": "shop",
        "weight_column": "amount",
        "relation_column": "via",
        "edge_attributes": None,
        "types": ["user", "shop"],
    }
    expected = load(PAYMENTS, directed=True, **OPTIONS)
    snapshot = PAYMENTS.iloc[:, ::-1]
    for data in (load(snapshot, **stored), load(snapshot, read_options=stored, weight_column=3)):
        assert edges_of(data) == edges_of(expected)
        assert data.schema.relations == expected.schema.relations


@pytest.mark.parametrize(
    "options", [{"weight_column": "weight"}, {"types": "a,b"}, {"edge_attributes": "weight"}]
)
def test_conflicting_option_raises(options):
    with pytest.raises(InputError, match=f"trained with `{next(iter(options))}`"):
        load(PAYMENTS, read_options=get_read_options(PAYMENTS, **OPTIONS), **options)


def test_detected_weight_column_is_reused_and_required(edges_of):
    edges = pd.DataFrame({"from": [1, 2], "to": [2, 3], "amount": [5, 6]})
    stored = get_read_options(edges, weighted=True, directed=True)
    snapshot = edges.set_axis(["src", "dst", "amount"], axis=1).assign(weight=1)
    graph = nx.from_pandas_edgelist(snapshot, "src", "dst", True, nx.DiGraph)
    for source in (snapshot, graph):
        assert edges_of(load(source, read_options=stored)) == {("1", "2"): 5, ("2", "3"): 6}
    with pytest.raises(InputError, match="no column 'amount'"):
        load(snapshot.drop(columns="amount"), read_options=stored)


def test_read_options_are_kept_per_table(edges_of):
    tables = {("payer", "shop"): PAYMENTS[["payer", "shop", "amount"]], ("a", "b"): PAYMENTS.iloc[:, :2]}
    stored = get_read_options(tables, weighted=True)
    assert stored["weight_column"] == {"payer-shop payer shop": "amount", "a-b a b": None}
    snapshot = tables | {("payer", "shop"): PAYMENTS}
    for data in (load(snapshot, **stored), load(snapshot, read_options=stored)):
        assert edges_of(data) == edges_of(load(tables, weighted=True))
    with pytest.raises(InputError, match="for 'payer-shop payer shop'"):
        load(
            snapshot | {("payer", "shop"): {"file": PAYMENTS, "weight_column": "weight"}}, read_options=stored
        )


def test_stored_table_names_ignore_letter_case(edges_of):
    def get_tables(name, **options):
        return {
            ("payer", name, "shop"): {"file": PAYMENTS.iloc[:, :4], **options},
            ("a", "b"): PAYMENTS.iloc[:, :2],
        }

    trained = load(get_tables("pays", weight_column="amount", edge_attributes="weight"))
    stored = {"read_options": trained.read_options, "preprocessing": trained.preprocessing}
    snapshot = load(get_tables("PAYS"), **stored)
    assert edges_of(snapshot) == edges_of(trained)
    assert snapshot.features.to_dense().equal(trained.features.to_dense())
    with pytest.raises(InputError, match="trained with `weight_column`"):
        load(get_tables("PAYS", weight_column="weight"), **stored)
