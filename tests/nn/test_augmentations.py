import pytest
import torch
from graphs import assert_near, features, messy_graph

from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.nn import drop_edges


@pytest.mark.parametrize("weighted", [False, True])
def test_drop_edges_removes_edges_and_preserves_the_expected_matrix(weighted, device):
    adjacency = as_graph_data(messy_graph(), features(), directed=True, weighted=weighted).adjacency
    block = adjacency.build_graph_block(slice(0, 60), torch.device(device))
    expected = block.matrix("both").to_dense()
    torch.manual_seed(0)
    views = [drop_edges([block], 0.25)[0] for _ in range(300)]
    matrices = torch.stack([view.matrix("both").to_dense() for view in views])
    assert torch.equal(matrices.diagonal(dim1=1, dim2=2), expected.diagonal().expand(300, 60))
    assert_near(matrices.mean(0), expected, 0.05)
    mean_edge_count = sum(len(view.pattern.indices) - 60 for view in views) / 300
    assert mean_edge_count == pytest.approx(0.75 * (len(block.pattern.indices) - 60), rel=0.02)
