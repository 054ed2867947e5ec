"""SUGRL on ogbn-arxiv, on the whole graph if it fits."""

from training import train

if __name__ == "__main__":
    train("ogbn-arxiv", "--method sugrl --preset paper")
