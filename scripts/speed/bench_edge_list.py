"""Time `prepare` on an edge list with string ids, against pandas.read_csv, factorize and SciPy's CSR."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROWS_PER_NODE = 10
CHUNK_ROWS = 1_000_000


def write_edge_list(path: Path, rows: int) -> None:
    """Write `source,target` rows in random order, with ids like `user_7k3x9q` and heavy-tailed targets."""
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    nodes = max(rows // ROWS_PER_NODE, 2)
    ids = pa.array([f"user_{number:x}" for number in random.choice(2**36, nodes, replace=False)])
    temporary_path = path.with_suffix(".partial")
    with temporary_path.open("wb") as file:
        file.write(b"source,target\n")
        for start in range(0, rows, CHUNK_ROWS):
            size = min(CHUNK_ROWS, rows - start)
            endpoints = random.integers(nodes, size=size), (nodes * random.random(size) ** 3).astype(np.int64)
            pyarrow.csv.write_csv(
                pa.table([ids.take(indices) for indices in endpoints], ["source", "target"]),
                file,
                pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"),
            )
    temporary_path.replace(path)


def time_prepare(path: Path) -> tuple[float, int, int]:
    """Return the seconds of `prepare` on `path`, the node count and the stored edge count."""
    from dgl_infomax.io.load import prepare

    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        start = time.perf_counter()
        data = prepare(path, Path(scratch) / "store", cache_dir=scratch, progress=False)
        return time.perf_counter() - start, data.csc.num_nodes, data.csc.num_edges


def time_pandas(path: Path) -> tuple[float, int, int]:
    """Return the same for pandas and SciPy, which build the same graph but do not write it to disk."""
    import pandas as pd
    import scipy.sparse

    start = time.perf_counter()
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    codes, ids = pd.factorize(pd.concat([table["source"], table["target"]]))
    endpoints = codes.reshape(2, -1)
    endpoints = endpoints[:, endpoints[0] != endpoints[1]]
    matrix = scipy.sparse.csr_array(
        (np.ones(endpoints.shape[1], bool), tuple(endpoints)), shape=(len(ids), len(ids))
    )
    matrix = matrix + matrix.T
    return time.perf_counter() - start, len(ids), matrix.nnz


CASES = {"prepare": time_prepare, "pandas": time_pandas}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--directory", type=Path, required=True, help="stores the generated edge lists")
    parser.add_argument("--case", choices=CASES, help="run only this, in this process, and print JSON")
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    for rows in args.rows:
        path = args.directory / f"edges-{rows}.csv"
        if not path.exists():
            write_edge_list(path, rows)
        if args.case:
            result = CASES[args.case](path)
            usage = resource.getrusage(resource.RUSAGE_SELF)
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(json.dumps([*result, peak]))
            continue
        for case in CASES:
            command = [
                sys.executable,
                __file__,
                f"--rows={rows}",
                f"--directory={args.directory}",
                f"--case={case}",
            ]
            seconds, nodes, edges, peak = json.loads(subprocess.check_output(command))
            print(
                f"{rows:>11,} rows  {case:8}{seconds:7.1f} s  peak {peak / 1e9:5.2f} GB"
                f"  {nodes:,} nodes  {edges:,} edges"
            )


if __name__ == "__main__":
    main()
