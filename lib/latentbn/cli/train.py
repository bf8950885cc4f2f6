"""`latentbn train`: train a bundled network again."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", choices=["mnist", "cifar10"])
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("output/models"),
        metavar="DIR",
        help="default: %(default)s",
    )


def run(args: argparse.Namespace) -> int:
    from latentbn.study.networks.records import train_model

    print(f"Saved {train_model(args.dataset, args.out)} and its training record")
    return 0
