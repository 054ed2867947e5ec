"""Test accuracy against the seconds from the loaded graph to embeddings."""

import time
from dataclasses import dataclass
from typing import Any

import dgl_infomax as di
from dgl_infomax.config import DEFAULT_METHOD, METHODS
from dgl_infomax.data.dataset import Dataset
from dgl_infomax.models.registry import get_method_class
from dgl_infomax.presets import get_preset_settings
from dgl_infomax.utils.device import CPU
from peers.timing import get_variants

SNAPSHOTS = (10, 30, 100)  # steps


@dataclass(frozen=True)
class Graph:
    source: str
    options: dict[str, Any]  # of `load`
    max_steps: int | None  # in place of the papers' step counts

    def load(self) -> Dataset:
        return di.load(self.source, progress=False, **self.options)


def our_curve(graph: Graph, method: str) -> dict[str, Any]:
    """Train once per point. The last point is the default method, or the paper's full training."""
    data, settings = (
        graph.load(),
        {"device": "cpu", "progress": False, **_get_paper_settings(method, graph.source)},
    )
    step_counts = [] if method == DEFAULT_METHOD else [n for n in SNAPSHOTS if n < (graph.max_steps or n + 1)]
    get_method_class(method)(**settings | {"max_steps": 1}).fit_embed(data)  # warms up
    points: dict[int, dict[str, float]] = {}
    for step_count in [*step_counts, graph.max_steps or settings.get("max_steps")]:
        start, model = time.perf_counter(), get_method_class(method)(**settings | {"max_steps": step_count})
        h = model.fit_embed(data)
        points[len(model.losses)] = _score_point(len(model.losses), time.perf_counter() - start, h, data)
    assert data.split
    return {"points": list(points.values()), "settings": model.settings.as_dict(), "split": data.split.name}


def peer_curve(graph: Graph, name: str, method: str, ours: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Snapshots of one run with our settings, for as many steps as ours, unless it is `cut` at `seconds`."""
    data, settings, last = (
        graph.load(),
        METHODS[method].from_dict(ours["settings"]),
        ours["points"][-1]["steps"],
    )
    build = next(iter(get_variants(name, CPU).values()))
    build(data, settings, CPU).step()  # warms up
    start = time.perf_counter()
    peer = build(data, settings, CPU)
    points, elapsed = [], time.perf_counter() - start
    for step in range(1, last + 1):
        start = time.perf_counter()
        peer.step()
        elapsed += time.perf_counter() - start
        if step in (*SNAPSHOTS, last) or elapsed > seconds:
            start, h = time.perf_counter(), peer.embed()
            points.append(_score_point(step, elapsed + time.perf_counter() - start, h, data))
        if elapsed > seconds:
            break
    return {"points": points, "cut": step < last}


def _get_paper_settings(method: str, source: str) -> dict[str, Any]:
    """Return the paper's settings, or none for a graph that the paper did not use."""
    try:
        return get_preset_settings(method, "paper", source)
    except di.InputError:
        return {}


def _score_point(steps: int, seconds: float, h: Any, data: Dataset) -> dict[str, float]:
    return {"steps": steps, "seconds": seconds, "accuracy": di.evaluate(h, data, device="cpu").test}
