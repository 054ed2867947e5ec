"""Replacing a run or a store."""

import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import dgl_infomax as di
from dgl_infomax.cli.main import main


def embed(source, out, **options):
    model = di.DGI(dim=4, max_steps=1, device="cpu", progress=False)
    return di.embed_source(source, out, model, **options)


@pytest.fixture
def sources(tmp_path):
    """A ring of 12 nodes with labels, and one of 15 without."""
    for count in (12, 15):
        np.save(tmp_path / f"e{count}.npy", np.c_[np.arange(count), np.roll(np.arange(count), 1)])
        np.save(tmp_path / f"x{count}.npy", np.eye(count, dtype=np.float32))
    np.save(tmp_path / "y.npy", np.arange(12) % 2)
    return (
        {"source": tmp_path / "e12.npy", "features": tmp_path / "x12.npy", "labels": tmp_path / "y.npy"},
        {"source": tmp_path / "e15.npy", "features": tmp_path / "x15.npy"},
    )


def list_names(directory):
    return {path.name for path in directory.iterdir()}


@pytest.mark.parametrize("write", [embed, di.prepare])
def test_overwrite_replaces_only_managed_files(write, sources, tmp_path, monkeypatch):
    out = tmp_path / "out"
    write(out=out, **sources[0])
    write(out=tmp_path / "fresh", **sources[1])
    embed(out=out / "inner", **sources[0])
    user_files = {"notes.txt", "checkpoint.pt", "plot.png", "weights.npy", ".hidden"}
    for name in user_files:
        (out / name).write_text("mine")
    out.chmod(0o700)
    (out / "node_ids.npy").chmod(0o600)
    monkeypatch.chdir(out)
    write(out=".", overwrite=True, **sources[1])
    assert list_names(Path()) - {".inner.lock"} == list_names(tmp_path / "fresh") | user_files | {"inner"}
    assert {(out / name).read_text() for name in user_files} == {"mine"}
    assert (len(np.load("node_ids.npy")), len(di.Run("inner").node_ids)) == (15, 12)
    assert [path.stat().st_mode & 0o777 for path in (out, out / "node_ids.npy")] == [0o700, 0o600]

    conflicting_file = out / ("labels.npz" if write is embed else "labels.npy")
    conflicting_file.write_text("mine")
    with pytest.raises(di.InputError, match="Move it away"):
        write(out=out, overwrite=True, **sources[0])
    assert (conflicting_file.read_text(), len(np.load("node_ids.npy"))) == ("mine", 15)


def test_overwrite_deletes_plot_of_replaced_run(sources, tmp_path):
    assert di.plot(embed(out=tmp_path / "run", **sources[0])) == tmp_path / "run" / "plot.png"
    embed(out=tmp_path / "run", overwrite=True, **sources[1])
    assert "plot.png" not in list_names(tmp_path / "run")


def test_prepare_writes_into_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["prepare", "synthetic:small", "--out", "."]) == 0
    assert "store.json" in list_names(Path())


def test_embed_rejects_source_inside_run_through_home_path(sources, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    embed(out="~/run", **sources[0])
    shutil.copy(sources[0]["source"], tmp_path / "run")
    with pytest.raises(di.InputError, match="inside the directory"):
        embed("~/run/e12.npy", "~/run", overwrite=True)


@pytest.mark.parametrize("write", [embed, di.prepare])
def test_kill_during_overwrite_leaves_complete_old_or_new_version(
    write, sources, tmp_path, monkeypatch, caplog
):
    """A copy of the disk is taken before each rename and deletion, which is what a kill there would leave."""
    live, snapshots, lock = tmp_path / "live", [], threading.Lock()
    write(out=live / "out", **sources[0])
    (live / "out" / "notes.txt").write_text("mine")

    def snapshot_before(call):
        def wrapper(*args, **kwargs):
            with lock:
                snapshots.append(shutil.copytree(live, tmp_path / str(len(snapshots))) / "out")
            return call(*args, **kwargs)

        return wrapper

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, snapshot_before(getattr(os, name)))
        write(out=live / "out", overwrite=True, **sources[1])
    observed_sizes = set()
    for out in snapshots:
        if write is embed:
            run = di.Run(out)
            observed_sizes.add((len(run.embeddings), len(run.node_ids), di.load_model(out).in_features))
        else:
            data = di.load(out)
            observed_sizes.add((len(data.features), len(data.node_ids), data.graph.num_nodes()))
        assert any(out.glob("labels.np?")) == (len(np.load(out / "node_ids.npy")) == 12)
    for out in snapshots[::4]:
        for path in out.glob(".*"):
            os.utime(path, (0, 0))
        write(out=out, overwrite=True, **sources[1])
        assert list_names(out) == list_names(live / "out")
    assert observed_sizes == {(12, 12, 12), (15, 15, 15)}
    assert "has changed" not in caplog.text


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_prepare_renames_no_mapped_file(tmp_path, monkeypatch):
    def assert_unmapped_before(call):
        def move(source, target):
            assert str(source) not in Path("/proc/self/maps").read_text()
            call(source, target)

        return move

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, assert_unmapped_before(getattr(os, name)))
    assert di.prepare("synthetic:small", tmp_path / "store").graph.num_nodes() == 2_000
