"""Shared flags, parallel execution and formatting for the accuracy scripts."""

import argparse
import json
import os
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from dgl_infomax.experiments.runs import Result, Runs
from dgl_infomax.utils.progress import create_progress_bar


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nodes", choices=["test", "valid"], default="test", help="the split that is reported"
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--out", type=Path, help="a JSON file of every score, kept up to date")


def run_seeds[Case: Hashable](
    measure: Callable[[Case, int], Result],
    cases: Iterable[Case],
    seeds: int | Callable[[Case], int],
    jobs: int = 1,
    out: Path | None = None,
) -> dict[Case, Runs]:
    """Call `measure(case, seed)` for each of `cases` in order, and return the results by case.

    Args:
        measure: Returns a dict of JSON values. If `jobs` > 1, it must be picklable.
        cases: The cases. Those of one graph should be adjacent, so that a cached `Experiment` serves them all.
        seeds: The number of seeds, or a function of the case that returns it.
        jobs: The number of processes.
        out: A JSON file of every result, which is rewritten after each one.
    """
    results = {case: Runs() for case in cases}
    calls = [
        (case, seed) for case in results for seed in range(seeds if isinstance(seeds, int) else seeds(case))
    ]
    if jobs > 1:  # the processes share the machine's cores and memory, as ranks do
        os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // jobs, 1)))
        os.environ["LOCAL_WORLD_SIZE"] = str(jobs)
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        outputs = (pool.map if jobs > 1 else map)(measure, *zip(*calls, strict=True)) if calls else ()
        for (case, seed), result in zip(
            calls, create_progress_bar(outputs, enabled=True, total=len(calls)), strict=True
        ):
            results[case].append({"case": case, "seed": seed} | result)
            if out:
                out.write_text(json.dumps([run for runs in results.values() for run in runs], default=str))
    return results
