"""`--config`, and the config and metrics that a run writes."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest

import dgl_infomax as di
from dgl_infomax.cli.common import get_explicit_settings, get_source_options
from dgl_infomax.cli.main import build_parser, main

SOURCE = "synthetic:small@0.1"
QUICK = "--dim 8 --max-steps 2 --device cpu --no-progress"


@pytest.fixture(autouse=True)
def write_graph_files(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    edges = pd.DataFrame(random.integers(60, size=(400, 2)), columns=["source", "target"])
    edges.assign(calls=random.integers(1, 9, 400)).to_csv(tmp_path / "data/edges.csv", index=False)
    nodes = pd.DataFrame({"id": range(60), "x": random.normal(size=60), "y": random.normal(size=60)})
    nodes.to_csv(tmp_path / "data/nodes.csv", index=False)
    labels = pd.DataFrame({"id": range(60), "group": list("abc") * 20})
    labels.to_csv(tmp_path / "data/labels.csv", index=False)
    (tmp_path / "data/some.txt").write_text("17\n3\n")
    monkeypatch.chdir(tmp_path)


def run_command(line):
    assert main(line.split()) == 0


def parse(tmp_path, text, line):
    (tmp_path / "data/job.toml").write_text(text, "utf-8-sig")
    return build_parser().parse_args([*line.split(), "--config", "data/job.toml"])


@pytest.mark.parametrize(
    "arguments",
    [
        f"{SOURCE} --seed 3 --dtype float16",
        f"{SOURCE} --method dgi --patience none --fanouts 3,2 --batch-size 16 --hold-out 0.2 --split-seed 5",
        "data/edges.csv --method sugrl --hidden= --weight-column calls --directed --nodes data/some.txt",
        "data/edges.csv --method ggd --types user,item --features user=data/nodes.csv",
        "store --method dgi",
    ],
)
def test_written_config_repeats_run_from_another_directory(arguments, tmp_path, monkeypatch):
    if arguments.startswith("store"):
        di.prepare("data/edges.csv", "store", weight_column="calls", directed=True)
    run_command(f"embed {arguments} {QUICK} --no-evaluate --out first")
    run_command("embed --config first/config.toml --no-evaluate --out second")
    monkeypatch.chdir(tmp_path / "data")
    run_command("embed --config ../second/config.toml --no-evaluate --out ../third")
    for name in ("embeddings.npy", "node_ids.npy", "config.toml"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "third" / name).read_bytes()
    config = tomllib.loads((tmp_path / "first/config.toml").read_text())
    assert config["precision"] != "auto" and config["batch_size"] != "none"


@pytest.mark.parametrize("flags", ["--model first", "--init-from first --max-steps 2"])
def test_written_config_repeats_job_with_trained_model(flags):
    run_command(f"embed data/edges.csv --features data/nodes.csv {QUICK} --out first")
    run_command(f"embed data/edges.csv --features data/nodes.csv {flags} --out second")
    run_command("embed --config second/config.toml --out third")
    assert np.array_equal(di.Run("second").embeddings, di.Run("third").embeddings)


def test_config_of_python_job_names_unrecorded_objects(tmp_path):
    model = di.DGI.preset("paper", "cora", dim=8, epochs=1, progress=False)
    run = di.embed_source(SOURCE, "first", model, rows=[2, 1])
    assert "not recorded: rows." in (tmp_path / "first/config.toml").read_text()
    assert main(["embed", "--config", "first/config.toml", "--out", "second"]) == 2
    run_command(f"embed {SOURCE} --config first/config.toml --no-evaluate --out second")
    assert np.allclose(di.Run("second").embeddings[[2, 1]], run.embeddings, atol=1e-6)


def test_flags_override_config_and_paths_start_from_its_directory(tmp_path):
    text = """
        source = "edges.csv"
        out = "run"
        features = {user = "nodes.csv"}
        labels = "labels.csv"
        nodes = "some.txt"
        max-steps = 7
        dim = 16
        fanouts = [3, 2]
        header = true
        directed = true
        preset = "paper"
    """
    args, data = parse(tmp_path, text, "embed"), tmp_path / "data"
    assert (args.source, args.out, args.nodes) == (f"{data}/edges.csv", data / "run", f"{data}/some.txt")
    assert (args.features, args.labels) == ([f"user={data}/nodes.csv"], [f"{data}/labels.csv"])
    assert (args.max_steps, args.fanouts, args.header, args.directed) == ("7", "3,2", "yes", True)
    args = parse(tmp_path, text, "embed cora --dim 4 --no-directed --features x.npy --model old")
    assert (args.source, args.dim, args.directed, args.features) == ("cora", "4", False, ["x.npy"])
    assert (args.preset, args.model.name, args.max_steps) == (None, "old", "7")
    assert parse(tmp_path, 'source = "cora"\nnodes = "user"', "embed --out run").source == "cora"


def test_config_describes_heterogeneous_job_with_pattern_and_column_index(tmp_path):
    text = """
        source = "edge*.csv"
        types = ["user", "item"]
        source_column = 1
        target_column = "target"
        out = "run"
        no_evaluate = true
        [features]
        user = "nodes.csv"
    """
    (tmp_path / "data/job.toml").write_text(text)
    run_command(f"embed --config data/job.toml {QUICK}")
    config = tomllib.loads((tmp_path / "data/run/config.toml").read_text())
    assert (config["source"], config["features"]) == (
        f"{tmp_path}/data/edge*.csv",
        [f"user={tmp_path}/data/nodes.csv"],
    )
    assert list(di.Run("data/run").schema.types) == ["item", "user"]


def test_config_gives_lists_and_tables_to_bench(tmp_path):
    text = (
        'method = "dgi"\nfanouts = [3, 2]\nscales = [1, 2]\n[sweep]\nhidden = [[4, 4], 8]\npropagate = [true]'
    )
    args = parse(tmp_path, text, "bench cora")
    assert (args.methods, args.fanout_lists, args.scales) == (["dgi"], ["3,2"], [1.0, 2.0])
    assert args.sweep == [["hidden", "4,4", "8"], ["propagate", "true"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_step = 3", "unknown key 'max_step'. Did you mean max_steps?"),
        ("[training]\ndim = 3", "Remove the line [training]"),
        ('config = "other.toml"', "unknown key 'config'"),
        ("method = dgi", "not valid TOML: Invalid value (at line 1"),
        ('method = "gcn"', "method must be one of infomax, dgi"),
        ('hold_out = "0.1"', "hold_out must be a number"),
        ("split_seed = 1.5", "split_seed must be an integer"),
        ('directed = "no"', "directed must be true or false"),
        ("features = 3", "features must be a path"),
        ('features = ""', "features must be the path of a file"),
        ("dim = true", "dim must be an integer"),
        ("dim = {value = 3}", "dim must be a string, a number"),
        ("dim = 1.5", "job.toml sets dim"),
        ("hidden = [8]", "job.toml sets hidden"),
        ("max_steps = 1\nmax-steps = 2", "max-steps repeats"),
        ('preset = "paper"\nmodel = "old"', "preset and model exclude each other"),
        (None, "No such file"),
    ],
)
def test_invalid_config_exits_2_and_names_file_and_key(text, message, tmp_path, capsys):
    if text:
        (tmp_path / "job.toml").write_text(text)
    assert main(["embed", SOURCE, "--out", "run", "--config", "job.toml"]) == 2
    error = capsys.readouterr().err
    assert message in error and "job.toml" in error and error.count("\n") == 1


def test_metrics_hold_printed_scores_and_follow_evaluate_and_overwrite(tmp_path, capsys):
    command = f"embed data/edges.csv --labels data/labels.csv {QUICK} --out run"
    run_command(f"{command} --json")
    (printed,) = json.loads(capsys.readouterr().out)["scores"]
    assert json.loads((tmp_path / "run/metrics.json").read_text())["scores"] == [printed | {"options": {}}]
    for flags in ("", "--split 50/20/30", "--split 50/20/30", "--labels data/labels.csv"):
        run_command(f"evaluate run {flags}")
    default, resplit, relabeled = di.Run("run").metrics["scores"]
    assert default["test"] == printed["test"] and "50" in resplit["split"]
    assert relabeled["options"] == {"labels": str(tmp_path / "data/labels.csv")}
    run_command(f"{command} --seed 1 --overwrite --no-evaluate")
    assert di.Run("run").metrics["scores"] == []


def test_users_metrics_and_config_files_are_never_replaced(tmp_path):
    command = f"embed data/edges.csv --labels data/labels.csv {QUICK} --out run --overwrite"
    run_command(command)
    report = di.Run("run").report
    del report["digests"]["config.toml"]  # as in a run of an earlier release
    (tmp_path / "run/report.json").write_text(json.dumps(report))
    files = [tmp_path / "run/metrics.json", tmp_path / "run/config.toml"]
    for path in files:
        path.write_text('{"mine": 1}')
    run_command(command)
    assert [path.read_text() for path in files] == ['{"mine": 1}'] * 2


def test_config_sets_one_of_mutually_exclusive_booleans(tmp_path):
    args = parse(tmp_path, "overwrite = true\nresume = false", "tune cora --out study")
    assert (args.overwrite, args.resume) == (True, False)
    args = parse(tmp_path, "overwrite = true", "tune cora --out study --resume")
    assert (args.overwrite, args.resume) == (False, True)


def test_sweep_and_search_flags_override_settings_in_config(tmp_path):
    text = "dim = 8\nmax_steps = 3\nbatch_size = 16\nlr = 0.1"
    args = parse(tmp_path, text, "bench cora --sweep max-steps 1 2 --sweep batch_size 4 8")
    assert (get_explicit_settings(args), args.batch_sizes) == ({"dim": "8", "lr": "0.1"}, [])
    args = parse(tmp_path, text, "tune cora --out study --search dim 4 8 --search max_steps 1:9")
    assert get_explicit_settings(args) == {"batch_size": "16", "lr": "0.1"}


def test_none_and_empty_list_leave_options_unset(tmp_path):
    text = 'hold_out = "none"\npreset = "none"\nlabels = []\nlabel_column = "none"\nprogress = "none"'
    args = parse(tmp_path, text, "embed cora --out run")
    assert (args.hold_out, args.preset, args.progress) == (None, None, True)
    assert get_source_options(args) == {"label_column": "none"}


def test_written_config_keeps_column_names_that_contain_commas():
    pd.read_csv("data/nodes.csv").assign(**{"x,y": range(60), "z": range(0, 120, 2)}).to_csv(
        "f.csv", index=False
    )
    model = di.DGI(dim=8, max_steps=1, progress=False, device="cpu")
    run = di.embed_source("data/edges.csv", "first", model, features="f.csv", ignore_columns=["x,y", "z"])
    run_command("embed --config first/config.toml --out second")
    assert np.array_equal(di.Run("second").embeddings, run.embeddings)


def test_utf16_config_is_rejected_with_its_encoding_as_cause(tmp_path, capsys):
    (tmp_path / "job.toml").write_text("dim = 8", "utf-16")
    assert main(["embed", SOURCE, "--out", "run", "--config", "job.toml"]) == 2
    assert "job.toml is not UTF-8 text" in capsys.readouterr().err


def test_node_type_takes_precedence_over_directory_of_same_name(tmp_path):
    for directory in ("user", "data/user"):
        (tmp_path / directory).mkdir()
    assert parse(tmp_path, 'nodes = "user"', "embed cora --out run").nodes == "user"
    assert parse(tmp_path, 'nodes = "./user"', "embed cora --out run").nodes == f"{tmp_path}/data/user"
    run_command(f"embed data/edges.csv --types user,item --nodes user {QUICK} --out first")
    run_command("embed --config first/config.toml --out second")
    assert np.array_equal(di.Run("first").embeddings, di.Run("second").embeddings)


@pytest.mark.parametrize(("flag", "is_weighted"), [("", True), ("--no-weighted", False)])
def test_no_weighted_overrides_the_weight_column(flag, is_weighted, tmp_path):
    (tmp_path / "job.toml").write_text(
        'source = "data/edges.csv"\nweighted = true\nweight_column = "calls"\n'
    )
    run_command(f"embed --config job.toml {flag} {QUICK} --no-evaluate --out run")
    assert di.Run("run").report["settings"]["weighted"] == is_weighted
