from types import SimpleNamespace

import psutil
import pytest
import torch

from dgl_infomax.utils import distributed


@pytest.mark.parametrize(
    ("user_variables", "shared", "threads"),
    [({}, True, 2), ({}, False, 6), ({"OMP_NUM_THREADS": "1"}, False, 1)],
)
def test_limit_threads_divides_the_cores_unless_omp_num_threads_is_set(
    monkeypatch, request, user_variables, shared, threads
):
    launcher = SimpleNamespace(environ=lambda: user_variables)
    process = SimpleNamespace(parent=lambda: launcher)
    monkeypatch.setattr(psutil, "Process", lambda: process)
    monkeypatch.setattr(distributed, "get_cpu_count", lambda: 6)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    previous_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(previous_count))
    torch.set_num_threads(1)
    with distributed.limit_threads(shared=shared):
        assert torch.get_num_threads() == threads
    assert torch.get_num_threads() == 1
