import json
import signal
import subprocess
import sys
import tomllib
from dataclasses import dataclass, replace

import pytest
import torch

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.config import METHODS
from dgl_infomax.evaluation.probes import Probe
from dgl_infomax.experiments import tune as tune_module
from dgl_infomax.experiments.search_space import resolve_domains
from dgl_infomax.models.base import Method
from dgl_infomax.models.registry import build_model
from dgl_infomax.utils.filesystem import lock_path

pytest.importorskip("optuna")

TINY = "synthetic:small@0.1"
QUICK = {"method": "sugrl", "dim": 8, "hidden": (), "max_steps": 2, "device": "cpu", "progress": False}
FLAGS = ["--method", "sugrl", "--dim", "8", "--hidden", "8", "--device", "cpu", "--json"]


@pytest.fixture(scope="module")
def data():
    return di.load(TINY)


def list_outcomes(trials):
    return [(trial["params"], trial["state"], trial["valid"]) for trial in trials]


def test_embed_repeats_best_config(tmp_path, capsys):
    search = ["--search", "max-steps", "2:4", "--search", "distance", "euclidean", "squared"]
    assert (
        main(["tune", TINY, *FLAGS, *search, "--lr", "0.02", "--trials", "5", "--out", str(tmp_path / "s")])
        == 0
    )
    study = json.loads(capsys.readouterr().out)
    best, (first, *others) = study["best"], study["trials"]
    assert first["params"] == {} and best["valid"] == max(trial["valid"] for trial in study["trials"])
    assert all({"alpha", "distance"} <= t["params"].keys() and "lr" not in t["params"] for t in others)
    config = tomllib.loads((tmp_path / "s/best.toml").read_text())
    assert config.items() >= (best["params"] | {"lr": 0.02, "source": TINY, "method": "sugrl"}).items()
    assert (
        main(["embed", "--config", str(tmp_path / "s/best.toml"), "--out", str(tmp_path / "run"), "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["scores"] == [best["score"]]
    assert best["score"]["valid"] == best["valid"]


def test_tune_reads_test_labels_once_and_shares_preprocessing(data, monkeypatch, tmp_path):
    scored_rows, prepared, measure, prepare = [], [], Probe._measure, Method.prepare
    monkeypatch.setattr(Probe, "_measure", lambda *args: scored_rows.append(args[2]) or measure(*args))
    monkeypatch.setattr(Method, "prepare", lambda *args, **kw: prepared.append(1) or prepare(*args, **kw))
    for _ in range(2):  # the second call finds the study finished
        study = di.tune(data, trials=4, normalize="l2", out=tmp_path / "s", **QUICK)
    assert sum(bool(torch.isin(rows, data.split.test).any()) for rows in scored_rows) == 1
    assert len(prepared) == 1
    assert di.evaluate(study.model.fit_embed(data), data).as_dict() == study.score
    assert f"test accuracy {study.score['test']:.1%}" in str(study)


def test_killed_study_resumes_with_the_same_trials(data, tmp_path):
    options = QUICK | {"trials": 13, "max_steps": 22, "negatives": 1}
    code = f"""
import os, signal, torch, dgl_infomax as di
from dgl_infomax.experiments import tune
torch.set_num_threads({torch.get_num_threads()})
run_trial = tune._run_trial
tune._run_trial = lambda t, *a: os.kill(os.getpid(), signal.SIGKILL) if t.number == 4 else run_trial(t, *a)
di.tune({TINY!r}, out={str(tmp_path / "s")!r}, **{options!r})
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGKILL
    stored = json.loads((tmp_path / "s/study.json").read_text())["trials"]
    resumed = json.loads(json.dumps(di.tune(data, out=tmp_path / "s", **options).as_dict()["trials"]))
    assert len(stored) == 4 and resumed[:4] == stored
    assert list_outcomes(resumed) == list_outcomes(di.tune(data, **options).as_dict()["trials"])
    assert {(trial["state"], trial["steps"]) for trial in resumed} == {("complete", 22), ("pruned", 20)}


def test_tune_refuses_directory_of_another_job(data, tmp_path):
    out = tmp_path / "s"
    di.tune(data, trials=1, out=out, **QUICK)
    files = {path: path.read_bytes() for path in out.iterdir()}
    other_data = replace(data, labels=data.labels.roll(1))
    for source, changes, name in [
        (data, {"dim": 4}, "dim"),
        (other_data, {}, "data"),
        (data, {"lr": 0.1}, "lr"),
    ]:
        with pytest.raises(di.InputError, match=f"another job, which differs in {name}"):
            di.tune(source, trials=2, out=out, **QUICK | changes)
    with lock_path(out, wait=False), pytest.raises(di.InputError, match="another job is writing"):
        di.tune(data, trials=2, out=out, **QUICK)
    assert files == {path: path.read_bytes() for path in out.iterdir()}
    di.tune(data, trials=1, out=out, overwrite=True, **QUICK | {"dim": 4})
    assert tomllib.loads((out / "best.toml").read_text())["dim"] == 4
    (out / "study.json").write_text("{")
    with pytest.raises(di.InputError, match=r"no intact study.json"):
        di.tune(data, trials=1, out=out, overwrite=True, **QUICK)


def test_diverged_trial_does_not_end_study(data, tmp_path):
    study = di.tune(data, trials=6, search={"lr": [0.01, 1e30]}, **QUICK)
    states = {(trial.params["lr"], trial.state) for trial in study.trials[1:]}
    assert states == {(0.01, "complete"), (1e30, "failed")}
    with pytest.raises(di.InputError, match=r"All 2 trial.* failed.*finite"):
        di.tune(data, trials=2, lr=1e30, out=tmp_path / "s", **QUICK)
    assert not list((tmp_path / "s").iterdir())


@pytest.mark.parametrize("method", METHODS)
def test_intermediate_score_equals_that_of_shorter_training(data, method, monkeypatch):
    monkeypatch.setattr(tune_module, "SCORED_STEPS", {1, 2, 3})
    data = replace(
        data, labels=data.features.to_dense()[:, :5].sum(1).double(), metric="r2", class_names=None
    )
    settings = {"dim": 8, "device": "cpu", "progress": False, "lr": 0.05}
    monkeypatch.setattr(METHODS[method], "default_steps", 1)
    trial = di.tune(data, method=method, trials=2, search={"max_steps": "2:30"}, **settings).trials[1]

    def score(**changes):
        return di.evaluate(
            build_model(method, **settings | trial.params | changes).fit_embed(data), data
        ).valid

    assert trial.intermediate[1] == (2, score(max_steps=2))
    assert (
        trial.valid == score() == max(score(**trial.sampled), *(valid for _, valid in trial.intermediate[1:]))
    )


def test_tune_minimizes_mae(data):
    data = replace(
        data, labels=data.features.to_dense()[:, :5].sum(1).double(), metric="r2", class_names=None
    )
    study = di.tune(data, trials=3, metric="mae", **QUICK)
    scores = [trial.valid for trial in study.trials]
    assert study.score["valid"] == min(scores) < max(scores)


def test_tune_scores_validation_edges(tmp_path):
    options = {"hold_out": 0.1, "hold_out_valid": 0.1, "rank_by": "similarity"}
    study = di.tune(TINY, trials=2, out=tmp_path / "s", **options | QUICK)
    assert (study.score["task"], study.score["valid"]) == ("link", study.best.valid)
    argv = [
        "embed",
        "--config",
        str(tmp_path / "s/best.toml"),
        "--out",
        str(tmp_path / "run"),
        "--no-evaluate",
    ]
    assert main(argv) == 0
    assert di.evaluate_run(tmp_path / "run", rank_by="similarity", device="cpu").as_dict() == study.score


def test_tune_searches_ranges_of_custom_method(data):
    @dataclass(frozen=True)
    class CustomSettings(METHODS["dgi"]):
        search_space = {"lr": di.Interval(0.1, 0.2), "width": di.Interval(3, 4)}  # noqa: RUF012
        width: int = 1

    class Custom(di.DGI):
        _settings_class = CustomSettings

    study = di.tune(data, method=Custom(dim=4, max_steps=1, lr=0.001), trials=2, progress=False)
    assert study.trials[1].params in ({"width": 3}, {"width": 4})
    assert type(study.model) is Custom and study.model.settings.lr == 0.001


def test_timeout_stops_study_after_first_trial(data):
    assert len(di.tune(data, trials=50, timeout=1e-9, **QUICK).trials) == 1


@pytest.mark.parametrize("method", METHODS)
def test_declared_ranges_are_valid_settings(method):
    model = build_model(method)
    assert resolve_domains(model, {"patience"}, {}).keys() == model.settings.search_space.keys()
    assert "max_steps" not in resolve_domains(model, {"epochs"}, {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "`trials` must be an integer >= 1"),
        ({"search": {"dim": [4]}}, "`dim` is both fixed"),
        ({"search": {"seed": [1, 2]}}, "cannot be searched"),
        ({"search": {"alpah": [1]}}, "Did you mean `alpha`"),
        ({"search": {"alpha": "0:1:log"}}, "0 < LOW < HIGH"),
        ({"search": {"alpha": "1:0"}}, "LOW < HIGH"),
        ({"search": {"dropout": "0:1"}}, r"`dropout` must be a number in \[0, 1\)"),
        ({"temperature": 1}, "belongs to the method infomax"),
        ({"split": "random"}, "no labeled validation node"),
        ({"hold_out": 0.1}, "no held-out edges for validation"),
        ({"metric": "mrr"}, "`metric`"),
    ],
)
def test_tune_rejects_invalid_options(data, options, message):
    with pytest.raises(di.InputError, match=message):
        di.tune(data, **QUICK | options)


def test_tune_names_missing_optuna(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(di.InputError, match="pip install optuna"):
        tune_module.tune(TINY)
