"""One training step, run eagerly or replayed as a CUDA graph."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_infomax.loader.base import Loader
from dgl_infomax.training.adam import Adam
from dgl_infomax.utils import distributed
from dgl_infomax.utils.profiler import Profiler

_MAX_CUDA_GRAPHS = 4


class TrainStep:
    """A call loads the batch, runs both passes and the optimizer, and returns the loss on the device."""

    def __init__(self, network: nn.Module, loader: Loader, optimizer: Adam, profiler: Profiler) -> None:
        self.network, self.loader, self.optimizer, self.profiler = network, loader, optimizer, profiler

    def __call__(self, step: int, tensors: list[Tensor]) -> Tensor:
        self.network.zero_grad()
        with self.profiler.phase("transfer"):
            batch = self.loader.load(step, tensors)
        with self.profiler.phase("forward"):
            loss = self.network(batch)
        with self.profiler.phase("backward"):
            loss.backward()
        with self.profiler.phase("update"):
            self.optimizer.step()
        return loss.detach()


class _CapturedStep(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class CUDAGraphTrainStep(TrainStep):
    """On a GPU, launching a step's kernels takes longer than running them, so recurring shapes are captured.

    A replay reads the generator's current seed, so it samples what an eager step would.
    """

    def __init__(self, network: nn.Module, loader: Loader, optimizer: Adam, profiler: Profiler) -> None:
        super().__init__(network, loader, optimizer, profiler)
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()
        self.captures: dict[tuple[torch.Size, ...], _CapturedStep] = {}
        self.seen_shapes: set[tuple[torch.Size, ...]] = set()

    def __call__(self, step: int, tensors: list[Tensor]) -> Tensor:
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self.captures:
            if shapes not in self.seen_shapes or len(self.captures) == _MAX_CUDA_GRAPHS:
                self.seen_shapes.add(shapes)
                return self._run_eagerly(step, tensors)
            graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                self.captures[shapes] = _CapturedStep(graph, inputs, super().__call__(step, inputs))
        graph, inputs, loss = self.captures[shapes]
        with self.profiler.phase("replay"):
            for buffer, tensor in zip(inputs, tensors, strict=True):
                buffer.copy_(tensor)
            graph.replay()
            return loss.clone()

    def _run_eagerly(self, step: int, tensors: list[Tensor]) -> Tensor:
        """Run on the capture stream, since libraries initialize per stream, and that cannot be captured."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            loss = super().__call__(step, tensors)
        torch.cuda.current_stream().wait_stream(self.stream)
        return loss.clone()


def build_train_step(
    network: nn.Module, loader: Loader, optimizer: Adam, device: torch.device, profiler: Profiler
) -> TrainStep:
    """`network.supports_cuda_graph` declares that it never synchronizes with the host, and uses every parameter."""
    is_static = getattr(network, "supports_cuda_graph", False)
    if distributed.get_world_size() > 1:
        parallel = nn.parallel.DistributedDataParallel(network, find_unused_parameters=not is_static)
        parallel.broadcast_buffers = False  # its keyword differs between versions of torch
        return TrainStep(parallel, loader, optimizer, profiler)
    can_capture = device.type == "cuda" and is_static and not profiler.synchronize
    if can_capture and (static_loader := loader.with_static_shapes()):
        return CUDAGraphTrainStep(network, static_loader, optimizer, profiler)
    return TrainStep(network, loader, optimizer, profiler)
