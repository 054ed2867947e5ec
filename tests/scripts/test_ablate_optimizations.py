"""The script patches private names by string, which a rename would silently break."""

import ablate_optimizations
import pytest

import dgl_infomax as di


@pytest.mark.parametrize("case", ablate_optimizations.OPTIMIZATIONS)
def test_every_patched_name_exists(case):
    for apply_patch in ablate_optimizations.OPTIMIZATIONS[case].values():
        with apply_patch():  # raises AttributeError for a missing name
            pass


@pytest.mark.parametrize("case", ablate_optimizations.OPTIMIZATIONS)
def test_step_runs_under_every_patch(case, monkeypatch):
    data = di.load("synthetic:arxiv@0.002", progress=False)
    monkeypatch.setattr(di, "load", lambda *args, **options: data)
    monkeypatch.setattr(ablate_optimizations, "PRETRAINING_STEPS", {})
    seconds = ablate_optimizations.measure_times(case, "fp32", None, rounds=1)
    assert len(seconds) == 1 + len(ablate_optimizations.OPTIMIZATIONS[case]) and min(seconds) > 0
