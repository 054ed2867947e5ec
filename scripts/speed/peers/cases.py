"""The work that is compared, and the project's targets for it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from dgl_infomax.config import DEFAULT_METHOD
from dgl_infomax.presets import get_preset_settings

REDDIT, PRODUCTS = "synthetic:reddit", "synthetic:products"


@dataclass(frozen=True)
class Case:
    kind: str
    source: str
    # A training step, inference, loaded graph to embeddings, store to run directory, or exact top 10 of all nodes.
    work: Literal["step", "inference", "fit_embed", "job", "neighbors"]
    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    target: float | None = None  # times faster, at default precision on a CPU with bf16
    against: tuple[int, str] | None = None  # in place of peers: this many steps of the peer in the named case
    fp32_target: float = 2  # times faster, in float32 on a CPU with AVX-512
    gpu_target: float = 2  # times faster than the fastest variant of any peer
    gpu_seconds: float | None = None  # the target on an H100

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.source}"


def _get_sugrl_settings(source: str, batch_size: int | str) -> dict[str, Any]:
    fanouts = None if batch_size == "full" else (5,)
    return get_preset_settings("sugrl", "paper", source) | {"batch_size": batch_size, "fanouts": fanouts}


_GCN = {"batch_size": "full", "normalize": "l1"}
_SAMPLED = {"encoder": "sage", "fanouts": (10, 10, 25), "batch_size": 256, "normalize": "none"}
# A third layer would only repeat the second one's work.
_INFERENCE = {"encoder": "sage", "layers": 2, "normalize": "none"}
_DGI_TARGETS = {  # in float32, and at default precision
    "cora": (2, 10),
    "citeseer": (2, 20),
    "pubmed": (9, 11),
    "amazon-photo": (3, 5),
    "amazon-computers": (3, 6),
    "coauthor-cs": (2, 6),
    "blogcatalog": (2, 6),
}
_SUGRL_TARGETS = {"cora": 6, "citeseer": 6, "pubmed": 6, "synthetic:arxiv": 8}
_STOCK_STEP = f"sampled-dgi/{PRODUCTS}"

_CASES = [
    *(
        Case("dgi", source, "step", "dgi", _GCN, target, fp32_target=fp32)
        for source, (fp32, target) in _DGI_TARGETS.items()
    ),
    Case("sampled-dgi", REDDIT, "step", "dgi", _SAMPLED, 7, fp32_target=3.5, gpu_seconds=0.0025),
    Case("sampled-dgi", PRODUCTS, "step", "dgi", _SAMPLED, 7, fp32_target=5, gpu_seconds=0.0015),
    *(
        Case("sugrl", source, "step", "sugrl", _get_sugrl_settings(source, "full"), n)
        for source, n in _SUGRL_TARGETS.items()
    ),
    Case(
        "sugrl-batch",
        PRODUCTS,
        "step",
        "sugrl",
        _get_sugrl_settings(PRODUCTS, 4096),
        6,
        fp32_target=3.5,
        gpu_seconds=0.0006,
    ),
    *(
        Case("inference", source, "inference", "dgi", _INFERENCE, 4, fp32_target=2.5, gpu_seconds=seconds)
        for source, seconds in ((REDDIT, 0.15), (PRODUCTS, 0.6))
    ),
    *(
        Case("default", source, "fit_embed", DEFAULT_METHOD, {}, 30, (300, f"dgi/{source}"))
        for source in ("pubmed", "amazon-computers", "coauthor-cs")
    ),
    Case(
        "job-sugrl-batch",
        PRODUCTS,
        "job",
        "sugrl",
        _get_sugrl_settings(PRODUCTS, 4096),
        1,
        (120, _STOCK_STEP),
    ),
    Case("job-default", PRODUCTS, "job", DEFAULT_METHOD, {}, 1, (28, _STOCK_STEP), gpu_seconds=10),
    Case("neighbors", PRODUCTS, "neighbors", DEFAULT_METHOD, gpu_seconds=60),
]
CASES = {case.name: case for case in _CASES}
