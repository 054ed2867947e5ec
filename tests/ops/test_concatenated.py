from itertools import pairwise

import torch
from graphs import features
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_infomax.ops.concatenated import ConcatenatedMatrix
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.utils.device import CPU, resolve_device


@settings(max_examples=50, deadline=None, derandomize=True)
@given(cuts=st.lists(st.integers(0, 12), max_size=4), rows=st.lists(st.integers(0, 19), max_size=30))
def test_a_view_reads_the_same_rows_as_from_one_table(cuts, rows):
    x, index = features(20, 12).half().float(), torch.tensor(rows, dtype=torch.int64)
    bounds = enumerate(pairwise([0, *sorted(cuts), 12]))
    blocks = [x[:, start:stop].to(torch.half if i % 2 else torch.float) for i, (start, stop) in bounds]
    view = FeatureView(ConcatenatedMatrix(tuple(blocks)), torch.float32, CPU)
    assert (len(view), view.width) == x.shape
    assert torch.equal(view.take(index).dense(), x[index])
    assert torch.equal(view.take(slice(3, 11)).dense(), x[3:11])


def test_blocks_may_be_on_the_host_and_on_the_device(device):
    x, device = features(20, 12), resolve_device(device)
    view = FeatureView(ConcatenatedMatrix((x[:, :5].to(device), x[:, 5:])), torch.float32, device)
    assert view.is_resident == (device == CPU)
    assert torch.equal(view.take(torch.tensor([7, 2], device=device)).dense(), x[[7, 2]].to(device))
