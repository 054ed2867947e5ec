import pytest
import torch
import torch.nn.functional as F

import dgl_infomax as di
from dgl_infomax.propagation import chunk_stream, propagator


@pytest.mark.parametrize("outlier", [0, 1e12])
def test_float16_tables_keep_every_rows_cosine(outlier, device, monkeypatch):
    data = di.load("synthetic:arxiv@0.005")
    model = di.Infomax(dim=64, max_steps=5, device=device, precision="fp32").fit(data)
    x = data.features.clone()
    x[3, :2] += torch.tensor([outlier, outlier / 3])
    exact, tables, to_table = model.embed(data, x), [], chunk_stream.ChunkStream.to_table
    monkeypatch.setattr(propagator, "_FLOAT16_MIN_EDGES", 0)
    monkeypatch.setattr(
        chunk_stream.ChunkStream,
        "to_table",
        lambda *arguments: tables.append(to_table(*arguments)) or tables[-1],
    )
    rounded = model.embed(data, x)
    assert rounded.dtype == torch.float32 and sum(table.dtype == torch.float16 for table in tables) > 5
    assert F.cosine_similarity(rounded.double(), exact.double()).min() > 0.9999
