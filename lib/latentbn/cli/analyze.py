"""`latentbn analyze`: from a model file and some inputs to a folder of results."""

import argparse
from pathlib import Path

from latentbn.cli.reading import DATA_HELP, add_reading_arguments, reading_options
from latentbn.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", type=Path, metavar="MODEL", help="a Keras classifier: .keras or .h5")
    add("data", nargs="?", metavar="DATA", help=f"clean inputs: {DATA_HELP}")
    add("--activations", metavar="FILE", help="saved lb.Activations, in place of MODEL and DATA")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--layers", nargs="+", metavar="NAME", help="default: up to three, spread over the depth")
    add(
        "--calibration",
        metavar="FILE",
        help="clean inputs new to the model (default: 25%% of DATA)",
    )
    add(
        "--labels",
        metavar="FILE",
        help="DATA's true classes (default: class folders or a label column)",
    )
    add("--calibration-labels", metavar="FILE", help="those of the calibration inputs")
    add(
        "--head",
        choices=["logits", "softmax", "sigmoid"],
        help="what the model returns (default: detected)",
    )
    add("--extraction", choices=["pca", "ica", "rbf_kpca", "discriminant"], default="pca",
        help="for the paper's network (default: pca)")  # fmt: skip
    add("--features", type=int, default=3, metavar="N", help="per layer (default: 3)")
    add("--intervals", type=int, metavar="N", help="per feature (default: 2 to 10, by DATA's size)")
    add("--pooling", choices=["auto", "none", "mean"], default="auto",
        help="average channels over space (default: only if the layers are too wide)")  # fmt: skip
    add("--seed", type=int, default=0, help="for the split and the resampling (default: 0)")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from latentbn.analysis.importance import in_ranked_order
    from latentbn.report.analysis import analyze
    from latentbn.report.folder import REPORT

    if (args.data is None) if args.activations is None else (args.model is not None):
        raise InputError("Give MODEL and DATA, or else --activations FILE.")
    importance = analyze(
        args.model,
        args.activations or args.data,
        args.out,
        layers=args.layers,
        calibration=args.calibration,
        labels=args.labels,
        calibration_labels=args.calibration_labels,
        extraction=args.extraction,
        n_features=args.features,
        n_intervals=args.intervals,
        pooling=args.pooling,
        head=args.head,
        random_state=args.seed,
        **reading_options(args),
    )
    ranked = in_ranked_order(importance)
    print(ranked.reset_index().to_string(index=False, float_format="{:.3f}".format))
    print(f"\nOpen {args.out / REPORT}. Test new inputs with: latentbn check {args.out} NEW_DATA")
    return 0
