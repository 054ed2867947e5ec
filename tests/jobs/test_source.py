import networkx as nx
import numpy as np
import pandas as pd
import pytest

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.transforms.positional_encoding import SpectralEncoder

NETWORK = nx.relabel_nodes(nx.karate_club_graph(), "m{:02}".format)
EDGES = nx.to_pandas_edgelist(NETWORK)
NODES = pd.DataFrame(
    {"id": list(NETWORK), "age": np.arange(34) * 7 % 23, "club": dict(NETWORK.nodes("club")).values()}
)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EDGES.to_csv("edges.csv", index=False)
    NODES.to_csv("nodes.csv", index=False)


def test_in_memory_source_gives_same_run_as_files(files):
    def embed(source, out, **options):
        return di.embed_source(source, out, di.DGI(dim=8, max_steps=2), **options)

    expected = embed("edges.csv", "run", features="nodes.csv", label_column="club")
    network = NETWORK.copy()
    nx.set_node_attributes(network, NODES.set_index("id").age.to_dict(), "age")
    for index, (source, options) in enumerate(
        [
            (EDGES, {"features": NODES, "label_column": "club"}),
            ("edges.csv", {"features": NODES, "label_column": "club"}),
            (network, {"features": ["age"], "label_column": "club"}),
            (di.load(EDGES, features=NODES, label_column="club"), {}),
        ]
    ):
        run = embed(source, str(index), **options)
        assert run.frame().equals(expected.frame())
        assert di.evaluate_run(run).valid == di.evaluate_run(expected).valid
        assert main(["evaluate", str(index), "--baselines"]) == 2


@pytest.mark.parametrize("options", [[], ["--hold-out", "0.2", "--no-evaluate"], ["--nodes", "labelled"]])
def test_featureless_job_runs_spectral_encoder_once(files, monkeypatch, options):
    calls, run = [], SpectralEncoder.run
    monkeypatch.setattr(SpectralEncoder, "run", lambda *arguments: calls.append(1) or run(*arguments))
    command = "embed edges.csv --labels nodes.csv --label-column club --out run --dim 8 --max-steps 1"
    assert main([*command.split(), *options]) == 0
    assert len(calls) == 1
