import io

import numpy as np
import pandas as pd
import pytest

from latentbn.cli.main import main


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
    assert (status, err) == (0, "")
    assert ranking.columns.tolist() == ["feature", "relevance"]
    assert ranking["feature"][0] == "signal" and ranking["relevance"].is_monotonic_decreasing
    assert ranking["relevance"].sum() == pytest.approx(1, abs=1e-5)
    assert rank(table, "--out", tmp_path / "new" / "ranking.csv") == (0, "", "")
    assert (tmp_path / "new" / "ranking.csv").read_text(encoding="utf-8") == out


def test_a_spreadsheet_export_gets_the_same_ranking(rank, table):
    export = table.iloc[:, ::-1].assign(site=7).to_csv(sep=";", decimal=",", index_label="ID")
    status, out, err = rank("\ufeffSurvey;;;;;\n\n" + export.replace("\n", "\r\n;;;;;\r\n"))
    assert (status, out) == (0, rank(table)[1] + "site,0.0\n")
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
        ({"hiss": [1, np.nan] * 30}, "label", "Line 3, column 'hiss'"),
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


def test_too_many_rows_names_the_option_that_samples(rank, table):
    long = pd.concat([table] * 90)
    status, _, err = rank(long)
    assert status == 2 and "--max-samples" in err
    assert rank(long, "--max-samples", 60)[1].splitlines()[1].startswith("signal,")
