import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import dgl_infomax as di

RANDOM = np.random.default_rng(0)
EDGES = pd.DataFrame({"source": range(30), "target": [*range(1, 30), 0], "weight": RANDOM.random(30)})
NODES = pd.DataFrame(
    {
        "user": range(30),
        "age": RANDOM.integers(20, 70, 30),
        "city": pd.Categorical(RANDOM.choice(["Oslo", "Lima"], 30)),
        "joined": pd.date_range("2024-01-01", periods=30),
        "team": RANDOM.choice(["a", "b", "c"], 30),
    }
)
SHUFFLED = NODES.sample(frac=1, random_state=0)
FORMS = {
    "a column of ids": SHUFFLED.reset_index(drop=True),
    "a named index": SHUFFLED.set_index("user"),
    "an index and its column": SHUFFLED.set_index("user", drop=False),
    "an unnamed index": SHUFFLED.drop(columns="user"),
    "the default index": NODES.drop(columns="user"),
    "Polars": pl.from_pandas(SHUFFLED),
    "Arrow": pa.Table.from_pandas(SHUFFLED, preserve_index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_load_gives_the_same_dataset_for_frames_and_files(read, edges_of, form):
    options = {"label_column": "team", "weighted": True, "directed": True}
    expected = read(EDGES.to_csv(index=False), features=NODES.to_csv(index=False), **options)
    edges = {"Polars": pl.from_pandas, "Arrow": pa.Table.from_pandas}.get(form, pd.DataFrame)(EDGES[::-1])
    data = di.load(edges, features=FORMS[form], **options)
    assert edges_of(data) == edges_of(expected)
    assert torch.equal(data.features, expected.features)
    assert [data.class_names[label] for label in data.labels] == NODES.team.tolist()


def test_load_accepts_labels_as_a_series_or_an_array():
    bands = pd.cut(SHUFFLED.age, [0, 40, 100])
    for labels in (bands, bands.rename(None), NODES.age.to_numpy() > 40, torch.tensor(NODES.age > 40)):
        assert di.load(EDGES, labels=labels).labels.tolist() == (NODES.age > 40).tolist()


def test_load_rejects_a_range_index_that_misses_the_ids():
    with pytest.raises(di.InputError, match="none of the columns"):
        di.load(EDGES + 1, features=NODES[["city", "joined"]])


def test_load_handles_mixed_and_missing_ids():
    edges = pd.DataFrame({"source": [1, "ann", None], "target": ["ann", "bob", "bob"]})
    with pytest.raises(di.InputError, match="lacks an end"):
        di.load(edges)
    assert di.load(edges, missing_ends="skip").node_ids.tolist() == ["1", "ann", "bob"]
