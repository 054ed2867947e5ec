"""One generated graph in every format that the package reads, and a run of it."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import scipy.io
import scipy.sparse

import dgl_infomax as di
from dgl_infomax.utils.backend import dgl


def write_inputs(source: str, directory: Path) -> dict[str, int]:
    """Write the graph `source` into `directory` in every format, and return its size."""
    data = di.prepare(source, directory / "store", progress=False)
    di.embed_source(
        directory / "store", directory / "run", di.Infomax(device="cpu", progress=False), hold_out=0.1
    )
    csc, rng = data.csc, np.random.default_rng(0)
    node_count = csc.num_nodes
    edges = np.stack([csc.indices.numpy(), csc.get_targets()])
    edges = rng.permutation(edges[:, edges[0] < edges[1]], axis=1)
    _write_edges(directory, edges, node_count)
    di.prepare(directory / "edges.npz", directory / "edges-alone", progress=False)
    di.prepare(directory / "edges.csv", directory / "typed", types="user,item", progress=False)

    x, ids = data.features.numpy(), np.arange(node_count)
    np.save(directory / "features.npy", x)
    table = pa.table({"id": ids} | {f"f{i}": column for i, column in enumerate(x.T)})
    pyarrow.csv.write_csv(table, directory / "features.csv")
    pyarrow.parquet.write_table(table, directory / "features.parquet")
    words = rng.integers(5000, size=(node_count, 30))
    bags = {str(node): sorted(set(row)) for node, row in enumerate(words.tolist())}
    (directory / "features.json").write_text(json.dumps(bags))
    sentences = [" ".join(f"word{word}" for word in row) for row in words.tolist()]
    pyarrow.csv.write_csv(pa.table({"id": ids, "about": sentences}), directory / "text.csv")
    pyarrow.csv.write_csv(pa.table({"id": ids, "label": np.asarray(data.labels)}), directory / "labels.csv")
    return {"nodes": node_count, "edges": edges.shape[1], "features": x.shape[1]}


def _write_edges(directory: Path, edges: np.ndarray, node_count: int) -> None:
    table = pa.table(list(edges), ["source", "target"])
    pyarrow.csv.write_csv(table, directory / "edges.csv")
    with pa.output_stream(directory / "edges.csv.gz") as stream:
        pyarrow.csv.write_csv(table, stream)
    pyarrow.csv.write_csv(
        table, directory / "edges.txt", pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
    )
    pyarrow.parquet.write_table(table, directory / "edges.parquet")
    pyarrow.feather.write_feather(table, directory / "edges.feather")
    table.to_pandas().to_json(directory / "edges.jsonl", orient="records", lines=True)
    rng = np.random.default_rng(0)
    payments = table.append_column("amount", [rng.lognormal(3, 1, len(table)).round(2)])
    payments = payments.append_column("channel", [rng.choice(["card", "cash", "wire"], len(table))])
    pyarrow.csv.write_csv(payments, directory / "payments.csv")
    np.save(directory / "edges.npy", edges)
    matrix = scipy.sparse.csr_array(
        (np.ones(edges.shape[1], np.float32), tuple(edges)), (node_count, node_count)
    )
    scipy.sparse.save_npz(directory / "edges.npz", matrix)
    scipy.io.mmwrite(directory / "edges.mtx", matrix)
    dgl.save_graphs(str(directory / "edges.bin"), [dgl.graph(tuple(edges), num_nodes=node_count)])
    with (directory / "edges.graphml").open("w") as file:
        file.write(
            '<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><graph edgedefault="undirected">\n'
        )
        file.writelines(f'<node id="{node}"/>\n' for node in range(node_count))
        file.writelines(f'<edge source="{u}" target="{v}"/>\n' for u, v in edges.T.tolist())
        file.write("</graph></graphml>\n")
