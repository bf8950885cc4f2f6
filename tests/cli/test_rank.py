import io
import sys

import numpy as np
import pandas as pd
import pytest

from latentbn.cli.main import main
from latentbn.study import tables


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(60, 3)).round(2)
    frame = pd.DataFrame(values, columns=["noise", "signal", "hiss"])
    return frame.assign(label=np.where(frame["signal"].abs() > 0.6, "far", "near"))


@pytest.fixture
def rank(tmp_path, capsys):
    def rank(content, *options, target="label"):
        path = tmp_path / "table.csv"
        text = content if isinstance(content, str) else content.to_csv(index=False)
        path.write_text(text, encoding="utf-8")
        status = main(["rank", str(path), "--target", target, *map(str, options)])
        return status, *capsys.readouterr()

    return rank


def test_writes_features_best_first(rank, table, tmp_path):
    status, out, err = rank(table)
    ranking = pd.read_csv(io.StringIO(out))
    assert status == 0 and "where chance is 0.5" in err and "no better" not in err
    assert ranking.columns.tolist() == ["feature", "relevance", "spread", "beats_shuffled"]
    assert ranking["beats_shuffled"].tolist() == [True, False, False]
    assert ranking["feature"][0] == "signal" and ranking["relevance"].is_monotonic_decreasing
    assert ranking["relevance"].sum() == pytest.approx(1, abs=1e-5)
    assert rank(table, "--out", tmp_path / "new" / "ranking.csv") == (0, "", err)
    assert (tmp_path / "new" / "ranking.csv").read_text(encoding="utf-8") == out


def test_a_spreadsheet_export_gets_the_same_ranking(rank, table):
    table = table.assign(plan=["1 year", "basic, old", None] * 20)
    table.loc[::7, "hiss"] = np.nan
    export = table.iloc[:, ::-1].assign(site=7)
    export = export.to_csv(sep=";", decimal=",", index_label="ID", na_rep="#N/A")
    status, out, err = rank("\ufeffSurvey;;;;;\n\n" + export.replace("\n", "\r\n;;;;;\r\n"))
    assert (status, out.replace("site,0.0,0.0,False\n", "")) == (0, rank(table)[1])
    assert "'ID' looks like an ID" in err


def test_options_and_formula_names(rank, table):
    renamed = table.rename(columns={"signal": "=1+1"})
    _, out, _ = rank(renamed, "--starts", 2, "--ignore", "hiss")
    ranking = pd.read_csv(io.StringIO(out))
    assert ranking["feature"].tolist() == ["'=1+1", "noise"]
    assert (ranking["spread"] > 0).all()


def test_without_a_header_columns_are_numbered(rank, table):
    _, out, _ = rank(table.to_csv(index=False, header=False), target="4")
    assert out.splitlines()[1].startswith("2,")


@pytest.mark.parametrize(
    ("change", "target", "message"),
    [
        ({}, "lable", "Did you mean: label?"),
        ({}, "noise", "needs class labels"),
        ({"label": "far"}, "label", "one class only"),
        ({"label": ["a", "b", None] * 20}, "label", "Line 4, column 'label'"),
        ({"hiss": [1, np.inf] * 30}, "label", "'inf' on line 3"),
    ],
)
def test_refusals_leave_the_output_alone(rank, table, tmp_path, change, target, message):
    earlier = tmp_path / "ranking.csv"
    earlier.write_text("earlier", encoding="utf-8")
    status, out, err = rank(table.assign(**change), "--out", earlier, target=target)
    assert (status, out, earlier.read_text(encoding="utf-8")) == (2, "", "earlier")
    assert message in err and "Traceback" not in err


def test_never_overwrites_the_table(rank, table, tmp_path):
    status, _, err = rank(table, "--out", tmp_path / "table.csv")
    assert status == 2 and "overwrite" in err


@pytest.mark.skipif(sys.platform == "win32", reason="no such modes")
def test_the_ranking_of_a_private_table_is_private(rank, table, tmp_path):
    (tmp_path / "table.csv").touch(0o600)
    assert rank(table, "--out", tmp_path / "ranking.csv")[0] == 0
    assert (tmp_path / "ranking.csv").stat().st_mode & 0o077 == 0


def test_all_problems_come_in_one_run(rank, table):
    table = table.astype(object)
    table.loc[1, "noise"], table.loc[[2, 5], "hiss"], table.loc[7, "label"] = "1..2", "x", None
    status, _, err = rank(table)
    assert status == 2
    for problem in ("'1..2' on line 3", "'x' on line 4, 'x' on line 7", "Line 9, column 'label'"):
        assert problem in err


def test_a_wrong_decimal_mark_does_not_turn_numbers_into_levels(rank, table):
    status, _, err = rank(table.assign(hiss=[0.5, 1.5] * 30), "--decimal", ",")
    assert status == 2 and "'hiss' is not numbers with one decimal mark" in err


def test_a_long_table_with_categories_gaps_and_text_needs_only_the_target(rank, monkeypatch):
    monkeypatch.setattr("latentbn.svm.ranking.samples.sample_size", lambda _: 400)  # to save time
    status, out, err = rank(tables.churn_table(seed=100), target=tables.TARGET)
    ranking = pd.read_csv(io.StringIO(out), index_col="feature")
    assert status == 0 and set(ranking.index) == {*tables.DRIVERS, *tables.NOISE}
    assert {"contract", "region", "tenure"} <= set(ranking.query("beats_shuffled").index)
    assert not ranking["beats_shuffled"][list(tables.NOISE)].any()
    assert "10 fits, each on a stratified sample of 400 of the 10,000 rows" in err
    (note,) = [line for line in err.splitlines() if "Left out" in line]
    assert all(name in note for name in ("customer_id", "ticket", "joined", "comment"))


def test_shuffled_labels_are_ranked_with_a_warning(rank, table):
    status, out, err = rank(
        table.assign(label=np.random.default_rng(0).permutation(table["label"]))
    )
    assert status == 0 and "no better than chance" in err and "True" not in out


def test_select_and_plot(rank, table, tmp_path):
    table = table.rename(columns={"signal": r"$\oops$"})
    status, out, err = rank(table, "--plot", tmp_path / "ranking.svg")
    assert status == 0 and "Minimal subset: '$" in err
    assert pd.read_csv(io.StringIO(out))["selected"].tolist() == [True, False, False]
    drawn = (tmp_path / "ranking.svg").read_text(encoding="utf-8")
    assert "oops$" in drawn and "chosen: k = 1" in drawn
    assert rank(table, "--select") == (0, out, err)


@pytest.mark.parametrize(("name", "message"), [("a.doc", "must end in"), ("r.svg", "same file")])
def test_a_bad_plot_file_is_refused(rank, table, tmp_path, name, message):
    status, _, err = rank(table, "--plot", tmp_path / name, "--out", tmp_path / "r.svg")
    assert status == 2 and message in err and not (tmp_path / "r.svg").exists()


@pytest.mark.filterwarnings("default")
def test_names_that_no_font_has_get_one_note(cli):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["𓀀𓀁", "𓀂"])
    table.assign(y=table["𓀂"] > 0).to_csv("t.csv", index=False)
    assert cli("rank t.csv --target y --plot p.png") == 0
    assert cli.err.count("show as boxes") == 1
    assert "Glyph" not in cli.err
