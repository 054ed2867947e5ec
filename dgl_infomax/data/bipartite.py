"""Detect a bipartite graph, such as users and items, that was loaded without node types."""

import numpy as np

from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.utils.csr import select_rows

_MAX_HOPS = 32  # an interaction graph has a small diameter, unlike a grid or a ring
_CHUNK_EDGES = 2**18


def find_bipartition(csc: CSCGraph) -> np.ndarray | None:
    """Return an (N,) mask such that every edge of `csc` has exactly one masked endpoint, or None if there is none.

    The mask is False for the first row of each component, or for the sources of a directed graph. Trees and large
    grids are bipartite only incidentally, and give None. The search stops at the first odd cycle.
    """
    indptr, indices = csc.indptr.numpy(), csc.indices.numpy()
    degrees = np.diff(indptr)
    if csc.num_edges * (1 + csc.directed) < max(2 * int(np.count_nonzero(degrees)), 1):
        return None
    if csc.directed:
        has_in_edges = (degrees[chunk.numpy()].any() for chunk in csc.indices.split(_CHUNK_EDGES))
        return None if any(has_in_edges) else degrees > 0
    # A node's color is twice the row of a root that reaches it, plus the parity of the distance to that root.
    colors = np.full(len(degrees), unreached := 2 * len(degrees))
    for is_root in (np.arange(len(degrees)) == degrees.argmax(), True):
        frontier = np.flatnonzero(is_root & (colors == unreached))
        colors[frontier] = 2 * frontier
        for _ in range(_MAX_HOPS):
            previous_colors = colors.copy()
            boundaries = np.flatnonzero(np.diff(degrees[frontier].cumsum() // _CHUNK_EDGES)) + 1
            for rows in np.split(frontier, boundaries):
                _, entries = select_rows(indptr, rows)
                neighbors, source_colors = indices[entries], colors[rows].repeat(degrees[rows])
                if (colors[neighbors] == source_colors).any():
                    return None
                np.minimum.at(colors, neighbors, source_colors ^ 1)
            if not len(frontier := np.flatnonzero(colors != previous_colors)):
                break
        else:
            return None
    _, first_rows, component = np.unique(colors // 2, return_index=True, return_inverse=True)
    return colors != colors[first_rows][component]
