import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import dgl_infomax as di

# NCCL rejects two ranks on one GPU unless they appear to be on different hosts. They then connect over loopback.
RANK_SCRIPT = """
import os, sys, torch
rank = int(os.environ["LOCAL_RANK"])
if torch.cuda.device_count() == 1:
    os.environ["NCCL_HOSTID"] = f"rank-{rank}"
from dgl_infomax.cli.main import main
sys.exit(main([*sys.argv[1:], "--device", f"cuda:{rank % torch.cuda.device_count()}"]))
"""


@pytest.mark.parametrize(
    "options", ["--method dgi --encoder sage --fanouts 3,3 --batch-size 64", "--method infomax"]
)
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_two_cuda_ranks_over_nccl_write_the_embeddings_of_their_model(options, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)
    launcher = (
        f"-m torch.distributed.run --master-addr 127.0.0.1 --master-port {port} --nproc-per-node 2 rank.py"
    )
    job = f"embed synthetic:small --out run --dim 32 --max-steps 40 --precision fp32 --no-evaluate {options}"
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path]),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }
    command = [sys.executable, *launcher.split(), *job.split()]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=90
    )
    assert result.returncode == 0, result.stderr
    run = di.Run(tmp_path / "run")
    assert run.report["ranks"] == 2 and run.report["device"] == "cuda:0"
    assert np.mean(run.report["losses"][-5:]) < np.mean(run.report["losses"][:5])
    expected = di.load_model(tmp_path / "run").embed(di.load("synthetic:small"))
    np.testing.assert_allclose(run.embeddings, expected, atol=2e-3)
