import re
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from graphs import features, messy_graph

import dgl_infomax as di

QUICK = {"dim": 16, "max_steps": 5, "progress": False, "device": "cpu"}
METHODS = [di.Infomax, di.DGI, di.SUGRL, di.GGD]


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize("method", METHODS)
def test_callback_embeds_scores_and_saves_without_changing_result(method, batch_size, tmp_path):
    graph, x, observed = messy_graph(), features(), []
    settings = QUICK | {"batch_size": batch_size, "patience": None}

    def record_progress(progress):
        h = progress.embed()
        observed.append((progress.step, progress.steps, progress.loss, h.clone()))
        assert torch.equal(progress.model.embed(graph, x), h)
        if progress.step == 3:
            di.evaluate(h, torch.arange(60) % 2, device="cpu")
            progress.model.save(tmp_path / "model.pt")
        h.normal_()
        return 1  # as a logger might

    watched, plain = method(**settings), method(**settings)
    assert torch.equal(watched.fit_embed(graph, x, callback=record_progress), plain.fit_embed(graph, x))
    assert [each[:3] for each in observed] == [(i + 1, 5, loss) for i, loss in enumerate(plain.losses)]
    shorter = method(**settings | {"max_steps": 3}).fit_embed(graph, x)
    assert torch.equal(observed[2][3], shorter)
    assert torch.equal(di.load_model(tmp_path / "model.pt", device="cpu").embed(graph, x), shorter)


@pytest.mark.parametrize("method", METHODS)
def test_callback_stop_gives_resumable_shorter_training(method, tmp_path):
    graph, x, checkpoint = messy_graph(), features(), tmp_path / "checkpoint.pt"
    stopped = method(**QUICK).fit(
        graph, x, checkpoint=checkpoint, callback=lambda p: torch.tensor(p.step) == 2
    )
    assert stopped.digest == method(**QUICK | {"max_steps": 2}).fit(graph, x).digest
    steps = []
    resumed = method(**QUICK).fit(graph, x, checkpoint=checkpoint, callback=lambda p: steps.append(p.step))
    assert steps == [3, 4, 5]
    assert resumed.digest == method(**QUICK).fit(graph, x).digest


def test_callback_error_leaves_model_untrained():
    model = di.DGI(**QUICK, inductive=True)
    with pytest.raises(di.InputError, match=r"progress\.model\.embed"):
        model.fit(di.load("synthetic:small@0.1"), callback=lambda progress: progress.embed())
    assert not model.is_trained


def test_embed_source_writes_run_after_callback_stop(tmp_path):
    observed = []

    def stop_at_two(progress):
        observed.append(progress.embed())
        return progress.step == 2

    run = di.embed_source("synthetic:small@0.1", tmp_path / "run", di.Infomax(**QUICK), callback=stop_at_two)
    assert run.report["steps"] == 2
    assert torch.equal(torch.tensor(run.embeddings), observed[-1])


def test_documented_callbacks_stop_early_and_log_losses(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    monitoring, stopping, tracking = (
        code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "callback=" in code
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "mlflow", tracker := MagicMock())
    names = {"di": di, "data": (data := di.load("synthetic:small@0.1"))}
    exec(monitoring.replace("di.SUGRL()", "di.SUGRL(dim=8, hidden=(), max_steps=30)"), names)
    assert [score["step"] for score in names["monitor"].scores] == [20, 30]
    exec(stopping, names)
    assert len(names["scores"]) < 30
    assert di.evaluate(names["model"].embed(data), data).valid == max(names["scores"])
    exec(tracking, names)
    assert [call.args[1] for call in tracker.log_metric.call_args_list] == names["model"].losses
