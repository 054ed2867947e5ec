"""The timed calls do the work that their rows name, and the table reports their times."""

from pathlib import Path

import numpy as np
import pandas
import pytest
import time_features
import torch
from features.calls import CALLS, Call
from features.inputs import write_inputs

import dgl_infomax as di
from dgl_infomax.cli.main import build_parser, main

GRAPH = "synthetic:arxiv@0.002"


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    assert write_inputs(GRAPH, directory) == {"nodes": 339, "edges": 1795, "features": 128}
    return directory


def get_edge_ids(data):
    ids = data.node_ids.astype(int)
    ids -= ids.min()  # Matrix Market counts from 1
    return set(zip(ids[data.csc.indices].tolist(), ids[data.csc.get_targets()].tolist(), strict=True))


def test_every_call_is_valid_command_line(tmp_path):
    for call in CALLS.values():
        args = build_parser().parse_args(call.build_arguments(tmp_path))
        assert args.command.__module__ == f"dgl_infomax.cli.{call.command}"


def test_every_input_format_holds_same_graph(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(input_directory)
    expected = di.load("store")
    for index, (name, call) in enumerate(CALLS.items()):
        if call.command == "prepare" and name != "edges/typed":
            data = call.build_function(tmp_path / str(index))()
            assert get_edge_ids(data) == get_edge_ids(expected), name
            if name in ("features/csv", "features/parquet", "features/npy"):
                assert np.corrcoef(data.features[:, 5], expected.features[:, 5])[0, 1] > 0.999, name


@pytest.mark.parametrize("name", ["batches/sage", "embed/sugrl", "export/parquet", "neighbors/all"])
def test_command_and_function_give_same_result(name, input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(input_directory)
    call = CALLS[name]
    assert main(call.build_arguments(tmp_path / "command")) == 0
    result, output = call.build_function(tmp_path / "function")(), tmp_path / "command" / call.out
    if call.command == "embed":
        run = di.Run(output)
        assert (run.report["method"], run.report["steps"]) == (call.options["method"], 5)
        torch.testing.assert_close(result, torch.tensor(run.embeddings))
    else:
        table = pandas.read_parquet(output)
        assert len(table) >= 339 and table.equals(pandas.read_parquet(tmp_path / "function" / call.out))


def test_table_reports_each_time_in_its_column(monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(Path(di.__file__).parents[1]))
    measured_seconds = []

    def record(method):
        def wrapper(call, directory):
            measured_seconds.append(method(call, directory))
            return measured_seconds[-1]

        return wrapper

    for name in ("time_command", "time_function"):
        monkeypatch.setattr(Call, name, record(getattr(Call, name)))
    monkeypatch.setattr(time_features, "ProcessRunner", lambda: lambda function, *args: function(*args))
    calls = ["features/json", "export/csv", "neighbors"]
    time_features.main(["--calls", *calls, "--graphs", GRAPH])
    output = capsys.readouterr().out
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in output.splitlines()
        if line.startswith("|")
    )
    assert header == ["Call", "Command", "Python"] and [row[0] for row in rows] == calls
    cells = [cell.replace(",", "").split() for row in rows for cell in row[1:]]
    reported_seconds = [float(number) / {"s": 1, "ms": 1000}[unit] for number, unit in cells]
    assert reported_seconds == pytest.approx(measured_seconds, rel=0.0051) and min(measured_seconds) > 0
    assert f"{GRAPH}: 339 nodes, 1,795 edges, 128 features" in output
