"""`lb.sweep` and `lb.plot_shift` on models, names and settings that the paper does not have."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy.stats import ks_2samp

import latentbn as lb
from latentbn.paper.distances import DISTANCES, fallbacks
from latentbn.paper.sweep import drawn_rows
from latentbn.study import paths

WIDE = {"fgsm": {"eps": 0.3, "clip_values": None}}
GRID = {"n_features": 2, "n_intervals": [3, 8], "extractions": "pca", "runs": 2}
FOG = "fog at $5 or $6"


@pytest.fixture(scope="module")
def table(dense_model, rows):
    shifted = {FOG: rows[900:] * 0.5, "same": rows[900:]}
    options = GRID | {"extractions": ["pca", "ica"], "seed": 7, "dataset": "$mine$"}
    return lb.sweep(dense_model, rows[:900], rows[900:], WIDE, shifted, **options)


def test_every_row_is_the_same_abstraction_built_alone(table, dense_model, rows):
    assert list(table)[7:] == ["n_inputs", *DISTANCES]
    assert len(table) == 2 * 2 * 8 * 3
    clean = rows[900:]
    moved = {FOG: clean * 0.5, "same": clean}
    moved["fgsm"] = lb.attack("fgsm", dense_model, clean, **WIDE["fgsm"])
    for _, row in table.sample(8, random_state=0).iterrows():
        seed, chosen = 7 + row["run"], row["extraction":"extended"]
        bn = lb.Abstraction(dense_model, n_features=2, random_state=seed, **chosen)
        bn.fit(rows[drawn_rows(900, 600, seed)])
        alone = lb.distances(bn.probability(clean), bn.probability(moved[row["attack"]]))
        np.testing.assert_allclose(row[list(DISTANCES)].astype(float), alone)


def test_own_distances_become_columns_and_count_all_counts_every_row(dense_model, rows):
    def ks(p, q):
        p.sort()  # It must not disturb the other distances.
        return ks_2samp(p, q, method="asymp").statistic

    clean, fog = rows[900:], {"fog": rows[900:] * 0.5}
    own = {"ks": ks, "rise": lambda p, q: -1 - np.mean(p * q)}
    table = lb.sweep(dense_model, rows[:900], clean, (), fog, distances=own, count_all=True, **GRID)
    bn = lb.Abstraction(dense_model, None, "pca", 2, 3, "uniform").fit(
        rows[drawn_rows(900, 600, 0)]
    )
    bn.network_.fit(bn.transform(rows[:900]))
    p, q = bn.probability(clean), bn.probability(fog["fog"])
    expected = [lb.distances(p, q)["l1"], own["rise"](p, q), ks(p.copy(), q)]
    np.testing.assert_allclose(table.loc[0, ["l1", "rise", "ks"]].astype(float), expected)

    upper, lower = lb.plot_shift(table, distances=["ks", "rise"]).axes
    pooled = table.query("strategy == 'uniform' and n_intervals == 3")["ks"].mean()
    assert upper.patches[0].get_height() == pytest.approx(pooled)
    assert lower.get_ylim()[0] < -1
    for wrong, message in [({"cos": ks}, "Rename"), (ks, "dict"), ({"d": ks_2samp}, "one number")]:
        with pytest.raises(lb.InputError, match=message):
            lb.sweep(dense_model, rows[:900], clean, (), fog, distances=wrong, **GRID)


def test_a_discretisation_keeps_its_colour_whatever_else_is_drawn(table):
    def colours(rows):
        [legend] = lb.plot_shift(rows.query("attack == 'fgsm'"), "cos", pooled=False).legends
        return {key.get_label(): key.get_facecolor() for key in legend.get_patches()}

    every, few = colours(table), colours(table.query("n_intervals == 8 and extended"))
    assert len(few) == 2 and few.items() <= every.items()
    assert len(set(every.values())) == 8


def test_saved_activations_and_a_file_give_the_models_table(dense_model, rows, tmp_path):
    def swept(model, convert=lambda x: x):
        x_fit, clean, fog = map(convert, (rows[:900], rows[900:], rows[900:] * 0.5))
        return lb.sweep(model, x_fit, clean, shifted={"fog": fog}, **GRID)

    dense_model.save(tmp_path / "model.keras")
    expected = swept(dense_model)
    assert set(expected["attack"]) == {"fog"}
    pd.testing.assert_frame_equal(swept(tmp_path / "model.keras"), expected)
    saved = swept(None, lambda x: lb.Activations(lb.activations(dense_model, x)))
    pd.testing.assert_frame_equal(saved, expected)


def test_the_cache_sees_new_weights_of_a_model_in_memory(torch, rows):
    torch.manual_seed(0)
    nn = torch.nn
    module = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 5), nn.Tanh(), nn.Linear(5, 3))

    def swept():
        return lb.sweep(module, rows[:900], rows[900:], shifted={"far": rows[900:] + 1}, **GRID)

    first, entries = swept(), set(paths.cache_dir().rglob("*.npz"))
    pd.testing.assert_frame_equal(swept(), first)
    assert set(paths.cache_dir().rglob("*.npz")) == entries
    module[0].weight.data[:4] *= -3
    assert not np.allclose(swept()["cos"], first["cos"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attacks": ["fgs"]}, "Unknown attack 'fgs'"),
        ({"attacks": {"fgsm": 0.1}}, "a dict such as"),
        ({"attacks": {"fgsm": {"epsilon": 1, "clip_values": None}}}, "no setting 'epsilon'"),
        ({"attacks": ["fgsm"]}, "outside clip_values"),
        ({"attacks": []}, "nothing to compare"),
        ({"shifted": {"fog": np.zeros((5, 6))}}, "'fog' has 5 inputs and x_clean 300"),
        ({"shifted": {"fgsm": np.zeros((300, 6))}}, "both an attack and"),
        ({"shifted": np.zeros((300, 6))}, "must be a dict"),
        ({"n_intervals": [2, 5]}, "from 3 to"),
        ({"n_intervals": []}, "n_intervals is empty"),
        ({"extractions": ["svd"]}, "Unknown extraction"),
        ({"extended": "yes"}, "Unknown extended"),
        ({"runs": 0}, "runs must be"),
        ({"n_fit": 901}, "from 2 to 900"),
        ({"layers": ["frist"]}, "Nearest: first"),
        ({"eps": 0.2}, "no option 'eps'"),
    ],
)
def test_bad_settings_are_named(dense_model, rows, changes, message):
    with pytest.raises(lb.InputError, match=message):
        lb.sweep(dense_model, rows[:900], rows[900:], **GRID | {"attacks": WIDE} | changes)


def test_abstractions_that_know_no_clean_input_are_reported(dense_model, rows):
    with pytest.warns(lb.LatentbnWarning, match="every clean input has probability 0"):
        lb.sweep(dense_model, rows / 100, rows[:20] + 3, shifted={"far": rows[:20]}, **GRID)


def bar_heights(ax):
    return [bar.get_height() for bars in ax.containers for bar in bars]


def test_figure_6_pools_plain_and_extended_intervals_under_any_names(table):
    figure = lb.plot_shift(table)
    assert [ax.get_title() for ax in figure.axes[:3]] == ["fgsm", FOG, "same"]
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert legend[:4] == ["uniform3", "quantile3", "uniform8", "quantile8"]
    means = table.query("attack == 'fgsm'").groupby(["extraction", "strategy", "n_intervals"])["l2"]
    assert set(means.size()) == {4}
    np.testing.assert_allclose(sorted(bar_heights(figure.axes[0])), sorted(means.mean()))
    assert "all 0" in [text.get_text() for text in figure.axes[2].texts]


def test_the_detailed_form_is_linear_marks_ticks_and_keeps_names_as_text(table):
    ticks = pd.DataFrame([{"dataset": "$mine$", "distance": "l1", "top_tick": 40, "step": 10}])
    figure = lb.plot_shift(table, ["l1", "js"], pooled=False, ticks=ticks)
    assert len(bar_heights(figure.axes[0])) == 8 * 3
    assert {ax.get_yscale() for ax in figure.axes} == {"linear"}
    assert figure.axes[0].get_ylim()[1] >= 50 > figure.axes[2].get_ylim()[1]
    figure.draw_without_rendering()
    named = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert named
    assert not any(text.get_parse_math() for text in named)


def test_a_table_that_cannot_be_drawn_is_named(table):
    for bad, message in ((table.drop(columns="cos"), "column 'cos'"), (table[:0], "nothing")):
        with pytest.raises(lb.InputError, match=message):
            lb.plot_shift(bad)


def test_fallbacks_are_those_cells_whose_formula_divides_by_zero(table):
    rng = np.random.default_rng(0)
    kinds = [np.zeros(9), np.full(9, 0.25), rng.random(9), rng.random(9) * (np.arange(9) < 4)]
    kinds.append(rng.random(9) * (np.arange(9) >= 4))
    pairs = [(p, q) for p in kinds for q in kinds if p is not q]
    found = pd.DataFrame([lb.distances(p, q) for p, q in pairs])
    for (p, q), (_, marks) in zip(pairs, fallbacks(found).iterrows(), strict=True):
        zero, flat = not (p.any() and q.any()), not (np.ptp(p) and np.ptp(q))
        assert marks[["cos", "js", "corr", "af"]].tolist() == [zero, zero, flat, not np.ptp(p)]

    marked = table.query("attack == 'fgsm'").assign(corr=0.5)
    marked.loc[marked.index[0], ["corr", "cos"]] = 1.0
    panels = lb.plot_shift(marked).axes
    assert [sum(line.get_marker() == "x" for line in ax.lines) for ax in panels] == [0, 1, 0]


def test_a_control_is_a_second_clean_sample_and_is_marked(dense_model, rows):
    x_fit, clean, other = rows[:600], rows[600:900], rows[900:]
    table = lb.sweep(dense_model, x_fit, clean, shifted={"same": other}, control=other, **GRID)
    same, control = (table[table["attack"] == name]["cos"] for name in ("same", "clean"))
    np.testing.assert_array_equal(same, control)
    for pooled in (True, False):
        figures = (lb.plot_shift(t, pooled=pooled) for t in (table, table.drop(control.index)))
        named = [any("control" in text.get_text() for text in f.findobj(Text)) for f in figures]
        assert named == [True, False]
    with pytest.raises(lb.InputError, match="control has 299 inputs and x_clean 300"):
        lb.sweep(dense_model, x_fit, clean, [], control=other[1:], **GRID)
    with pytest.raises(lb.InputError, match="the control's name"):
        lb.sweep(dense_model, x_fit, clean, shifted={"clean": other}, control=other, **GRID)
