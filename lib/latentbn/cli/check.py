"""`latentbn check`: test new inputs against a saved analysis."""

import argparse
from collections.abc import Collection
from pathlib import Path

from latentbn.atomic import atomic_path
from latentbn.cli.reading import DATA_HELP, add_reading_arguments, reading_options
from latentbn.errors import InputError

SHIFT_FOUND = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the --out folder of analyze")
    add("data", metavar="NEW_DATA", help=f"{DATA_HELP}; read as analyze read its inputs")
    add(
        "--out",
        type=Path,
        default=Path("p_values.csv"),
        metavar="FILE",
        help="default: %(default)s",
    )
    add("--alpha", type=float, default=0.01, help="the batch test's level (default: 0.01)")
    add_reading_arguments(parser)


def _require_usable(args: argparse.Namespace, reserved: Collection[str]) -> None:
    if not 0 < args.alpha < 1:
        raise InputError(f"--alpha must lie between 0 and 1, not {args.alpha}.")
    if args.out.exists():
        inside = args.out.resolve().parent == args.folder.resolve() and args.out.name in reserved
        data = Path(args.data)
        if not args.out.is_file() or inside or (data.exists() and args.out.samefile(data)):
            raise InputError(f"--out {args.out} is a folder or an input. Give another file name.")


def run(args: argparse.Namespace) -> int:
    from latentbn.analysis.abstraction import Abstraction
    from latentbn.analysis.monitor import Monitor
    from latentbn.inputs.csv_output import csv_text
    from latentbn.inputs.files import load_inputs
    from latentbn.method.coverage import coverage, covered_intervals
    from latentbn.models.keras.loading import load_model
    from latentbn.report.folder import ABSTRACTION, FILES, MONITOR, Manifest

    manifest = Manifest.read(args.folder)
    _require_usable(args, [*FILES, manifest.model])
    model = load_model(args.folder / manifest.model)
    bn = Abstraction.load(args.folder / ABSTRACTION, model)
    monitor = Monitor.load(args.folder / MONITOR, model)
    reading = reading_options(args)
    reading["scale"] = manifest.scale if args.scale is None else args.scale
    reading["resize"] = args.resize or manifest.resize
    inputs = load_inputs(args.data, bn.input_shape_, columns=manifest.columns, **reading)

    table, codes = monitor.explain(inputs), bn.transform(inputs)
    table.insert(0, "input", [inputs.name(row) for row in range(len(inputs))])
    with atomic_path(args.out) as partial:
        partial.write_text(csv_text(table), encoding="utf-8")
    test, covered = monitor.test_scores(table["score"]), coverage(bn.network_, codes)
    shifted = test.p_value <= args.alpha
    verdict = "SHIFT FOUND" if shifted else "No shift found"
    p_value = f"= {test.p_value:.2g}" if test.p_value >= 1e-12 else "< 1e-12"
    print(f"{verdict} in {test.n_inputs:,} inputs: p {p_value}, at level {args.alpha:g}.")
    print(f"{test.flagged_share:.1%} of the inputs have p <= 0.05; expect 5% on clean data.")
    if shifted:
        layer, node = table.groupby(["layer", "node"])["surprise"].sum().idxmax()
        print(f"Most surprising overall: the {node} node of {layer}.")
    print(
        f"Coverage: BFCov {covered['bfcov']:.3f}, BFdCov {covered['bfdcov']:.3f}, BFxCov "
        f"{covered['bfxcov']:.3f}; {sum((~c).sum() for c in covered_intervals(bn.network_, codes))} of "
        f"{bn.network_.sizes.sum()} intervals not reached."
    )
    print(f"Each input's p-value is in {args.out}.")
    return SHIFT_FOUND if shifted else 0
