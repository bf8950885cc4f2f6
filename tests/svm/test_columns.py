import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from latentbn.errors import InputError, LatentbnWarning
from latentbn.svm.ranking import TableEncoder, usable_columns

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
N = 120
VALUES = np.random.default_rng(0).normal(size=N).round(3)
CODES = np.random.default_rng(0).choice(10**6, N, replace=False)
DAYS = pd.Series(pd.date_range("2024-01-01", periods=N // 4, freq="3D").repeat(4))


def beside_numbers(column, name="x"):
    return pd.DataFrame({"a": VALUES, name: column})


def repeated(*levels):
    return list(np.resize(np.array(levels, dtype=object), N))


USED = {
    "terms": repeated("monthly", "1 year", "2 years"),
    "only quantities": repeated("36 months", "60 months"),
    "counts with an open end": repeated("0", "1", "2", "3+"),
    "ranges": repeated(*(f"{n}-{n + 4}" for n in range(0, 75, 5))),
    "thirty levels": repeated(*(f"shop {n}" for n in range(30))),
    "weekdays": repeated("Monday", "Friday"),
    "shifts": repeated("06:00", "14:00", "22:00"),
    "text with gaps": repeated("a", None, "b"),
    "mixed objects": repeated("a", 1, "b", 2.5),
    "flag with gaps": pd.array(repeated(True, None, False), "boolean"),
    "whole numbers with gaps": pd.array(repeated(1, 5, None, 9), "Int64"),
    "numbers as objects": pd.Series(VALUES, dtype=object),
    "declared codes": pd.Categorical(repeated(*range(20), None)),
    "durations": pd.to_timedelta(VALUES, "D"),
    "huge": VALUES * 1e200,
}


@pytest.mark.parametrize("kind", USED)
def test_numbers_and_categories_are_used(kind):
    encoder = TableEncoder()
    x = encoder.fit_transform(usable_columns(beside_numbers(USED[kind])))
    assert np.isfinite(x).all() and 0.4 < x[:, encoder.columns_ == 1].var(axis=0).sum() < 1.5


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("customer_id", CODES, "looks like an ID"),
        ("Ticket number", CODES, "looks like an ID"),
        ("x", [f"T-{code}" for code in CODES], "free text or codes"),
        ("x", [f"{'' if code % 4 else 'PC '}{code}" for code in CODES], "free text or codes"),
        ("x", [f"Called {n} times, no reply" if n % 3 else None for n in range(N)], "free text"),
        ("x", [None] * N, "is empty"),
        ("x", DAYS, "dates"),
        *[
            ("x", DAYS.dt.strftime(style), "dates")
            for style in ("%d.%m.%Y", "%m/%d/%y %H:%M", "%d-%b-%y", "%B %d, %Y", "%Y-%m-%dT%H:%MZ")
        ],
    ],
)
def test_ids_text_and_dates_are_left_out_unless_kept(name, column, reason):
    table = beside_numbers(column, name)
    with pytest.warns(LatentbnWarning, match=f"'{name}' .*{reason}"):
        assert list(usable_columns(table)) == ["a"]
    assert list(usable_columns(table, keep=[name])) == ["a", name]


def test_a_category_with_more_levels_than_a_sample_can_learn_is_left_out():
    table = pd.DataFrame({"a": np.tile(VALUES, 10), "town": [f"t{n % 300}" for n in range(10 * N)]})
    with pytest.warns(LatentbnWarning, match=r"'town' has too many levels \(300\)"):
        assert list(usable_columns(table)) == ["a"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1..5", *map(str, VALUES[1:])], r"'1\.\.5' on row 0\."),
        (["l", *repeated("1", "2", "3")[1:]], r"'l' on row 0\."),
        (["<0.1"] * 70 + list(map(str, VALUES[70:])), "on row 4 and 65 more"),
        ([f"{value} kg" for value in VALUES], "kg' on row 0"),
        (list(map(str, VALUES)), "numbers as text"),
        (repeated("0.5", "1,5"), "one decimal mark"),
        ([*VALUES[1:], np.inf], "infinite values: 'inf' on row 119"),
    ],
)
def test_damaged_numbers_are_refused_by_cell(column, message):
    with pytest.raises(InputError, match=message):
        usable_columns(beside_numbers(column))


@pytest.mark.parametrize("typo", ["CARD", "card."])
def test_levels_that_look_like_typos_are_named(typo):
    with pytest.warns(LatentbnWarning, match=f"'card' and '{typo}' in 'x'"):
        usable_columns(beside_numbers([typo, *repeated("card", "cash")[1:]]))


def test_unicode_spellings_are_one_level():
    table = pd.DataFrame({"x": ["café", "cafe\u0301", "ｃａｆé", "tea"]})
    assert TableEncoder().fit_transform(table).tolist() == [[1, 0]] * 3 + [[0, 1]]


@pytest.mark.parametrize("n_levels", [2, 5, 30])
def test_two_levels_are_as_far_apart_however_many_or_rare_they_are(n_levels):
    table = pd.DataFrame({"x": [f"v{n}" for n in range(n_levels)] + ["v0"] * 100})
    assert pdist(TableEncoder().fit_transform(table)[:n_levels], "sqeuclidean") == pytest.approx(2)


def test_a_gap_is_filled_and_flagged():
    encoder = TableEncoder()
    x = encoder.fit_transform(pd.DataFrame({"x": [1, 2, 3, None]}))
    assert x == pytest.approx(np.sqrt(2) * np.array([[-1, 0], [0, 0], [1, 0], [0, 1]]))
    assert encoder.columns_.tolist() == [0, 0] and len(set(encoder.groups_)) == 2


def test_in_a_pipeline_new_rows_are_read_by_name_and_may_hold_new_levels():
    table = beside_numbers(repeated("p", "q"))
    model = make_pipeline(TableEncoder(), LogisticRegression()).fit(table, table["x"])
    new = pd.DataFrame({"x": ["q", "p", "new"], "a": [np.nan, 0, 0]})
    assert model.predict_proba(new)[:, 1] == pytest.approx([1, 0, 0.5], abs=0.06)
    with pytest.raises(InputError, match="lacks the columns"):
        model.predict(new[["a"]])
