"""Generated graphs with planted classes, in the shapes of the real large datasets.

Nodes are ranked by expected degree, and rank r belongs to community r mod K. Edges join ranks as in the
Chung-Lu model, mostly within a community. A class is a set of communities. A node's features are its
community's center, which lies in a small subspace, plus noise in every column. So an encoder gains by
learning which directions neighbors share. Ids are a random permutation of the ranks.
In a heterogeneous graph every type has the same communities, and only the main one has features and labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np
import torch

from dgl_infomax.data.dataset import Dataset, Metric
from dgl_infomax.data.external_sort import EdgeChunk, build_csc_graph
from dgl_infomax.data.graph import MAX_NODES, CSCGraph
from dgl_infomax.data.hetero import HeteroEdgeChunk
from dgl_infomax.data.splits import create_split
from dgl_infomax.datasets.ogb_node import MAG_RELATIONS, build_mag
from dgl_infomax.errors import InputError
from dgl_infomax.utils.chunks import iter_slices, map_in_threads, map_scratch_array
from dgl_infomax.utils.filesystem import require_space
from dgl_infomax.utils.mmap import create_array
from dgl_infomax.utils.read_errors import ReadContext
from dgl_infomax.utils.tensors import as_tensor

PREFIX = "synthetic:"
_CHUNK_SIZE = 2**20
_LABEL_NOISE = 0.1
_LABEL_DENSITY = 0.3
_MIN_NODES = 200


@dataclass(frozen=True)
class Shape:
    split: tuple[int, int, int]  # training, validation and test nodes
    edges: int  # undirected
    features: int
    classes: int
    communities: int
    hub: int  # the largest expected degree over the mean
    homophily: float  # the fraction of edges sampled within a community
    latent: int  # dimensions of the centers' subspace
    signal: float  # the centers' standard deviation along each dimension, relative to the noise's
    graphs: tuple[int, int, int] | None = None  # separate graphs in each part of the split
    metric: Metric = "accuracy"  # with any other, a node has several labels
    # In the shape of ogbn-mag, the above are the papers and their citations.
    other_nodes: dict[str, int] = field(default_factory=dict)  # by type
    other_edges: tuple[int, ...] = ()  # of each further relation in MAG_RELATIONS

    @property
    def nodes(self) -> int:
        return sum(self.split)


SHAPES = {
    "small": Shape((100, 300, 1_600), 10_000, 1024, 5, 5, 20, 0.8, 4, 1.4),
    "arxiv": Shape((90_941, 29_799, 48_603), 1_166_243, 128, 40, 50, 900, 0.7, 12, 0.5),
    "reddit": Shape((153_431, 23_831, 55_703), 57_307_946, 602, 41, 50, 45, 0.7, 8, 1.5),
    "products": Shape((196_615, 39_323, 2_213_091), 61_859_140, 100, 47, 60, 350, 0.75, 12, 0.15),
    "ppi": Shape((44_906, 6_514, 5_524), 818_716, 50, 121, 24, 25, 0.7, 6, 0.7, (20, 2, 2), "micro-f1"),
    "proteins": Shape((86_619, 21_236, 24_679), 39_561_252, 8, 112, 40, 13, 0.6, 6, 0.3, metric="roc-auc"),
    "mag": replace(
        Shape((629_571, 64_879, 41_939), 5_416_271, 128, 349, 349, 300, 0.3, 32, 0.6),
        other_nodes={"author": 1_134_649, "institution": 8_740, "field_of_study": 59_965},
        other_edges=(7_145_660, 1_043_998, 7_505_078),
    ),
}


def parse_shape(name: str) -> Shape:
    """Return the scaled shape for `name`, such as `synthetic:products@0.1`."""
    base, separator, suffix = name.removeprefix(PREFIX).partition("@")
    if base not in SHAPES:
        choices = ", ".join(PREFIX + key for key in SHAPES)
        raise InputError(f"there is no generated graph {name!r}. Choose one of {choices}.")
    shape = SHAPES[base]
    if not separator:
        return shape
    graph_count = sum(shape.graphs or (1,))
    min_scale = _MIN_NODES * graph_count / shape.nodes
    max_scale = MAX_NODES // sum(shape.other_nodes.values(), shape.nodes)
    try:
        scale = float(suffix)
    except ValueError:
        scale = 0
    if not min_scale <= scale <= max_scale:
        raise InputError(
            f"the scale in {name!r} must be a number from {1.05 * min_scale:.2g} to {max_scale:,}, as in @0.5."
        )
    train, valid, test = (round(size * scale) for size in shape.split)
    nodes = train + valid + test
    # A small graph cannot keep the mean degree, or all of the communities, and stay sparse within each.
    nodes_per_graph = nodes // graph_count
    edges = min(round(shape.edges * scale), nodes * nodes_per_graph // 64)
    max_communities = max(nodes_per_graph * nodes // (4 * edges), 1 if shape.graphs else shape.classes)
    communities = min(shape.communities, max_communities)
    other_nodes = {name: round(size * scale) for name, size in shape.other_nodes.items()}
    other_edges = tuple(
        min(round(count * scale), other_nodes.get(source, nodes) * other_nodes.get(target, nodes) // 16)
        for count, (_, source, target) in zip(shape.other_edges, MAG_RELATIONS[1:], strict=False)
    )
    shape = replace(shape, other_nodes=other_nodes, other_edges=other_edges)
    return replace(shape, split=(train, valid, test), edges=edges, communities=communities)


def generate_dataset(context: ReadContext) -> Dataset:
    """Generate the graph `context.name`, which alone determines the result, with its arrays in `context.directory`."""
    name, directory = context.name, context.directory
    shape = parse_shape(name)
    byte_count = 32 * shape.edges + 4 * shape.nodes * shape.features
    # A heterogeneous graph is built from a copy of its main type's, and has feature rows for all of its nodes.
    byte_count += bool(shape.other_edges) * byte_count + 48 * sum(shape.other_edges)
    byte_count += 4 * sum(shape.other_nodes.values()) * shape.features
    require_space(directory, byte_count, name, "Choose a smaller scale.")
    rng = np.random.default_rng(0)
    sizes = [shape.nodes]
    if shape.graphs:
        sizes = [(n + i) // k for n, k in zip(shape.split, shape.graphs, strict=True) for i in range(k)]
    starts = np.cumsum([0, *sizes])
    ids = [start + rng.permutation(size) for start, size in zip(starts, sizes, strict=False)]
    community = np.empty(shape.nodes, np.int64)
    for ids_by_rank in ids:
        community[ids_by_rank] = np.arange(len(ids_by_rank)) % shape.communities

    edge_counts = np.diff(np.rint(starts / shape.nodes * shape.edges).astype(np.int64))
    edges = chain.from_iterable(map(partial(_sample_edges, shape, rng), ids, edge_counts))
    csc = build_csc_graph(context.track_progress(edges, "edges"), shape.nodes, directory, directed=False)
    features = create_array(directory / "features.npy", (shape.nodes, shape.features), np.float32)
    degrees = csc.indptr.diff().numpy()
    for nodes, values in context.track_progress(_sample_features(shape, community, degrees, rng), "features"):
        features[nodes] = values
    rows = np.arange(shape.nodes) if shape.graphs else rng.permutation(shape.nodes)
    data = Dataset(
        name,
        csc,
        as_tensor(map_scratch_array(directory / "features.npy")),
        np.arange(shape.nodes),
        torch.from_numpy(_sample_labels(shape, community, rng)),
        create_split("generated", *map(np.sort, np.split(rows, np.cumsum(shape.split[:2])))),
        shape.metric,
        graph_ids=np.repeat(np.arange(len(sizes)), sizes) if shape.graphs else None,
    )
    if not shape.other_edges:
        return data
    typed_edges = context.track_progress(_iter_mag_edges(shape, rng, csc, ids[0]), "edges")
    return build_mag(context, data, shape.other_nodes, typed_edges)


def _iter_mag_edges(
    shape: Shape, rng: np.random.Generator, citations: CSCGraph, paper_ids: np.ndarray
) -> Iterator[HeteroEdgeChunk]:
    """Yield `citations`, and then sample the other relations of ogbn-mag. `paper_ids` are ordered by rank."""
    ids = {name: rng.permutation(size) for name, size in shape.other_nodes.items()} | {"paper": paper_ids}
    yield 0, citations.indices.numpy(), citations.get_targets(), None
    for index, count in enumerate(shape.other_edges, 1):
        _, source, target = MAG_RELATIONS[index]
        yield from ((index, *chunk) for chunk in _sample_edges(shape, rng, ids[source], count, ids[target]))


def _sample_edges(
    shape: Shape, rng: np.random.Generator, ids: np.ndarray, count: int, targets: np.ndarray | None = None
) -> Iterator[EdgeChunk]:
    """Sample exactly `count` distinct edges among `ids`, or from `ids` to the `targets` of another type.

    An edge belongs to the block of its higher rank, or of its source, so blocks cannot contain duplicates.
    """
    is_same_type, target_ids = targets is None, ids if targets is None else targets

    def get_rank(fraction: np.ndarray, size: int) -> np.ndarray:
        """Return the rank below which `fraction` of all endpoints lie. The cube gives a degree exponent of 2.5."""
        ranks = fraction * (size / shape.hub + size * (1 - 1 / shape.hub) * fraction * fraction)
        return ranks.astype(np.int64)

    def get_endpoint_fraction(area: np.ndarray) -> np.ndarray:
        """Invert the CDF `area`: within a type, both endpoints lie below a fraction s with probability s²."""
        return np.sqrt(area) if is_same_type else area

    def sample_block(block: tuple[int, np.random.Generator]) -> EdgeChunk:
        (i, rng), communities = block, shape.communities
        keys = np.empty(0, np.int64)
        sample_count = quotas[i]
        while len(keys) < quotas[i]:
            sample_count += sample_count // 8 + 64
            fraction = get_endpoint_fraction(rng.uniform(area[i], area[i + 1], sample_count))
            source_ranks = get_rank(fraction, len(ids)).clip(bounds[i], bounds[i + 1] - 1)
            target_fraction = (fraction if is_same_type else 1) * rng.random(sample_count)
            target_ranks = get_rank(target_fraction, len(target_ids))
            intra = slice(
                int(sample_count * shape.homophily)
            )  # these targets move to their source's community
            target_ranks[intra] += source_ranks[intra] % communities - target_ranks[intra] % communities
            is_valid = target_ranks < (source_ranks if is_same_type else len(target_ids))
            keys = np.sort(np.concatenate([keys, (source_ranks << 32 | target_ranks)[is_valid]]))
            keys = keys[np.diff(keys, prepend=-1) > 0]
        keys = np.delete(keys, rng.choice(len(keys), len(keys) - quotas[i], replace=False, shuffle=False))
        return ids[keys >> 32], target_ids[keys & MAX_NODES], None

    area = np.linspace(0, 1, count // _CHUNK_SIZE + 2)
    bounds = np.append(get_rank(get_endpoint_fraction(area[:-1]), len(ids)), len(ids))
    # The hubs have too few pairs for their quota of a dense graph's edges. Later blocks take the remainder.
    max_edge_counts = bounds * (bounds if is_same_type else len(target_ids)) // 16
    quotas = np.diff(np.minimum(np.rint(count * area).astype(np.int64), max_edge_counts))
    return map_in_threads(sample_block, enumerate(rng.spawn(len(quotas))))


def _sample_features(
    shape: Shape, community: np.ndarray, degrees: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Return chunks of node indices and their features.

    Two members of a community with similar `degrees` get opposite noise. Otherwise the hubs' noise would reach
    the whole `community` within two hops, and identify it better than its center does.
    """
    subspace = np.linalg.qr(rng.standard_normal((shape.features, shape.latent)))[0]
    centers = rng.standard_normal((shape.communities, shape.latent))
    centers -= centers.mean(0)
    centers *= shape.signal * np.sqrt(shape.latent) / np.linalg.norm(centers, axis=1, keepdims=True)
    centers = (centers @ subspace.T).astype(np.float32)
    order = np.lexsort((-degrees, community))

    def sample_block(block: tuple[slice, np.random.Generator]) -> tuple[np.ndarray, np.ndarray]:
        nodes = order[block[0]]
        rows = centers[community[nodes]]
        noise = block[1].standard_normal(rows[::2].shape, np.float32)
        rows[::2] += noise
        rows[1::2] -= noise[: len(rows) // 2]
        return nodes, rows

    blocks = list(iter_slices(shape.nodes, _CHUNK_SIZE // shape.features))
    return map_in_threads(sample_block, zip(blocks, rng.spawn(len(blocks)), strict=True))


def _sample_labels(shape: Shape, community: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the labels of each node's `community`, or with probability `_LABEL_NOISE` of a random one."""
    is_noisy = rng.random(shape.nodes) < _LABEL_NOISE
    community = np.where(is_noisy, rng.integers(shape.communities, size=shape.nodes), community)
    if shape.metric != "accuracy":
        return (rng.random((shape.communities, shape.classes)) < _LABEL_DENSITY).astype(np.float32)[community]
    return community % shape.classes
