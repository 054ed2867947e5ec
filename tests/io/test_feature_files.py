import io
import json
import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from dgl_infomax.errors import InputError
from dgl_infomax.io.node_table import concatenate_columns
from dgl_infomax.io.options import FileOptions
from dgl_infomax.preprocessing import parsing

EDGES = "from,to\na,b\nb,c\nc,d\n"
NODES = """id,age,city,member,pay
a,31,Oslo,true,1200.5
b,,Lima,false,-80.25
c,45,Oslo,true,0.5
d,22,Lima,false,33000
e,60,Oslo,false,7
"""


def to_dense(data):
    return data.features.to_dense().numpy()


def get_rules(data):
    return {rule["column"]: rule for rule in data.preprocessing["columns"]}


def test_columns_agree_with_scikit_learn(read):
    data = read(EDGES, features=NODES)
    age = StandardScaler().fit_transform([[31], [np.nan], [45], [22], [60]])
    city = OneHotEncoder(sparse_output=False).fit_transform([["O"], ["L"], ["O"], ["L"], ["O"]])
    pay = StandardScaler().fit_transform([[1200.5], [-80.25], [0.5], [33000], [7]])
    expected = np.hstack([np.nan_to_num(age), np.isnan(age), city, [[1], [0], [1], [0], [0]], pay])
    assert data.node_ids.tolist() == list("abcde")
    np.testing.assert_allclose(to_dense(data), expected, atol=1e-6)


def reverse_rows_and_columns(table):
    header, *rows = (",".join(reversed(line.split(","))) for line in table.split())
    return "\n".join([header, *reversed(rows)])


EQUIVALENT_TABLES = {
    "rows and columns reversed": reverse_rows_and_columns(NODES),
    "decimal comma": NODES.replace(",", ";").replace(".", ","),
    "thousands points": NODES.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "decimal comma, spaces": NODES.replace(",,", ",NA,").replace(",", " ").replace(".", ","),
    "thousands commas": NODES.replace("33000", '"33,000"'),
    "capitals": NODES.replace("id,age,city", "ID,Age,CITY")
    .replace("true", "TRUE")
    .replace("Oslo", "OSLO", 1),
    "title": "People,,,,\n,,,,\nWho,,Where,,\n" + NODES,
    "commented header": "# " + NODES,
    "another name for the ids": NODES.replace("id,", "person,"),
    "NA": NODES.replace(",,", ",NA,"),
    "spreadsheet error": NODES.replace(",,", ",#DIV/0!,"),
    "minus sign and currency": NODES.replace("-", "−").replace(",7", ",$7"),
    "a row twice": NODES + "e,60,Oslo,false,7\n",
    "trailing delimiter": NODES.replace("\n", ",\r\n"),
    "no header": NODES.split("\n", 1)[1],
    "pandas' index": "".join(f"{i - 1 if i else ''},{row}\n" for i, row in enumerate(NODES.split())),
    "Neptune": NODES.replace("id,age,city", "~id,age:Int,city:String"),
}


@pytest.mark.parametrize("form", EQUIVALENT_TABLES)
def test_equivalent_tables_yield_equal_features(read, form):
    assert torch.equal(
        read(EDGES, features=EQUIVALENT_TABLES[form]).features, read(EDGES, features=NODES).features
    )


def test_json_records_are_a_table(read, write):
    records = pd.read_csv(write("n.csv", NODES)).to_json(orient="records")
    assert read(EDGES, features=write("n.json", records)).features.equal(read(EDGES, features=NODES).features)


def test_parquet_equals_csv_and_expands_vectors(read, write, tmp_path):
    table = pd.read_csv(write("n.csv", NODES), index_col="id").astype({"city": "category"})
    table.to_parquet(path := tmp_path / "n.parquet")
    assert torch.equal(read(EDGES, features=path).features, read(EDGES, features=NODES).features)
    nested = {
        "v": [[i, -i] for i in range(5)],
        "raw": [bytes([200 + i]) for i in range(5)],
        "tags": [["x", "y"], ["x"]] * 2 + [[]],
    }
    pd.DataFrame(nested, table.index).to_parquet(path)
    assert list(get_rules(read(EDGES, features=path))) == ["tags", "v[0]", "v[1]"]


@pytest.mark.parametrize(
    "form", ['"[{}, {}]"', "[{} {}]", "{};{}", '"{}, {}"', '"{},{}"', "{} {}", '"({}, {})"']
)
def test_vectors_in_text_cells_are_expanded(read, form):
    rows = [(node, i / 2, 1.5**i) for i, node in enumerate("abcd")]
    vectors = read(EDGES, features="id,v\n" + "".join(f"{n},{form.format(x, y)}\n" for n, x, y in rows))
    np.testing.assert_allclose(to_dense(vectors), StandardScaler().fit_transform([r[1:] for r in rows]), 1e-6)


def test_notes_report_the_outcome_of_each_column(read, caplog):
    table = "id,user_id,bio,kind,joined,seen,skip,label\n" + "".join(
        f"{node},{900 + i},about {node},person,2024-01-0{i + 1},0{i + 1}/02/2024,{i},{i % 2}\n"
        for i, node in enumerate("abcde")
    )
    with caplog.at_level(logging.INFO):
        data = read(EDGES, features=table, ignore_columns="skip", dates="day-first")
    assert set(data.preprocessing["notes"]) == {
        "features (numbers, scaled): 'joined', 'seen'",
        "left out (the id): 'id'",
        "left out (the label): 'label'",
        "left out (as asked): 'skip'",
        "left out (another id): 'user_id'",
        "left out (text that differs for most nodes): 'bio'",
        "left out (only one value): 'kind'",
    }
    assert set(data.preprocessing["notes"]) <= set(caplog.messages)


def test_linqs_table_stays_sparse_and_excludes_the_class_column(read, write):
    words = np.random.default_rng(0).random((40, 30)) < 0.04
    rows = (
        f"{i * 7}\t" + "\t".join(map(str, row.astype(int))) + f"\t{'AB'[i % 2]}\n"
        for i, row in enumerate(words)
    )
    content = write("g.content", "".join(rows))
    for options in ({}, {"labels": content}, {"label_column": "-1"}):
        data = read("0\t7\n7\t14\n", features=content, **options)
        assert data.features.is_sparse_csr
        np.testing.assert_array_equal(to_dense(data), words)
        assert data.labels.tolist() == [0, 1] * 20


def test_column_named_like_the_label_column_is_excluded(read):
    data = read(EDGES, features=NODES, labels="node,City\na,Oslo\nb,Lima\n")
    assert list(get_rules(data)) == ["age", "member", "pay"]


def test_skewed_column_is_log_scaled_and_sparse_column_is_not_centered(read):
    views = np.round(np.exp(np.random.default_rng(0).normal(5, 3, 200)))
    table = "id,rare,views\n" + "".join(f"{i},{i * (i < 5)},{count}\n" for i, count in enumerate(views))
    x = to_dense(read("from,to\n0,1\n", features=table))
    np.testing.assert_allclose(x[:6, 0], [0, 0.25, 0.5, 0.75, 1, 0])
    np.testing.assert_allclose(x[:, 1:], StandardScaler().fit_transform(np.log1p(views)[:, None]), atol=1e-6)


def test_id_column_is_detected_by_matching_node_ids(read):
    data = read("from,to\n0,1\n1,2\n", features="id,new_id,x\n901,2,1\n1,0,0\n903,1,0\n")
    assert to_dense(data).tolist() == [[0], [0], [1]]
    both = "id,new_id,x\n0,2,1\n1,0,0\n2,1,0\n"
    with pytest.raises(InputError, match="`id_column`"):
        read("from,to\n0,1\n1,2\n", features=both)
    assert to_dense(read("from,to\n0,1\n1,2\n", features=both, id_column="id")).tolist() == [[1], [0], [0]]


@pytest.mark.parametrize("header", ["", ",0,1,2\n", "id,0,1,2\n", "0,1,2,3\n", "who,2019,2020,2021\n"])
def test_numeric_headers_are_detected(read, header):
    data = read("from,to\n0,1\n1,2\n", features=header + "9,1,1,0\n2,0,0,1\n1,0,1,0\n0,1,0,0\n")
    assert data.node_ids.tolist() == [0, 1, 2, 9]
    assert to_dense(data).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]]


def test_a_table_without_ids_or_header_is_in_the_order_of_the_ids(read):
    data = read("from,to\n0,1\n1,2\n", features="0.5,1\n1.5,0\n2.5,0\n3.5,1\n")
    assert to_dense(data)[:, 1].tolist() == [1, 0, 0, 1]


def test_table_without_usable_columns_only_adds_nodes(read):
    data = read("1,2\n", features="Id,Label\n1,Ann\n2,Bob\n3,Cy\n")
    assert (len(data.features), data.labels, data.preprocessing) == (3, None, {"kind": "structural"})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (NODES.replace("\nb,", "\nB,"), "'B' where the graph has 'b'"),
        (NODES + "a,32,Oslo,true,1200.5\n", "different rows for the ids 'a'.*Keep one"),
        (NODES + "Total,158,,,34127.75\n", "is a sum"),
        (NODES + "Source: our CRM,,,,\n", "or a note"),
        (NODES + "f,30,Os", "got 3"),
        (NODES.replace(",7", ",inf"), "'pay' holds numbers, but the row of 'e' has 'inf'"),
        ("id,x\na,ca. 5\n" + "".join(f"{n},{ord(n)}\n" for n in "bcdefghijklmn"), "row of 'a' has 'ca. 5'"),
        ("x,y\n1,2\n3,4\n", "none of the columns 'x', 'y' holds the graph's ids"),
    ],
)
def test_invalid_tables_are_rejected(read, table, message):
    with pytest.raises(InputError, match=f"features.csv.*{message}"):
        read(EDGES, features=table)


def test_stored_preprocessing_is_applied_to_a_new_graph(read):
    old = read(EDGES, features=NODES)
    fitted = json.loads(json.dumps(old.preprocessing))
    table = "Pay,extra,member,city,AGE,id\n0.5,1,true,Oslo,45,x\n,2,no,Rome,22,y\n"
    new = read("from,to\nx,y\n", features=table, preprocessing=fitted)
    assert torch.equal(new.features[0], old.features[2])
    assert new.features[1].tolist() == [old.features[3, 0].item(), 0, 0, 0, 0, 0]
    assert new.preprocessing == old.preprocessing
    with pytest.raises(InputError, match="lacks the columns 'city'"):
        read(EDGES, features=NODES.replace("city", "town"), preprocessing=fitted)
    with pytest.raises(InputError, match="'city' cannot be left out"):
        read(EDGES, features=NODES, label_column="city", preprocessing=fitted)
    with pytest.raises(
        InputError, match="trained with a table of features, and this graph comes with no features"
    ):
        read(EDGES, preprocessing=fitted)
    with pytest.raises(InputError, match="trained with no features, and this graph comes with a table"):
        read(EDGES, features=NODES, preprocessing={"kind": "structural"})


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_row_i_of_a_matrix_is_the_node_with_id_i(read, edges_of, tmp_path, name):
    def save_matrix(matrix):
        path = tmp_path / name
        np.save(path, matrix) if name == "x.npy" else scipy.sparse.save_npz(
            path, scipy.sparse.csc_array(matrix)
        )
        return path

    matrix = np.arange(12.0).reshape(6, 2)
    data = read("4,1\n1,3\n", features=save_matrix(matrix))
    np.testing.assert_array_equal(to_dense(data), matrix)
    assert data.node_ids.tolist() == list(range(6))
    assert edges_of(data).keys() == {("4", "1"), ("1", "3")}
    for unknown_id in ("7", "-1", "ann", "01", str(10**12)):
        with pytest.raises(InputError, match=f"nodes '{unknown_id}'.*must be 0 to 5"):
            read(f"1,{unknown_id}\n", features=save_matrix(matrix))
    with pytest.raises(InputError, match="NaN or infinity, first in row 2"):
        read("4,1\n", features=save_matrix(np.where(matrix == 5, np.nan, matrix)))


def test_feature_ids_keep_their_columns_in_another_graph(read, write):
    old = read("a,b\nb,a\n", features=write("f.json", '{"b": [3, 3, 0], "a": [1], "c": []}'))
    assert to_dense(old).tolist() == [[0, 1, 0, 0], [1, 0, 0, 1], [0, 0, 0, 0]]
    new = read("1,2\n", features=write("f.json", '{"1": [1, 9], "2": [2]}'), preprocessing=old.preprocessing)
    assert to_dense(new).tolist() == [[0, 1, 0, 0], [0, 0, 1, 0]]


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ([[10**12, 5], [5]], [[1, 1], [1, 0]]),
        ([["red", "big"], ["red"]], [[1, 1], [0, 1]]),
        ([[0, 2], [1, 2]], [[1, 0, 1], [0, 1, 1]]),
        ([[0.5, 2], [-1, 0]], [[0.5, 2], [-1, 0]]),
        ([[0, 0, 1], [1, 0, 1]], [[0, 0, 1], [1, 0, 1]]),
    ],
)
def test_json_holds_sets_or_vectors(read, write, lists, expected):
    path = write("f.json", json.dumps({"2": lists[1], "1": lists[0]}))
    assert to_dense(read("1,2\n", features=path)).tolist() == expected


@pytest.mark.parametrize(
    "content",
    [
        '{"1": [1], "2": [2',
        '{"7": [1]}',
        '{"1": [1], "2": [2], "1": [3]}',
        '{"1": [1], "2": [null]}',
        '{"1": [1], "2": ["x"]}',
        '{"1": [0.5], "2": [1, 2]}',
        '{"1": [], "2": []}',
        "[[1], [2]]",
        "[" * 5000,
    ],
    ids=range(9),
)
def test_invalid_json_is_rejected(read, write, content):
    with pytest.raises(InputError, match=r"f\.json"):
        read("1,2\n", features=write("f.json", content))


@pytest.mark.parametrize("width", [1, 2, 4])
def test_pandas_default_header_is_not_read_as_a_row(read, width):
    rows = [list(range(width))] + [[value] * width for value in (0.5, 9.5, 2.5)]
    data = read("src,dst\n0,1\n1,2\n", features="".join(",".join(map(str, row)) + "\n" for row in rows))
    assert data.node_ids.tolist() == [0, 1, 2]
    assert data.features[:, 0].argsort().tolist() == [0, 2, 1]


def test_row_numbers_and_ids_of_one_range_require_id_column(read):
    edges = "src,dst\n" + "".join(f"{i},{i + 1}\n" for i in range(29))
    features = "".join(f"{i},{29 - i},{i}.5\n" for i in range(30))
    with pytest.raises(InputError, match="`id_column`"):
        read(edges, features=features)


def test_headerless_row_numbers_are_excluded(read):
    data = read("from,to\nn0,n1\n", features="".join(f"{i},n{i},{i % 2}\n" for i in range(30)))
    assert list(get_rules(data)) == ["column 3"]


def test_parquet_range_index_is_read_as_ids(read, tmp_path):
    pd.DataFrame({"x": [0.5, 9.5, 2.5]}, pd.RangeIndex(30, 0, -10, name="id")).to_parquet(
        tmp_path / "x.parquet"
    )
    data = read("src,dst\n10,20\n20,30\n", features=tmp_path / "x.parquet")
    assert data.node_ids[data.features[:, 0].argsort()].tolist() == [30, 10, 20]


def load_column(read, cells, **options):
    table = pd.DataFrame({"id": range(len(cells)), "x": cells}).to_csv(index=False)
    return to_dense(read("from,to\n0,1\n", features=table, **options))


@pytest.mark.parametrize(
    "form",
    [
        "%m/%d/%Y",
        "%d/%m/%y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%Y年%m月%d日",
        "%d. %m. %Y",
        "%d%b%Y",
        "%Y-%b-%d",
        "%Y%m%dT%H%M%S",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%b %d, %Y",
        "%d-%b-%y",
        "%A, %d %B %Y",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%dT%H:%M:%SZ",
    ],
)
def test_date_formats_are_parsed_as_days(read, form):
    days = np.array([0, 3, 14, 40, 400])
    dates = (pd.Timestamp("2023-01-02") + pd.to_timedelta(days, "D")).strftime(form)
    np.testing.assert_allclose(load_column(read, dates)[:, 0], (days - days.mean()) / days.std(), rtol=1e-5)


@pytest.mark.parametrize(
    "cells",
    [
        ["-$3.25", "$1,200.00", "$0.50"],
        ["($3.25)", "US$ 1,200", "$.5"],
        ["3,25- €", "1.200,00 €", "0,50 €"],
        ["CHF -3.25", "CHF 1'200", "CHF 0.5"],
        ["SEK -3.25", "SEK 1,200", "SEK 0.5"],
        ["–3,25", "1.200,-", "0,50"],
        ["'-3.25", "'1200", "'0.5"],
        ["-3.25 m²", "1200 m²", "0.5 m²"],
        ["-3.25D+00", "1.2D+03", "5.0D-01"],
        ["-3.25 kg", "1200 kg", "0.5 kg"],
    ],
)
def test_amount_formats_are_parsed_as_numbers(read, cells):
    np.testing.assert_allclose(
        load_column(read, cells), StandardScaler().fit_transform([[-3.25], [1200], [0.5]]), 1e-6
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["Dec-22", "Jan-23", "Apr-23"],
        ["2022Q4", "2023Q1", "2023Q3"],
        ["9:00:00", "42:05:01", "3 days 00:00:00"],
    ],
)
def test_months_quarters_and_durations_keep_their_order(read, cells):
    assert load_column(read, cells).argsort(axis=0).tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("form", ["Lot {}", "iOS 17.{}", "E11.6{}", "Python 3.1{}"])
def test_numbered_categories_are_one_hot_encoded(read, form):
    assert load_column(read, list(map(form.format, "123123"))).shape == (6, 3)


def test_ambiguous_dates_and_decimals_require_an_option(read):
    dates = ["01/02/2024", "02/01/2024"]
    with pytest.raises(InputError, match="dates='day-first'"):
        load_column(read, dates)
    assert [load_column(read, dates, dates=order)[0, 0] for order in ("day-first", "month-first")] == [1, -1]
    with pytest.raises(InputError, match="which number is the day"):
        load_column(read, [f"24-01-{day:02}" for day in range(1, 20)])
    table = "id;x\na;1,250\nb;900\n"
    signs = [
        read("from,to\na,b\n", features=table, decimal=separator).features[0, 0]
        for separator in ("point", "comma")
    ]
    assert signs == [1, -1]
    with pytest.raises(InputError, match="holds numbers"):
        load_column(read, [f"{i}.5{'kM'[i % 2]}" for i in range(30)])


def test_placeholders_among_numbers_are_missing_values(read):
    ages = [str(age) if age % 3 else "" for age in range(20, 50)]
    expected = load_column(read, ages)
    assert (load_column(read, [age or "Unknown" for age in ages]) == expected).all()
    with pytest.raises(InputError, match=r"'withheld'.*`missing`"):
        load_column(read, [age or "withheld" for age in ages])
    assert (load_column(read, [age or "withheld" for age in ages], missing="withheld") == expected).all()


def test_row_of_years_is_a_header(read):
    data = read("from,to\nChad,Peru\n", features="country,2000,2010\nChad,1,0\nPeru,0,1\n")
    assert (data.node_ids.tolist(), to_dense(data).tolist()) == (["Chad", "Peru"], [[1, 0], [0, 1]])


def test_ambiguous_first_row_requires_features_header(read):
    table = "0,1\n0,0\n1,1\n1,0\n"
    with pytest.raises(InputError, match="features_header='yes'"):
        read("from,to\n0,1\n1,2\n", features=table)
    assert to_dense(read("from,to\n0,1\n1,2\n", features=table, features_header="yes")).tolist() == [
        [0, 0],
        [1, 1],
        [1, 0],
    ]


def test_nodes_without_a_row_have_missing_values(read, caplog):
    data = read(EDGES, features="id,x\na,1\nb,5\nd,3\n")
    np.testing.assert_allclose(to_dense(data), [[-(1.5**0.5), 0], [1.5**0.5, 0], [0, 1], [0, 0]], 1e-6)
    assert "1 nodes have no row" in caplog.text
    with pytest.raises(InputError, match="wrong column"):
        read(EDGES, features="id,x\na,1\nx,5\ny,3\nz,2\n")
    with pytest.raises(InputError, match=r"'7' where the graph has '007'.*leading zeros"):
        read("from,to\n007,100\n100,200\n", features="id,x\n7,1\n100,5\n200,3\n")


def test_several_tables_are_joined_by_id(read, write):
    table = pd.read_csv(write("n.csv", NODES))
    table[["id", "age", "pay", "city"]].to_csv(first := write("1.csv", ""), index=False)
    table[::-1].rename(columns={"id": "who"})[["city", "who", "member"]].to_parquet(
        second := write("2.parquet", ""), index=False
    )
    assert torch.equal(read(EDGES, features=[first, second]).features, read(EDGES, features=NODES).features)


def test_arrays_match_one_based_ids(read, tmp_path):
    np.save(x := tmp_path / "x.npy", [[10.0], [20], [30]])
    np.save(y := tmp_path / "y.npy", [1, 0, 0])
    data = read("from,to\n3,1\n1,2\n", features=x, labels=y)
    assert (data.node_ids.tolist(), to_dense(data).ravel().tolist(), data.labels.tolist()) == (
        [1, 2, 3],
        [10, 20, 30],
        [1, 0, 0],
    )


def test_format_1_rules_are_applied(read):
    columns = [
        {"column": "n", "type": "number", "log": False, "mean": 2.0, "scale": 4.0, "gaps": True},
        {"column": "ok", "type": "flag"},
        {"column": "tags", "type": "category", "mark": "[,;|]", "categories": ["x", "y"]},
    ]
    table = "id,n,ok,tags\na,10,yes,\"['X', 'y']\"\nb,,,['y']\n"
    data = read("from,to\na,b\n", features=table, preprocessing={"kind": "table", "columns": columns})
    assert to_dense(data).tolist() == [[2, 0, 1, 1, 1], [0, 1, 0, 0, 1]]


def test_integer_vectors_in_text_are_expanded_and_id_lists_are_not(read):
    vectors = [[1, 0, 0, 1], [0, 1, 0, 0], [1, 1, 1, 0], [0, 0, 1, 1]]
    assert load_column(read, [",".join(map(str, row)) for row in vectors]).tolist() == vectors
    assert load_column(read, ["1;2", "2;3", "1;3"] * 2)[:3].tolist() == [[1, 1, 0], [0, 1, 1], [1, 0, 1]]


@pytest.mark.parametrize("cell", ["0.5, 1.5", "0.5, oops, 1.5"])
def test_malformed_vector_is_rejected_with_its_row(read, cell):
    cells = [f"{i}.5, 1.{i}, -{i}.25" for i in range(20)]
    with pytest.raises(InputError, match=r"expected a vector of 3 numbers .* row of '20'"):
        load_column(read, [*cells, cell])


def test_stored_category_rule_is_applied_to_vector_like_cells(read):
    rule = {"column": "x", "type": "category", "mark": None, "categories": ["0.5, 1.5", "2.5, 3.5"]}
    fitted = {"kind": "table", "columns": [rule]}
    assert load_column(read, ["2.5, 3.5", "0.5, 1.5"], preprocessing=fitted).tolist() == [[0, 1], [1, 0]]


def test_mask_columns_define_the_split_and_are_not_features(read):
    table = "node_id,x,label,train_mask,val_mask,test_mask\n" + "".join(
        f"{node},{i},{i % 2},{i < 2},{i == 2},{i > 2}\n" for i, node in enumerate("edcba")
    )
    data = read(EDGES, features=table)
    assert list(get_rules(data)) == ["x"]
    assert [part.tolist() for part in data.split.parts] == [[3, 4], [2], [0, 1]]


@pytest.mark.parametrize("ids", [["0", "1", "2"], ["id", 'the"', "#x,y"]])
@pytest.mark.parametrize("line_end", ["\n", " \n", "\r\n"])
def test_word2vec_text_is_matched_by_id(read, write, ids, line_end):
    vectors = np.array([[0.5, -1.25], [2.0, 0.75], [-3.5, 0.125]])
    lines = ["3 2", *(f"{node} {x} {y}" for node, (x, y) in zip(ids, vectors, strict=True))]
    edges = pd.DataFrame({"source": ids[:2], "target": ids[1:]})
    data = read(edges, features=write("v.emb", line_end.join(lines) + line_end))
    expected = StandardScaler().fit_transform(vectors)[np.argsort(ids)]
    np.testing.assert_allclose(to_dense(data), expected, 1e-6)
    with pytest.raises(InputError, match=r"v\.emb.*declares 3 vectors, got 2"):
        read(edges, features=write("v.emb", line_end.join(lines[:-1]) + line_end))


def test_large_integral_floats_are_features_unless_named_as_ids(read):
    amounts = np.float32([2e7, 3e7, 7e7, 9e7])
    data = read(EDGES, features=pd.DataFrame({"id": list("abcd"), "amount": amounts}))
    np.testing.assert_allclose(to_dense(data), StandardScaler().fit_transform(amounts[:, None]), 1e-6)
    with pytest.raises(InputError, match="digits"):
        read("from,to\n20000000,30000000\n", features=pd.DataFrame({"id": amounts, "x": [1, 0, 0, 1]}))


@pytest.mark.parametrize("null", ["", "NULL", "\\N", "NaN", "NA"])
@pytest.mark.parametrize("suffix", ["", ".0"])
def test_rows_without_an_id_are_skipped(read, caplog, null, suffix):
    table = f"id,x\n2{suffix},1\n{null},7\n0{suffix},0\n{null},8\n1{suffix},1\n"
    data = read("from,to\n0,1\n1,2\n", features=table)
    assert (data.node_ids.tolist(), to_dense(data).tolist()) == ([0, 1, 2], [[0], [1], [1]])
    assert "skipped 2 rows that have no id" in caplog.text


def test_row_without_an_id_is_skipped_among_string_ids(read):
    assert read(EDGES, features=NODES + ",1,Oslo,true,2\n").features.equal(
        read(EDGES, features=NODES).features
    )


def make_durations(seconds, unit):
    ticks = np.array(seconds, "m8[s]").astype(f"m8[{unit}]")
    return pa.table({"id": list("abcd"), "age": pa.array(ticks)})


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_encode_equally_in_every_unit(read, unit):
    seconds = [60, -7200, 86400, 400_000]
    trained = read(EDGES, features=make_durations(seconds, "s"))
    assert get_rules(trained)["age"]["mean"] == pytest.approx(np.mean(seconds) / 86400)
    table = make_durations(seconds, unit)
    for features in (table, table.to_pandas().to_csv(index=False), [table, make_durations(seconds, "ms")]):
        later = read(EDGES, features=features, preprocessing=trained.preprocessing)
        np.testing.assert_allclose(to_dense(later), to_dense(trained), 1e-6)
    with pytest.raises(InputError, match="expected a duration"):
        read(EDGES, features="id,age\na,60\nb,7200\nc,1\nd,2\n", preprocessing=trained.preprocessing)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([21_600, None], pa.time32("s")),
        pa.array([21_600 * 10**9, None], pa.time64("ns")),
        pa.array([21_600_000, None], pa.timestamp("ms", "Asia/Tokyo")),
        pa.array([(0, 0, 21_600 * 10**9), None], pa.month_day_nano_interval()),
    ],
)
def test_temporal_types_are_counted_in_days(column):
    np.testing.assert_allclose(parsing.parse_numbers(column, ",", "x", FileOptions())[0], [0.25, np.nan])


def test_stored_rule_without_a_unit_counts_arrow_ticks(read):
    rule = {"column": "age", "type": "number", "log": False, "mean": 2000.0, "scale": 1000.0, "gaps": False}
    data = read(
        EDGES, features=make_durations([1, 2, 3, 4], "ms"), preprocessing={"kind": "table", "columns": [rule]}
    )
    assert to_dense(data).ravel().tolist() == [-1, 0, 1, 2]


def test_superscripts_distinguish_categories_except_in_stored_nfkc_rules(read):
    assert load_column(read, ["10²", "102"] * 2).tolist() == [[0, 1], [1, 0]] * 2
    rule = {"column": "x", "type": "category", "mark": None, "categories": ["102", "m2"]}
    fitted = {"kind": "table", "columns": [rule]}
    assert load_column(read, ["10²", "M²"], preprocessing=fitted).tolist() == [[1, 0], [0, 1]]


def test_large_string_columns_encode_like_string_columns(read, monkeypatch):
    texts = ["the cat sat on a mat", "the dog sat on a log", "a cat and a dog", "on the mat it is", ""]
    table = pd.read_csv(io.StringIO(NODES)).assign(about=texts, v=[f"{i}.5;1.{i}" for i in range(5)])[::-1]
    content = table.to_csv(index=False)
    expected = [read(EDGES, features=content, ignore_columns=name).features for name in (None, "about")]
    monkeypatch.setattr(parsing, "_MAX_STRING_BYTES", 60)
    chunks = [pa.array(texts[:2]), pa.array(texts[2:])]
    assert concatenate_columns(["about"], [chunks])["about"].type == pa.large_string()
    for name, features in zip((None, "about"), expected, strict=True):
        assert read(EDGES, features=content, ignore_columns=name).features.equal(features)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,345.5"], [[-1], [1]]),
        (["(1,234.5)", "(2,345.5)"], [[1], [-1]]),
        (["(0.5, 1.5]", "(1.5, 2.5]"], [[1, 0], [0, 1]]),
        (["[0.50, 2.0]", "[2.0]"], [[1, 1], [0, 1]]),
    ],
)
def test_amounts_intervals_and_lists_are_not_vectors(read, cells, expected):
    assert load_column(read, cells * 2).tolist() == expected * 2
