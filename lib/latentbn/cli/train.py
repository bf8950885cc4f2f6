"""`latentbn train`: train a bundled network again."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dataset",
        choices=["mnist", "cifar10", "mnist_small"],
        help="mnist_small is the network of the paper's Figure 1",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("output/models"),
        metavar="DIR",
        help="default: %(default)s",
    )


def run(args: argparse.Namespace) -> int:
    from latentbn.study.networks.records import train_model

    print(f"Saved {train_model(args.dataset, args.out, args.seed)} and its training record")
    return 0
