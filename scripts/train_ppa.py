"""The default method and its link predictor on ogbl-ppa, scored by Hits@100 on the official split."""

from training import train

if __name__ == "__main__":
    train("ogbl-ppa", "")
