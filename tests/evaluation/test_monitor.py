"""`Monitor`, `eval_every` and `tensorboard`."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dgl_infomax as di
from dgl_infomax.cli.main import main

SOURCE = "synthetic:small@0.1"
QUICK = {"dim": 8, "max_steps": 5, "progress": False, "device": "cpu"}


def read_scalars(directory, tag):
    return [(event.step, event.value) for event in EventAccumulator(str(directory)).Reload().Scalars(tag)]


@pytest.mark.parametrize(
    ("method", "settings"),
    [(di.Infomax, {}), (di.SUGRL, {"batch_size": 32, "sampler": "torch"}), (di.DGI, {"inductive": True})],
)
def test_monitor_scores_validation_nodes_and_leaves_model_unchanged(method, settings, device):
    data, settings = di.load(SOURCE), QUICK | settings | {"device": device}
    labels = data.labels.clone()
    labels[data.split.test] = 0  # no score may depend on these
    monitor = di.Monitor(replace(data, labels=labels), eval_every=2)
    model = method(**settings).fit(data, callback=monitor)
    assert model.losses == pytest.approx(
        method(**settings).fit(data).losses, rel=0 if device == "cpu" else 1e-3, abs=0
    )
    assert [score["step"] for score in monitor.scores] == [2, 4, 5]
    expected = di.evaluate(model.embed(data), data)
    assert (monitor.scores[-1]["valid"], monitor.scores[-1]["split"]) == (expected.valid, expected.split)


def test_resumed_job_has_each_score_and_loss_once(tmp_path):
    def run_job(name, **options):
        options |= {"eval_every": 2, "tensorboard": tmp_path / name / "logs", "hold_out": 0.1}
        return di.embed_source(SOURCE, tmp_path / name, di.DGI(**QUICK), hold_out_valid=0.1, **options)

    def fail_in_step_4(progress):
        if progress.step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_job("resumed", callback=fail_in_step_4, checkpoint_seconds=0)
    resumed, expected = run_job("resumed", resume=True), run_job("uninterrupted")
    assert resumed.report["resumed_from_step"] == 3 and resumed.metrics == expected.metrics
    scores = resumed.metrics["validation"]
    assert [(s["step"], s["task"]) for s in scores] == [
        (n, t) for n in (2, 4, 5) for t in ("classify", "link")
    ]
    assert scores[-1]["valid"] == di.evaluate_run(resumed, task="link", rank_by="similarity").valid
    losses = read_scalars(tmp_path / "resumed/logs", "train/loss")
    assert losses == list(enumerate(resumed.report["losses"], 1))
    assert not (tmp_path / "resumed.partial").exists()


def test_command_logs_scores_and_writes_same_embeddings(tmp_path):
    command = f"embed {SOURCE} --dim 8 --max-steps 4 --device cpu --no-progress --out {tmp_path}"
    assert main(f"{command}/logged --eval-every 2 --tensorboard {tmp_path}/logs".split()) == 0
    assert main(f"{command}/plain --no-evaluate".split()) == 0
    run = di.Run(tmp_path / "logged")
    assert np.array_equal(run.embeddings, di.Run(tmp_path / "plain").embeddings)
    expected = [(score["step"], pytest.approx(score["valid"])) for score in run.metrics["validation"]]
    assert read_scalars(tmp_path / "logs", "valid/classify/accuracy") == expected and len(expected) == 2
    final = read_scalars(tmp_path / "logs", "final/test/classify/accuracy")
    assert final == [(4, pytest.approx(run.metrics["scores"][0]["test"]))]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--eval-every 0", "--eval-every must be an integer >= 1"),
        ("--eval-every 2 --split random", "needs validation nodes or edges"),
        ("--tensorboard logs", "pip install 'dgl_infomax[tensorboard]'"),
    ],
)
def test_invalid_monitoring_fails_before_training(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    monkeypatch.chdir(tmp_path)
    assert main(f"embed {SOURCE} --out run {flags}".split()) == 2
    error = capsys.readouterr().err
    assert message in error and "training infomax" not in error


def test_monitor_scores_last_step_if_patience_ends_training():
    data = di.load(SOURCE)
    monitor = di.Monitor(data, eval_every=100)
    model = di.DGI(**QUICK | {"max_steps": 50, "lr": 1.0, "patience": 1}).fit(data, callback=monitor)
    assert len(model.losses) < 50 and [score["step"] for score in monitor.scores] == [len(model.losses)]
