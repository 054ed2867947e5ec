import errno
import os
import subprocess
import sys

import pytest

import dgl_infomax as di
from dgl_infomax.utils.filesystem import resolve_user_path, validate_output_path, write_atomically


def test_resolve_user_path_expands_home_and_keeps_link_name(tmp_path, monkeypatch, write_run):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_run([[1.0]]).rename(tmp_path / "run")
    assert di.export("~/run", "~/x.csv") == tmp_path / "x.csv"
    (tmp_path / "link.tsv").symlink_to("x.csv")
    assert resolve_user_path("run/../link.tsv") == tmp_path / "link.tsv"
    assert resolve_user_path("~draft.csv") == tmp_path / "~draft.csv"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.tsv", "run", "x.csv"]


def test_export_rejects_sources_and_managed_files(tmp_path, write_run):
    edges, nodes = tmp_path / "edges.csv", tmp_path / "nodes.csv"
    run = write_run([[1.0]], source={"source": str(edges), "options": {"features": str(nodes)}})
    for path in (edges, nodes):
        path.write_text("mine")
    (tmp_path / "link.csv").symlink_to(edges)
    for path in (edges, nodes, tmp_path / "link.csv"):
        with pytest.raises(di.InputError, match="is a source"):
            di.export(run, path, overwrite=True)
    with pytest.raises(di.InputError, match="is part of"):
        validate_output_path(run / "embeddings.npy", overwrite=True)
    assert edges.read_text() == nodes.read_text() == "mine"


def test_write_atomically_keeps_mode_and_symlink(tmp_path):
    path, link = tmp_path / "x.csv", tmp_path / "link.csv"
    path.touch(0o600)
    link.symlink_to(path)
    with write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


def test_write_atomically_deletes_scratch_directories_of_killed_jobs_only(tmp_path):
    code = """if True:
        import os, pathlib, sys
        from dgl_infomax.utils.filesystem import write_atomically
        with write_atomically(pathlib.Path(sys.argv[1])) as temporary_path:
            temporary_path.write_text("half")
            os._exit(9)
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "killed"], env=environment).returncode == 9
    assert any(tmp_path.iterdir())
    with write_atomically(tmp_path / "a") as first:
        first.write_text("a")
        with write_atomically(tmp_path / "b") as second:
            second.write_text("b")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """A directory of parts, with links that lead into it and out of it."""
    monkeypatch.chdir(tmp_path)
    for name in ("parts/p0.csv", "parts/day=1/p1.csv", "outside/linked.csv", "outside/other.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("a,b\n")
    for link, target in {
        "alias": "parts",
        "p0-link.csv": "parts/p0.csv",
        "dangling.csv": "parts/new.csv",
        "parts/p2.csv": "outside/linked.csv",
        "parts/p3.csv": "outside/future.csv",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    os.link("parts/p0.csv", "hard-link.csv")


@pytest.mark.parametrize("source", ["parts", "alias", "parts/*.csv", "alias/*.csv", "al*/*.csv"])
@pytest.mark.parametrize(
    "output",
    [
        *("parts/p0.csv", "parts/new.csv", "alias/p0.csv", "alias/new.csv", "outside/../parts/p0.csv"),
        *("p0-link.csv", "dangling.csv", "hard-link.csv", "outside/linked.csv", "outside/future.csv"),
    ],
)
def test_validate_output_path_rejects_existing_and_new_parts(parts, source, output):
    with pytest.raises(di.InputError, match="is a source"):
        validate_output_path(output, overwrite=True, sources=[None, {"user": [source]}])


@pytest.mark.parametrize(
    ("source", "output"),
    [("parts", "parts/day=1/p1.csv"), ("parts", "parts/a/b/c.png"), ("parts/*/*.csv", "parts/day=2/p.csv")],
)
def test_validate_output_path_rejects_nested_parts(parts, source, output):
    with pytest.raises(di.InputError, match="is a source"):
        validate_output_path(output, overwrite=True, sources=[source])


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("parts", "parts.csv"),
        ("parts", "outside/other.csv"),
        ("parts/p*.csv", "parts/embeddings.csv"),
        ("parts/*.csv", "parts/day=1/new.csv"),
        ("parts/p0.csv", "parts/new.csv"),
    ],
)
def test_validate_output_path_accepts_paths_that_no_source_reads(parts, tmp_path, source, output):
    assert validate_output_path(output, overwrite=True, sources=[source]) == tmp_path / output


def test_validate_output_path_accepts_user_files_in_a_source_run(write_run):
    run = write_run([[1.0]])
    assert validate_output_path(run / "x.csv", overwrite=False, sources=[run]) == run / "x.csv"


def test_validate_output_path_replaces_only_earlier_results_and_empty_files(tmp_path):
    path = tmp_path / "model.pt"
    options = {"overwrite": True, "is_replaceable": lambda path: path.read_text() == "model"}
    for content in ("", "model"):
        path.write_text(content)
        assert validate_output_path(path, **options) == path
    path.write_text("features")
    with pytest.raises(di.InputError, match="not an earlier result"):
        validate_output_path(path, **options)


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_write_atomically_fails_the_second_of_two_jobs(tmp_path, monkeypatch, has_hard_links):
    def reject_link(source, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    path = tmp_path / "x.csv"
    with pytest.raises(di.InputError, match="another job"), write_atomically(path, overwrite=False) as slow:
        slow.write_text("slow")
        with write_atomically(path, overwrite=False) as fast:
            fast.write_text("fast")
    assert (list(tmp_path.iterdir()), path.read_text(), path.stat().st_nlink) == ([path], "fast", 1)
