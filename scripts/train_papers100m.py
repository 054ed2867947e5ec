"""SUGRL-batch on ogbn-papers100M. It writes the labeled nodes alone; docs/large-graphs.md sizes the job."""

from training import train

if __name__ == "__main__":
    train("ogbn-papers100M", "--method sugrl --batch-size 4096 --max-steps 3000 --nodes labelled")
