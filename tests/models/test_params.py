import inspect
import pickle
import pydoc

import networkx as nx
import pytest
import torch
from graphs import features, messy_graph
from sklearn.base import clone

import dgl_infomax as di
from dgl_infomax.data.convert import as_csc_graph

QUICK = {"dim": 16, "max_steps": 3, "progress": False, "device": "cpu"}


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = di.nn.SAGEConv(12, 6)

    def forward(self, blocks, x):
        return self.layer(blocks[0], x)


@pytest.mark.parametrize("method", [di.Infomax, di.DGI, di.SUGRL, di.GGD])
def test_get_params_reproduces_model(method):
    graph, x = as_csc_graph(messy_graph(), directed=True, weighted=True).to_dgl(), features()
    model = method(**QUICK, seed=3)
    before = model.get_params()
    assert model.fit(graph, x).get_params() == before
    assert repr(model) == f"{method.__name__}(dim=16, max_steps=3, device='cpu', seed=3, progress=False)"
    for model_copy in (clone(model), method(**before), method().set_params(**before)):
        assert not model_copy.is_trained
        assert model_copy.fit(graph, x).digest == model.digest
        assert model_copy.settings.directed and model_copy.settings.weighted


def test_set_params_resets_training_except_for_runtime_options():
    graph, x = as_csc_graph(messy_graph(), directed=True).to_dgl(), features()
    model = di.DGI(**QUICK)
    h = model.fit_embed(graph, x)
    with pytest.raises(di.InputError, match="integer"):
        model.set_params(dim=0)
    assert torch.equal(model.set_params(device="auto", dim=16).set_params(device="cpu").embed(graph, x), h)
    with pytest.raises(di.InputError, match="not trained"):
        model.set_params(dim=8).embed(graph, x)
    assert model.fit(graph, x).digest == di.DGI(**QUICK | {"dim": 8}).fit(graph, x).digest


def test_set_params_of_continued_model_rejects_only_changed_frozen_settings():
    model = di.Infomax(**QUICK).fit(messy_graph(), features()).continued()
    assert model.set_params(**model.get_params() | {"lr": 0.5}).settings.lr == 0.5
    with pytest.raises(di.InputError, match="degree_scale"):
        model.set_params(degree_scale=1)


def test_clone_copies_initial_weights():
    graph, x, module = messy_graph(), features(), Encoder()
    model = di.DGI(**QUICK, encoder=module).fit(graph, x)
    assert model.get_params()["encoder"] is module and "encoder=Encoder(...)" in repr(model)
    trained = module.layer.fc_neigh.weight.clone()
    clone(model).set_params(seed=1).fit(graph, x)
    assert torch.equal(module.layer.fc_neigh.weight, trained)
    assert clone(model).fit(graph, x).digest == model.digest
    later = model.continued(max_steps=2)
    assert (
        clone(later).set_params(lr=0.1).fit(graph, x).digest
        == model.continued(max_steps=2, lr=0.1).fit(graph, x).digest
    )


@pytest.mark.parametrize("method", [di.Infomax, di.DGI, di.SUGRL, di.GGD])
def test_pickled_model_reproduces_embeddings(method):
    graph, model = messy_graph(), method(**QUICK)
    expected = model.fit_embed(graph)
    restored = pickle.loads(pickle.dumps(model))
    assert restored.get_params() == model.get_params()
    assert torch.equal(restored.embed(graph), expected)


def test_model_exposes_only_public_methods():
    model = di.DGI()
    calls = {name for name in dir(model) if name[0] != "_" and callable(getattr(type(model), name, None))}
    assert calls == {
        "fit",
        "embed",
        "fit_embed",
        "save",
        "preset",
        "continued",
        "untrained",
        "get_params",
        "set_params",
        "prepare",
        "can_reuse",
        "get_encoder",
        "build_inputs",
        "resolve_settings",
        "fit_inputs",
        "estimate_scratch_bytes",
        "from_dict",
    }


@pytest.mark.parametrize("method", [di.Infomax, di.DGI, di.SUGRL, di.GGD])
def test_constructor_lists_every_setting_with_its_default(method):
    defaults = {name: parameter.default for name, parameter in inspect.signature(method).parameters.items()}
    assert defaults | {"revision": 3} == method().get_params()
    help_text = pydoc.render_doc(method.__init__)
    assert all(f"{name}: " in method.__init__.__doc__ for name in defaults)
    assert "lr: Adam's learning rate" in help_text and "revision" not in help_text


def test_default_params_reproduce_automatic_temperature():
    data = di.load(nx.to_pandas_edgelist(nx.path_graph(9)), types="user,item")
    assert di.Infomax(**di.Infomax(**QUICK).get_params()).fit(data).settings.temperature == 1


def test_resume_keeps_sampler_of_checkpoint(tmp_path):
    graph, x, settings = messy_graph(), features(), QUICK | {"batch_size": 16}
    options = {"checkpoint": tmp_path / "checkpoint.pt"}
    di.DGI(**settings, sampler="torch").fit(graph, x, callback=lambda progress: True, **options)
    resumed = di.DGI(**settings).fit(graph, x, **options)
    assert resumed.digest == di.DGI(**settings, sampler="torch").fit(graph, x).digest
    assert resumed.continued().settings.sampler == "auto"
    assert di.DGI(**settings, sampler="labor").fit(graph, x).continued().settings.sampler == "labor"


def test_can_reuse_compares_only_preprocessing_settings():
    prepared = di.SUGRL(**QUICK).prepare(messy_graph(), features())
    assert di.SUGRL(**QUICK, lr=0.1, seed=4, normalize="none").can_reuse(prepared)
    assert not di.SUGRL(**QUICK, propagate=True).can_reuse(prepared)
    assert not di.DGI(**QUICK).can_reuse(prepared)
