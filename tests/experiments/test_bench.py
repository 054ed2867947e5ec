import json
from statistics import mean, stdev

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.experiments import figures
from dgl_infomax.experiments.case import Case
from dgl_infomax.experiments.results import Benchmark
from dgl_infomax.experiments.tables import format_number
from dgl_infomax.models import base, registry

TINY = "synthetic:small@0.2"
QUICK = {"max_steps": 2, "dim": 8, "repeats": 1, "evaluate": False, "device": "cpu"}


def test_bench_command_writes_rows_and_figures(tmp_path, capsys, device):
    flags = (
        "--scales 0.2 0.4 --method dgi,sugrl --batch-size 100 --fanouts 2,2 --max-steps 3 --dim 8 --repeats 2"
    )
    argv = ["bench", "synthetic:small", *flags.split(), "--device", device, "--out", str(tmp_path)]
    assert main([*argv, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result == json.loads((tmp_path / "bench.json").read_text())
    assert [(row["nodes"], row["method"], row["status"]) for row in result["rows"]] == [
        (400, "dgi", "ok"),
        (400, "sugrl", "refused"),  # it reads one hop
        (800, "dgi", "ok"),
        (800, "sugrl", "refused"),
    ]
    for row in result["rows"][::2]:
        assert (row["steps"], row["settings"]["fanouts"], len(row["repeats"])) == (3, [2, 2], 2)
        assert row["phases"]["forward"]["calls"] == 3 and min(row["seconds"].values()) > 0
        assert sum(row["seconds"].values()) == pytest.approx(row["total_seconds"])
        assert row["trained_nodes_per_second"] * row["step_seconds"] == pytest.approx(100)
        assert row["peak_host_bytes"] > 0 and (row["peak_gpu_bytes"] > 0) == (device == "cuda")
    for name in ("phases.png", "scaling.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")
    assert main(argv) == 2
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["phases.png", "scaling.png"])
def test_bench_keeps_existing_figure_without_overwrite(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / name).write_text("mine")
    with pytest.raises(di.InputError, match=f"{name} exists"):
        di.bench(TINY, out="~", **QUICK)
    assert (tmp_path / name).read_text() == "mine"


def test_bench_applies_setting_to_methods_that_have_it():
    result = di.bench(TINY, methods=["infomax", "dgi"], fanouts=(3, 2), encoder="sage", **QUICK)
    assert [row["case"] for row in result.rows] == ["infomax", "dgi, fan-outs 3,2"]
    assert result.rows[1]["settings"]["encoder"] == "sage"
    assert f"{result.rows[1]['total_seconds']:.3f}" in str(result)


def test_bench_sweeps_and_scores_any_setting(tmp_path, capsys):
    flags = "--method dgi --max-steps 2 --repeats 1 --device cpu --sweep dim 4 16 --sweep weight-decay 0.1"
    assert main(["bench", TINY, *flags.split(), "--out", str(tmp_path)]) == 0
    printed, rows = capsys.readouterr().out, json.loads((tmp_path / "bench.json").read_text())["rows"]
    for row, dim in zip(rows, (4, 16), strict=True):
        assert row["case"] == f"dgi, dim {dim}, weight_decay 0.1"
        assert (row["settings"]["dim"], row["settings"]["weight_decay"]) == (dim, 0.1)
        assert f"accuracy {row['score']['test']:.1%}" in printed
    jobs = [row["total_seconds"] - row["seconds"]["probe"] for row in rows]
    bars = figures.plot_phases(rows).axes[0].patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(sum(jobs))
    assert [line.get_ydata()[0] for line in figures.plot_scaling(rows).axes[0].lines] == pytest.approx(jobs)


def test_bench_with_model_skips_training(tmp_path):
    di.DGI(dim=8, max_steps=1, progress=False).fit(di.load(TINY)).save(tmp_path / "model.pt")
    result = di.bench(TINY, model=tmp_path / "model.pt", repeats=1, evaluate=False)
    (row,) = result.rows
    assert (row["method"], row["steps"], row["seconds"]["forward"]) == ("dgi", 0, 0)
    assert row["seconds"]["inference"] > 0 and "dgi" in str(result)


def test_bench_reports_out_of_memory_as_row_status(tmp_path):
    result = di.bench(
        TINY, methods="dgi", max_memory=0.001, out=tmp_path, **QUICK | {"max_steps": 10**6, "patience": None}
    )
    assert [row["status"] for row in result.rows] == ["out of memory"]
    assert "out of memory" in str(result) and (tmp_path / "phases.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["dgo"]}, "method.*'dgo'"),
        ({"batch_sizes": [64, "many"]}, "`batch_size`.*'many'"),
        ({"fanouts": ["5,5"]}, "`fanouts` is a setting of dgi"),
        ({"sweep": {"dims": [8]}}, "no setting"),
        ({"sweep": {"dim": 8}}, "no list of values"),
        ({"sweep": {"dim": [8]}, "dim": 4}, "given twice"),
        ({"sweep": {"sampler": ["labor"]}}, "`sampler` is a setting of dgi"),
        ({"scales": [0.5]}, "cannot be scaled"),
        ({"repeats": 0}, "`repeats` must be above 0, got 0"),
        ({"color": 1}, "option.*color"),
        ({"methods": ["dgi"], "preset": "paper"}, "preset"),
    ],
)
def test_bench_rejects_invalid_options(options, message):
    with pytest.raises(di.InputError, match=message):
        di.bench(TINY, **options)


@given(st.floats(1e-3, 1e9))
def test_number_format_keeps_three_significant_digits(value):
    assert float(format_number(value).replace(",", "")) == pytest.approx(value, rel=0.0051)


def test_bench_rejects_output_directory_inside_source(tmp_path):
    (tmp_path / "p0.csv").write_text("source,target\n0,1\n")
    with pytest.raises(di.InputError, match="is a source"):
        di.bench(tmp_path, out=tmp_path / "results", **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["p0.csv"]


def test_bench_seeds_match_separate_trainings(tmp_path):
    data, settings = di.load(TINY), {"max_steps": 2, "device": "cpu"}
    result = di.bench(
        data, methods="sugrl", sweep={"dim": [2, 16]}, seeds=3, seed=5, out=tmp_path, **settings
    )
    for row, dim in zip(result.rows, (2, 16), strict=True):
        models = [di.SUGRL(dim=dim, seed=seed, progress=False, **settings) for seed in (5, 6, 7)]
        scores = [di.evaluate(model.fit_embed(data), data) for model in models]
        # The benchmark's process may round differently, which can change a tied prediction.
        for run, score in zip(row["runs"], scores, strict=True):
            assert run["score"] | {"also": None} == score.as_dict() | {"also": None}
            assert run["score"]["also"] == pytest.approx(score.as_dict()["also"], abs=0.01)
        tests, seconds = [score.test for score in scores], [run["job_seconds"] for run in row["runs"]]
        assert (row["score"]["test"], row["std"]["score"]["test"]) == pytest.approx(
            (mean(tests), stdev(tests))
        )
        assert (row["job_seconds"], row["std"]["job_seconds"]) == pytest.approx(
            (mean(seconds), stdev(seconds))
        )
        assert f"accuracy {mean(tests):.1%} ± {stdev(tests):.1%}" in str(result)
    assert [(row["source"], row["best"]) for row in result.rows] == [(data.name, False), (data.name, True)]
    assert data.split.name in figures.plot_phases(result.rows).axes[0].get_title("left")
    scaling = figures.plot_scaling(result.rows)
    assert data.split.name in scaling.get_suptitle()
    assert {(axis.get_xscale(), axis.get_yscale()) for axis in scaling.axes} == {("log", "log")}


@pytest.mark.parametrize(("share_preprocessing", "preprocessing_seed"), [(True, 0), (False, 1)])
def test_seeds_share_preprocessing_on_request(share_preprocessing, preprocessing_seed):
    data, settings = (
        di.load(TINY),
        {"dim": 16, "components": 4, "max_steps": 1, "device": "cpu", "progress": False},
    )
    row = Case(data, di.Infomax(**settings), {}, 2, share_preprocessing, None, True).measure()
    prepared = di.Infomax(seed=preprocessing_seed, **settings).prepare(data)
    assert (
        row["runs"][1]["score"]
        == di.evaluate(di.Infomax(seed=1, **settings).fit_embed(prepared), data).as_dict()
    )


@pytest.mark.parametrize(("metric", "expected"), [("accuracy", "b"), ("mae", "a")])
def test_best_case_is_selected_by_validation_score_per_source(metric, expected):
    result = Benchmark({})
    for source, case, valid, test in [("x", "a", 0.1, 0.9), ("x", "b", 0.2, 0.1), ("y", "c", None, 1.0)]:
        result.add_row(
            {"source": source, "case": case, "score": {"metric": metric, "valid": valid, "test": test}}
        )
    assert [row["case"] for row in result.rows if row["best"]] == [expected]


NOTEBOOK_CELL = """
from dataclasses import dataclass
import torch
import dgl_infomax as di

class Encoder(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 6)

    def forward(self, blocks, x):
        return self.linear(x[: blocks[-1].num_dst_nodes()])

@dataclass(frozen=True)
class ShrinkSettings(di.EncoderSettings):
    radius: float = 1.0

class Network(torch.nn.Module):
    def __init__(self, encoder, radius):
        super().__init__()
        self.encoder, self.radius = encoder, radius

    def forward(self, batch):
        return (self.encoder(batch.blocks, batch.x).float().norm(dim=1) - self.radius).square().mean()

class Shrink(di.EncoderMethod[ShrinkSettings]):
    name = "shrink"

    def _build(self):
        return Network(self._build_encoder(), self.settings.radius)
"""


def test_bench_runs_method_and_encoder_defined_in_main(monkeypatch):
    monkeypatch.setattr(registry, "REGISTRY", registry.REGISTRY.copy())
    monkeypatch.setattr(base, "REGISTRY", registry.REGISTRY)
    cell, data = {"__name__": "__main__"}, di.load(TINY)
    exec(NOTEBOOK_CELL, cell)
    encoder, options = cell["Encoder"](data.features.shape[1]), {"max_steps": 2, "device": "cpu"}
    weights = encoder.linear.weight.clone()
    methods = ["shrink", cell["Shrink"](lr=0.5), di.DGI]
    rows = di.bench(
        data, methods=methods, encoder=encoder, sweep={"radius": [2.0]}, repeats=1, **options
    ).rows
    assert [row["case"] for row in rows] == ["shrink #1, radius 2.0", "shrink #2, radius 2.0", "dgi"]
    assert [(row["settings"]["dim"], row["settings"]["lr"]) for row in rows] == [
        (6, 0.001),
        (6, 0.5),
        (6, 0.001),
    ]
    assert encoder.linear.weight.equal(weights)
    h = cell["Shrink"](lr=0.5, radius=2.0, encoder=encoder, progress=False, **options).fit_embed(data)
    assert rows[1]["score"] == di.evaluate(h, data).as_dict()


def test_bench_maps_large_dataset_from_store(monkeypatch, tmp_path):
    data, options = di.load(TINY), QUICK | {"evaluate": True, "methods": "dgi", "scratch_dir": tmp_path}
    monkeypatch.setattr("dgl_infomax.experiments.bench.MAX_PICKLED_BYTES", 0)
    monkeypatch.setattr(di.Dataset, "__getstate__", None)
    (row,) = di.bench(data, **options).rows
    h = di.DGI(dim=8, max_steps=2, device="cpu", progress=False).fit_embed(data)
    assert (row["source"], row["score"]) == (data.name, di.evaluate(h, data).as_dict())
    assert not list(tmp_path.iterdir())
