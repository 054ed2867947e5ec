"""The resident backend: the graph's normalized matrices are built once, and every pass reads slices of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, methodcaller
from pathlib import Path

import torch
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency, Nodes
from dgl_infomax.ops.blocks import NORM_POWERS, Block
from dgl_infomax.ops.patterns import Pattern
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.propagation.chunk_stream import ChunkStream, Task, needs_scratch_file
from dgl_infomax.utils import distributed
from dgl_infomax.utils.device import fits_on_device


def can_be_resident(adjacency: Adjacency, device: torch.device) -> bool:
    """Return whether an int32 index and a float32 value for each edge and self loop fit `device`.

    Several ranks on CPUs each read only their shard of the edges, so they do not build the whole matrix.
    """
    if device.type != "cuda" and (distributed.get_world_size() > 1 or device.type != "cpu"):
        return False
    return all(
        distributed.all_gather(fits_on_device(8 * (adjacency.graph.num_edges + adjacency.num_nodes), device))
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _ResidentBlock(Block):
    get_values: Callable[[str], Tensor]

    def matrix(self, norm: str) -> SparseMatrix:
        # Without the sources' scales, computing the values is as fast as reading them.
        if not NORM_POWERS[norm][1]:
            return super().matrix(norm)
        return SparseMatrix(self.pattern, self.get_values(norm))


class ResidentBackend:
    """Holds A + I on `device`, with the values of each requested normalization that reads the sources' degrees.

    `chunks` are the node ranges in which it is built.
    """

    def __init__(
        self, adjacency: Adjacency, chunks: list[Nodes], device: torch.device, scratch_directory: Path
    ) -> None:
        self.chunks, self.scratch_directory = chunks, scratch_directory
        self.host_indptr, self.device = adjacency.graph.indptr, device
        self.entry_count = adjacency.graph.num_edges + adjacency.num_nodes
        self.scales = [scale.to(device) for scale in adjacency.scales]
        self.indptr = self.host_indptr.to(device) + torch.arange(len(self.host_indptr), device=device)
        on_device = adjacency.to(device)
        self.indices = self._store(on_device, attrgetter("pattern.indices"))
        is_weighted = adjacency.graph.weights is not None
        self.weights = self._store(on_device, attrgetter("weights")) if is_weighted else None
        self._values: dict[str, Tensor] = {}

    def iter_blocks(
        self, chunks: list[Nodes], sources: Tensor | None, device: torch.device
    ) -> Iterator[Block]:
        """As `Adjacency.iter_blocks`, for node ranges and all sources. The blocks are on the backend's device."""
        for nodes in chunks:
            assert isinstance(nodes, slice) and sources is None
            entries = self._get_entries(nodes)
            indptr = (self.indptr[nodes.start : nodes.stop + 1] - entries.start).int()
            yield _ResidentBlock(
                Pattern(indptr, self.indices[entries], len(self.scales[1])),
                None if self.weights is None else self.weights[entries],
                nodes,
                self.scales[0][nodes],
                self.scales[1],
                get_values=partial(self._get_values, entries),
            )

    def _get_entries(self, nodes: Nodes) -> slice:
        assert isinstance(nodes, slice)
        return slice(*(int(self.host_indptr[node]) + node for node in (nodes.start, nodes.stop)))

    def _get_values(self, entries: slice, norm: str) -> Tensor:
        if norm not in self._values:
            self._values[norm] = self._store(self, methodcaller("normalize_weights", norm))
        return self._values[norm][entries]

    def _store(self, source: "Adjacency | ResidentBackend", get_part: Callable[[Block], Tensor]) -> Tensor:
        """Concatenate the (entries,) parts of all blocks of `source`.

        The result is read sequentially, so a large one goes to a scratch file and leaves memory to the tables.
        """

        def compute_part(nodes: Nodes) -> Tensor:
            return get_part(next(source.iter_blocks([nodes], None, self.device)))[:, None]

        if self.device.type != "cpu":
            return torch.cat(list(map(compute_part, self.chunks)))[:, 0]
        tasks = [Task(self._get_entries(nodes), partial(compute_part, nodes)) for nodes in self.chunks]
        stream = ChunkStream(tasks, self.entry_count, concurrent_count=len(tasks))
        if needs_scratch_file(16 * self.entry_count):
            return stream.to_column_blocks(self.scratch_directory, 1)[0][:, 0]
        return stream.to_memory()[:, 0]
