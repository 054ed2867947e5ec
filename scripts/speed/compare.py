"""Time the package beside stock DGL, PyG and plain torch on the same work, and print Markdown tables.

python scripts/speed/compare.py --data-dir DATA --cases 'dgi/*' 'sugrl/cora' --out compare.json
"""

import argparse
import json
import math
import sys
import time
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from peers.cases import CASES, Case
from peers.timing import (
    DEVICE_SAMPLER,
    PLAIN,
    PRELOAD,
    PYG,
    STOCK,
    Conditions,
    cache_source,
    time_ours,
    time_peer,
)

from dgl_infomax.errors import InputError
from dgl_infomax.experiments.hardware import format_machine, measure_machine
from dgl_infomax.experiments.processes import ProcessRunner, ProcessStopped
from dgl_infomax.experiments.tables import (
    format_duration,
    format_markdown_table,
    format_megabytes,
    format_number,
)
from dgl_infomax.utils.filesystem import write_atomically

FP32, DEFAULT = "ours, fp32", "ours, default"
NOTES = """\
- On a CPU, peers compute in float32 with dense features. Ratios are against the faster peer; PyG is timed with a sparse
  adjacency and with an edge_index, and the faster counts. Stock DGL has no CUDA in PyPI's wheel.
- PyG's own sampler needs pyg-lib or torch-sparse, so PyG and plain torch get batches from DGL's sampler.
  On a GPU, workers prefetch them and the features stay on the device. There each peer is also timed on our
  torch sampler, and under bf16 autocast, and the fastest variant counts.
- Other times are medians after a warm-up, sampling included. Jobs and long inferences are run once.
- On a CPU, the targets at default precision assume bf16. Without it, the default is float32.
- Inference is two SAGE layers, 512 wide. Ours follows the precision.
- Host memory includes the imports and the peers' copies of the graph and features, but no mapped files."""

Result = dict[str, Any]  # from `time_ours` or `time_peer`, or {"stopped": reason}


class Comparison:
    def __init__(self, conditions: Conditions, timeout: float, out: Path | None) -> None:
        self.conditions, self.out = conditions, out
        self.has_pyg = find_spec("torch_geometric") is not None
        self.run_in_process = ProcessRunner(timeout=timeout, preload=PRELOAD)
        self.machine = self.run_in_process(measure_machine, conditions.device)
        self.on_gpu = self.machine["gpu"] is not None
        self.results: dict[str, dict[str, Result]] = {}
        self._converted: set[str] = set()

    def get_peers(self, case: Case) -> list[str]:
        names = [PLAIN] if case.method == "sugrl" else [STOCK] * (not self.on_gpu) + [PYG] * self.has_pyg
        is_sampled = self.on_gpu and case.settings.get("fanouts")
        return names + [name + DEVICE_SAMPLER for name in names if is_sampled]

    def run(self, case: Case) -> None:
        if case.source.startswith("synthetic:") and case.source not in self._converted:
            ProcessRunner()(cache_source, case, self.conditions)
            self._converted.add(case.source)
        if case.against:
            reference = CASES[case.against[1]]
            for peer in self.get_peers(reference)[:1]:
                self._measure(reference, peer, time_peer, peer)
        elif case.work != "neighbors":
            for peer in self.get_peers(case):
                self._measure(case, peer, time_peer, peer)
        self._measure(case, DEFAULT, time_ours, "auto")
        if case.work in ("step", "inference") and "bf16" in self.machine["operations_per_second"]:
            self._measure(case, FP32, time_ours, "fp32")

    def _measure(self, case: Case, contender: str, function: Any, argument: str) -> None:
        results, start = self.results.setdefault(case.name, {}), time.perf_counter()
        if contender in results:
            return
        try:
            results[contender] = self.run_in_process(function, case, self.conditions, argument)
        except ProcessStopped as reason:
            results[contender] = {"stopped": str(reason)}
        elapsed = time.perf_counter() - start
        print(
            f"{case.name}: {contender}: {_format_time(results[contender])} [{elapsed:.1f} s]", file=sys.stderr
        )
        if self.out:
            with write_atomically(self.out) as temporary_path:
                content = {"machine": self.machine, "scale": self.conditions.scale, "results": self.results}
                temporary_path.write_text(json.dumps(content, indent=1))

    def format_report(self, cases: list[Case]) -> str:
        versus = [case for case in cases if case.work in ("step", "inference")]
        jobs = [case for case in cases if case.against]
        tables = [self._format_speed(versus)] * bool(versus) + [self._format_jobs(jobs)] * bool(jobs)
        tables += [self._format_gpu_targets(cases)] * self.on_gpu
        return "\n\n".join([format_machine(self.machine), *tables, self._format_memory(cases), NOTES])

    def _format_title(self, case: Case) -> str:
        return f"{case.kind}/{self.conditions.source(case)}"

    def _get_fastest_peer(self, case: Case) -> Result:
        results = [result for name, result in self.results[case.name].items() if name not in (FP32, DEFAULT)]
        return min((r for r in results if "seconds" in r), key=lambda r: r["seconds"], default={})

    def _format_speed(self, cases: list[Case]) -> str:
        peers = list(dict.fromkeys(peer for case in cases for peer in self.get_peers(case)))
        rows = [["Case", *peers, FP32, "faster by", "target", DEFAULT, "faster by", "target"]]
        for case in cases:
            results, peer = self.results[case.name], self._get_fastest_peer(case)
            row = [self._format_title(case), *(_format_time(results.get(name, {})) for name in peers)]
            for ours, target in (
                (results.get(FP32, results[DEFAULT]), case.gpu_target if self.on_gpu else case.fp32_target),
                (results[DEFAULT], case.gpu_target if self.on_gpu else case.target),
            ):
                row += [_format_time(ours), *_format_ratio(_compute_ratio(peer, ours, "seconds"), target)]
            rows.append(row)
        return format_markdown_table(rows)

    def _format_jobs(self, cases: list[Case]) -> str:
        rows = [["Case", "Against", DEFAULT, "in its steps", "from its step time", "faster by", "target"]]
        for case in cases:
            assert case.against
            (steps, name), ours = case.against, self.results[case.name][DEFAULT]
            peer = next(iter(self.get_peers(CASES[name])), "no peer")
            step = self.results.get(name, {}).get(peer, {})
            in_steps = _compute_ratio(ours, step, "seconds")
            rows.append(
                [
                    self._format_title(case),
                    f"{steps} steps of {peer}, {CASES[name].kind}",
                    _format_time(ours),
                    format_number(in_steps) if in_steps else "",
                    format_duration(steps * step["seconds"]) if "seconds" in step else _format_time(step),
                    *_format_ratio(in_steps and steps / in_steps, None if self.on_gpu else case.target),
                ]
            )
        return format_markdown_table(rows, text_columns=2)

    def _format_gpu_targets(self, cases: list[Case]) -> str:
        rows = [["Case", DEFAULT, "target on an H100"]]
        for case in cases:
            if case.gpu_seconds:
                ours = self.results[case.name][DEFAULT]
                missed = ", missed" * (ours.get("seconds", math.inf) > case.gpu_seconds)
                rows.append(
                    [self._format_title(case), _format_time(ours), format_duration(case.gpu_seconds) + missed]
                )
        return format_markdown_table(rows)

    def _format_memory(self, cases: list[Case]) -> str:
        keys = {"host": "peak_host_bytes"} | ({"GPU": "peak_gpu_bytes"} if self.on_gpu else {})
        columns = [
            title for location in keys for title in (f"faster peer, {location}", f"ours, {location}", "ratio")
        ]
        rows = [["Peak memory, MB", *columns, "ours, mapped"]]
        for case in cases:
            ours, peer = self.results[case.name][DEFAULT], self._get_fastest_peer(case)
            row = [self._format_title(case)]
            for key in keys.values():
                ratio = _compute_ratio(ours, peer, key)
                row += [_format_size(peer, key), _format_size(ours, key), f"{ratio:.2f}" if ratio else ""]
            rows.append([*row, _format_size(ours, "peak_mapped_bytes")])
        return format_markdown_table(rows)


def _format_time(result: Result) -> str:
    return format_duration(result["seconds"]) if "seconds" in result else result.get("stopped", "")


def _format_size(result: Result, key: str) -> str:
    return format_megabytes(result[key]) if key in result else ""


def _compute_ratio(numerator: Result, denominator: Result, key: str) -> float | None:
    return numerator[key] / denominator[key] if numerator.get(key) and denominator.get(key) else None


def _format_ratio(ratio: float | None, target: float | None) -> list[str]:
    missed = ratio and target and ratio < target
    return [
        format_number(ratio) if ratio else "",
        f"{target:g}{', missed' if missed else ''}" if target else "",
    ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", default=["*"], help=f"names or globs, of: {', '.join(CASES)}")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N [default: cpu]")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--cache-dir", type=Path)
    parser.add_argument("--seconds", type=float, help="for a contender's repeats [default: 2; on a GPU 0.2]")
    parser.add_argument("--timeout", type=float, default=400, help="seconds for a contender [default: 400]")
    parser.add_argument("--scale", type=float, help="of the generated graphs, such as 0.01")
    parser.add_argument("--out", type=Path, help="a JSON file, written after each result")
    args = parser.parse_args(argv)
    if unknown := [glob for glob in args.cases if not any(fnmatch(name, glob) for name in CASES)]:
        parser.error(f"no case matches {unknown[0]}. The cases are: {', '.join(CASES)}")
    cases = [case for name, case in CASES.items() if any(fnmatch(name, glob) for glob in args.cases)]
    if args.device == "cpu" and args.cases == ["*"]:  # an exact search of all nodes would take hours
        cases = [case for case in cases if case.work != "neighbors"]
    seconds = args.seconds if args.seconds is not None else 2 if args.device == "cpu" else 0.2
    options = {"data_dir": args.data_dir, "cache_dir": args.cache_dir}
    try:
        comparison = Comparison(Conditions(args.device, seconds, args.scale, options), args.timeout, args.out)
        for case in cases:
            comparison.run(case)
    except (InputError, ProcessStopped) as error:
        parser.error(str(error))
    print(comparison.format_report(cases))


if __name__ == "__main__":
    main()
