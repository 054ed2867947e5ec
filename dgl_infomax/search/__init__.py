"""Nearest-neighbor search over embeddings."""
