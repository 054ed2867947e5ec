import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.sampler.torch_sampler import TorchSampler
from dgl_infomax.utils.device import CPU, resolve_device


def build_star(degree):
    return Adjacency(CSCGraph.from_edges(np.arange(1, degree + 1), np.zeros(degree, int), degree + 1))


@given(
    st.lists(st.tuples(st.integers(0, 14), st.integers(0, 14)), max_size=90), st.integers(1, 9), st.booleans()
)
def test_picks_are_distinct_in_neighbors_whose_weights_sum_to_the_degree(edges, fanout, directed):
    sources, targets = np.array(edges, np.int64).reshape(-1, 2).T
    graph = CSCGraph.from_edges(sources, targets, 15, directed=directed)
    sampler = TorchSampler(Adjacency(graph), [fanout], CPU)
    torch.manual_seed(len(edges))
    neighbors, weights = sampler.sample_neighbors(torch.arange(15, dtype=torch.int32), sampler.fanouts[0])
    for node in range(15):
        expected = set(graph.indices[graph.indptr[node] : graph.indptr[node + 1]].tolist())
        picks = neighbors[node][weights[node] > 0].tolist()
        assert len(picks) == len(set(picks)) == min(fanout, len(expected)) and set(picks) <= expected
        assert set(neighbors[node].tolist()) <= (set(picks) or {node})  # padding adds nothing to a maximum
        assert float(weights[node].sum()) == pytest.approx(len(expected))


@pytest.mark.parametrize(("degree", "fanout"), [(7, 3), (11, 10), (40, 25), (23, 1)])
def test_each_neighbor_is_picked_with_probability_fanout_over_degree(degree, fanout, device):
    device, count = resolve_device(device), 40_000
    torch.manual_seed(0)
    sampler = TorchSampler(build_star(degree), [fanout], device)
    neighbors, _ = sampler.sample_neighbors(torch.zeros(count, dtype=torch.int32, device=device), fanout)
    np.testing.assert_allclose(neighbors.flatten().bincount()[1:].cpu() / count, fanout / degree, atol=0.012)


def test_every_pair_of_neighbors_can_be_picked_together():
    torch.manual_seed(0)
    neighbors, _ = TorchSampler(build_star(9), [3], CPU).sample_neighbors(
        torch.zeros(3000, dtype=torch.int32), 3
    )
    pairs = {pair for row in neighbors.tolist() for pair in itertools.combinations(sorted(row), 2)}
    assert len(pairs) == 9 * 8 // 2


@pytest.mark.parametrize("method", [di.DGI, di.SUGRL])
def test_accuracy_matches_the_dgl_sampler_on_cora(method, real_data, device):
    data = di.load("cora", data_dir=real_data)
    settings = {
        "dim": 128,
        "batch_size": 256,
        "max_steps": 80,
        "lr": 0.005,
        "device": device,
        "progress": False,
    }
    scores = {
        sampler: np.mean(
            [
                di.evaluate(method(**settings, sampler=sampler, seed=seed).fit_embed(data), data).valid
                for seed in range(2)
            ]
        )
        for sampler in ("uniform", "torch")
    }
    assert scores["torch"] > max(scores["uniform"] - 0.02, 0.7)


def test_auto_resolves_to_torch_only_on_a_gpu_and_is_stored(device, tmp_path):
    data = di.load("synthetic:small")
    di.DGI(dim=8, batch_size=64, max_steps=2, device=device, progress=False).fit(data).save(
        tmp_path / "model.pt"
    )
    assert (
        di.load_model(tmp_path / "model.pt").settings.sampler == {"cpu": "uniform", "cuda": "torch"}[device]
    )


def test_a_batch_that_exceeds_memory_is_rejected():
    model = di.DGI(sampler="torch", fanouts=(-1,) * 6, batch_size=1024, progress=False)
    with pytest.raises(di.InputError, match="sampler='uniform'"):
        model.fit(di.load("synthetic:small"))


def test_a_custom_encoder_sees_no_padding_edges():
    in_degrees = []

    class Encoder(torch.nn.Linear):
        def forward(self, blocks, x):
            in_degrees.append(sorted(blocks[0].in_degrees().tolist()))
            return super().forward(x[: blocks[0].num_dst_nodes()])

    model = di.DGI(
        encoder=Encoder(2, 4), sampler="torch", fanouts=(3,), batch_size=6, max_steps=1, device="cpu"
    )
    model.fit(torch.tensor([[0, 0, 0, 0], [1, 2, 3, 4]]), torch.rand(6, 2))
    assert in_degrees[-1] == [1, 2, 2, 2, 2, 4]
