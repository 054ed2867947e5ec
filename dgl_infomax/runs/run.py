"""Reading a run directory."""

import logging
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dgl_infomax.data.edges import EDGE_FILES, NeighborIndex
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError, Option
from dgl_infomax.runs.metrics import read_metrics
from dgl_infomax.utils.digests import is_intact
from dgl_infomax.utils.directories import read_manifest, validate_format_version
from dgl_infomax.utils.filesystem import PathLike, resolve_user_path
from dgl_infomax.utils.mmap import assume_read_only, map_copy_on_write
from dgl_infomax.utils.read_errors import wrap_read_errors

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

FORMAT = "dgl_infomax run"
# Version 2 added the schema and float16, and 3 other link splits than random test edges. Other runs are written as 2.
FORMAT_VERSION = 3
EMBEDDINGS = "embeddings.npy"
NODE_IDS = "node_ids.npy"
MODEL = "model.pt"
REPORT = "report.json"
CONFIG = "config.toml"
PLOT = "plot.png"
PLOT_CREATOR = "dgl_infomax"  # in the plot's metadata, which distinguishes it from a user's image
HELD_OUT = "held_out.npz"
NEGATIVE_TARGETS = ("negative_targets.npy", "valid_negative_targets.npy")  # separate, to be memory-mapped
PREDICTOR_PREFIX = "link-predictor-"
RUN_FILES = (
    REPORT,
    CONFIG,
    EMBEDDINGS,
    NODE_IDS,
    MODEL,
    *EDGE_FILES,
    "labels.npz",
    HELD_OUT,
    *NEGATIVE_TARGETS,
)
_RESTORE_HINT = "Restore it, or embed again."


def is_run(path: Path) -> bool:
    return bool(read_manifest(path / REPORT, FORMAT))


class Run:
    """The finished run in the directory `path`. Its arrays are read-only memory maps.

    Attributes:
        path: The absolute path of the directory.
        report: The content of `report.json`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = resolve_user_path(path)
        self.report = read_manifest(self.path / REPORT, FORMAT)
        if not self.report:
            raise InputError(
                f"{self.path} is not a finished run: it has no {REPORT} from dgl-infomax. "
                "Specify the directory that `dgl-infomax embed --out` wrote."
            )
        validate_format_version(self.path, self.report.get("format_version"), FORMAT_VERSION)

    @property
    def sources(self) -> list[str]:
        """The files, directories and glob patterns that the run was computed from, which no output may replace."""
        record = self.report.get("source", {})
        options = record.get("options", {})
        paths = [
            *self.report.get("reads", ()),
            record.get("source"),
            *map(options.get, ("features", "labels")),
        ]
        excluded = options.get("data_dir"), options.get("cache_dir")
        # A relative path is the name of a dataset.
        return [p for p in paths if isinstance(p, str) and Path(p).is_absolute() and p not in excluded]

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`, which is read anew at each access."""
        return read_metrics(self.path)

    @cached_property
    def embeddings(self) -> np.ndarray:
        """(N, D) float32, or float16 if the run was written with that dtype."""
        return self.map_array(EMBEDDINGS)

    @cached_property
    def node_ids(self) -> np.ndarray:
        """(N,) integers or strings: the id of each row of `embeddings`."""
        return self.map_array(NODE_IDS)

    @cached_property
    def graph_schema(self) -> Schema:
        """The node types and relations of the rows of `embeddings`, also for a homogeneous graph."""
        node_count = len(self.node_ids)
        with wrap_read_errors(self.path / REPORT, _RESTORE_HINT):
            return Schema.from_dict(self.report.get("schema"), node_count)

    @property
    def schema(self) -> Schema | None:
        """`graph_schema`, or None for a homogeneous graph."""
        return self.graph_schema.or_none()

    @cached_property
    def edges(self) -> NeighborIndex | None:
        """The edges that were embedded. A run of all nodes stores them if it has types or held-out edges."""
        has_edges = EDGE_FILES[0] in self.report.get("digests", ())
        return NeighborIndex(*map(self.map_array, EDGE_FILES)) if has_edges else None

    @cached_property
    def held_out_edges(self) -> np.ndarray | None:
        """(2, K) rows of the source graph: every edge that was held out of training."""
        if not (path := self.path / HELD_OUT).exists():
            return None
        with wrap_read_errors(path, _RESTORE_HINT), np.load(path) as file:
            return np.hstack(
                [file["edges"], *(file[key] for key in ("valid_edges", "later_edges") if key in file)]
            )

    def require_all_nodes(self) -> None:
        """Raise `InputError` if the run embeds only some nodes."""
        if self.report.get("subset"):
            raise InputError(
                f"{self.path} embeds only some nodes, and links need all. Embed again without {Option('nodes')}."
            )

    def frame(self) -> "pandas.DataFrame":
        """Return the embeddings as `Dataset.frame` does. They are mapped copy-on-write, so edits are not saved."""
        from dgl_infomax.data.frames import build_embedding_frame

        h, node_ids = (self.map_array(name, writable=True) for name in (EMBEDDINGS, NODE_IDS))
        return build_embedding_frame(h, node_ids, self.schema)

    def map_array(self, name: str, *, writable: bool = False) -> np.ndarray:
        """Memory-map and verify the run's file `name`."""
        path = self.path / name
        with (
            wrap_read_errors(path, _RESTORE_HINT),
            nullcontext() if writable else assume_read_only(),
        ):
            array = map_copy_on_write(path)
            # Only a warning, because users may edit these files.
            if not is_intact(path, self.report.get("digests", {}).get(name)):
                log.warning("%s has changed since it was written. Unless you edited it, it is damaged.", path)
        array.flags.writeable &= writable
        return array
