"""The default method and its link predictor on ogbl-ddi, scored by Hits@20 on the official split."""

from training import train

if __name__ == "__main__":
    train("ogbl-ddi", "")
