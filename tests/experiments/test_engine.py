import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.experiments.engine import Experiment
from dgl_infomax.experiments.runs import Runs
from dgl_infomax.models.base import Method

TINY = "synthetic:small@0.2"
QUICK = {"max_steps": 3, "dim": 16, "progress": False, "device": "cpu"}


@pytest.fixture(scope="module")
def data():
    return di.load(TINY)


def test_experiment_preprocesses_once_per_distinct_settings(data, monkeypatch):
    calls, prepare = [], Method.prepare
    monkeypatch.setattr(
        Method, "prepare", lambda *args, **kwargs: calls.append(1) or prepare(*args, **kwargs)
    )
    experiment = Experiment(data)
    for settings in ({}, {"seed": 1, "lr": 0.1}, {"propagate": True}, {"alpha": 0.1}):
        h = experiment.fit_embed(di.SUGRL(**QUICK, **settings))
        assert torch.equal(h, di.SUGRL(**QUICK, **settings).fit_embed(data))
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("settings", "options"),
    [({}, {}), ({"inductive": True}, {}), ({}, {"rows": range(50, 350)}), ({}, {"dtype": "float16"})],
)
def test_run_scores_like_embed_source(data, settings, options, tmp_path):
    run = di.embed_source(data, tmp_path / "run", di.DGI(**QUICK, **settings), **options)
    model = di.DGI(**QUICK, **settings)
    result = Experiment.from_source(data, model, **options).run(model)
    assert (result["score"], result["settings"]) == (di.evaluate_run(run).as_dict(), run.report["settings"])


def test_run_counts_shared_phases_in_every_run():
    experiment = Experiment.from_source(TINY, di.Infomax())
    for seed in range(2):
        result = experiment.run(di.Infomax(**QUICK, seed=seed))
        ((_, shared),) = experiment.prepared
        assert result["seconds"]["prepare"] >= shared.seconds > 0
        assert result["seconds"]["load"] == experiment.load_phase.seconds > 0
        assert sum(result["seconds"].values()) == pytest.approx(result["total_seconds"])


def test_run_reports_why_labels_are_not_scored(data):
    result = Experiment(replace(data, labels=torch.zeros_like(data.labels))).run(di.DGI(**QUICK))
    assert result["score"] is None and "classes among the training nodes, got 1" in result["score_error"]
    result = Experiment(replace(data, labels=None)).run(di.DGI(**QUICK))
    assert (result["score"], result["score_error"]) == (None, None)


def test_validation_score_ignores_test_labels(data):
    model, labels = di.DGI(**QUICK), data.labels.clone()
    h = model.fit_embed(data)
    labels[data.split.test] = 0
    score = Experiment(replace(data, labels=labels)).score(model, h, test=False)
    assert score.test == score.valid == di.evaluate(h, data).valid


@given(st.lists(st.floats(0, 1), min_size=2))
def test_runs_summarize_matches_numpy(values):
    summary = Runs({"score": {"test": value}} for value in values).summarize("score", "test")
    assert summary == pytest.approx({"mean": np.mean(values), "std": np.std(values, ddof=1)}, abs=1e-12)


def test_runs_format_omits_what_is_missing():
    runs = Runs([{"x": 0.0, "score": None}, {"x": math.sqrt(2), "score": None}])
    assert (runs.format("x"), Runs(runs[1:]).format("x", scale=1), runs.format("score", "test")) == (
        "70.7 ± 100.0",
        "1.4",
        "",
    )
