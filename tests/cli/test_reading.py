"""`check` reads its inputs as `analyze` did; and scaling, gaps and labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentbn as lb

pytestmark = pytest.mark.usefixtures("plain_page")


@pytest.fixture
def model(cli, dense_model):
    dense_model.save("m.keras")
    return dense_model


def scores(path="p_values.csv"):
    return pd.read_csv(path)["score"].to_numpy()


def direct(model, x):
    return lb.Monitor.load("a/monitor.npz", model).score(x)


def manifest():
    return json.loads(Path("a/analysis.json").read_bytes())


def test_table_options_are_remembered(cli, model, rows):
    """No header, a first column to ignore, a counter to keep, and marks that could be either."""
    x = np.round(1 + np.abs(rows[:90]), 3)
    x[:, 5] = np.arange(90)
    table = pd.DataFrame(np.c_[np.ones(90), x]).astype({0: int, 6: int})
    for name, part in (("d.csv", table[:60]), ("new.csv", table[60:])):
        part.to_csv(
            name,
            sep=";",
            decimal=",",
            float_format="%.3f",
            header=False,
            index=False,
            encoding="utf-16-le",
        )
    options = "--no-header --ignore 1 --keep 7 --decimal , --encoding utf-16-le"
    assert cli(f"analyze m.keras d.csv --out a --features 1 {options}") == 0
    assert cli("check a new.csv") in (0, 1)
    np.testing.assert_allclose(scores(), direct(model, x[60:]), rtol=1e-3, atol=1e-3)
    assert manifest()["reading"] == {
        "header": False, "ignore": ["1"], "keep": ["7"], "decimal": ",", "encoding": "utf-16-le",
    }  # fmt: skip


@pytest.mark.parametrize("first", [False, True])
def test_scale_and_offset_per_channel_from_image_files(cli, keras, first):
    keras.utils.set_random_seed(0)
    layout = {"data_format": "channels_first" if first else "channels_last"}
    stack = [
        keras.layers.Conv2D(4, 3, activation="relu", **layout),
        keras.layers.Flatten(),
        keras.layers.Dense(2),
    ]
    model = keras.Sequential([keras.Input((3, 5, 6) if first else (5, 6, 3)), *stack])
    model.save("m.keras")
    pixels = np.random.default_rng(0).integers(256, size=(60, 5, 6, 3), dtype="uint8")
    for number, image in enumerate(pixels):
        (folder := Path("images", "cat" if number < 30 else "dog")).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(folder / f"{number}.png")
    assert cli("analyze m.keras images --out a") == 2
    assert "--scale 1/127.5 --offset -1 for -1 to 1" in cli.err
    assert cli("analyze m.keras images --out a --scale 1/2,1/3") == 2
    scaling = "--scale 1/58.4,1/57,1/255 --offset -2.1,-2,0"
    assert cli(f"analyze m.keras images --out a --no-labels {scaling}") == 0
    Path("net.py").write_bytes(b"mine")
    for option in "--out images/cat/3.png", "--tokenizer net.py:words --report net.py":
        assert cli(f"check a images {option}") == 2
        assert "would overwrite the input" in cli.err
    cli("check a images")
    x = pixels / [58.4, 57, 255] + [-2.1, -2, 0]
    np.testing.assert_allclose(
        scores(), direct(model, np.moveaxis(x, 3, 1) if first else x), atol=1e-2
    )


def test_a_gap_is_refused_with_an_option_that_scores_the_rest(cli, model, rows):
    table = pd.DataFrame(rows[:90].copy(), columns=list("abcdef"))
    table[:60].to_csv("d.csv", index=False)
    table.loc[63, "c"] = np.nan
    table[60:].to_csv("new.csv", index=False)
    np.save("new.npy", table[60:])
    assert cli("analyze m.keras d.csv --out a --features 1") == 0
    for name, place in (("new.csv", "line 5, column 'c',"), ("new.npy", "row 3")):
        assert cli(f"check a {name}") == 2
        assert place in cli.err
        assert "--skip-incomplete" in cli.err
        assert cli(f"check a {name} --skip-incomplete") == 0
        assert "Skipped 1 of 30" in cli.out
        np.testing.assert_allclose(scores(), direct(model, table[60:].dropna()), atol=1e-3)
    assert pd.read_csv("p_values.csv")["input"][3] == "row 4"


def test_labels_from_a_file_a_column_or_an_archive_give_the_accuracy(cli, model, rows):
    x, y = rows[:80], lb.logits(model, rows[:80]).argmax(axis=1)
    np.save("x.npy", x)
    np.save("y.npy", y)
    np.savez("both.npz", x=x, y=np.eye(3)[y])
    pd.DataFrame(x).add_prefix("c").assign(label=np.array(["a", "b", "c"])[y]).to_csv(
        "t.csv", index=False
    )
    for data, correct in (
        ("x.npy --labels y.npy", 20),
        ("both.npz", 20),
        ("t.csv", 20),
        ("t.csv --no-labels", None),
    ):
        assert cli(f"analyze m.keras {data} --out a --features 1") == 0
        assert manifest()["calibration"]["n_correct"] == correct
    np.save("short.npy", y[:7])
    assert cli("analyze m.keras x.npy --labels short.npy --out a") == 2
    assert "one label per input" in cli.err


def test_columns_in_another_order_are_refused_by_their_labels(cli, model, rows):
    table = pd.DataFrame(rows[:200], columns=list("abcdef"))
    table = table.assign(label=lb.logits(model, table).argmax(axis=1))
    table[[*"defabc", "label"]].to_csv("t.csv", index=False)
    assert cli("analyze m.keras t.csv --out a --features 1") == 2
    assert "columns or scale" in cli.err
