"""Each label meets its own input and the model's own class, or is refused."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.inputs.arrays import Inputs
from latentbn.inputs.labels import class_numbers, require_fit
from latentbn.models.protocol import Declared
from latentbn.models.saved_activations import ActivationsModel
from latentbn.report.sources import labelled

pytestmark = pytest.mark.filterwarnings("ignore::latentbn.errors.LatentbnWarning")
NAMES = ["cat", "big ant", "=bee"]
ROWS = Inputs(np.zeros((4, 1)))
FILES = replace(ROWS, names=["a/2.png", "a/10.png", "b/007.png", "b/x y.png"])
FULL, PARTIAL = [0, 2, 1, 0], [1, -1, 0, -1]


@pytest.fixture
def read(tmp_path):
    def numbers(given, inputs=ROWS, x=None):
        if isinstance(given, str):
            (tmp_path / "y.csv").write_bytes(given.encode())
            given = tmp_path / "y.csv"
        labels = labelled(inputs, x, given, {}, NAMES)[0].labels
        return class_numbers(labels, np.zeros(len(inputs)), 3, NAMES)[0].tolist()

    return numbers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cat\n=bee\nbig ant\ncat", FULL),
        ("\ufeffkind\r\nCat\r\n'=bee\r\nbig ant\r\n0\r\n\r\n", FULL),
        ("My labels\n\nlabel,\n0,\n2,\n1,\n0,\n", FULL),
        ("0\n0\n2\n1\n0\n", FULL),
        (",0\n9,0.0\n4,2.0\n7,1.0\n1,0.0\n", FULL),
        ("id;Label\n7;0\n8;2\n9;1\n10;0\n", FULL),
        ("1,0,0\n0,0,1\n0,1,0\n1,0,0\n", FULL),
        ("1e0 0e0 0e0\n0e0 0e0 1e0\n0e0 1e0 0e0\n1e0 0e0 0e0\n", FULL),
        ("0,1,2\n1,0,0\n0,0,1\n0,1,0\n1,0,0\n", FULL),
        (
            pd.get_dummies(np.array(NAMES)[FULL]).to_csv(index=False),
            FULL,
        ),
        ("label\nbig ant\n\ncat\n\n", PARTIAL),
        ("label\nbig ant\n\ncat\n", PARTIAL),
        ('0\n1.0\n""\n0.0\n""\n', PARTIAL),
        ("1E+00\n?\n0E+00\n-100\n", PARTIAL),
        ("label\n1\nnone\n0\nNaN\n", PARTIAL),
        ("input,label\nrow 2,cat\nrow 0,1\n", PARTIAL),
        ("label;input\n;row 3\n0;row 2\n;row 1\n1;row 0\n0;row 2\n", PARTIAL),
        ("input,label\nrow 2,0\n", [-1, -1, 0, -1]),
        ("row,class\n2,0\n0,1\n", PARTIAL),
    ],
)
def test_label_files_as_people_and_programs_write_them(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label\n\n1\n0\n\n\n", "5 lines for 4 inputs"),
        ("0\n1\n\n2\n\n", "5 lines for 4 inputs"),
        ("0\n1\n\n2\n1\n", "5 lines for 4 inputs"),
        ("label\n1\n0\n2\n", "3 lines for 4 inputs"),
        ("1\n0\ndog\n2\n", "'dog' is none of the classes"),
        ("id,label\n3,0\n1,2\n0,1\n2,0\n", "column 'id'"),
        ("label_order,label\n1,0\n2,2\n3,1\n4,0\n", "column 'label_order'"),
        ("input,label\nline 2,0\nline 3,2\nline 4,1\nline 5,0\n", "column 'input'"),
        ("input,label\nrow 1,0\nrow 9,2\n", "'row 9'"),
        ("input,label\nrow 1,0\nrow 1,2\n", "two different labels"),
        ("input,score,predicted\nrow 0,0.5,1\nrow 1,0.7,1\n", "called 'label'"),
    ],
)
def test_labels_that_cannot_be_placed_are_refused(read, text, cause):
    with pytest.raises(lb.InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "keys",
    [
        ["a/2.png", "a/10.png", "b/007.png", "b/x y.png"],
        ["2.png", "10.png", "007.png", "x y.png"],
        ["2", "10", "7", "x y"],
        [
            "C:\\scans\\a\\2.png",
            "C:\\scans\\a\\10.png",
            "C:\\scans\\b\\007.png",
            "C:\\scans\\b\\x y.png",
        ],
    ],
)
def test_labels_beside_file_names_in_any_order(read, keys):
    table = pd.DataFrame({"image": keys, "diagnosis": FULL}).iloc[[3, 1, 0, 2]]
    assert read(table.to_csv(index=False), FILES) == FULL
    assert read(table.to_csv(index=False, header=False) + "other.png,1\n", FILES) == FULL
    assert read(table.set_index("image")["diagnosis"], FILES) == FULL
    with pytest.raises(lb.InputError, match="column 'image'"):
        read(table.assign(image=list("pqrs")).to_csv(index=False), FILES)


def test_labels_beside_the_ids_of_a_table(read, tmp_path):
    table = pd.DataFrame({"patient": [40, 10, 30, 20], "a": [0.5, 0.1, 0.7, 0.2]})
    table.to_csv(tmp_path / "x.csv", index=False)
    inputs = lb.load_inputs(tmp_path / "x.csv", ignore=["patient"])
    assert read("patient,label\n10,2\n20,0\n30,1\n40,0\n", inputs) == FULL
    assert read("case,label\n30,0\n40,1\n", inputs) == PARTIAL
    assert read("patient,label\n30,0\n40,1\n", ROWS, table.set_index("patient")) == PARTIAL


def test_labels_in_memory_with_gaps(read):
    masked = np.ma.array([1, 2, 0, 2], mask=[0, 1, 0, 1])
    wrapped = [np.array(PARTIAL).astype(kind) for kind in ("uint8", "uint32")]
    for labels in masked, *wrapped, [1, None, 0, -100], {2: "cat", 0: 1}:
        assert read(labels) == PARTIAL


@pytest.mark.parametrize(
    "order",
    [
        ["a", "b", "c"],
        ["-1", "1"],
        ["-1", "0", "1"],
        ["mild", "none", "severe"],
        [str(number) for number in range(1, 13)],
        sorted(str(number) for number in range(1, 13)),
        sorted(str(number) for number in range(12)),
    ],
)
def test_the_usual_orders_are_found(order):
    predicted = np.arange(120) % len(order)
    numbers, names = class_numbers(np.array(order)[predicted], predicted, len(order))
    assert (numbers.tolist(), names) == (predicted.tolist(), order)


def test_a_placeholder_never_renumbers_the_classes():
    predicted = np.arange(120) % 2
    for mark in "-1", "-100", "?":
        labels = np.where(np.arange(120) % 3, predicted.astype(str), mark)
        assert np.isin(class_numbers(labels, predicted, 3)[0] - predicted, [0, -1, -2]).all()
        assert class_numbers(labels, predicted, 3)[1] is None
    with pytest.raises(lb.InputError, match="'none'"):
        class_numbers(
            np.where(labels == "?", "none", np.array(["a", "b"])[predicted]), predicted, 3
        )
    assert class_numbers([-1, 1, 1], np.ones(3), 2, numbered=True)[0].tolist() == [-1, 1, 1]
    assert class_numbers(["é", "e\u0301"], np.ones(2), 2, ["a", "é"])[0].tolist() == [1, 1]


def test_a_swap_of_two_classes_is_refused_but_no_weak_or_wary_model():
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=600)
    with pytest.raises(lb.InputError, match="4 is class 3, 3 is class 4"):
        require_fit(truth, np.array([0, 1, 2, 4, 3, 5, 6, 7, 8, 9])[truth], None)
    require_fit(truth, np.where(rng.random(600) < 0.25, truth, rng.integers(10, size=600)), None)
    require_fit(truth, np.where(truth == 3, 4, truth), None)
    rare = (rng.random(2000) < 0.02).astype(int)
    require_fit(rare, rare | (rng.random(2000) < 0.6), None)
    many = rng.integers(1000, size=500)
    require_fit(many, np.where(rng.random(500) < 0.6, many, rng.integers(1000, size=500)), None)
    for guessed in rng.permutation(truth), 0 * truth:
        with pytest.raises(lb.InputError, match="where guessing gives"):
            require_fit(truth, guessed, None)


def test_classes_have_the_models_order(cli, plain_page):
    z = np.random.default_rng(0).normal(size=(120, 3))
    x, y, names = lb.Activations({"hidden": z}, logits=z), z.argmax(axis=1), ["low", "mid", "high"]
    x.save("x.npz")
    np.save("names.npy", np.array(names)[y])
    np.save("from_one.npy", np.where(y < 2, y + 1, -1))
    analyze = "analyze --activations x.npz --out a --features 1 --labels"
    assert cli(f"{analyze} names.npy") == 2
    assert "low is class 0, mid is class 1, high is class 2" in cli.err
    assert cli(f"{analyze} from_one.npy") == cli(f"{analyze} names.npy --classes low mid") == 2
    assert not Path("a").exists()
    assert cli(f"{analyze} from_one.npy --classes 1 2 3") == 0
    cli("check a x.npz --labels from_one.npy")
    assert lb.check("a", x, labels="p_values.csv").estimate.value == 1
    with pytest.raises(lb.InputError, match="far better as class numbers"):
        lb.check("a", x, labels=np.where(y > 0, y, -1))
    lb.analyze(None, x, "a", labels=y, class_names=names, n_features=1)
    table = lb.check("a", x, labels="names.npy").table
    assert table["predicted_name"].tolist() == np.array(names)[y].tolist()
    assert table["label"].tolist() == y.tolist()


def test_the_models_own_names_are_the_default(tmp_path, monkeypatch, plain_page):
    declared = Declared(class_names=["URGENT", "routine", "advert"])
    monkeypatch.setattr(ActivationsModel, "declared", lambda _: declared)
    z = np.random.default_rng(0).normal(size=(120, 3))
    x, y = lb.Activations({"hidden": z}, logits=z), z.argmax(axis=1)
    for spelt, expected in [
        (["urgent", "routine", "advert"], declared.class_names),
        (["a", "b", "c"], ["a", "b", "c"]),
    ]:
        lb.analyze(None, x, tmp_path, labels=np.array(spelt)[y], n_features=1)
        assert lb.check(tmp_path, x).table["predicted_name"].tolist() == [expected[i] for i in y]
