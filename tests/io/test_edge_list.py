import csv
import gzip
import io

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dgl_infomax.errors import InputError
from dgl_infomax.io import csv as csv_reader
from dgl_infomax.io import id_index, table_reader
from dgl_infomax.io.load import load

NAMED = {("ann", "bob"): 0.5, ("bob", "cy"): 2, ("cy", "ann"): 1.25, ("cy", "dee"): 3}
ROWS = "ann,bob,0.5\nbob,cy,2\ncy,ann,1.25\ncy,dee,3\n"
PLAIN = "source,target,weight\n" + ROWS
NUMBERS = {("1", "2"): 1, ("2", "3"): 1, ("3", "10"): 1}

TEXT_VARIANTS = {
    "no header": ROWS,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", " "),
    "two colons": PLAIN.replace(",", "::"),
    "Hive": PLAIN.replace(",", "\x01"),
    "no-break spaces": PLAIN.replace(",", ",\xa0"),
    "aligned": "  " + PLAIN.replace(",", "   ").replace("\n", " \n "),
    "space after commas": PLAIN.replace(",", ", "),
    "tab after commas": PLAIN.replace(",", ",\t"),
    "trailing delimiter in the header": "source,target,weight,\n" + ROWS,
    "decimal comma": PLAIN.replace(",", ";").replace(".", ","),
    "decimal comma, no header": ROWS.replace(",", ";").replace(".", ","),
    "decimal comma, tabs": ROWS.replace(",", "\t").replace(".", ","),
    "decimal comma, spaces": ROWS.replace(",", " ").replace(".", ","),
    "decimal comma, quoted": 'from,to,w\nann,bob,"0,5"\nbob,cy,2\ncy,ann,"1,25"\ncy,dee,3\n',
    "capitals": "SOURCE,Target ,WEIGHT\n" + ROWS,
    "title": "Who knows whom\n\n" + PLAIN,
    "title with a comma": "Friends, March 2024\n" + PLAIN,
    "title with a comma, semicolons": "Friends, March 2024\n" + PLAIN.replace(",", ";"),
    "title from a spreadsheet": "Friends,,\n,,\n" + PLAIN,
    "title, no header": "Friends,,\n,,\n" + ROWS,
    "title, spaces": "Exported from our own database\n" + PLAIN.replace(",", " "),
    "two headers": "Ends,,Values\n" + PLAIN,
    "Excel's separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "comments": '# made, by "hand\n% a, b, c\n' + PLAIN.replace("cy,ann", "# x, y\n#note\ncy,ann"),
    "commented header": "# target,weight,source\nbob,0.5,ann\ncy,2,bob\nann,1.25,cy\ndee,3,cy\n",
    "blank rows": "\n\n" + PLAIN.replace("\n", "\n\n  \n,,\n"),
    "byte-order mark": "\ufeff" + PLAIN,
    "byte-order mark, no header": "\ufeff" + ROWS,
    "CR LF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2),
    "no last line end": PLAIN.strip(),
    "trailing delimiter": PLAIN.replace("\n", ",\n"),
    "trailing delimiter below the header": "source,target,weight\n" + ROWS.replace("\n", ",\n"),
    "quoted": '"' + PLAIN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "quoted after spaces": '"' + PLAIN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "quoted between spaces": '"' + PLAIN.strip().replace(",", '" "').replace("\n", '"\n"') + '"',
    "pandas' index": ",a,b,c\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS.split())),
    "unknown names": "caller,callee,minutes\n" + ROWS,
    "Gephi": "Source,Target,Weight,Type,Id\n" + ROWS.replace("\n", ",Directed,7\n"),
    "Neptune": "~id,~from,~to,weight:Double\n" + "".join(f"e{row[0]},{row}\n" for row in ROWS.split()),
    "Neo4j": ":TYPE,:START_ID(Person),:END_ID(Person),w:float\n" + "".join(f"K,{r}\n" for r in ROWS.split()),
    "times": "u,v,weight,start,end\n" + ROWS.replace("\n", ",10,20\n"),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_give_same_graph(read, edges_of, variant):
    data = read(TEXT_VARIANTS[variant], weighted=True)
    assert data.node_ids.tolist() == ["ann", "bob", "cy", "dee"]
    assert edges_of(data) == NAMED


@pytest.mark.parametrize(
    "content",
    [
        "1,2\n2,3\n3,10\n",
        "x,y\n1,2\n2,3\n3,10\n",
        "My own graph\n1 2\n2 3\n3 10\n",
        "Edges of 2024\n\nu v\n1 2\n2\t3\n3 10",
        "# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n#3\t4\n3\t10\n",
        "% sym unweighted\n% 3 4 4\n1 2 \n2 3 \n3 10 \n",
        "1 2 {}\n2 3 {'weight': 2, 'kind': 'x'}\n3 10 {'a': 1, 'b': 2}\n",
        "1.0,2.0\n2.0,3.0\n3.0,10.0\n",
        "1.000e+00 2.000e+00\n2.000e+00 3.000e+00\n3.000e+00 1.000e+01\n",
        ",0,1\n0,1,2\n1,2,3\n2,3,10\n",
        '"from" "to"\n"7" 1 2\n"8" 2 3\n"9" 3 10\n',
        "id,a,b\n7,1,2\n8,2,3\n9,3,10\n",
    ],
)
def test_integer_edge_list_variants_give_same_graph(read, edges_of, content):
    data = read(content)
    assert data.node_ids.tolist() == [1, 2, 3, 10]
    assert edges_of(data) == NUMBERS


@pytest.mark.parametrize("name", ["e.csv.gz", "E.TSV.GZ", "it's [a] *?.txt", "no extension", "ünï.edges"])
def test_unusual_file_names_are_read(read, write, edges_of, name):
    write("it's a xy.txt", "x,y\n")
    assert edges_of(read(write(name, PLAIN), weighted=True)) == NAMED


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "8"],
        ["NA", "null", "nan"],
        ["+1", "1", "-0"],
        ["0x10", "16", "2"],
        ["1.10", "1.1", "1e3"],
        ["0704.0001", "0704.0010", "0704.0100"],
        ["Zoë", "zoë", "北京"],
        ["#ai", "#ml", "%x"],
        ["New York", "Smith, J.", 'the "Boss"; O\'Neil'],
        ["9223372036854775807", "9223372036854775808", "1"],
        [1234567890123456789, 10**12, -5],
    ],
)
@pytest.mark.parametrize("header", [[], [("from", "to")]])
def test_ids_round_trip_unchanged(read, edges_of, ids, header):
    pairs = [(str(ids[i - 1]), str(ids[i])) for i in range(3)]
    csv.writer(content := io.StringIO()).writerows(header + pairs)
    data = read(content.getvalue())
    assert data.node_ids.tolist() == sorted(ids)
    assert edges_of(data).keys() == set(pairs)


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_commas_in_ids_are_not_delimiters(read, delimiter):
    content = "Li, A;Doe, K\nDoe, K;Ng, B\nNg, B;Li, A\n".replace(";", delimiter)
    assert read(content).node_ids.tolist() == ["Doe, K", "Li, A", "Ng, B"]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("header", ["", "from,to\n"])
def test_bars_in_ids_are_not_delimiters(read, delimiter, header):
    content = header + "sp|P1|a,sp|P2|b\nsp|P2|b,sp|P3|c\n"
    assert read(content.replace(",", delimiter)).node_ids.tolist() == ["sp|P1|a", "sp|P2|b", "sp|P3|c"]


@pytest.mark.parametrize(
    ("first", "is_edge"),
    [
        ("ann,zed", True),
        ("u17,u18", True),
        ("cy,5", True),
        ("follower,followee", False),
        ("gene_a,gene_b", False),
    ],
)
def test_first_row_is_data_if_its_ids_recur_or_match_shape(read, first, is_edge):
    assert read(first + "\nann,u1\nu1,cy\n").csc.num_edges == 2 + is_edge


def test_first_row_is_data_if_its_id_recurs_after_head_rows(read):
    assert read("zed,yan\n" + "ann,bob\n" * 2 * table_reader.HEAD_ROWS + "ann,yan\n").csc.num_edges == 3


@pytest.mark.parametrize("first", ["user,item", "Report,2024", "source,target", "from,to"])
def test_ambiguous_first_row_requires_header_option(read, first):
    content = first + "\nsource,to\nto,from\n"
    with pytest.raises(InputError, match="header='yes' or header='no'"):
        read(content)
    assert [read(content, header=header, types="a,a").csc.num_edges for header in ("yes", "no")] == [2, 3]


def test_column_options_accept_names_and_positions(read, edges_of):
    content = "when,cost,payee,payer\n2020,4,b,a\n2021,5,c,b\n"
    by_name = read(content, source_column="Payer", target_column="payee", weight_column="cost")
    by_position = read(content, source_column="-1", target_column="3", weight_column="2")
    assert edges_of(by_name) == edges_of(by_position) == {("a", "b"): 4, ("b", "c"): 5}


def test_weights_are_ignored_by_default(read):
    assert not read(PLAIN).graph.edata


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("# only this\n", {}, "no rows"),
        ("source,target\n", {}, "a header and no rows"),
        ("1\n2\n3\n", {}, "one column"),
        ("1,2\n3,4\n5", {}, "expected 2 columns.*'5'"),
        ("1 2\n3 4\n5", {}, "expected 2 columns.*'5'"),
        ("1,2\n3,4\n5,", {}, "edge 3 .* lacks an end"),
        ("1,\n3,4\n5,6\n", {}, "'1'"),
        ("1,2\n3,4,5\n6,7\n", {}, "expected 2 columns.*'3,4,5'"),
        ("1,2\n3,4,0.5\n6,7,2\n", {}, "'1', '2'"),
        ("from,to\n1,7,8\n2,8,9\n", {}, "does not fit the table below"),
        ('a,b,x\nb,c,"y\nc,a,z\n', {}, "never closed"),
        ('a,b\nb,"c\nc,a"\n', {}, "stray quote"),
        ("from,to\n1,2\nto,from\n3,4\n", {}, "header='yes'"),
        ("from,to\n1,2\n3,NULL\n", {}, "'NULL'.*missing_ends='skip'"),
        ("from,to\n1,2\n3,4\n4,NA\n", {}, "'NA'.*missing_ends='skip'"),
        ("from,to\nann,bob\nbob,\\N\n", {}, "missing_ends='skip'"),
        ("from,to\nann,bob\n# bob,cy\n", {}, "'# bob'.*missing_ends='skip'"),
        ("from,to\n----,----\n1,2\n", {}, "second header row"),
        ("from,to\nstring,string\nann,bob\n", {}, "second header row"),
        ("source,target\nThe source,The target\nann,bob\n", {}, "second header row"),
        ("source target\nAnn Lee Bob Ray\nBob Ray Cy Ng\nCy Ng Ann Lee\n", {}, "does not fit the table"),
        ("1,2\n" + "".join(f"{i},{i + 1}\n" for i in range(700, 720)), {}, "header='yes'"),
        ('from,to\n="007",8\n', {}, "formula"),
        ("| from | to |\n|---|---|\n| ann | bob |\n", {}, "'---'"),
        ("from,to\n1.23457E+12,1.23458E+12\n", {}, "rounded"),
        ("user_id,item_id\n1,2\n2,3\n", {}, "share ids.*types='user,item'"),
        ("review_id,user_id,shop_id\nr1,7,8\n", {}, "`source_column`"),
        ("9 8\n" + "".join(f"{i} {i + 1}\n" for i in range(8)), {}, "may count the nodes and edges"),
        ("(1, 2)\n(2, 3)\n", {}, "is not a table"),
        ("[('a', 'b'), ('b', 'c')]", {}, "is not a table"),
        ("1," + "x" * 2000 + "\n", {}, "over 1000 characters"),
        ("# Nodes: 4 Edges: 9\n1 2\n2 3\n", {}, "declares 9"),
        ("Made by,ann\nsource,target\nann,bob\n", {}, "does not fit the table below"),
        ("0,1,0\n1,0,1\n0,1,0\n", {}, "not clear which"),
        ("1 -> 2\n2 -> 3\n", {}, "not clear which"),
        ("0.5,1.5\n2.5,0.25\n", {}, "not clear which"),
        ("1,0,0,1,0,1\n2,1,0,0,0,1\n", {}, "not clear which"),
        ("ann,likes,bob\nbob,likes,cy\n", {}, "not clear which"),
        ('{"nodes": [1, 2], "links": []}', {}, "is not a table"),
        ("<!DOCTYPE html>\n<p>a b</p>", {}, "is not a table"),
        (PLAIN, {"source_column": "who"}, "no column 'who'.*'source', 'target', 'weight'"),
        ("1,2\n2,3\n", {"weighted": True}, "Omit weighted=True"),
        ("a,b,x,y\n1,2,3,4\n", {"weighted": True}, "`weight_column` to one of 'x', 'y'"),
        ("1,2,1\n2,3,-1\n", {"weighted": True}, "'2', '3' has the weight '-1'"),
        ("1,2,1\n2,3,\n", {"weighted": True}, "'2', '3' has the weight ''"),
        ("1;2;1,250\n2;3;900\n", {"weighted": True}, "decimal or a thousands separator"),
    ],
)
def test_invalid_edge_list_raises(read, content, options, message):
    with pytest.raises(InputError, match=f"edges.csv.*{message}"):
        read(content, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("leading_rows", [1, 3000])
def test_encoding_is_detected(read, write, encoding, leading_rows):
    content = "from,to\n" + "a,b\n" * leading_rows + "Zoë,€5\n"
    assert read(write("e.csv", content.encode(encoding))).node_ids.tolist() == ["Zoë", "a", "b", "€5"]


@pytest.mark.parametrize("rows", [100, 200_000])
@pytest.mark.parametrize("fraction", [0.9, 0.99999])
def test_truncated_gzip_raises(read, tmp_path, rows, fraction):
    compressed = gzip.compress("".join(f"{i},{i + 1}\n" for i in range(rows)).encode(), 1)
    (path := tmp_path / "e.csv.gz").write_bytes(compressed[: int(fraction * len(compressed))])
    with pytest.raises(InputError, match=r"cannot read .*e\.csv\.gz"):
        read(path)


def test_parquet_preserves_ids_and_rejects_nulls_and_truncation(read, edges_of, tmp_path):
    sources, targets = map(list, zip(*NAMED, strict=True))
    columns = {"weight": list(NAMED.values()), "dst": pa.array(targets).dictionary_encode(), "src": sources}
    pq.write_table(pa.table(columns), path := tmp_path / "e.parquet")
    assert edges_of(read(path, weighted=True)) == NAMED
    pq.write_table(pa.table({"a": [2**62 + 1, 5], "b": [5.0, 6.0]}), path)
    assert read(path).node_ids.tolist() == [5, 6, 2**62 + 1]
    pq.write_table(pa.table({"a": [1, None], "b": [2, 3]}), path)
    with pytest.raises(InputError, match="lacks an end"):
        read(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot read"):
        read(path)


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("max_in_memory_edges", [1000, 10_000])
def test_multiple_blocks_preserve_edges_and_weights(
    read, edges_of, monkeypatch, delimiter, max_in_memory_edges
):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(id_index, "MAX_IN_MEMORY_EDGES", max_in_memory_edges)
    pairs = np.random.default_rng(0).integers(300, size=(4000, 2))
    expected = {(f"né{u}", f"né{v}"): row + 1 for row, (u, v) in enumerate(pairs) if u != v}
    content = "".join(delimiter.join((u, v, f"{weight}\n")) for (u, v), weight in expected.items())
    assert edges_of(read(content, weighted=True)) == expected


IDS = st.text("ab7 0.,;|'\"é北#-", min_size=1, max_size=5).map(lambda name: f"n{name}x")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(pairs=st.lists(st.tuples(IDS, IDS), min_size=1, max_size=8), delimiter=st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(read, edges_of, pairs, delimiter):
    csv.writer(content := io.StringIO(), delimiter=delimiter).writerows([("source", "target"), *pairs])
    data = read(content.getvalue())
    assert data.node_ids.tolist() == sorted({end for pair in pairs for end in pair})
    assert edges_of(data).keys() == {(u, v) for u, v in pairs if u != v}


@pytest.mark.parametrize(
    "header",
    ["tx_id,from_account,to_account", "year,user_a,user_b", "time,sourceUser,targetUser", "n,id1,id2"],
)
def test_paired_endpoint_names_are_detected_at_any_position(read, edges_of, header):
    assert set(edges_of(read(f"{header}\n2001,1,2\n2002,2,3\n"))) == {("1", "2"), ("2", "3")}


@pytest.mark.parametrize(
    "text", ["type,u,v\nK,1,2\nK,2,3", "u,rel,v\n1,K,2\n2,L,3", "ts,u,v\n70,1,2\n90,2,3"]
)
def test_attribute_columns_are_not_endpoints(read, edges_of, text):
    assert set(edges_of(read(text))) == {("1", "2"), ("2", "3")}


def test_integer_triples_require_column_options(read):
    with pytest.raises(InputError, match="`source_column`"):
        read("".join(f"{i * 7 % 30},knows,{i * 11 % 30}\n" for i in range(40)))


def test_validity_date_columns_are_not_endpoints(read, edges_of):
    assert set(edges_of(read("user,friend,valid_from,valid_to\n1,2,2001,2002\n"))) == {("1", "2")}


@pytest.mark.parametrize("header", ["", "X,p,q\n"])
def test_unnamed_row_numbers_require_column_options(read, header):
    with pytest.raises(InputError, match="`source_column`"):
        read(header + "".join(f"{i},{i * 7 % 30},{i * 11 % 30}\n" for i in range(40)))


def test_pandas_default_header_requires_header_option(read, edges_of):
    with pytest.raises(InputError, match="header='yes'"):
        read("0,1\n105,107\n107,109\n")
    assert set(edges_of(read("0,1\n2,3\n", header="yes"))) == {("2", "3")}
    assert set(edges_of(read("0 1\n1 2\n"))) == {("0", "1"), ("1", "2")}


def test_parquet_uuids_become_strings(read, edges_of, tmp_path):
    endpoints = ("ffffffff-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002")
    table = duckdb.sql(f"SELECT '{endpoints[0]}'::UUID AS src, '{endpoints[1]}'::UUID AS dst")
    table.write_parquet(str(tmp_path / "edges.parquet"))
    assert set(edges_of(read(tmp_path / "edges.parquet"))) == {endpoints}


WRITERS = {
    "e.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "e.feather": lambda frame, path: frame.to_feather(path),
    "e.parquet": lambda frame, path: frame.to_parquet(path),
    "e.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "e.ndjson": lambda frame, path: path.write_text("\n".join(map(str, frame.to_numpy(object).tolist()))),
    "e.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_directory_and_pattern_give_same_graph(read, edges_of, tmp_path, name):
    frame = pd.DataFrame({"source": [7, 10**13, 9, 9], "target": [8, 7, 8, 7], "weight": [0.5, 2, 3, 4]})
    expected = {(str(u), str(v)): w for u, v, w in frame.itertuples(index=False)}
    WRITERS[name](frame, tmp_path / name)
    (directory := tmp_path / "parts").mkdir()
    (directory / "_SUCCESS").write_text("done")
    for part in range(2):
        WRITERS[name](frame[2 * part : 2 * part + 2], directory / f"{part}-{name}")
    for source in (tmp_path / name, directory, directory / f"*-{name}"):
        assert edges_of(read(source, weighted=True)) == expected


@pytest.mark.parametrize("orient", ["records", "values"])
def test_json_array_is_read_as_table(read, write, edges_of, orient):
    frame = pd.read_csv(io.StringIO(PLAIN))
    assert edges_of(read(write("e.json", frame.to_json(orient=orient, indent=1)), weighted=True)) == NAMED


def test_bars_delimit_names_with_spaces(read):
    content = "Ann Lee|Bob Ray|1|7\nBob Ray|Cy Ng|2|8\n"
    assert read(content).node_ids.tolist() == ["Ann Lee", "Bob Ray", "Cy Ng"]


def test_id_in_two_unicode_forms_logs_warning(read, caplog):
    assert len(read("from,to\nZo\xeb,ann\nZoe\u0308,ann\n").node_ids) == 3
    assert "two Unicode forms" in caplog.text


def test_directory_of_unrelated_tables_raises(read, write, tmp_path):
    write("edges.csv", "source,target\n1,2\n")
    write("labels.csv", "id,label\n1,0\n")
    with pytest.raises(InputError, match=r"labels\.csv does not start as"):
        read(tmp_path)


def test_load_reads_standard_input(edges_of, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PLAIN.encode())))
    assert edges_of(load("-", weighted=True, directed=True)) == NAMED


def test_repeated_header_is_skipped(read, edges_of):
    assert edges_of(read("follower,followee\n1,2\n\ufefffollower,followee\n2,3\n3,10\n")) == NUMBERS


def test_ids_with_comment_prefix_are_preserved(read):
    data = read("from,to\nann,bob\n% off,bob\n# 1 fan,ann\n")
    assert data.node_ids.tolist() == ["# 1 fan", "% off", "ann", "bob"]


def test_missing_ends_skips_or_keeps_null_endpoints(read, edges_of, caplog):
    data = read("from,to\n1,2.0\n77,\n2,3.0\n88,NULL\n3,10.0\n", missing_ends="skip")
    assert (data.node_ids.tolist(), edges_of(data)) == ([1, 2, 3, 10], NUMBERS)
    assert "skipped 2 of 5 rows" in caplog.text
    assert read("from,to\na,NULL\n", missing_ends="keep").node_ids.tolist() == ["NULL", "a"]


def test_summary_describes_endpoint_types(read):
    one_type = read("user,friend\n1,2\n2,3\n", types="user,user")
    assert (len(one_type.node_ids), one_type.endpoint_description) == (
        3,
        "endpoints read from 'user' and 'friend', as one node type",
    )
    assert (
        read("user,item\n1,8\n2,8\n").endpoint_description
        == "endpoints read from 'user' and 'item', which share no id"
    )
    assert read("user,item\n1,1\n", types="user,item").endpoint_description.endswith(
        "as the types 'user' and 'item'"
    )


def test_duplicate_weights_are_summed_and_directions_take_maximum(read, edges_of):
    data = read("from,to,w\na,b,2\nb,a,3\na,b,2\n", directed=False, weighted=True)
    assert edges_of(data) == {("a", "b"): 4, ("b", "a"): 4}


def test_outlier_id_length_raises(read):
    with pytest.raises(InputError, match="999 characters"):
        read("from,to\n" + "".join(f"n{i},n{i + 1}\n" for i in range(20_000)) + "n0," + "x" * 999)
