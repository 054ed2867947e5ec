"""`Estimator`: a model's keywords and fitted state, and the ways to copy and store them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, Self, cast, get_args

import torch
from torch import Tensor, nn

from dgl_infomax.config import RUNTIME_OPTIONS, Settings
from dgl_infomax.errors import InputError
from dgl_infomax.models.outputs import is_model_file
from dgl_infomax.models.preprocessor import Preprocessor
from dgl_infomax.nn.compilation import accept_compiled_weights, get_plain_name
from dgl_infomax.presets import get_preset_settings
from dgl_infomax.training import serialization
from dgl_infomax.training.isolation import fork_rng, seed_generators
from dgl_infomax.training.trainer import History
from dgl_infomax.utils.device import CPU, resolve_device
from dgl_infomax.utils.digests import hash_arrays
from dgl_infomax.utils.filesystem import PathLike, validate_output_path
from dgl_infomax.utils.profiler import Profiler

_GRAPH_OPTIONS = ("directed", "weighted")  # None means as the graph was loaded


class Estimator[S: Settings](ABC):
    """The state of a model, with scikit-learn's interface. Its keywords are the fields of the settings class `S`.

    Attributes:
        requested_settings: The keywords and their defaults, before any automatic choice.
        settings: The settings, with every automatic choice resolved once `fit` has run.
        preset_name: The preset that the keywords came from, if any.
        network: The module whose `forward(batch)` returns the loss.
        preprocessor: The state that was fitted to the training graph without gradients.
        origin: The path from which the weights were loaded, if any.
        initial_weights: The weights that training starts from, if the model is a result of `continued`.
    """

    name: ClassVar[str]  # identifies the class in presets and in a model file
    _settings_class: ClassVar[type[Settings]]
    requested_settings: S
    settings: S
    preset_name: str | None = None
    network: Any
    preprocessor: Preprocessor
    origin: Path | None
    is_trained: bool
    history: History
    profiler: Profiler
    initial_weights: dict[str, Tensor] | None = None
    _explicit_kwargs: dict[str, Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Read the settings class from a base such as `Method[DGISettings]`."""
        super().__init_subclass__(**kwargs)
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, Settings):
                    cls._settings_class = argument

    def __init__(self, **settings: Any) -> None:
        self._configure(settings)
        self._reset()

    @abstractmethod
    def _build_network(self) -> nn.Module:
        """Return a newly initialized network."""

    # Keywords

    @classmethod
    def preset(cls, preset: str, dataset: str, **overrides: Any) -> Self:
        """Return an untrained model with a preset's settings, as in `DGI.preset("paper", "cora", seed=1)`.

        Args:
            preset: The name of the preset.
            dataset: The name of the dataset whose settings to use.
            **overrides: Keywords of the constructor, which take precedence.
        """
        no_step_limit = {"max_steps": None} if "epochs" in overrides else {}
        model = cls(**get_preset_settings(cls.name, preset, dataset) | no_step_limit | overrides)
        model.preset_name = preset
        return model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's keywords. Unlike `settings`, they do not change in `fit`. `deep` is ignored."""
        return self._get_defaults() | self._explicit_kwargs

    def set_params(self, **changes: Any) -> Self:
        """Change keywords, and return the model. A change other than `device` or `progress` resets its training."""
        previous_params, resolved = self.get_params(), self.settings
        if self.initial_weights:
            resolved.reject_frozen_fields(k for k, v in changes.items() if v != previous_params.get(k))
        self._configure(self._explicit_kwargs | changes)
        if all(v == previous_params[k] or k in RUNTIME_OPTIONS for k, v in self.get_params().items()):
            self._set_resolved_settings(resolved)
        else:
            self.preset_name = None
            self._reset()
        return self

    def __copy__(self) -> Self:
        """Return a shallow copy, except for a module among the keywords, which training changes in place."""
        model = object.__new__(type(self))
        kwargs = {
            k: copy.deepcopy(v) if isinstance(v, nn.Module) else v for k, v in self._explicit_kwargs.items()
        }
        vars(model).update(vars(self), _explicit_kwargs=kwargs)
        return model

    def __sklearn_clone__(self) -> Self:
        model = copy.copy(self)
        model._configure(model._explicit_kwargs)
        model._reset()
        return model

    def __repr__(self) -> str:
        defaults = self._get_defaults()
        arguments = (
            f"{name}={type(value).__name__}(...)" if _is_custom(name, value) else f"{name}={value!r}"
            for name, value in self.get_params().items()
            if value != defaults[name]
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _configure(self, kwargs: dict[str, Any]) -> None:
        """Validate and store the `kwargs`. The settings record an encoder or sampler object as `custom`."""
        explicit = {k: v for k, v in kwargs.items() if v is not None or k not in _GRAPH_OPTIONS}
        objects = {k: v for k, v in explicit.items() if _is_custom(k, v)}
        settings = self._settings_class.from_dict(explicit | dict.fromkeys(objects, "custom"))
        self.settings = self.requested_settings = cast(S, settings)
        self._explicit_kwargs = {name: getattr(settings, name) for name in explicit} | objects

    def _get_defaults(self) -> dict[str, Any]:
        defaults = {setting.name: setting.default for setting in fields(self._settings_class)}
        return defaults | dict.fromkeys(_GRAPH_OPTIONS)

    def _set_resolved_settings(self, settings: S) -> None:
        """Store `settings`, with the requested `device` and `progress`."""
        requested = self.requested_settings
        self.settings = replace(settings, device=requested.device, progress=requested.progress)

    def _adopt_settings(self, values: dict[str, Any]) -> None:
        """Request those settings in `values` that were not passed to the constructor."""
        names = (values.keys() & self._get_defaults().keys()) - self._explicit_kwargs.keys()
        self.requested_settings = replace(self.requested_settings, **{name: values[name] for name in names})

    # Fitted state

    @property
    def device(self) -> torch.device:
        """The device that the model computes on."""
        return resolve_device(self.requested_settings.device)

    @property
    def in_features(self) -> int:
        """The number of feature columns of the training graph."""
        return self.preprocessor.in_features

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The encoding of the training features. Pass it to `load` for a graph that this model will embed."""
        return self.preprocessor.preprocessing

    @property
    def read_options(self) -> dict[str, Any]:
        """The options that the training edges were read with. Pass them to `load` along with `preprocessing`."""
        return self.preprocessor.read_options

    @property
    def feature_names(self) -> list[str] | None:
        """The column names of the training features, if they were a DataFrame."""
        return self.preprocessor.feature_names

    @property
    def losses(self) -> list[float]:
        """The training loss at each step."""
        return self.history.losses

    @property
    def digest(self) -> str:
        """A hash of the weights."""
        return hash_arrays(*self._copy_weights().values())

    @property
    def has_trained_weights(self) -> bool:
        """Whether the model is trained, or continues from a trained model."""
        return self.is_trained or self.initial_weights is not None

    def save(self, path: PathLike) -> None:
        """Write the settings, the weights and the preprocessor to `path`. The graph is not saved.

        An earlier model at `path` is replaced. Any other file raises `InputError`.
        """
        self._require_trained()
        sources = self.preprocessor.source_files
        path = validate_output_path(path, overwrite=True, sources=sources, is_replaceable=is_model_file)
        content = {"method": self.name, "settings": self.settings.as_dict(), **self.preprocessor.as_dict()}
        content |= {"losses": self.losses, "weights": self._copy_weights()}
        serialization.save(path, "model", content, overwrite=path.exists())

    @classmethod
    def from_dict(cls, content: dict[str, Any], **overrides: Any) -> Self:
        """Return the trained model whose file has this `content`. `overrides` are keywords of the constructor."""
        model = cls(**content["settings"] | RUNTIME_OPTIONS | overrides)
        model.preprocessor, model.history = Preprocessor.from_dict(content), History(content["losses"])
        model._initialize_network(content["weights"])
        model.is_trained = True
        return model

    def untrained(self) -> Self:
        """Return a copy with the initial weights and the fitted preprocessing, as a baseline."""
        self._require_trained()
        model = copy.copy(self)
        model.history, model.profiler = History(), Profiler()
        model._initialize_network()
        model.network.load_state_dict(dict(self.network.named_buffers()), strict=False)
        return model

    def continued(self, **overrides: Any) -> Self:
        """Return a model whose `fit` starts from this model's weights and preprocessor.

        Args:
            **overrides: Keywords of the constructor. The default is 100 steps at a learning rate of at most 1e-4,
                which keeps the embeddings close to this model's.
        """
        self._require_trained()
        self.settings.reject_frozen_fields(overrides)
        max_steps, lr = None if "epochs" in overrides else 100, min(self.settings.lr, 1e-4)
        defaults = {"lr": lr, "patience": None, "epochs": None, "max_steps": max_steps}
        defaults |= self.settings.get_job_defaults()
        model = copy.copy(self)
        objects = {k: v for k, v in model.get_params().items() if _is_custom(k, v)}
        model._configure(self.settings.as_dict() | defaults | objects | overrides)
        model.initial_weights, model.preset_name = self._copy_weights(), None
        model._reset()
        return model

    def _reset(self) -> None:
        """Return to the state before `fit`. A model from `continued` keeps its initial weights and preprocessor."""
        self.is_trained, self.history, self.profiler = False, History(), Profiler()
        if self.initial_weights:
            self._initialize_network(self.initial_weights)
        else:
            self.network, self.preprocessor, self.origin = None, Preprocessor(), None

    def _initialize_network(self, weights: dict[str, Tensor] | None = None) -> None:
        with fork_rng(CPU):
            seed_generators(self.settings.seed, CPU)
            self.network = self._build_network()
        accept_compiled_weights(self.network)
        if weights is not None:
            try:
                self.network.load_state_dict(weights)
            except RuntimeError as error:
                raise InputError(
                    "the trained weights do not fit these settings. Keep the model's encoder, layers and widths."
                ) from error

    def _copy_weights(self) -> dict[str, Tensor]:
        weights = self.network.state_dict().items()
        return {get_plain_name(name): tensor.to(CPU, copy=True) for name, tensor in weights}

    def _require_trained(self) -> None:
        if not self.is_trained:
            raise InputError("the model is not trained. Call fit first.")


def _is_custom(name: str, value: Any) -> bool:
    """Return whether the keyword `name` has an encoder module or a DGL sampler as its `value`."""
    if name == "sampler":
        return not isinstance(value, type) and (hasattr(value, "sample_blocks") or hasattr(value, "sample"))
    return name == "encoder" and isinstance(value, nn.Module)


def forward_settings[F: Callable[..., None]](settings_class: type[Settings]) -> Callable[[F], F]:
    """Implement a model's constructor, whose signature lists the settings for editors and `help()`.

    It forwards only the keywords that the caller passed. Its docstring comes from `settings_class`.
    """

    def decorate(signature: F) -> F:
        @wraps(signature)
        def initialize(self: Estimator[Any], **settings: Any) -> None:
            Estimator.__init__(self, **settings)

        lines = (
            f"    {field.name}: {field.metadata['help']}" for field in settings_class.get_public_fields()
        )
        initialize.__doc__ = "\n".join(["Create an untrained model.", "", "Args:", *lines])
        return cast(F, initialize)

    return decorate
