"""Evaluation of embeddings: linear probes, clustering, link prediction, recommendation and baselines."""

from dgl_infomax.evaluation.labels import Labels
from dgl_infomax.evaluation.predictions import predict
from dgl_infomax.evaluation.run_evaluation import evaluate_run
from dgl_infomax.evaluation.score import Score
from dgl_infomax.evaluation.tasks import evaluate

__all__ = ["Labels", "Score", "evaluate", "evaluate_run", "predict"]
