"""`latentbn analyze`: from a model file and some inputs to a folder of results."""

import argparse
from pathlib import Path

from latentbn.cli.reading import DATA_HELP, add_reading_arguments, reading_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a Keras classifier: .keras or .h5")
    add("data", metavar="DATA", help=f"clean inputs: {DATA_HELP}")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--layers", nargs="+", metavar="NAME", help="default: up to three, spread over the depth")
    add(
        "--calibration",
        metavar="FILE",
        help="clean inputs new to the model (default: 25%% of DATA)",
    )
    add("--extraction", choices=["pca", "ica", "rbf_kpca"], default="pca", help="default: pca")
    add("--features", type=int, default=3, metavar="N", help="per layer (default: 3)")
    add("--intervals", type=int, metavar="N", help="per feature (default: 2 to 10, by DATA's size)")
    add("--pooling", choices=["auto", "none", "mean"], default="auto",
        help="average channels over space (default: only if the layers are too wide)")  # fmt: skip
    add("--seed", type=int, default=0, help="for the split and the resampling (default: 0)")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from latentbn.analysis.importance import in_ranked_order
    from latentbn.report.analysis import Options, analyze
    from latentbn.report.folder import REPORT

    options = Options(
        args.layers, args.extraction, args.features, args.intervals, args.pooling, args.seed
    )
    importance = analyze(
        args.model, args.data, args.calibration, args.out, options, reading_options(args)
    )
    ranked = in_ranked_order(importance)
    print(ranked.reset_index().to_string(index=False, float_format="{:.3f}".format))
    print(f"\nOpen {args.out / REPORT}. Test new inputs with: latentbn check {args.out} NEW_DATA")
    return 0
