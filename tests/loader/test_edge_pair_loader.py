import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.loader.edge_pair_loader import EdgePairLoader, sample_one_neighbor
from dgl_infomax.ops.rows import FeatureView


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=30), st.integers(1, 15))
def test_an_epoch_pairs_every_node_with_an_in_neighbor(edges, batch_size):
    sources, targets = np.array(edges, np.int64).reshape(-1, 2).T
    adjacency = Adjacency(CSCGraph.from_edges(sources, targets, 12, directed=True))
    loader = EdgePairLoader(adjacency, FeatureView.wrap(torch.arange(12.0)[:, None]), batch_size, seed=0)
    seen = []
    for step in range(loader.steps_per_epoch):
        rows = loader.load(step, loader.prepare(step)).x.dense().long()
        for node, partner in rows.view(2, -1).T.tolist():
            assert partner in ({u for u, v in edges if v == node != u} or {node})
            seen.append(node)
    assert sorted(seen) == list(range(12))


def test_sample_one_neighbor_is_proportional_to_weight():
    star = CSCGraph.from_edges(np.arange(1, 4), np.zeros(3, int), 4, weights=np.array([1.0, 3, 6]))
    centers = torch.zeros(20_000, dtype=torch.int64)
    neighbors = sample_one_neighbor(Adjacency(star), centers, torch.Generator().manual_seed(0))
    np.testing.assert_allclose(neighbors.bincount() / 20_000, [0, 0.1, 0.3, 0.6], atol=0.015)
