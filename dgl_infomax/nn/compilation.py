"""Exchanging weights between plain modules and those from `torch.compile`, whose names have an extra part."""

from typing import Any

from torch import nn


def get_plain_name(name: str) -> str:
    """Return the name that the parameter or buffer `name` has without `torch.compile`."""
    return name.replace("_orig_mod.", "")


def accept_compiled_weights(module: nn.Module) -> None:
    """Make `module.load_state_dict` ignore which submodules are compiled, in `module` and in the weights."""
    module.register_load_state_dict_pre_hook(_rename_weights)


def _rename_weights(module: nn.Module, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    names = {get_plain_name(name): name for name in module.state_dict(prefix=prefix)}
    for name in [name for name in weights if get_plain_name(name) in names]:
        weights[names[get_plain_name(name)]] = weights.pop(name)
