import os
import subprocess
import sys

import pytest

WRITER = """
import resource, sys, warnings, numpy as np, psutil, torch
import dgl_infomax as di
from pathlib import Path
from dgl_infomax.data.subgraph import induce_subgraph
from dgl_infomax.propagation import chunk_stream
from dgl_infomax.utils import chunks, mmap
warnings.simplefilter("ignore")
torch.set_num_threads(1)
directory = Path(sys.argv[1])
chunks.IN_MEMORY_BYTES, chunk_stream.needs_scratch_file = 0, lambda size: True

# It is larger than memory, and has no blocks on the disk.
size = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total)
np.lib.format.open_memmap(directory / "huge.npy", "w+", np.uint8, (size,))
assert torch.from_numpy(mmap.map_copy_on_write(directory / "huge.npy"))[-9:].add_(1).sum() == 9
assert not np.load(directory / "huge.npy", "r")[-9:].any()
(directory / "huge.npy").unlink()

model = di.DGI(dim=4, max_steps=1, device="cpu", progress=False)
torch.from_numpy(di.embed_source("synthetic:small@0.1", directory / "run", model).embeddings).zero_()
assert di.Run(directory / "run").embeddings.any()

np.lib.format.open_memmap(directory / "large.npy", "w+", np.uint8, (2**27,))
cap = psutil.Process().memory_info().data + 120 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
assert torch.from_numpy(mmap.map_copy_on_write(directory / "large.npy")).add_(1)[-1] == 1
assert not np.load(directory / "large.npy", "r").any()
(directory / "large.npy").unlink()

mmap.get_data_limit = lambda: 1  # every file counts as large
stored, generated = di.prepare("synthetic:small@0.1", directory / "store"), di.load("synthetic:small@0.1")
results = [model.embed(stored, out=directory / "h.npy"), di.no_training(stored, components=4, device="cpu")]
for data in (induce_subgraph(stored, torch.arange(100)), stored, generated):
    results += [data.features, data.labels, data.split.train, *data.graph.adj_tensors("csc")]
    results.append(torch.from_numpy(data.node_ids))
assert not any(result.zero_().any() for result in results)
assert di.load(directory / "store").features.any() and np.load(directory / "h.npy").any()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and sparse files")
def test_returned_arrays_are_writable_and_their_files_stay_unchanged(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    process = subprocess.run(
        [sys.executable, "-c", WRITER, tmp_path], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
