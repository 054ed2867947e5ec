"""The training loop."""

import logging
import math
import signal
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor, nn

from dgl_infomax.config import Settings
from dgl_infomax.errors import InputError, Option
from dgl_infomax.loader.base import Loader, derive_seed
from dgl_infomax.loader.prefetch import get_worker_count, prefetch_steps
from dgl_infomax.training.adam import Adam
from dgl_infomax.training.checkpoint import Checkpoint, defer_signals
from dgl_infomax.training.isolation import fork_rng, seed_generators
from dgl_infomax.training.train_step import build_train_step
from dgl_infomax.utils import distributed
from dgl_infomax.utils.memory import retain_freed_memory
from dgl_infomax.utils.profiler import Profiler
from dgl_infomax.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

# Reading a loss waits for the GPU, so losses are read in groups of this many steps.
_GPU_READBACK_INTERVAL = 32


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # one per step
    # Of the steps since the last resume. Steps whose losses were read together get their mean.
    step_seconds: list[float] = field(default_factory=list)
    resumed_from_step: int | None = None


@dataclass
class _EarlyStopping:
    loss: float = math.inf  # the lowest mean loss of an epoch
    weights: dict[str, Tensor] = field(default_factory=dict)  # that had this loss
    epochs_since: int = 0


@dataclass(frozen=True)
class Hooks:
    """Callbacks of the loop. `step` counts from 0, and `steps` is the total."""

    learning_rate: Callable[[int, int], float]  # of (step, steps)
    after_update: Callable[[int, int], None]  # of (step, steps); its changes are saved in the checkpoint
    should_stop: Callable[[History, int], bool] | None = None  # of (history, steps), after each step


def count_steps(settings: Settings, steps_per_epoch: int) -> int:
    by_epochs = None if settings.epochs is None else settings.epochs * steps_per_epoch
    return min((n for n in (by_epochs, settings.max_steps) if n is not None), default=settings.default_steps)


class Trainer:
    """Minimizes `network(batch)` over the batches of `loader`, and owns the optimizer and the loop's state.

    Each step is seeded from (seed, rank, step), so a checkpoint needs no generator state.
    """

    def __init__(
        self,
        network: nn.Module,
        loader: Loader,
        settings: Settings,
        device: torch.device,
        profiler: Profiler,
        hooks: Hooks,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.network, self.loader, self.settings, self.device = network, loader, settings, device
        self.profiler, self.hooks, self.checkpoint = profiler, hooks, checkpoint
        self.optimizer = Adam(network.parameters(), settings.lr, settings.weight_decay)
        self.total_steps = count_steps(settings, loader.steps_per_epoch)
        self.history, self.best = History(), _EarlyStopping()

    def run(self) -> History:
        """Train to the end, from the checkpoint if there is one. The network is left with the best weights."""
        self._load_checkpoint()
        if self.best.epochs_since != self.settings.patience:
            with (
                defer_signals(self.checkpoint is not None) as signals,
                fork_rng(self.device),
                torch.cuda.device(self.device if self.device.type == "cuda" else -1),
                torch.enable_grad(),
                retain_freed_memory(),
            ):
                self._run_steps(range(len(self.history.losses), self.total_steps), signals)
        if self.best.epochs_since:
            self.network.load_state_dict(self.best.weights)
        self.network.zero_grad()
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            raise InputError(f"the weights are not finite. Lower {Option('lr')} (now {self.settings.lr:g}).")
        return self.history

    def _run_steps(self, steps: range, signals: list[int]) -> None:
        settings, device, hooks = self.settings, self.device, self.hooks
        train_step = build_train_step(
            self.network.train(), self.loader, self.optimizer, device, self.profiler
        )
        interval = _GPU_READBACK_INTERVAL if device.type == "cuda" and not hooks.should_stop else 1
        rank, is_single_rank = distributed.get_rank(), distributed.get_world_size() == 1
        inputs = prefetch_steps(train_step.loader, steps, device, get_worker_count(device), self.profiler)
        progress_bar = create_progress_bar(
            enabled=settings.progress and not rank,
            desc="training",
            unit="step",
            initial=steps.start,
            total=steps.stop,
        )
        with closing(inputs), progress_bar:
            tensors, pending_losses, start_time = next(inputs, []), [], time.perf_counter()
            for step in steps:
                is_last = step + 1 == steps.stop
                ends_epoch = settings.patience and (is_last or (step + 1) % self.loader.steps_per_epoch == 0)
                # A step's loss belongs to the parameters before its update.
                parameters = self._copy_parameters() if ends_epoch else None
                seed_generators(derive_seed(settings.seed, rank, step), device)
                self.optimizer.set_lr(hooks.learning_rate(step, steps.stop))
                pending_losses.append(train_step(step, tensors))
                tensors = next(inputs, [])  # overlaps the step on a GPU
                # All ranks must read at the same steps, and a signal may reach only one of them.
                reads = (
                    is_last or ends_epoch or len(pending_losses) == interval or (signals and is_single_rank)
                )
                interrupted = reads and self._read_losses(pending_losses, bool(signals))
                if parameters is not None:
                    self._update_best(parameters)
                with torch.no_grad():
                    hooks.after_update(step, steps.stop)
                if not reads:
                    continue
                count = len(pending_losses)
                self.history.step_seconds += [(time.perf_counter() - start_time) / count] * count
                progress_bar.set_postfix_str(f"loss {self.history.losses[-1]:.4f}", refresh=False)
                progress_bar.update(count)
                total = step + 1 if self.best.epochs_since == settings.patience else steps.stop
                finished = interrupted or step + 1 == total
                if hooks.should_stop:
                    finished |= any(distributed.all_gather(hooks.should_stop(self.history, total)))
                if self.checkpoint and (finished or self.checkpoint.is_due):
                    self._save_checkpoint(self.checkpoint)
                if interrupted:
                    signals.append(signal.SIGTERM)  # for the ranks that received no signal
                    log.warning("stopped after step %d; the checkpoint is saved", step + 1)
                if finished:
                    break
                pending_losses, start_time = [], time.perf_counter()

    def _read_losses(self, losses: list[Tensor], interrupted: bool) -> bool:
        """Append the mean of `losses` over the ranks to the history. Return whether any rank was `interrupted`."""
        values = torch.stack([*losses, losses[0].new_full((), interrupted)])
        *means, interrupted_fraction = distributed.all_reduce_mean(values).tolist()
        for loss in means:
            if not math.isfinite(loss):
                raise InputError(
                    f"the loss is not finite at step {len(self.history.losses) + 1}. Lower {Option('lr')} "
                    f"(now {self.settings.lr:g}), or scale the features, for example with {Option('normalize', 'l2')}."
                )
            self.history.losses.append(loss)
        return interrupted_fraction > 0

    def _copy_parameters(self) -> dict[str, Tensor]:
        return {name: p.detach().clone() for name, p in self.network.named_parameters(remove_duplicate=False)}

    def _update_best(self, parameters: dict[str, Tensor]) -> None:
        """Compare the epoch that has just ended with the best one. Its last loss was computed with `parameters`."""
        self.best.epochs_since += 1
        if (loss := fmean(self.history.losses[-self.loader.steps_per_epoch :])) < self.best.loss:
            state = self.network.state_dict().items()
            weights = {
                name: parameters[name] if name in parameters else value.clone() for name, value in state
            }
            self.best = _EarlyStopping(loss, weights)

    def _load_checkpoint(self) -> None:
        if self.checkpoint and (state := self.checkpoint.read()):
            self.network.load_state_dict(state["weights"])
            self.optimizer.load_state(state["optimizer"])
            self.history = History(state["losses"], [], len(state["losses"]))
            self.best = _EarlyStopping(**state["best"])
            log.info("resuming from step %d", len(state["losses"]))

    def _save_checkpoint(self, checkpoint: Checkpoint) -> None:
        state = {"weights": self.network.state_dict(), "optimizer": self.optimizer.state}
        checkpoint.write(state | {"losses": self.history.losses, "best": vars(self.best)})
