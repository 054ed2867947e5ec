"""Import DGL and OGB without their side effects. Every other module imports them from here."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

_NODE_PACKAGE = "ogb.nodeproppred"


def __getattr__(name: str) -> Any:
    """Import `dgl` on first use, so that `import_ogb` does not need it."""
    if name != "dgl":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("dgl")


@cache
def import_ogb(name: str) -> Any:
    """Import the OGB module `name` without its PyG and DGL loaders, and without its request to PyPI."""
    # A None entry makes the import raise ImportError, which OGB handles.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("outdated", None)
    ogb = import_module("ogb")
    if _NODE_PACKAGE in modules:
        return import_module(name)
    # PyG takes seconds to import, and raises AttributeError beside an incompatible torch.
    modules[f"{_NODE_PACKAGE}.dataset_pyg"] = modules[f"{_NODE_PACKAGE}.dataset_dgl"] = None
    try:
        return import_module(name)
    finally:
        # The user's own import must run the package again, to get its PyG and DGL loaders.
        for key in [key for key in modules if key.startswith(_NODE_PACKAGE)]:
            del modules[key]
        vars(ogb).pop("nodeproppred", None)
