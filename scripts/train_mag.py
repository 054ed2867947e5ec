"""SUGRL-batch on the papers and citations of ogbn-mag."""

from training import train

if __name__ == "__main__":
    train("ogbn-mag", "--method sugrl --preset paper --batch-size 4096")
