import json
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.runs.collapse import warn_if_collapsed
from dgl_infomax.search import exact

H = np.random.default_rng(0).normal(size=(40, 6)) * np.geomspace(0.1, 10, 40)[:, None]


@given(st.integers(0, 39), st.integers(1, 50))
def test_neighbors_match_a_dense_ranking(write_run, row, k):
    with patch.object(exact, "TILE_SIZE", 16):
        results = di.neighbors(write_run(H, 10**18 + np.arange(40)), 10**18 + row, k)
    cosines = cosine_similarity(H)[row]
    expected = np.argsort(-cosines)[1 : k + 1]
    assert [neighbor.id - 10**18 for neighbor in results] == expected.tolist()
    np.testing.assert_allclose([neighbor.similarity for neighbor in results], cosines[expected], atol=1e-6)


def test_neighbors_matches_ids_as_written_and_returns_parallel_rows(write_run):
    run = write_run([[1, 0], [0, 1], [2, 0], [0, 0]], ["007", "7", "é", "zero"])
    assert di.neighbors(run, "007") == [("é", 1), ("7", 0), ("zero", 0)]
    assert di.neighbors(run, 7, 1) == [("007", 0)]
    with pytest.raises(di.InputError, match="is zero"):
        di.neighbors(run, "zero")
    with pytest.raises(di.InputError, match="at least 1"):
        di.neighbors(run, "7", 0)


@pytest.mark.parametrize("name", ["007", "40", "x", "9" * 30])
def test_an_unknown_id_is_named(name, write_run):
    with pytest.raises(di.InputError, match=f"ids '{name}'.*such as '0', '1', '2'"):
        di.neighbors(write_run(H), name)


@pytest.mark.parametrize(
    ("h", "symptom"),
    [
        (H, None),
        (H * 1e-12, None),
        (H / np.linalg.norm(H, axis=1, keepdims=True) + 10, None),
        (np.ones((3, 6)), None),
        (np.zeros((40, 6)), "same direction"),
        (1 + 1e-5 * H, "same direction"),
        (np.outer(H[:, 0], H[0]), "only one"),
        (H * np.nan, "NaN"),
    ],
)
def test_collapse_is_reported(h, symptom, caplog):
    assert warn_if_collapsed(h) == bool(symptom)
    assert symptom in caplog.text if symptom else not caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        "RUN 7 --top 3",
        "RUN --top 3 7",
        "--top 3 RUN 7",
        "RUN --no-progress -k 3 -- 7",
        "RUN --device cpu 7 -k 3",
    ],
)
def test_neighbors_command_takes_the_id_at_any_position(arguments, write_run, capsys):
    run = write_run(H)
    assert (
        main(["neighbors", "--json", *(str(run) if word == "RUN" else word for word in arguments.split())])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["neighbors"] == [
        result._asdict() for result in di.neighbors(H, 7, 3)
    ]
    assert main(["neighbors", str(run), "--all", "--out", str(run / "all.csv"), "7"]) == 2


def test_one_query_imports_neither_torch_nor_evaluation(write_run):
    code = "import sys; from dgl_infomax.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "neighbors", write_run(H), "7"]
    modules = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert "dgl_infomax.search.exact" in modules and not {"torch", "dgl_infomax.evaluation"} & set(modules)
