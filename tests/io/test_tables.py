import json
import math

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgl_infomax.errors import InputError
from dgl_infomax.io import table_reader
from dgl_infomax.io.tables import open_table

NODES = pd.DataFrame({"id": [0, 1, 2, 3], "age": [30, 31, 32, 33], "region": ["far east", "west"] * 2})


def read_columns(source, start=0):
    table = open_table(source)
    columns = [
        pa.chunked_array(chunks).to_pylist() for chunks in zip(*table.iter_batches(start), strict=True)
    ]
    return dict(zip(table.names or table.head[0], columns, strict=True))


def write_parts(directory, *parts):
    for index, part in enumerate(parts):
        pq.write_table(pa.table(part), directory / f"part-{index}.parquet")


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
def test_hive_partition_becomes_column_and_stale_index_is_dropped(tmp_path, pattern):
    pq.write_to_dataset(pa.Table.from_pandas(NODES), tmp_path, ["region"])
    assert read_columns(tmp_path / pattern) == NODES.sort_values("region").to_dict("list")


def test_hive_partition_may_be_an_endpoint(read, edges_of, tmp_path):
    pq.write_to_dataset(pa.table({"source": [1, 2], "target": [2, 3]}), tmp_path / "edges", ["source"])
    assert edges_of(read(tmp_path / "edges")) == {("1", "2"): 1, ("2", "3"): 1}


def test_hive_partition_of_csv_parts_becomes_column(tmp_path):
    for region, frame in NODES.astype(str).groupby("region"):
        (directory := tmp_path / f"region={region}").mkdir()
        frame.drop(columns="region").to_csv(directory / "part-0.csv", index=False)
    assert read_columns(tmp_path, start=1) == NODES.astype(str).sort_values("region").to_dict("list")


def test_range_index_is_used_only_if_it_describes_the_rows(tmp_path):
    frame = NODES[["age"]].rename_axis("node")
    write_parts(tmp_path, frame[:2], frame[2:])
    assert read_columns(tmp_path)["node"] == [0, 1, 2, 3]
    write_parts(tmp_path, frame[:2], frame[2:].reset_index(drop=True).rename_axis("node"))
    assert read_columns(tmp_path) == {"age": [30, 31, 32, 33]}
    write_parts(tmp_path, pa.table(frame).take([3, 1]))
    assert read_columns(tmp_path / "part-0.parquet") == {"age": [33, 31]}


def test_parts_are_aligned_by_name_and_promoted(tmp_path):
    first = {"id": pa.array([1], pa.int32()), "x": [1], "tag": [None], "code": [7]}
    write_parts(tmp_path, first, {"x": [0.5], "id": [2**40], "code": ["b7"], "tag": ["a"]})
    assert read_columns(tmp_path) == {
        "id": [1, 2**40],
        "x": [1, 0.5],
        "tag": [None, "a"],
        "code": ["7", "b7"],
    }
    write_parts(tmp_path, first, first | {"x": [[1, 2]]})
    with pytest.raises(InputError, match="in the column 'x'; expected one type"):
        open_table(tmp_path)


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_delta_table_excludes_removed_files(tmp_path, has_checkpoint):
    write_parts(tmp_path, *({"id": [index]} for index in range(4)))
    (log := tmp_path / "_delta_log").mkdir()

    def commit(version, *actions):
        (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))

    first_actions = [{"add": {"path": "part-0.parquet"}}, {"add": {"path": "part-1.parquet"}}]
    if has_checkpoint:
        pq.write_table(pa.Table.from_pylist(first_actions), log / f"{0:020}.checkpoint.parquet")
    else:
        commit(0, *first_actions)
    commit(1, {"remove": {"path": "part-0.parquet"}}, {"add": {"path": "part%2D2.parquet"}})
    assert read_columns(tmp_path) == read_columns(tmp_path / "*.parquet") == {"id": [1, 2]}
    commit(2, {"add": {"path": "part-2.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(InputError, match="deletion vectors"):
        open_table(tmp_path)


def test_large_text_column_is_split_into_batches(monkeypatch):
    monkeypatch.setattr(table_reader, "MAX_COLUMN_BYTES", 100)
    columns = {"id": list(range(9)), "text": [str(index) * 30 for index in range(9)]}
    table = pa.table(columns | {"text": pa.array(columns["text"], pa.large_string())})
    assert all(text.type == pa.string() and len(text) < 3 for _, text in open_table(table).iter_batches())
    assert read_columns(table) == columns


@pytest.mark.parametrize("name", ["e.jsonl", "spark.json"])
def test_json_lines_preserve_strings_that_look_like_dates(write, name):
    record = {"n": 1, "id": "2024-01-31", "ids": ["2024-02-01T10:00:00Z"]}
    path = write(name, f"\ufeff {json.dumps(record)}\n{json.dumps(record)}\n")
    assert list(read_columns(path).items()) == [(key, [value] * 2) for key, value in record.items()]


def test_json_lines_accept_nan_mixed_types_and_one_array(write):
    records = [{"id": 7, "x": math.nan}, {"id": "b7", "x": 0.5}]
    for content in ("\n".join(map(json.dumps, records)), json.dumps(records, indent=1)):
        assert read_columns(write("n.jsonl", content)) == {"id": ["7", "b7"], "x": [None, 0.5]}


def test_empty_part_is_skipped(write, tmp_path):
    write("part-0.csv.gz", "")
    write("part-1.csv.gz", "a,b\n1,2\n")
    assert read_columns(tmp_path, start=1) == {"a": ["1"], "b": ["2"]}
