"""Runs the example of docs/adding-a-method.md."""

import re
from pathlib import Path

import pytest
import torch
from graphs import assert_near, features, messy_graph
from sklearn.base import clone

import dgl_infomax as di
from dgl_infomax.models.base import REGISTRY

PAGE = Path(__file__).parents[2] / "docs" / "adding-a-method.md"
DEFINITION, USE = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)
QUICK = {"dim": 8, "max_steps": 6, "progress": False}


@pytest.fixture
def page():
    names = {"__name__": __name__}
    exec(DEFINITION, names)
    return names


def test_documented_method_is_short_and_beats_untrained_encoder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(USE, page)
    model, data = page["model"], page["data"]
    assert len((DEFINITION + USE).splitlines()) < 80
    assert type(model) is page["BGRL"] and model.settings.edge_dropout == 0.3
    trained, untrained = (di.evaluate(m.embed(data), data).valid for m in (model, model.untrained()))
    assert trained > untrained + 0.1


@pytest.mark.parametrize("settings", [{}, {"batch_size": 16, "encoder": "sage", "layers": 2}])
def test_custom_method_resumes_to_same_weights(page, settings, tmp_path):
    graph, x, model = messy_graph(), features(), page["BGRL"](**QUICK, **settings, device="cpu")
    clone(model).fit(graph, x, checkpoint=tmp_path / "c.pt", callback=lambda progress: progress.step == 3)
    resumed = clone(model).fit(graph, x, checkpoint=tmp_path / "c.pt")
    assert resumed.history.resumed_from_step == 3
    assert resumed.digest == model.fit(graph, x).digest


def test_learning_rate_and_after_update_hooks_are_applied(page, device):
    model = page["BGRL"](**QUICK | {"max_steps": 20}, lr=0.1, momentum=0.75, mask=0, device=device)
    model.fit(messy_graph(), features(), callback=lambda progress: True)
    start = model.untrained().network.encoder.layers[0].weight.cpu()
    online, target = (each.layers[0].weight.cpu() for each in (model.network.encoder, model.network.target))
    # Adam's first step moves every weight by the learning rate, which is halfway through its warm-up.
    assert_near((online - start).abs(), torch.full_like(start, 0.05), 1e-3)
    assert_near(target, 0.75 * start + 0.25 * online)


def test_load_model_rejects_unregistered_method(page, tmp_path, monkeypatch):
    run = di.embed_source("synthetic:small@0.1", tmp_path / "run", page["BGRL"](**QUICK))
    monkeypatch.delitem(REGISTRY, "bgrl")
    with pytest.raises(di.InputError, match="import its class"):
        di.load_model(run.path)
