"""Small graphs, and their dense float64 algebra, for the tests to compare with."""

import numpy as np
import scipy.sparse
import torch

from dgl_infomax.utils.backend import dgl

ENCODERS = [
    {"encoder": "gcn"},
    {"encoder": "sage"},
    {"encoder": "sage", "aggregator": "gcn"},
    {"encoder": "sage", "aggregator": "pool"},
    {"encoder": "mean-pool"},
    {"encoder": "dense-skip"},
]


def encoder_id(settings):
    return "-".join(settings.values())


def messy_graph(nodes=60, edges=200, seed=0):
    """Directed and weighted, with repeated edges, self loops and two isolated nodes."""
    random = np.random.default_rng(seed)
    sources, targets = random.integers(0, nodes - 2, (2, edges))
    sources[:3], targets[:3] = (0, 0, 5), (1, 1, 5)
    graph = dgl.graph((torch.tensor(sources), torch.tensor(targets)), num_nodes=nodes)
    graph.edata["weight"] = torch.tensor(random.uniform(1, 50, edges), dtype=torch.float32)
    return graph


def communities(nodes, groups, degree=10, inside=0.7, seed=0):
    """A symmetric matrix in which a fraction of the edges stay within a group, and each node's group."""
    random = np.random.default_rng(seed)
    sources, targets = random.integers(nodes, size=(2, nodes * degree // 2))
    within = targets // groups * groups + sources % groups
    targets = np.where((random.random(len(sources)) < inside) & (within < nodes), within, targets)
    matrix = scipy.sparse.csr_array((np.ones(len(sources)), (sources, targets)), (nodes, nodes))
    return ((matrix + matrix.T) > 0).astype(float), np.arange(nodes) % groups


def features(nodes=60, width=12, density=1.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(nodes, width, generator=generator) * (
        torch.rand(nodes, width, generator=generator) < density
    )


def dense_adjacency(graph, directed=False, weighted=False):
    """A + I as the docs define it; entry (v, u) is the edge from u to v."""
    sources, targets = graph.edges()
    weights = graph.edata["weight"].double() if weighted else torch.ones(len(sources)).double()
    a = (
        torch.zeros(graph.num_nodes(), graph.num_nodes())
        .double()
        .index_put_((targets, sources), weights, True)
    )
    a = (a if directed else a.maximum(a.T)).fill_diagonal_(0)
    a = a / a[a > 0].mean() if weighted else a.clamp(max=1)
    return a.fill_diagonal_(1)


def symmetric(a):
    return a / a.sum(1, keepdim=True).sqrt() / a.sum(0, keepdim=True).sqrt()


def mean(a):
    return a / a.sum(1, keepdim=True)


def dense_encoder(weights, a, x, layers, encoder, aggregator="mean"):
    """The papers' formulas, from an encoder's parameters by name."""
    skips = 0
    for depth in range(layers):
        w = {name.removeprefix(f"layers.{depth}."): value for name, value in weights.items()}
        if encoder == "gcn":
            x = torch.prelu(symmetric(a) @ x @ w["weight"] + w["bias"], w["_activation.weight"])
        elif encoder == "mean-pool":
            halves = (
                x @ w["own.weight"].T + w["own.bias"],
                mean(a) @ x @ w["neighbors.weight"] + w["neighbors.bias"],
            )
            x = torch.prelu(torch.cat(halves, 1), w["activation.weight"])
        elif encoder == "dense-skip":
            read = x if depth == 0 else skips
            if depth == 0 and layers > 1:
                skips = x @ w["skip.weight"].T
            x = torch.prelu(mean(a) @ read @ w["conv.weight"] + w["conv.bias"], w["conv._activation.weight"])
            skips = skips + x
        else:
            pooled = mean(a) @ x
            if aggregator == "pool":
                messages = torch.relu(x @ w["fc_pool.weight"].T + w["fc_pool.bias"])
                pooled = (messages[None] * (a > 0)[:, :, None]).max(1).values
            own = w["bias"] if aggregator == "gcn" else x @ w["fc_self.weight"].T + w["fc_self.bias"]
            x = torch.prelu(pooled @ w["fc_neigh.weight"].T + own, w["activation.weight"])
    return x


def in_float64(module):
    return {name: p.detach().cpu().double().requires_grad_() for name, p in module.named_parameters()}


def assert_near(actual, expected, tolerance=1e-5):
    """By the norm of the difference, relative to the expected value's."""
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= tolerance * expected.norm() + 1e-9
