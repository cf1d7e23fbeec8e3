"""Decisions, reasons and evaluation."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit, logit, rel_entr
from sklearn import metrics

import jaxbn
from jaxbn import BNClassifier, JaxbnError
from jaxbn.classifier.decisions import worst_regret
from jaxbn.evaluation import scores
from tests.support.oracles import joint, posterior, random_network, random_rows

COSTS = [[0, 5], [1, 0]]


def test_a_decision_is_settled_unless_the_interval_straddles_the_threshold(loans):
    model = BNClassifier(costs=COSTS).fit(*loans)
    made, table = model.decide(loans[0]), model.predict_table(loans[0])
    assert (made.decision == np.where(table.p_bad > 1 / 6, "bad", "good")).all()
    np.testing.assert_allclose(made.expected_cost, np.minimum(5 * table.p_bad, table.p_good))
    assert (
        made.settled == ((table.lower_bad > 1 / 6) | (table.upper_bad < 1 / 6))
    ).all() and 0.3 < made.settled.mean() < 1


@given(st.integers(0, 10_000))
def test_the_worst_regret_solves_the_linear_programme(seed):
    rng = np.random.default_rng(seed)
    p, costs = rng.dirichlet(np.ones(4)), rng.random((4, 4))
    lower, upper = p * rng.random(4), p + (1 - p) * rng.random(4) / 2
    best = max(
        -linprog(
            costs[:, rival] - costs[:, 0], A_eq=np.ones((1, 4)), b_eq=[1], bounds=list(zip(lower, upper, strict=True))
        ).fun
        for rival in (1, 2, 3)
    )
    assert worst_regret(np.array([0]), lower[None], upper[None], costs)[0] == pytest.approx(best, abs=1e-7)


@pytest.mark.long
@pytest.mark.parametrize("objective", ["mccl", "likelihood"])
def test_class_shares_shift_the_log_odds(loans, tmp_path, objective):
    X = pd.concat([loans[0][:5], pd.DataFrame({"age": [np.nan]})])
    model = BNClassifier(objective=objective).fit(*loans)
    before = model.predict_table(X)
    model.set_params(class_shares={"good": 0.95, "bad": 0.05}).save(tmp_path / "model.json")
    after = BNClassifier.load(tmp_path / "model.json").predict_table(X)
    for column in ("p_bad", "lower_bad", "upper_bad"):
        np.testing.assert_allclose(
            after[column], expit(logit(before[column]) + logit(0.05) - logit(before.p_bad.iloc[-1])), atol=1e-5
        )
    np.testing.assert_allclose(model.explain(X).groupby("row").contribution.sum(), logit(after.p_good), atol=1e-9)
    with pytest.raises(JaxbnError, match="sum to 1"):
        model.set_params(class_shares=[0.5, 0.1]).predict(X)


def test_reasons_are_centred_ratios_of_the_tables_in_the_users_words(loans):
    X, y = loans
    model = BNClassifier("naive", prior=0.5, cuts={"age": [40]}).fit(X[["age", "housing"]], y)
    lines = model.explain({"age": 30, "housing": "rent"}, "bad").set_index("column")
    counts = pd.crosstab(X.age <= 40, y)
    young, old = counts.loc[True], counts.loc[False]
    odds_ratio = (young.bad + 0.5) / (young.good + 0.5) / ((old.bad + 0.5) / (old.good + 0.5))
    share_old = old.sum() / 400
    assert lines.loc["age", ["state", "against", "value", "cases"]].tolist() == ["bad", "good", "<= 40", young.sum()]
    assert lines.contribution["age"] == pytest.approx(share_old * np.log(odds_ratio))
    assert lines.cases["(prior)"] == 400
    error = share_old * np.sqrt((1 / counts.to_numpy()).sum())  # Woolf's
    assert lines.upper["age"] - lines.lower["age"] == pytest.approx(3.92 * error, rel=0.15)


@pytest.mark.long
@settings(max_examples=4)
@given(st.integers(0, 10_000))
def test_reasons_add_up_and_gaps_are_ranked_on_any_network(seed):
    network = random_network(seed, 6, most_states=3)
    structure, full = network.structure, joint(network)
    target = max(structure.variables, key=lambda name: (len(structure.states[name]) > 1, name == "v2"))
    data, axis = random_rows(structure, 8, 0.35, seed), structure.index(target)
    lines = BNClassifier.from_network(network, target).explain(jaxbn.decode(structure, data), "s0", "s1")
    p = posterior(network, target, data)
    np.testing.assert_allclose(lines.groupby("row").contribution.sum(), np.log(p[:, 0] / p[:, 1]), atol=1e-5)
    for line in lines[lines.information.notna()].itertuples():
        other, row = structure.index(line.column), data[line.row]
        part = full[tuple(slice(None) if x < 0 or k == axis else slice(x, x + 1) for k, x in enumerate(row))]
        both = np.einsum(part, range(6), [axis, other]) / part.sum()
        assert line.information == pytest.approx(
            rel_entr(both, np.outer(both.sum(1), both.sum(0))).sum() / np.log(2), abs=1e-4
        )
        assert line.find_out == (line.information == lines.information[lines.row == line.row].max())


@pytest.mark.long
def test_what_a_child_says_of_its_missing_parent_goes_to_the_gaps(loans):
    X, y = loans[0].assign(years=loans[0].age + np.arange(400) % 3), loans[1]
    model = BNClassifier(prior=0.5).fit(X, y)
    case = X[:1].assign(age=np.nan)
    lines = model.explain(case).set_index("column")
    assert lines.contribution.sum() == pytest.approx(logit(model.predict_proba(case)[0, 1]), abs=1e-9)
    assert lines.contribution["(gaps)"] < 0 and lines.find_out["age"] and lines.cases["years"] > 50


def test_scores_and_their_errors_against_scikit_learn_and_the_bootstrap():
    rng = np.random.default_rng(0)
    p, groups, weights = rng.random(150).round(1).repeat(2), np.arange(150).repeat(2), rng.random(300) + 0.5
    truth = (rng.random(150).repeat(2) < p).astype(int)
    p = np.clip(p, 0.05, 0.95)

    def peer(rows):
        functions = metrics.log_loss, metrics.brier_score_loss, metrics.roc_auc_score
        return [function(truth[rows], p[rows], sample_weight=weights[rows]) for function in functions]

    found = scores.scores(truth, np.stack([1 - p, p], 1), None, weights, groups)
    resampled = [peer((2 * rng.integers(150, size=150)[:, None] + [0, 1]).ravel()) for _ in range(300)]
    np.testing.assert_allclose([found[name] for name in ("log_loss", "brier", "auc")], peer(slice(None)))
    np.testing.assert_allclose(
        [found[f"{name}_error"] for name in ("log_loss", "brier", "auc")], np.std(resampled, 0), rtol=0.15
    )


def test_costs_without_labels_are_refused_if_the_classes_have_another_order():
    stages = ["mild", "moderate", "advanced"]
    X, y = pd.DataFrame({"x": np.arange(60) % 2}), pd.Series(pd.Categorical(stages * 20, stages, ordered=True))
    costs = np.asarray(jaxbn.ordinal_costs(3))
    with pytest.raises(JaxbnError, match="declared in the order 'mild', 'moderate', 'advanced', but sort as"):
        BNClassifier(prior=1, costs=costs).fit(X, y)
    model = BNClassifier(prior=1, costs=pd.DataFrame(costs, stages, stages), draws=0).fit(X, y)
    assert model.predict({"x": None}).tolist() == ["moderate"]


@pytest.mark.filterwarnings("ignore:.* are read as (counts|relative weights)")
def test_grouped_folds_do_not_reward_remembering_a_customer():
    rng = np.random.default_rng(0)
    customer = np.arange(60).repeat(8)
    X, y = pd.DataFrame({"customer": customer, "branch": pd.Categorical(customer)}), rng.integers(2, size=60)[customer]
    model = BNClassifier("naive", objective="likelihood", categorical=["branch"], draws=0)
    assert jaxbn.evaluate(model, X[["branch"]], y, peers=False).accuracy > 0.95
    grouped = jaxbn.evaluate(model, X, y, groups="customer", peers=False)
    assert grouped.accuracy < 0.7 and grouped.accuracy_error > 0.05 and grouped.model.n_features_in_ == 1


@pytest.mark.slow
def test_intervals_are_checked_against_outcomes():
    network = jaxbn.example_network("fig1")
    table = jaxbn.decode(network.structure, jaxbn.sample(jax.random.key(0), network, 2000))
    X, y = table.drop(columns="Payment"), table.Payment
    right = jaxbn.evaluate(BNClassifier(network.structure, objective="likelihood"), X, y, 2)
    assert right.bands.agrees.all() and right.bands.rows.sum() == 2000 and "Brier score" in right._repr_html_()
    assert right.log_loss < right.scores.log_loss["Counted naive Bayes"] < right.scores.log_loss["Class shares alone"]
    copies = pd.DataFrame(dict.fromkeys("abcdef", X.Security))
    assert not jaxbn.evaluate(BNClassifier("naive", objective="likelihood"), copies, y, 2, peers=False).calibrated


@pytest.mark.slow
def test_german_credit_with_costs(corpus):
    table = jaxbn.read_table(corpus / "tables/german_credit.csv")
    found = jaxbn.evaluate(BNClassifier(costs=COSTS), table.drop(columns="class"), table["class"])
    assert found.cost <= 0.56 and found.referrals.cost["settled"] < found.referrals.cost["referred"]


def test_costs_and_classes_that_look_mistaken_get_a_notice(loans):
    X, y = loans
    for target, costs, words in [
        (y, [[5, 0], [0, 1]], "Right decisions cost more"),
        (
            y.astype(pd.CategoricalDtype(["good", "bad"])),
            [[0, 1], [5, 0]],
            "deciding 'bad' when the truth is 'good', at 5",
        ),
        (y.mask(y.index < 2, "NA"), None, "'NA' is read as a class, of 2 rows"),
        (X.age.rename("years"), None, "if it is a measurement"),
    ]:
        with pytest.warns(jaxbn.Notice, match=words):
            BNClassifier("naive", prior=1, draws=0, costs=costs).fit(X, target)


def test_a_row_of_a_frame_is_one_case(loans):
    X, y = loans
    model = BNClassifier("naive", prior=1, draws=0).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X.iloc[3]), model.predict_proba(X)[3:4])
