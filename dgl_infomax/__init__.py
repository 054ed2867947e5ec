"""Node embeddings without labels, on DGL.

The public names are imported on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import Any

from dgl_infomax.utils.cgroups import apply_cpu_quota
from dgl_infomax.utils.dgl_compat import enable_dgl_import

__version__ = "0.4.0"

enable_dgl_import()
apply_cpu_quota()

_MODULES = {
    "DGI": "models.dgi",
    "GGD": "models.ggd",
    "Infomax": "models.infomax.method",
    "SUGRL": "models.sugrl",
    "Dataset": "data.dataset",
    "EncoderMethod": "models.encoder_method",
    "EncoderSettings": "config",
    "InputError": "errors",
    "Interval": "config",
    "LinkPredictor": "link_prediction.predictor",
    "Monitor": "evaluation.monitor",
    "Progress": "models.callbacks",
    "Run": "runs.run",
    "Split": "data.dataset",
    "bench": "experiments.bench",
    "cluster": "clustering.nodes",
    "embed_source": "jobs.embedding",
    "evaluate": "evaluation",
    "evaluate_run": "evaluation",
    "export": "runs.exporting",
    "export_neighbors": "search.neighbors",
    "hold_out": "transforms.link_split",
    "load": "io.load",
    "load_model": "models.registry",
    "load_predictor": "search.link_scores",
    "neighbor_table": "search.neighbors",
    "neighbors": "search.nearest",
    "no_training": "evaluation.baselines",
    "plot": "visualization.plots",
    "predict": "evaluation",
    "prepare": "io.load",
    "score_links": "search.link_scores",
    "structural_features": "transforms.positional_encoding",
    "tune": "experiments.tune",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module(f"{__name__}.nn")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
