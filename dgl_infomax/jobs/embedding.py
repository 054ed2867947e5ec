"""`embed_source`, the job of `dgl-infomax embed`: load a source, train, embed and write a run directory."""

import logging
import platform
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_infomax import __version__
from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.errors import InputError, Option
from dgl_infomax.evaluation.monitor import Monitor, import_summary_writer
from dgl_infomax.evaluation.stored import save_labels
from dgl_infomax.io.load import load
from dgl_infomax.jobs.config_file import write_config
from dgl_infomax.jobs.run_writer import RunWriter
from dgl_infomax.jobs.selection import get_selection_file, is_type_selection, select_job_rows
from dgl_infomax.jobs.source import JobSource, validate_hold_out
from dgl_infomax.models.base import Method
from dgl_infomax.models.callbacks import Callback, Progress, validate_callback
from dgl_infomax.propagation.chunk_stream import needs_scratch_file, parse_output_dtype
from dgl_infomax.propagation.out_of_core import get_max_column_block_bytes
from dgl_infomax.runs.held_out import save_held_out
from dgl_infomax.runs.metrics import read_metrics, write_metrics
from dgl_infomax.runs.run import CONFIG, EMBEDDINGS, FORMAT_VERSION, MODEL, NODE_IDS, Run, is_run
from dgl_infomax.training.checkpoint import read_identity, validate_identity
from dgl_infomax.training.serialization import upgrade_settings
from dgl_infomax.transforms.link_split import hold_out as hold_out_edges
from dgl_infomax.utils import distributed
from dgl_infomax.utils.device import describe_hardware
from dgl_infomax.utils.digests import hash_arrays
from dgl_infomax.utils.filesystem import (
    PathLike,
    ensure_writable_directory,
    require_space,
    resolve_user_path,
    wrap_write_errors,
)
from dgl_infomax.utils.mmap import assume_read_only
from dgl_infomax.utils.profiler import Profiler

log = logging.getLogger(__name__)


@assume_read_only()
def embed_source(
    source: Any,
    out: PathLike,
    model: Method[Any],
    *,
    callback: Callback | None = None,
    eval_every: int | None = None,
    tensorboard: PathLike | None = None,
    nodes: Any = None,
    rows: Any = None,
    hold_out: float | None = None,
    hold_out_valid: float = 0,
    hold_out_relation: str | None = None,
    split_seed: int = 0,
    scratch_dir: PathLike | None = None,
    dtype: Any = "float32",
    checkpoint_seconds: float = 60,
    overwrite: bool = False,
    resume: bool = False,
    **source_options: Any,
) -> Run | None:
    """Load `source`, train `model` unless it is trained, embed the nodes, and write a run directory.

    Args:
        source: Anything that `load` accepts, or a `Dataset`.
        out: The run directory.
        model: A trained model has `source` read with the options and the preprocessing of its training graph.
        callback: As for `fit`.
        eval_every: As for `Monitor`. The scores are written to the run's `metrics.json`.
        tensorboard: As for `Monitor`.
        nodes: The nodes to embed: (n,) ids, a file of ids, "labelled", or node types separated by commas.
            The run lists each node once, grouped by type.
        rows: (n,) row indices, in place of `nodes`.
        hold_out: The fraction of the edges to hold out for testing. With `time_column`, they are the latest.
        hold_out_valid: The fraction to hold out for validation as well.
        hold_out_relation: The relation from which they are held out.
        split_seed: The seed of that split, which is independent of the model's.
        scratch_dir: The directory for large intermediate tables. The default is the parent of `out`.
        dtype: float32 or float16.
        checkpoint_seconds: The interval between checkpoints.
        overwrite: Whether to replace an earlier run in `out`, once this one is complete.
        resume: Whether to resume from a checkpoint, and to accept a finished run of the same job.
        **source_options: Keywords of `load`.

    Returns:
        The run. Under torchrun, ranks other than 0 get None.
    """
    split_options = {
        "hold_out_valid": hold_out_valid,
        "hold_out_relation": hold_out_relation,
        "split_seed": split_seed,
        "time_column": source_options.get("time_column"),
    }
    validate_hold_out(hold_out, split_options, model)
    dtype, device, is_training = parse_output_dtype(dtype), model.device, not model.is_trained
    if eval_every is not None and not is_training:
        raise InputError(f"{Option('eval_every')} applies to training, and the model is trained. Omit it.")
    if tensorboard is not None:
        import_summary_writer()  # fail before the graph is loaded
    validate_callback(callback)
    model.profiler = profiler = Profiler(device, synchronize=model.profiler.synchronize)
    writer = RunWriter(resolve_user_path(out).resolve())
    scratch = resolve_user_path(scratch_dir) if scratch_dir else writer.out.parent
    progress = source_options.pop("progress", model.settings.progress)
    nodes_header = source_options.pop("nodes_header", None)
    job_options = {"nodes": nodes, "rows": rows, "nodes_header": nodes_header, "callback": callback}
    job_options |= {"dtype": str(dtype).removeprefix("torch."), "eval_every": eval_every}
    job_options |= {name: value for name, value in split_options.items() if value} | {"hold_out": hold_out}
    job_source = JobSource.from_arguments(source, source_options, model)
    sources = [path for path in (model.origin, *job_source.paths, get_selection_file(nodes)) if path]

    with distributed.init_process_group(device) as barrier, profiler.sample_memory(), ExitStack() as stack:
        is_main = distributed.get_rank() == 0
        if is_main:
            directories = [*job_source.directories, scratch]
            stack.enter_context(writer.claim(sources, directories, overwrite=overwrite, resume=resume))
        with profiler.phase("load"):
            data = load(job_source.source, progress=progress and is_main, **job_source.options)
            held_out = data.held_out
            if hold_out is not None:
                data, held_out = hold_out_edges(
                    data, hold_out, split_seed, hold_out_relation, valid=hold_out_valid
                )
            rows = select_job_rows(data, nodes, rows, nodes_header)
        if eval_every is not None or tensorboard is not None:
            scored = replace(data.without_derived_features(), held_out=held_out)
            monitor = Monitor(scored, eval_every=eval_every, tensorboard=tensorboard)
            callback = _add_monitor(callback, stack.enter_context(monitor), writer, resume)
        resumed = _read_resumed_identity(writer) if is_training and resume else None
        training_inputs = model.build_inputs(data, training=is_training, resumed_identity=resumed)
        inputs = model.build_inputs(data) if is_training and model.settings.inductive else training_inputs
        parts = filter(None, (_describe_graph(inputs), data.endpoint_description))
        log.info("%s: %s", data.name, "; ".join(parts))
        barrier()
        split_parts = data.split.parts if data.split else ()
        identity = (model.resolve_settings(training_inputs) if is_training else {"model": model.digest}) | {
            "data": inputs.digest + hash_arrays(data.labels, data.node_ids, *split_parts),
            "nodes": hash_arrays(rows),
            "dtype": job_options["dtype"],
        }
        if distributed.all_gather(is_main and resume and _is_finished(writer, identity, overwrite))[0]:
            log.info("%s is already finished", writer.out)
            return Run(writer.out) if is_main else None
        if is_main:
            _require_disk_space(model, inputs, rows, dtype, writer.path, scratch)
            writer.start(resume=resume)

        prepared = None
        if is_training:
            prepared = model.fit_inputs(
                training_inputs, callback, scratch, writer.checkpoint, checkpoint_seconds
            )
        if is_main:
            model.save(writer.path / MODEL)
        graph = prepared if prepared and training_inputs is inputs else inputs
        h = model.embed(graph, rows=rows, out=writer.path / EMBEDDINGS, scratch_dir=scratch, dtype=dtype)
        if not is_main:
            return None

        schema = data.graph_schema if rows is None else data.graph_schema.restrict_to_rows(rows)
        with wrap_write_errors(writer.out):
            np.save(writer.path / NODE_IDS, data.node_ids if rows is None else data.node_ids[rows.numpy()])
            if rows is None and (held_out or not schema.is_homogeneous):
                edges = (
                    held_out.train_edges
                    if held_out and held_out.train_edges
                    else NeighborIndex.from_graph(data.csc)
                )
                edges.save(writer.path)
            if held_out is not None:
                save_held_out(writer.path, held_out)
        save_labels(writer.path, data, rows)
        options, by_type = source_options | job_options, is_type_selection(nodes, data.graph_schema)
        write_config(writer.path / CONFIG, source, model, options, train=is_training, selects_types=by_type)
        write_metrics(writer.path)
        metadata = {
            "format_version": FORMAT_VERSION if held_out and (held_out.valid or held_out.name) else 2,
            "schema": schema.as_dict(),
            "dataset": data.name,
            "source": job_source.record,
            "reads": list(dict.fromkeys(map(str, [*sources, *data.source_files]))),
            "nodes": len(h),
            "columns": h.shape[1],
            "subset": rows is not None,
            "hold_out": hold_out,
            "hold_out_valid": hold_out_valid,
            "split_seed": split_seed,
            "trained": is_training,
        }
        del h  # unmap the file before it is moved
        writer.finish(metadata | _describe_model(model) | {"identity": identity})
    return Run(writer.out)


def _add_monitor(callback: Callback | None, monitor: Monitor, writer: RunWriter, resume: bool) -> Callback:
    """Return a callback that also runs `monitor`, and stages its scores beside the checkpoint."""
    monitor.scores = read_metrics(writer.path)["validation"] if resume else []

    def run_callbacks(progress: Progress) -> object:
        monitor(progress)
        if monitor.scores and monitor.scores[-1]["step"] == progress.step and distributed.get_rank() == 0:
            write_metrics(writer.path, validation=monitor.scores)
        return callback(progress) if callback else None

    return run_callbacks


def _describe_graph(inputs: GraphData) -> str:
    graph = inputs.csc
    edges = f"{graph.num_edges:,} directed" if graph.directed else f"{graph.num_edges // 2:,}"
    features = "no" if inputs.is_featureless else f"{inputs.width:,}"
    summary = f"{inputs.num_nodes:,} nodes, {edges} edges, {features} features"
    return "; ".join(filter(None, [summary, str(inputs.graph_schema)]))


def _read_run_identity(path: Path) -> dict[str, Any]:
    """Return the identity of the finished run at `path`, with the keys that format 1 lacks, or {} without a run."""
    return {"dtype": "float32"} | upgrade_settings(Run(path).report["identity"]) if is_run(path) else {}


def _read_resumed_identity(writer: RunWriter) -> dict[str, Any]:
    """Return the identity of the checkpoint that the job resumes from, or else that of the finished run."""
    return read_identity(writer.checkpoint) or distributed.all_gather(_read_run_identity(writer.out))[0]


def _is_finished(writer: RunWriter, identity: dict[str, Any], overwrite: bool) -> bool:
    if writer.checkpoint.exists() or not (stored := _read_run_identity(writer.out)):
        return False
    if not overwrite:
        validate_identity(writer.out, stored, identity)
    return identity.items() <= stored.items()


def _require_disk_space(
    model: Method[Any],
    inputs: GraphData,
    rows: Tensor | None,
    dtype: torch.dtype,
    directory: Path,
    scratch: Path,
) -> None:
    """Raise `InputError` unless the embeddings fit in `directory` and the intermediate tables in `scratch`."""
    row_count = inputs.num_nodes if rows is None else len(rows)
    output_bytes = (dtype.itemsize * model.settings.dim + 16) * row_count
    sizes = [size for size in model.estimate_scratch_bytes(inputs, rows) if needs_scratch_file(size)]
    # A table that exceeds memory is also copied into column blocks, which their results replace one by one.
    limit = get_max_column_block_bytes()
    block_bytes = max((size + limit for size in sizes if size > limit), default=0)
    ensure_writable_directory(scratch)
    hint = f"Free some space, embed fewer nodes with {Option('nodes')}, or put {Option('scratch_dir')} on another disk."
    require_space(scratch, sum(sizes) + block_bytes, "the intermediate layers", hint)
    shared_bytes = sum(sizes) if scratch.stat().st_dev == directory.stat().st_dev else 0
    purpose = "the embeddings" + " and intermediate layers" * bool(shared_bytes)
    require_space(directory, output_bytes + shared_bytes, purpose, hint)


def _describe_model(model: Method[Any]) -> dict[str, Any]:
    """Return the report's entries on `model`, its training and its environment."""
    return {
        "method": model.name,
        "preset": model.preset_name,
        "settings": model.settings.as_dict(),
        "model_from": model.origin and str(model.origin),
        "device": str(model.device),
        "ranks": distributed.get_world_size(),
        "versions": {
            "dgl_infomax": __version__,
            "python": platform.python_version(),
            "dgl": getattr(sys.modules.get("dgl"), "__version__", None),  # None if the job did not need it
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
        "hardware": describe_hardware(model.device),
        "phases": model.profiler.as_dict(),
        "steps": len(model.losses),
        "resumed_from_step": model.history.resumed_from_step,
        "losses": model.losses,
    }
