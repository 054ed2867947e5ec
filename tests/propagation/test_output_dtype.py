import numpy as np
import pandas
import pytest
import torch
from graphs import features, messy_graph

import dgl_infomax as di
from dgl_infomax.cli.main import main

EMBED = "embed synthetic:small --dim 32 --max-steps 5 --hold-out 0.1 --no-progress --no-evaluate --out"


def test_a_float16_run_is_the_rounded_float32_one_and_reads_as_it(tmp_path):
    assert main([*EMBED.split(), str(tmp_path / "full")]) == 0
    assert main([*EMBED.split(), str(tmp_path / "half"), "--dtype", "float16"]) == 0
    assert main([*EMBED.split(), str(tmp_path / "half"), "--resume"]) == 2
    full, half = di.Run(tmp_path / "full"), di.Run(tmp_path / "half")
    assert half.embeddings.dtype == np.float16
    assert np.array_equal(half.embeddings, full.embeddings.astype(np.float16))
    for task in ("classify", "cluster", "link"):
        scores = (di.evaluate_run(run, task=task, progress=False).test for run in (full, half))
        assert next(scores) == pytest.approx(next(scores), abs=0.01)
    upcast = half.embeddings.astype(np.float32)
    assert di.neighbors(half, 7) == di.neighbors(upcast, 7)
    assert di.cluster(half, 4).equals(di.cluster(upcast, 4))
    table = pandas.read_parquet(di.export(half, tmp_path / "h.parquet"))
    assert np.array_equal(table.drop(columns="id"), upcast)


@pytest.mark.parametrize("dtype", ["float16", np.float16, np.dtype("float16"), torch.float16])
def test_dtype_accepts_names_and_numpy_and_torch_dtypes(dtype):
    assert di.DGI(dim=8, max_steps=0).fit_embed(messy_graph(), features(), dtype=dtype).dtype == torch.float16


@pytest.mark.parametrize(("scale", "dtype"), [(1e7, "float16"), (1e-7, "float16"), (1, "int8")])
def test_values_outside_the_dtype_range_are_rejected(scale, dtype):
    model = di.DGI(dim=8, max_steps=0, normalize="none").fit(messy_graph(), features())
    with pytest.raises(di.InputError, match="float16"):
        model.embed(messy_graph(), features() * scale, dtype=dtype)
