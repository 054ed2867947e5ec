"""Plot accuracy against time on the CPU, for the default method, both papers' methods and their peers.

python scripts/speed/accuracy_against_time.py --data-dir DATA    # measures, and writes the JSON and the figure
python scripts/speed/accuracy_against_time.py --redraw           # plots from the JSON
"""

import argparse
import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator
from peers.curves import Graph, our_curve, peer_curve
from peers.timing import PLAIN, PRELOAD, PYG, STOCK

from dgl_infomax.config import DEFAULT_METHOD
from dgl_infomax.errors import InputError
from dgl_infomax.experiments.hardware import measure_machine
from dgl_infomax.experiments.processes import ProcessRunner, ProcessStopped
from dgl_infomax.utils.filesystem import write_atomically

DEFAULT_LABEL = "default method"
# Each method's label and its peers.
METHODS = {DEFAULT_METHOD: (DEFAULT_LABEL, []), "dgi": ("DGI", [STOCK, PYG]), "sugrl": ("SUGRL", [PLAIN])}
STYLES: dict[str, dict[str, Any]] = {
    DEFAULT_LABEL: {"color": "tab:red", "marker": "*", "markersize": 16, "linestyle": "", "zorder": 3},
    "DGI": {"color": "tab:blue", "marker": "o"},
    f"DGI in {STOCK}": {"color": "tab:blue", "marker": "s", "linestyle": "--", "markerfacecolor": "white"},
    f"DGI in {PYG}": {"color": "tab:cyan", "marker": "D", "linestyle": "--", "markerfacecolor": "white"},
    "SUGRL": {"color": "tab:orange", "marker": "o"},
    f"SUGRL in {PLAIN}": {
        "color": "tab:orange",
        "marker": "s",
        "linestyle": "--",
        "markerfacecolor": "white",
    },
}
TIMEOUT_STYLE: dict[str, Any] = {
    "color": "black",
    "marker": "x",
    "markersize": 9,
    "linestyle": "",
    "zorder": 3,
}


def measure_curves(graphs: list[Graph], peer_seconds: float, out: Path) -> None:
    runner = ProcessRunner(preload=PRELOAD)
    results: dict[str, Any] = {
        "machine": runner(measure_machine, "cpu"),
        "peer_seconds": peer_seconds,
        "graphs": {},
    }
    for graph in graphs:
        curves = results["graphs"][graph.source] = {}
        for method, (label, peers) in METHODS.items():
            print(f"{graph.source}: {label}", file=sys.stderr)
            package_curve = curves[label] = runner(our_curve, graph, method)
            for peer in peers:
                if peer != PYG or find_spec("torch_geometric"):
                    curves[f"{label} in {peer}"] = runner(
                        peer_curve, graph, peer, method, package_curve, peer_seconds
                    )
            with write_atomically(out) as temporary_path:
                temporary_path.write_text(json.dumps(results))


def plot_curves(results: dict[str, Any]) -> Figure:
    graphs, machine = results["graphs"], results["machine"]
    figure = Figure(figsize=(max(4 * len(graphs), 10), 4.3), layout="constrained")
    axes = figure.subplots(1, len(graphs), squeeze=False)[0]
    legend = {}
    for axis, (source, curves) in zip(axes, graphs.items(), strict=True):
        for label, curve in curves.items():
            seconds = [point["seconds"] for point in curve["points"]]
            percentages = [100 * point["accuracy"] for point in curve["points"]]
            (legend[label],) = axis.plot(seconds, percentages, **{"markersize": 5} | STYLES[label])
            if label == DEFAULT_LABEL:
                axis.axhline(percentages[-1], color="tab:red", linewidth=0.8, linestyle=":")
            if curve.get("cut"):
                axis.plot(seconds[-1:], percentages[-1:], **TIMEOUT_STYLE)
        axis.set(title=f"{source} (split: {curves[DEFAULT_LABEL]['split']})", xscale="log", xlabel="seconds")
        axis.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
        axis.tick_params(which="minor", labelbottom=False)
        axis.grid(alpha=0.3)
    if any(curve.get("cut") for curves in graphs.values() for curve in curves.values()):
        legend[f"unfinished at {results['peer_seconds']:g} s"] = Line2D([], [], **TIMEOUT_STYLE)
    axes[0].set_ylabel("test accuracy, %")
    precision = "bf16 for ours" if machine["cpu_bf16"] else "float32"
    figure.suptitle(
        f"From the loaded graph to embeddings. One seed, default probe; {machine['processor']}, "
        f"{machine['threads']} thread(s), {precision}",
        fontsize="medium",
    )
    figure.legend(
        legend.values(),
        legend,
        loc="outside lower center",
        ncols=len(legend),
        frameon=False,
        fontsize="small",
    )
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--graphs", nargs="+", default=["cora", "pubmed", "amazon-photo"])
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--cache-dir", type=Path)
    parser.add_argument("--peer-seconds", type=float, default=20, help="a peer's timeout [default: 20]")
    parser.add_argument("--max-steps", type=int, help="shorten every training, for a trial")
    parser.add_argument(
        "--out", type=Path, default="accuracy-against-time.png", help="the JSON file gets the same stem"
    )
    parser.add_argument("--redraw", action="store_true", help="measure nothing")
    args = parser.parse_args(argv)
    options, results = {"data_dir": args.data_dir, "cache_dir": args.cache_dir}, args.out.with_suffix(".json")
    try:
        if not args.redraw:
            measure_curves(
                [Graph(name, options, args.max_steps) for name in args.graphs], args.peer_seconds, results
            )
        plot_curves(json.loads(results.read_text())).savefig(args.out, dpi=130)
    except (InputError, ProcessStopped, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
