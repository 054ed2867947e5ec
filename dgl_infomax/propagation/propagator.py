"""Layer-wise passes over all in-edges of a graph, in chunks of nodes that are sharded among the ranks."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from dgl_infomax.data.adjacency import Adjacency, Nodes
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.ops.blocks import Block
from dgl_infomax.ops.concatenated import ConcatenatedMatrix
from dgl_infomax.ops.rows import FeatureView, RowFunction, SharedCache, Table
from dgl_infomax.propagation.chunk_stream import ChunkStream, Task
from dgl_infomax.propagation.out_of_core import OutOfCorePass
from dgl_infomax.propagation.resident import ResidentBackend, can_be_resident
from dgl_infomax.utils import distributed
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.device import CPU, fits_on_device
from dgl_infomax.utils.progress import create_progress_bar

type Layer = Callable[[Block, FeatureView], Tensor]  # from the block's sources to its destinations

# The rows and edges of a chunk. It should stay in a CPU's cache, and saturate a GPU.
_CHUNK_SIZES = {"cpu": (2**12, 2**20), "cuda": (2**17, 2**24)}
_DENSE_MIN_DEGREE, _DENSE_MAX_NODES = 192, 2**19
# Tables are float16 from this many edges, or from this many nodes, at which they outgrow a CPU's cache.
_FLOAT16_MIN_EDGES, _FLOAT16_MIN_NODES = 2**24, 2**17
_FLOAT16_MAX_DEGREE = 2**18  # beyond it, float16 cannot hold 1 / degree to 1%
_FLOAT16_MAX = torch.finfo(torch.float16).max


class Backend(Protocol):
    """A source of blocks. An `Adjacency` is the out-of-core backend: it rebuilds them from the stored graph."""

    def iter_blocks(
        self, chunks: list[Nodes], sources: Tensor | None, device: torch.device
    ) -> Iterator[Block]: ...


def get_storage_dtype(graph: CSCGraph) -> torch.dtype:
    """Return the dtype of tables under `Propagator.with_float16_storage`. It depends only on `graph`."""
    is_large = graph.num_edges >= _FLOAT16_MIN_EDGES or graph.num_nodes >= _FLOAT16_MIN_NODES
    return torch.float16 if is_large and graph.indptr.diff().max() < _FLOAT16_MAX_DEGREE else torch.float32


class Propagator:
    """Applies layers and row-wise functions to all nodes of one graph. Results are lazy `ChunkStream`s."""

    def __init__(
        self, adjacency: Adjacency, device: torch.device, scratch: Path | None = None, progress: bool = False
    ) -> None:
        self.device, self.progress = device, progress
        self.scratch = scratch or Path(tempfile.gettempdir())
        self._stores_float16 = False
        self._set_adjacency(adjacency)

    def _set_adjacency(self, adjacency: Adjacency) -> None:
        self.adjacency = adjacency
        # Clones share these caches, which must not refer to `self`: a cycle would delay freeing the matrix.
        self._get_chunks = cache(partial(_split_nodes, adjacency, None, self.device))
        self._get_backend = cache(partial(_build_backend, adjacency, self.device, self.scratch))

    def with_adjacency(self, adjacency: Adjacency) -> "Propagator":
        """Return a propagator with the same options over `adjacency`."""
        clone = copy.copy(self)
        if adjacency is not self.adjacency:
            clone._set_adjacency(adjacency)
        return clone

    def with_float16_storage(self) -> "Propagator":
        """Return a propagator that stores a large graph's tables in float16, which halves what a hop reads.

        That suits values of magnitude about 1. Read such a table through `view`, which upcasts it.
        """
        clone = copy.copy(self)
        clone._stores_float16 = get_storage_dtype(self.adjacency.graph) == torch.float16
        return clone

    def materialize(
        self, stream: ChunkStream, buffer: Tensor | None = None, *, is_long_lived: bool = False
    ) -> Tensor:
        """Compute `stream` into a table that later passes can read.

        It may overwrite `buffer`, of which each chunk of `stream` must read only its own rows.
        A table that `is_long_lived` coexists with later passes' tables, so it goes to a scratch file at half the size.
        """
        if self._stores_float16:
            clamped = stream.map(lambda chunk, _: chunk.clamp(-_FLOAT16_MAX, _FLOAT16_MAX))
            stream = replace(clamped, dtype=torch.float16)
        return stream.to_table(self.device, self.scratch, buffer, is_long_lived)

    def concatenate(self, tables: list[Tensor]) -> ConcatenatedMatrix:
        """Return the concatenation of `tables` along columns. They leave a GPU unless they fit it together."""
        matrix = ConcatenatedMatrix(tuple(tables))
        if self.device.type == "cpu" or distributed.all_gather(fits_on_device(matrix.nbytes, self.device))[0]:
            return matrix
        streams = (
            ChunkStream.from_chunks(table.split(_CHUNK_SIZES["cuda"][0]), len(table)) for table in tables
        )
        return ConcatenatedMatrix(tuple(stream.to_table(CPU, self.scratch) for stream in streams))

    def view(
        self, table: Table, index: Tensor | None = None, dtype: torch.dtype = torch.float32
    ) -> FeatureView:
        """Return a view of `table[index]` whose derived results are computed in chunks and materialized."""
        index = None if index is None else index.to(table.device)
        shared = SharedCache(lambda function, x: self.materialize(self.map_rows(function, x)))
        return FeatureView(table, dtype, self.device, index, shared=shared)

    def map_rows(self, function: RowFunction, x: FeatureView) -> ChunkStream:
        """Apply the row-wise `function` to each chunk of `x`."""
        unshared = FeatureView(x.table, x.dtype, x.device, x.index)
        return self.map_nodes(lambda nodes: function(unshared.take(nodes)), self.split_rows(len(x)))

    def split_rows(self, row_count: int) -> list[Nodes]:
        return [*iter_slices(row_count, _CHUNK_SIZES[self.device.type][0])]

    def map_nodes(self, function: Callable[[Nodes], Tensor], chunks: list[Nodes]) -> ChunkStream:
        """Return the rows that the thread-safe `function` computes for each of `chunks`."""
        return self._distribute(chunks, lambda shard: (partial(function, nodes) for nodes in shard))

    def apply_layers(
        self,
        layers: Sequence[Layer],
        table: Table,
        nodes: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> ChunkStream:
        """Return the float32 output of the last of `layers` for the row indices `nodes`, or for all nodes.

        The layers compute in `dtype`, and only within the receptive field of `nodes`.
        """
        fields = self.adjacency.find_receptive_fields(nodes, len(layers))
        x = self.view(table, fields[0], dtype)
        for depth, layer in enumerate(layers[:-1]):
            x = self.view(
                self.materialize(self._apply_layer(layer, x, *fields[depth : depth + 2])), None, dtype
            )
        output = self._apply_layer(layers[-1], x, fields[-2], nodes)
        return output.map(lambda chunk, _: chunk.float())

    def _apply_layer(
        self, layer: Layer, x: FeatureView, sources: Tensor | None, destinations: Tensor | None
    ) -> ChunkStream:
        backend: Backend = self._get_backend() if destinations is None else self.adjacency

        def iter_computations(shard: list[Nodes]) -> Iterator[Callable[[], Tensor]]:
            out_of_core_pass = OutOfCorePass(partial(backend.iter_blocks, shard, sources), self.scratch)
            return out_of_core_pass.iter_computations(lambda block: layer(block, x), self.device)

        chunks = (
            self._get_chunks()
            if destinations is None
            else _split_nodes(self.adjacency, destinations, self.device)
        )
        stream = self._distribute(chunks, iter_computations)
        # A dense graph's chunks are so large that a thread for each would only multiply their memory.
        return replace(stream, concurrent_count=0) if _is_dense(self.adjacency) else stream

    def _distribute(
        self, chunks: list[Nodes], iter_computations: Callable[[list[Nodes]], Iterator[Callable[[], Tensor]]]
    ) -> ChunkStream:
        """Return the results of the computations of `chunks`. Each rank runs a shard, and receives all rows."""
        lengths = [chunk.stop - chunk.start if isinstance(chunk, slice) else len(chunk) for chunk in chunks]
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        starts, offsets = range(0, len(chunks), world_size), [0, *accumulate(lengths)]

        def iter_tasks() -> Iterator[Task]:
            # A rank without a chunk in the last round repeats one, since a layer may need every rank.
            computations = iter_computations([chunks[min(start + rank, len(chunks) - 1)] for start in starts])
            options: dict[str, Any] = {
                "desc": "embedding",
                "unit": "node",
                "unit_scale": True,
                "delay": 1,
                "leave": False,
            }
            with create_progress_bar(enabled=self.progress and not rank, total=offsets[-1], **options) as bar:
                for start, compute in zip(starts, computations, strict=True):
                    task = Task(slice(*offsets[start : start + 2]), compute)
                    round_lengths = lengths[start : start + world_size]
                    bar.update(sum(round_lengths))
                    if world_size == 1:
                        yield task
                    else:
                        results = distributed.exchange_rows(task.run(), round_lengths)
                        yield from map(Task.from_chunk, offsets[start : start + len(round_lengths)], results)

        is_concurrent = world_size == 1 and self.device.type == "cpu"
        return ChunkStream(iter_tasks(), offsets[-1], concurrent_count=len(chunks) * is_concurrent)


def _build_backend(adjacency: Adjacency, device: torch.device, scratch_directory: Path) -> Backend:
    if can_be_resident(adjacency, device):
        chunks = adjacency.split_nodes(None, *_CHUNK_SIZES[device.type])
        return ResidentBackend(adjacency, chunks, device, scratch_directory)
    return adjacency


def _is_dense(adjacency: Adjacency) -> bool:
    node_count = adjacency.num_nodes
    return adjacency.graph.num_edges > _DENSE_MIN_DEGREE * node_count and node_count < _DENSE_MAX_NODES


def _split_nodes(adjacency: Adjacency, nodes: Tensor | None, device: torch.device) -> list[Nodes]:
    max_rows, max_edges = _CHUNK_SIZES[device.type]
    if _is_dense(adjacency):
        # A chunk that reads each source row many times is multiplied in tiles that fit the cache.
        max_edges = max(max_edges, 28 * adjacency.num_nodes)
        max_rows = max(max_rows, max_edges // 64)
    return adjacency.split_nodes(nodes, max_rows, max_edges)
