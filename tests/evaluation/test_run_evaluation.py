"""Evaluating and plotting real runs, through the command and through Python."""

import io
import json
import shutil

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.preprocessing import normalize

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.evaluation import Labels
from dgl_infomax.evaluation.stored import load_labels, save_labels
from dgl_infomax.models.run_source import RunSource
from dgl_infomax.runs import tables
from dgl_infomax.runs.held_out import load_held_out
from dgl_infomax.utils.tensors import from_scipy
from dgl_infomax.visualization import plots
from dgl_infomax.visualization.figure import COLORS, GRAY, plot_panels

NAMES = np.array([f"n{number:03}" for number in range(120)])
CLASSES = np.repeat(["$a^$", "_b", "c"], 40)
GRAPH = nx.planted_partition_graph(3, 40, 0.25, 0.01, seed=0)
X = np.random.default_rng(0).normal(size=(120, 6)) + np.repeat(np.eye(3, 6), 40, axis=0)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(NAMES[list(GRAPH.edges)], columns=["source", "target"]).to_csv("edges.csv", index=False)
    nodes = pd.DataFrame(X, columns=list("uvwxyz")).assign(id=NAMES, flag=np.arange(120) % 2)
    nodes.to_csv("nodes.csv", index=False)
    pd.DataFrame({"id": NAMES, "kind": CLASSES})[::-1].to_csv("labels.csv", index=False)


def embed(**options):
    options = {"features": "nodes.csv", "labels": "labels.csv"} | options
    model = di.DGI(dim=16, max_steps=10, progress=False)
    return di.embed_source("edges.csv", "run", model, overwrite=True, **options)


def load():
    return di.load("edges.csv", features="nodes.csv", labels="labels.csv")


@pytest.fixture
def command(capsys):
    def run(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def figures(monkeypatch):
    """The figures that were saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, path, **_: (saved.append(f), save(f, path, dpi=20)))
    return saved


def test_a_run_is_scored_without_its_source(files, command, tmp_path):
    run, data = embed(), load()
    for path in tmp_path.glob("*.csv"):
        path.unlink()
    assert command("evaluate run") == di.evaluate(run.embeddings, data).as_dict()
    assert (
        command("evaluate run --task cluster --no-progress")
        == di.evaluate(run.embeddings, data, task="cluster").as_dict()
    )
    assert command("evaluate run --split random")["split"] == "random 10/90"
    with pytest.raises(di.InputError, match=r"Cannot reload the source.*edges\.csv"):
        di.evaluate_run(run, baselines=True)


def test_evaluate_run_reads_label_and_split_files(files, command):
    run = embed(labels=None)
    with pytest.raises(di.InputError, match="labels='FILE'"):
        di.evaluate_run(run)
    parts = np.array(["train", "test"])[np.arange(120) % 2]
    pd.DataFrame({"id": NAMES, "part": parts}).sample(frac=1, random_state=0).to_csv("parts.csv", index=False)
    split = di.Split("parts.csv", torch.arange(0, 120, 2), torch.arange(0), torch.arange(1, 120, 2))
    expected = di.evaluate(run.embeddings, CLASSES, split=split)
    assert expected.test > 0.8
    assert command("evaluate run --labels labels.csv --split parts.csv") == expected.as_dict()


def test_predictions_cover_every_node_and_replace_only_with_overwrite(files, command, tmp_path):
    run = embed(labels=None)
    classes = np.where(CLASSES == "c", "=1+1", CLASSES)
    pd.DataFrame({"id": NAMES, "kind": classes})[::-2].to_csv("half.csv", index=False)
    line = "evaluate run --labels half.csv --split 60/20/20 --predictions"
    score = command(f"{line} all.parquet")
    table = pd.read_parquet(score["predictions"]).set_index("id")
    correct = table["class"][NAMES] == classes
    assert correct[::2].mean() > 0.8 and correct[table["split"] == "test"].mean() == pytest.approx(
        score["test"]
    )
    known = pd.Series(classes, NAMES)[::-2]
    pd.testing.assert_frame_equal(table, di.predict(run.frame(), known, split="60/20/20"), atol=1e-3)
    command(f"{line} all.csv")
    assert set(pd.read_csv("all.csv")["class"]) == {"$a^$", "_b", "'=1+1"}
    command(f"{line} all.csv --overwrite")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.csv")}
    for rejected in ("all.csv", "half.csv --overwrite", "nodes.csv --overwrite", "all.xlsx"):
        assert main(f"{line} {rejected}".split()) == 2
    with pytest.raises(di.InputError, match="make predictions"):
        di.evaluate_run(run, labels="half.csv", task="cluster", predictions="new.csv")
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*.csv")}


def test_continuous_labels_in_a_store_are_scored_by_regression(files, command):
    pd.read_csv("nodes.csv").assign(size=X[:, 0] - 2 * X[:, 1]).to_csv("sizes.csv", index=False)
    command("prepare edges.csv --features sizes.csv --label-column size --out store")
    (score,) = command("embed store --dim 32 --max-steps 2 --out run")["scores"]
    assert (score["task"], score["metric"]) == ("regress", "r2")
    baselines = command("evaluate run --split 60/20/20 --baselines --predictions all.csv")["baselines"]
    assert baselines["raw features"]["test"] > 0.999 and baselines["edges alone"]["test"] < 0.6
    assert list(pd.read_csv("all.csv")) == ["id", "value", "split"]


def test_evaluate_run_rejects_a_label_column_that_was_a_feature(files):
    with pytest.raises(di.InputError, match="'flag' was a feature"):
        di.evaluate_run(embed(), labels="nodes.csv", label_column="flag")
    pd.read_csv("nodes.csv").rename(columns={"flag": "flag:int"}).to_csv("typed.csv", index=False)
    with pytest.raises(di.InputError, match="'flag:int' was a feature"):
        di.evaluate_run("run", labels="typed.csv", label_column="flag")
    assert di.evaluate_run(embed(ignore_columns="flag"), labels="nodes.csv", label_column="flag").test < 0.7


def test_paper_preset_selects_the_paper_probe(files):
    run = embed()
    assert [di.evaluate_run(run, probe=probe).probe for probe in (None, "paper")] == ["default", "dgi"]
    run.report["preset"] = "paper"
    assert [di.evaluate_run(run, probe=probe).probe for probe in (None, "default")] == ["dgi", "default"]
    run.report["method"] = "ggd"
    assert di.evaluate_run(run).probe == "default"
    with pytest.raises(di.InputError, match="no paper's probe"):
        di.evaluate_run(run, probe="paper")


def test_save_labels_restricts_labels_and_split_to_embedded_rows(files, write_run):
    data = load()
    rows = torch.arange(119, 0, -2)
    run = di.Run(write_run(X[rows]))
    save_labels(run.path, data, rows)
    stored = load_labels(run)
    assert [stored.class_names[value] for value in stored.values] == CLASSES[rows].tolist()
    assert stored.split.name == "random 10/10/80, embedded nodes only"
    for part in ("train", "valid", "test"):
        assert set(rows[getattr(stored.split, part)].tolist()) == {
            row for row in getattr(data.split, part).tolist() if row % 2
        }


@pytest.mark.parametrize("step", [1, -2])
def test_baselines_use_the_rows_of_the_run(files, step, tmp_path):
    rows = np.arange(120)[::step].copy()
    (tmp_path / "some.txt").write_text("\n".join(NAMES[rows]))
    run, data = embed(nodes=None if step == 1 else "some.txt"), load()
    score = di.evaluate_run(run, baselines=True, probe="dgi")
    untrained = di.DGI(dim=16, max_steps=0, progress=False).fit(data).embed(data)
    labels = load_labels(run)
    assert score.baselines == {
        "raw features": di.evaluate(data.features.to_dense()[rows], labels, probe="dgi"),
        "untrained encoder": di.evaluate(untrained[rows], labels, probe="dgi"),
        "no training": di.evaluate(di.no_training(data)[rows], labels),
        "edges alone": di.evaluate(di.Infomax().fit_embed(di.load("edges.csv"))[rows], labels),
    }
    assert len(str(score).splitlines()) == 6


@pytest.mark.parametrize("target", ["new", "n119"])
def test_baselines_reject_a_changed_source(files, target):
    run = embed(features=None)
    pd.DataFrame([["n000", target]]).to_csv("edges.csv", mode="a", header=False, index=False)
    with pytest.raises(di.InputError, match="has changed"):
        di.evaluate_run(run, baselines=True)


@pytest.mark.parametrize("form", [np.asarray, from_scipy])
def test_the_no_training_baseline_matches_dense_algebra(form, device):
    adjacency = nx.to_numpy_array(GRAPH, nodelist=range(120)) + np.eye(120)
    adjacency /= np.sqrt(np.outer(adjacency.sum(1), adjacency.sum(1)))
    left, values, _ = np.linalg.svd(normalize(X) - normalize(X).mean(0), full_matrices=False)
    z = (left * values)[:, :4]
    expected = np.hstack([normalize(z), normalize(adjacency @ adjacency @ z)])
    h = di.no_training(GRAPH, form(X), components=4, device=device).numpy()
    np.testing.assert_allclose(h * np.sign((h * expected).sum(0)), expected, atol=1e-4)


def test_links_are_scored_only_if_they_were_held_out(files, command):
    with pytest.raises(di.InputError, match=r"hold_out=0\.1"):
        di.evaluate_run(embed(), task="link")
    run = embed(features=None, hold_out=0.2)
    score = command("evaluate run --task link --baselines")
    assert score["test"] > 0.7 and score["baselines"]["edges alone"]["task"] == "link"
    # The baselines see what training saw, down to the derived features.
    source = RunSource.from_run(run)
    assert not source.inputs.csc.to_dgl().has_edges_between(*load_held_out(run).edges).any()
    np.testing.assert_allclose(source.model.embed(source.inputs), run.embeddings, atol=1e-5)


def test_damaged_labels_are_reported(files):
    path = embed().path / "labels.npz"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(di.InputError, match=r"labels\.npz"):
        di.evaluate_run("run")


def test_export_and_neighbors_commands(files, command):
    run = embed()
    assert command("export run h.csv") == {"path": str(run.path.with_name("h.csv")), "nodes": 120, "dim": 16}
    assert pd.read_csv("h.csv")["id"].tolist() == NAMES.tolist()
    table = command("neighbors run n005 -k 3")["neighbors"]
    assert [(neighbor["id"], neighbor["similarity"]) for neighbor in table] == di.neighbors(run, "n005", 3)
    assert main(["neighbors", "run", "nobody"]) == 2


def test_plot_has_three_panels_of_one_sample_and_the_loss(files, command, figures):
    run = embed()
    written = command("plot run --max-nodes 40 --coordinates xy.csv")
    assert written == {"path": str(run.path / "plot.png"), "coordinates": str(run.path.with_name("xy.csv"))}
    assert main(["plot", "run", "--coordinates", "xy.csv"]) == 2
    assert (run.path / "plot.png").read_bytes().startswith(b"\x89PNG")
    (figure,) = figures
    *views, loss = figure.axes
    assert [axis.get_title() for axis in views] == ["Raw features", "Untrained encoder", "Trained"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["$a^$", "_b", "c"]
    assert loss.lines[0].get_ydata().tolist() == run.report["losses"]
    assert "40 of 120 nodes" in figure.get_suptitle()
    points = views[2].collections[0]
    table = pd.read_csv("xy.csv")
    np.testing.assert_allclose(table[["x", "y"]], points.get_offsets(), rtol=1e-6)
    np.testing.assert_allclose(
        points.get_facecolors(), np.array(COLORS)[NAMES.searchsorted(table["id"]) // 40]
    )
    nearest = torch.cdist(*[torch.tensor(points.get_offsets().data)] * 2).fill_diagonal_(np.inf).argmin(1)
    assert (points.get_facecolors()[nearest] == points.get_facecolors()).all(1).mean() > 0.7


def test_a_plot_needs_neither_labels_nor_the_source(files, figures, tmp_path, caplog):
    shutil.copytree(embed(labels=None).path, "copy")
    (tmp_path / "edges.csv").unlink()
    assert b"<svg" in di.plot("copy", "a/b.svg", max_nodes=20, progress=False).read_bytes()
    assert [axis.get_title() for axis in figures[0].axes] == ["Trained", "Training loss"]
    assert not figures[0].legends and "only the trained" in caplog.text
    with pytest.raises(di.InputError, match="png"):
        di.plot("copy", "picture.jpg")


def test_plot_replaces_only_the_default_path_without_overwrite(files, figures, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    embed()
    for name in ("mine.png", "run/plot.png"):
        (tmp_path / name).write_text("earlier")
    with pytest.raises(di.InputError, match=r"mine\.png exists"):
        di.plot("~/run", "~/mine.png")
    assert (tmp_path / "mine.png").read_text() == "earlier"
    di.plot("~/run", max_nodes=4, labels="~/labels.csv")
    assert main(["plot", "~/run", "--out", "~/mine.png", "--overwrite", "--max-nodes", "4"]) == 0
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("mine.png", "run/plot.png"))
    assert not (tmp_path / "~").exists()


def test_sample_rows_prefers_labeled_nodes():
    labels = Labels(torch.arange(1000).where(torch.arange(1000) % 20 == 0, -1))
    for limit, labeled in ((30, 30), (80, 50)):
        rows = plots._sample_rows(range(1000), labels, limit, 0)
        assert (len(rows.unique()), int(labels.get_labeled_mask()[rows].sum())) == (limit, labeled)


@pytest.mark.filterwarnings("error")
def test_legend_uses_a_fallback_font_or_escapes_characters(write_run, caplog):
    # Matplotlib's own STIX fonts have の, which its default font lacks. No font has the unassigned U+0378.
    labels = Labels(torch.arange(3), class_names=["Київ", "の", "a\u0378"])
    figure = plot_panels(di.Run(write_run(np.eye(3))), {"Trained": np.eye(3, 2)}, labels, torch.arange(3))
    figure.savefig(io.BytesIO(), dpi=20)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Київ", "の", "a\\u0378"]
    assert caplog.text.count("No installed font") == 1


def test_continuous_labels_color_by_value(write_run):
    labels = Labels(torch.tensor([-3, -3, 1, 5, 5, np.nan]), metric="r2")
    figure = plot_panels(di.Run(write_run(np.eye(6))), {"Trained": np.eye(6, 2)}, labels, torch.arange(6))
    expected = [GRAY, *colormaps["viridis"]([0.0, 0.0, 0.5, 1.0, 1.0])]
    np.testing.assert_allclose(figure.axes[0].collections[0].get_facecolors(), expected)
    assert figure.axes[1].get_xlim() == (-3, 5)


@pytest.mark.parametrize("nodes", [None, "some.txt"])
def test_later_labels_that_copy_a_feature_are_rejected_by_their_values(files, nodes, tmp_path, caplog):
    (tmp_path / "some.txt").write_text("\n".join(NAMES[:10:-1]))
    run = embed(labels=None, nodes=nodes)
    parity = np.array(["even", "odd"])[np.arange(120) % 2]
    for name, values in (("copy.csv", parity), ("other.csv", np.random.default_rng(0).permutation(parity))):
        pd.DataFrame({"id": NAMES, "parity": values}).to_csv(name, index=False)
    assert not (run.path / "feature_ranks.npz").exists()
    with pytest.raises(di.InputError, match="'flag' was a feature"):
        di.evaluate_run(run, labels="copy.csv")
    assert di.evaluate_run(run, labels="other.csv").test < 0.7 and "by column name only" not in caplog.text
    (tmp_path / "nodes.csv").rename("moved.csv")
    assert di.evaluate_run(run, labels="other.csv").test < 0.7 and "by column name only" in caplog.text
    with pytest.raises(di.InputError, match="'flag' was a feature"):
        di.evaluate_run(run, labels="moved.csv", label_column="flag")


def test_evaluate_command_passes_the_metric_to_the_baselines(files, command):
    embed()
    score = command("evaluate run --metric macro-f1 --baselines")
    assert {result["metric"] for result in (score, *score["baselines"].values())} == {"macro-f1"}
    assert main(["evaluate", "run", "--metric", "r2"]) == 2


def test_no_training_takes_ids_as_nodes_and_indices_as_rows(files):
    data = load()
    expected = di.no_training(data)[[7, 3]]
    torch.testing.assert_close(di.no_training(data, nodes=["n007", "n003"]), expected)
    torch.testing.assert_close(di.no_training(data, rows=[7, 3]), expected)


WRITING_COMMANDS = [
    "export run",
    "cluster run --clusters 2 --out",
    "neighbors run --all --out",
    "evaluate run --predictions",
    "plot run --max-nodes 4 --coordinates",
]


def test_no_command_writes_into_a_source_directory(files, tmp_path, capsys):
    (tmp_path / "parts").mkdir()
    original = (tmp_path / "edges.csv").rename("parts/p0.csv").read_bytes()
    di.embed_source("parts", "run", di.DGI(dim=8, max_steps=1, progress=False), labels="labels.csv")
    for line in WRITING_COMMANDS:
        for path in ("parts/p0.csv", "parts/new.csv", "labels.csv"):
            assert main([*line.split(), path, "--overwrite", "--no-progress"]) == 2
            assert "source" in capsys.readouterr().err
    assert [path.read_bytes() for path in (tmp_path / "parts").iterdir()] == [original]


def test_no_command_replaces_a_file_that_another_job_creates_meanwhile(files, tmp_path, monkeypatch):
    embed()
    path, write_text = tmp_path / "out.csv", tables._write_text

    def write_after_another_job(*arguments):
        path.write_text("first")
        write_text(*arguments)

    monkeypatch.setattr(tables, "_write_text", write_after_another_job)
    for line in WRITING_COMMANDS:
        assert (main([*line.split(), "out.csv"]), path.read_text()) == (2, "first")
        path.unlink()
