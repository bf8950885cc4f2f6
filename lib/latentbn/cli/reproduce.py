"""`latentbn reproduce`: run the notebooks headless."""

import argparse
import ast
import difflib
import itertools
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from latentbn.errors import InputError, require_count
from latentbn.process import room_for
from latentbn.study import paths
from latentbn.study.profiles import PROFILES, get_profile

ATTACK_MINUTES = 26  # those of notebook 05, which others share
JOBS = 2  # More would gain little: the notebooks that attack are half of the work.
JOB_BYTES = {"quick": 2 * 10**9, "paper": 6 * 10**9}
DRIFTED = 1
_WORDS = {"true": True, "false": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("notebooks", nargs="*", metavar="NOTEBOOK", help="numbers or names (default: all)")
    switch = partial(add, action="store_true")
    add("--profile", choices=list(PROFILES), default="quick", help="default: quick (offline)")
    switch("--from-results", help="redraw the long experiments from stored tables")
    add("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), dest="parameters",
        help="set a notebook parameter")  # fmt: skip
    add("--out", type=Path, default=Path("output"), metavar="DIR", help="default: output")
    add("--scheduler", metavar="ADDRESS", help="run attacks and the sweep on this Dask cluster")
    add("--jobs", type=int, metavar="N",
        help=f"notebooks at a time (default: {JOBS}, if cores and memory allow)")  # fmt: skip
    switch("--refresh", help="write the outputs of a paper run back into notebooks/ and data/")
    switch("--verify", help="compare with the expected values; exit 1 on a drift")
    switch("--no-cache", help="recompute everything, and leave the cache as it is")
    switch("--record", help="make this run's results the expected values")
    add("--expected", type=Path, metavar="DIR",
        help="the folder for --verify and --record (default: the committed one)")  # fmt: skip


def _require_known(names: list[str], known: set[str]) -> None:
    for name in names:
        if name not in known:
            nearest = ", ".join(difflib.get_close_matches(name, known, cutoff=0))
            raise InputError(f"No chosen notebook has a parameter {name!r}. Nearest: {nearest}.")


def _require_verifiable(args: argparse.Namespace, folder: Path, notebooks: list[Path]) -> None:
    if args.expected and not (args.verify or args.record):
        raise InputError("--expected names a folder for --verify or --record. Add one of them.")
    if args.record and args.parameters and not args.expected:
        raise InputError("A variant's values need a folder of their own. Add --expected DIR.")
    for notebook in notebooks if args.verify else []:
        if not any(folder.glob(f"*/{notebook.stem}.json")):
            raise InputError(
                f"{folder} has no expected values for {notebook.stem}. Write them with --record."
            )


def _jobs(asked: int | None, profile: str) -> int:
    if asked is None:
        return min(JOBS, room_for(JOB_BYTES[profile]))
    require_count("--jobs", asked)
    return asked


def _check_and_keep(args: argparse.Namespace, folder: Path, notebook: Path, results: Path) -> int:
    """Verify a run, then write back what was asked for. Returns how many values drifted."""
    from latentbn.study import expected, runner

    found = expected.read_results(results / paths.RESULTS_FILE)
    lines = expected.drift(found, notebook.stem, folder) if args.verify else []
    print(*(f"drifted: {line}\n" for line in lines), sep="", end="", flush=True)
    if (changed := found.get("changed_settings")) and (
        args.refresh or (args.record and not args.expected)
    ):
        raise InputError(
            f"{notebook.name} has another {min(changed)} than the committed results, so "
            f"it is not written back. Its own are in {results}."
        )
    if args.refresh:
        runner.refresh(notebook, results / notebook.name, results)
        expected.record(found, notebook.stem, expected.committed())
    if args.record:
        expected.record(found, notebook.stem, folder)
    return len(lines)


@contextmanager
def _empty_cache() -> Iterator[None]:
    """Kernels started in this block share a cache of their own, which ends with it."""
    before = os.environ.get("LATENTBN_CACHE", "")
    with TemporaryDirectory() as os.environ["LATENTBN_CACHE"]:
        try:
            yield
        finally:
            os.environ["LATENTBN_CACHE"] = before


def run(args: argparse.Namespace) -> int:
    with _empty_cache() if args.no_cache else nullcontext():
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from latentbn.study import expected, runner
    from latentbn.study.notebook import on_cluster

    given = {name: parameter_value(name, text) for name, text in args.parameters}
    parameters = {
        "profile": args.profile,
        "output_dir": str(args.out),
        "from_results": args.from_results,
        "scheduler": args.scheduler or "",
    } | given
    profile, from_results = get_profile(parameters["profile"]).name, parameters["from_results"]
    own = {path: runner.parameters_of(path) for path in runner.find_notebooks(args.notebooks)}
    if from_results:
        if args.notebooks and (live := [p.stem for p in own if "from_results" not in own[p]]):
            raise InputError(f"{live[0]} has no stored results. Run it without --from-results.")
        own = {path: names for path, names in own.items() if "from_results" in names}
    _require_known(list(given), set().union(*own.values()))
    if args.refresh and (profile != "paper" or given):
        raise InputError(
            "--refresh keeps the outputs of a plain paper run. Use --profile paper, and no -p."
        )
    values, jobs = args.expected or expected.committed(), _jobs(args.jobs, profile)
    _require_verifiable(args, values, list(own))
    with on_cluster(parameters["scheduler"]):
        pass  # A scheduler that does not answer should stop the run now, not an hour into it.
    attacking = [notebook for notebook, names in own.items() if "scheduler" in names]
    if profile == "paper" and not from_results:
        minutes = sum(map(runner.paper_minutes, own)) + (ATTACK_MINUTES if attacking else 0)
        resumes = "" if args.no_cache else " A stopped run resumes."
        print(
            f"This takes up to {minutes} CPU minutes in all.{resumes}",
            file=sys.stderr,
        )

    folder, numbers = Path(parameters["output_dir"]) / profile, itertools.count(1)

    def run_one(notebook: Path) -> int:
        tqdm.write(f"[{next(numbers)}/{len(own)}] {notebook.stem}", sys.stderr)
        started, drifted = time.monotonic(), 0
        results = runner.reproduce(notebook, parameters)
        if args.verify or args.record or args.refresh:
            drifted = _check_and_keep(args, values, notebook, results)
        tqdm.write(f"  {notebook.stem} done in {time.monotonic() - started:.0f} s", sys.stderr)
        return drifted

    last = list(filter(runner.runs_alone, own)) if args.refresh else []
    # Those that attack take turns, so that each finds the earlier ones' attacks in the cache.
    # Of the others the longest go first, so that the lanes end together.
    others = sorted(set(own) - {*attacking, *last}, key=lambda it: (-runner.paper_minutes(it), it))
    lanes = list(filter(None, [attacking, *([notebook] for notebook in others)]))
    drifted = runner.run_lanes(lanes, run_one, jobs) + sum(map(run_one, last))
    print(f"Notebooks, figures and tables are in {folder}")
    if args.verify:
        print(f"{drifted:,} recorded values drifted." if drifted else "No recorded value drifted.")
    return DRIFTED if drifted else 0


def _value(node: ast.expr | None, bare_words: bool) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return value
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.Name(id=word) if bare_words:  # The shell took the quotes of ["a","b"].
            return None if word == "null" else word
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            number = _value(operand, False)
            return -number if isinstance(sign, ast.USub) else +number
        case ast.BinOp(ast.Constant() | ast.UnaryOp() as top, ast.Div(), ast.Constant() as bottom):
            return _value(top, False) / _value(bottom, False)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value(item, bare_words) for item in items]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            entries = {_value(key, bare_words): _value(item, bare_words) for key, item in pairs}
            if all(isinstance(key, str) for key in entries):
                return entries
    raise ValueError(node)


def parameter_value(name: str, text: str) -> Any:
    """A number, fraction, truth value, None, list or dict; or else the text as it stands.

    Papermill turns a tuple or a set into text, so these become lists.

    >>> parameter_value("sizes", "(1/4, 2)"), parameter_value("data_file", "new/x.npy")
    ([0.25, 2], 'new/x.npy')
    """
    if name == "output_dir":
        return text
    bracketed = text.strip()[:1] + text.strip()[-1:] in ("[]", "()", "{}")
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd escapes in what is only a path
            return _value(ast.parse(text.strip(), mode="eval").body, bare_words=bracketed)
    except (ValueError, SyntaxError, TypeError, ArithmeticError) as error:
        if bracketed:
            raise InputError(
                f"Cannot read {text} as the value of {name}. Write a list of numbers and quoted "
                "text, or a dict with quoted keys. If it is meant as text, put it in quotes."
            ) from error
        return text
