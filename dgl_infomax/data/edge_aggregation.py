"""Aggregate edge attributes onto their endpoints."""

from typing import Any

import numpy as np
import scipy.sparse


def sum_at_nodes(
    endpoints: np.ndarray, values: Any, num_nodes: int, weights: np.ndarray | None = None
) -> Any:
    """Return the (N, C) sums of the dense or sparse (E, C) `values` at their `endpoints`, times any (E,) `weights`."""
    entries = (
        np.ones(len(endpoints)) if weights is None else weights,
        endpoints,
        np.arange(len(endpoints) + 1),
    )
    incidence = scipy.sparse.csc_array(entries, (num_nodes, len(endpoints)))
    incidence.check_format()  # the product does not check the bounds of `endpoints`
    return incidence @ values
