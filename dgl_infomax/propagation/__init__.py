"""Layer-wise passes over all nodes of a graph."""
