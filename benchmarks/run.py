"""Measure, keep the measurements in benchmarks/results, and write docs/performance.md's table."""

import argparse
import json
import os
import platform
import re
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
from timing import comparison

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PARTS = ("forward", "foolbox", "pgmpy", "growth")
L2_ALLOWANCE = 1.05


def measure(tiny: bool) -> dict[str, pd.DataFrame]:
    """A table for each of `PARTS`."""
    import own_work
    from attack_runs import attack_runs

    n_fit, n_score, n_many, rounds = (200, 30, 1_000, 1) if tiny else (20_000, 10_000, 300_000, 5)
    return {
        "forward": own_work.beside_forward_pass(n_fit, n_score, rounds),
        "foolbox": attack_runs(2, 1, n_settings=1) if tiny else attack_runs(192, 3),
        "pgmpy": own_work.beside_pgmpy(n_fit, rounds),
        "growth": own_work.growth(n_many),
    }


def machine() -> dict[str, str]:
    """What the measurements are made on."""
    from latentbn.models.keras.backend import tf

    info = Path("/proc/cpuinfo")
    name = info.exists() and re.search(r"model name\s*: (.*)", info.read_text(encoding="utf-8"))
    facts = (
        name[1] if name else platform.processor(),
        f"{os.cpu_count()} cores",
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        f"{len(tf.config.list_physical_devices('GPU')) or 'no'} GPU",
        f"{platform.system()} {platform.machine()}",
    )
    packages = "latentbn", "tensorflow", "keras", "torch", "pgmpy", "foolbox"
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    return {
        "machine": ", ".join(facts),
        "versions": f"Python {platform.python_version()}, {versions}",
    }


def as_good(ours: Any, theirs: pd.Series, attack: str) -> Any:
    """Whether we fool as many images, with about as small an L2 or, for PGD, as many steps."""
    fools = ours["success_rate"] >= theirs["success_rate"]
    if attack == "pgdlinf":
        return fools & (ours["number"] == theirs["number"])
    return fools & (ours["mean_l2"] <= L2_ALLOWANCE * theirs["mean_l2"])


def beside_foolbox(runs: pd.DataFrame) -> pd.DataFrame:
    """Per attack, the setting that suits Foolbox best, beside our cheapest that is as good."""
    rows = []
    for (framework, attack), own in runs.groupby(["framework", "attack"], sort=False):
        own = own.set_index(["part", "side", "setting"]).sort_index()
        typical = own.groupby(level=own.index.names).median(numeric_only=True)
        ours = typical.loc["design", "ours"].sort_values("number")
        for setting, theirs in typical.loc["design", "Foolbox"].iterrows():
            mine = [*ours.index[as_good(ours, theirs, attack)], ours.index[-1]][0]
            pair = ("test", "ours", mine), ("test", "Foolbox", setting)
            seconds = (own.loc[[key], "seconds"].to_numpy() for key in pair)
            row = comparison(f"`{attack}`, {framework}", f"Foolbox, `{setting}`", *seconds)
            rows.append(row | {"as_good": as_good(*(typical.loc[key] for key in pair), attack)})
    pairs = pd.DataFrame(rows)
    return pairs.loc[(pairs["ours"] / pairs["peer"]).groupby(pairs["work"], sort=False).idxmax()]


def figure(value: float) -> str:
    """Three digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,g}"


def outcome(row: pd.Series) -> str:
    """The ratio in words, with the range of single rounds."""
    ratio, ends = row["ours"] / row["peer"], row[["lowest", "highest"]].dropna()
    ratio, ends, word = (ratio, ends, "long") if ratio >= 1 else (1 / ratio, 1 / ends, "fast")
    text = f"{figure(ratio)} times as {word}"
    if len(ends):
        text += f" ({' to '.join(map(figure, sorted(ends)))})"
    return f"{text}, but a weaker attack" if row["as_good"] is False else text


def markdown(results: dict[str, pd.DataFrame], facts: dict[str, str]) -> str:
    """The table, and what it was measured on."""
    rows = pd.concat((results | {"foolbox": beside_foolbox(results["foolbox"])}).values())
    lines = ["| Work | Seconds | Beside | Ours is |", "|---|---|---|---|"]
    for _, row in rows.iterrows():
        lines.append(f"| {row['work']} | {row['ours']:.3g} | {row['beside']} | {outcome(row)} |")
    return "\n".join([*lines, "", f"Measured on {facts['machine']}, with {facts['versions']}."])


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--stored", action="store_true", help="write the table from the stored measurements")
    add("--tiny", action="store_true", help="try the scripts on a few images, and keep nothing")
    args = parser.parse_args()
    if not args.stored and not (find_spec("foolbox") and find_spec("torch")):
        parser.error('This needs Foolbox and PyTorch: pip install ".[benchmark,torch]"')
    if args.tiny:
        print(markdown(measure(tiny=True), machine()))
        return
    if not args.stored:
        for part, table in measure(tiny=False).items():
            table.to_csv(RESULTS / f"{part}.csv", index=False, float_format="%.6g")
        facts = json.dumps(machine(), indent=1)
        (RESULTS / "machine.json").write_text(f"{facts}\n", encoding="utf-8")
    results = {part: pd.read_csv(RESULTS / f"{part}.csv") for part in PARTS}
    text = markdown(results, json.loads((RESULTS / "machine.json").read_bytes()))
    page = PAGE.read_text(encoding="utf-8")
    start, end = page.index("| Work |"), page.index("\n\n## How")
    PAGE.write_text(page[:start] + text + page[end:], encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
