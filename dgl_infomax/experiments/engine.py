"""`Experiment`: many trainings on one loaded graph, which share their preprocessing."""

import copy
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from dgl_infomax.data.dataset import Dataset
from dgl_infomax.errors import InputError, Option
from dgl_infomax.evaluation.labels import Labels, as_labels
from dgl_infomax.evaluation.protocols import find_protocol
from dgl_infomax.evaluation.recommendation import score_recommendations
from dgl_infomax.evaluation.rows import as_embedding_matrix
from dgl_infomax.evaluation.score import Score
from dgl_infomax.evaluation.stored import restrict_split
from dgl_infomax.evaluation.tasks import EDGE_TASKS, evaluate, fit_probes, score_probes
from dgl_infomax.experiments.runs import Result
from dgl_infomax.io.load import load
from dgl_infomax.jobs.selection import select_job_rows
from dgl_infomax.jobs.source import JobSource, validate_hold_out
from dgl_infomax.link_prediction.predictor import LinkPredictor
from dgl_infomax.models.base import Method
from dgl_infomax.models.preprocessor import PreparedData
from dgl_infomax.search.nearest import validate_rank_by
from dgl_infomax.transforms.link_split import hold_out as hold_out_edges
from dgl_infomax.utils.device import get_total_memory
from dgl_infomax.utils.filesystem import PathLike
from dgl_infomax.utils.mmap import assume_read_only
from dgl_infomax.utils.profiler import Phase, Profiler

# The phases do not overlap, and add up to the total. "rest" is mostly digests and checkpoints.
TRAINING_PHASES = ("sample", "transfer", "forward", "backward", "update")
PHASES = ("load", "prepare", *TRAINING_PHASES, "inference", "probe", "rest")
PEAKS = ("peak_host_bytes", "peak_mapped_bytes", "peak_gpu_bytes")


@dataclass(eq=False)
class Experiment:
    """A loaded graph, on which models are trained, embedded and scored.

    Models whose preprocessing settings agree share one result of `prepare`, whatever their seeds.

    Args:
        data: The training graph, with its labels or its `held_out` edges.
        rows: The (n,) rows to embed. The default is all.
        task, metric, probe, rank_by: As for `evaluate_run`, with the same defaults.
        scratch_dir, dtype, checkpoint_seconds: As for `embed_source`.
    """

    data: Dataset
    rows: Tensor | None = None
    task: str | None = None
    metric: str | None = None
    probe: str | None = None
    rank_by: str | None = None
    scratch_dir: PathLike | None = None
    dtype: Any = "float32"
    checkpoint_seconds: float = 60
    load_phase: Phase = field(default_factory=Phase, init=False)
    prepared: list[tuple[PreparedData, Phase]] = field(default_factory=list, init=False)  # each with its cost

    def __post_init__(self) -> None:
        validate_rank_by(self.rank_by)

    @classmethod
    @assume_read_only()
    def from_source(
        cls,
        source: Any,
        model: Method[Any],
        *,
        nodes: Any = None,
        rows: Any = None,
        nodes_header: str | None = None,
        hold_out: float | None = None,
        hold_out_valid: float = 0,
        hold_out_relation: str | None = None,
        split_seed: int = 0,
        progress: bool = False,
        **options: Any,
    ) -> Self:
        """Load `source` for `model`, as `embed_source` does. `options` go to this class or to `load`."""
        fields = {name: options.pop(name) for name in cls.__match_args__ if name in options}
        split_options = {"hold_out_valid": hold_out_valid, "hold_out_relation": hold_out_relation}
        split_options |= {"split_seed": split_seed, "time_column": options.get("time_column")}
        validate_hold_out(hold_out, split_options, model)
        job_source, profiler = JobSource.from_arguments(source, options, model), Profiler()
        with profiler.sample_memory(), profiler.phase("load"):
            data = load(job_source.source, progress=progress, **job_source.options)
            if hold_out is not None:
                data, held = hold_out_edges(
                    data, hold_out, split_seed, hold_out_relation, valid=hold_out_valid
                )
                data = replace(data, held_out=held)
            experiment = cls(data, select_job_rows(data, nodes, rows, nodes_header), **fields)
        experiment.load_phase = profiler.phases["load"]
        return experiment

    @property
    def scores_edges(self) -> bool:
        """Whether the scores are of held-out edges, and not of labels."""
        has_only_edges = self.data.held_out is not None and self.data.labels is None
        return self.task in EDGE_TASKS or (self.task is None and (has_only_edges or bool(self.rank_by)))

    def prepare(self, model: Method[Any]) -> tuple[PreparedData, Phase]:
        """Return the preprocessed graph for `model`, and the time and memory that computing it took."""
        for data, phase in self.prepared:
            if model.can_reuse(data):
                return data, phase
        if sum(data.features.nbytes for data, _ in self.prepared) > get_total_memory(model.device) / 32:
            self.prepared.clear()
        clone = copy.copy(model)
        clone.profiler = profiler = Profiler(model.device, synchronize=True)
        with profiler.sample_memory(), profiler.phase("shared"):
            self.prepared.append(
                (clone.prepare(self.data, scratch_dir=self.scratch_dir), profiler.phases["shared"])
            )
        return self.prepared[-1]

    def embed(self, model: Method[Any], out: Path | None = None) -> Tensor:
        """Return the (n, dim) embeddings of `rows` by the trained `model`. They are mapped from `out`, if given."""
        shared = (data for data, _ in self.prepared if data.preprocessor is model.preprocessor)
        graph = self.data if model.settings.inductive else next(shared, self.data)
        return model.embed(graph, rows=self.rows, out=out, scratch_dir=self.scratch_dir, dtype=self.dtype)

    def fit_embed(self, model: Method[Any]) -> Tensor:
        """Train `model` on the shared preprocessing, and return its (n, dim) embeddings."""
        return self.embed(model.fit(self.prepare(model)[0]))

    def score(self, model: Method[Any], h: Tensor, *, test: bool = True) -> Score:
        """Score the (n, dim) embeddings `h` of `model`.

        Without `test`, no test label or edge is scored, and the validation part takes the place of the test part.
        """
        options: dict[str, Any] = {"metric": self.metric, "device": model.settings.device, "progress": False}
        if self.scores_edges:
            return self._score_edges(model, as_embedding_matrix(h), test, options)
        labels = self._get_labels()
        is_paper = model.preset_name == "paper" and find_protocol(model.name, labels.dataset)
        options["probe"] = self.probe or (model.name if is_paper else "default")
        if test:
            return evaluate(h, labels, task=self.task, **options)
        probes = fit_probes(h, labels, None, self.task, split=None, type=None, seed=0, **options)
        for probe in probes.values():
            if not len(probe.split.valid):
                raise InputError(
                    f"The split ({probe.split.name}) of {self.data.name} has no labeled validation node. "
                    "Use a split that has some."
                )
            probe.split = replace(probe.split, test=probe.split.valid)
        return score_probes(probes)

    def run(self, model: Method[Any], *, evaluate: bool = True, directory: Path | None = None) -> Result:
        """Train `model` unless it is trained, embed the nodes, and score them if `evaluate`.

        Args:
            model: The model, which is trained in place.
            evaluate: Whether to score the embeddings, if there are labels or held-out edges.
            directory: An empty directory for the checkpoint and the embeddings. By default no file is written.

        Returns:
            The settings, the `score`, and the time and memory by phase, in JSON types. Loading and preprocessing
            count in full in every run that shares them, so that the figures are those of a job of its own.
        """
        data, prepare_phase = (None, Phase()) if model.is_trained else self.prepare(model)
        model.profiler = profiler = Profiler(model.device, synchronize=model.profiler.synchronize)
        profiler.phases = {"load": replace(self.load_phase), "prepare": replace(prepare_phase)}
        start = time.perf_counter() - self.load_phase.seconds - prepare_phase.seconds
        score, score_error = None, None
        with profiler.sample_memory():
            if data:
                checkpoint = directory and directory / "checkpoint.pt"
                model.fit(data, checkpoint=checkpoint, checkpoint_seconds=self.checkpoint_seconds)
            h = self.embed(model, directory and directory / "embeddings.npy")
            is_required = self.task or self.metric or self.probe or self.rank_by
            if evaluate and (is_required or self.data.labels is not None or self.data.held_out):
                try:
                    with profiler.phase("probe"):
                        score = self.score(model, h).as_dict()
                except InputError as error:  # such as too few labels; the times are still valid
                    if is_required:
                        raise
                    score_error = str(error)
        total, phases, steps = time.perf_counter() - start, profiler.as_dict(), model.history.step_seconds
        seconds = {name: phases[name]["seconds"] if name in phases else 0.0 for name in PHASES}
        seconds["rest"] = max(0.0, total - sum(seconds.values()))
        return {
            "settings": model.settings.as_dict(),
            "steps": len(steps),
            "seconds": seconds,
            "total_seconds": total,
            "job_seconds": total - seconds["probe"],
            "step_seconds": sum(steps) / len(steps) if steps else None,
            "embedded_nodes_per_second": len(h) / seconds["inference"],
            **{peak: max(phase[peak] for name, phase in phases.items() if name != "probe") for peak in PEAKS},
            "phases": phases,
            "score": score,
            "score_error": score_error,
        }

    def _get_labels(self) -> Labels:
        labels, rows = as_labels(self.data), self.rows
        if rows is None:
            return labels
        node_types = None if labels.node_types is None else labels.node_types[rows.numpy()]
        split = labels.split and restrict_split(labels.split, rows)
        return replace(labels, values=labels.values[rows], split=split, node_types=node_types)

    def _score_edges(self, model: Method[Any], h: Tensor, test: bool, options: dict[str, Any]) -> Score:
        held = self.data.held_out
        if held is None or not (part := held if test else held.valid):
            raise InputError(
                f"{self.data.name} has no held-out edges for {'testing' if test else 'validation'}. "
                f"Specify {Option('hold_out', 0.1)} and {Option('hold_out_valid', 0.05)}."
            )
        if self.rows is not None:
            raise InputError(f"Scoring edges needs the embeddings of all nodes. Omit {Option('nodes')}.")
        predictor = None
        if self.rank_by != "similarity":
            # As for a run's predictor, the copies of the model keep its resolved settings.
            settings = {name: value for name, value in model.settings.as_dict().items() if value != "custom"}
            predictor = LinkPredictor(copy.copy(model).set_params(**settings))
            predictor.fit(self.data, embeddings=h, scratch_dir=self.scratch_dir)
        if self.task == "recommend" or (self.task is None and held.is_bipartite and held.relation):
            return score_recommendations(h, part, predictor, classic=False, **options)
        return evaluate(h, part, task="link", predictor=predictor, **options)
