import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from pyg_compat import restore_jit_script

from dgl_infomax.runs.run import EMBEDDINGS, FORMAT, FORMAT_VERSION, NODE_IDS, REPORT

pytest_plugins = ["reader_fixtures"]

restore_jit_script()

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

THREAD_COUNT = torch.get_num_threads()
REAL_DATA = Path(os.environ.get("DGL_INFOMAX_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(autouse=True)
def isolate_user_directories(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's datasets or cache."""
    home = tmp_path_factory.mktemp("home")
    for name in ("DGL_INFOMAX_DATA", "DGL_INFOMAX_CACHE", "DGL_DOWNLOAD_DIR"):
        monkeypatch.setenv(name, str(home / name.lower()))


@pytest.fixture(autouse=True)
def reset_thread_count():
    """Rounding and the order of chunks depend on torch's thread count, which an earlier test may have changed."""
    if torch.get_num_threads() != THREAD_COUNT:
        torch.set_num_threads(THREAD_COUNT)


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip(f"the real graphs are not in {REAL_DATA}; set DGL_INFOMAX_TEST_DATA")
    return REAL_DATA


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def write_run(tmp_path_factory):
    """Make a run directory from `embeddings`, with no model and no source."""

    def write(embeddings, ids=None, **report):
        path = tmp_path_factory.mktemp("run")
        np.save(path / EMBEDDINGS, np.asarray(embeddings, np.float32))
        np.save(path / NODE_IDS, np.arange(len(embeddings)) if ids is None else ids)
        metadata = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "method": "dgi",
            "dataset": "toy",
        }
        (path / REPORT).write_text(json.dumps(metadata | report))
        return path

    return write
