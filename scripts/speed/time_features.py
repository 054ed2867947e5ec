"""Time every feature as a command and in Python, on a small and a large generated graph.

python scripts/speed/time_features.py --calls 'edges/*' plot
"""

import argparse
import sys
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from features.calls import CALLS, time_python
from features.inputs import write_inputs

from dgl_infomax.experiments.hardware import format_machine, measure_machine
from dgl_infomax.experiments.processes import ProcessRunner
from dgl_infomax.experiments.tables import format_duration, format_markdown_table

START_UP = {
    "import dgl_infomax": ["-c", "import dgl_infomax"],
    "dgl-infomax --help": ["-m", "dgl_infomax", "--help"],
    "from dgl_infomax import DGI": ["-c", "from dgl_infomax import DGI"],
    "import torch, dgl": ["-c", "import torch, dgl"],
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calls", nargs="+", default=["*"], help=f"names or globs, of: {', '.join(CALLS)}")
    parser.add_argument(
        "--graphs", nargs="+", default=["synthetic:products@0.001", "synthetic:products@0.05"]
    )
    args = parser.parse_args(argv)
    calls = {name: call for name, call in CALLS.items() if any(fnmatch(name, glob) for glob in args.calls)}
    runner = ProcessRunner()
    print(format_machine(runner(measure_machine, "cpu")))
    if "*" in args.calls:
        for name, arguments in START_UP.items():
            print(f"{name}: {format_duration(min(time_python(arguments, Path()) for _ in range(3)))}")
    for graph in args.graphs:
        with TemporaryDirectory() as scratch:
            directory, rows = Path(scratch), [["Call", "Command", "Python"]]
            size = runner(write_inputs, graph, directory)
            for name, call in calls.items():
                command, python = call.time_command(directory), runner(call.time_function, directory)
                rows.append([name, format_duration(command), format_duration(python)])
                print(*rows[-1], sep=", ", file=sys.stderr)
        print(f"\n{graph}: " + ", ".join(f"{count:,} {name}" for name, count in size.items()))
        print(format_markdown_table(rows))


if __name__ == "__main__":
    main()
