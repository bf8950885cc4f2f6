"""A folder holds one whole analysis or is refused, and the user's files never change."""

import json
import re
import shutil
import signal
import sys
import warnings
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import latentbn as lb
from latentbn.atomic import checksum

pytestmark = [
    pytest.mark.usefixtures("plain_page", "files"),
    pytest.mark.filterwarnings("ignore::latentbn.LatentbnWarning"),
]
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "format_1"
NO_SUCH_PROCESS = 2**30
FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "shutil.copyfile")
watchers = []
sys.addaudithook(
    lambda event, details: watchers and event in FILE_EVENTS and watchers[0](event, details)
)


@pytest.fixture
def files(cli, keras, rows):
    for seed, name in enumerate(("one.keras", "two.keras")):
        keras.utils.set_random_seed(seed)
        keras.Sequential(
            [keras.Input((6,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(2)]
        ).save(name)
    np.save("x.npy", rows[:60])
    np.save("new.npy", rows[60:70])


def analyze(model, out):
    lb.analyze(model, "x.npy", out, n_features=1)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def scores(folder):
    return lb.check(folder, "new.npy").table["score"].tolist()


def stopped_states(work, folder):
    """Copies of `folder` as a kill would leave it, just before each operation on its files."""
    copies, seen = [], set()

    def copy(event, details):
        if folder not in str(details) and event != "os.remove":
            return
        watchers.clear()
        # Steps that only fill the scratch folder differ in nothing that anyone reads.
        state = frozenset(contents(folder).items()), any(Path(folder).glob(".partial-*"))
        if state not in seen:
            seen.add(state)
            copies.append(shutil.copytree(folder, f"stop_{len(copies)}"))
            for scratch in Path(copies[-1]).glob(".partial-*"):
                scratch.rename(re.sub(r"partial-\d+", f"partial-{NO_SUCH_PROCESS}", str(scratch)))
        watchers.append(copy)

    watchers.append(copy)
    try:
        work()
    finally:
        watchers.clear()
    return copies


@pytest.mark.parametrize("own_model", [False, True])
def test_stopping_at_each_file_operation(own_model):
    Path("results").mkdir()
    Path("results/notes.txt").write_bytes(b"mine")
    if own_model:
        shutil.copyfile("one.keras", "results/model.keras")
    users = contents("results")
    analyze("one.keras", "results")
    old = scores("results")
    states = stopped_states(lambda: analyze("two.keras", "results"), "results")
    new, outcomes = scores("results"), []
    assert old != new
    for state in states:
        try:
            found = scores(state)
            whole = json.loads(Path(state, "analysis.json").read_bytes())["checksums"]
            assert all(checksum(Path(state, n)) == sha for n, sha in whole.items())
            outcomes.append({tuple(old): "old", tuple(new): "new"}[tuple(found)])
        except lb.InputError:
            outcomes.append("refused")
        analyze("one.keras", state)
        assert scores(state) == old
        assert users.items() <= contents(state).items()
        assert len(list(Path(state).iterdir())) == len(contents("results"))  # no leftovers
    assert list(dict.fromkeys(outcomes)) == ["old", "refused", "new"]
    assert len(states) >= 9


def test_the_users_model_outlives_analyses_in_its_folder(cli):
    shutil.copyfile("one.keras", "model.keras")
    before = contents(".")
    assert cli("analyze model.keras x.npy --out . --features 1") == 0
    assert cli("analyze two.keras x.npy --out . --features 1") == 0
    assert before.items() <= contents(".").items()
    assert len(list(Path().glob("model-*"))) == 1


def test_files_that_the_user_put_over_ours_are_kept(cli):
    analyze("one.keras", "a")
    shutil.copyfile("two.keras", "a/model.keras")
    assert cli("check a new.npy") == 2
    analyze("one.keras", "a")
    assert Path("a/model.keras").read_bytes() == Path("two.keras").read_bytes()
    with Path("a/importance.csv").open("a", encoding="utf-8") as table:
        table.write("my remark\n")
    assert cli("analyze one.keras x.npy --out a") == 2
    assert "importance.csv exists" in cli.err
    Path("a/importance.csv").unlink()
    lb.Monitor(lb.load_model("one.keras")).fit(np.load("x.npy")).save("a/monitor.npz")
    assert cli("analyze one.keras x.npy --out a") == 2
    assert "monitor.npz exists" in cli.err


def test_a_users_own_analysis_json_is_not_ours(cli):
    Path("analysis.json").write_text('{"mine": 1}', encoding="utf-8")
    assert cli("analyze one.keras x.npy --out .") == 2


def test_a_mixture_or_damage_is_refused():
    analyze("one.keras", "a")
    lb.analyze("one.keras", np.load("x.npy") + 3, "b", n_features=1)
    own, other = contents("a"), contents("b")
    harms = [(name, other[name]) for name in ("monitor.npz", "abstraction.npz", "analysis.json")]
    harms += [("analysis.json", it) for it in (b"", b"{}", other["analysis.json"][:99], b"\xff")]
    for name, content in [*harms, ("monitor.npz", other["monitor.npz"][:500])]:
        Path("a", name).write_bytes(content)
        with pytest.raises(lb.InputError, match="Run analyze again, into a new folder"):
            scores("a")
        Path("a", name).write_bytes(own[name])


def test_an_older_folder_is_replaced_only_if_it_has_checksums():
    shutil.copytree(VERSION_1, "first")
    with pytest.raises(lb.InputError, match="not known to be ours"):
        analyze("one.keras", "first")
    assert contents("first") == contents(VERSION_1)
    shutil.copytree(VERSION_1.with_name("format_2") / "analysis", "second")
    analyze("one.keras", "second")
    assert len(scores("second")) == 10


def test_a_model_in_memory_is_stored_unless_it_has_code_of_its_own(cli, keras):
    analyze(lb.load_model("one.keras"), "plain")
    assert cli("check plain new.npy") == 0
    layers = [
        keras.layers.Dense(4, "tanh"),
        keras.layers.Lambda(lambda x: 2 * x),
        keras.layers.Dense(2),
    ]
    model = keras.Sequential([keras.Input((6,)), *layers])
    analyze(model, "coded")
    assert not list(Path("coded").glob("model*"))
    assert cli("check coded new.npy") == 2
    assert len(lb.check("coded", "new.npy", model=model).table) == 10


def test_a_failed_write_names_the_path(cli):
    analyze("one.keras", "run{a}")
    assert cli("check 'run{a}' new.npy --out x.npy/p.csv") == 2
    assert re.search(r"Cannot write .*p\.csv", cli.err)
    assert cli("analyze one.keras x.npy --out x.npy/inner") == 2
    assert "inner" in cli.err


def test_an_edit_is_kept_in_a_folder_that_has_lost_a_file():
    analyze("one.keras", "whole")
    for lost, edited in product(
        ["monitor.npz", "analysis.json", ".analysis.sha256"], ["report.html", "importance.csv"]
    ):
        out = shutil.copytree("whole", Path(lost + edited))
        with (out / edited).open("ab") as file:
            file.write(b"my notes")
        (out / lost).unlink()
        before = contents(out)
        with pytest.raises(lb.InputError, match=f"{edited} exists, and has been edited"):
            analyze("two.keras", out)
        assert contents(out) == before


def test_check_reads_each_file_once_and_never_mixes_two_analyses():
    analyze("one.keras", "first")
    analyze("two.keras", "second")
    outcomes = []
    for moment in range(1, 8):
        shutil.copytree("first", out := f"out{moment}")
        opened = []

        def replace_at_that_moment(event, details, out=out, moment=moment, opened=opened):
            if event == "open" and out in str(details[0]):
                opened.append(str(details[0]))
                if len(opened) == moment:
                    watchers.clear()
                    shutil.copytree("second", out, dirs_exist_ok=True)

        watchers.append(replace_at_that_moment)
        try:
            outcomes.append(scores(out))
        except lb.InputError as error:
            outcomes.append("from another analysis" in str(error) and out in str(error))
        watchers.clear()
    assert len(opened) == len(set(opened)) == 5
    assert outcomes == [scores("second"), *[True] * 4, *[scores("first")] * 2]


def test_an_edited_manifest_is_called_damaged(cli):
    analyze("one.keras", "out")
    path = Path("out/analysis.json")
    whole = json.loads(path.read_bytes())
    for edit in [
        {"class_names": ["cat"]},
        {"class_names": [1, 2]},
        {"class_names": "ab"},
        {"columns": ["a"]},
        {"calibration": []},
        {"calibration": {}},
        {"calibration": {"n_inputs": 15, "n_correct": 99, "interval_counts": [[1]]}},
        {"reading": {"scale": "much"}},
        {"reading": {"ignore": 3}},
        {"reading": {"colour": 3}},
        {"checksums": {}},
        {"model": 3},
        {"version": "2"},
    ]:
        path.write_bytes(json.dumps(whole | edit).encode())
        assert cli("check out new.npy") == 2
        assert "analysis.json is damaged" in cli.err


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (OSError(28, "No space left"), "Free some space"),
        (PermissionError(13, "Denied"), "close it"),
    ],
)
def test_a_failed_write_names_the_file_and_the_remedy(cli, monkeypatch, error, remedy):
    replace = Path.replace

    def failing(source, target):
        if Path(target) == Path("out/pairwise.csv"):
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    assert cli("analyze one.keras x.npy --out out --features 1") == 2
    assert f"Cannot write {Path('out')}" in cli.err
    assert remedy in cli.err


@pytest.mark.parametrize("fails", [False, True])
def test_every_warning_inside_analyze_is_shown_once_and_reported(cli, monkeypatch, fails):
    from latentbn.report import analyzing as analysis

    def warning(*arguments, pairwise=analysis.pairwise):
        for _ in range(2):
            warnings.warn("overflow somewhere", RuntimeWarning, stacklevel=1)
        if fails:
            raise lb.InputError("It failed.")
        return pairwise(*arguments)

    monkeypatch.setattr(analysis, "pairwise", warning)
    monkeypatch.setattr(analysis, "render_report", lambda found: " ".join(found.notes))
    assert cli("analyze one.keras x.npy --out out --features 1") == 2 * fails
    assert cli.err.count("note: overflow somewhere") == 1
    assert fails or b"overflow somewhere" in Path("out/report.html").read_bytes()


def test_ctrl_c_during_an_import_is_no_internal_error(cli, monkeypatch):
    def importing(name):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        raise ImportError("initialization failed")

    monkeypatch.setattr("latentbn.cli.main.import_module", importing)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert cli("check out new.npy") == 130
    finally:
        signal.signal(signal.SIGINT, before)
