"""The default model on the kinds of case that a good average can hide. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.core.learning import graphs
from jaxbn.methods.loglinear import features, links
from jaxbn.methods.loglinear.basis import Basis
from jaxbn.methods.loglinear.canonical import canonical
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.tables.columns import binning

N = 5000
"""Most tables here have this size, so that they share compiled kernels."""


def fitted(X, chance, seed=1, **settings):
    X = pd.DataFrame(X)
    return BNClassifier(**settings).fit(X, (np.random.default_rng(seed).random(len(X)) < chance).astype(int))


def risk(model, **columns):
    return model.predict_proba(pd.DataFrame(columns))[:, 1]


@pytest.mark.parametrize("side", [1, -1])
def test_a_tail_gets_its_own_rate(side):
    amounts = np.random.default_rng(0).lognormal(8, 1, 20_000)
    rank = (side * amounts).argsort().argsort()
    found = risk(fitted({"x": amounts}, np.where(rank >= 19_800, 0.7, 0.005), draws=0), x=amounts)
    assert found[rank >= 19_800].mean() == pytest.approx(0.7, abs=0.09)
    assert found[(rank >= 19_000) & (rank < 19_800)].mean() < 0.02


def test_one_unexpected_outcome_makes_no_interaction():
    """Two students earn as much as the others do, and one of them defaults against the odds."""
    rng = np.random.default_rng(0)
    student = np.arange(N) < 0.3 * N
    income = np.where(student, rng.uniform(5, 25, N), rng.uniform(15, 60, N))
    balance = rng.normal(size=N)
    y = rng.random(N) < expit(-4 + 2 * balance - 0.6 * student)
    income[:2] = 50
    balance[:2] = 0
    y[:2] = True, False
    model = BNClassifier(draws=0).fit(pd.DataFrame({"student": student, "income": income, "balance": balance}), y)
    effects = model.effects()
    assert effects.order.max() == 1
    assert effects.query("term == 'student' and value == 'True'").effect.item() < 0


def test_tails_are_added_to_the_bins_of_the_middle():
    values, counts = np.arange(20_000.0), np.ones(20_000)
    middle = binning.equal_frequency(values, counts, 20)
    cuts = binning.with_tails(values, counts, middle)
    assert set(middle) < set(cuts) and len(cuts) <= 35
    assert np.diff([0, *cuts, 20_000]).min() >= binning.TAIL_ROWS - 1 and cuts[0] < 12
    assert binning.with_tails(values[:100], counts[:100], [9.5, 89.5]) == [9.5, 89.5]


@pytest.mark.parametrize("code", [-999, 9999, np.inf])
def test_a_special_code_is_a_state_off_the_scale(code, tmp_path):
    rng = np.random.default_rng(0)
    score, coded = rng.normal(650, 60, N), rng.random(N) < 0.04
    model = fitted({"x": np.where(coded, code, score)}, np.where(coded, 0.25, expit(-2 - (score - 650) / 50)))
    found = risk(model, x=[code, 520, 780])
    assert (np.abs(found - [0.25, 0.646, 0.01]) < [0.07, 0.08, 0.01]).all()
    model.save(tmp_path / "model.json")
    assert (risk(BNClassifier.load(tmp_path / "model.json"), x=[code, 520, 780]) == found).all()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 2, 3, 4, 5, 99], [99]),
        ([-999, -998, 0, 1, 2, 3], [-999, -998]),
        ([0, 10, 20, 100], []),
        ([0, 1], []),
        ([1, 2, 3, 4, 30, 90], []),
    ],
)
def test_which_values_are_codes(values, codes):
    values = np.array(values, float)
    assert values[binning.special_codes(values, np.full(len(values), 20))].tolist() == codes
    assert not binning.special_codes(values, np.ones(len(values))).any()


def test_ordered_categories_are_smoothed_as_ordered():
    grades = [f"grade {k}" for k in np.random.default_rng(1).permutation(35)]
    codes = np.random.default_rng(0).integers(35, size=600)
    model = fitted({"x": pd.Categorical.from_codes(codes, grades, True)}, expit((codes - 17) / 8), draws=0)
    assert (np.diff(risk(model, x=grades)) > 0).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* are pooled", "ignore:.*rare or unknown")
def test_many_categories_are_shrunk_and_not_dropped():
    rng = np.random.default_rng(0)
    branch = rng.integers(200, size=1900)
    X = pd.DataFrame({"branch": [f"b{k}" for k in branch], "noise": [f"n{k}" for k in rng.integers(150, size=1900)]})
    model = fitted(X, np.where(branch % 2, 0.9, 0.1), draws=0)
    found = risk(model, branch=X.branch, noise=rng.permutation(X.noise))
    assert np.abs(found - np.where(branch % 2, 0.9, 0.1)).mean() < 0.1
    with pytest.warns(Notice, match="Left out as identifiers.*'noise'"):
        fitted(X[:600].assign(branch=branch[:600] % 2, noise=X.noise[:600] + "@example.com"), 0.5, draws=0)


@pytest.mark.long
def test_a_blank_is_evidence_but_an_absent_column_is_not(tmp_path):
    rng = np.random.default_rng(0)
    blank = rng.random(N) < 0.15
    X = {"income": np.where(blank, np.nan, rng.normal(size=N)), "z": np.where(rng.random(N) < 0.2, None, "u")}
    with pytest.warns(Notice, match="A blank in 'income' is used as evidence"):
        model = fitted(X, np.where(blank, 0.6, 0.1), draws=0)
    model.save(tmp_path / "model.json")
    model = BNClassifier.load(tmp_path / "model.json")
    np.testing.assert_allclose(risk(model, income=[np.nan, 0], z="u"), [0.6, 0.1], atol=0.04)
    with pytest.warns(Notice, match="lacks 'income'"):
        assert risk(model, z=["u"]) == pytest.approx(0.175, abs=0.02)
    summed_out = fitted(X, np.where(blank, 0.6, 0.1), gaps="random", draws=0)
    assert risk(summed_out, income=[np.nan], z="u") == pytest.approx(0.175, abs=0.02)


@pytest.mark.parametrize("value", [1, "yes"])
@pytest.mark.slow
def test_a_column_of_one_value_or_blank_decides_the_class(value):
    y = np.arange(200) % 2
    X = pd.DataFrame({"flag": np.where(y, value, None)})
    with pytest.warns(Notice, match="blank in 'flag'"):
        model = BNClassifier(draws=0).fit(X, y)
    assert (model.predict_proba(X)[np.arange(200), y] > 0.95).all()
    if value == "yes":
        with pytest.warns(Notice, match="unknown 'maybe'"):
            assert risk(model, flag=["maybe"]) == pytest.approx(0.5, abs=0.01)


@pytest.mark.slow
def test_gaps_that_follow_another_column_leave_no_bias():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=80_000)
    b = (rng.random(80_000) < 0.3 + 0.4 * y).astype(int)
    a = (rng.random(80_000) < np.array([[0.1, 0.7], [0.4, 0.9]])[y, b]).astype(int)
    X = pd.DataFrame({"a": a, "b": np.where((a == 1) & (rng.random(80_000) < 0.8), np.nan, b)})
    found = risk(BNClassifier(draws=0).fit(X, y), a=[1, None, 1, 1, 0], b=[None, 0, 0, 1, 0])
    # The third case has only 1,500 measured rows, so its rate has a standard error of 0.012.
    assert (np.abs(found - [0.728, 0.3, 0.632, 0.75, 0.222]) < [0.01, 0.01, 0.03, 0.01, 0.01]).all()


@pytest.mark.slow
def test_gaps_in_correlated_numbers_leave_the_weights_unbiased():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(N, 1)) + 0.6 * rng.normal(size=(N, 3))
    gaps = rng.random((N, 3)) < np.column_stack([np.zeros(N), 0.7 * (numbers[:, 0] > 0), np.full(N, 0.3)])
    model = fitted(np.where(gaps, np.nan, numbers), expit(numbers @ [1, 1, -0.5]), draws=0)
    slopes = np.linalg.lstsq(numbers, logit(model.predict_proba(numbers)[:, 1]))[0]
    np.testing.assert_allclose(slopes, [1, 1, -0.5], atol=0.15)


def test_the_order_and_names_of_rows_columns_and_categories_change_nothing(loans):
    X, y = loans
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.25)
    other = X.replace({"own": "z", "rent": "a"}).set_axis(list("zya"), axis=1).iloc[:, ::-1]
    first = BNClassifier().fit(X, y)
    second = BNClassifier().fit(
        other.sample(frac=1, random_state=0), y.replace("bad", "worse").sample(frac=1, random_state=0)
    )
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(other)[:, ::-1], atol=1e-6)


@given(st.integers(0, 10_000))
def test_the_canonical_table_does_not_depend_on_any_order(seed):
    rng = np.random.default_rng(seed)
    naive = graphs.naive_bayes({name: range(3) for name in "abcdy"}, "y")
    data, weights = rng.integers([-1, -1, 0, 0, 0], 3, (60, 5)), rng.integers(1, 3, 60).astype(float)
    rows, columns = rng.permutation(60), [0, *1 + rng.permutation(3), 4]
    recoded = np.column_stack([data[:, 0], *(np.append(rng.permutation(3), -1)[own] for own in data.T[1:])])
    first = canonical(naive, "y", data, weights, ["a"])
    second = canonical(naive, "y", recoded[np.ix_(rows, columns)], weights[rows], ["a"])
    np.testing.assert_array_equal(first.data, second.data)
    np.testing.assert_array_equal(first.weights, second.weights)
    np.testing.assert_array_equal(first.row[rows], second.row)


@pytest.mark.filterwarnings("ignore:The table lacks")
@pytest.mark.slow
def test_absent_columns_give_the_probability_that_the_others_imply():
    """Three noisy measurements of one quantity, for which the probability given any of them has a closed form."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=N)
    X = pd.DataFrame((y - 0.5 + 0.5 * rng.normal(size=N))[:, None] + 0.5 * rng.normal(size=(N, 3)), columns=list("abc"))
    model = BNClassifier(draws=0).fit(X, y)
    for kept in ["a"], ["b"], ["b", "c"]:
        truth = expit(X[kept].mean(axis=1) / (0.25 + 0.25 / len(kept)))
        assert np.abs(model.predict_proba(X[kept])[:, 1] - truth).mean() < 0.03  # of which bins cost 0.01
    network = jaxbn.predict_proba(model.network_, model.target_, model.encode(X[:100]))
    np.testing.assert_allclose(network, model.predict_proba(X[:100]), atol=1e-4)


@pytest.mark.filterwarnings("ignore:The table lacks", "ignore:.*far outside the training range")
@pytest.mark.xfail(raises=AssertionError, strict=True, reason="The ratio is about 1.3; see docs/accuracy.md.")
@pytest.mark.slow
def test_ten_of_breast_cancers_columns_cost_about_what_a_refit_would():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    rng = np.random.default_rng(1)
    choices = [rng.choice(X.columns, 10, replace=False) for _ in range(4)]
    summed_out = refitted = 0
    for train, test in (slice(0, None, 2), slice(1, None, 2)), (slice(1, None, 2), slice(0, None, 2)):
        whole = BNClassifier(draws=0).fit(X[train], y[train])
        for kept in choices:
            refit = BNClassifier(draws=0).fit(X[train][kept], y[train])
            summed_out += log_loss(y[test], whole.predict_proba(X[test][kept]))
            refitted += log_loss(y[test], refit.predict_proba(X[test]))
    assert summed_out < 1.1 * refitted


def test_complete_rows_keep_their_prediction_where_a_hidden_state_rules_their_values_out(loans, monkeypatch):
    fit_features = features.fit_features

    def with_a_narrow_state(*arguments):
        free, checks = fit_features(*arguments)
        return free._replace(states=free.states.at[::2, 0].set(-1000)), checks

    monkeypatch.setattr(features, "fit_features", with_a_narrow_state)
    model = BNClassifier(draws=0).fit(*loans)
    by_tables = jaxbn.predict_proba(model.network_, "outcome", model.encode(loans[0]))
    np.testing.assert_allclose(by_tables, model.predict_proba(loans[0]), atol=1e-4)


def test_smoothed_rows_widen_each_class_and_keep_its_middle_and_correlation():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    numbers = y + rng.normal(size=200) + 0.4 * rng.normal(size=(2, 200))
    data = np.array([*(numbers.argsort().argsort() // 10), y, rng.integers(3, size=200)])
    structure = jaxbn.naive_bayes({"a": range(20), "b": range(20), "y": range(2), "kind": range(3)}, "y")
    basis = Basis.build(structure, "y", data.T, np.ones(200), {"a": np.arange(20), "b": np.arange(20)}, {})
    states = NumberedStates.build(structure, "y", basis)
    rows = np.pad(np.tile(data, 40), ((0, len(states.first) - 4), (0, 0))).astype(np.int16)
    moved = np.asarray(links.smoothed_rows(states, rows, np.bincount(y).astype(np.float32)))
    assert (moved[2:] == rows[2:]).all()
    assert np.unique(moved[:2], axis=1).shape[1] > 1.5 * np.unique(rows[:2], axis=1).shape[1]
    for own in rows[2] == 0, rows[2] == 1:
        # Noise of the class's own variance widens it by up to √2, and by less where the bins end.
        widening = moved[:2, own].std(1) / rows[:2, own].std(1)
        assert (widening > 1.1).all() and (widening < 2**0.5).all()
        np.testing.assert_allclose(np.median(moved[:2, own], 1), np.median(rows[:2, own], 1), atol=1)
        np.testing.assert_allclose(np.corrcoef(moved[:2, own]), np.corrcoef(rows[:2, own]), atol=0.04)


@pytest.mark.slow
def test_width_follows_how_rough_the_truth_is():
    """Naive Bayes has no term for an interaction, so only the remainder can allow for one."""
    X = np.random.default_rng(0).normal(size=(N, 3))
    widths = []
    for truth in expit(X[:, 0] - X[:, 1]), expit(X[:, 0] - X[:, 1] + 0.6 * X[:, 0] * X[:, 1]):
        lower, upper = (end[:, 1] for end in fitted(X, truth, structure="naive").predict_interval(X))
        assert ((lower <= truth) & (truth <= upper)).mean() > 0.9
        widths.append((upper - lower).mean())
    assert widths[1] > 2 * widths[0]


def test_two_classes_have_an_interval_at_any_level(loans):
    model, cases = BNClassifier().fit(*loans), loans[0][:5]
    (low, high), (lower, upper) = model.predict_interval(cases), model.predict_interval(cases, 0.999)
    assert (lower < low).all() and (high < upper).all()
    assert model.explain(cases, level=0.999).upper.notna().all()
    np.testing.assert_allclose(model.predict_log_proba(cases), np.log(model.predict_proba(cases)), atol=1e-12)


def test_a_monotone_constraint_holds_in_every_complete_row():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"up": rng.normal(size=N), "down": rng.normal(size=N), "kind": rng.choice(["u", "v"], N)})
    truth = expit(np.where(X.kind == "u", 2, -0.3) * X.up + np.sin(3 * X.down))
    with pytest.warns(Notice, match="run against the monotone constraint"):  # as the truth does, in places
        model = fitted(X, truth, monotonic_cst={"up": 1, "down": -1}, draws=0)
    grid = pd.MultiIndex.from_product([np.linspace(-4, 4, 161)] * 2 + [["u", "v"]], names=X.columns).to_frame()
    found = model.predict_proba(grid)[:, 1].reshape(161, 161, 2)
    assert (np.diff(found, axis=0) >= 0).all() and (np.diff(found, axis=1) <= 0).all()
    rise = found[100, 80] - found[60, 80]
    assert rise[0] > 0.6 and rise[1] < 0.1  # the interaction is kept


@pytest.mark.parametrize(
    ("settings", "classes", "message"),
    [
        ({"monotonic_cst": {"housing": 1}}, 2, "'housing' has unordered categories"),
        ({"monotonic_cst": pd.Series({"housing": 1, "age": 0, "amount": 0})}, 2, "'housing' has unordered"),
        ({"monotonic_cst": {"age": 1}}, 3, "needs two classes, and 'class' has 3"),
        ({"monotonic_cst": {"age": 2}}, 2, "must be 1, -1 or 0"),
        ({"monotonic_cst": [1, 0]}, 2, "each of the 3 columns"),
        ({"monotonic_cst": {"aeg": 1}}, 2, "did you mean 'age'"),
        ({"monotonic_cst": [1, 0, 0], "prior": 1}, 2, "need the default objective"),
        ({"gaps": "never"}, 2, "setting of `gaps`"),
    ],
)
def test_settings_that_cannot_be_met_name_the_cause(loans, settings, classes, message):
    with pytest.raises(JaxbnError, match=message):
        BNClassifier(**settings).fit(loans[0], np.arange(400) % classes)


def test_too_many_draws_are_refused_before_the_fit(loans, compilations):
    with pytest.raises(jaxbn.TooLargeError, match="10,000,000 draws is past the limit"):
        BNClassifier(draws=10**7).fit(*loans)
    assert not compilations


@pytest.mark.long
def test_an_empty_row_gets_the_shares_of_rare_classes_too(corpus):
    table = jaxbn.read_table(next(corpus.glob("tables/car.csv*")))
    X, y = table.iloc[::2, :-1], table.iloc[::2, -1]
    model = BNClassifier("naive", draws=0).fit(X, y)
    cases = y.value_counts()[model.classes_].to_numpy() + 0.5
    np.testing.assert_allclose(model.predict_proba(X[:1].mask(X[:1].notna()))[0], cases / cases.sum(), rtol=0.02)


def test_one_unusual_category_among_many_is_not_shrunk_toward_the_others():
    clinic = np.arange(900) % 30
    visit = np.arange(900) // 30
    y = np.where(clinic == 0, visit < 1, visit < np.random.default_rng(0).binomial(30, 0.5, 30)[clinic])
    X = pd.DataFrame({"clinic": [f"clinic {number}" for number in clinic]})
    table = BNClassifier(weighting="frequency").fit(X, y.astype(int)).predict_table(X[:30])
    assert table.p_1[0] < 0.15 and table.lower_1[0] < 0.05 < table.upper_1[0] < 0.4
    rates = np.bincount(clinic, y) / 30
    assert table.p_1[1:].std() < 0.8 * rates[1:].std()  # The others differ only by chance, and are still shrunk.
