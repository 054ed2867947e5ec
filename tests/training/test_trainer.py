import os
import signal

import pytest
import torch
from graphs import assert_near, features, messy_graph

import dgl_infomax as di
from dgl_infomax.config import METHODS
from dgl_infomax.models.registry import get_method_class
from dgl_infomax.training import trainer
from dgl_infomax.training.adam import Adam
from dgl_infomax.utils.profiler import Profiler

QUICK = {"dim": 16, "progress": False, "device": "cpu"}


def test_adam_equals_torchs(device):
    ours, reference = (features().to(device).requires_grad_() for _ in range(2))
    for parameter, optimizer in (
        (ours, Adam([ours], 0.1, 0.01)),
        (reference, torch.optim.Adam([reference], 0.1, weight_decay=0.01)),
    ):
        for _ in range(5):
            parameter.grad = None
            parameter.sin().sum().backward()
            optimizer.step()
    assert_near(ours, reference)


@pytest.mark.parametrize(
    ("limits", "steps"), [({"epochs": 2}, 8), ({"epochs": 2, "max_steps": 5}, 5), ({"epochs": 0}, 0)]
)
def test_training_ends_at_the_first_limit(limits, steps):
    assert len(di.DGI(**QUICK, batch_size=16, **limits).fit(messy_graph(), features()).losses) == steps


def test_early_stopping_restores_the_weights_of_the_lowest_loss():
    graph, x = messy_graph(), features()
    stopped = di.DGI(**QUICK, patience=3, lr=0.05).fit(graph, x)
    best = stopped.losses.index(min(stopped.losses))
    assert len(stopped.losses) == best + 4
    assert stopped.digest == di.DGI(**QUICK, patience=None, lr=0.05, max_steps=best).fit(graph, x).digest


@pytest.mark.parametrize(
    ("number", "exception"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"batch_size": 16}) for name in METHODS),
        ("dgi", {"batch_size": 16, "sampler": "labor"}),
        ("dgi", {"batch_size": 16, "sampler": "torch"}),
        ("sugrl", {"batch_size": 16, "sampler": "torch"}),
        ("dgi", {"patience": 4, "lr": 0.05}),
    ],
)
def test_an_interrupted_run_resumes_to_the_same_bits(
    name, settings, number, exception, tmp_path, monkeypatch
):
    def fit(**options):
        return get_method_class(name)(**QUICK, **settings, max_steps=40).fit(
            messy_graph(), features(), **options
        )

    uninterrupted, step, handler = fit(), Adam.step, signal.getsignal(number)

    def interrupted_step(optimizer):
        step(optimizer)
        if optimizer.state[0][2] == 6:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(Adam, "step", interrupted_step)
    with pytest.raises(exception):
        fit(checkpoint=tmp_path / "state.pt")
    assert signal.getsignal(number) is handler
    resumed, finished = (fit(checkpoint=tmp_path / "state.pt") for _ in range(2))
    assert resumed.history.resumed_from_step == 6
    assert resumed.losses == uninterrupted.losses
    assert resumed.digest == finished.digest == uninterrupted.digest


def test_checkpoint_rejects_other_data_or_settings(tmp_path):
    graph, path = messy_graph(), tmp_path / "state.pt"
    di.DGI(**QUICK, max_steps=2).fit(graph, features(), checkpoint=path)
    with pytest.raises(di.InputError, match=r"lr was 0\.001 and is now 0\.01"):
        di.DGI(**QUICK, max_steps=2, lr=0.01).fit(graph, features(), checkpoint=path)
    with pytest.raises(di.InputError, match="data changed"):
        di.DGI(**QUICK, max_steps=2).fit(graph, features(seed=1), checkpoint=path)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((method, {}) for method in (di.DGI, di.SUGRL, di.GGD, di.Infomax)),
        (di.DGI, {"batch_size": 16, "sampler": "torch", "encoder": "sage", "layers": 2, "weighted": True}),
        (di.SUGRL, {"batch_size": 16, "sampler": "torch"}),
    ],
)
def test_cuda_graph_steps_equal_eager_steps(method, settings, device, monkeypatch):
    """On a GPU a step is replayed, unless each phase is being timed."""
    monkeypatch.setattr(method, "_learning_rate", lambda self, step, steps: 1e-3 * (1 + step % 3))
    monkeypatch.setattr(trainer, "_GPU_READBACK_INTERVAL", 3)
    options = QUICK | settings | {"device": device, "max_steps": 14, "precision": "fp32"}
    replayed, eager = method(**options), method(**options)
    eager.profiler = Profiler(eager.device, synchronize=True)
    losses = [torch.tensor(model.fit(messy_graph(), features()).losses) for model in (replayed, eager)]
    assert_near(*losses, 1e-4)
    assert len(replayed.history.step_seconds) == len(losses[0]) == 14
    assert ("replay" in replayed.profiler.phases) == (device == "cuda")
