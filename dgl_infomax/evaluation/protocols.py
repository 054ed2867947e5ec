"""The probes' settings: the default, and those of the two papers."""

from dataclasses import dataclass
from typing import Literal

from dgl_infomax.errors import InputError, Option
from dgl_infomax.presets import find_dataset_entry


@dataclass(frozen=True)
class Logistic:
    """Logistic regression. If there are several values of C, validation picks one."""

    cs: tuple[float, ...] = (1.0,)
    scaling: Literal["l2", "standardize"] | None = None


@dataclass(frozen=True)
class Ridge:
    """Ridge regression. Its penalty is the number of columns times their median variance, divided by C."""

    cs: tuple[float, ...]


@dataclass(frozen=True)
class AdamLinear:
    """One linear layer on the raw embeddings, trained by Adam. The score is the mean over the starts."""

    steps: int
    decay: float = 0.0
    lr: float = 0.01
    starts: int = 10


DEFAULT = Logistic(cs=(1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3, 1e4), scaling="l2")
RIDGE = Ridge(cs=tuple(10 ** (half / 2) for half in range(-8, 9)))
_SUGRL_OGB = AdamLinear(steps=300, lr=0.5, starts=1)
# By probe, then by dataset. "*" stands for every other dataset.
PROTOCOLS: dict[str, dict[str, Logistic | AdamLinear]] = {
    "default": {"*": DEFAULT},
    "dgi": {
        "reddit": Logistic(),
        "ppi": Logistic(scaling="standardize"),
        "*": AdamLinear(steps=100, starts=50),
    },
    "sugrl": {
        "cora": AdamLinear(steps=100, decay=0.005),
        "citeseer": AdamLinear(steps=100, decay=0.05),
        "pubmed": AdamLinear(steps=200, decay=0.01),
        "amazon-photo": AdamLinear(steps=200),
        "amazon-computers": AdamLinear(steps=300),
        "ogbn-arxiv": _SUGRL_OGB,
        "ogbn-mag": _SUGRL_OGB,
        "ogbn-products": _SUGRL_OGB,
    },
}


def find_protocol(probe: str, dataset: str) -> Logistic | AdamLinear | None:
    by_dataset = PROTOCOLS.get(probe, {})
    return find_dataset_entry(by_dataset, dataset) or by_dataset.get("*")


def get_protocol(probe: str, dataset: str) -> Logistic | AdamLinear:
    if probe not in PROTOCOLS:
        raise InputError(f"{Option('probe')} must be one of {', '.join(PROTOCOLS)}, got {probe!r}.")
    protocol = find_protocol(probe, dataset)
    if protocol is None:
        raise InputError(
            f"The {probe} paper has no probe settings for {dataset or 'these labels'}, "
            f"only for {', '.join(PROTOCOLS[probe])}. Use the default probe."
        )
    return protocol
