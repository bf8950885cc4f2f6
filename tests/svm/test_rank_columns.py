import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import config_context
from sklearn.datasets import load_wine

import latentbn as lb
from latentbn import BayesianSVC, InputError, LatentbnWarning, rank_columns
from latentbn.study import tables
from latentbn.svm.ranking.samples import SampleFit

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")


def patients(seed, n_rows=150):
    values = np.random.default_rng(seed).normal(size=(n_rows, 4))
    table = pd.DataFrame(values, columns=["strong", "weak", "n1", "n2"])
    return table.assign(y=np.where(table["strong"] + 0.6 * table["weak"] > 0, "sick", "well"))


def relevances(table, **options):
    return rank_columns(table, "y", **options).table.set_index("feature")["relevance"]


def test_shuffled_labels_draw_a_warning_and_no_column_passes():
    for seed in range(5):
        table = patients(seed, 80).assign(y=patients(seed + 10, 80)["y"])
        with pytest.warns(LatentbnWarning, match="no better than chance"):
            ranking = rank_columns(table, "y")
        assert not ranking.beats_chance and not ranking.table["beats_shuffled"].any()


def test_wine_draws_no_warning():
    ranking = rank_columns(load_wine(as_frame=True).frame, "target")
    assert ranking.score > 0.98 and ranking.table["beats_shuffled"][:3].all()


@pytest.mark.parametrize("seed", range(2))
def test_two_stray_labels_hardly_move_the_ranking(seed):
    table = patients(seed)
    clean = relevances(table)
    table.loc[:1, "y"] = "unknown"
    with pytest.warns(LatentbnWarning, match=r"too small to learn: 'unknown' \(2\)"):
        assert (relevances(table) - clean).abs().max() < 0.05


def test_a_small_class_weighs_by_its_size():
    table = patients(0)
    table.loc[table["n1"].nlargest(8).index, "y"] = "rare"
    # The rare class depends on n1 alone: with equal weights n1 would get over a third.
    assert 0.03 < relevances(table)["n1"] < 0.25


def test_continuous_columns_keep_the_slides_relevance():
    x = patients(0)
    codes = pd.factorize(x.pop("y"))[0]
    fit = SampleFit(BayesianSVC(), x, codes, np.bincount(codes))
    assert fit.relevances == pytest.approx(BayesianSVC().fit(x, codes).relevances_, abs=1e-6)


def test_counts_in_a_wide_table_keep_their_relative_scales():
    rates = np.linspace(0.05, 0.2, 50)
    counts = pd.DataFrame(np.random.default_rng(0).poisson(rates, (40, 50)))
    counts.iloc[0], counts.iloc[1], codes = 2, 1, np.arange(40) % 2
    fit = SampleFit(BayesianSVC(max_iter=1), counts, codes, np.bincount(codes))
    assert np.ptp(fit.features(counts).std(axis=0) / counts.std()) < 1e-9


def test_a_rare_flag_does_not_take_over_a_sample_of_600_rows():
    table = tables.churn_table(seed=100).fillna({"tenure": 36})
    columns = ["tenure", "disputed", "staff", "charge", "usage", "income", "logins"]
    # On these rows the descent strays onto the plateau of both flags.
    plain = BayesianSVC(max_samples=600, random_state=8).fit(table[columns], table[tables.TARGET])
    assert plain.relevances_[1:3].sum() > 0.5
    latent = plain.posteriors_[0].minima[0].latent
    sample = pd.DataFrame(latent.x, columns=columns).assign(y=latent.y)
    flags = rank_columns(sample, "y").table.set_index("feature")
    assert flags.loc[["disputed", "staff"], ["relevance", "spread"]].max(axis=None) < 0.1


def test_many_levels_neither_lift_noise_nor_bury_an_equal_effect():
    random = np.random.default_rng(0)
    few, many, noise = (random.integers(n, size=1500) for n in (2, 20, 30))
    labels = random.random(1500) < expit(3 * (few + many % 2 - 1))
    table = pd.DataFrame({"few": few, "many": many, "noise": noise}).map("level {}".format)
    found = relevances(table.assign(y=labels), max_samples=300)
    assert found["noise"] < 0.02
    assert 2 / 3 < found["many"] / found["few"] < 3 / 2


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_being_missing_counts(kernel):
    table = patients(0)
    table["n1"] = table["n1"].mask(table["y"] == "sick")
    assert relevances(table, kernel=kernel)["n1"] > 0.9


def test_categories_that_matter_only_together_are_found_and_selected():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (120, 4)))
    ranking = rank_columns(table.assign(y=table[1] == table[3]), "y", select=True)
    assert sorted(ranking.selection.columns) == [1, 3]
    assert ranking.table["beats_shuffled"].tolist() == [True, True, False, False]


def test_spellings_order_and_index_do_not_matter():
    table = patients(0, 80).assign(flag=np.arange(80) % 3 == 0)
    other = table.iloc[:, ::-1].set_axis([7] * 80)
    other = other.assign(y=other["y"] == "sick", flag=np.where(other["flag"], "a", "b"))
    pd.testing.assert_frame_equal(rank_columns(other, "y").table, rank_columns(table, "y").table)


@pytest.mark.parametrize("labels", ["ab", "aab", "aabb", "aaaaaaab", "aaabbbc"])
def test_tiny_tables_are_ranked_with_a_warning(labels):
    table = patients(0, len(labels)).assign(y=list(labels))
    with warnings.catch_warnings(record=True, action="always") as notes:
        assert relevances(table).sum() == pytest.approx(1, abs=1e-5)
    # The garbage of an earlier test may be collected meanwhile.
    assert {note.category for note in notes} - {ResourceWarning} == {LatentbnWarning}
    assert "no better than chance" in str(notes[-1].message)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (np.ones((9, 2)), {}, "Give a DataFrame"),
        (patients(0).rename(columns={"n1": "n2"}), {}, "same name"),
        (patients(0), {"ignore": "n1"}, "lists of names"),
        (patients(0), {"max_samples": 1}, "max_samples must be"),
        (patients(0), {"kernel": "cubic"}, "Unknown kernel"),
        (patients(0, 6000), {"max_samples": 5500}, "at most 5,000"),
        (patients(0, 7), {"select": True}, "two classes of at least 5"),
        (patients(0).assign(y=["a", "b", "?"] * 50), {}, "may be a class, or stand for a missing"),
        (patients(0).assign(y=["yes", "no", "Yes"] * 50), {}, "'yes', 'Yes' in 'y' differ only"),
        (patients(0)[["y"]], {}, "No column is left"),
    ],
)
@pytest.mark.filterwarnings("ignore::latentbn.errors.LatentbnWarning")
def test_refusals(table, options, message):
    with pytest.raises(InputError, match=message):
        rank_columns(table, "y", **options)


@pytest.mark.parametrize(
    ("placeholder", "count", "levels"),
    [(999_999, 4, 1000), (-9999, 1, 2), (999, 45, 5), (3.4e38, 4, 1000)],
)
def test_a_placeholder_does_not_hide_its_column(placeholder, count, levels):
    table = patients(0)
    table["strong"] = (levels * table["strong"].rank(pct=True) - 1e-9) // 1
    table["y"] = 4 * table["strong"] / (levels - 1) + 0.7 * table["weak"] > 2
    table.loc[: count - 1, "strong"] = placeholder
    best = rank_columns(table, "y").table.iloc[0]
    assert best["feature"] == "strong" and best["beats_shuffled"]


def test_a_column_that_spans_many_powers_of_ten_is_found():
    table = patients(0)
    assert relevances(table.assign(strong=10 ** (3 * table["strong"]))).index[0] == "strong"


@pytest.mark.parametrize("copies", [5, np.arange(60) % 3 + 1])
def test_copied_rows_give_the_ranking_of_the_originals(copies):
    noise = patients(0, 60).assign(y=patients(1, 60)["y"])
    with pytest.warns(LatentbnWarning) as notes:
        ranking = rank_columns(noise.loc[noise.index.repeat(copies)], "y")
        pd.testing.assert_frame_equal(ranking.table, rank_columns(noise, "y").table)
    assert "count once, which leaves 60 of" in str(notes[0].message)
    assert not ranking.beats_chance


def test_copies_are_found_among_categories_too():
    noise = pd.DataFrame(np.random.default_rng(0).choice(["a", "b"], (70, 9)))
    with pytest.warns(LatentbnWarning):
        assert not rank_columns(pd.concat([noise] * 5), 8).beats_chance


def test_rows_that_few_categories_must_repeat_all_count():
    table = pd.DataFrame(np.random.default_rng(0).choice(["a", "b"], (90, 2)))
    ranking = rank_columns(table.assign(y=table[0]), "y")
    assert ranking.n_rows == 90 and ranking.beats_chance


def test_scikit_learn_may_be_set_to_pandas_output():
    table = patients(0, 60).assign(plan=list("abc") * 20)
    with config_context(transform_output="pandas"):
        found = rank_columns(table, "y", select=True).table
    pd.testing.assert_frame_equal(found.iloc[:, :4], rank_columns(table, "y").table)


def test_a_long_ranking_says_first_how_long_it_takes():
    table = pd.DataFrame(np.random.default_rng(0).random((9000, 8))).assign(y=np.arange(9000) % 10)

    def stop(sentence):
        raise SystemExit(sentence)

    with pytest.raises(SystemExit, match=r"This takes \d+0 fits of .* roughly \d+ min"):
        lb.rank_columns(table, "y", on_start=stop)
