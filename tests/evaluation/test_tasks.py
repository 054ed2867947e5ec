import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler, normalize

import dgl_infomax as di
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.evaluation import Labels, Score, protocols, rows
from dgl_infomax.evaluation.linear import LinearModels
from dgl_infomax.evaluation.protocols import DEFAULT, AdamLinear
from dgl_infomax.utils.backend import import_ogb

SPLIT = di.Split("thirds", *torch.arange(900).split([200, 300, 400]))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_VALUES", 1)


def generate_blobs(classes=4, spread=1.5):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=900)
    x = random.normal(size=(classes, 16))[y] + spread * random.normal(size=(900, 16))
    return (x * random.uniform(0.2, 5, (900, 1))).astype(np.float32), y


def generate_multilabel():
    x, _ = generate_blobs()
    noise = np.random.default_rng(1).normal(size=(900, 5))
    return x * np.geomspace(0.01, 10, 16, dtype=np.float32), (x[:, :5] + noise > 1).astype(np.float32)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_default_probe_matches_scikit_learn_grid_search(form, device):
    x, y = generate_blobs()
    unit = normalize(x.astype(np.float64))
    models = [LogisticRegression(C=c, tol=1e-8, max_iter=1000).fit(unit[:200], y[:200]) for c in DEFAULT.cs]
    scores = np.pad([model.score(unit[200:500], y[200:500]) for model in models], 1, "edge")
    best = models[-1 - np.convolve(scores, [1, 2, 1], "valid")[::-1].argmax()]
    before = x.copy()
    score = di.evaluate(form(x), y, split=SPLIT, device=device)
    assert score.valid == pytest.approx(best.score(unit[200:500], y[200:500]), abs=0.004)
    assert score.test == pytest.approx(best.score(unit[500:], y[500:]), abs=0.003)
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("valid", [SPLIT.valid, SPLIT.valid[:0]])
def test_probe_fit_ignores_test_labels(valid):
    x, y = generate_blobs(2, spread=3)
    flipped = np.concatenate([y[:500], 1 - y[500:]])
    score, other = (di.evaluate(x, labels, split=replace(SPLIT, valid=valid)) for labels in (y, flipped))
    assert score.test > 0.7
    assert score.test + other.test == pytest.approx(1)
    assert score.valid == other.valid
    assert (score.valid is None) == (not len(valid))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_adam_probe_batched_starts_equal_separate_torch_layers(form, device, monkeypatch):
    monkeypatch.setitem(
        protocols.PROTOCOLS["sugrl"], "cora", AdamLinear(steps=15, decay=0.05, lr=0.02, starts=3)
    )
    x, y = (torch.tensor(array) for array in generate_blobs())
    bound = math.sqrt(6 / (16 + 4))
    starts = torch.empty(16, 3, 4).uniform_(-bound, bound, generator=torch.Generator().manual_seed(5))
    expected = []
    for start in starts.unbind(1):
        layer = torch.nn.Linear(16, 4)
        layer.load_state_dict({"weight": start.T, "bias": torch.zeros(4)})
        optimizer = torch.optim.Adam(layer.parameters(), lr=0.02, weight_decay=0.05)
        for _ in range(15):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(layer(x[:300]), y[:300]).backward()
            optimizer.step()
        expected.append((layer(x[500:]).argmax(1) == y[500:]).double().mean().item())
    labels = Labels(y, di.Split("own", *torch.arange(900).split([300, 200, 400])), dataset="cora")
    assert len(set(expected)) > 1
    score = di.evaluate(form(x.numpy()), labels, probe="sugrl", seed=5, device=device)
    assert score.test == pytest.approx(np.mean(expected), abs=1e-3)


def test_ppi_probe_standardizes_and_reports_micro_f1(device):
    x, y = generate_multilabel()
    scaled = StandardScaler().fit(x[:200]).transform(x)
    predicted = (
        OneVsRestClassifier(LogisticRegression(tol=1e-8)).fit(scaled[:200], y[:200]).predict(scaled[500:])
    )
    labels = Labels(torch.tensor(y), SPLIT, "micro-f1", dataset="synthetic:ppi")
    score = di.evaluate(x, labels, probe="dgi", device=device)
    assert score.test == pytest.approx(f1_score(y[500:], predicted, average="micro"), abs=0.003)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("probe", ["default", "dgi"])
def test_probe_trains_with_gradients_disabled(mode, probe):
    x, y = generate_multilabel()
    expected = di.evaluate(x[:200], y[:200], probe=probe)
    with mode():
        assert di.evaluate(torch.tensor(x[:200]), y[:200], probe=probe) == expected


def test_iter_outputs_bounds_chunk_size_for_many_classes(monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_VALUES", 1 << 20)
    many = LinearModels(torch.zeros(2, 7, 500), torch.zeros(7, 500), torch.arange(500))
    assert (
        max(chunk.numel() for chunk in many.iter_outputs(torch.ones(2000, 2), torch.arange(2000))) <= 1 << 20
    )


def test_probe_rejects_weights_larger_than_memory():
    with pytest.raises(di.InputError, match="900 classes does not fit in memory"):
        split = di.Split("halves", torch.arange(900), torch.arange(0), torch.arange(900, 1800))
        di.evaluate(scipy.sparse.eye_array(1800, 10**8), np.arange(1800) % 900, split=split)


def test_roc_auc_matches_scikit_learn():
    x, y = generate_blobs(2, spread=3)
    p = LogisticRegression(tol=1e-8).fit(x[:200], y[:200]).decision_function(x[500:])
    score = di.evaluate(x, Labels(torch.tensor(y), SPLIT, "roc-auc", dataset="reddit"), probe="dgi")
    assert score.test == pytest.approx(roc_auc_score(y[500:], p), abs=0.001)


def test_ogb_datasets_are_scored_by_ogb(monkeypatch):
    x, y = generate_blobs()
    labels = Labels(torch.tensor(y), SPLIT, dataset="ogbn-arxiv")
    assert di.evaluate(x, labels).test == pytest.approx(di.evaluate(x, y, split=SPLIT).test)
    monkeypatch.setattr(import_ogb("ogb.nodeproppred").Evaluator, "eval", lambda *_: {"acc": 0.125})
    assert di.evaluate(x, labels).test == 0.125


def test_evaluate_omits_unlabeled_nodes_and_counts_unseen_classes_as_errors():
    x, y = generate_blobs(spread=0.01)
    labels = y * 10.0
    labels[::2] = np.nan
    labels[501:701:2] = 7
    assert di.evaluate(x, labels, split=SPLIT).test == 0.5


def test_evaluate_accepts_class_names_and_masks_and_samples_a_default_split():
    x, y = generate_blobs()
    masks = (torch.isin(torch.arange(900), part) for part in (SPLIT.train, SPLIT.valid, SPLIT.test))
    named = np.array(list("abcd"))[y]
    assert di.evaluate(x, named, split=di.Split("thirds", *masks)) == di.evaluate(x, y, split=SPLIT)
    assert di.evaluate(x, y).split == "random 10/10/80"


@pytest.mark.parametrize("ids", [np.arange(900) + 1, np.array([f"n{number}" for number in range(900)])])
def test_frames_are_matched_by_their_index(ids):
    x, y = generate_blobs()
    h, labels = pd.DataFrame(x, ids), pd.Series(y, ids).sample(frac=1, random_state=0)
    expected = di.evaluate(x, y, split=SPLIT)
    masks = (
        pd.Series(np.isin(range(900), part), ids)[::-1] for part in (SPLIT.train, SPLIT.valid, SPLIT.test)
    )
    assert di.evaluate(h, labels, split=di.Split("thirds", *masks)) == expected
    data = di.Dataset("blobs", None, torch.empty(900, 0), ids, torch.tensor(y), SPLIT)
    assert di.evaluate(h[::-1], data) == di.evaluate(h[::-1].reset_index(names="id"), data) == expected
    assert di.evaluate(h, labels.drop(ids[::3])) == di.evaluate(x, np.where(np.arange(900) % 3, y, -1))
    tags = generate_multilabel()[1]
    flags = pd.DataFrame(tags > 0, ids)[:0:-1]
    tags[0] = np.nan
    assert di.evaluate(h, flags) == di.evaluate(x, tags)


def test_evaluate_rejects_an_index_without_ids_to_match():
    x, y = generate_blobs()
    assert di.evaluate(x, pd.Series(y)) == di.evaluate(x, y)
    for h, labels in ((x, pd.Series(y)[::-1]), (pd.DataFrame(x), pd.Series(y, np.arange(900) + 1))):
        with pytest.raises(di.InputError, match="no ids to match"):
            di.evaluate(h, labels)


def test_score_formats_percentages_and_split_name():
    score = Score("classify", "accuracy", "public", "dgi", 0.8, 0.8234)
    assert str(score) == "test accuracy 82.3% (validation 80.0%; split: public; probe: dgi)"
    assert Score(**json.loads(json.dumps(score.as_dict()))) == score


def test_clusters_find_planted_classes_and_not_shuffled_ones():
    x, y = generate_blobs(spread=0.1)
    score = di.evaluate(x, y, task="cluster")
    assert (score.test, score.also["ari"]) == pytest.approx((1, 1))
    score = di.evaluate(x, np.sort(y), task="cluster")
    assert score.test < 0.02 and abs(score.also["ari"]) < 0.02


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_links_are_ranked_by_cosine(form):
    angles = np.radians([0, 10, 30, 70, 150])
    h = np.stack([np.cos(angles), np.sin(angles)], 1) * np.array([[1], [0.1], [5], [9], [2]])
    # By angle, the pairs rank: edge, non-edge, edge, non-edge.
    held = HeldOut(torch.tensor([[0, 0], [1, 3]]), torch.tensor([[0, 0], [2, 4]]), 5)
    score = di.evaluate(form(h), held, task="link")
    assert (score.test, score.also["average-precision"]) == pytest.approx((3 / 4, (1 + 2 / 3) / 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": "rank"}, "classify, regress, cluster, link"),
        ({"task": "link", "split": None}, "never saw"),
        ({"task": "cluster"}, "only to classification"),
        ({"task": "cluster", "split": None, "data": generate_multilabel()[1]}, "several"),
        (
            {"task": "cluster", "split": None, "h": np.ones((6000, 2)), "data": np.arange(6000)},
            "1,000 classes, and these labels have 6,000",
        ),
        ({"probe": "svm"}, "default, dgi, sugrl"),
        ({"probe": "sugrl"}, "only for cora"),
        ({"data": np.zeros(5)}, "900 rows and the labels 5"),
        ({"data": np.zeros(900)}, "classes among the training nodes"),
        ({"data": np.full(900, -1)}, "has a label"),
        ({"data": np.linspace(0, 1, 900), "task": "classify"}, "continuous"),
        ({"data": np.linspace(0, 1, 900), "probe": "dgi"}, "is a classifier"),
        ({"data": np.append(np.linspace(0, 1, 899), np.inf)}, "finite number"),
        ({"data": np.full(900, 0.5)}, "labels that differ"),
        ({"data": ["a", "b"] * 450, "task": "regress"}, "one number for each node"),
        ({"data": pd.Series([["a"], ["a", "b"]] * 450)}, "matrix of 0 and 1"),
        ({"split": (0.8, 0.2)}, "must be a Split"),
        ({"split": replace(SPLIT, test=["n1", "n2"])}, "not ids"),
        ({"split": "80/30"}, "add up to 100"),
        ({"h": np.where(np.arange(900)[:, None] == 777, np.nan, generate_blobs()[0])}, "row 777"),
        ({"split": replace(SPLIT, test=SPLIT.train)}, "shares nodes"),
        ({"split": replace(SPLIT, test=SPLIT.test + 1)}, "0 to 899"),
        ({"split": replace(SPLIT, test=SPLIT.test[:0])}, "no labeled test node"),
    ],
)
def test_invalid_input_raises_input_error(change, message):
    x, y = generate_blobs()
    with pytest.raises(di.InputError, match=message):
        di.evaluate(**{"h": x, "data": y, "split": SPLIT, **change})
