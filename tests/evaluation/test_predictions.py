"""Regression, and the probes' predictions for every node."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, mean_absolute_error, r2_score

import dgl_infomax as di
from dgl_infomax.evaluation import Labels, predictions

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 12)).astype(np.float32)
VALUES = X @ RANDOM.normal(size=12) + RANDOM.normal(size=3000)
CLASSES = (2 * X[:, :3] + RANDOM.gumbel(size=(3000, 3))).argmax(1)
SPLIT = di.Split("thirds", *torch.arange(3000).split([60, 940, 2000]))


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    monkeypatch.setattr(predictions, "TABLE_VALUES", 2000)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_regression_selects_the_ridge_penalty_on_validation_nodes(form):
    x, y = X[:60] - X[:60].mean(0), VALUES[:60]
    weights = [
        np.linalg.solve(x.T @ x + penalty * np.eye(12), x.T @ y) for penalty in np.geomspace(1e-3, 1e4, 50)
    ]
    fits = [(X - X[:60].mean(0)) @ weight + y.mean() for weight in weights]
    best = max(fits, key=lambda fit: r2_score(VALUES[60:1000], fit[60:1000]))
    score = di.evaluate(form(X), VALUES, split=SPLIT)
    assert (score.task, score.metric) == ("regress", "r2")
    assert score.test == pytest.approx(r2_score(VALUES[1000:], best[1000:]), abs=0.003)
    table = di.predict(form(X), VALUES, split=SPLIT)["value"][1000:]
    assert score.test == pytest.approx(r2_score(VALUES[1000:], table))
    assert score.also == {"mae": pytest.approx(mean_absolute_error(VALUES[1000:], table))}
    assert str(score).startswith(f"test r2 {score.test:.3f}, mae {score.also['mae']:.2f} (")


@given(
    st.integers(-8, 8), st.integers(-4, 6), st.sampled_from([0, -1.7e9]), st.sampled_from([SPLIT, "10/90"])
)
def test_r2_does_not_depend_on_units(x_power, y_power, offset, split):
    score = di.evaluate(X * 10.0**x_power, VALUES * 10.0**y_power + offset, split=split)
    assert score.test == pytest.approx(di.evaluate(X, VALUES, split=split).test, abs=1e-3)


def test_task_decides_whether_integers_are_classes_or_values():
    ratings = np.sign(VALUES).astype(int) + np.sign(VALUES - 2).astype(int)  # -2, 0 and 2
    expected = di.evaluate(X, ratings + 0.5, split=SPLIT).test
    named = Labels(torch.tensor(ratings // 2 + 1), class_names=["-2", "0", "2"])
    for labels in (ratings, named):
        assert di.evaluate(X, labels, task="regress", split=SPLIT).test == pytest.approx(expected)
    assert di.evaluate(X, np.rint(VALUES * 1e4)).task == "regress"
    values = Labels(torch.tensor(ratings, dtype=torch.float64), metric="r2")
    assert di.predict(X, values, task="classify").equals(di.predict(X, named))


def test_predict_returns_the_scored_class_and_a_calibrated_confidence(device):
    ids = [f"n{number}" for number in range(3000)]
    h, expected_labels = pd.DataFrame(X, ids), pd.Series(np.array(["b", "c", "a"])[CLASSES], ids)
    labeled_subset = expected_labels.sample(1500, random_state=0)
    table = di.predict(h, labeled_subset, split="20/40/40", device=device)
    assert list(table.index) == ids and list(table) == [
        "class",
        "confidence",
        *(f"probability_{name}" for name in "abc"),
        "split",
    ]
    assert set(table.dropna().index) == set(labeled_subset.index)
    correct = table["class"] == expected_labels
    score = di.evaluate(h, labeled_subset, split="20/40/40", device=device)
    assert (score.split, score.test) == (
        "random 20/40/40",
        pytest.approx(correct[table["split"] == "test"].mean()),
    )
    unlabeled = table["split"].isna()
    for half in (table["confidence"] > 0.7, table["confidence"] <= 0.7):
        assert table["confidence"][half & unlabeled].mean() == pytest.approx(
            correct[half & unlabeled].mean(), abs=0.05
        )


def test_predict_keeps_class_numbers_when_training_saw_a_subset():
    labels = np.array([3, 7, 40])[CLASSES]
    labels[-1] = 0
    for probe in ("default", "dgi"):
        table = di.predict(X, labels, split=SPLIT, probe=probe)["class"]
        assert set(table) == {3, 7, 40} and (table == labels).mean() > 0.6


@pytest.mark.parametrize("pair", [(False, True), (-1, 1), (0.0, 5.0), ("no", "yes")])
@pytest.mark.parametrize("labeled", [300, 150])
def test_predicted_classes_keep_the_input_dtype(pair, labeled):
    h = pd.DataFrame(X[:300, :2], np.arange(300) + 7)
    expected_labels = pd.Series(np.where(h[0] > 0, *pair), h.index)
    assert (
        di.predict(h, expected_labels[:labeled], split="80/10/10")["class"] == expected_labels
    ).mean() > 0.9


def test_an_empty_name_is_no_label():
    table = di.predict(X[:300], np.array(["", "a", "b"])[CLASSES[:300]])
    assert set(table["class"]) == {"a", "b"} and (table["split"].isna() == (CLASSES[:300] == 0)).all()


def test_multilabel_predictions_have_a_list_and_one_confidence_per_class():
    tags = pd.DataFrame(X[:, :3] > 0.5, columns=["red", "big", "old"])
    table = di.predict(X, tags, split=SPLIT)
    assert list(table) == ["classes", "confidence_red", "confidence_big", "confidence_old", "split"]
    listed = table["classes"].str.get_dummies(";")[tags.columns].to_numpy()
    np.testing.assert_array_equal(listed, table.filter(like="confidence") > 0.5)
    expected = f1_score(tags[1000:], listed[1000:], average="micro")
    assert di.evaluate(X, tags, split=SPLIT).test == pytest.approx(expected) and expected > 0.7
