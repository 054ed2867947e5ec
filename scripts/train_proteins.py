"""The default method on ogbn-proteins, whose features are the mean attributes of each protein's edges."""

from training import train

if __name__ == "__main__":
    train("ogbn-proteins", "")
