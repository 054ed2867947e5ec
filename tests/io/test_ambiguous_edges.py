"""Edge lists that have two plausible readings raise an error that names the option which selects one."""

import json

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest

from dgl_infomax.errors import InputError
from dgl_infomax.io import csv as csv_reader

RNG = np.random.default_rng(0)
# 40 sources and 25 targets, both numbered from 1.
PAIRS = RNG.permutation(np.argwhere((np.arange(40)[:, None] * 3 + np.arange(25)) % 7 < 2) + 1).tolist()
BASKETS = {user: [item for other, item in PAIRS if other == user][: 2 + user % 5] for user in range(1, 41)}


def format_rows(template, rows=PAIRS):
    return "".join(template.format(*row, i=i, digit=i % 3) + "\n" for i, row in enumerate(rows))


def get_counts(data):
    return len(data.node_ids), data.csc.num_edges


@pytest.mark.parametrize(
    ("content", "types"),
    [
        ("% bip unweighted\n% 286 40 25\n" + format_rows("{} {}"), "user,item"),
        (":START_ID(Player),:END_ID(Club)\n" + format_rows("{},{}"), "Player,Club"),
        ("start_id,start_vertex_type,end_id,end_vertex_type\n" + format_rows("{},Shop,{},Town"), "Shop,Town"),
        ("dst,src,dstLabel,srcLabel\n" + format_rows("{1},{0},Town,Shop"), "Shop,Town"),
        ("from,fromCategory,to,toCategory\n" + format_rows("{},Shop,{},Town"), "Shop,Town"),
        ("# user_id item_id\n" + format_rows("{} {}"), "user,item"),
        (format_rows("{}::{}::4::900732750"), "user,item"),
        (format_rows("{}\t{}\t4\t900732750"), "user,item"),
        (format_rows("{},{}", [(u - 1, v - 1) for u, v in PAIRS]), "user,item"),
    ],
    ids=[
        "KONECT",
        "Neo4j",
        "type columns",
        "label columns",
        "category columns",
        "comment",
        "ml-1m",
        "ml-100k",
        "from 0",
    ],
)
def test_two_id_spaces_require_types(read, content, types):
    with pytest.raises(InputError, match=f"share ids.*types='{types}'.*types='node,node'"):
        read(content)
    assert get_counts(read(content, types=types)) == (65, len(PAIRS))
    assert len(read(content, types="node,node").node_ids) == 40


@pytest.mark.parametrize(
    ("content", "node_count"),
    [
        ("% asym unweighted\n" + format_rows("{} {}"), 40),
        ("source,target\n" + format_rows("{},{}"), 40),
        (":START_ID(Player),:END_ID(Player)\n" + format_rows("{},{}"), 40),
        ("% bip\n" + format_rows("u{} i{}"), 65),
        ("src,src_type,dst,dst_type\n" + format_rows("s{},Shop,t{},Town") + "t1,Town,s1,Shop\n", 65),
        (format_rows("{} {}", [(child // 2, child) for child in range(1, 50)]), 50),
        ("# Directed graph: crawl.txt\n" + format_rows("{}\t{}"), 40),
        (format_rows("{} {}", [(u, u // 10 * 10 + 10 + v) for u in range(20) for v in range(10)]), 30),
    ],
    ids=["KONECT", "header", "Neo4j", "disjoint", "unique ids", "tree", "SNAP", "layers"],
)
def test_one_id_space_needs_no_option(read, content, node_count):
    assert len(read(content).node_ids) == node_count


def test_ratings_with_sparse_item_ids_require_types(read):
    content = format_rows("{},{},4,900732750", [(user, item**2 + 1) for user, item in PAIRS])
    with pytest.raises(InputError, match="sources run from 1 to 40 and targets to 626"):
        read(content)
    assert get_counts(read(content, types="user,item")) == (65, len(PAIRS))


def sample_ratings(users, items, seed=0):
    """Return distinct (user, item) pairs in which every id occurs, with skewed and unrelated degrees."""
    random = np.random.default_rng(seed)
    columns = []
    for ids in (users, items):
        weights = random.lognormal(size=len(ids))
        columns.append(
            random.permutation(np.append(ids, random.choice(ids, 3000 - len(ids), p=weights / weights.sum())))
        )
    return np.unique(np.column_stack(columns), axis=0)


@pytest.mark.parametrize("suffix", [".tsv", ".npy"])
@pytest.mark.parametrize(
    ("users", "items"),
    [
        (RNG.choice(1000, 200, replace=False), RNG.choice(900, 150, replace=False)),
        (RNG.choice(1000, 200, replace=False), np.arange(1, 151)),
        (np.arange(1, 201), np.arange(1, 199)),
        (np.arange(200), np.arange(200)),
        (np.arange(200), np.arange(90)),
    ],
    ids=["sparse", "sparse users", "nearly equal ranges", "equal ranges", "different ranges"],
)
def test_independent_numberings_require_types(read, tmp_path, users, items, suffix):
    pairs, path = sample_ratings(users, items), tmp_path / f"ratings{suffix}"
    np.save(path, pairs) if suffix == ".npy" else np.savetxt(path, pairs, "%d", "\t")
    with pytest.raises(InputError, match=r"share ids.*types='user,item'"):
        read(path)
    assert get_counts(read(path, types="user,item")) == (len(users) + len(items), len(pairs))


@pytest.mark.parametrize("spacing", [1, 7])
@pytest.mark.parametrize("kind", ["uniform", "skewed", "attachment", "new nodes"])
def test_homogeneous_integer_pairs_need_no_option(read, tmp_path, kind, spacing):
    random = np.random.default_rng(0)
    weights = random.lognormal(size=200)
    pairs = random.choice(200, (2000, 2), p=weights / weights.sum() if kind == "skewed" else None)
    if kind == "attachment":
        pairs = np.array(nx.barabasi_albert_graph(200, 3, seed=0).edges)
    elif kind == "new nodes":
        pairs = np.vstack([pairs[pairs[:, 0] != pairs[:, 1]], [[200, 5], [201, 9], [202, 7]]])
    np.save(path := tmp_path / "edges.npy", pairs * spacing)
    data = read(path)
    assert data.node_ids.tolist() == np.unique(pairs * spacing).tolist()
    assert data.endpoint_description.endswith("as one node type")


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("", "e{0}\t_is_{letter}\tf{digit}"),
        ("", "Q{0}\tP{1}\tQ10{digit}"),
        ("", "u{0}\tlikes {letter}\ti{digit}"),
        ("user\taction\titem\n", "u{0}\ta{1}\ti{digit}"),
    ],
    ids=["relation prefix", "entity prefix", "codes and words", "header"],
)
def test_triples_with_fewer_tails_than_relations_require_relation_column(read, header, template):
    content = header + format_rows(
        template.replace("{letter}", "{2}"), [(u, v, chr(96 + v)) for u, v in PAIRS]
    )
    with pytest.raises(InputError, match="relation_column=2"):
        read(content)
    data = read(content, relation_column=2)
    assert (len(data.node_ids), len(data.schema.relations)) == (43, 25)


@pytest.mark.parametrize("types", [None, "a,b"])
def test_mixed_types_with_shared_ids_raise(read, types):
    content = "src,src_type,dst,dst_type\n1,Shop,2,Town\n1,Town,3,Land\n"
    with pytest.raises(InputError, match=r"the id '1' the types 'Town' and 'Shop'.*graph.toml"):
        read(content, types=types)


@pytest.mark.parametrize(
    "content",
    [
        format_rows("e{}\t_rel{digit}\tf{}"),
        format_rows("<e{}> <rel{digit}> <f{}> ."),
        format_rows("{} {digit} {}", [(u + 100, v + 140) for u, v in PAIRS]),
        format_rows("{}\t_rel{digit}\t{}", [(u, v + 1000) for u, v in PAIRS]),
        "user,action,item\n" + format_rows("u{},a{digit},i{}"),
    ],
    ids=["text", "N-Triples", "integers", "integer entities", "header"],
)
def test_triples_require_relation_column(read, content):
    with pytest.raises(InputError, match="relation_column=2"):
        read(content)
    data = read(content, relation_column=2)
    assert (*get_counts(data), len(data.schema.relations)) == (65, len(PAIRS), 3)


@pytest.mark.parametrize("third", ["_rel{digit}", "{i}", "{i}.5", "16000{i:05}", "2024-01-01 00:00:{i}"])
def test_third_column_of_attributes_needs_no_option(read, third):
    assert get_counts(read(format_rows("e{}\tf{}\t" + third))) == (65, len(PAIRS))


@pytest.mark.parametrize(
    "format_basket",
    [
        lambda items: " ".join(f"p{item}" for item in items),
        lambda items: ",".join(map(str, items)),
        lambda items: ";".join(f"big {chr(97 + item)}" for item in items),
        lambda items: " ".join(f"B0{item * 7919:05X}" for item in items),
        lambda items: str([f"p{item}" for item in items]),
    ],
    ids=["spaces", "commas", "names", "hexadecimal", "Python"],
)
def test_lists_of_ids_require_id_lists(read, format_basket):
    content = "user\titem\n" + "".join(
        f"c{user}\t{format_basket(items)}\n" for user, items in BASKETS.items()
    )
    with pytest.raises(InputError, match=r"id_lists='yes'.*id_lists='no'"):
        read(content, types="user,item")
    expected = 40 + len(set().union(*BASKETS.values())), sum(map(len, BASKETS.values()))
    assert get_counts(read(content, types="user,item", id_lists="yes")) == expected
    assert read(content, types="user,item", id_lists="no").csc.num_edges == 40


@pytest.mark.parametrize(
    ("cells", "counts"),
    [
        (["tea|jam|rice", "jam|eggs|tea", "rice|tea|soap"], (8, 9)),
        (["p1 p2", "p2 p3", "p3 p1"], (6, 6)),
        (["Li; Ng; Roe", "Wu", "Doe; Kim"], (9, 6)),
    ],
    ids=["equal lengths", "pairs", "distinct items"],
)
def test_short_lists_require_id_lists(read, cells, counts):
    content = "from,to\n" + format_rows("o{i},{}", zip(cells))
    with pytest.raises(InputError, match="id_lists='yes'"):
        read(content)
    assert get_counts(read(content, id_lists="yes")) == counts


def test_struct_endpoints_raise(read):
    with pytest.raises(InputError, match="values that are no ids"):
        read(pa.Table.from_pylist([{"source": {"id": 1}, "target": {"id": 2}}]))


def test_stray_quotes_among_text_ids_raise(read):
    rows = [(chr(97 + i), '"Untitled' if i in (3, 9) else "title") for i in range(20)]
    with pytest.raises(InputError, match=r"starts with 'd'.*stray quote"):
        read("source,target,title\n" + format_rows("{},x,{}", rows))


def test_list_column_gives_one_edge_per_item(read, write, edges_of):
    rows = [{"src": 1, "dst": [2, 3], "weight": 5}, {"src": 2, "dst": [3], "weight": 7}]
    for source in (pa.Table.from_pylist(rows), write("e.jsonl", "\n".join(map(json.dumps, rows)))):
        assert edges_of(read(source, weighted=True)) == {("1", "2"): 5, ("1", "3"): 5, ("2", "3"): 7}


def test_names_with_spaces_are_single_ids(read):
    titles = ["The Matrix", "Heat", "The Return of the King", "Star Wars", "Return to Oz", "Up, Up and Away"]
    content = "".join(f"u{i % 4}\t{title}\n" for i, title in enumerate(titles))
    assert set(titles) < set(read(content).node_ids)


@pytest.mark.parametrize("titles", [('"Untitled', '12" single'), ('"Untitled', 'a 12"'), ('"Weird" Al', '"')])
def test_quotes_in_plain_tsv_are_text(read, titles):
    rows = [(i, i + 1, dict(zip((3, 9), titles, strict=True)).get(i, "title")) for i in range(20)]
    assert get_counts(read("source\ttarget\ttitle\n" + format_rows("{}\t{}\t{}", rows))) == (21, 20)


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_quoted_multiline_cell_is_one_cell(read, delimiter):
    content = 'source;target;text\n1;2;"Hello; ""you""\nand you"\n2;3;bye\n'.replace(";", delimiter)
    assert get_counts(read(content)) == (3, 2)


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_stray_quote_after_first_block_raises(read, monkeypatch, delimiter):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 2**10)
    rows = [(i, i + 1, {300: '"Untitled', 305: '12" single'}.get(i, "title")) for i in range(400)]
    with pytest.raises(InputError, match=r"starts with '300'.*stray quote"):
        read(("source,target,title\n" + format_rows("{},{},{}", rows)).replace(",", delimiter))


def test_tsv_with_quoted_header_has_quoted_ids(read):
    content = '"from"\t"to"\t"note"\n"ann"\t"bob"\t"say \\"hi\\" now"\n'
    assert read(content).node_ids.tolist() == ["ann", "bob"]
