import numpy as np
import pandas as pd
import pytest
import torch

from dgl_infomax.errors import InputError
from dgl_infomax.io.ids import as_ids
from dgl_infomax.io.labels import parse_labels, read_labels
from dgl_infomax.io.options import FileOptions
from dgl_infomax.io.selections import read_nodes, read_split

NAMES = np.array(["007", "NA", "New York", "d"])


def load_labels(path, node_ids, column=None, **options):
    return read_labels(path, as_ids(node_ids, path), FileOptions(label_column=column, **options))[0]


@pytest.mark.parametrize(
    "content",
    [
        "id,label\nd,red\n007,red\nNew York,blue\n",
        "d,red\n007,red\nNew York,blue\nNA,\n",
        "Colour;Who\nred;d\nRED;007\nblue;New York\nNA;NA\nblue;unknown\n",
        "name,bio,ml_target\nd,x,red\n007,y,red\nNew York,z,blue\nd,x,red\n",
        "who,team\nd,red\nunknown,green\n007,red\nwho,team\nNew York,blue\n",
        "id,red,blue\nd,1,0\n007,1,0\nNew York,0,1\nNA,,\n",
    ],
)
def test_single_label_formats_yield_equal_classes(write, content):
    labels, names = load_labels(write("l.csv", content), NAMES)
    assert (labels.tolist(), names) == ([1, -1, 0, 1], ["blue", "red"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.csv", "id,tags\n007,x;y\nNA,y\nd,z|x\n"),
        ("l.csv", 'id,tags\n007,"x, y"\nNA,y\nd,"z, x"\nNew York,\n'),
        ("l.csv", "id,tags\n007,\"['x', 'y']\"\nNA,['y']\nd,\"['z', 'x']\"\n"),
        ("l.csv", "007,x\n007,y\nNA,y\nd,z\nd,x\n"),
        ("l.csv", "id,x,y,z\n007,1,1,0\nNA,0,1,0\nd,1,0,1\n"),
        ("l.json", '{"007": ["x", "y"], "NA": "y", "d": ["z", "x"], "New York": null}'),
    ],
)
def test_multilabel_formats_yield_equal_matrices(write, name, content):
    labels, names = load_labels(write(name, content), NAMES)
    np.testing.assert_array_equal(labels, [[1, 1, 0], [0, 1, 0], [np.nan] * 3, [1, 0, 1]])
    assert names == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("cells", "expected", "names"),
    [
        (["10", "2.0", "-1", "NaN"], [1, 0, -1, -1], ["2", "10"]),
        (["1E+01", "2E+00", "2", ""], [1, 0, 0, -1], ["2", "10"]),
        (["-1", "1", "1", "-1"], [1, 0, 0, 1], ["1", "-1"]),
        (["NA", "EU", "NA", ""], [1, 0, 1, -1], ["EU", "NA"]),
        (["10²", "102", "１０２", "10²"], [0, 1, 1, 0], ["10²", "102"]),
        (["Maße", "Masse", "MASSE", "maße"], [1, 0, 0, 1], ["Masse", "maße"]),
        (["+", "-", "?", "-"], [0, 1, -1, 1], ["+", "-"]),
        (["+", "-", "0", ""], [1, 2, 0, -1], ["0", "+", "-"]),
        (["x", "-", "-", "NA"], [1, 0, 0, -1], ["-", "x"]),
        (["a", "-", "b", "a"], [0, -1, 1, 0], ["a", "b"]),
        (['"Arts, Crafts"', "Law", "Law", "?"], [0, 1, 1, -1], ["Arts, Crafts", "Law"]),
    ],
)
def test_cells_are_parsed_as_classes_or_missing(write, cells, expected, names):
    path = write("l.csv", "id,y\n" + "".join(f"{node},{cell}\n" for node, cell in enumerate(cells)))
    labels, class_names = load_labels(path, np.arange(4))
    assert (labels.tolist(), class_names) == (expected, names)


def test_row_i_of_an_array_or_a_bare_column_is_the_node_with_id_i(write, tmp_path):
    np.save(path := tmp_path / "y.npy", [5, np.nan, 7, 5])
    assert load_labels(path, np.array([2, 1, 3]))[0].tolist() == [1, -1, 0]
    assert load_labels(write("y.txt", "1\n0\n1\n0\n0\n"), np.arange(5))[0].tolist() == [1, 0, 1, 0, 0]
    assert load_labels(write("y.txt", "red\nblue\nred\n"), np.arange(3))[0].tolist() == [1, 0, 1]
    with pytest.raises(InputError, match="labels_header='yes'"):
        load_labels(write("y.txt", "color\nred\nblue\nred\n"), np.arange(3))
    with pytest.raises(InputError, match="no row for the nodes '4'"):
        load_labels(path, np.arange(5))


def test_label_file_sets_split_and_metric(read):
    edges = "from,to\n" + "".join(f"{i},{i + 1}\n" for i in range(39))
    data = read(edges, labels="".join(f"{i},{'ab'[i % 2]}\n" for i in range(20)))
    assert sorted([*data.split.train, *data.split.valid, *data.split.test]) == list(range(20))
    assert (data.metric, read(edges, labels="id,l\n1,a;b\n2,b\n").metric) == ("accuracy", "micro-f1")
    with pytest.raises(InputError, match="`label_column` requires a table"):
        read(edges, label_column="y")


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        ("id,a,b\n1,x,y\n2,y,x\n", None, "'a', 'b'. Specify the labels with `label_column`"),
        ("id,a,b\n1,x,y\n2,y,x\n", "c", "no column 'c'"),
        ("id,a,b\n1,x,y\n2,y,x\n", "a,b", "only 0 and 1"),
        ("id,y\nann,x\nbob,y\n", None, "labels none of the graph's nodes"),
        ("id,y\n" + "".join(f"{i},c{i}\n" for i in range(50)), None, "not classes"),
        ("id,y\n0,oops\n" + "".join(f"{i},{i}.5\n" for i in range(1, 50)), None, "'oops', so they are not"),
    ],
)
def test_invalid_labels_are_rejected(write, content, column, message):
    with pytest.raises(InputError, match=f"l.csv.*{message}"):
        load_labels(write("l.csv", content), np.arange(50), column)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.csv", "id,split\nd,Train\nNA,val\n007,test\nNew York,\n"),
        ("s.tsv", "d\ttraining\nNA\tdev\n007\ttest\n"),
        ("s.json", '{"train": ["d"], "valid_ids": ["NA"], "test": ["007"]}'),
    ],
)
def test_read_split_maps_ids_to_rows(write, name, content):
    split = read_split(write(name, content), NAMES)
    assert (split.name, split.train.tolist(), split.valid.tolist(), split.test.tolist()) == (
        name,
        [3],
        [1],
        [0],
    )


def test_a_split_of_masks_needs_no_validation_part(tmp_path):
    np.savez(path := tmp_path / "s.npz", train_mask=[True, False, True], test=[1])
    split = read_split(path, np.array([2, 1, 0]))
    assert (split.train.tolist(), split.valid.tolist(), split.test.tolist()) == ([0, 2], [], [1])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("d,train\nd,test\nNA,test\n", "'d' in two parts"),
        ("d,train\nNA,test\nzed,test\n", "'zed', which the graph does not have"),
        ("d,train\nNA,tset\n", "'tset'"),
        ("d,train\nNA,valid\n", "both training and test"),
    ],
)
def test_invalid_splits_are_rejected(write, rows, message):
    with pytest.raises(InputError, match=message):
        read_split(write("s.csv", "id,split\n" + rows), NAMES)


@pytest.mark.parametrize(
    "content", ["New York\n007\n\nNew York\n", "node_id\nNew York\n007\n", "id,note\nNew York,x\n007,y\n"]
)
def test_read_nodes_returns_distinct_rows_in_file_order(write, content):
    assert read_nodes(write("n.txt", content), NAMES).tolist() == [2, 0]


def test_unknown_first_node_requires_nodes_header(write):
    with pytest.raises(InputError, match="nodes_header='yes'"):
        read_nodes(path := write("n.txt", "who\nd\n"), NAMES)
    assert read_nodes(path, NAMES, "yes").tolist() == [3]
    with pytest.raises(InputError, match="'who', which the graph does not have"):
        read_nodes(path, NAMES, "no")


def test_savetxt_floats_are_integer_classes_and_minus_one_is_missing(read):
    data = read("src,dst\n0,1\n2,3\n", labels="".join(f"{y:.18e}\n" for y in (10, -1, 2, 2)))
    assert (data.class_names, data.labels.tolist()) == (["2", "10"], [1, -1, 0, 0])


def test_pandas_default_header_is_not_read_as_a_label(read):
    edges = "src,dst\n" + "".join(f"{i},{i + 1}\n" for i in range(29))
    data = read(edges, labels="0,1\n" + "".join(f"{i},{i % 3}\n" for i in range(30)))
    assert data.labels.tolist() == [0, 1, 2] * 10
    with pytest.raises(InputError, match="labels_header='yes'"):
        read(edges, labels="1,2\n" + "".join(f"{i},{i % 3}\n" for i in range(30)))


@pytest.mark.parametrize(
    "names",
    [
        ["10,000-50,000", "over 50,000", "under 10,000"],
        ["Lyon, France", "Paris, France", "Paris, Texas"],
        ["No", "Yes", "Yes, often"],
        ["[0, 10]", "[10, 20]", "[20, 30]"],
        ["[deleted]", "[new]", "[old]"],
    ],
)
def test_class_names_with_commas_and_brackets_are_not_split(write, names):
    path = write("l.csv", "id,y\n" + "".join(f'{i},"{names[i % 3]}"\n' for i in range(9)))
    labels, class_names = load_labels(path, np.arange(9))
    assert (labels.tolist(), class_names) == ([0, 1, 2] * 3, names)


def test_label_lists_and_minus_one_resolve_ambiguity(write):
    path = write("l.csv", 'id,y\n0,"a,b"\n1,c\n')
    assert load_labels(path, np.arange(2), label_lists="yes")[1] == ["a", "b", "c"]
    path = write("l.csv", "id,y\n0,-1\n1,0\n2,1\n3,1\n")
    with pytest.raises(InputError, match="minus_one='class'"):
        load_labels(path, np.arange(4))
    assert load_labels(path, np.arange(4), minus_one="unlabelled")[0].tolist() == [-1, 0, 1, 1]
    labels, names = load_labels(path, np.arange(4), minus_one="class")
    assert [names[label] for label in labels] == ["-1", "0", "1", "1"]


def test_fractional_labels_are_continuous(read):
    data = read("from,to\n0,1\n2,3\n", labels="id,share\n3,-1\n0,0.25\n1,0.5\n")
    np.testing.assert_array_equal(data.labels, [0.25, 0.5, np.nan, -1])
    assert (data.metric, data.class_names) == ("r2", None)


def test_oversized_multilabel_matrix_is_rejected(write):
    path = write("l.csv", "id,tags\n" + "".join(f"{i},t{i % 1000};all\n" for i in range(2000)))
    with pytest.raises(InputError, match="several of 1,001 labels"):
        load_labels(path, np.arange(100_000))


def test_dash_is_missing_if_declared(write):
    labels, names = load_labels(write("l.csv", "id,y\n0,+\n1,-\n2,++\n"), np.arange(3), missing="-")
    assert (labels.tolist(), names) == ([0, -1, 1], ["+", "++"])


@pytest.mark.parametrize(
    ("labels", "continuous", "expected", "names"),
    [
        (torch.tensor([[5], [-100], [0]]), None, [5, -1, 0], None),
        ([1, -1, None], None, [1, 0, -1], ["-1", "1"]),
        ([1, -1, None], True, [1.0, -1.0, np.nan], None),
        ([0.5, 2, np.nan], False, [0.5, 2.0, np.nan], None),
        (pd.Series(["b", None, "A", "a", ""]), None, [1, -1, 0, 0, -1], ["a", "b"]),
        (np.array([True, False]), None, [1, 0], ["False", "True"]),
        (pd.DataFrame({"x": [True, None], "y": [0, 1]}), None, [[1.0, 0.0], [np.nan] * 2], ["x", "y"]),
    ],
)
def test_parse_labels_returns_dataset_coding(labels, continuous, expected, names):
    values, class_names = parse_labels(labels, continuous=continuous)
    np.testing.assert_array_equal(values, expected)
    assert (values.numpy().dtype.kind, class_names) == (np.array(expected).dtype.kind, names)


@pytest.mark.parametrize("labels", [[1.0, np.inf], [[0, 2], [1, 0]], pd.Series([["a"], ["b", "c"]]), None])
def test_parse_labels_rejects_other_arrays(labels):
    with pytest.raises(InputError, match="one class or one finite number"):
        parse_labels(labels)
