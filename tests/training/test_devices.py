"""A tensor left on the wrong device fails here without a GPU: the meta device stands in for the GPU.

It holds no values, so a step that waits for the device, which a CUDA graph cannot capture, fails too.
"""

import pytest
import torch
from graphs import ENCODERS, features, messy_graph
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dgl_infomax.config import METHODS
from dgl_infomax.models.registry import get_method_class
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.propagation.propagator import _CHUNK_SIZES, Propagator

META = torch.device("meta")
aten = torch.ops.aten
# As on a GPU, these take indices or values from the host.
MAY_MIX = {aten.copy_, aten.index, aten.index_put_}


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        devices = {t.device for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.ndim}
        host_indexed_by_device = (
            function.overloadpacket is not aten.copy_ and len(devices) > 1 and args[0].is_cpu
        )
        assert len(devices) < 2 or (function.overloadpacket in MAY_MIX and not host_indexed_by_device), (
            function
        )
        return function(*args, **kwargs or {})


def test_the_check_catches_a_tensor_on_another_device():
    with OneDevice(), pytest.raises(AssertionError):
        torch.ones(3, device=META).index_select(0, torch.tensor([0]))


@pytest.mark.parametrize(("batch_size", "sampler"), [("full", "auto"), (16, "uniform"), (16, "torch")])
@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in METHODS), *(("dgi", {**each, "layers": 2}) for each in ENCODERS)],
)
def test_a_step_and_inference_keep_to_one_device(name, settings, batch_size, sampler, monkeypatch):
    settings = settings if name == "infomax" else settings | {"sampler": sampler}
    graph, x = messy_graph(), features()
    model = get_method_class(name)(
        **settings, dim=16, max_steps=0, batch_size=batch_size, device="cpu", progress=False
    )
    inputs = model.build_inputs(graph, x)
    table, network = model.prepare(inputs).features.to(META), model.fit(inputs).network.to(META)
    monkeypatch.setitem(_CHUNK_SIZES, "meta", (16, 128))
    propagator = Propagator(inputs.adjacency, META)
    monkeypatch.setattr(propagator, "materialize", lambda result: torch.cat(list(result)))
    with OneDevice():
        loader = model._build_loader(inputs, FeatureView(table, torch.float32, META))
        network(loader.load(0, [part.to(META) for part in loader.prepare(0)])).backward()
        assert all(parameter.grad.is_meta for parameter in network.parameters())
        for nodes, count in ((None, 60), (torch.tensor([5, 2]), 2)):
            with torch.no_grad():
                assert torch.cat(list(model._infer(propagator, table, nodes))).shape == (count, 16)
