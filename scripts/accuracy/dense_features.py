"""Mini-batch DGI, SUGRL and GGD on WordNet, with 128 dense components of its text as the features."""

import argparse
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pandas
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from tables import add_run_arguments, run_seeds

import dgl_infomax as di
from dgl_infomax.experiments.runs import Result
from dgl_infomax.experiments.tables import format_markdown_table
from dgl_infomax.models.registry import build_model

ROWS: dict[str, dict[str, Any]] = {
    "SUGRL": {"method": "sugrl", "batch_size": 4096},
    "SUGRL, one hop": {"method": "sugrl", "batch_size": 4096, "propagate": False, "adjacency": "symmetric"},
    "DGI": {"method": "dgi", "batch_size": 1024},
    "DGI, one layer": {"method": "dgi", "batch_size": 1024, "layers": 1},
    "GGD": {"method": "ggd", "batch_size": 1024},
}


@lru_cache(1)
def load_wordnet(data_directory: Path) -> di.Dataset:
    edges, nodes = (data_directory / "wordnet" / f"{name}.parquet" for name in ("edges", "nodes"))
    data = di.load(edges, labels=nodes, label_column="label", progress=False)
    text = pandas.read_parquet(nodes).set_index("id")["gloss"].reindex(data.node_ids)
    x = TruncatedSVD(128, random_state=0).fit_transform(TfidfVectorizer(min_df=3).fit_transform(text))
    return replace(data, features=torch.from_numpy(x).float(), preprocessing={})


def score_case(data_directory: Path, device: str, row: str, seed: int) -> Result:
    data = load_wordnet(data_directory)
    model = build_model(**ROWS[row], seed=seed, device=device, progress=False).fit(data)
    models = {"trained": model, "untrained": model.untrained()}
    return {
        name: di.evaluate(variant.embed(data), data, device=device, progress=False).as_dict()
        for name, variant in models.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=1)
    add_run_arguments(parser)
    args = parser.parse_args()
    results = run_seeds(
        partial(score_case, args.data_dir, args.device), ROWS, args.seeds, args.jobs, args.out
    )
    lines = [
        [row, runs.format("trained", args.nodes), runs.format("untrained", args.nodes)]
        for row, runs in results.items()
    ]
    print(format_markdown_table([["Method", "Trained", "Untrained"], *lines]))
    print(f"Accuracy on the {args.nodes} nodes; split: {results['DGI'][0]['trained']['split']}.")


if __name__ == "__main__":
    main()
