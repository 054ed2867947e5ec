"""Each node's degree per edge type, for graphs in which the endpoints' types do not determine the edge type."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from dgl_infomax.data.adjacency import Adjacency
from dgl_infomax.data.schema import Relation, Schema
from dgl_infomax.preprocessing.names import normalize_name
from dgl_infomax.propagation.chunk_stream import ChunkStream
from dgl_infomax.utils.csr import select_rows

MAX_WIDTH = 32
_RMS_NORM = 0.3  # of the rows; the rest of an embedding has norm 1


def match_relations(schema: Schema, fitted: Sequence[Relation]) -> Tensor:
    """Return the (R,) index in `fitted` of each relation of `schema`, or len(fitted) for a new one.

    An exact match takes precedence over one that ignores the letter case of the name.
    """
    exact = {relation: index for index, relation in enumerate(fitted)}
    normalized = {(normalize_name(name), *types): index for (name, *types), index in exact.items()}
    indices = [
        exact.get(each, normalized.get((normalize_name(each.name), *each[1:]), len(fitted)))
        for each in schema.relations
    ]
    return torch.tensor(indices, dtype=torch.int64)


class EdgeTypeDegreeEncoder(nn.Module):
    """Computes log(1 + degree), centered on the training graph, for the `max_width` most frequent edge types."""

    mean: Tensor  # (width,)
    scale: Tensor

    def __init__(self, schema: Schema, edge_counts: list[int], max_width: int) -> None:
        super().__init__()
        largest = torch.tensor(edge_counts).argsort(descending=True, stable=True)[: min(max_width, MAX_WIDTH)]
        self.relations = [schema.relations[index] for index in largest if edge_counts[index]]
        self.register_buffer("mean", torch.zeros(len(self.relations)))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, adjacency: Adjacency) -> None:
        sums = [torch.stack([x.sum(0), x.square().sum(0)]) for x in self._iter_log_degrees(adjacency)]
        mean, mean_square = torch.stack(sums).double().sum(0) / adjacency.num_nodes
        self.mean.copy_(mean)
        self.scale.fill_(_RMS_NORM / max(float((mean_square - mean.square()).sum()), 0.01) ** 0.5)

    def forward(self, adjacency: Adjacency) -> ChunkStream:
        """Return the (N, width) encoding of `adjacency`, which is zero for a graph without edge types."""
        mean, scale = self.mean.cpu(), float(self.scale) * (not adjacency.graph.graph_schema.is_homogeneous)
        return ChunkStream.from_chunks(
            ((x - mean) * scale for x in self._iter_log_degrees(adjacency)), adjacency.num_nodes
        )

    def _iter_log_degrees(self, adjacency: Adjacency) -> Iterator[Tensor]:
        graph, width = adjacency.graph, len(self.relations)
        columns = match_relations(graph.graph_schema, self.relations)
        for chunk in adjacency.split_nodes():
            indptr, entries = select_rows(graph.indptr, chunk)
            degrees = torch.zeros(len(indptr) - 1, width + 1)  # the last column collects the other edge types
            if len(columns):
                indices = torch.repeat_interleave(indptr.diff()), columns[graph.get_relation_indices(entries)]
                degrees.index_put_(indices, torch.ones(()), accumulate=True)
            yield degrees[:, :width].log1p()
