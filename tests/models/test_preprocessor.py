"""Sharing prepared data, and the checks of a trained model's inputs."""

import numpy as np
import pandas as pd
import pytest
import torch
from graphs import assert_near, features, messy_graph

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.transforms.positional_encoding import SpectralEncoder

QUICK = {"dim": 16, "max_steps": 3, "progress": False, "device": "cpu"}
METHODS = [di.Infomax, di.DGI, di.SUGRL, di.GGD]


@pytest.fixture
def edges():
    random = np.random.default_rng(0)
    source, target = random.integers(100, 140, (2, 200))
    weight, amount = random.uniform(1, 9, (2, 200))
    action = random.choice(["call", "text"], 200, p=[0.9, 0.1])
    return pd.DataFrame(
        {"source": source, "target": target, "weight": weight, "amount": amount, "action": action}
    )


@pytest.mark.parametrize("has_features", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_trainings_share_prepared_data_without_repeating_preprocessing(
    method, has_features, monkeypatch, tmp_path
):
    graph, x = messy_graph(), features() * torch.tensor([1e6] + [1] * 11) if has_features else None
    expected = method(**QUICK, lr=0.01).fit_embed(graph, x)
    preparer = method(**QUICK)
    prepared = preparer.prepare(graph, x)
    assert preparer.network is None
    other_seed = method(**QUICK, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(method, "_transform", lambda *args: pytest.fail("preprocessing was repeated"))
        h = other_seed.fit_embed(prepared)
        assert torch.equal(method(**QUICK, lr=0.01).fit(prepared).embed(prepared), expected)
    assert not torch.allclose(h, method(**QUICK).fit_embed(prepared))
    other_seed.save(tmp_path / "model.pt")
    assert torch.equal(di.load_model(tmp_path / "model.pt", device="cpu").embed(graph, x), h)


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        (di.GGD, {}, "method = dgi"),
        (di.DGI, {"normalize": "l2"}, "normalize = none, and this model has l2"),
        (di.DGI, {"weighted": True}, "weighted = False"),
    ],
)
def test_fit_rejects_data_prepared_with_other_settings(method, changes, message):
    prepared = di.DGI(**QUICK).prepare(messy_graph(), features())
    with pytest.raises(di.InputError, match=message):
        method(**QUICK, **changes).fit(prepared)


@pytest.mark.parametrize("inductive", [False, True])
def test_prepared_list_of_graphs_gives_list_of_embeddings(inductive):
    graphs, xs = [messy_graph()] * 2, [features(), features().flip(0)]
    model = di.DGI(**QUICK, inductive=inductive)
    expected, prepared = model.fit_embed(graphs, xs), model.prepare(graphs, xs)
    for h in (model.fit_embed(prepared), model.embed(prepared)):
        assert isinstance(h, list) and torch.equal(torch.stack(h), torch.stack(expected))


def test_rejected_fit_never_leaves_trained_weights_with_other_settings(edges):
    graph, x = messy_graph(), features()
    model = di.DGI(**QUICK)
    expected = model.fit_embed(graph, x)
    with pytest.raises(di.InputError):
        model.fit(di.load(edges, directed=True, weighted=True), x[:5])
    assert torch.equal(model.embed(graph, x), expected)
    with pytest.raises(di.InputError, match="method = ggd"):
        model.fit(di.GGD(**QUICK).prepare(graph, x * 1e6))
    assert not model.is_trained


def test_embed_repeats_preprocessing_of_data_that_another_model_prepared():
    graph, x = messy_graph(), features()
    model, prepared = di.Infomax(**QUICK).fit(graph, x), di.Infomax(**QUICK, seed=1).prepare(graph, x)
    assert torch.equal(model.embed(prepared), model.embed(graph, x))


@pytest.mark.parametrize("method", [di.Infomax, di.DGI])
def test_embed_leaves_model_unchanged(method, edges):
    model = method(**QUICK).fit(di.load(edges))
    state, digest = dict(vars(model)), model.digest
    assert isinstance(model.preprocessor.spectral_encoder, SpectralEncoder)
    model.embed(di.load(edges[:-20]))
    assert all(value is state[name] for name, value in vars(model).items())
    assert model.digest == digest


@pytest.mark.parametrize(
    ("options", "conflict", "message"),
    [
        ({"weight_column": "amount"}, {"weighted": True}, "weight_column"),
        ({"relation_column": "action"}, {}, "relation_column"),
        ({"types": "user,item"}, {}, "types"),
        ({"directed": True}, {}, "directed"),
    ],
)
def test_saved_model_reuses_read_options_and_rejects_conflicts(options, conflict, message, edges, tmp_path):
    data, model = di.load(edges, **options), di.Infomax(**QUICK)
    h = model.fit_embed(data)
    model.save(tmp_path / "model.pt")
    model = di.load_model(tmp_path / "model.pt", device="cpu", progress=False)
    assert np.array_equal(di.embed_source(edges, tmp_path / "run", model).embeddings, h)
    assert torch.equal(model.embed(di.load(edges, read_options=model.read_options)), h)
    for call in (model.embed, model.continued().fit):
        with pytest.raises(di.InputError, match=message):
            call(di.load(edges, **conflict))


def test_command_reuses_read_options_of_model_and_rejects_conflicts(edges, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    edges.to_csv("edges.csv", index=False)
    options = "--weight-column amount --relation-column action --types user,item --dim 16 --max-steps 2"
    assert main(f"embed edges.csv --out first {options}".split()) == 0
    for name, start in (("same", "--model first"), ("continued", "--init-from first --max-steps 0")):
        assert main(f"embed edges.csv --out {name} {start}".split()) == 0
        assert_near(*(torch.tensor(di.Run(path).embeddings) for path in (name, "first")))
    assert main(["embed", "edges.csv", "--out", "other", "--model", "same", "--weight-column", "weight"]) == 2
    assert "--weight-column" in capsys.readouterr().err.splitlines()[-1]


def test_edge_type_names_match_in_any_letter_case(edges):
    data, model = di.load(edges, relation_column="action"), di.Infomax(**QUICK | {"dim": 32})
    h = model.fit_embed(data)
    uppercase = di.load(edges.assign(action=edges.action.str.upper()), relation_column="action")
    assert uppercase.schema.relations[0].name == "CALL"
    assert_near(model.embed(uppercase), h)
