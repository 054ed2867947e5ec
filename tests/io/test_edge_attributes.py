import json

import numpy as np
import pandas as pd
import pytest

import dgl_infomax as di

RANDOM = np.random.default_rng(0)
PAYMENTS = pd.DataFrame(
    {
        "source": RANDOM.integers(60, size=300),
        "target": RANDOM.integers(30, 90, size=300),
        "amount": RANDOM.random(300),
        "channel": RANDOM.choice(["card", "wire"], 300),
    }
)


def compute_expected_aggregate(edges, endpoint, ids, scaled_as=PAYMENTS):
    amounts = (edges.amount - scaled_as.amount.mean()) / scaled_as.amount.std(ddof=0)
    groups = pd.concat([amounts, pd.get_dummies(edges.channel)], axis=1).groupby(edges[endpoint])
    return pd.concat([np.log1p(groups.size()), groups.mean()], axis=1).reindex(ids).fillna(0).to_numpy()


def test_count_and_means_per_direction_follow_the_node_features():
    nodes = pd.DataFrame({"id": range(91), "odd": np.arange(91) % 2})
    data = di.load(PAYMENTS, features=nodes, edge_attributes="all")
    expected = np.c_[
        nodes.odd,
        compute_expected_aggregate(PAYMENTS, "source", nodes.id),
        compute_expected_aggregate(PAYMENTS, "target", nodes.id),
    ]
    np.testing.assert_allclose(data.features.to_dense(), expected, atol=1e-6)


@pytest.mark.parametrize("types", ["account,account", "buyer,shop"])
def test_stored_preprocessing_fixes_scale_and_categories(types):
    options = {"types": types, "edge_attributes": "channel,amount"}
    fitted = json.loads(json.dumps(di.load(PAYMENTS, **options).preprocessing))
    later = PAYMENTS.assign(amount=PAYMENTS.amount * 3)[:100]
    data = di.load(later, preprocessing=fitted, **options)
    for endpoint, node_type, columns in zip(
        ("source", "target"), types.split(","), (slice(4), slice(4, 8)), strict=True
    ):
        rows = data.schema.rows_of(node_type) if data.schema else slice(None)
        expected = compute_expected_aggregate(later, endpoint, data.node_ids[rows])
        np.testing.assert_allclose(data.features.to_dense()[rows, columns], expected, atol=1e-6)
    with pytest.raises(di.InputError, match="trained with `edge_attributes`"):
        di.load(later, types=types, preprocessing=fitted)


def test_skipped_edges_contribute_no_attributes():
    incomplete = pd.concat([PAYMENTS[:5].assign(source=None, amount=1e6), PAYMENTS])
    data = di.load(incomplete, edge_attributes="all", missing_ends="skip")
    assert data.features.equal(di.load(PAYMENTS, edge_attributes="all").features)


def test_leaking_attribute_is_rejected():
    fraud = RANDOM.integers(2, size=60)
    with pytest.raises(di.InputError, match="'fraud of outgoing edges' repeats the labels"):
        di.load(
            PAYMENTS.assign(fraud=fraud[PAYMENTS.source]),
            labels=pd.Series(fraud).rename_axis("id"),
            edge_attributes="all",
        )


@pytest.mark.parametrize(
    ("selection", "message"), [("all", "no columns besides"), ("fee", "no column 'fee'")]
)
def test_missing_attributes_are_rejected(selection, message):
    with pytest.raises(di.InputError, match=message):
        di.load(PAYMENTS[["source", "target"]], edge_attributes=selection)


@pytest.mark.parametrize("types", ["account,account", "buyer,shop"])
def test_edges_whose_attributes_are_features_cannot_be_held_out(types):
    with pytest.raises(di.InputError, match="would leak the held-out edges"):
        di.hold_out(di.load(PAYMENTS, types=types, edge_attributes="all"), 0.2)


def test_label_that_follows_from_edge_direction_is_not_blamed_on_an_attribute():
    labels = pd.Series(np.isin(np.arange(90), PAYMENTS.source)).rename_axis("id")
    assert di.load(PAYMENTS, labels=labels, edge_attributes="all").features.shape[1] == 8
