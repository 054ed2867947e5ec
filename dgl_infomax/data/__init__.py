"""Graph, dataset and schema types, their conversion, and the memory-mapped store."""
