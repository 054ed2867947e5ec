"""DGI on PPI's training graphs, each against another, scored on the unseen test graphs."""

from training import train

if __name__ == "__main__":
    train("ppi", "--method dgi --preset paper")
