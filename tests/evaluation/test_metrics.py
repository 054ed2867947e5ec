"""The choice of metric, and rare classes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics

import dgl_infomax as di
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.utils.backend import import_ogb

RANDOM = np.random.default_rng(0)
COUNT = 12_000
RARE = RANDOM.random(COUNT) < 0.035
NOISE = RANDOM.normal(size=(COUNT, 32)).astype(np.float32)
X = NOISE + 1.4 * RARE[:, None] * np.eye(1, 32, dtype=np.float32)  # the best possible ROC-AUC is 0.84
SPLIT = di.Split("thirds", *torch.arange(COUNT).split([3000, 3000, 6000]))


@pytest.mark.parametrize("valid", [SPLIT.valid, SPLIT.valid[:0]])
@pytest.mark.parametrize(("common", "rare"), [(0, 1), ("stayed", "churned")])
def test_a_rare_class_is_ranked_predicted_and_calibrated(valid, common, rare, device):
    labels, options = np.where(RARE, rare, common), {"split": replace(SPLIT, valid=valid), "device": device}
    score, table = di.evaluate(X, labels, **options), di.predict(X, labels, **options)[6000:]
    actual, predicted, probability = RARE[6000:], table["class"] == rare, table[f"probability_{rare}"]
    assert score.metric == "roc-auc" and score.test > 0.78
    assert {"roc-auc": score.test, **score.also} == pytest.approx(
        {
            "roc-auc": metrics.roc_auc_score(actual, probability),
            "average-precision": metrics.average_precision_score(actual, probability),
            "accuracy": metrics.accuracy_score(actual, predicted),
            "macro-f1": metrics.f1_score(actual, predicted, average="macro"),
        },
        abs=1e-4,
    )
    assert predicted.mean() == pytest.approx(0.035, abs=0.015) and metrics.f1_score(actual, predicted) > 0.18
    assert probability.mean() == pytest.approx(actual.mean(), abs=0.01)
    assert probability[predicted].mean() == pytest.approx(actual[predicted].mean(), abs=0.1)
    np.testing.assert_allclose(
        table["confidence"], np.where(predicted, probability, 1 - probability), atol=1e-6
    )


def test_test_labels_do_not_change_the_predictions_of_a_rare_class():
    changed = np.concatenate([RARE[:6000], ~RARE[6000:]])
    assert di.predict(X, RARE, split=SPLIT).equals(di.predict(X, changed, split=SPLIT))


def test_several_rare_classes_are_all_predicted():
    labels = np.where(RARE, 1 + np.arange(COUNT) % 2, 0)
    x = NOISE + 1.6 * np.eye(3, 32, -1, dtype=np.float32)[labels]
    predicted = di.predict(x, labels, split=SPLIT)["class"]
    assert di.evaluate(x, labels, split=SPLIT).metric == "roc-auc"
    assert (metrics.f1_score(labels[6000:], predicted[6000:], average=None) > 0.1).all()


def test_explicit_accuracy_predicts_the_most_probable_class_and_keeps_the_ranking():
    score, table = (call(X, RARE, split=SPLIT, metric="accuracy") for call in (di.evaluate, di.predict))
    assert score.metric == "accuracy" and score.test > 0.96
    assert score.also["roc-auc"] == pytest.approx(di.evaluate(X, RARE, split=SPLIT).test)
    assert table["class"].equals(table["probability_True"] > 0.5)


def test_balanced_classes_report_accuracy_first_and_rank_the_second_class():
    labels = (NOISE[:, 0] + RANDOM.normal(size=COUNT) > 0).astype(int)
    score, table = di.evaluate(NOISE, labels, split=SPLIT), di.predict(NOISE, labels, split=SPLIT)[6000:]
    assert (score.metric, list(score.also)) == ("accuracy", ["macro-f1", "roc-auc", "average-precision"])
    expected = metrics.average_precision_score(labels[6000:], table["probability_1"])
    assert score.also["average-precision"] == pytest.approx(expected, abs=1e-4)


def test_parts_without_the_rare_class_fall_back_to_accuracy():
    labels = RARE & (np.arange(COUNT) < 3000)
    score = di.evaluate(X, labels, split=SPLIT)
    assert (score.metric, list(score.also)) == ("accuracy", ["macro-f1"])
    with pytest.raises(di.InputError, match="roc-auc needs labels that differ"):
        di.evaluate(X, labels, split=SPLIT, metric="roc-auc")


def test_multilabel_ranking_metrics_are_means_over_the_classes():
    labels = (NOISE[:, :3] + RANDOM.normal(size=(COUNT, 3)) > 1).astype(np.float32)
    score, table = (call(NOISE, labels, split=SPLIT, metric="ROC-AUC") for call in (di.evaluate, di.predict))
    probabilities = table.filter(like="confidence")[6000:]
    assert score.test == pytest.approx(metrics.roc_auc_score(labels[6000:], probabilities), abs=1e-4)


def test_regression_reports_the_requested_metric_first():
    score = di.evaluate(NOISE, NOISE[:, 0] + 0.5 * RANDOM.normal(size=COUNT), split=SPLIT, metric="mae")
    assert (score.metric, score.test, score.also["r2"]) == (
        "mae",
        *(pytest.approx(v, abs=0.02) for v in (0.4, 0.8)),
    )
    with pytest.raises(di.InputError, match="one of r2, mae, got 'roc-auc'"):
        di.evaluate(NOISE, NOISE[:, 0], metric="roc-auc")


def test_link_hits_and_mrr_match_ogb_including_ties():
    h = RANDOM.integers(-3, 4, (50, 4)).astype(np.float32)
    held = HeldOut(*torch.tensor(RANDOM.integers(50, size=(2, 2, 200))), 50, True)
    positive, negative = (
        torch.tensor((h[pairs[0]] * h[pairs[1]]).sum(1)) for pairs in (held.edges, held.non_edges)
    )
    evaluator = import_ogb("ogb.linkproppred").Evaluator
    hits = evaluator("ogbl-ddi").eval({"y_pred_pos": positive, "y_pred_neg": negative})["hits@20"]
    ranks = evaluator("ogbl-citation2").eval({"y_pred_pos": positive, "y_pred_neg": negative.expand(200, -1)})
    assert di.evaluate(h, held, metric="hits@20").test == pytest.approx(hits)
    assert di.evaluate(h, held, metric="mrr").test == pytest.approx(float(ranks["mrr_list"].mean()))
    for name in ("hits@0", "hits@K", "accuracy"):
        with pytest.raises(di.InputError, match="for links must be one of"):
            di.evaluate(h, held, metric=name)
