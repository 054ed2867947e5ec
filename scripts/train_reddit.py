"""Sampled DGI on Reddit's training graph, with the paper's three-layer encoder."""

from training import train

if __name__ == "__main__":
    train("reddit", "--method dgi --preset paper")
