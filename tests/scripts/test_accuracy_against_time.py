import json

import accuracy_against_time
from peers.curves import Graph, our_curve, peer_curve
from peers.timing import PLAIN

import dgl_infomax as di
from dgl_infomax.utils.device import CPU, describe_hardware


def test_figure_plots_the_measured_points(tmp_path):
    graph = Graph("synthetic:small@0.1", {}, 11)
    default, ours = our_curve(graph, "infomax"), our_curve(graph, "sugrl")
    whole, cut = (peer_curve(graph, PLAIN, "sugrl", ours, seconds) for seconds in (1e9, 0))
    assert [[point["steps"] for point in curve["points"]] for curve in (ours, whole, cut)] == [
        [10, 11],
        [10, 11],
        [1],
    ]
    assert (whole["cut"], cut["cut"]) == (False, True)
    data = graph.load()
    h = di.SUGRL(max_steps=11, device="cpu", progress=False).fit_embed(data)
    assert ours["points"][-1]["accuracy"] == di.evaluate(h, data, device="cpu").test

    curves = {"default method": default, "SUGRL": ours, "SUGRL in plain torch": cut}
    results = {"machine": describe_hardware(CPU), "peer_seconds": 0, "graphs": {graph.source: curves}}
    plotted = [
        line.get_xydata().tolist() for line in accuracy_against_time.plot_curves(results).axes[0].lines
    ]
    assert [[point["seconds"], 100 * point["accuracy"]] for point in ours["points"]] in plotted
    (tmp_path / "plot.json").write_text(json.dumps(results))
    accuracy_against_time.main(["--redraw", "--out", str(tmp_path / "plot.png")])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
