import runpy
import sys
from pathlib import Path

import pytest

import dgl_infomax as di

SCRIPTS = Path(__file__).parents[2] / "scripts"


def run_script(name, arguments, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")
    assert not exit_info.value.code


@pytest.mark.parametrize("path", sorted(SCRIPTS.glob("train_*.py")), ids=lambda path: path.name)
def test_help_shows_own_job(path, monkeypatch, capsys):
    run_script(path.name, "--help", monkeypatch)
    text, code = " ".join(capsys.readouterr().out.split()), path.read_text()
    assert text.startswith(f"usage: {path.name} [SOURCE] [options] {code.split('"""')[1][:15]}")
    assert ("--negatives" in text, "--corruption" in text) == ("sugrl" in code, "dgi" in code)
    assert ("--temperature" in text) == ("--method" not in code) and "--id-column" not in text
    assert ("[default: 10,10,25]" in text) == (path.name == "train_reddit.py")


def test_papers100m_script_embeds_labeled_nodes_of_generated_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_script("train_papers100m.py", "synthetic:small@0.1 --max-steps 1 --no-evaluate", monkeypatch)
    report = di.Run("run-synthetic-small@0.1").report
    assert (report["method"], report["steps"], report["subset"]) == ("sugrl", 1, True)
