"""`get_encoder`, and weights under `torch.compile`."""

import copy
import pickle

import pytest
import torch
from graphs import assert_near, features, messy_graph

import dgl_infomax as di
from dgl_infomax.utils.backend import dgl

QUICK = {"dim": 8, "max_steps": 2, "progress": False, "precision": "fp32", "device": "cpu"}
SAMPLED_MODELS = [
    (di.DGI, {"layers": 2}),
    (di.DGI, {"encoder": "sage", "normalize": "l2", "weighted": True, "directed": True}),
    (di.GGD, {"smoothing": 2, "normalize": "columns-l1"}),
    (di.SUGRL, {"propagate": True, "hidden": [8]}),
]


class CustomEncoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = di.nn.SAGEConv(12, 6)

    def forward(self, blocks, x):
        return self.layer(blocks[0], x)


def get_raw_features():
    return features() * torch.tensor([1e6] + [1.0] * 11)  # the first column needs scaling


def assert_all_parameters_get_gradients(encoder, h):
    (h * features(*h.shape).to(h.device)).relu_().sum().backward()
    assert all(parameter.grad.any() for parameter in encoder.parameters())


@pytest.mark.parametrize(
    ("method", "settings"), [*SAMPLED_MODELS, (di.Infomax, {}), (di.DGI, {"encoder": CustomEncoder()})]
)
def test_encoder_matches_embed_and_trains_apart_from_model(method, settings, device):
    graph, x = messy_graph(), get_raw_features()
    model = method(**QUICK | {"device": device}, **settings).fit(graph, x)
    expected, encoder = model.embed(graph, x), model.get_encoder()
    assert_near(encoder(graph, x), expected)
    assert_near(encoder([graph, graph], x), expected)
    assert_near(pickle.loads(pickle.dumps(encoder))(graph, x), expected)
    assert_all_parameters_get_gradients(encoder, encoder.train()(graph, x))
    torch.optim.SGD(encoder.parameters(), 0.1).step()
    assert not torch.allclose(encoder.eval()(graph, x).cpu(), expected)
    assert torch.equal(model.embed(graph, x), expected)


@pytest.mark.parametrize("method", [di.Infomax, di.DGI, di.SUGRL])
@pytest.mark.parametrize("is_heterogeneous", [False, True])
def test_encoder_computes_positional_encoding_from_graph(method, is_heterogeneous):
    graph = messy_graph()
    if is_heterogeneous:
        graph = dgl.heterograph({("user", "buys", "item"): graph.edges()}, {"user": 60, "item": 60})
        graph.nodes["item"].data["feat"] = features()
    data = di.load(graph)
    model = method(**QUICK).fit(data)
    encoder = model.get_encoder()
    assert_near(h := encoder(data), model.embed(data))
    assert_all_parameters_get_gradients(encoder, h)
    with pytest.raises(di.InputError, match="full graph"):
        encoder([dgl.to_block(messy_graph())], features())


@pytest.mark.parametrize(("method", "settings"), SAMPLED_MODELS)
def test_encoder_matches_embed_on_blocks_and_passes_gradients_to_features(method, settings):
    options = {name: settings.get(name, False) for name in ("directed", "weighted")}
    data = di.load(messy_graph(), features=(x := get_raw_features()), **options)
    model, seeds = method(**QUICK, **settings).fit(data), torch.tensor([7, 59, 0])
    encoder, expected = model.get_encoder(data), model.embed(data)
    hops = {di.GGD: 3}.get(method, 1 if "encoder" in settings else 2)
    nodes, _, blocks = dgl.dataloading.MultiLayerFullNeighborSampler(hops).sample(data.graph, seeds)
    assert_near(encoder(blocks, x[nodes]), expected[seeds])
    with pytest.raises(di.InputError, match=f"reads {hops} hop"):
        encoder(blocks * 2, x[nodes])
    assert_near(h := encoder(data.graph, x.requires_grad_()), expected)
    assert_all_parameters_get_gradients(encoder, h)
    assert x.grad.any()


def test_encoder_adds_one_self_loop_and_notices_changed_features():
    data = di.load(messy_graph(), features=(x := features(density=0.3)))
    model = di.DGI(**QUICK, normalize="l1", encoder="sage").fit(data)
    encoder, looped = model.get_encoder(), data.graph.add_self_loop()
    assert_near(encoder(looped, x), model.embed(data))
    assert_near(encoder([dgl.to_block(looped, torch.arange(60))], x.to_sparse_csr()), model.embed(data))
    x[:, 0] += 1
    assert_near(encoder(looped, x), model.embed(looped, x))


def test_weights_trained_under_compile_load_into_plain_module(tmp_path):
    graph, x = messy_graph(), features()
    model = di.DGI(**QUICK, encoder=torch.compile(CustomEncoder(), backend="eager"))
    with torch.compiler.set_stance("force_eager"):  # tracing takes seconds, and does not affect the names
        expected = model.fit_embed(graph, x)
        model.save(tmp_path / "model.pt")
        for module in (CustomEncoder(), torch.compile(CustomEncoder(), backend="eager")):
            assert torch.equal(di.load_model(tmp_path / "model.pt", encoder=module).embed(graph, x), expected)
    for plain in (di.nn.build_encoder("gcn", 12, 8), di.DGI(**QUICK).fit(graph, x).get_encoder()):
        compiled = torch.compile(copy.deepcopy(plain), backend="eager")
        for parameter in compiled.parameters():
            torch.nn.init.constant_(parameter, 3)
        plain.load_state_dict(compiled.state_dict())
        assert all((parameter == 3).all() for parameter in plain.parameters())


def test_encoder_rejects_empty_list_of_blocks():
    encoder = di.DGI(**QUICK).fit(messy_graph(), features()).get_encoder()
    with pytest.raises(di.InputError):
        encoder([], features())
