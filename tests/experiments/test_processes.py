import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import dgl_infomax as di
from dgl_infomax.experiments.processes import ProcessRunner, ProcessStopped


def test_runner_uses_fresh_process_and_current_environment(monkeypatch):
    runner = ProcessRunner()
    assert len({os.getpid(), runner(os.getpid), runner(os.getpid)}) == 3
    monkeypatch.setenv("SET_LATE", "yes")
    assert runner(os.getenv, "SET_LATE") == "yes"
    assert "PYTORCH_NVML_BASED_CUDA_CHECK" not in os.environ


def test_runner_removes_temporary_files(tmp_path):
    directory = Path(ProcessRunner(scratch=tmp_path)(tempfile.mkdtemp))
    assert directory.is_relative_to(tmp_path) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("limits", "call", "reason"),
    [
        ({}, (np.empty, 2**58), "^out of memory"),
        ({"memory": 1}, (time.sleep, 60), "^out of memory"),
        ({"timeout": 0.01}, (time.sleep, 60), "out of time"),
        ({}, (signal.raise_signal, signal.SIGKILL), "killed, probably out of memory"),
        ({}, (os._exit, 3), "status 3"),
        ({}, (int, "x"), "failed with ValueError"),
    ],
)
def test_runner_reports_why_process_returned_no_result(limits, call, reason):
    with pytest.raises(ProcessStopped, match=reason):
        ProcessRunner(**limits)(*call)


def test_runner_propagates_input_error():
    with pytest.raises(di.InputError, match="no generated graph"):
        ProcessRunner()(di.load, "synthetic:none")
