import csv
import errno
import re

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.cli.main import main
from dgl_infomax.runs import exporting, tables

SPECIAL_IDS = ["007", "NA", 'é,"x"\n', "=1+1", "-5", "@a", "-b", "+1", "\t=2", " =3", "'=4", "'s", "a=b"]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(exporting, "CHUNK_VALUES", 15)
    monkeypatch.setattr(exporting, "TRANSPOSED_ROWS", 2)
    monkeypatch.setattr(tables, "TEXT_VALUES", 8)


def generate_embeddings(count):
    return (np.random.default_rng(0).normal(size=(count, 3)) * [1e-20, 1, 1e20]).astype(np.float32)


def read_text(path, delimiter=","):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


@pytest.mark.parametrize("ids", [SPECIAL_IDS, [-3, 2**63 - 1, *range(10)]])
def test_parquet_is_exact(ids, write_run, tmp_path):
    h = generate_embeddings(len(ids))
    table = duckdb.read_parquet(str(di.export(write_run(h, ids), tmp_path / "new" / "h.parquet")))
    assert table.columns == ["id", "dim_0", "dim_1", "dim_2"]
    assert table.fetchall() == [(name, *row) for name, row in zip(ids, h.tolist(), strict=True)]


@pytest.mark.parametrize(("name", "delimiter"), [("h.csv", ","), ("h.TSV", "\t")])
def test_text_keeps_floats_and_escapes_only_formulas(name, delimiter, write_run, tmp_path, caplog):
    h = generate_embeddings(len(SPECIAL_IDS))
    header, *rows = read_text(di.export(write_run(h, SPECIAL_IDS), tmp_path / name), delimiter)
    assert header == ["id", "dim_0", "dim_1", "dim_2"]
    formulas = {"=1+1", "@a", "-b", "+1", "\t=2", " =3", "'=4"}
    assert [row[0] for row in rows] == [f"'{name}" if name in formulas else name for name in SPECIAL_IDS]
    np.testing.assert_array_equal(np.array([row[1:] for row in rows], np.float32), h)
    assert "7 id(s)" in caplog.text


@given(st.lists(st.text("'=+-@ 1a,\"", min_size=1, max_size=4), min_size=1, max_size=30, unique=True))
def test_escaped_ids_stay_distinct_and_never_start_a_formula(write_run, ids):
    run = write_run(generate_embeddings(len(ids)), ids)
    written = [row[0] for row in read_text(di.export(run, run / "h.csv"))[1:]]
    assert len(set(written)) == len(ids)
    assert all(name.lstrip()[:1] not in tuple("=+-@") or re.fullmatch(r"-\d+", name) for name in written)


def test_export_replaces_atomically_and_only_with_overwrite(write_run, tmp_path, monkeypatch):
    run, path = write_run(generate_embeddings(4)), tmp_path / "nodes.csv"
    path.write_text("mine")
    with pytest.raises(di.InputError, match="overwrite=True"):
        di.export(run, path)
    with pytest.raises(di.InputError, match="parquet"):
        di.export(run, run / "h.npy", overwrite=True)

    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(di.InputError, match="No space"):
        patch.setattr(tables.pyarrow.csv, "write_csv", fill_the_disk)
        di.export(run, path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    assert len(read_text(di.export(run, path, overwrite=True))) == 5


def test_every_text_column_and_the_header_are_escaped(tmp_path):
    columns = {"=a,b": ["@x", None], "kind": pa.array(["-y", "z"]).dictionary_encode(), "n": [-1, 2]}
    tables.write_table(tmp_path / "t.csv", [pa.table(columns)] * 2)
    assert read_text(tmp_path / "t.csv") == [
        ["'=a,b", "kind", "n"],
        *[["'@x", "'-y", "-1"], ["", "z", "2"]] * 2,
    ]


def test_run_frame_equals_export_and_is_copy_on_write(write_run, tmp_path):
    h = generate_embeddings(len(SPECIAL_IDS))
    run = di.Run(write_run(h, SPECIAL_IDS))
    frame = run.frame()
    exported = duckdb.read_parquet(str(di.export(run, tmp_path / "h.parquet"))).df().set_index("id")
    assert (frame.index.name, frame.index.tolist()) == ("id", SPECIAL_IDS)
    assert frame.to_dict() == exported.to_dict()
    frame.loc["007"] = 0
    assert np.array_equal(run.frame(), h)
    assert np.array_equal(run.embeddings, h)


@pytest.mark.parametrize(("name", "flags"), [("h.parquet", ["--vector-column"]), ("h.jsonl", [])])
def test_vector_column_is_exact(name, flags, write_run, tmp_path):
    h, path = generate_embeddings(len(SPECIAL_IDS)), str(tmp_path / name)
    assert main(["export", str(write_run(h, SPECIAL_IDS)), path, *flags]) == 0
    table = (duckdb.read_parquet if flags else duckdb.read_json)(path)
    ids, vectors = zip(*table.fetchall(), strict=True)
    assert (table.columns, list(ids)) == (["id", "embedding"], SPECIAL_IDS)
    np.testing.assert_array_equal(np.array(vectors, np.float32), h)


def test_vector_column_of_text_table_is_bracketed_list(write_run, tmp_path):
    path = di.export(write_run([[0.5, -2], [1, 0]], [7, 9]), tmp_path / "h.csv", vector_column="vector")
    assert read_text(path) == [["id", "vector"], ["7", "[0.5,-2]"], ["9", "[1,0]"]]


def test_word2vec_text_replaces_whitespace_and_rejects_collisions(write_run, tmp_path):
    ids = ["New York", "a\tb\n", "x\u00a0y", "", "007", "50%", "=é"]
    h = generate_embeddings(len(ids))
    header, *rows = map(
        str.split, di.export(write_run(h, ids), tmp_path / "h.txt").read_text("utf-8").splitlines()
    )
    assert (header, [row[0] for row in rows]) == (["7", "3"], ["New_York", "a_b_", "x_y", "_", *ids[4:]])
    np.testing.assert_array_equal(np.array([row[1:] for row in rows], np.float32), h)
    with pytest.raises(di.InputError, match="'a_b'"):
        di.export(write_run(h[:2], ["a b", "a_b"]), tmp_path / "h.vec")
    assert not (tmp_path / "h.vec").exists()


def test_line_formats_name_node_types(write_run, tmp_path):
    schema = {"types": ["item", "user"], "starts": [0, 1, 2], "columns": [0, 0, 0], "relations": []}
    run = write_run([[0.5], [2]], [7, 7], schema=schema)
    assert di.export(run, tmp_path / "h.vec").read_text() == "2 1\nitem:7 0.5\nuser:7 2\n"
    first_line = di.export(run, tmp_path / "h.jsonl", vector_column="v").read_text().splitlines()[0]
    assert first_line == '{"type": "item", "id": 7, "v": [0.5]}'
