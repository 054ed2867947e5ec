"""Time the command `prepare`, with its imports, on a generated table of long texts."""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

VOCABULARY_SIZE = 100_000


def write_tables(directory: Path, megabytes: float, text_count: int) -> None:
    """Write a ring as edges.csv, and `text_count` texts with Zipf-distributed words as nodes.csv."""
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(
        ["".join(random.choice(letters, random.integers(2, 10))) for _ in range(VOCABULARY_SIZE)]
    )
    probabilities = 1 / np.arange(1, VOCABULARY_SIZE + 1)
    probabilities /= probabilities.sum()
    words_per_text = int(1e6 * megabytes / text_count / (probabilities @ np.char.str_len(words) + 1.1))
    word_indices = random.choice(VOCABULARY_SIZE, (text_count, words_per_text), p=probabilities)
    suffixes = random.choice(["", ",", "."], (text_count, words_per_text), p=[0.9, 0.05, 0.05])
    texts = [
        " ".join((words[row] + suffix).tolist()) for row, suffix in zip(word_indices, suffixes, strict=True)
    ]
    ids = np.arange(text_count)
    pd.DataFrame({"id": ids, "text": texts}).to_csv(directory / "nodes.csv", index=False)
    pd.DataFrame({"source": ids, "target": np.roll(ids, 1)}).to_csv(directory / "edges.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=40, help="the total size of the texts")
    parser.add_argument("--texts", type=int, default=2000, help="the number of texts")
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        write_tables(directory := Path(name), args.megabytes, args.texts)
        edges, nodes, store = (directory / path for path in ("edges.csv", "nodes.csv", "store"))
        command = [sys.executable, "-m", "dgl_infomax", "prepare", edges, "--features", nodes, "--out", store]
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True)
        print(
            f"{nodes.stat().st_size / 1e6:.1f} MB in {args.texts:,} texts: {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    main()
