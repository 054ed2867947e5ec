import json
import shutil
from contextlib import suppress

import numpy as np
import pytest

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.utils.filesystem import lock_path

QUICK = [
    "--method",
    "dgi",
    "--dim",
    "8",
    "--max-steps",
    "3",
    "--device",
    "cpu",
    "--no-progress",
    "--no-evaluate",
]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def embed(out, *flags, source="synthetic:small", settings=QUICK):
    return main(["embed", str(source), "--out", str(out), *settings, *map(str, flags)])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_embed_command_matches_python_api(out, capsys):
    assert embed(out, "--json", settings=QUICK[:-1]) == 0
    printed, run, data = json.loads(capsys.readouterr().out), di.Run(out), di.load("synthetic:small")
    model = di.DGI(dim=8, max_steps=3, device="cpu", progress=False)
    h = model.fit_embed(data)
    assert np.array_equal(run.embeddings, h)
    assert np.array_equal(run.node_ids, data.node_ids)
    assert np.array_equal(di.load_model(out, device="cpu").embed(data), h)
    assert printed["scores"][0]["test"] == pytest.approx(di.evaluate(h, data).test)
    assert (run.report["losses"], run.report["settings"]["batch_size"]) == (model.losses, "full")
    assert all(run.report["phases"][name]["peak_host_bytes"] > 0 for name in ("load", "train", "inference"))
    arrays = {"embeddings.npy", "node_ids.npy", "labels.npz"}
    assert set(read_files(out)) == {*arrays, "model.pt", "report.json", "config.toml", "metrics.json"}
    assert not out.with_name("run.partial").exists()


def test_flags_override_preset_and_paper_probe_scores_run(out, real_data, capsys):
    flags = ["--data-dir", real_data, "--method", "sugrl", "--preset", "paper", "--epochs", 2]
    assert embed(out, *flags, source="citeseer", settings=[]) == 0
    assert "probe: sugrl" in capsys.readouterr().out
    report = di.Run(out).report
    assert (report["steps"], report["settings"]["negatives"], report["preset"]) == (2, 5, "paper")


def test_trained_model_embeds_selected_nodes_and_continues_training(out, tmp_path):
    embed(out)
    (tmp_path / "nodes.txt").write_text("17\n3\n")
    assert (
        embed(
            tmp_path / "some", "--model", out, "--nodes", tmp_path / "nodes.txt", settings=["--no-evaluate"]
        )
        == 0
    )
    full, subset = di.Run(out), di.Run(tmp_path / "some")
    assert sorted(subset.node_ids) == [3, 17]
    assert np.allclose(subset.embeddings, full.embeddings[subset.node_ids], atol=1e-6)
    assert embed(tmp_path / "later", "--init-from", out, "--max-steps", 2, settings=["--no-evaluate"]) == 0
    moved = np.linalg.norm(di.Run(tmp_path / "later").embeddings - full.embeddings)
    assert 0 < moved < 0.3 * np.linalg.norm(full.embeddings)


def test_run_is_replaced_only_with_overwrite_and_on_success(out, capsys):
    embed(out)
    before = read_files(out)
    assert embed(out, "--seed", 1) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert embed(out, "--overwrite", "--lr", 1e30) == 2
    assert embed(out, "--overwrite", "--model", out, settings=[]) == 2
    with lock_path(out, wait=False):
        assert embed(out, "--overwrite") == 2
    assert read_files(out) == before
    assert embed(out, "--seed", 1, "--overwrite") == 0
    assert read_files(out)["embeddings.npy"] != before["embeddings.npy"]


@pytest.mark.parametrize("name", ["run", "run.partial"])
def test_foreign_directory_is_never_replaced(name, out):
    directory = out.with_name(name)
    directory.mkdir()
    (directory / "thesis.tex").write_text("mine")
    assert embed(out, "--overwrite", "--resume") == 2
    assert read_files(directory) == {"thesis.tex": b"mine"}


def test_hold_out_rejects_trained_model(out):
    model = di.DGI(dim=8, max_steps=1, progress=False).fit(di.load("synthetic:small"))
    for observed in (model, model.continued()):
        with pytest.raises(di.InputError, match="held-out"):
            di.embed_source("synthetic:small", out, observed, hold_out=0.1)


def test_resume_accepts_new_or_finished_run_and_rejects_changed_job(out, capsys):
    assert embed(out, "--resume") == 0
    assert di.Run(out).report["resumed_from_step"] is None
    before = read_files(out)
    assert embed(out, "--resume") == 0
    assert embed(out, "--resume", "--seed", 1) == 2
    assert embed(out, "--resume", "--split", "random") == 2
    assert embed(out, "--resume", source="synthetic:small@0.5") == 2
    assert "the data changed" in capsys.readouterr().err
    assert read_files(out) == before


def test_full_disk_during_inference_keeps_model_and_checkpoint(out, monkeypatch, capsys):
    def raise_disk_full(*args):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("dgl_infomax.propagation.chunk_stream._write_files", raise_disk_full)
        assert embed(out) == 2
    assert "No space left" in capsys.readouterr().err
    assert di.load_model(out.with_name("run.partial")).is_trained
    assert embed(out) == 2
    assert embed(out, "--overwrite", source="mistyped.csv") == 2
    assert embed(out, "--resume") == 0
    assert di.Run(out).report["resumed_from_step"] == 3


def test_insufficient_disk_and_unwritable_path_fail_before_training(out, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("dgl_infomax.models.base.Trainer", lambda *args: pytest.fail("training started"))
    (tmp_path / "file").touch()
    assert embed(tmp_path / "file" / "run") == 2
    assert embed(out, "--scratch-dir", tmp_path / "file" / "scratch") == 2
    assert capsys.readouterr().err.count("cannot write") == 2
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=20_000_000))
    assert embed(out, "--dim", 4096) == 2
    assert "--nodes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("corra", "Did you mean cora"),
        ("synthetic:small --bogus", "--bogus"),
        ("synthetic:small --method gcn", "sugrl"),
        ("synthetic:small --dim many", "integer"),
        ("synthetic:small --method sugrl --encoder sage", "no setting --encoder"),
        ("synthetic:small --method dgi --preset paper", "--method dgi --preset paper for cora"),
        ("synthetic:small --device cuda:99", "not available"),
        ("synthetic:small --model nowhere", "nowhere"),
        ("synthetic:small --hold-out 2", "between 0 and 1"),
        ("synthetic:small --checkpoint-seconds nan", "--checkpoint-seconds"),
    ],
)
def test_invalid_input_exits_2_with_one_message(arguments, message, out, capsys):
    assert main(["embed", *arguments.split(), "--out", str(out)]) == 2
    printed = capsys.readouterr()
    assert message in printed.err.splitlines()[-1]
    assert (printed.out, printed.err.count("error:")) == ("", 1)
    assert not out.exists()
    assert not out.with_name("run.partial").exists()


def test_help_lists_only_public_settings(capsys):
    with suppress(SystemExit):
        main(["embed", "--help"])
    help_text = capsys.readouterr().out
    assert "--structure-scale" in help_text and "--revision" not in help_text
