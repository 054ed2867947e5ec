"""Users' files beside the named dataset, transfer between Twitch's graphs, and Cora's edges alone."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tables import Result, run_seeds

import dgl_infomax as di
from dgl_infomax.data.splits import sample_split
from dgl_infomax.experiments.tables import format_markdown_table

SEEN, UNSEEN = ["DE", "ENGB"], ["ES", "PTBR", "RU"]

type Scores = Iterator[tuple[str, str, Any]]  # row, column and score


def score_linqs(data_directory: Path, seed: int) -> Scores:
    """Cora from the LINQS files and by name, with a new split for each seed"""
    files = data_directory / "user-files" / "linqs-cora"
    for name, data in {
        "linqs-cora": di.load(files / "cora.cites", features=files / "cora.content"),
        "cora": di.load("cora", data_dir=data_directory),
    }.items():
        h = di.Infomax(seed=seed, progress=False).fit_embed(data)
        yield "Default method", name, di.evaluate(h, data, split=sample_split(data.labels, seed=seed))


def score_twitch(data_directory: Path, seed: int) -> Scores:
    """Twitch's graphs, embedded by a model of two others"""

    def load_twitch(name: str, preprocessing: dict[str, Any] | None = None) -> di.Dataset:
        stem = data_directory / "user-files" / "twitch" / name
        files = {"features": f"{stem}.json", "labels": f"{stem}_target.csv"}
        return di.load(f"{stem}_edges.csv", label_column="mature", preprocessing=preprocessing, **files)

    first = load_twitch(SEEN[0])
    others = [load_twitch(name, first.preprocessing) for name in SEEN[1:]]
    model = di.Infomax(seed=seed, progress=False).fit([first, *others])
    for name in UNSEEN:
        # By accuracy, most rows would only show the fraction of the majority class.
        data = replace(load_twitch(name, model.preprocessing), metric="roc-auc")
        for row, h in {
            "Raw features": data.features,
            "Untrained encoder": model.untrained().embed(data),
            "No training": di.no_training(data),
            f"Trained on {' and '.join(SEEN)}": model.embed(data),
            "Trained on the graph itself": di.Infomax(seed=seed, progress=False).fit_embed(data),
        }.items():
            yield row, name, di.evaluate(h, data)


def score_edges(data_directory: Path, seed: int) -> Scores:
    """Cora's edges alone"""
    data = di.load("cora", data_dir=data_directory)
    for name, method in {"Default method": di.Infomax, "DGI": di.DGI, "SUGRL": di.SUGRL}.items():
        yield "Edges alone", name, di.evaluate(method(seed=seed, progress=False).fit_embed(data.graph), data)


TABLES = {"linqs": score_linqs, "twitch": score_twitch, "edges": score_edges}


def measure_table(data_directory: Path, table: str, seed: int) -> Result:
    cells: Result = {}
    for row, column, score in TABLES[table](data_directory, seed):
        cells.setdefault(row, {})[column] = score.test
    return {"cells": cells, "note": f"test {score.metric}, {score.split} split"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds cora and user-files")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()

    for name, runs in run_seeds(partial(measure_table, args.data_dir), args.tables, args.seeds).items():
        cells = runs[0]["cells"]
        print(f"{TABLES[name].__doc__}: {runs[0]['note']}, {args.seeds} seed(s).\n")
        lines = [[row, *(runs.format("cells", row, column) for column in cells[row])] for row in cells]
        print(format_markdown_table([["", *next(iter(cells.values()))], *lines]), end="\n\n")


if __name__ == "__main__":
    main()
