"""Score a run's embeddings by classification, regression, clustering, links or recommendations."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dgl_infomax.cli.common import add_file_arguments, import_torch, print_result
from dgl_infomax.config import format_flag

LABEL_OPTIONS = (
    "label_column",
    "id_column",
    "labels_header",
    "label_lists",
    "minus_one",
    "missing",
    "decimal",
    "dates",
)
PAIR_OPTIONS = ("source_column", "target_column", "header", "types")
_PAIR_FILES = {
    "test_pairs": "edges to score instead of the run's held-out ones",
    "test_negatives": "their negative pairs [default: as many random non-edges]",
    "valid_pairs": "validation edges",
    "valid_negatives": "their negative pairs",
}


def add_label_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--labels", type=Path, metavar="FILE", help="labels to use instead of the run's own")
    add_file_arguments(parser, LABEL_OPTIONS)


def add_device_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N [default: auto]")


def add_ranking_argument(parser: ArgumentParser) -> None:
    text = "what ranks new links: the run's link predictor, or the embeddings alone [default: predictor]"
    parser.add_argument("--rank-by", choices=["predictor", "similarity"], help=text)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory from `embed`")
    parser.add_argument(
        "--task",
        choices=["classify", "regress", "cluster", "link", "recommend"],
        help="link and recommend need held-out edges or --test-pairs [default: the one that suits the run's labels]",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="the main metric, which also selects the probe's C: accuracy, micro-f1, macro-f1, roc-auc, "
        "average-precision, r2 or mae; for links also mrr or hits@K [default: the dataset's, or roc-auc if one "
        "class has over 80%% of the labels]",
    )
    parser.add_argument(
        "--probe",
        choices=["default", "paper", "dgi", "sugrl"],
        help="the classifier's protocol [paper for a run made with --preset paper, else default]",
    )
    add_label_arguments(parser)
    parser.add_argument(
        "--type",
        metavar="TYPE",
        help="the only node type whose labels are scored, or the type that receives recommendations",
    )
    parser.add_argument(
        "--split",
        metavar="FILE",
        help="a table of id and train, valid or test; percentages to sample, such as 80/10/10; or random, "
        "which is 10/90 [default: the run's own]",
    )
    for name, text in _PAIR_FILES.items():
        parser.add_argument(format_flag(name), type=Path, metavar="FILE", help=text)
    add_file_arguments(parser, PAIR_OPTIONS)
    add_ranking_argument(parser)
    parser.add_argument(
        "--baselines",
        action="store_true",
        help="also score the raw features, the untrained encoder, SVD with smoothing and the edges alone "
        "(reloads the source); for recommend, score the classic recommenders on all scored users",
    )
    parser.add_argument(
        "--predictions",
        type=Path,
        metavar="FILE",
        help="write the probe's prediction for every node, as .parquet, .csv or .tsv",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the predictions if they exist")
    add_device_argument(parser)
    parser.add_argument(
        "--seed", type=int, default=0, help="for sampled splits and initial weights [default: 0]"
    )


def run(args: Namespace) -> None:
    import_torch()
    from dgl_infomax.evaluation import evaluate_run
    from dgl_infomax.runs.collapse import warn_if_collapsed
    from dgl_infomax.runs.run import Run
    from dgl_infomax.utils.filesystem import resolve_user_path

    source_run = Run(args.run)
    warn_if_collapsed(source_run.embeddings)
    options = {name: value for name, value in vars(args).items() if name not in ("run", "json", "command")}
    score = evaluate_run(source_run, **options)
    if args.predictions:
        path = resolve_user_path(args.predictions)
        print_result(args, score.as_dict() | {"predictions": str(path)}, f"{score}\nWrote {path}")
    else:
        print_result(args, score.as_dict(), str(score))
