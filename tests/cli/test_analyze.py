import re
import shutil

import numpy as np
import pandas as pd
import pytest

from latentbn.cli.main import main
from latentbn.study import datasets

pytestmark = pytest.mark.xdist_group("analyze")
COLUMNS = ["age", "<script>alert(1)</script>", "=1+1", "d", "e", "f"]


def run(*arguments):
    return main(list(map(str, arguments)))


def write_table(rows, path, **options):
    pd.DataFrame(rows, columns=COLUMNS).to_csv(path, index=False, **options)
    return path


@pytest.fixture(scope="module")
def work(keras, rows, tmp_path_factory):
    """A dense model with hostile layer names, analysed from a CSV; the result is then moved."""
    folder, layers = tmp_path_factory.mktemp("analysis"), keras.layers
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(8, "relu", name="=1+1"), layers.Dense(8, "relu", name="<script>$_$")]
    keras.Sequential([keras.Input((6,)), *hidden, layers.Dense(2)]).save(folder / "model.keras")
    table = write_table(rows[:600], folder / "x.csv")
    assert run("analyze", folder / "model.keras", table, "--out", folder / "first") == 0
    shutil.move(folder / "first", folder / "out")
    return folder


def test_tables_and_report(work):
    importance = pd.read_csv(work / "out" / "importance.csv")
    measures = ["decision", "paper_weight", "explained_variance", "information"]
    assert list(importance) == ["layer", "component", *measures]
    assert importance["layer"].unique().tolist() == ["'=1+1", "<script>$_$"]
    assert pd.read_csv(work / "out" / "sensitivity.csv").shape == (6, 12)
    assert pd.read_csv(work / "out" / "sensitivity_floor.csv").shape == (6, 12)
    assert pd.read_csv(work / "out" / "pairwise.csv").columns[2] == "'=1+1:0"
    page = (work / "out" / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "should be new to the network" in page
    assert re.search(r"\d of the 6 features are above their floor", page)
    assert "training. Here: age" in page
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(links) > 5
    assert all(link.startswith("data:") for link in links)


def test_check_gates_on_a_shift_and_matches_columns_by_name(work, rows, tmp_path, capsys):
    clean = write_table(rows[600:800], tmp_path / "clean.csv")
    assert run("check", work / "out", clean, "--out", tmp_path / "a.csv") == 0
    said = capsys.readouterr().out
    assert said.startswith("No shift found in 200 inputs")
    assert "BFCov" not in said
    found = pd.read_csv(tmp_path / "a.csv")
    assert list(found)[:6] == ["input", "score", "p_value", "layer", "node", "surprise"]
    assert found["input"][0] == "line 2"

    pd.read_csv(clean)[COLUMNS[::-1]].to_csv(
        clean, sep=";", decimal=",", index=False, encoding="utf-8-sig"
    )
    assert run("check", work / "out", clean, "--out", tmp_path / "b.csv") == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "b.csv"), found)

    np.save(tmp_path / "far.npy", 100 * rows[600:620])
    assert run("check", work / "out", tmp_path / "far.npy", "--out", tmp_path / "c.csv") == 1
    assert "--scale" in capsys.readouterr().err


def test_a_spreadsheets_csv_gives_the_same_analysis(work, rows, tmp_path):
    text = write_table(rows[:600], tmp_path / "x.csv", sep=";", decimal=",").read_text(
        encoding="utf-8"
    )
    (tmp_path / "x.csv").write_bytes(
        f"Export März\n\n{text};;;;;\n".replace("\n", "\r\n").encode("cp1252")
    )
    assert run("analyze", work / "model.keras", tmp_path / "x.csv", "--out", tmp_path / "out") == 0
    assert (tmp_path / "out/importance.csv").read_text(encoding="utf-8") == (
        work / "out/importance.csv"
    ).read_text(encoding="utf-8")


def test_refusals_are_one_line_and_leave_an_earlier_analysis_whole(work, rows, tmp_path, capsys):
    shutil.copytree(work / "out", tmp_path / "out")
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    bad = rows.copy()
    bad[901, 1] = np.nan
    for name, x in {"nan": bad, "few": rows[:10], "wide": np.ones((50, 7)), "good": rows}.items():
        np.save(tmp_path / f"{name}.npy", x)
    cases = {
        "row 901": ["nan.npy"],
        "at least 40": ["few.npy"],
        "shape (7,)": ["wide.npy"],
        "no file or folder": ["gone.npy"],
        "Nearest: =1+1": ["good.npy", "--layers", "=1+2"],
        "--intervals must": ["good.npy", "--intervals", "1"],
    }
    for message, (data, *options) in cases.items():
        for out in ("out", "new"):
            assert (
                run(
                    "analyze",
                    work / "model.keras",
                    tmp_path / data,
                    "--out",
                    tmp_path / out,
                    *options,
                )
                == 2
            )
            *notes, line = capsys.readouterr().err.splitlines()
            assert all(note.startswith("note: ") for note in notes)
            assert message in line
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
    assert not (tmp_path / "new").exists()


def test_a_users_files_are_not_overwritten(work, tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine", encoding="utf-8")
    assert run("analyze", work / "model.keras", work / "x.csv", "--out", tmp_path) == 2
    assert run("check", work / "out", work / "x.csv", "--out", work / "x.csv") == 2
    assert run("check", work / "out", work / "x.csv", "--out", work / "out" / "monitor.npz") == 2
    assert run("check", tmp_path, work / "x.csv") == 2
    assert "has no analysis.json" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == "mine"


def analyze_and_check(model_file, x, shifted, folder, *options):
    """Fit on half of `x`, calibrate on a quarter, and check the last quarter and `shifted`."""
    parts = dict(
        zip(
            ["fit", "calibration", "clean"],
            np.split(x, [len(x) // 2, 3 * len(x) // 4]),
            strict=True,
        )
    )
    for name, part in (parts | {"shifted": shifted}).items():
        np.save(folder / f"{name}.npy", part)
    arguments = [
        folder / "fit.npy",
        "--calibration",
        folder / "calibration.npy",
        "--out",
        folder / "out",
    ]
    if status := run("analyze", model_file, *arguments, *options):
        return status
    return [
        run("check", folder / "out", folder / f"{n}.npy", "--out", folder / "p.csv")
        for n in ("clean", "shifted")
    ]


def test_authors_file_with_raw_pixels(full_data, tmp_path, capsys):
    model = datasets.model_path("mnist", "paper")
    x = np.random.default_rng(0).permutation(np.load(full_data / "mnist.npz")["x_test"])[:600]
    assert analyze_and_check(model, x, 255 - x[:20], tmp_path) == 2
    assert "--scale 1/255" in capsys.readouterr().err
    assert analyze_and_check(model, x, 255 - x[:20], tmp_path, "--scale", "1/255") == [0, 1]
    assert tuple(pd.read_csv(tmp_path / "out/importance.csv")["layer"].unique()) == datasets.LAYERS


def test_lstm(keras, tmp_path):
    keras.utils.set_random_seed(0)
    stack = [keras.Input((None, 2)), keras.layers.LSTM(8), keras.layers.Dense(1, "sigmoid")]
    keras.Sequential(stack).save(tmp_path / "lstm.keras")
    x = np.random.default_rng(0).normal(size=(400, 10, 2))
    assert analyze_and_check(tmp_path / "lstm.keras", x, x[:30] + 2, tmp_path) == [0, 1]


def test_keras_application_with_residual_connections(keras, tmp_path):
    keras.utils.set_random_seed(0)
    keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=3).save(
        tmp_path / "r.keras"
    )
    x = np.random.default_rng(0).random((160, 32, 32, 3))
    assert analyze_and_check(tmp_path / "r.keras", x, 3 * x[:20], tmp_path, "--features", "1") == [
        0,
        1,
    ]
