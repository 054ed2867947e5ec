"""The DGL blocks that a user's encoder is given."""

import pytest
import torch
from graphs import assert_near, features, messy_graph

import dgl_infomax as di
from dgl_infomax.utils.backend import dgl

STOCK_LAYERS = {
    "GATConv": lambda: dgl.nn.GATConv(12, 3, 2),
    "GATv2Conv": lambda: dgl.nn.GATv2Conv(12, 3, 2, residual=True),
    "DotGatConv": lambda: dgl.nn.DotGatConv(12, 3, 2),
    "AGNNConv": dgl.nn.AGNNConv,
    "EdgeConv": lambda: dgl.nn.EdgeConv(12, 6),
    "GINConv": lambda: dgl.nn.GINConv(torch.nn.Linear(12, 6), "max"),
    "GraphConv": lambda: dgl.nn.GraphConv(12, 6),
    "SAGEConv": lambda: dgl.nn.SAGEConv(12, 6, "pool"),
    "SGConv": lambda: dgl.nn.SGConv(12, 6, k=2),
    "TAGConv": lambda: dgl.nn.TAGConv(12, 6),
    "APPNPConv": lambda: dgl.nn.APPNPConv(2, 0.1),
    "GatedGraphConv": lambda: dgl.nn.GatedGraphConv(12, 12, 2, 1),
    "PNAConv": lambda: dgl.nn.PNAConv(12, 12, ["mean", "max"], ["identity"], 2.0),
}
NEED_A_WHOLE_GRAPH = {"SGConv", "TAGConv", "APPNPConv", "GatedGraphConv", "PNAConv"}


class OneLayer(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.before, self.layer = torch.nn.Linear(12, 12), layer

    def forward(self, blocks, x):
        return self.layer(blocks[0], self.before(x)).flatten(1)


def train_model(module, **settings):
    return di.DGI(encoder=module, max_steps=2, patience=None, progress=False, device="cpu", **settings).fit(
        messy_graph(), features()
    )


@pytest.mark.parametrize(
    ("name", "batch_size"),
    [
        (name, size)
        for name in STOCK_LAYERS
        for size in ("full", 16)
        if size == "full" or name not in NEED_A_WHOLE_GRAPH
    ],
)
def test_dgl_layers_train_and_embed_as_in_dgl(name, batch_size):
    module = OneLayer(STOCK_LAYERS[name]())
    start = module.before.weight.clone()
    h = train_model(module, batch_size=batch_size).embed(messy_graph(), features())
    assert not torch.equal(module.before.weight, start)
    graph = messy_graph()
    del graph.edata["weight"]
    assert_near(h, module.eval()([dgl.to_bidirected(graph).remove_self_loop().add_self_loop()], features()))


def test_full_graph_layer_is_rejected_with_batches():
    with pytest.raises(di.InputError, match="batch_size='full'"):
        train_model(OneLayer(STOCK_LAYERS["SGConv"]()), batch_size=16)


@pytest.mark.parametrize(
    ("name", "option"),
    [("GraphConv", "none"), ("GraphConv", "both"), ("SAGEConv", "mean"), ("SAGEConv", "gcn")],
)
@pytest.mark.parametrize("settings", [{"fanouts": (2,), "batch_size": 16}, {"weighted": True}])
def test_with_edge_weights_our_layers_equal_dgls(name, option, settings):
    ours, stock = (getattr(library, name)(12, 6, option) for library in (di.nn, dgl.nn))
    module, blocks = OneLayer(ours), []
    module.register_forward_pre_hook(lambda _, inputs: blocks.extend(inputs[0]))
    train_model(module, **settings)
    stock.load_state_dict(ours.state_dict())
    block = blocks[-1]
    x, weights = features(block.num_src_nodes()), block.edata["weight"]
    assert_near(*(layer(block, x, edge_weight=weights) for layer in (ours, stock)))
