"""The results of repeated runs, with their means and standard deviations."""

from collections.abc import Callable
from statistics import fmean, stdev
from typing import Any

type Result = dict[str, Any]  # the measurements of one run, in JSON types


class Runs(list[Result]):
    """The results of one case, one per seed. `keys` are the path to a number in each, such as "score", "test"."""

    def get_values(self, *keys: str) -> list[float]:
        """Return the numbers at `keys`, from the runs that have one."""
        values: list[Any] = list(self)
        for key in keys:
            values = [(value or {}).get(key) for value in values]
        return [value for value in values if value is not None]

    def summarize(self, *keys: str) -> dict[str, float] | None:
        """Return the "mean" and the sample standard deviation "std" of the numbers at `keys`, if there are any."""
        values = self.get_values(*keys)
        return {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else 0.0} if values else None

    def format(self, *keys: str, scale: float = 100, digits: int = 1) -> str:
        """Return "mean ± std" of the numbers at `keys` times `scale`: only the mean for one run, and "" for none."""
        summary = self.summarize(*keys) or {}
        return " ± ".join(f"{scale * value:,.{digits}f}" for value in list(summary.values())[: len(self)])


def aggregate_results(results: list[Any], statistic: Callable[[list[float]], float]) -> Any:
    """Return the structure that `results` share, with the `statistic` of each number. Other values are the first's."""
    if all(isinstance(result, dict) for result in results):
        keys = (key for key in results[0] if all(key in result for result in results))
        return {key: aggregate_results([result[key] for result in results], statistic) for key in keys}
    return statistic(results) if all(isinstance(result, int | float) for result in results) else results[0]


def get_metric_sign(metric: str) -> int:
    """Return 1 if a higher value of `metric` is better, and otherwise -1."""
    return -1 if metric == "mae" else 1
