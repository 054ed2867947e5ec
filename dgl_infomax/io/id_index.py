"""Index the distinct ids of an edge list, in constant time per edge and memory that is independent of the edge count.

A single hash table of millions of ids misses the CPU cache on nearly every lookup. So the endpoints are first
partitioned into files by a checksum, and each partition is indexed separately.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, pairwise
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa

from dgl_infomax.utils.chunks import map_in_threads

PARTITION_COUNT = 64
MAX_IN_MEMORY_EDGES = 2**14  # below this, creating the partition files takes longer than the hashing
_SCHEMA = pa.schema({"id": pa.string()})

type Replay = Callable[[np.ndarray], Iterator[list[np.ndarray]]]


def index_endpoints(batches: Iterable[list[Any]], scratch: Path) -> tuple[pa.Array, Replay]:
    """Return the distinct ids, and a function that replays `batches` with a given int32 row in place of each id.

    A batch holds the source ids, the target ids, and any number of NumPy arrays that are replayed unchanged.
    No batch and no id may be empty. Temporary files are created in `scratch`.
    """
    batches, buffered, edge_count = iter(batches), [], 0
    for batch in batches:
        buffered.append(batch)
        if (edge_count := edge_count + len(batch[0])) > MAX_IN_MEMORY_EDGES:
            return _index_on_disk(chain(buffered, batches), Path(mkdtemp(dir=scratch)))
    endpoints = [pa.concat_arrays(batch[:2]) for batch in buffered]
    chunks = pa.chunked_array(endpoints, pa.string()).dictionary_encode().chunks

    def replay(rows: np.ndarray) -> Iterator[list[np.ndarray]]:
        for chunk, batch in zip(chunks, buffered, strict=True):
            yield [*rows.astype(np.int32)[chunk.indices.to_numpy()].reshape(2, -1), *batch[2:]]

    return chunks[-1].dictionary if chunks else pa.array([], pa.string()), replay


def _index_on_disk(batches: Iterable[list[Any]], directory: Path) -> tuple[pa.Array, Replay]:
    paths = [directory / name for name in ("journal", *map(str, range(PARTITION_COUNT)))]
    array_counts = []  # the number of additional arrays in each batch
    with ExitStack() as stack:
        journal, *sinks = (stack.enter_context(path.open("wb")) for path in paths)
        writers = [stack.enter_context(pa.ipc.new_stream(sink, _SCHEMA)) for sink in sinks]
        for partitions, ids_by_partition, arrays in map_in_threads(_partition_batch, batches):
            for writer, ids in zip(writers, ids_by_partition, strict=True):
                writer.write_batch(pa.record_batch([ids], schema=_SCHEMA))
            array_counts.append(len(arrays))
            for array in (partitions, *arrays):
                np.save(journal, array)
    distinct_ids = list(map_in_threads(_index_partition, paths[1:]))

    def replay(rows: np.ndarray) -> Iterator[list[np.ndarray]]:
        rows_by_partition = np.split(rows.astype(np.int32), np.cumsum(list(map(len, distinct_ids)))[:-1])
        with ExitStack() as stack:
            journal, *files = (stack.enter_context(path.open("rb")) for path in paths)
            for array_count in array_counts:
                partitions = np.load(journal)
                sizes = np.bincount(partitions, minlength=PARTITION_COUNT).tolist()
                chunks = [
                    partition_rows.take(np.frombuffer(file.read(4 * size), np.int32))
                    for partition_rows, file, size in zip(rows_by_partition, files, sizes, strict=True)
                ]
                endpoints = np.empty((2, len(partitions) // 2), np.int32)
                endpoints.ravel()[partitions.argsort(kind="stable")] = np.concatenate(chunks)
                yield [*endpoints, *(np.load(journal) for _ in range(array_count))]

    return pa.concat_arrays(distinct_ids), replay


def _partition_batch(batch: list[Any]) -> tuple[np.ndarray, list[pa.Array], list[np.ndarray]]:
    """Return the partition of each endpoint (sources first), the ids of each partition, and the other arrays."""
    ids = pa.concat_arrays(batch[:2])
    _, offset_buffer, data_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(ids) + 1)
    data = np.frombuffer(data_buffer, np.uint8, offsets[-1])
    partitions = np.add.reduceat(data, offsets[:-1], dtype=np.uint8) % PARTITION_COUNT
    sorted_ids = ids.take(partitions.argsort(kind="stable"))
    stops = np.bincount(partitions, minlength=PARTITION_COUNT).cumsum()
    return partitions, [sorted_ids[start:stop] for start, stop in pairwise([0, *stops])], batch[2:]


def _index_partition(path: Path) -> pa.Array:
    """Replace the ids in the file `path` with their indices among its distinct ids, and return those ids."""
    with pa.memory_map(str(path)) as file:
        chunks = pa.ipc.open_stream(file).read_all()["id"].dictionary_encode().chunks
    path.unlink()
    path.write_bytes(b"".join(chunk.indices.to_numpy().data for chunk in chunks))
    return chunks[-1].dictionary if chunks else pa.array([], pa.string())
