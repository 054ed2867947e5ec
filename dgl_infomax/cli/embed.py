"""Train on a graph and embed its nodes, or embed them with a trained model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from dgl_infomax.cli.common import (
    add_job_arguments,
    add_setting_arguments,
    add_source_arguments,
    get_explicit_settings,
    get_group,
    get_job_options,
    import_torch,
    print_result,
)
from dgl_infomax.config import DEFAULT_METHOD, METHODS, RUNTIME_OPTIONS
from dgl_infomax.errors import InputError, Option


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "dgl-infomax embed SOURCE --out RUN [options]"
    model, output = get_group(parser, "model"), get_group(parser, "output")
    model.add_argument("--method", choices=list(METHODS), help=f"the method [default: {DEFAULT_METHOD}]")
    output.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run directory to write")
    output.add_argument("--resume", action="store_true", help="resume from the checkpoint, if there is one")
    output.add_argument(
        "--overwrite", action="store_true", help="replace an earlier run, once this one is complete"
    )
    add_job_arguments(parser, scratch="for large intermediate tables [default: the parent of RUN]")
    evaluation = get_group(parser, "evaluation")
    text = "score on the validation nodes or edges after every N steps, into RUN/metrics.json"
    evaluation.add_argument("--eval-every", type=int, metavar="N", help=text)
    text = "log the losses and scores there, for TensorBoard"
    evaluation.add_argument("--tensorboard", type=Path, metavar="DIRECTORY", help=text)
    add_source_arguments(parser)
    add_setting_arguments(parser)


def _build_model(args: Namespace) -> Any:
    settings = get_explicit_settings(args)
    method, model_path = args.method or DEFAULT_METHOD, args.model or args.init_from
    if not model_path:
        METHODS[method].check(settings)  # fail before the slow import of torch
    import_torch()
    from dgl_infomax.models.registry import build_model, load_model

    if not model_path:
        return build_model(method, args.preset, args.source, **settings)
    model = load_model(
        model_path, **{name: settings.pop(name) for name in RUNTIME_OPTIONS if name in settings}
    )
    if args.method not in (None, model.name):
        raise InputError(
            f"the model in {model.origin} has the method {model.name}, got {args.method}. Omit {Option('method')}."
        )
    if args.init_from:
        return model.continued(**settings)
    for name, value in model.settings.check(settings).items():
        if value != getattr(model.settings, name):
            raise InputError(
                f"{Option(name)} is fixed by the trained model. Omit it, or use {Option('init_from')}."
            )
    return model


def run(args: Namespace) -> None:
    model = _build_model(args)
    from dgl_infomax.jobs.embedding import embed_source

    options = {name: getattr(args, name) for name in ("overwrite", "resume", "eval_every", "tensorboard")}
    result = embed_source(args.source, args.out, model, **options, **get_job_options(args))
    if result is None:  # rank 0 prints the result
        return
    summary = {name: result.report[name] for name in ("dataset", "method", "nodes", "columns", "steps")}
    scores = []
    if not args.no_evaluate:
        from dgl_infomax.evaluation.run_evaluation import score_new_run

        scores = score_new_run(result, device=model.settings.device, progress=model.settings.progress)
    if args.tensorboard:
        from dgl_infomax.evaluation.monitor import Monitor

        with Monitor(tensorboard=args.tensorboard) as monitor:
            monitor.log_scores(scores, result.report["steps"])
    text = "wrote {out}: {nodes:,} nodes by {columns} columns".format(out=args.out, **summary)
    data = {"run": str(args.out), **summary, "scores": [score.as_dict() for score in scores]}
    print_result(args, data, "\n".join([text, *map(str, scores)]))
