"""Behavior that every command shares."""

import subprocess
import sys

import pytest
import tqdm

from dgl_infomax.cli.main import COMMANDS, main

SOURCE = "synthetic:small@0.1"
TRAINING = "--method dgi --dim 4 --max-steps 2 --device cpu"
COMMAND_LINES = [
    f"embed {SOURCE} --out new {TRAINING} --hold-out 0.1",
    f"embed {SOURCE} --out new --model RUN",
    "evaluate RUN --baselines --predictions predictions.csv",
    "plot RUN --out plot.png --max-nodes 40",
    "export RUN embeddings.csv",
    "neighbors RUN --all --out neighbors.csv",
    "score-links RUN pairs.csv --out scores.csv",
    "cluster RUN --clusters 3 --out clusters.csv",
    f"prepare {SOURCE} --out store",
    f"bench {SOURCE} {TRAINING} --repeats 1 --no-evaluate",
    f"tune {SOURCE} {TRAINING} --trials 1 --out study",
]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    assert main(["embed", SOURCE, "--out", str(path), *TRAINING.split(), "--no-evaluate"]) == 0
    return str(path)


def test_command_lines_cover_every_command():
    assert {line.split()[0] for line in COMMAND_LINES} == {
        c.__name__.rpartition(".")[2].replace("_", "-") for c in COMMANDS
    }


@pytest.mark.parametrize("line", COMMAND_LINES)
@pytest.mark.parametrize("flags", [[], ["--no-progress"]])
def test_progress_is_plain_text_and_no_progress_disables_it(
    line, flags, run_directory, tmp_path, monkeypatch, capsys
):
    (tmp_path / "pairs.csv").write_text("0,1\n")
    initialize, enabled_bars = tqdm.tqdm.__init__, []

    def record_without_delay(bar, *args, **options):
        initialize(bar, *args, **options | {"delay": 0})
        enabled_bars.append(not bar.disable)

    monkeypatch.setattr(tqdm.tqdm, "__init__", record_without_delay)
    monkeypatch.chdir(tmp_path)
    assert main([run_directory if word == "RUN" else word for word in line.split()] + flags) == 0
    assert any(enabled_bars) == (not flags)
    assert not {"\r", "\x1b"} & set(capsys.readouterr().err)


def test_help_hides_revision(capsys):
    with pytest.raises(SystemExit):
        main(["embed", "--help"])
    text = capsys.readouterr().out
    assert "--max-steps" in text and "revision" not in text


def test_building_parser_imports_no_heavy_library():
    code = "import sys; from dgl_infomax.cli.main import build_parser; build_parser(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "torch", "pyarrow", "pandas", "tqdm", "filelock", "asyncio"} & set(modules)
