"""With our weights and the same random choices, each peer computes our loss and our embeddings."""

import json

import compare
import numpy as np
import pytest
import torch
from graphs import assert_near, features
from peers import base, plain_sugrl, stock_dgl
from peers.cases import CASES
from peers.plain_sugrl import PlainSUGRL
from peers.stock_dgl import StockDGI

import dgl_infomax as di
from dgl_infomax.config import METHODS
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.models import sugrl
from dgl_infomax.utils.device import CPU

NODES = 40
COMMON = {"dim": 8, "precision": "fp32", "device": "cpu", "progress": False, "patience": None, "lr": 0.01}
GCN = {"batch_size": "full", "normalize": "l1"}
SAGE = {"encoder": "sage", "layers": 2, "batch_size": "full", "normalize": "none"}
# One batch holds every node and neighbor, so that both sides sample the same.
SAMPLED = SAGE | {"batch_size": NODES, "fanouts": (-1, -1)}


@pytest.fixture
def data():
    """Degrees from 0 to 4: the first and second neighbors on a path, some of them dropped."""
    starts = np.arange(NODES - 3)
    mask = np.random.default_rng(0).random(2 * len(starts)) < 0.7
    sources, targets = np.r_[starts, starts][mask], np.r_[starts + 1, starts + 2][mask]
    graph = CSCGraph.from_edges(sources, targets, NODES).to_dgl()
    return di.Dataset("path", graph, features(NODES, 12).abs(), np.arange(NODES))


@pytest.fixture(autouse=True)
def fix_random_choices(monkeypatch):
    """Every permutation is a reversal, and a node samples each of up to five neighbors equally often."""
    monkeypatch.setattr(torch, "randperm", lambda n, device=None, **_: torch.arange(n, device=device).flip(0))
    monkeypatch.setattr(np.random, "permutation", lambda n: np.arange(n)[::-1].copy())
    monkeypatch.setattr(
        torch,
        "rand",
        lambda n, m, device=None, **_: ((torch.arange(m, device=device) + 0.5) / m).expand(n, m),
    )
    monkeypatch.setattr(sugrl, "STRUCTURAL_DROPOUT", 0)
    monkeypatch.setattr(plain_sugrl, "STRUCTURAL_DROPOUT", 0)


def train_model(method, data, steps, **settings):
    """Our model after some steps, and the loss that it would have at the next."""
    model, next_model = (method(max_steps=n, **COMMON | settings).fit(data) for n in (steps, steps + 1))
    return model, next_model.losses[-1]


def build_stock_peer(data, model):
    peer = StockDGI(data, model.settings, CPU)
    weights = model.network.encoder.state_dict() | {"weight": model.network.loss.weight}
    peer.model.load_state_dict(weights)
    return peer


def build_pyg_peer(data, model, device, sparse):
    from peers.pyg import PyGDGI

    peer = PyGDGI(data, model.settings, torch.device(device), sparse)
    weights = {"weight": model.network.loss.weight}
    for depth, layer in enumerate(model.network.encoder.layers):
        w = layer.state_dict()
        if model.settings.encoder == "gcn":
            conv, slope = {"lin.weight": w["weight"].T, "bias": w["bias"]}, w["_activation.weight"]
        else:
            names = {
                "lin_l.weight": "fc_neigh.weight",
                "lin_l.bias": "fc_self.bias",
                "lin_r.weight": "fc_self.weight",
            }
            conv, slope = {theirs: w[ours] for theirs, ours in names.items()}, w["activation.weight"]
        weights |= {f"encoder.convs.{depth}.{name}": value for name, value in conv.items()}
        weights[f"encoder.activations.{depth}.weight"] = slope
    peer.model.load_state_dict(weights)
    return peer


def build_plain_peer(data, model, device="cpu"):
    peer = PlainSUGRL(data, model.settings, torch.device(device))
    pairs = zip(peer.model.state_dict(), model.network.mlp.state_dict().values(), strict=True)
    peer.model.load_state_dict(dict(pairs))
    return peer


@pytest.mark.parametrize("settings", [GCN, SAGE, SAMPLED])
def test_stock_dgl(data, settings, monkeypatch):
    model, loss = train_model(di.DGI, data, 5, **settings)
    peer = build_stock_peer(data, model)
    assert peer.loss().item() == pytest.approx(loss, rel=1e-5)
    assert_near(peer.embed(), model.embed(data))
    if settings is not GCN:
        monkeypatch.setattr(stock_dgl, "INFERENCE_BATCH", 7)
        peer.embeds_whole = False
        assert_near(peer.embed(), model.embed(data))


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("settings", [GCN, SAGE, SAMPLED])
def test_pyg(data, settings, sparse, device, monkeypatch):
    model, loss = train_model(di.DGI, data, 5, **settings)
    peer = build_pyg_peer(data, model, device, sparse)
    monkeypatch.setattr("peers.pyg.INFERENCE_ROWS", 7)
    assert peer.loss().item() == pytest.approx(2 * loss, rel=1e-5)
    assert_near(peer.embed(), model.embed(data))


@pytest.mark.parametrize("batches", [{"batch_size": "full"}, {"batch_size": NODES, "fanouts": (-1,)}])
@pytest.mark.parametrize(
    "settings",
    [
        {"normalize": "l1", "upper_reduction": "sum", "upper_weight": 2, "negatives": 3},
        {"normalize": "l2", "adjacency": "mean", "propagate": True, "hidden": (), "neighbor_weight": 3},
    ],
)
def test_plain_sugrl(data, settings, batches, device):
    margins = {"alpha": 0.05, "beta": 0.02}  # narrow, so that all three terms count
    model, loss = train_model(di.SUGRL, data, 5, neighbors=60, dropout=0, **margins | settings | batches)
    peer = build_plain_peer(data, model, device)
    assert peer.loss().item() == pytest.approx(loss, rel=1e-3)
    assert_near(peer.embed(), model.embed(data))


def test_peer_reproduces_the_loss_curve(data):
    ours = di.DGI(max_steps=8, **COMMON | GCN).fit(data)
    peer = build_stock_peer(data, ours.untrained())
    assert [float(peer.step()) for _ in range(8)] == pytest.approx(ours.losses, rel=1e-4)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_workers_return_batches_of_the_requested_size(data, monkeypatch):
    monkeypatch.setattr(base, "get_worker_count", lambda device: 1)
    settings = METHODS["dgi"](encoder="sage", fanouts=(1, 2), batch_size=10, normalize="none")
    sizes = StockDGI(data, settings, CPU).samples(
        lambda nodes, blocks: [(block.num_dst_nodes(), int(block.in_degrees().max())) for block in blocks]
    )
    (_, outer_fanout), (seeds, inner_fanout) = next(sizes)
    assert (seeds, inner_fanout, outer_fanout) == (10, 1, 2)


def test_every_case_has_valid_settings():
    for case in CASES.values():
        METHODS[case.method].from_dict(case.settings)
        assert case.against is None or CASES[case.against[1]].work == "step"


def test_compare_prints_the_ratio_of_what_it_saves(tmp_path, capsys):
    out = tmp_path / "results.json"
    compare.main(["--cases", "sugrl/*arxiv", "--scale", "0.002", "--seconds", "0", "--out", str(out)])
    results = json.loads(out.read_text())["results"]["sugrl/synthetic:arxiv"]
    row = next(line for line in capsys.readouterr().out.splitlines() if "synthetic:arxiv@0.002" in line)
    ratio = results["plain torch"]["seconds"] / results["ours, default"]["seconds"]
    assert float(row.split("|")[-3]) == pytest.approx(ratio, rel=0.01)


@pytest.mark.parametrize("fanout", [-1, 2])
def test_device_sampler_batches_hold_distinct_nodes_and_true_edges(data, fanout, device):
    settings = METHODS["sugrl"].from_dict({"batch_size": 8, "fanouts": (fanout,), "normalize": "none"})
    peer = PlainSUGRL(data, settings, torch.device(device), device_sampler=True)
    nodes, ((indptr, indices, source_count),) = next(peer.iter_batches())
    assert len(nodes.unique()) == len(nodes) == source_count
    for row, node in enumerate(nodes[:8].tolist()):
        actual = nodes[indices[indptr[row] : indptr[row + 1]]].tolist()
        expected = peer.indices[peer.indptr[node] : peer.indptr[node + 1]].tolist()
        assert node in actual and set(actual) <= set(expected)
        assert len(set(actual)) == len(actual) == (len(expected) if fanout < 0 else min(len(expected), 3))
    assert peer.step().isfinite()
