"""`latentbn analyze`: from a model file and some inputs to a folder of results."""

import argparse
from functools import partial
from pathlib import Path

from latentbn.cli import (
    DATA_HELP,
    MODEL_HELP,
    TOKENIZER_HELP,
    add_label_arguments,
    add_reading_arguments,
    python_options,
)
from latentbn.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    file, count = partial(add, metavar="FILE"), partial(add, type=int, metavar="N")
    add("model", nargs="?", type=Path, metavar="MODEL", help=MODEL_HELP)
    add("data", nargs="?", metavar="DATA", help=f"clean inputs: {DATA_HELP}")
    file("--activations", help="saved lb.Activations, in place of MODEL and DATA")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--layers", nargs="+", metavar="NAME", help="default: up to three, spread over the depth")
    file("--calibration", help="clean inputs new to the model (default: 25%% of DATA)")
    add_label_arguments(parser, "DATA's true classes (default: class folders or a label column)")
    file("--calibration-labels", help="those of the calibration inputs")
    add("--classes", dest="class_names", nargs="+", metavar="NAME",
        help="the classes' names, in the model's order (default: its id2label)")  # fmt: skip
    add("--independent", action="store_true",
        help="vouch that inputs which look like a series or copies are independent")  # fmt: skip
    add("--head", help="logits, softmax or sigmoid (default: detected); N or N:KIND picks output N")
    file("--tokenizer", help=TOKENIZER_HELP)
    add("--extraction", choices=["pca", "ica", "rbf_kpca", "discriminant"], default="pca",
        help="for the paper's network (default: pca)")  # fmt: skip
    count("--features", dest="n_features", default=3, help="per layer (default: 3)")
    count("--intervals", dest="n_intervals", help="per feature (default: 2 to 10, by DATA's size)")
    add("--pooling", choices=["auto", "none", "mean"], default="auto",
        help="average channels over space (default: only if the layers are too wide)")  # fmt: skip
    count("--seed", dest="random_state", default=0, help="for all that is drawn (default: 0)")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from latentbn.decisions.importance import in_ranked_order
    from latentbn.report.analyzing import analyze
    from latentbn.report.folder import REPORT

    if (args.data is None) if args.activations is None else (args.model is not None):
        raise InputError("Give MODEL and DATA, or else --activations FILE.")
    options = python_options(args, "activations", "out")
    importance = analyze(args.model, args.activations or args.data, args.out, **options)
    ranked = in_ranked_order(importance)
    print(ranked.reset_index().to_string(index=False, float_format="{:.3f}".format))
    print("", *importance.attrs["summary"], sep="\n")
    print(f"\nOpen {args.out / REPORT}. Test new inputs with: latentbn check {args.out} NEW_DATA")
    return 0
