"""Let the tests and the speed comparison run PyG 2.8.1 on Python 3.15 and torch 2.16.

Neither change affects PyG's eager execution. The package never imports this module.
"""

import typing

import torch


def restore_jit_script() -> None:
    """Restore two interfaces that PyG uses, if they are missing. Call this before importing PyG."""
    # PyG scripts two dataclasses at import. For a class, `torch.jit.script` returned the class itself.
    vars(torch.jit).setdefault("script", lambda scripted: scripted)
    # PyG inspects its layers' signatures without passing `type_params`, which Python 3.15 requires.
    eval_type = vars(typing)["_eval_type"]
    eval_type.__defaults__ = eval_type.__defaults__ or ((),)
