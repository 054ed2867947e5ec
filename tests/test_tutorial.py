import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.image import imread

from dgl_infomax.cli.main import main

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_tutorial_blocks_produce_the_described_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, namespace = PAGE.read_text("utf-8"), {}
    assert "sklearn" not in page
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page, re.M | re.S):
        if language == "python":
            exec(code, namespace)
            continue
        for program, *argv in map(shlex.split, code.splitlines()):
            assert (program, main(argv)) == ("dgl-infomax", 0)
    printed = capsys.readouterr().out

    embeddings, raw = map(float, re.findall(r"^test accuracy (.+?)%", printed, re.M)[:2])
    assert embeddings > raw + 10
    assert len(re.findall(r"^\w+ \w+ +test accuracy", printed, re.M)) == 5
    truth = pd.Series(np.repeat(["design", "sales", "tools"], 200), namespace["names"])
    for table in (namespace["unknown"], pd.read_csv("teams.csv")[1::2]):
        assert len(table) == 300 and (table["class"] == table["id"].map(truth)).mean() > 0.85
    for table in (namespace["similar"], pd.read_csv("similar.csv")):
        assert len(table) == 3000 and (table["id"].map(truth) == table["neighbor"].map(truth)).mean() > 0.8
    assert pd.crosstab(namespace["groups"]["cluster"], truth).max().sum() > 0.7 * 600
    assert imread("figure.png").std() > 0
