"""Every setting, declared once: the Python keyword, the flag, its help text and the preset key come from here.

This module has no heavy imports, so that `--help` is fast.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import Field, asdict, dataclass, field, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

from dgl_infomax.errors import InputError, Option

# These settings do not affect the weights, so a checkpoint's identity and a loaded model exclude them.
RUNTIME_OPTIONS = {"device": "auto", "progress": True}


@dataclass(frozen=True)
class Validator:
    """The domain of a setting. `convert` returns the stored form, or raises ValueError or TypeError."""

    description: str
    convert: Callable[[Any], Any]

    def __or__(self, other: "Validator") -> "Validator":
        def convert(value: Any) -> Any:
            try:
                return self.convert(value)
            except (TypeError, ValueError):
                return other.convert(value)

        return Validator(f"{self.description} or {other.description}", convert)


def _accept_number(description: str, cast: type, is_valid: Callable[[Any], bool]) -> Validator:
    def convert(value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, str | (Integral if cast is int else Real)):
            raise TypeError
        if not is_valid(cast(value)):
            raise ValueError
        return cast(value)

    return Validator(description, convert)


def _accept_choices(*choices: Any) -> Validator:
    names = [str(choice).lower() for choice in choices]
    return Validator(", ".join(names), lambda value: choices[names.index(str(value).lower())])


def _accept_list(validator: Validator) -> Validator:
    def convert(value: Any) -> tuple[Any, ...]:
        items = value.split(",") if isinstance(value, str) else [value] if isinstance(value, int) else value
        return tuple(validator.convert(item) for item in items if item != "")

    return Validator(f"a list such as 10,5, each {validator.description}", convert)


def _parse_device(value: Any) -> str:
    name, _, index = str(value).partition(":")
    if name not in ("auto", "cpu", "cuda") or (index and not index.isdigit()):
        raise ValueError
    return str(value)


POSITIVE_INT = _accept_number("an integer >= 1", int, lambda n: n >= 1)
NON_NEGATIVE_INT = _accept_number("an integer >= 0", int, lambda n: 0 <= n < 2**63)
WIDTH = _accept_number("an integer from 1 to 16384", int, lambda n: 1 <= n <= 16384)
HOPS = _accept_number("an integer from 0 to 100", int, lambda n: 0 <= n <= 100)
FANOUT = _accept_number("an integer >= 1, or -1 for all", int, lambda n: n >= 1 or n == -1)
POSITIVE = _accept_number("a number > 0", float, lambda x: 0 < x < math.inf)
NON_NEGATIVE = _accept_number("a number >= 0", float, lambda x: 0 <= x < math.inf)
PROBABILITY = _accept_number("a number in [0, 1)", float, lambda x: 0 <= x < 1)
BOOLEAN = _accept_choices(True, False)
NONE = _accept_choices(None)
BOOLEAN_OR_AUTO = BOOLEAN | NONE
DEVICE = Validator("auto, cpu, cuda or cuda:N", _parse_device)
ANY = Validator("any value", lambda value: value)  # for a plain field of a custom method's settings


class Interval(NamedTuple):
    """The range in which `tune` searches a setting. It holds only integers if both bounds are integers."""

    low: float
    high: float
    log: bool = False


type SearchSpace = dict[str, Interval | tuple[Any, ...]]  # by setting; a plain tuple lists its choices


def format_flag(name: str) -> str:
    """Return the command-line flag of the keyword `name`."""
    return Option(name).format_flag()


def define_setting(default: Any, validator: Validator, help_text: str) -> Any:
    return field(default=default, metadata={"validator": validator, "help": help_text})


def override_default(parent: Any, name: str, default: Any) -> Any:
    """Return the setting `name` of the settings class `parent` with another `default`."""
    return field(default=default, metadata=parent.__dataclass_fields__[name].metadata)


@dataclass(frozen=True)
class Settings:
    """The settings of every method."""

    default_steps: ClassVar[int] = 1000  # applies if both `epochs` and `max_steps` are None
    # These cannot change when training continues from a trained model.
    frozen_fields: ClassVar[tuple[str, ...]] = ("revision",)
    # These and the frozen fields determine the output of `prepare`, so models that share it must agree on them.
    preprocessing_fields: ClassVar[tuple[str, ...]] = ("directed", "weighted", "damp_weights", "inductive")
    search_space: ClassVar[SearchSpace] = {"lr": Interval(1e-4, 1e-2, log=True)}

    dim: int = define_setting(512, WIDTH, "embedding dimension")
    epochs: int | None = define_setting(None, NON_NEGATIVE_INT | NONE, "passes over the nodes")
    max_steps: int | None = define_setting(
        None, NON_NEGATIVE_INT | NONE, "optimizer steps; training ends at this or epochs, whichever is first"
    )
    patience: int | None = define_setting(
        None,
        POSITIVE_INT | NONE,
        "stop after this many epochs without a lower loss; restore the best weights",
    )
    lr: float = define_setting(1e-3, POSITIVE, "Adam's learning rate")
    weight_decay: float = define_setting(0.0, NON_NEGATIVE, "Adam's L2 penalty")
    batch_size: int | str | None = define_setting(
        None,
        POSITIVE_INT | _accept_choices("full") | NONE,
        "seed nodes per step and rank; none selects a size that fits in memory",
    )
    directed: bool = define_setting(
        False, BOOLEAN, "keep edge directions; nodes aggregate their in-neighbors"
    )
    weighted: bool = define_setting(False, BOOLEAN, "use the edge weights")
    damp_weights: bool = define_setting(True, BOOLEAN, "compress the range of heavily skewed edge weights")
    inductive: bool = define_setting(False, BOOLEAN, "train on the subgraph induced by the training nodes")
    device: str = define_setting("auto", DEVICE, "compute device")
    precision: str = define_setting(
        "auto", _accept_choices("auto", "fp32", "bf16"), "training precision; auto is bf16 if it is native"
    )
    seed: int = define_setting(0, NON_NEGATIVE_INT, "random seed for the weights, batches and corruption")
    progress: bool = define_setting(True, BOOLEAN, "show progress bars")
    # This is not a public setting. It is 1 for the models and checkpoints of format 1.
    revision: int = define_setting(3, _accept_choices(1, 2, 3), "version of the algorithms")

    def __post_init__(self) -> None:
        for name, value in self.check(vars(self)).items():
            object.__setattr__(self, name, value)

    @classmethod
    def get_public_fields(cls) -> list[Field[Any]]:
        """Return the fields that the help texts list."""
        return [setting for setting in fields(cls) if setting.name != "revision"]

    @classmethod
    def check(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Validate `values`, and return them in their stored form. Strings are parsed, as for a flag."""
        validators = {setting.name: setting.metadata.get("validator", ANY) for setting in fields(cls)}
        converted = {}
        for name, value in values.items():
            if name not in validators:
                method = cls.__name__.removesuffix("Settings")
                raise InputError(f"{method} has no setting {Option(name)}. {cls._suggest_setting(name)}")
            try:
                converted[name] = validators[name].convert(value)
            except (TypeError, ValueError):
                expected = validators[name].description
                raise InputError(f"{Option(name)} must be {expected}, got {value!r}.") from None
        return converted

    @classmethod
    def _suggest_setting(cls, unknown_name: str) -> str:
        names = [setting.name for setting in cls.get_public_fields()]
        if owners := [name for name, other in METHODS.items() if unknown_name in other.__dataclass_fields__]:
            return f"It belongs to the method {' or '.join(owners)}."
        if matches := get_close_matches(unknown_name, names, n=1, cutoff=0.7):
            return f"Did you mean {Option(matches[0])}?"
        return f"Expected one of {', '.join(str(Option(name)) for name in names)}."

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(**cls.check(values))

    def as_dict(self) -> dict[str, Any]:
        """Return the settings in JSON types."""
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    def get_job_defaults(self) -> dict[str, Any]:
        """Return the values to which continued training resets the settings that each job resolves anew."""
        return {"precision": "auto"} | ({"batch_size": None} if self.batch_size == "full" else {})

    def reject_frozen_fields(self, names: Iterable[str]) -> None:
        """Raise `InputError` if continued training cannot change one of the settings `names`."""
        if frozen := [name for name in names if name in self.frozen_fields]:
            raise InputError(
                f"{Option(frozen[0])} was fitted to the first training graph, and cannot change. Omit it."
            )

    def with_resumed_choices(self, identity: dict[str, Any]) -> Self:
        """Return the settings with those automatic choices of a resumed job's `identity` that it must keep."""
        return self


@dataclass(frozen=True)
class SampledSettings(Settings):
    """The settings of the methods that aggregate neighbors during training."""

    default_batch_size: ClassVar[int]
    default_fanout: ClassVar[int] = 10
    preprocessing_fields = (*Settings.preprocessing_fields, "normalize")

    fanouts: tuple[int, ...] | None = define_setting(
        None, NONE | _accept_list(FANOUT), "neighbors sampled per hop, from the seed nodes outward"
    )
    sampler: str = define_setting(
        "auto",
        _accept_choices("auto", "uniform", "labor", "torch", "custom"),
        "neighbor sampler: DGL's uniform or labor on the CPU, or torch on the model's device; "
        "auto is torch on a GPU that holds the graph, and otherwise uniform; custom is an object in Python",
    )
    normalize: str = define_setting(
        "auto",
        _accept_choices("auto", "l1", "l2", "columns", "columns-l1", "none"),
        "normalize feature rows, or rescale oversized columns; auto rescales those, and is l1 for bags of words",
    )

    @property
    def hops(self) -> int:
        """The number of hops in a batch."""
        return 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fanouts is not None and len(self.fanouts) != self.hops:
            raise InputError(
                f"{Option('fanouts')} must have one fan-out per hop, {self.hops} in all; got {self.fanouts}."
            )

    def get_job_defaults(self) -> dict[str, Any]:
        return super().get_job_defaults() | ({} if self.sampler == "labor" else {"sampler": "auto"})

    def with_resumed_choices(self, identity: dict[str, Any]) -> Self:
        """Keep the sampler that `auto` selected for the resumed job, which may have run on another device."""
        is_automatic = self.sampler == "auto" and identity["sampler"] != "labor"
        return replace(self, sampler=identity["sampler"]) if is_automatic else self

    def get_fanouts(self) -> tuple[int, ...]:
        """Return `fanouts`, or else the method's default for each hop."""
        return self.fanouts or (self.default_fanout,) * self.hops


@dataclass(frozen=True)
class EncoderSettings(SampledSettings):
    """The settings of the methods that train a GNN encoder."""

    default_batch_size = 1024
    search_space: ClassVar[SearchSpace] = {
        **Settings.search_space,
        "max_steps": Interval(50, 1000, log=True),
        "normalize": ("auto", "l2", "none"),
    }

    encoder: str = define_setting(
        "gcn",
        _accept_choices("gcn", "sage", "mean-pool", "dense-skip", "custom"),
        "GNN architecture; custom denotes a module passed in Python",
    )
    aggregator: str = define_setting("mean", _accept_choices("mean", "gcn", "pool"), "sage's aggregator")
    layers: int | None = define_setting(
        None, POSITIVE_INT | NONE, "encoder depth; none is one per fan-out, or else 1 or 2 by graph size"
    )

    @property
    def hops(self) -> int:
        return self.layers or len(self.fanouts or ()) or 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.aggregator != "mean" and self.encoder != "sage":
            raise InputError(
                f"{Option('aggregator', self.aggregator)} requires {Option('encoder', 'sage')}, got {self.encoder!r}."
            )
        if self.aggregator == "pool" and self.weighted:
            raise InputError("the pool aggregator does not support edge weights. Use mean or gcn.")
        if self.encoder == "mean-pool" and self.dim % 2:
            raise InputError(f"{Option('dim')} must be even for the mean-pool encoder, got {self.dim}.")


@dataclass(frozen=True)
class DGISettings(EncoderSettings):
    patience: int | None = override_default(Settings, "patience", 20)
    corruption: str = define_setting(
        "auto",
        _accept_choices("auto", "permute", "other-graph"),
        "permute the feature rows, or use another training graph; auto uses one if there are several",
    )
    corruption_dropout: float = define_setting(0.5, PROBABILITY, "dropout on the other graph's features")

    def get_job_defaults(self) -> dict[str, Any]:
        return super().get_job_defaults() | {"corruption": "auto"}


@dataclass(frozen=True)
class SUGRLSettings(SampledSettings):
    default_steps = 300
    default_batched_steps: ClassVar[int] = 1000  # 300 sampled steps score two points less on Amazon Computers
    default_batch_size = 4096
    default_fanout = 5
    preprocessing_fields = (*SampledSettings.preprocessing_fields, "adjacency", "propagate")
    search_space: ClassVar[SearchSpace] = {
        "lr": Interval(2e-3, 3e-2, log=True),
        "max_steps": Interval(50, 1000, log=True),
        "weight_decay": Interval(1e-6, 1e-3, log=True),
        "hidden": ((), (256,), (512,)),
        "normalize": ("auto", "l2"),
        "dropout": Interval(0.0, 0.5),
        "upper_weight": Interval(100.0, 10000.0, log=True),
        "negatives": Interval(1, 5),
        "alpha": Interval(0.3, 1.2),
        "beta": Interval(0.1, 1.0),
    }

    dim: int = override_default(Settings, "dim", 128)
    lr: float = override_default(Settings, "lr", 0.005)
    weight_decay: float = override_default(Settings, "weight_decay", 5e-5)
    hidden: tuple[int, ...] = define_setting((512,), _accept_list(WIDTH), "widths of the MLP's hidden layers")
    dropout: float = define_setting(0.2, PROBABILITY, "dropout on the input features")
    negatives: int = define_setting(2, POSITIVE_INT, "k, shuffled negatives per anchor")
    neighbors: int = define_setting(5, POSITIVE_INT, "m, neighbors sampled for the neighbor positive")
    alpha: float = define_setting(0.8, NON_NEGATIVE, "α, the margin between positive and negative distances")
    beta: float = define_setting(0.4, NON_NEGATIVE, "β, the offset of the upper bound from the margin")
    structural_weight: float = define_setting(10.0, NON_NEGATIVE, "ω₁, the weight of the structural loss")
    neighbor_weight: float = define_setting(10.0, NON_NEGATIVE, "ω₂, the weight of the neighbor loss")
    upper_weight: float = define_setting(1000.0, NON_NEGATIVE, "the weight of the upper-bound loss")
    upper_reduction: str = define_setting(
        "mean", _accept_choices("mean", "sum"), "reduction of the upper-bound loss over the nodes"
    )
    distance: str = define_setting("euclidean", _accept_choices("euclidean", "squared"), "distance function")
    adjacency: str = define_setting(
        "auto",
        _accept_choices("auto", "symmetric", "mean"),
        "adjacency normalization; auto is mean for a large graph with dense features",
    )
    propagate: bool | None = define_setting(
        None,
        BOOLEAN_OR_AUTO,
        "propagate the features one hop before training; none does so for a large graph with dense features",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.structural_weight or self.neighbor_weight or self.upper_weight):
            raise InputError("expected at least one loss weight > 0, got 0 for all three.")


@dataclass(frozen=True)
class InfomaxSettings(Settings):
    default_steps = 100
    default_batch_size: ClassVar[int] = 256
    frozen_fields = ("revision", "weighting", "own_scale", "structure_scale", "degree_scale")
    preprocessing_fields = (*Settings.preprocessing_fields, "dim", "components", "neighbor_scale")
    search_space: ClassVar[SearchSpace] = {
        **Settings.search_space,
        "max_steps": Interval(30, 500, log=True),
        "temperature": Interval(0.1, 2.0, log=True),
        "dropout": Interval(0.0, 0.6),
        "smoothing": Interval(0, 6),
    }

    lr: float = override_default(Settings, "lr", 0.003)
    weighting: str = define_setting(
        "auto",
        _accept_choices("auto", "tf-idf", "sqrt", "standard", "none"),
        "feature weighting; auto is tf-idf for word counts, sqrt for weighted words, or else standard",
    )
    components: int | None = define_setting(
        None, WIDTH | NONE, "principal components of the features; none is 191 to 767, by node count"
    )
    temperature: float | None = define_setting(
        None, POSITIVE | NONE, "InfoNCE temperature; none is 0.25 to 0.5, or 1 on a multipartite graph"
    )
    dropout: float = define_setting(0.2, PROBABILITY, "dropout on the input features")
    smoothing: int | None = define_setting(
        None, HOPS | NONE, "propagation hops applied to the embeddings; none is 2, or fewer on dense graphs"
    )
    own_scale: float | None = define_setting(
        None, NON_NEGATIVE | NONE, "output scale of a node's own features; none estimates it from the graph"
    )
    neighbor_scale: float = define_setting(0.6, NON_NEGATIVE, "output scale of the neighbors' features")
    structure_scale: float | None = define_setting(
        None, NON_NEGATIVE | NONE, "output scale of the positional encoding; none estimates it from the graph"
    )
    degree_scale: float = define_setting(
        0.4, NON_NEGATIVE, "scale of the log degree, relative to component 1"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size == 1:
            raise InputError(f"{Option('batch_size')} must be >= 2 to provide in-batch negatives, got 1.")


@dataclass(frozen=True)
class GGDSettings(EncoderSettings):
    default_steps = 500
    search_space: ClassVar[SearchSpace] = {
        **EncoderSettings.search_space,
        "mask": Interval(0.0, 0.6),
        "smoothing": Interval(0, 10),
    }

    mask: float = define_setting(0.2, PROBABILITY, "fraction of the feature columns that each step masks")
    smoothing: int = define_setting(5, HOPS, "k in the output H + ÂᵏH; 0 outputs H")


# Each method's settings, by the value of `--method`.
METHODS: dict[str, type[Settings]] = {
    "infomax": InfomaxSettings,
    "dgi": DGISettings,
    "sugrl": SUGRLSettings,
    "ggd": GGDSettings,
}
DEFAULT_METHOD = "infomax"
