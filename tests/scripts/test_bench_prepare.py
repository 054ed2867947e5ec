import bench_prepare
import torch

import dgl_infomax as di


def test_raw_files_load_as_the_generated_graph(tmp_path):
    bench_prepare.write_raw(tmp_path / "raw", 0.0002)
    data = di.load("ogbn-products", data_dir=tmp_path / "raw")
    expected = di.load("synthetic:products@0.0002")
    assert torch.equal(data.csc.indices, expected.csc.indices)
    assert torch.equal(data.features, expected.features)
    assert torch.equal(data.labels, expected.labels)
    assert torch.equal(data.split.valid, expected.split.valid)
