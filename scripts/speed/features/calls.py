"""The calls that are timed. Each runs as a command and in Python, in the directory of its inputs."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import dgl_infomax as di
from dgl_infomax.config import format_flag
from dgl_infomax.experiments.hardware import measure_seconds
from dgl_infomax.models.registry import build_model
from dgl_infomax.utils.device import CPU

STEPS = 5


@dataclass(frozen=True)
class Call:
    command: str
    source: str
    options: dict[str, Any] = field(default_factory=dict)
    out: str | None = None  # the name of its output

    def time_command(self, input_directory: Path) -> float:
        """Run the command in `input_directory`, and return its seconds, including the start of its process."""
        with tempfile.TemporaryDirectory() as scratch:
            return time_python(["-m", "dgl_infomax", *self.build_arguments(Path(scratch))], input_directory)

    def time_function(self, input_directory: Path) -> float:
        """Call the function in `input_directory`, and return its seconds, without the import of torch."""
        with contextlib.chdir(input_directory), tempfile.TemporaryDirectory() as scratch:
            return measure_seconds(self.build_function(Path(scratch)), CPU)

    def build_arguments(self, output_directory: Path) -> list[str]:
        arguments = [self.command, self.source, *(["--no-evaluate"] if self.command == "embed" else [])]
        if self.out:
            arguments += ["--out"] * (self.command != "export") + [str(output_directory / self.out)]
        for name, value in self.options.items():
            text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            arguments += [text] if name == "node_id" else [format_flag(name)] + [text] * (value is not True)
        return arguments

    def build_function(self, output_directory: Path) -> Callable[[], Any]:
        if self.command == "embed":
            return lambda: build_model(**self.options, progress=False).fit_embed(di.load(self.source))
        if self.command == "cluster":
            return partial(di.cluster, self.source, self.options["clusters"])
        if self.command == "neighbors" and self.out:
            return partial(di.export_neighbors, self.source, output_directory / self.out)
        function = di.evaluate_run if self.command == "evaluate" else getattr(di, self.command)
        outputs = [output_directory / self.out] if self.out else []
        return partial(
            function, self.source, *outputs, **self.options, **({"progress": False} if outputs else {})
        )


def time_python(arguments: list[str], directory: Path) -> float:
    run = partial(
        subprocess.run, [sys.executable, *arguments], cwd=directory, check=True, capture_output=True
    )
    return measure_seconds(run, CPU)


def _create_embed_call(method: str, **settings: Any) -> Call:
    length = {} if method == "infomax" else {"max_steps": STEPS}
    return Call("embed", "store", {"method": method, "device": "cpu", **length, **settings}, "run")


_EDGES = ("csv", "csv.gz", "txt", "jsonl", "parquet", "feather", "npy", "npz", "mtx", "bin", "graphml")
_TWO_HOPS = {"fanouts": (10, 10), "batch_size": 1024}
_ENCODERS = {
    "gcn": {},
    "sage": {"encoder": "sage"},
    "sage-pool": {"encoder": "sage", "aggregator": "pool"},
    "mean-pool": {"encoder": "mean-pool"},
    "dense-skip": {"encoder": "dense-skip"},
}
_PROBES: dict[str, dict[str, Any]] = {
    "default": {},
    "dgi": {"probe": "dgi"},
    "sugrl": {"probe": "sugrl"},
    "baselines": {"baselines": True},
    "cluster": {"task": "cluster"},
    "link": {"task": "link"},
    "recommend": {"task": "recommend"},
    "predictions": {"predictions": "predictions.parquet", "overwrite": True},
}

CALLS = {
    **{f"edges/{name}": Call("prepare", f"edges.{name}", out="store") for name in _EDGES},
    **{
        f"features/{name}": Call("prepare", "edges.npz", {"features": f"features.{name}"}, "store")
        for name in ("csv", "parquet", "npy", "json")
    },
    "edges/typed": Call("prepare", "edges.csv", {"types": "user,item"}, "store"),
    "edges/attributes": Call("prepare", "payments.csv", {"edge_attributes": "all"}, "store"),
    "features/text": Call("prepare", "edges.npz", {"features": "text.csv"}, "store"),
    "labels/csv": Call("prepare", "edges.npz", {"labels": "labels.csv"}, "store"),
    "embed/default": _create_embed_call("infomax"),
    **{
        f"embed/{name}": replace(_create_embed_call("infomax"), source=name)
        for name in ("edges-alone", "typed")
    },
    **{
        f"embed/{method}": _create_embed_call(method, batch_size="full") for method in ("dgi", "sugrl", "ggd")
    },
    "batches/sugrl": _create_embed_call("sugrl", batch_size=4096),
    **{
        f"batches/{name}": _create_embed_call("dgi", **_TWO_HOPS, **options)
        for name, options in _ENCODERS.items()
    },
    "batches/labor": _create_embed_call("dgi", **_TWO_HOPS, sampler="labor"),
    **{
        f"evaluate/{name}": Call("evaluate", "run", {"device": "cpu", **options})
        for name, options in _PROBES.items()
    },
    "plot": Call("plot", "run", {"device": "cpu"}, "plot.png"),
    **{f"export/{name}": Call("export", "run", out=f"h.{name}") for name in ("parquet", "csv")},
    "neighbors": Call("neighbors", "run", {"node_id": 0}),
    "neighbors/all": Call("neighbors", "run", {"all": True}, "near.parquet"),
    "cluster": Call("cluster", "run", {"clusters": 20}, "groups.parquet"),
}
