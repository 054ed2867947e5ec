import numpy as np
import torch
from graphs import communities
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.models.infomax.block_scales import BlockScales, EdgeStatistics


def estimate_statistics(inside, signal):
    graph, labels = communities(3000, 60, inside=inside)
    random = np.random.default_rng(0)
    x = torch.tensor(signal * random.normal(size=(60, 3))[labels] + random.normal(size=(3000, 3))).float()
    adjacency = as_graph_data(graph, directed=False, weighted=False).adjacency
    return EdgeStatistics.from_graph(adjacency, x.__getitem__, torch.Generator().manual_seed(0))


def test_edge_statistics_are_near_zero_for_random_edges():
    assert max(map(abs, vars(estimate_statistics(inside=0, signal=1)).values())) < 0.05


def test_constant_component_adds_no_correlation():
    adjacency = as_graph_data(communities(3000, 60)[0], directed=False, weighted=False).adjacency
    x = torch.tensor([0.1, 0.3, 0.7, 1.1]).expand(3000, -1)
    assert EdgeStatistics.from_graph(adjacency, x.__getitem__, torch.Generator()).correlation == 0


def test_block_scales_follow_edge_predictability():
    noise, signal, rewired = (
        BlockScales.from_statistics(estimate_statistics(*case), 3) for case in [(0.8, 0), (0.8, 1), (0, 1)]
    )
    assert signal.features > 2 * noise.features
    assert noise.edges == 1 and rewired.edges < 0.2


@given(st.tuples(*[st.floats(-1, 1)] * 2, *[st.floats(0, 1)] * 3), st.integers(0, 1000))
def test_block_scales_are_positive(values, columns):
    assert all(
        0 < scale <= 1
        for scale in vars(BlockScales.from_statistics(EdgeStatistics(*values), columns)).values()
    )
