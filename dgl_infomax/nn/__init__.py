"""Layers, encoders and losses, for the methods and for people who write their own loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dgl_infomax.nn.augmentations import drop_edges, mask_columns
from dgl_infomax.nn.losses import DGILoss, SUGRLLoss
from dgl_infomax.ops.pointwise import PReLU

if TYPE_CHECKING:
    from dgl_infomax.nn.encoders import MLP, Encoder, build_encoder
    from dgl_infomax.nn.layers import GraphConv, SAGEConv

__all__ = [
    "MLP",
    "DGILoss",
    "Encoder",
    "GraphConv",
    "PReLU",
    "SAGEConv",
    "SUGRLLoss",
    "build_encoder",
    "drop_edges",
    "mask_columns",
]


def __getattr__(name: str) -> Any:
    """Import the layers and encoders on first use. They need DGL, and the default method does not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'layers' if name.endswith('Conv') else 'encoders'}"), name)
