"""Time the `prepare` command on a generated graph.toml that lists many small edge tables."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

NODES_PER_TYPE = 100


def write_graph(directory: Path, table_count: int, row_count: int, type_count: int) -> Path:
    """Write `table_count` CSV files of random edges, and return the graph.toml that lists them."""
    generator, sections = np.random.default_rng(0), []
    for index in range(table_count):
        edges = generator.integers(NODES_PER_TYPE, size=(row_count, 2))
        np.savetxt(directory / f"edges-{index}.csv", edges, "%d", ",", header="source,target", comments="")
        types = [f"type{number}" for number in generator.integers(type_count, size=2)]
        sections.append(f'[[edges]]\nfile = "edges-{index}.csv"\ntypes = {types}\nrelation = "r{index}"\n')
    (path := directory / "graph.toml").write_text("\n".join(sections))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=20, help="per table")
    parser.add_argument("--types", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = write_graph(Path(directory), args.tables, args.rows, args.types)
        command = [sys.executable, "-m", "dgl_infomax", "prepare", str(path), "--out", f"{directory}/store"]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        print(
            f"{args.tables:,} tables of {args.rows:,} rows: {time.perf_counter() - start:.1f} s, with start-up"
        )


if __name__ == "__main__":
    main()
