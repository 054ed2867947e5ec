"""Time `LinkPredictor` on a generated graph of ogbl-citation2's size, with 1,000 negatives for each test edge."""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import dgl_infomax as di
from dgl_infomax.datasets.synthetic import SHAPES, Shape
from dgl_infomax.utils.chunks import iter_slices
from dgl_infomax.utils.profiler import Profiler

NODE_COUNT, EDGE_COUNT, TEST_EDGE_COUNT, NEGATIVE_COUNT = 2_927_963, 30_387_995, 86_596, 1_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the node, edge and pair counts")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    split = (NODE_COUNT - 2 * TEST_EDGE_COUNT, TEST_EDGE_COUNT, TEST_EDGE_COUNT)
    SHAPES["citation2"] = Shape(split, EDGE_COUNT + TEST_EDGE_COUNT, 128, 40, 1_000, 500, 0.8, 12, 0.5)
    data = di.load(f"synthetic:citation2@{args.scale}", progress=False)
    profiler, rng, reciprocal_ranks = Profiler(), np.random.default_rng(0), []

    @contextmanager
    def report_phase(name: str) -> Iterator[None]:
        start = time.process_time()
        with profiler.phase(name):
            yield
        phase = profiler.phases[name]
        print(
            f"{name}: {phase.seconds:.0f} s of wall time, {time.process_time() - start:.0f} CPU seconds, "
            f"peak {phase.peak_host_bytes / 1e9:.2f} GB without mapped files",
            flush=True,
        )

    with profiler.sample_memory(), report_phase("hold out the test edges"):
        data, held_out = di.hold_out(data, TEST_EDGE_COUNT / (EDGE_COUNT + TEST_EDGE_COUNT))
    (sources, targets), node_count = held_out.edges.numpy(), len(data.node_ids)
    pair_count = len(sources) * (1 + NEGATIVE_COUNT)
    print(f"Generated {node_count:,} nodes and {data.csc.num_edges // 2:,} edges; {pair_count:,} test pairs.")
    with profiler.sample_memory(), report_phase("fit and score, in total"):
        with report_phase("fit"):
            predictor = di.LinkPredictor(di.Infomax(device=args.device, progress=False)).fit(data)
        with report_phase("index the graph and score the positives"):
            positives = predictor.score_rows(sources, targets)
        with report_phase("score the negatives"):
            for span in iter_slices(len(sources), 1_000):
                rows = rng.integers(node_count, size=(span.stop - span.start, NEGATIVE_COUNT))
                negatives = predictor.score_rows(sources[span, None], rows)
                reciprocal_ranks.append(1 / (1 + (negatives >= positives[span, None]).sum(1)))
    print(f"MRR on the generated graph: {np.concatenate(reciprocal_ranks).mean():.1%}")


if __name__ == "__main__":
    main()
