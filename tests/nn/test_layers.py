import pytest
import torch
from graphs import assert_near, features, messy_graph

from dgl_infomax.nn import MLP, GraphConv, SAGEConv, build_encoder
from dgl_infomax.utils.backend import dgl

LAYER_TYPES = [("conv", norm) for norm in ("both", "right", "left", "none")] + [
    ("sage", a) for a in ("mean", "gcn", "pool")
]


def build_layer_pair(layer_type, option, in_width, out_width):
    torch.manual_seed(0)
    if layer_type == "conv":
        ours, stock = (
            c(in_width, out_width, option, allow_zero_in_degree=True) for c in (GraphConv, dgl.nn.GraphConv)
        )
    else:
        ours, stock = (c(in_width, out_width, option) for c in (SAGEConv, dgl.nn.SAGEConv))
    for parameter in stock.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ours.load_state_dict(stock.state_dict())
    return ours, stock.double()


def assert_layers_agree(ours, stock, graph, x, device, tolerance=1e-5, edge_weight=None, upstream=None):
    results = []
    for layer, inputs in ((ours.to(device), x.to(device)), (stock, x.double())):
        inputs = inputs.detach().requires_grad_()
        weight = None if edge_weight is None else edge_weight.to(inputs).detach().requires_grad_()
        out = layer(graph, inputs, edge_weight=weight)
        differentiated = [inputs, *layer.parameters(), *([] if weight is None else [weight])]
        grad = features(*out.shape, seed=5) if upstream is None else upstream
        results.append([out, *torch.autograd.grad(out, differentiated, grad.to(out))])
    for actual, expected in zip(*results, strict=True):
        assert_near(actual, expected, tolerance)


@pytest.mark.parametrize(("layer_type", "option"), LAYER_TYPES)
@pytest.mark.parametrize("widths", [(12, 3), (3, 12)])
@pytest.mark.parametrize("form", ["graph", "int32", "block", "weighted"])
def test_layers_equal_dgls_in_value_and_gradient(layer_type, option, widths, form, device):
    graph = messy_graph()
    weights = graph.edata.pop("weight") if form == "weighted" and option != "pool" else None
    if form == "block":
        graph = dgl.to_block(dgl.in_subgraph(graph, torch.arange(20)), torch.arange(20))
    x = features(graph.num_src_nodes(), widths[0])
    assert_layers_agree(
        *build_layer_pair(layer_type, option, *widths),
        graph.int() if form == "int32" else graph,
        x,
        device,
        1e-5,
        weights,
    )


@pytest.mark.parametrize(("layer_type", "option"), LAYER_TYPES)
def test_bf16_is_accurate_at_degree_20000(layer_type, option, device):
    leaves, hub = torch.arange(1, 20_001), torch.zeros(20_000, dtype=torch.int64)
    graph = dgl.graph((torch.cat([leaves, hub]), torch.cat([hub, leaves])))
    # Terms of one sign, so that a sum kept in bf16 would stall far below the true one.
    x = (features(20_001, 8).abs() + 1).bfloat16()
    if option == "pool":
        x[1] *= 16  # one clear maximum, since rounding may break a near tie either way
    assert_layers_agree(
        *build_layer_pair(layer_type, option, 8, 8), graph, x, device, 0.02, upstream=torch.ones(20_001, 8)
    )


@pytest.mark.parametrize("aggregator", ["mean", "gcn", "pool"])
def test_sage_takes_separate_destination_features(aggregator):
    ours, stock = build_layer_pair("sage", aggregator, 12, 4)
    graph = dgl.to_block(messy_graph(), torch.arange(60))
    sources, destinations = features(), features(seed=1)
    assert_near(ours(graph, (sources, destinations)), stock(graph, (sources.double(), destinations.double())))


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_sparse_features_equal_dense_ones():
    layer, graph, x = build_layer_pair("conv", "both", 12, 4)[0], messy_graph(), features(density=0.2)
    assert_near(layer(graph, x.to_sparse()), layer(graph, x))


@pytest.mark.parametrize(("layer_type", "option"), LAYER_TYPES)
@pytest.mark.parametrize("widths", [(12, 3), (3, 12)])
def test_layers_equal_dgls_on_many_rows(layer_type, option, widths):
    assert_layers_agree(
        *build_layer_pair(layer_type, option, *widths),
        messy_graph(1203, 4000),
        features(1203, widths[0]),
        "cpu",
    )


@pytest.mark.parametrize("name", ["gcn", "sage", "mean-pool", "dense-skip", "mlp"])
def test_encoders_support_autocast_and_inplace_output_changes(name):
    graph, x = messy_graph(5000, 9000), features(5000)
    module = MLP([12, 30, 8]) if name == "mlp" else build_encoder(name, 12, 8, 2)
    grads = []
    for enabled in (False, True):
        with torch.autocast("cpu", enabled=enabled):
            h = module(x) if name == "mlp" else module(graph, x)
        parts = torch.autograd.grad(h.add_(1).float().square().mean(), module.parameters())
        grads.append(torch.cat([part.flatten() for part in parts]))
    assert_near(*grads, 0.03)


def test_adding_edges_invalidates_the_block_cache():
    (ours, stock), graph, x = build_layer_pair("conv", "both", 12, 4), messy_graph(), features()
    ours(graph, x)
    graph.add_edges([58, 59], [59, 0])
    assert_near(ours(graph, x), stock(graph, x.double()))


def test_layers_reject_unsupported_arguments():
    with pytest.raises(dgl.DGLError, match="no in-edges"):
        GraphConv(12, 4)(messy_graph(), features())
    with pytest.raises(ValueError, match="mean, gcn or pool"):
        SAGEConv(12, 4, "lstm")
    with pytest.raises(ValueError, match="edge_weight"):
        SAGEConv(12, 4, "pool")(messy_graph(), features(), torch.ones(200))
