"""`tune`: a search over a method's settings with Optuna, on validation scores."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from dgl_infomax.config import DEFAULT_METHOD, METHODS, RUNTIME_OPTIONS, Interval
from dgl_infomax.errors import InputError, Message, Option, is_out_of_memory
from dgl_infomax.evaluation.score import format_metric
from dgl_infomax.experiments.engine import Experiment
from dgl_infomax.experiments.methods import (
    MethodLike,
    build_untrained_model,
    clone_model,
    format_choice,
    has_setting,
)
from dgl_infomax.experiments.runs import get_metric_sign
from dgl_infomax.experiments.search_space import Domains, build_distributions, convert_params, resolve_domains
from dgl_infomax.experiments.study import COMPLETE, CONFIG_FILE, PRUNED, STUDY_FILE, Study, Trial
from dgl_infomax.jobs.config_file import write_config
from dgl_infomax.jobs.selection import is_type_selection
from dgl_infomax.models.base import Method
from dgl_infomax.models.callbacks import Progress
from dgl_infomax.utils.digests import hash_arrays
from dgl_infomax.utils.filesystem import (
    PathLike,
    ensure_writable_directory,
    lock_path,
    resolve_user_path,
    validate_outside_sources,
)
from dgl_infomax.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

# Successive halving: at steps 20, 60, 180 and so on, a trial continues if it is in the top third.
FIRST_RUNG, REDUCTION_FACTOR = 20, 3
# Trials are scored at each of those rungs, and twice between two rungs.
SCORED_STEPS = {round(FIRST_RUNG * REDUCTION_FACTOR ** (index / 3)) for index in range(48)}
SCORE_OPTIONS = ("task", "metric", "probe", "rank_by")


def tune(
    source: Any,
    *,
    method: MethodLike = DEFAULT_METHOD,
    trials: int = 50,
    out: PathLike | None = None,
    preset: str | None = None,
    search: Mapping[str, Any] | None = None,
    prune: bool = True,
    timeout: float | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> Study:
    """Search the settings of `method` for the best validation score, and then score the winner on the test part.

    Args:
        source: Anything that `load` accepts, or a `Dataset`. It needs validation labels or validation edges.
        method: The name, class or an instance of a method. An instance's keywords are fixed.
        trials: The total number of trials, including those that `out` already has. The first runs the defaults.
        out: A directory for `study.json` and `best.toml`. If it has a study of the same job, that study resumes.
        preset: The name of the preset that replaces the defaults.
        search: Additions to the method's `search_space`: an `Interval` or a list of choices, by setting.
        prune: Whether to stop the trials whose intermediate scores are low.
        timeout: The seconds after which no further trial starts.
        overwrite: Whether to discard the study in `out`.
        progress: Whether to report progress on stderr.
        **options: Settings, which are then fixed. Also the options of `embed_source` that select the data, and
            `task`, `metric`, `probe` and `rank_by` of `evaluate_run`. Held-out edges are scored if there are any.

    Returns:
        The `Study`.
    """
    if not find_spec("optuna"):
        raise InputError(
            "tune needs Optuna, which is not installed. Run: pip install optuna (the extra 'tune')"
        )
    if not (isinstance(trials, int) and trials >= 1):
        raise InputError(f"{Option('trials')} must be an integer >= 1, got {trials!r}.")
    if timeout is not None and not timeout > 0:
        raise InputError(f"{Option('timeout')} must be above 0, got {timeout!r}.")
    settings = {k: v for k, v in options.items() if any(has_setting(m, k) for m in (method, *METHODS))}
    options = {name: value for name, value in options.items() if name not in settings}
    model = build_untrained_model(method, preset, source, **settings)
    fixed = set(model._explicit_kwargs if isinstance(method, Method) else settings)
    domains = resolve_domains(model, fixed, search or {})
    directory = resolve_user_path(out) if out else None

    with lock_path(directory, wait=False) if directory else nullcontext():
        experiment = Experiment.from_source(source, model, progress=progress, **options)
        if experiment.data.held_out and experiment.task is None:
            experiment.rank_by = experiment.rank_by or "predictor"
        # The predictor is fitted after training, so intermediate embeddings do not show its score.
        prune = prune and not (experiment.scores_edges and experiment.rank_by != "similarity")
        identity = _describe_job(experiment, model) | {
            "search space": _describe_domains(domains),
            "prune": prune,
        }
        study = Study(identity, _find_metric(experiment, model), directory)
        if directory:
            validate_outside_sources(directory / STUDY_FILE, experiment.data.source_files)
            study.restore(overwrite)
            ensure_writable_directory(directory)
        with _silence_loggers():
            _search(study, experiment, model, domains, trials, timeout or math.inf, progress)
        failed = [trial for trial in study.trials if trial.error]
        if not study.ranking:
            raise InputError(f"All {len(study.trials)} trial(s) failed. The first: {failed[0].error}")
        if failed:
            log.warning(
                Message(f"{len(failed)} trial(s) failed. Trial {failed[0].number}: {failed[0].error}")
            )
        study.model = clone_model(model, **convert_params(domains, study.best.params))
        if study.score is None or (directory and not (directory / CONFIG_FILE).exists()):
            winner = clone_model(study.model)
            study.score = experiment.score(winner, experiment.fit_embed(winner)).as_dict()
            if directory:
                job_options = {name: value for name, value in options.items() if name not in SCORE_OPTIONS}
                selects_types = is_type_selection(options.get("nodes"), experiment.data.graph_schema)
                write_config(
                    directory / CONFIG_FILE, source, winner, job_options, selects_types=selects_types
                )
            study.save()
    return study


def _search(
    study: Study,
    experiment: Experiment,
    model: Method[Any],
    domains: Domains,
    trial_count: int,
    timeout: float,
    progress: bool,
) -> None:
    """Add trials to `study` until it has `trial_count`, or `timeout` seconds have passed.

    Its earlier trials are replayed to Optuna, so a resumed study makes the same choices as an uninterrupted one.
    """
    import optuna

    pruner = optuna.pruners.SuccessiveHalvingPruner(FIRST_RUNG, REDUCTION_FACTOR)
    optimizer = optuna.create_study(direction="maximize", pruner=pruner)
    distributions, sign = build_distributions(domains), get_metric_sign(study.metric)
    deadline = time.monotonic() + timeout

    def should_prune(proposal: Any, step: int, valid: float) -> bool:
        proposal.report(sign * valid, step)
        return proposal.should_prune()

    with create_progress_bar(
        enabled=progress, total=trial_count, initial=len(study.trials), unit="trial"
    ) as bar:
        for number in range(trial_count):
            is_stored = number < len(study.trials)
            if study.ranking and not is_stored and time.monotonic() > deadline:
                break
            optimizer.sampler = optuna.samplers.TPESampler(seed=hash((model.settings.seed, number)) % 2**32)
            if is_stored:
                optimizer.enqueue_trial(study.trials[number].sampled)
            proposal = optimizer.ask(distributions if number else {})
            if is_stored:
                trial = study.trials[number]
                for step, valid in trial.intermediate:
                    should_prune(proposal, step, valid)
            else:
                trial = Trial(number, proposal.params, proposal.params)
                report = partial(should_prune, proposal) if study.identity["prune"] else None
                _run_trial(trial, experiment, model, domains, report, sign)
                study.trials.append(trial)
                if study.ranking:
                    study.score = None if study.best is trial else study.score
                    bar.set_postfix_str(
                        f"best {study.metric} {format_metric(study.metric, study.best.valid or 0)}"
                    )
                study.save()
                bar.update()
            if not number:  # the defaults may lie outside the ranges; only the pruner reads a failed trial
                optimizer.tell(proposal, state=optuna.trial.TrialState.FAIL)
            elif trial.error:  # the sampler ranks a pruned trial last
                optimizer.tell(proposal, state=optuna.trial.TrialState.PRUNED)
            else:
                optimizer.tell(
                    proposal, sign * (trial.intermediate[-1][1] if trial.valid is None else trial.valid)
                )


def _run_trial(
    trial: Trial,
    experiment: Experiment,
    template: Method[Any],
    domains: Domains,
    should_prune: Callable[[int, float], bool] | None,
    sign: int,
) -> None:
    """Train `template` with the settings of `trial`, and record the outcome there.

    `should_prune` takes a step and its score. `sign` is -1 if lower scores are better.
    """
    start = time.perf_counter()

    def score_validation() -> float:
        return experiment.score(model, experiment.embed(model), test=False).test

    def callback(progress: Progress) -> bool:
        if should_prune and progress.step in SCORED_STEPS and progress.step < progress.steps:
            trial.intermediate.append((progress.step, score_validation()))
            trial.state = PRUNED if should_prune(*trial.intermediate[-1]) else trial.state
        return trial.state == PRUNED

    try:
        model = clone_model(template, **convert_params(domains, trial.params))
        model.fit(experiment.prepare(model)[0], callback=callback if should_prune else None)
        trial.steps = len(model.losses)
        if trial.state != PRUNED:
            trial.valid, trial.state = score_validation(), COMPLETE
        if (
            trial.number
            and isinstance(steps := domains.get("max_steps"), Interval)
            and _can_stop_early(model)
        ):
            for step, valid in trial.intermediate:
                if step >= steps.low and (trial.valid is None or sign * valid > sign * trial.valid):
                    trial.valid, trial.params = valid, trial.params | {"max_steps": step}
    except Exception as error:  # it diverged, exceeded the memory, or has settings that do not go together
        if not (trial.number or isinstance(error, InputError) or is_out_of_memory(error)):
            raise  # even the defaults fail, so the traceback is needed
        trial.error = str(error) or type(error).__name__
    trial.seconds = time.perf_counter() - start


def _can_stop_early(model: Method[Any]) -> bool:
    """Return whether `model` has, after n steps, the weights that `max_steps` = n would give it."""
    hooks = ("_learning_rate", "_after_update")  # they receive the total number of steps
    return not model.settings.patience and all(getattr(type(model), h) is getattr(Method, h) for h in hooks)


def _find_metric(experiment: Experiment, model: Method[Any]) -> str:
    """Return the validation metric. Scoring random embeddings reports a missing split before any training."""
    row_count = len(experiment.data.node_ids if experiment.rows is None else experiment.rows)
    h = torch.randn(row_count, 2, generator=torch.Generator().manual_seed(0))
    without_predictor = replace(experiment, rank_by="similarity") if experiment.scores_edges else experiment
    return without_predictor.score(model, h, test=False).metric


def _describe_job(experiment: Experiment, model: Method[Any]) -> dict[str, Any]:
    """Return what determines the validation score of a trial, apart from its searched settings."""
    data, encoder, sampler = experiment.data, *map(model.get_params().get, ("encoder", "sampler"))
    arrays = [data.labels, data.node_ids, experiment.rows, *(data.split.parts if data.split else ())]
    arrays += data.held_out.get_arrays().values() if data.held_out else []
    settings = {
        name: value for name, value in model.settings.as_dict().items() if name not in RUNTIME_OPTIONS
    }
    return {
        "data": model.build_inputs(data).digest + hash_arrays(*arrays),
        "method": model.name,
        "preset": model.preset_name,
        **settings,
        "encoder": str(encoder),  # a module's text describes its architecture
        "sampler": [format_choice(sampler), str(getattr(sampler, "fanouts", ""))],
        **{name: getattr(experiment, name) for name in SCORE_OPTIONS},
    }


def _describe_domains(domains: Domains) -> dict[str, Any]:
    return {
        name: list(domain) if isinstance(domain, dict) else domain._asdict()
        for name, domain in domains.items()
    }


@contextmanager
def _silence_loggers() -> Iterator[None]:
    """Drop the notes that Optuna and the models would repeat in every trial."""
    import optuna  # noqa: F401 (the import sets its logger's level)

    levels = {logger: logger.level for logger in map(logging.getLogger, ("optuna", "dgl_infomax"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
