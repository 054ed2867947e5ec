"""The default method on heterogeneous graphs, over several seeds, as Markdown tables."""

import argparse
import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas
from tables import add_run_arguments, run_seeds

import dgl_infomax as di
from dgl_infomax.experiments.tables import format_markdown_table

# Each graph's labeled type, and the types that its papers are linked to.
LABELED = {
    "acm": ("paper", ["author", "subject"]),
    "dblp": ("author", ["author", "term", "venue"]),
    "aminer": ("paper", ["author", "reference"]),
}
PAIRS = ["lastfm", "amazon", "amazon with brands and categories"]
WORDNET = ["wordnet", "wordnet with relations"]


def load_labeled(name: str, data_directory: Path) -> di.Dataset:
    """A published split needs a TOML file."""
    labeled_type, other_types = LABELED[name]
    lines = [
        f'[[edges]]\nfile = {json.dumps(str(data_directory / f"paper_{other}.csv.gz"))}\ntypes = ["paper", "{other}"]'
        for other in other_types
    ]
    lines.append(f"[nodes.{labeled_type}]")
    for key in ("features", "labels", "split"):
        lines += [
            f"{key} = {json.dumps(str(path))}" for path in data_directory.glob(f"{labeled_type}_{key}.*")
        ]
    with TemporaryDirectory() as scratch:
        Path(scratch, "graph.toml").write_text("\n".join(lines))
        return di.load(Path(scratch, "graph.toml"), progress=False)


def load_pairs(name: str, data_directory: Path) -> di.Dataset:
    """Play counts and ratings are not used."""
    table = "lastfm/plays.csv.gz" if name == "lastfm" else "amazon/ratings.csv.gz"
    tables: dict[Any, Any] = {
        ("user", "artist" if name == "lastfm" else "item"): pandas.read_csv(data_directory / table)
    }
    if name == PAIRS[-1]:
        tables |= {
            ("item", node_type): data_directory / f"amazon/item_{node_type}.csv.gz"
            for node_type in ("brand", "category")
        }
    return di.load(tables, progress=False)


def score_case(data_directory: Path, device: str, nodes: str, name: str, seed: int) -> dict[str, Any]:
    embed = di.Infomax(seed=seed, device=device, progress=False).fit_embed
    if name in PAIRS:
        train_data, held_out = di.hold_out(load_pairs(name, data_directory / "typed"), 0.2, seed)
        if nodes == "valid":  # taken from the training pairs
            train_data, held_out = di.hold_out(train_data, 0.15, seed + 1)
        h = embed(train_data)
        result = di.evaluate(h, held_out, task="recommend", exhaustive=True, progress=False)
        scores = {"Recall@20": result.test} | {
            name[0].upper() + name[1:]: baseline.test for name, baseline in result.baselines.items()
        }
        scores["Link ROC-AUC"] = di.evaluate(h, held_out, task="link", progress=False).test
        return {"scores": scores}
    if name in LABELED:
        data = load_labeled(name, data_directory / "typed" / name)
    else:
        data = di.load(
            data_directory / "wordnet/edges.parquet",
            features=data_directory / "wordnet/nodes.parquet",
            label_column="label",
            relation_column="relation" if name == WORDNET[-1] else None,
            progress=False,
        )
    result = di.evaluate(embed(data), data, device=device, progress=False)
    scores = (
        {"Accuracy": result.test, "Macro-F1": result.also["macro-f1"]}
        if nodes == "test"
        else {"Accuracy": result.valid}
    )
    return {"scores": scores}


def main() -> None:
    all_graphs = [*LABELED, *WORDNET, *PAIRS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds typed/ and wordnet/")
    parser.add_argument("--graphs", nargs="+", choices=all_graphs, default=all_graphs)
    parser.add_argument("--seeds", type=int, default=5)
    add_run_arguments(parser)
    args = parser.parse_args()

    measure = partial(score_case, args.data_dir.resolve(), args.device, args.nodes)
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for graph, runs in run_seeds(measure, args.graphs, args.seeds, args.jobs, args.out).items():
        columns = tuple(runs[0]["scores"])
        cells = [runs.format("scores", column) for column in columns]
        tables.setdefault(columns, [["", *columns]]).append([graph, *cells])
    print(*map(format_markdown_table, tables.values()), sep="\n\n")
    print(f"\nPercent on the {args.nodes} nodes and pairs, over {args.seeds} seed(s).")


if __name__ == "__main__":
    main()
