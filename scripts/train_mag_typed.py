"""The default method on all of ogbn-mag: papers, authors, institutions and fields of study."""

from training import train

if __name__ == "__main__":
    train("ogbn-mag-typed", "")
