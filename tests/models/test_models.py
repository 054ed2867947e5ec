import networkx as nx
import pytest
import torch
from graphs import assert_near, features, messy_graph
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.config import METHODS
from dgl_infomax.models.registry import get_method_class
from dgl_infomax.nn.dgl_adapter import dgl_has_cuda
from dgl_infomax.utils.backend import dgl

QUICK = {"dim": 16, "max_steps": 4, "progress": False, "device": "cpu"}


@pytest.fixture(params=list(METHODS))
def method(request):
    return get_method_class(request.param)


@pytest.mark.parametrize("batch_size", [None, 16])
def test_seed_determines_embeddings_without_changing_caller_state(method, batch_size):
    graph, x = messy_graph(), features()
    edges, state = torch.stack(graph.edges()), torch.get_rng_state()
    first, again, other = (
        method(**QUICK, batch_size=batch_size, seed=s).fit(graph, x).embed(graph, x) for s in (1, 1, 2)
    )
    assert first.dtype == torch.float32
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(first, method(**QUICK, batch_size=batch_size, seed=1).fit_embed(graph, x))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(torch.stack(graph.edges()), edges)
    assert torch.equal(x, features())
    assert not graph.ndata


def test_saved_model_embeds_unseen_graph(method, tmp_path, device):
    model = method(**QUICK | {"device": device}).fit(messy_graph(), features())
    model.save(tmp_path / "model.pt")
    graph, x = messy_graph(90, seed=1), features(90, seed=1)
    assert_near(
        di.load_model(tmp_path / "model.pt", device="cpu").embed(graph, x), model.embed(graph, x), 1e-4
    )
    assert torch.load(tmp_path / "model.pt", weights_only=True)["method"] == method.name


@given(st.sampled_from(list(METHODS)), st.integers(1, 10), st.data(), st.sampled_from([None, 3]))
def test_embeddings_of_tiny_graphs_are_finite_and_permutation_equivariant(name, nodes, data, batch_size):
    pairs = data.draw(st.lists(st.tuples(st.integers(0, nodes - 1), st.integers(0, nodes - 1)), max_size=15))
    edges, x = torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T, features(nodes, 5, density=0.6)
    without_encoding = (
        {"structure_scale": 0} if name == "infomax" else {}
    )  # the positional encoding depends on the ids
    model = get_method_class(name)(**QUICK, **without_encoding, batch_size=batch_size).fit(edges, x)
    h = model.embed(edges, x)
    assert h.isfinite().all()
    order = torch.tensor(data.draw(st.permutations(range(nodes))))
    # Reversed, repeated and looped edges are the same graph.
    messy = torch.cat([edges.flip(0), edges, torch.zeros(2, 2, dtype=torch.int64)], 1)
    assert_near(model.embed(order.argsort()[messy], x[order]), h[order], 1e-3)


@pytest.mark.parametrize("batch_size", [None, 500])
@pytest.mark.parametrize("method", [di.DGI, di.SUGRL])
def test_trained_encoder_scores_above_untrained_encoder(method, batch_size, device):
    data = di.load("synthetic:small")
    model = method(dim=64, lr=0.005, max_steps=150, batch_size=batch_size, device=device, progress=False).fit(
        data
    )
    trained, untrained = (di.evaluate(m.embed(data), data).valid for m in (model, model.untrained()))
    assert trained > untrained + 0.05


@pytest.mark.parametrize(("name", "dataset", "minimum"), [("dgi", "cora", 0.78), ("sugrl", "citeseer", 0.70)])
def test_paper_presets_reach_validation_accuracy(name, dataset, minimum, real_data):
    data = di.load(dataset, data_dir=real_data)
    h = get_method_class(name).preset("paper", dataset, progress=False).fit_embed(data.graph, data.features)
    assert di.evaluate(h, data, probe=name).valid > minimum


def test_graph_list_uses_other_graph_corruption_and_embeds_each_graph(device):
    graphs = [messy_graph(n, seed=n) for n in (30, 40, 50)]
    xs = [features(n, seed=n) for n in (30, 40, 50)]
    model = di.DGI(encoder="dense-skip", layers=3, dim=8, epochs=2, device=device, progress=False).fit(
        graphs, xs
    )
    assert (model.settings.corruption, len(model.losses)) == ("other-graph", 6)
    for h, graph, x in zip(model.embed(graphs, xs), graphs, xs, strict=True):
        assert_near(h, model.embed(graph, x))


@pytest.mark.parametrize("name", ["ppi", "reddit"])
def test_inductive_presets_ignore_test_node_features(name):
    data = di.load(f"synthetic:{name}@{0.1 if name == 'ppi' else 0.002}")
    first, second = (di.DGI.preset("paper", data.name, **QUICK) for _ in range(2))
    x = data.features.clone()
    x[data.split.test] = 7
    assert first.fit(data).digest == second.fit(data, x).digest
    assert first.embed(data).shape == (len(x), 16)


def test_automatic_batch_size_fits_in_memory(monkeypatch):
    graph, x = messy_graph(), features()
    assert di.DGI(**QUICK).fit(graph, x).settings.batch_size == "full"
    monkeypatch.setattr("dgl_infomax.models.sampled_method.get_total_memory", lambda device: 20_000)
    settings = di.DGI(**QUICK).fit(graph, x).settings
    assert (settings.batch_size, settings.fanouts) == (32, (10,))


def test_continued_training_preserves_embedding_space(method):
    data, settings = di.load("synthetic:small@0.2"), QUICK | {"max_steps": 200}
    earlier = method(**settings).fit(data)
    before = earlier.embed(data)
    later, fresh = (
        earlier.continued(seed=1).fit(data),
        method(**settings, seed=1).fit(data),
    )
    assert 0 < (later.embed(data) - before).norm() < 0.4 * (fresh.embed(data) - before).norm()
    assert torch.equal(earlier.embed(data), before)


def test_featureless_model_rejects_unrelated_graph(method):
    graph = nx.karate_club_graph()
    model = method(**QUICK).fit(graph)
    assert len(model.embed(graph)) == 34
    with pytest.raises(di.InputError, match="another graph"):
        model.embed(nx.path_graph(34))


class CustomModule(torch.nn.Module):
    def __init__(self, layer=dgl.nn.SAGEConv):
        super().__init__()
        self.layers = torch.nn.ModuleList([layer(12, 10, "mean"), layer(10, 6, "mean")])

    def forward(self, blocks, x):
        return self.layers[1](blocks[1], self.layers[0](blocks[0], x).relu())


@pytest.mark.parametrize("batch_size", [None, 16])
def test_custom_encoder_trains_embeds_and_reloads(batch_size, tmp_path, monkeypatch):
    graph, x, module = messy_graph(), features(), CustomModule()
    start = module.layers[0].fc_neigh.weight.clone()
    model = di.DGI(**QUICK, encoder=module, layers=2, patience=None, batch_size=batch_size).fit(graph, x)
    model.untrained()
    assert not torch.equal(module.layers[0].fc_neigh.weight, start)
    expected = module([dgl.to_bidirected(graph).remove_self_loop().add_self_loop()] * 2, x)
    assert_near(model.embed(graph, x), expected)
    model.save(tmp_path / "model.pt")
    with pytest.raises(di.InputError, match="encoder=module"):
        di.load_model(tmp_path / "model.pt")
    monkeypatch.setattr("dgl_infomax.models.sampled_method.get_total_memory", lambda device: 1)
    loaded = di.load_model(tmp_path / "model.pt", encoder=CustomModule())
    assert_near(loaded.embed(graph, x, nodes=[9, 4, 9]), expected[[9, 4, 9]])


def test_custom_encoder_on_gpu_requires_package_layers(device):
    graph, x, settings = messy_graph(), features(), QUICK | {"layers": 2, "device": device}
    assert di.DGI(**settings, encoder=CustomModule(di.nn.SAGEConv)).fit_embed(graph, x).shape == (60, 6)
    if device == "cuda" and not dgl_has_cuda():
        with pytest.raises(di.InputError, match="DGL has no CUDA"):
            di.DGI(**settings, encoder=CustomModule()).fit(graph, x)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: di.DGI(**QUICK).fit(messy_graph(), features() * torch.nan), "NaN"),
        (lambda: di.DGI(**QUICK).fit(messy_graph(), features(59)), "59 rows"),
        (lambda: di.DGI(**QUICK).fit(dgl.graph(([], [])), features(0)), "empty"),
        (lambda: di.DGI(**QUICK, lr=1e30).fit(messy_graph(), features()), "not finite"),
        (lambda: di.DGI(**QUICK).embed(messy_graph(), features()), "not trained"),
        (
            lambda: di.DGI(**QUICK).fit(messy_graph(), features()).embed(messy_graph(), features(60, 5)),
            "5 columns",
        ),
        (
            lambda: (
                di.DGI(**QUICK).fit(messy_graph(), features()).embed(messy_graph(), features(), rows=[60])
            ),
            "0 to 59",
        ),
        (lambda: di.DGI(**QUICK).fit(messy_graph(), features()).continued(dim=4), "do not fit"),
        (lambda: di.DGI(**QUICK, encoder=CustomModule()).fit(messy_graph(), features()), "Set `layers`"),
        (lambda: di.DGI(**QUICK, corruption="other-graph").fit(messy_graph(), features()), "several"),
        (lambda: di.DGI(device="cuda:99").fit(messy_graph(), features()), "not available"),
        (lambda: di.DGI(inductive=True).fit(messy_graph(), features()), "whole Dataset"),
        (lambda: di.Infomax(**QUICK).fit(messy_graph(), features()).continued(own_scale=3), "cannot change"),
        (lambda: di.Infomax(batch_size=1), ">= 2"),
        (lambda: di.Infomax(layers=2), "dgi or ggd"),
        (lambda: di.DGI(epoch=3), "Did you mean `epochs`"),
        (lambda: di.DGI(dim=2.5), "integer"),
        (lambda: di.DGI(layers=2, fanouts=(5,)), "one fan-out per hop"),
        (lambda: di.DGI(encoder="sage", aggregator="pool", weighted=True), "edge weights"),
        (lambda: di.SUGRL(structural_weight=0, neighbor_weight=0, upper_weight=0), "at least one"),
        (lambda: di.DGI.preset("paper", "amazon-photo"), "sugrl preset='paper' for cora"),
    ],
)
def test_invalid_input_error_names_cause(attempt, message):
    with pytest.raises(di.InputError, match=message):
        attempt()


def test_load_model_never_executes_pickled_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"weights": Touch()}, tmp_path / "model.pt")
    with pytest.raises(di.InputError, match="not a model"):
        di.load_model(tmp_path / "model.pt")
    assert not (tmp_path / "touched").exists()


def test_fit_embed_ignores_caller_autocast_and_inference_mode(method):
    graph, x = messy_graph(), features()
    with torch.autocast("cpu"), torch.inference_mode():
        h = method(**QUICK).fit_embed(graph, x)
    assert torch.equal(h, method(**QUICK).fit_embed(graph, x))


def test_fit_embed_reads_features_from_dgl_ndata():
    graph = messy_graph()
    graph.ndata["feat"] = features()
    assert torch.equal(di.DGI(**QUICK).fit_embed(graph), di.DGI(**QUICK).fit_embed(messy_graph(), features()))


def test_fit_adopts_load_options_and_embed_checks_preprocessing(tmp_path):
    (tmp_path / "e.csv").write_text("source,target,weight\n0,1,1\n1,2,5\n2,3,2\n")
    for name, scale in (("a", 1), ("b", 9)):
        (tmp_path / f"{name}.csv").write_text(
            "id,x\n" + "".join(f"{i},{i * scale + 0.5}\n" for i in range(4))
        )
    options = {"weighted": True, "directed": True}
    first, second = (
        di.load(tmp_path / "e.csv", features=tmp_path / f"{name}.csv", **options) for name in "ab"
    )
    model = di.DGI(**QUICK).fit(first)
    assert model.settings.weighted and model.settings.directed
    assert not di.DGI(**QUICK, weighted=False).fit(first).settings.weighted
    with pytest.raises(di.InputError, match=r"preprocessing=model\.preprocessing"):
        model.embed(second)
    second = di.load(
        tmp_path / "e.csv", features=tmp_path / "b.csv", preprocessing=model.preprocessing, **options
    )
    assert not torch.allclose(model.embed(second), model.embed(first))


def test_models_sharing_custom_encoder_are_independent():
    graph, x, module = messy_graph(), features(), CustomModule()
    first, second = (di.DGI(**QUICK, encoder=module, layers=2, patience=None, seed=seed) for seed in (0, 1))
    before = first.fit_embed(graph, x)
    second.fit(graph, x)
    assert torch.equal(first.embed(graph, x), before)
