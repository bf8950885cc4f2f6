"""`latentbn train`: train a bundled network again."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, "default: %(default)s"
    networks = ["mnist", "cifar10", "mnist_small"]
    add("dataset", choices=networks, help="mnist_small is the network of the paper's Figure 1")
    add("--seed", type=int, default=0, metavar="N", help=default)
    add("--out", type=Path, default=Path("output/models"), metavar="DIR", help=default)


def run(args: argparse.Namespace) -> int:
    from latentbn.study.training import train_model

    print(f"Saved {train_model(args.dataset, args.out, args.seed)} and its training record")
    return 0
