import os

import psutil
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from dgl_infomax.utils import cgroups, device

V2, V1 = "0::/job/step\n", "5:memory:/job\n4:cpu,cpuacct:/job/step\n3:cpuset:/other\n"


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: list(range(6)), raising=False)
    cgroups.read_limits.cache_clear()
    yield write
    cgroups.read_limits.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (V2, {}, 6),
        (V2, {"job/step/cpu.max": "max 100000\n"}, 6),
        (V2, {"job/step/cpu.max": "1600000 100000\n"}, 6),
        (V2, {"job/step/cpu.max": "400000 100000\n", "job/cpu.max": "250000 100000\n"}, 3),
        (V2, {"cpu.max": "5000 100000\n"}, 1),
        (V1, {"cpu/job/step/cpu.cfs_quota_us": "-1\n", "cpu/job/step/cpu.cfs_period_us": "100000\n"}, 6),
        (V1, {"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 2),
        (V1, {"cpu/other/cpu.cfs_quota_us": "100000\n", "cpu/other/cpu.cfs_period_us": "100000\n"}, 6),
    ],
)
def test_get_cpu_count_is_the_minimum_of_affinity_and_quotas(write_cgroups, membership, files, expected):
    write_cgroups(membership, files)
    assert device.get_cpu_count() == expected


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (V2, {"job/step/memory.max": "max\n", "job/memory.max": "4096\n"}),
        (V1, {"memory/job/memory.limit_in_bytes": "4096\n"}),
    ],
)
def test_get_machine_memory_respects_cgroup_limits(write_cgroups, membership, files):
    write_cgroups(membership, files)
    assert device.get_machine_memory() == 4096


@pytest.mark.parametrize(
    ("variables", "quota", "expected"),
    [({}, 2, 2), ({}, 6, 4), ({}, "max", 4), ({"OMP_NUM_THREADS": "4"}, 2, 4)],
)
def test_apply_cpu_quota_lowers_default_thread_counts(
    write_cgroups, monkeypatch, request, variables, quota, expected
):
    write_cgroups(V2, {"cpu.max": f"{quota} 1\n"})
    monkeypatch.setattr(os, "environ", dict(variables))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(6), raising=False)
    previous_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(previous_count))
    with threadpool_limits(4):
        torch.set_num_threads(4)
        cgroups.apply_cpu_quota()
        assert (
            max(library["num_threads"] for library in threadpool_info())
            == torch.get_num_threads()
            == expected
        )
    assert os.environ.get("OMP_NUM_THREADS", "4") == str(expected)
