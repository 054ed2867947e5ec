"""SUGRL-batch on ogbn-products."""

from training import train

if __name__ == "__main__":
    train("ogbn-products", "--method sugrl --preset paper --batch-size 4096")
