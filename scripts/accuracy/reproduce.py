"""The tables of the DGI and SUGRL papers, with accuracy, time and SUGRL's ablation, beside the published figures.

It downloads nothing. The graphs whose files are missing are listed at the end.
"""

import argparse
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from tables import Result, add_run_arguments, run_seeds

import dgl_infomax as di
from dgl_infomax.datasets.registry import locate_dataset
from dgl_infomax.errors import is_out_of_memory
from dgl_infomax.experiments.engine import Experiment
from dgl_infomax.experiments.runs import Runs
from dgl_infomax.experiments.tables import format_markdown_table
from dgl_infomax.models.registry import build_model
from dgl_infomax.utils.device import describe_hardware, resolve_device
from dgl_infomax.utils.filesystem import get_default_directory

CITATION, AMAZON = ["cora", "citeseer", "pubmed"], ["amazon-photo", "amazon-computers"]
OGB = ["ogbn-arxiv", "ogbn-mag", "ogbn-products"]
DGI_GRAPHS, SUGRL_GRAPHS = [*CITATION, "reddit", "ppi"], [*CITATION, *AMAZON, *OGB]
GRAPHS = list(dict.fromkeys([*SUGRL_GRAPHS, *DGI_GRAPHS]))

# The published scores in percent, with one entry for each of `DGI_GRAPHS` or `SUGRL_GRAPHS`.
DGI_SCORES = {
    "Raw features": [47.9, 49.3, 69.1, 58.5, 42.2],
    "Untrained encoder": [69.3, 61.9, 69.6, 93.3, 62.6],
    "DGI": [82.3, 71.8, 76.8, 94.0, 63.8],
}
SUGRL_SCORES: dict[str, list[Any]] = {
    "Raw features": [47.9, 49.3, 69.1, 78.5, 73.8, 56.3, 22.1, 59.7],
    "DGI": [82.3, 71.5, 79.4, 91.3, 87.8, 65.1, 31.4, 77.9],
    "SUGRL": [83.4, 73.0, 81.9, 93.2, 88.9, 68.8, 31.9, 82.6],
    "SUGRL-batch": [None] * 5 + [69.3, 32.4, 81.2],
}
# On an RTX 3090. From Computers on, the paper rounds to a tenth of a minute.
SUGRL_SECONDS = {
    "DGI": [10.5, 3.1, 128.1, 54.1, 120, 270, 636, 1608],
    "SUGRL": [3.8, 0.9, 9.5, 5.6, 12, 6, 24, 126],
}
TERMS = {"S": "structural_weight", "N": "neighbor_weight", "U": "upper_weight"}
ABLATION_SCORES = {  # by the active loss terms
    "S": [73.8, 71.7, 70.7, 91.0, 84.4, 68.1, 31.2, 82.3],
    "N": [78.1, 71.8, 80.5, 79.7, 72.5, 67.9, 31.1, 82.1],
    "SN": [78.5, 71.9, 81.6, 91.6, 86.6, 68.5, 31.6, 82.4],
    "SU": [81.5, 72.2, 79.3, 91.9, 86.9, 68.6, 31.8, 82.5],
    "NU": [81.9, 72.1, 80.3, 82.6, 74.9, 68.0, 31.6, 82.5],
    "SNU": SUGRL_SCORES["SUGRL"],
}
TITLES = {
    "dgi": "DGI's tables, with its probes",
    "sugrl": "SUGRL's tables, with its probes",
    "ablation": "SUGRL's loss terms, with its probes",
    "batches": "Batches of 1,024 nodes against the full graph, with the bare defaults and the default probe",
    "precision": "The default precision against float32, with each paper's preset and probe",
}


class Setup(NamedTuple):
    graph: str
    method: str | None  # None scores the raw features
    probe: str
    preset: str | None = "paper"
    settings: tuple[tuple[str, Any], ...] = ()

    def with_settings(self, **settings: Any) -> "Setup":
        return self._replace(settings=(*self.settings, *settings.items()))


class Row(NamedTuple):
    table: str
    label: str
    setup: Setup
    paper_score: float | None = None
    paper_seconds: float | None = None


def iter_rows() -> Iterator[Row]:
    for index, graph in enumerate(DGI_GRAPHS):
        dgi = Setup(graph, "dgi", "dgi")
        setups = dgi._replace(method=None), dgi.with_settings(max_steps=0), dgi
        for (label, scores), setup in zip(DGI_SCORES.items(), setups, strict=True):
            yield Row("dgi", label, setup, scores[index])
        if graph in CITATION:
            yield Row("precision", "DGI", dgi)
            yield Row("precision", "DGI, float32", dgi.with_settings(precision="fp32"))
    for index, graph in enumerate(SUGRL_GRAPHS):
        preset = Setup(graph, "sugrl", "sugrl")
        sugrl = preset.with_settings(batch_size="full")
        dgi = Setup(graph, "dgi", "sugrl", "paper" if graph in CITATION else None)
        sugrl_setups = preset._replace(method=None), dgi, sugrl, preset.with_settings(batch_size=4096)
        for (label, scores), setup in zip(SUGRL_SCORES.items(), sugrl_setups, strict=True):
            if scores[index]:
                seconds = SUGRL_SECONDS[label][index] if label in SUGRL_SECONDS else None
                yield Row("sugrl", label, setup, scores[index], seconds)
        for terms, scores in ABLATION_SCORES.items():
            setup = sugrl.with_settings(**{name: 0 for term, name in TERMS.items() if term not in terms})
            yield Row("ablation", " + ".join(f"L_{term}" for term in terms), setup, scores[index])
        if graph not in OGB:
            yield Row("precision", "SUGRL", sugrl)
            yield Row("precision", "SUGRL, float32", sugrl.with_settings(precision="fp32"))
    for graph in ("pubmed", *AMAZON):
        for method in ("dgi", "sugrl"):
            for label, size in {"batches": 1024, "full graph": "full"}.items():
                setup = Setup(graph, method, "default", None).with_settings(batch_size=size)
                yield Row("batches", f"{method.upper()}, {label}", setup)


def has_files(graph: str, data_directory: Path) -> bool:
    try:
        return bool(locate_dataset(graph, data_directory, progress=False, download=False))
    except di.InputError:
        return False


@lru_cache(1)
def load_experiment(graph: str, data_directory: Path) -> Experiment:
    """SUGRL's paper scores the OGB graphs on a random 10/90 split, and not on the official one."""
    split = "random" if graph in OGB else None
    return Experiment(di.load(graph, data_dir=data_directory, split=split, progress=False))


def measure_setup(data_directory: Path, shared_settings: dict[str, Any], setup: Setup, seed: int) -> Result:
    experiment = load_experiment(setup.graph, data_directory)
    if setup.method is None:
        data, device = experiment.data, shared_settings["device"]
        score = di.evaluate(data.features, data, probe=setup.probe, device=device, progress=False)
        return {"score": score.as_dict()}
    settings = shared_settings | dict(setup.settings) | {"seed": seed, "progress": False}
    experiment.probe = setup.probe
    try:
        return experiment.run(build_model(setup.method, setup.preset, setup.graph, **settings))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return {"error": "out of memory"}


def format_table(rows: list[Row], results: dict[Setup, Runs], part: str) -> str:
    """Return `rows` as Markdown, without the columns that are empty. `part` is "test" or "valid"."""
    lines = []
    for row in rows:
        runs = results[row.setup]
        summary, paper = runs.summarize("score", part), part == "test" and row.paper_score
        lines.append(
            {
                "Graph": row.setup.graph,
                "Method": row.label,
                "Score": runs.format("score", part),
                "Paper": f"{paper:.1f}" if paper else "",
                "Difference": f"{100 * summary['mean'] - paper:+z.1f}" if summary and paper else "",
                "Seconds": runs.format("job_seconds", scale=1, digits=2),
                "Paper's seconds": f"{row.paper_seconds:g}" if row.paper_seconds else "",
                "Seeds": str(len(runs)),
                "Metric": runs[0]["score"]["metric"],
                "Split": runs[0]["score"]["split"],
            }
        )
    header = [column for column in lines[0] if any(line[column] for line in lines)]
    return format_markdown_table([header, *([line[column] for column in header] for line in lines)], 2)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="the directory of named datasets (DGL_INFOMAX_DATA)")
    parser.add_argument("--tables", nargs="+", choices=TITLES, default=["dgi", "sugrl", "ablation"])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--seeds", type=int, default=10, help="on Cora and CiteSeer [default: 10]")
    parser.add_argument("--larger-seeds", type=int, help="on the other graphs [default: at most 5]")
    parser.add_argument("--max-steps", type=int, help="shorten every training, to try the script")
    add_run_arguments(parser)
    args = parser.parse_args(argv)
    data_directory = get_default_directory(args.data_dir, "DGL_INFOMAX_DATA", "data")

    rows = [row for row in iter_rows() if row.table in args.tables and row.setup.graph in args.graphs]
    graphs = [graph for graph in GRAPHS if any(row.setup.graph == graph for row in rows)]
    skipped = {
        graph: f"no files in {data_directory}" for graph in graphs if not has_files(graph, data_directory)
    }
    rows = sorted(
        (row for row in rows if row.setup.graph not in skipped), key=lambda r: graphs.index(r.setup.graph)
    )

    def count_seeds(setup: Setup) -> int:
        seeds = args.seeds if setup.graph in CITATION[:2] else args.larger_seeds or min(args.seeds, 5)
        return seeds if setup.method else 1

    settings = {"device": args.device} | ({} if args.max_steps is None else {"max_steps": args.max_steps})
    measure = partial(measure_setup, data_directory, settings)
    results = run_seeds(measure, [row.setup for row in rows], count_seeds, args.jobs, args.out)
    errors = {setup: run["error"] for setup, runs in results.items() for run in runs if "error" in run}
    skipped |= {f"{row.label} on {row.setup.graph}": errors[row.setup] for row in rows if row.setup in errors}
    for table in args.tables:
        if table_rows := [row for row in rows if row.table == table and row.setup not in errors]:
            print(f"### {TITLES[table]}\n\n{format_table(table_rows, results, args.nodes)}\n")
    hardware = describe_hardware(resolve_device(args.device))
    print(
        f"Scores are in percent on the {args.nodes} nodes, as mean ± standard deviation. Seconds run from the loaded "
        f"graph to its embeddings, on {hardware['gpu'] or hardware['processor']} with {hardware['threads']} "
        f"thread(s) and {args.jobs} job(s) at once. The paper's seconds are from an RTX 3090."
    )
    if args.max_steps is not None:
        print(
            f"Training was cut to {args.max_steps} step(s), so the figures do not compare with the papers'."
        )
    if skipped:
        print("\nSkipped:", *(f"- {name}: {reason}" for name, reason in skipped.items()), sep="\n")


if __name__ == "__main__":
    main()
