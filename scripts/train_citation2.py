"""The default method and its link predictor on ogbl-citation2, scored by MRR on the official split."""

from training import train

if __name__ == "__main__":
    train("ogbl-citation2", "--directed")
