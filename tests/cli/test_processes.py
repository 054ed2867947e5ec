"""Tests in real processes: start-up, kills, several ranks and memory caps."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import dgl_infomax as di
from dgl_infomax.cli.main import main

ROOT = Path(__file__).parents[2]
SAMPLED = "--method dgi --encoder sage --dim 16 --fanouts 3,3 --batch-size 64 --max-steps 150 --patience none"
QUIET = "--device cpu --no-progress --no-evaluate"
SUGRL = "--method sugrl --hidden 16 --normalize l2"
# A CUDA build of torch reserves hundreds of MB at import, so memory caps are relative to the imports.
# Other tests run the command in this process, which sets the variable.
MEASURE_IMPORTS = """if True:
        import os, psutil
        os.environ.pop("MIMALLOC_ARENA_RESERVE", None)
        from dgl_infomax.utils.backend import dgl
        import_bytes = psutil.Process().memory_info().data"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process limits and signals")


def start_python(*arguments, **variables):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_for_exit(process, status=0):
    output = process.communicate(timeout=240)[0]
    assert status in (process.returncode, "failure" if process.returncode else 0), output
    return output


def build_embed_arguments(out, source="synthetic:small"):
    return ["embed", source, "--out", str(out), *SAMPLED.split(), *QUIET.split()]


def build_torchrun_arguments(*options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port, *options]


def wait_for_checkpoint(process, out):
    while not Path(f"{out}.partial", "checkpoint.pt").exists():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)


def test_help_imports_nothing_heavy_and_importing_has_no_effects(tmp_path):
    code = """if True:
        import contextlib, io, sys, threading
        from dgl_infomax.cli.main import main
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main(["embed", "--help"])
        assert "--fanouts" in text.getvalue() and not {"torch", "numpy"} & set(sys.modules)
        network = []
        sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and network.append(event))
        from dgl_infomax import DGI, embed_source, evaluate, load, load_model
        from dgl_infomax.utils.backend import import_ogb
        import_ogb("ogb")
        assert not network and threading.active_count() == 1 and "torch._dynamo" not in sys.modules
    """
    assert wait_for_exit(start_python("-c", code, HOME=str(tmp_path))) == ""
    assert not list(tmp_path.iterdir())


@linux_only
def test_a_killed_job_resumes_to_the_same_embeddings(tmp_path):
    arguments = [*build_embed_arguments(tmp_path / "run"), "--resume", "--checkpoint-seconds", "0"]
    job = start_python("-m", "dgl_infomax", *arguments, OMP_NUM_THREADS=str(torch.get_num_threads()))
    wait_for_checkpoint(job, tmp_path / "run")
    job.kill()
    wait_for_exit(job, -signal.SIGKILL)
    assert main(arguments) == main(build_embed_arguments(tmp_path / "uninterrupted")) == 0
    resumed = di.Run(tmp_path / "run")
    assert 0 < resumed.report["resumed_from_step"] < 150
    assert np.array_equal(resumed.embeddings, di.Run(tmp_path / "uninterrupted").embeddings)


@linux_only
def test_two_ranks_resume_after_a_kill_and_equal_two_hosts(tmp_path):
    source = "synthetic:arxiv@0.08"  # large enough for the cache, and for several chunks of inference
    one_machine = [
        *build_torchrun_arguments("--nproc-per-node", 2, "-m", "dgl_infomax"),
        *build_embed_arguments(tmp_path / "run", source),
        *("--eval-every", 100),
    ]
    job = start_python(*one_machine, "--checkpoint-seconds", 0)
    wait_for_checkpoint(job, tmp_path / "run")
    next(rank for rank in psutil.Process(job.pid).children() if rank.environ().get("RANK") == "1").kill()
    wait_for_exit(job, "failure")
    assert not (tmp_path / "run").exists()
    assert wait_for_exit(start_python(*one_machine, "--resume")).count("wrote") == 1

    # These share neither a cache nor an output directory, and read every layer from scratch files, in column blocks.
    script = tmp_path / "spilling.py"
    script.write_text(
        "from dgl_infomax.propagation import chunk_stream, out_of_core\nfrom dgl_infomax.cli.main import main\n"
        "out_of_core.get_max_column_block_bytes = lambda: 2**19\nout_of_core._MIN_TABLE_BYTES = 0\n"
        "chunk_stream.needs_scratch_file = lambda size: True\n"
        "raise SystemExit(main())\n"
    )
    launcher = build_torchrun_arguments("--nnodes", 2)
    machines = [
        start_python(
            *(*launcher, "--node-rank", node, script),
            *build_embed_arguments(tmp_path / str(node) / "run", source),
            DGL_INFOMAX_CACHE=str(tmp_path / str(node) / "cache"),
        )
        for node in (0, 1)
    ]
    for machine in machines:
        wait_for_exit(machine)
    resumed, uninterrupted = di.Run(tmp_path / "run"), di.Run(tmp_path / "0" / "run")
    assert not (tmp_path / "1" / "run").exists()
    assert (resumed.report["ranks"], 0 < resumed.report["resumed_from_step"] < 150) == (2, True)
    assert np.array_equal(resumed.embeddings, uninterrupted.embeddings)
    assert [score["step"] for score in resumed.metrics["validation"]] == [100, 150]
    single_process = di.load_model(resumed.path, device="cpu").embed(di.load(source))
    assert np.allclose(resumed.embeddings, single_process, atol=1e-5)


@linux_only
@pytest.mark.parametrize(
    "settings", [f"{SUGRL} --precision fp32", f"{SUGRL} --precision bf16", "--components 8"]
)
def test_features_larger_than_a_memory_cap_still_embed(settings, tmp_path):
    headroom, nodes, width = 500 * 2**20, 250_000, 1024
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (nodes, width))
    block = np.random.default_rng(0).standard_normal((2500, width), np.float32)
    x.reshape(-1, *block.shape)[:] = block
    assert x.nbytes > 1.9 * headroom
    np.save(tmp_path / "edges.npy", np.random.default_rng(0).integers(0, nodes, (nodes, 2)))
    code = f"""{MEASURE_IMPORTS}
        import resource, runpy
        resource.setrlimit(resource.RLIMIT_DATA, (import_bytes + {headroom},) * 2)
        runpy.run_module("dgl_infomax", run_name="__main__")
    """
    files = [tmp_path / "edges.npy", "--features", tmp_path / "x.npy", "--out", tmp_path / "run"]
    options = f"{settings} --dim 16 --max-steps 2 {QUIET} --cache-dir".split()
    wait_for_exit(
        start_python("-c", code, "embed", *files, *options, tmp_path / "cache", OMP_NUM_THREADS="1")
    )
    run = di.Run(tmp_path / "run")
    assert run.report["settings"]["batch_size"] != "full"
    assert run.embeddings.shape == (nodes, 16)
    assert np.isfinite(run.embeddings).all()
    for path in tmp_path.rglob("*.npy"):
        path.unlink()


@linux_only
def test_reading_a_table_reserves_little_memory(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\n1,1000000000000\n")
    code = f"""{MEASURE_IMPORTS}
        import sys
        from dgl_infomax.cli.main import main
        assert main(sys.argv[1:]) == 0 and psutil.Process().memory_info().data < import_bytes + 2**29
    """
    arguments = ["prepare", tmp_path / "edges.csv", "--out", tmp_path / "store"]
    wait_for_exit(start_python("-c", code, *arguments, OMP_NUM_THREADS="1"))
