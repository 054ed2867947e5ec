"""A caller's DGL sampler as `sampler=`."""

import pickle
import random

import numpy as np
import pytest
import torch
from graphs import assert_near, dense_adjacency, features, mean, messy_graph
from sklearn.base import clone

import dgl_infomax as di
from dgl_infomax.loader.neighbor_loader import NeighborLoader
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.utils.backend import dgl

QUICK = {"dim": 8, "max_steps": 4, "batch_size": 16, "progress": False, "device": "cpu"}
samplers = dgl.dataloading


class EdgeDropoutSampler(samplers.BlockSampler):
    """Has no fan-outs, reads every global generator, and gives its blocks the edge ids of a subgraph."""

    def __init__(self, rate=0.5):
        super().__init__()
        self.rate = rate

    def sample_blocks(self, graph, seeds, exclude_eids=None):
        nodes, blocks = seeds, []
        for _ in range(2):
            frontier = dgl.in_subgraph(graph, nodes)
            values = (torch.rand(frontier.num_edges()) + np.random.rand() + random.random()) % 1
            blocks.insert(
                0, dgl.to_block(frontier.edge_subgraph(values >= self.rate, relabel_nodes=False), nodes)
            )
            nodes = blocks[0].srcdata[dgl.NID]
        return nodes, seeds, blocks


@pytest.mark.parametrize(
    ("name", "sampler_class"), [("uniform", "NeighborSampler"), ("labor", "LaborSampler")]
)
def test_sampler_object_equals_built_in_sampler(name, sampler_class):
    graph, x = messy_graph(), features()
    model = di.DGI(**QUICK, weighted=True, sampler=getattr(samplers, sampler_class)([2, 3])).fit(graph, x)
    assert (model.settings.sampler, model.settings.fanouts, model.settings.layers) == ("custom", (3, 2), 2)
    assert model.digest == di.DGI(**QUICK, weighted=True, sampler=name, fanouts=[3, 2]).fit(graph, x).digest
    assert clone(pickle.loads(pickle.dumps(model))).fit(graph, x).digest == model.digest


@pytest.mark.parametrize(
    "sampler",
    [
        EdgeDropoutSampler(0),
        samplers.MultiLayerFullNeighborSampler(2),
        samplers.NeighborSampler([99, 99], prob="weight"),
        samplers.LaborSampler([99, 99], importance_sampling=1),
    ],
)
def test_sampler_that_keeps_all_edges_gives_exact_weighted_mean(sampler):
    graph, x, seeds = messy_graph(), features(), torch.tensor([59, 3, 20])
    adjacency = di.DGI(weighted=True, damp_weights=False).build_inputs(graph, x).adjacency
    batch = NeighborLoader(adjacency, FeatureView.wrap(x), [-1, -1], sampler, 16, 0).load_seeds(seeds)
    first, second = (block.matrix("right") for block in batch.blocks)
    a = mean(dense_adjacency(graph, weighted=True))
    assert_near(second @ (first @ batch.x.dense()), (a @ a @ x.double())[seeds])


def test_training_with_random_sampler_resumes_exactly_and_saves_no_sampler(tmp_path):
    graph, x, checkpoint = messy_graph(), features(), tmp_path / "checkpoint.pt"
    state = np.random.get_state()[1].copy(), random.getstate()
    model = di.GGD(**QUICK, sampler=EdgeDropoutSampler()).fit(graph, x)
    assert np.array_equal(np.random.get_state()[1], state[0]) and random.getstate() == state[1]
    clone(model).fit(graph, x, checkpoint=checkpoint, callback=lambda progress: progress.step == 2)
    with pytest.raises(di.InputError, match="not saved"):
        di.GGD(**QUICK).fit(graph, x, checkpoint=checkpoint)
    assert clone(model).fit(graph, x, checkpoint=checkpoint).digest == model.digest
    assert model.continued(max_steps=1).fit(graph, x).settings.sampler == "custom"
    model.save(tmp_path / "model.pt")
    assert b"EdgeDropoutSampler" not in (tmp_path / "model.pt").read_bytes()
    loaded = di.load_model(tmp_path / "model.pt", device="cpu", progress=False)
    assert torch.equal(loaded.embed(graph, x), model.embed(graph, x))
    assert clone(loaded).fit(graph, x).settings.sampler == "uniform"


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        (di.SUGRL, {"sampler": samplers.NeighborSampler([2, 2])}, "2 block.*1 layer"),
        (di.DGI, {"sampler": samplers.NeighborSampler([2]), "fanouts": [3]}, "Omit `fanouts`"),
        (di.DGI, {"sampler": samplers.NeighborSampler([2]), "batch_size": "full"}, "needs batches"),
        (di.DGI, {"sampler": samplers.NeighborSampler([2], prob="p")}, "edge attribute 'p'"),
        (di.DGI, {"sampler": samplers.NeighborSampler([2], edge_dir="out")}, "edge_dir"),
        (di.DGI, {"sampler": samplers.NeighborSampler([{"cites": 2}])}, "failed on a trial batch"),
        (di.DGI, {"sampler": samplers.ShaDowKHopSampler([2])}, "no list of blocks"),
        (di.DGI, {"sampler": samplers.NeighborSampler}, "must be auto"),
    ],
)
def test_unsuitable_sampler_is_rejected(method, settings, message):
    with pytest.raises(di.InputError, match=message):
        method(**QUICK | settings).fit(messy_graph(), features())
