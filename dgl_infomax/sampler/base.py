"""The interface between a neighbor sampler and its loader."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from dgl_infomax.ops.patterns import Pattern


class SampledHop(NamedTuple):
    """The sampled in-edges of n destination nodes, which are the first n of the hop's m source nodes."""

    pattern: Pattern  # (n, m), with the self loop first in each row
    weights: Tensor  # (entries,); each of k neighbors sampled from d counts d / k times, and padding is 0


class SamplerOutput(NamedTuple):
    """A sampled neighborhood."""

    nodes: Tensor  # (m,) int32 node indices of the outermost hop's sources; the seed nodes come first
    hops: list[SampledHop]  # the outermost hop first
    # Returns a random permutation of `range(count)`.
    permute: Callable[[int], Tensor] | None = None


class Sampler(ABC):
    """Sampling has a host stage, which workers can run ahead, and a device stage, which a CUDA graph can capture."""

    uses_workers = False  # whether `prepare` is slow enough to run in worker processes

    @abstractmethod
    def prepare(self, seeds: Tensor, random_seed: int) -> list[Tensor]:
        """Run the host stage for the (n,) distinct `seeds`. Return flat tensors, to be copied to the device."""

    @abstractmethod
    def sample(self, tensors: list[Tensor]) -> SamplerOutput:
        """Run the device stage on the `tensors` from `prepare`, without synchronizing with the host."""

    def with_static_shapes(self, seed_batches: list[Tensor]) -> "Sampler":
        """Return a sampler whose shapes recur for batches such as `seed_batches`."""
        return self
