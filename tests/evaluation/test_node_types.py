"""Labels on several node types, which get one probe each."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.evaluation import Labels

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4)).astype(np.float32)
TYPES = RANDOM.permutation(np.repeat(["item", "user"], [200, 400]))
INDEX = pd.MultiIndex.from_arrays([TYPES, pd.Series(TYPES).groupby(TYPES).cumcount()], names=["type", "id"])
H, IS_USER = pd.DataFrame(X, INDEX), TYPES == "user"
# The two types are indistinguishable by their embeddings.
CLASSES = pd.Series(
    np.where(IS_USER, np.where(X[:, 0] > 0, "left", "stayed"), np.where(X[:, 1] > 0, "a", "b")), INDEX
)
VALUES = pd.Series(np.where(IS_USER, 40 + 10 * X[:, 0], 1e6 + 1e5 * X[:, 1]), INDEX)


@pytest.mark.parametrize("labels", [CLASSES, VALUES])
def test_evaluate_and_predict_equal_separate_calls_per_type(labels, device):
    score, table = di.evaluate(H, labels, device=device), di.predict(H, labels, device=device)
    column = table.columns[0]
    for name in ("item", "user"):
        expected = di.evaluate(H.loc[name], labels.loc[name], device=device)
        assert score.by_type[name] == expected == di.evaluate(H, labels, type=name, device=device)
        assert expected.test > 0.8 and f"{name}: {expected}" in str(score)
        assert table.loc[name][column].equals(
            di.predict(H.loc[name], labels.loc[name], device=device)[column]
        )
    assert score.test == pytest.approx(
        (score.by_type["item"].test + 2 * score.by_type["user"].test) / 3, abs=1e-3
    )


def test_predict_gives_probabilities_only_for_the_classes_of_a_nodes_type():
    table = di.predict(H, CLASSES)
    assert table.loc["item", ["probability_left", "probability_stayed"]].isna().all(axis=None)
    np.testing.assert_allclose(table.filter(like="probability").sum(axis=1), 1, atol=1e-6)


def test_types_with_different_default_metrics_share_accuracy():
    labels = CLASSES.where(~IS_USER, np.where(X[:, 0] > 1.5, "left", "stayed"))
    score = di.evaluate(H, labels)
    assert [result.metric for result in (score, *score.by_type.values())] == [
        "accuracy",
        "accuracy",
        "roc-auc",
    ]


def test_multilabel_probes_read_only_the_columns_of_their_type():
    values = torch.tensor((X > 0) & (IS_USER[:, None] == [False, False, True, True])).float()
    names = ["item: a", "item: b", "user: a", "user: c"]
    labels = Labels(values, class_names=names, node_types=pd.Categorical(TYPES))
    expected = di.evaluate(X[IS_USER], values[IS_USER][:, 2:])
    assert di.evaluate(X, labels).by_type["user"] == expected


def test_clusters_are_scored_per_type():
    h = pd.DataFrame(np.eye(2)[CLASSES.isin(["left", "a"]).astype(int)], INDEX)
    score = di.evaluate(h, CLASSES, task="cluster")
    assert [result.test for result in (score, *score.by_type.values())] == pytest.approx([1, 1, 1])


def test_an_error_names_the_type_that_cannot_be_fitted():
    with pytest.raises(di.InputError, match=r"Node type 'item'.*classes among the training nodes"):
        di.evaluate(H, CLASSES.where(IS_USER, "a"))


def test_evaluate_command_predicts_and_compares_per_type(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pairs = {"user": np.arange(400) % 80, "item": RANDOM.permutation(400) % 60}
    pd.DataFrame(pairs).to_csv("pairs.csv", index=False)
    for name, classes in (("user", np.arange(80) % 2), ("item", 10 + np.arange(60) % 3)):
        pd.DataFrame({"id": range(len(classes)), "label": classes}).to_csv(f"{name}.csv", index=False)
    line = "embed pairs.csv --types user,item --labels user=user.csv --labels item=item.csv --dim 8 --out run"
    assert main([*line.split(), "--no-evaluate"]) == 0
    capsys.readouterr()
    assert (
        main(["evaluate", "run", "--baselines", "--predictions", "all.csv", "--json", "--no-progress"]) == 0
    )
    printed, table = json.loads(capsys.readouterr().out), pd.read_csv("all.csv")
    assert len(table) == 140 and table["class"].str.partition(": ")[0].equals(table["type"])
    for name in ("user", "item"):
        assert printed["by_type"][name] == di.evaluate_run("run", type=name).as_dict()
        assert printed["baselines"]["edges alone"]["by_type"][name]["task"] == "classify"
    di.evaluate_run("run", task="regress", predictions="values.csv")
    values = pd.read_csv("values.csv").groupby("type")["value"].mean()
    assert values.to_dict() == pytest.approx({"user": 0.5, "item": 11}, abs=0.5)
