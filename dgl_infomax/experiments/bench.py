"""`bench`: every combination of sources, methods and settings."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from dgl_infomax.config import DEFAULT_METHOD, METHODS
from dgl_infomax.data.dataset import Dataset, get_input_features
from dgl_infomax.datasets import synthetic
from dgl_infomax.errors import InputError, Option
from dgl_infomax.experiments.case import Case
from dgl_infomax.experiments.hardware import measure_machine
from dgl_infomax.experiments.methods import (
    MethodLike,
    build_untrained_model,
    check_settings,
    format_choice,
    get_source_name,
    has_setting,
    number_duplicates,
    resolve_method_class,
)
from dgl_infomax.experiments.processes import ProcessRunner, ProcessStopped
from dgl_infomax.experiments.results import OK, PHASES_FILE, RESULTS_FILE, SCALING_FILE, Benchmark, Row
from dgl_infomax.io.load import prepare
from dgl_infomax.io.resolver import find_dataset_name
from dgl_infomax.models.base import Method
from dgl_infomax.models.registry import load_model
from dgl_infomax.utils.filesystem import (
    PathLike,
    ensure_writable_directory,
    resolve_user_path,
    validate_output_path,
    write_atomically,
)
from dgl_infomax.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

# A larger `Dataset` may be memory-mapped, so each process maps it from a temporary store instead of copying it.
MAX_PICKLED_BYTES = 2**28


def bench(
    sources: Any,
    *,
    methods: MethodLike | Sequence[MethodLike] = (),
    batch_sizes: Sequence[int | str] = (),
    fanouts: Sequence[Any] = (),
    sweep: Mapping[str, Sequence[Any]] | None = None,
    scales: Sequence[float] = (),
    preset: str | None = None,
    model: PathLike | Method[Any] | None = None,
    init_from: PathLike | Method[Any] | None = None,
    seeds: int | None = None,
    share_preprocessing: bool = True,
    repeats: int | None = None,
    timeout: float | None = None,
    max_memory: float | None = None,
    evaluate: bool = True,
    out: PathLike | None = None,
    overwrite: bool = False,
    scratch_dir: PathLike | None = None,
    progress: bool = True,
    **options: Any,
) -> Benchmark:
    """Load, train, embed and score for each combination of settings, in a fresh process that has warmed up.

    Args:
        sources: A source as for `load`, a `Dataset`, or a list of these.
        methods: Names, classes or instances of methods, which may be custom. The default is the default method.
        batch_sizes, fanouts: The values to try, for the methods that have these settings.
        sweep: The values to try for other settings, as in {"dim": [128, 512]}.
        scales: Size factors of a generated graph.
        preset, model, init_from: A preset's name, a trained model to embed with, or one to fine-tune.
        seeds: Train with this many seeds, counted from `seed`, and report means and standard deviations.
        share_preprocessing: Whether the seeds share the first one's preprocessing, with its random choices.
        repeats: Runs per case or seed. The default is 1 with `seeds`, or else 3, or fewer after a minute.
        timeout, max_memory: The limits of a case, in seconds and GB.
        evaluate: Whether to score the embeddings.
        out, overwrite: A directory for `bench.json` and the figures, and whether to replace those files.
        scratch_dir: The parent of each case's temporary files.
        progress: Whether to report progress on stderr.
        **options: Settings, each for the methods that have it, such as a module as `encoder`. Also the options of
            `embed_source` that select the data, and `task`, `metric`, `probe` and `rank_by` of `evaluate_run`.

    Returns:
        A `Benchmark` with one row per case.
    """
    limits = {"seeds": seeds, "repeats": repeats, "timeout": timeout, "max_memory": max_memory}
    for name, limit in limits.items():
        if limit is not None and not (
            isinstance(limit, int if name == "seeds" else int | float) and limit > 0
        ):
            raise InputError(f"{Option(name)} must be above 0, got {limit!r}.")
    methods = (
        list(dict.fromkeys(methods)) if isinstance(methods, list | tuple) else [cast(MethodLike, methods)]
    )
    trained: Any = model or init_from
    if trained and not isinstance(trained, Method):
        trained = load_model(trained, device=options.get("device", "auto"), progress=False)
    known_methods = [*METHODS, *methods, *[trained] * bool(trained)]
    settings = {name: value for name, value in options.items() if _filter_methods(known_methods, name)}
    options = {name: value for name, value in options.items() if name not in settings}
    if fanouts and all(isinstance(fanout, int) for fanout in fanouts):  # one list, as `DGI` takes it
        fanouts = [fanouts]
    swept = {name: values for name, values in (("batch_size", batch_sizes), ("fanouts", fanouts)) if values}
    for name, values in (sweep or {}).items():
        _validate_sweep(name, values, [*settings, *swept], known_methods)
        swept[name] = values
    if trained:
        trained._require_trained()
        if methods or preset or (model and (init_from or seeds or swept or settings.keys() - {"device"})):
            raise InputError("a trained model fixes the method, its settings and its seed. Omit them.")
        methods = [type(trained)]
    combinations = list(_iter_combinations(methods or [DEFAULT_METHOD], settings, swept))
    named_sources = _name_sources(sources, scales)
    directory = resolve_user_path(out) if out else None
    if directory:
        inputs = [
            source.source_files if isinstance(source, Dataset) else source
            for name, source in named_sources.items()
            if isinstance(source, Dataset) or not find_dataset_name(name)
        ]
        inputs += [trained and trained.origin, *map(options.get, ("nodes", "features", "labels"))]
        for name in (RESULTS_FILE, PHASES_FILE, SCALING_FILE):
            validate_output_path(directory / name, overwrite=overwrite, sources=inputs)
        ensure_writable_directory(directory)
    replaces_results = directory and (directory / RESULTS_FILE).exists()
    scratch = ensure_writable_directory(resolve_user_path(scratch_dir)) if scratch_dir else None

    def build_case(source: Any, method: MethodLike, case_settings: dict[str, Any]) -> Case | InputError:
        try:
            if not trained:
                template = build_untrained_model(method, preset, source, **case_settings)
            else:
                template = trained.continued(**case_settings) if init_from else trained
        except InputError as error:  # such as two fan-outs for a method that samples one hop
            return error
        return Case(source, template, options, seeds, share_preprocessing, repeats, evaluate)

    runner = ProcessRunner(scratch=scratch, preload=[Case.__module__])
    with TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as store_directory:
        rows: list[tuple[Row, Case | InputError]] = []
        for index, (name, source) in enumerate(named_sources.items()):
            source = _store_if_large(source, Path(store_directory, str(index)), settings)
            cases = [build_case(source, method, case_settings) for _, method, case_settings in combinations]
            # Load every source first, so that an invalid one is reported before hours are spent on the others.
            size = _measure_size(runner, cases, progress)
            for (label, method, _), case in zip(combinations, cases, strict=True):
                rows.append(
                    (
                        {"source": name, "case": label, "method": resolve_method_class(method).name} | size,
                        case,
                    )
                )
        result = Benchmark(runner(measure_machine, str(settings.get("device", "auto"))))
        runner.timeout, runner.memory = timeout, round(max_memory * 1e9) if max_memory else None
        bar, is_saved = create_progress_bar(rows, enabled=progress, unit=" cases", leave=False), False
        for row, case in bar:
            bar.set_description(f"{row['source']}, {row['case']}")
            error = _measure_row(runner, row, case) if row["status"] == OK else None
            result.add_row(row)
            has_result = any(row["status"] != "refused" for row in result.rows)
            if error and not has_result and len(result.rows) == len(rows):
                raise error
            if error:
                log.warning("refused: %s", error)
            if directory and has_result:
                with write_atomically(directory / RESULTS_FILE, overwrite=overwrite or is_saved) as path:
                    path.write_text(json.dumps(result.as_dict(), indent=1))
                is_saved = True
    if directory:
        from dgl_infomax.experiments.figures import save_figures

        if replaces_results:  # this sweep may not plot that figure, and the earlier one would mislead
            (directory / SCALING_FILE).unlink(missing_ok=True)
        save_figures(result.rows, directory, overwrite)
    return result


def _measure_size(runner: ProcessRunner, cases: list[Case | InputError], progress: bool) -> Row:
    """Return the status, node count and edge count of the source of `cases`."""
    case = next((case for case in cases if isinstance(case, Case)), None)
    try:
        return {"status": OK} | (runner(case.measure_size, progress) if case else {})
    except ProcessStopped as reason:
        return {"status": f"{reason} in loading"}


def _measure_row(runner: ProcessRunner, row: Row, case: Case | InputError) -> InputError | None:
    """Add the measurements or the failure of `case` to `row`. Return the error, if its settings are refused."""
    try:
        if isinstance(case, InputError):
            raise case
        row |= runner(case.measure)
        if row["score_error"]:
            log.warning("not scored: %s", row["score_error"])
    except ProcessStopped as reason:
        row["status"] = str(reason)
    except InputError as error:
        row |= {"status": "refused", "error": str(error)}
        return error
    return None


def _store_if_large(source: Any, path: Path, settings: dict[str, Any]) -> Any:
    """Return `source`, or `path` after writing a large `Dataset` there as a store."""
    if not isinstance(source, Dataset):
        return source
    features = get_input_features(source)
    feature_bytes = (features.values() if features.is_sparse_csr else features).nbytes
    if feature_bytes + source.csc.indices.nbytes <= MAX_PICKLED_BYTES:
        return source
    prepare(
        source, path, progress=False, **{k: settings[k] for k in ("directed", "weighted") if k in settings}
    )
    return path


def _validate_sweep(name: str, values: Any, specified_names: list[str], methods: list[Any]) -> None:
    if name == "progress" or not _filter_methods(methods, name):
        raise InputError(f"{Option('sweep')} names {name!r}, which is no setting; expected one such as dim.")
    if name in specified_names:
        raise InputError(f"{Option(name)} is given twice. Keep it only in {Option('sweep')}.")
    if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
        raise InputError(f"{Option('sweep')} has no list of values for {name}: got {values!r}.")


def _filter_methods[M: MethodLike](methods: Sequence[M], setting: str) -> list[M]:
    return [method for method in methods if has_setting(method, setting)]


def _iter_combinations(
    methods: Sequence[MethodLike], settings: dict[str, Any], swept: dict[str, Sequence[Any]]
) -> Iterator[tuple[str, MethodLike, dict[str, Any]]]:
    """Yield the label, method and settings of each combination of `methods` and `swept` values."""
    names = [resolve_method_class(method).name for method in methods]
    for name in (*settings, *swept):
        if not _filter_methods(methods, name):
            others = " or ".join(_filter_methods(list(METHODS), name))
            raise InputError(
                f"{Option(name)} is a setting of {others}, not of {' or '.join(names)}. Omit it."
            )
    for method_label, method in zip(number_duplicates(names), methods, strict=True):
        fixed = {name: value for name, value in settings.items() if has_setting(method, name)}
        method_sweep = {name: values for name, values in swept.items() if has_setting(method, name)}
        labels, all_settings = [], []
        for values in product(*method_sweep.values()):
            case_settings = check_settings(method, fixed | dict(zip(method_sweep, values, strict=True)))
            label = [method_label]
            if size := case_settings.get("batch_size"):
                label.append("whole graph" if size == "full" else f"batch {size}")
            if hops := case_settings.get("fanouts"):
                label.append(f"fan-outs {format_choice(hops)}")
            label += [
                f"{name} {format_choice(case_settings[name])}"
                for name in method_sweep
                if name not in ("batch_size", "fanouts")
            ]
            labels.append(", ".join(label))
            all_settings.append(case_settings)
        yield from zip(number_duplicates(labels), [method] * len(labels), all_settings, strict=True)


def _name_sources(sources: Any, scales: Sequence[float]) -> dict[str, Any]:
    """Return each of `sources`, at each of `scales`, by a distinct name."""
    # A tuple of anything else is one source, such as OGB's (graph, labels).
    is_tuple = isinstance(sources, tuple) and all(isinstance(s, str | os.PathLike | Dataset) for s in sources)
    sources = list(sources) if is_tuple or isinstance(sources, list) else [sources]
    if not sources:
        raise InputError("`sources` is empty; expected at least one source.")
    if scales:
        for source in sources:
            if not (isinstance(source, str) and source.startswith(synthetic.PREFIX)) or "@" in source:
                raise InputError(
                    f"{get_source_name(source)} cannot be scaled. "
                    f"Use {Option('scales')} with a name such as synthetic:arxiv."
                )
        sources = [f"{name}@{scale:g}" for name in sources for scale in scales]
    sources = list({s if isinstance(s, str | os.PathLike) else id(s): s for s in sources}.values())
    return dict(zip(number_duplicates(list(map(get_source_name, sources))), sources, strict=True))
