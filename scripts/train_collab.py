"""The default method and its link predictor on ogbl-collab, scored by Hits@50 on the official split."""

from training import train

if __name__ == "__main__":
    train("ogbl-collab", "")
