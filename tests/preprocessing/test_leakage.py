import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import datasets

from dgl_infomax.errors import InputError
from dgl_infomax.preprocessing.leakage import find_leaking_columns, reject_leaked_labels
from dgl_infomax.utils.tensors import from_scipy

N = 120
EDGES = "from,to\n" + "".join(f"{i},{(i + 1) % N}\n" for i in range(N))
RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(3, size=N)
FRACTION = RANDOM.random(N)
LEGITIMATE = {
    "noise": RANDOM.random(N),
    "serial": RANDOM.permutation(N) + 1000,
    "predictive": np.where(RANDOM.random(N) < 0.85, Y, RANDOM.integers(3, size=N)),
    "rare": np.arange(N) == 5,
}
DATES = (pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(365, size=N), "D")).astype(str)
SUBCLASS = RANDOM.permutation(24)[8 * Y + RANDOM.integers(8, size=N)]


def to_csv(**columns):
    return pd.DataFrame({"id": range(N), **columns}).to_csv(index=False)


def find_leaks(matrix, labels):
    return find_leaking_columns(torch.tensor(matrix, dtype=torch.float32), {}, torch.tensor(labels))


LEAKS = {
    "renamed classes": (Y, np.array(["red", "Green", "blue"])[Y]),
    "renumbered classes": (Y, np.array([7.5, -2, 100])[Y]),
    "flag of one class": (Y, Y == 1),
    "flag of the other classes": (Y, Y != 1),
    "negation": (Y > 0, np.where(Y > 0, "no", "yes")),
    "missing values": (Y > 0, np.where(FRACTION < 0.3, "", np.where(Y > 0, "no", "yes"))),
    "placeholder": (Y > 0, np.where(FRACTION < 0.3, "pending", np.where(Y > 0, "no", "yes"))),
    "check mark": (Y > 0, np.where(Y > 0, "x", "")),
    "one of multiple labels": (np.array(["a;b", "b", "c"])[Y], Y == 2),
    "independent label": (
        np.char.add(np.array(["a;", "b;", "c;"])[Y], np.where(FRACTION < 0.4, "d", "")),
        FRACTION < 0.4,
    ),
    "date of one of two classes": (Y == 1, np.where(Y == 1, DATES, "")),
    "date of one of three classes": (Y, np.where(Y == 1, DATES, "")),
    "date of part of a class": (Y == 1, np.where((Y == 1) & (FRACTION < 0.7), DATES, "")),
    "date that one class lacks": (Y, np.where(Y == 1, "", DATES)),
    "amount of one class": (Y, np.where(Y == 1, FRACTION, 0)),
    "subclass names": (Y, np.char.add("group-", SUBCLASS.astype(str))),
    "subclass codes": (Y, SUBCLASS),
    "thresholded score": (np.digitize(FRACTION, [0.2, 0.5, 0.9]), FRACTION),
    "rounded value": (FRACTION, np.round(100 - 100 * FRACTION, 1)),
    "value with missing cells": (FRACTION, np.where(Y == 0, np.nan, np.exp(FRACTION))),
    "value per subclass": (np.sqrt(SUBCLASS + 0.5), np.char.add("group-", SUBCLASS.astype(str))),
}


@pytest.mark.parametrize("name", LEAKS)
def test_leaking_column_is_excluded(read, caplog, name):
    labels, column = LEAKS[name]
    data = read(EDGES, features=to_csv(copy=column, **LEGITIMATE), labels=to_csv(y=labels))
    assert {rule["column"] for rule in data.preprocessing["columns"]} == LEGITIMATE.keys()
    assert "'copy' determines the labels" in caplog.text


def test_leaking_matrix_column_is_rejected(read, tmp_path):
    np.save(path := tmp_path / "x.npy", np.column_stack([FRACTION, 2 - Y]))
    with pytest.raises(InputError, match="'column 2' repeats the labels"):
        read(EDGES, features=path, labels=to_csv(y=Y))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kind", ["rare class", "many classes", "continuous"])
def test_copy_is_found_in_a_wide_matrix(kind, is_sparse):
    random = np.random.default_rng(0)
    labels = {
        "rare class": (random.permutation(5000) < 8).astype(int),
        "many classes": random.integers(300, size=5000),
        "continuous": random.normal(size=5000),
    }[kind]
    matrix = torch.tensor(random.random((5000, 1100)) < 0.01, dtype=torch.float32)
    matrix[:, 1050] = torch.tensor(labels)
    matrix = from_scipy(matrix.numpy()) if is_sparse else matrix
    assert find_leaking_columns(matrix, {}, torch.tensor(labels)) == ["column 1051"]


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_scikit_learn_datasets_have_no_leak(name):
    assert find_leaks(*getattr(datasets, f"load_{name}")(return_X_y=True)) == []


@pytest.mark.parametrize("positive_fraction", [0.5, 0.05])
def test_strong_predictors_of_classes_are_kept(positive_fraction):
    random = np.random.default_rng(0)
    labels = (random.random(3000) < positive_fraction).astype(int)
    uniform = random.random(3000)
    columns = [
        labels ^ (uniform < 0.04),
        labels & (uniform < 0.8),  # sufficient
        labels | (uniform < 0.08),  # necessary
        3.5 * labels + random.normal(size=3000),
    ]
    assert find_leaks(np.column_stack(columns), labels) == []


def test_strong_predictor_of_continuous_labels_is_kept():
    labels, noise = np.random.default_rng(0).normal(size=(2, 3000))
    assert find_leaks(np.column_stack([labels + 0.15 * noise, labels > 0]), labels) == []


@pytest.mark.parametrize("row_count", [6, 20, 60])
def test_noise_is_not_flagged_in_a_small_sample(row_count):
    random = np.random.default_rng(0)
    matrix = np.hstack([random.random((row_count, 200)), random.integers(2, size=(row_count, 200))])
    for labels in (
        random.integers(2, size=row_count),
        random.integers(10, size=row_count),
        matrix[::-1, 0].copy(),
    ):
        assert find_leaks(matrix, labels) == []


def test_later_labels_are_checked_on_the_rows_of_a_run(read):
    data = read(EDGES, features=to_csv(team=np.array(list("abc"))[Y], **LEGITIMATE))
    rows, labels = torch.arange(N - 1, 20, -1), torch.tensor(Y)
    with pytest.raises(InputError, match="'team' was a feature of run-1"):
        reject_leaked_labels(data.features, data.preprocessing, labels[rows], rows=rows, run_name="run-1")
    reject_leaked_labels(data.features, data.preprocessing, labels[: len(rows)], rows=rows, run_name="run-1")


def test_rare_class_in_a_subsampled_graph_flags_only_its_copy():
    random = np.random.default_rng(0)
    labels = (random.permutation(2_000_000) < 300).astype(int)
    assert find_leaks(np.column_stack([random.random(len(labels)) < 0.01, labels]), labels) == ["column 2"]
