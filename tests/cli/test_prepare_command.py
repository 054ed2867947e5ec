import json

import dgl_infomax as di
from dgl_infomax.cli.main import main


def test_prepare_prints_summary_of_store(tmp_path, capsys):
    command = ["prepare", "synthetic:small", "--out", str(tmp_path / "store")]
    assert main(command) == 0
    assert "2,000 nodes" in capsys.readouterr().out
    assert main([*command, "--overwrite", "--json", "--split", "random"]) == 0
    summary, data = json.loads(capsys.readouterr().out), di.load(tmp_path / "store")
    assert 2 * summary["edges"] == data.csc.num_edges
    assert summary["split"] == data.split.name == "random 10/90"
