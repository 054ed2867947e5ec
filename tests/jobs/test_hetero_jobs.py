"""The `embed` command on stores of a generated shop, whose users buy mostly within one of three groups."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from graphs import assert_near

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.data.convert import as_csc_graph
from dgl_infomax.data.graph import get_source_csc
from dgl_infomax.utils.backend import dgl

USERS, ITEMS = 150, 90


def build_shop(*, has_features=True, new_user_count=0, **relations):
    random = np.random.default_rng(0)
    users = np.arange(USERS).repeat(8)
    items = 3 * random.integers(ITEMS // 3, size=len(users)) + users % 3
    users, items = np.r_[users + new_user_count, :new_user_count], np.r_[items, :new_user_count]
    edges = {"viewed": (users, items), "bought": (users[::4], items[::4])} | relations
    graph = dgl.heterograph({("user", name, "item"): endpoints for name, endpoints in edges.items()})
    graph.nodes["user"].data["id"] = ids = torch.arange(-new_user_count, USERS)
    graph.nodes["user"].data["label"] = ids % 3
    if has_features:
        graph.nodes["item"].data["feat"] = torch.eye(3).repeat(ITEMS // 3, 1) + torch.tensor(
            random.random((ITEMS, 3))
        )
    return graph


@pytest.fixture
def embed(tmp_path):
    def run(graph, out, *options, status=0):
        di.prepare(graph, tmp_path / "store", overwrite=True)
        command = [
            "embed",
            tmp_path / "store",
            "--out",
            tmp_path / out,
            "--no-evaluate",
            "--device",
            "cpu",
            *options,
        ]
        assert main(list(map(str, command))) == status
        return None if status else di.Run(tmp_path / out)

    return run


@pytest.mark.parametrize("has_features", [True, False])
@pytest.mark.parametrize("method", ["infomax", "dgi"])
def test_model_matches_nodes_by_type_and_id_after_reordering(embed, method, has_features):
    first = embed(
        build_shop(has_features=has_features), "first", "--method", method, "--dim", 32, "--max-steps", 5
    )
    assert_near(
        torch.tensor(embed(build_shop(has_features=has_features), "same", "--model", first.path).embeddings),
        torch.tensor(first.embeddings),
    )
    before = first.frame()
    for option in ("--model", "--init-from"):
        steps = ["--max-steps", 2] * (option == "--init-from")
        after = embed(
            build_shop(has_features=has_features, new_user_count=2), option[2:], option, first.path, *steps
        ).frame()
        assert len(after) == len(before) + 2
        old, new = (
            torch.tensor((each - each.mean()).loc[before.index].to_numpy()) for each in (before, after)
        )
        assert F.cosine_similarity(old, new).mean() > 0.9


def test_model_rejects_features_of_other_node_type(embed, capsys):
    first, other = (
        embed(build_shop(), "first", "--method", "dgi", "--max-steps", 1),
        build_shop(has_features=False),
    )
    other.nodes["user"].data["feat"] = torch.rand(USERS, 3)
    embed(other, "second", "--model", first.path, status=2)
    assert "not made as the model's" in capsys.readouterr().err


def test_resume_detects_changed_edge_type(embed, capsys):
    options = ["--method", "dgi", "--max-steps", 1, "--resume"]
    embed(build_shop(), "run", *options)
    embed(build_shop(), "run", *options)
    embed(
        build_shop(bought=tuple(endpoints[1::4] for endpoints in build_shop().edges(etype="viewed"))),
        "run",
        *options,
        status=2,
    )
    assert "the data changed" in capsys.readouterr().err


def test_nodes_option_selects_by_type_or_by_type_and_id(embed, tmp_path, capsys):
    full, listing = (
        embed(build_shop(), "whole", "--method", "dgi", "--dim", 8, "--max-steps", 1),
        tmp_path / "nodes.csv",
    )
    assert "types item (90 with 3 features), user (150); relations bought, viewed" in capsys.readouterr().err
    users = [("user", index) for index in range(USERS)]
    for text, nodes, expected in (
        ("", "user", users),
        ("", "labelled", users),
        ("type,id\nuser,7\nitem,7\nuser,2\n", listing, [("item", 7), users[7], users[2]]),
        ("120\n100\n", listing, [users[120], users[100]]),
    ):
        listing.write_text(text)
        part = embed(build_shop(), "part", "--model", full.path, "--nodes", nodes, "--overwrite").frame()
        assert list(part.index) == expected
        np.testing.assert_allclose(part, full.frame().loc[expected], atol=1e-5)
    for text, nodes, message in (
        ("7\n100\n", listing, "'7', which several types have"),
        ("type,id\nitem,100\nuser,1\n", listing, "Unknown node ids '100'"),
        ("", "users", "must be a file or some of the types"),
    ):
        listing.write_text(text)
        embed(build_shop(), "bad", "--model", full.path, "--nodes", nodes, status=2)
        assert message in capsys.readouterr().err


def test_inductive_training_drops_only_nodes_of_labeled_type():
    data = di.load(build_shop())
    restored = torch.cat([torch.arange(ITEMS), data.split.train.sort().values])
    part = dgl.node_subgraph(build_shop(), {"item": torch.arange(ITEMS), "user": restored[ITEMS:] - ITEMS})
    actual, expected = (
        di.DGI(inductive=True).build_inputs(data, training=True),
        di.DGI().build_inputs(part, training=True),
    )
    assert (actual.graph_digest, actual.csc.schema) == (
        expected.graph_digest,
        expected.csc.schema,
    )
    assert actual.features.equal(expected.features)
    assert len(di.DGI(dim=8, max_steps=1, inductive=True).fit_embed(data)) == USERS + ITEMS


def test_symmetrization_preserves_edge_types():
    directed, expected = (di.load(build_shop(), directed=flag).graph for flag in (True, False))
    actual, expected = as_csc_graph(directed), get_source_csc(expected)
    assert actual.schema == expected.schema
    assert actual.indices.equal(expected.indices) and actual.relations.equal(expected.relations)
