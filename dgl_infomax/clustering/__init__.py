"""Clustering of nodes without labels: k-means on the embeddings, and communities of the graph."""
