import itertools
import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import binomtest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.methods.tuning import guarded

COSTS = [[0, 5], [1, 0]]


def with_gaps(X):
    return X[:30].mask(np.random.default_rng(0).random((30, X.shape[1])) < 0.3)


def objective_by_hand(objective, model, X, y):
    """The objective of the model's predictions, as it stands at the end of tuning, and without any penalty."""
    proba = model.predict_proba(X)
    truth = np.searchsorted(model.classes_, y)
    of_truth = proba[np.arange(len(y)), truth]
    log_loss = -np.log(of_truth).mean()
    if objective == "mccl":
        return log_loss
    if objective == "weighted_error":
        costs = np.array(COSTS) / 3  # In units of the mean mistake.
        softened_decisions = softmax(-np.log(proba @ costs) / jaxbn.WeightedError().end, axis=1)
        return (softened_decisions * costs[truth]).sum(1).mean()
    if isinstance(objective, jaxbn.Margin):
        return (np.maximum(objective.margin - logit(of_truth), 0) ** 2).mean()
    network = model.network_
    structure = network.structure
    data = model.encode(X, y)
    log_joint = sum(
        np.log(np.asarray(network.table(name))[tuple(data[:, structure.index(v)] for v in structure.family(name))])
        for name in structure.variables
    )
    return -objective.generative * log_joint.mean() + (1 - objective.generative) * log_loss


@pytest.fixture
def penalty_terms(monkeypatch):
    """A list that gains, for each tuning, the least penalty that shifts from its start to its result could have."""
    terms = []
    tuned = guarded.tuned

    def recording(problem):
        probs, losses = tuned(problem)
        shifts = pd.Series(np.log(probs / np.asarray(problem.free.start.probs), dtype=float))
        centred = shifts - shifts.groupby(np.asarray(problem.free.rows.of_cell)).transform("mean")
        terms.append(problem.penalty * (centred**2).sum() / (2 * float(problem.batch.weights.sum())))
        return probs, losses

    monkeypatch.setattr(guarded, "tuned", recording)
    return terms


def assert_losses_fall_to_the_fitted_objective(model, X, y, least_penalty):
    """The last loss is that of the fitted tables, and is below that of the tables that tuning started from."""
    penalty = model.losses_[-1] - objective_by_hand(model.objective, model, X, y)
    # MCCL's losses leave out its prior. The others' include their penalty. Had tuning gone back to its starting
    # tables, their objective would be above the last loss.
    assert penalty == pytest.approx(least_penalty, rel=0.1, abs=2e-5)
    first = model.losses_[0]
    if model.objective == "weighted_error":  # Its first loss is at a higher temperature, so it cannot be compared.
        start = clone(model).set_params(objective="mccl", draws=0).fit(X, y)
        first = objective_by_hand(model.objective, start, X, y)
    assert model.losses_[-1] < first - 2e-5


def test_one_feature_gives_about_wilsons_interval():
    X, y = pd.DataFrame({"a": ["u"] * 273 + ["v"] * 200}), [1] * 31 + [0] * 242 + [1, 0] * 100
    lower, upper = BNClassifier().fit(X, y).predict_interval(pd.DataFrame({"a": ["u", None]}))
    for row, (bad, rows) in enumerate([(31, 273), (131, 473)]):
        wilson = binomtest(bad, rows).proportion_ci(method="wilson")
        np.testing.assert_allclose([lower[row, 1], upper[row, 1]], wilson, atol=0.012)


@pytest.mark.long
def test_intervals_cover_the_true_probability():
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({name: np.repeat(list("uvw"), 10) for name in "abc"}).apply(rng.permutation)

    def chance(X):
        return expit((X.a == "u") * 1.0 - (X.b == "v") + 0.7 * (X.c == "w")).to_numpy()

    covered = []
    for _ in range(25):
        X = pd.DataFrame(rng.choice(list("uvw"), (250, 3)), columns=list("abc"))
        lower, upper = BNClassifier("naive").fit(X, rng.random(250) < chance(X)).predict_interval(cases)
        covered.append((lower[:, 1] <= chance(cases)) & (chance(cases) <= upper[:, 1]))
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.slow
def test_gaps_in_training_leave_complete_rows_right():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    a = np.where(rng.random(4000) < 0.2 + 0.6 * y, "u", "v")
    copies = pd.DataFrame({"a": a, "b": a})
    at_random, by_class = rng.random((4000, 2)) < 0.3, (rng.random((4000, 1)) < 0.7 * y[:, None]).repeat(2, 1)
    for gaps in (at_random, by_class):
        for structure in ("auto", "naive"):
            found = (
                BNClassifier(structure, gaps="random")
                .fit(copies.mask(gaps), y)
                .predict_table({"a": "u", "b": "u"})
                .iloc[0]
            )
            assert found.lower_1 < 0.8 < found.upper_1 < found.lower_1 + 0.06


@pytest.mark.parametrize(
    "structure",
    [
        pytest.param("auto", marks=pytest.mark.long),
        pytest.param(list(itertools.combinations(["class", *"uvwxyz"], 2)), marks=pytest.mark.slow),
    ],
)
def test_a_model_file_does_not_give_the_rows_away(tmp_path, structure):
    areas = []
    for seed in range(4):  # The area differs by about 0.03 from one training set to another.
        rng = np.random.default_rng(seed)
        every = pd.DataFrame(rng.permutation(list(itertools.product("abc", repeat=6))), columns=list("uvwxyz"))
        y = ((every == "a").sum(axis=1) >= 2).rename("class")
        model = BNClassifier(structure, draws=0).fit(every[:360], y[:360])
        model.save(tmp_path / "model.json")
        assert (
            max(len(v["counts"]) for v in json.loads((tmp_path / "model.json").read_text())["model"]["variables"]) == 3
        )
        chance = jaxbn.case_probability(model.network_, "class", model.encode(every))
        areas.append(roc_auc_score(every.index < 360, chance))
    assert np.mean(areas) < 0.65


@pytest.mark.slow
def test_a_copied_column_is_not_counted_twice(loans):
    X, y = loans
    once, thrice = (BNClassifier("naive").fit(T, y).predict_proba(T) for T in (X, X.assign(b=X.age, c=X.age)))
    assert np.abs(once - thrice).mean() < 0.02


@pytest.mark.long
@pytest.mark.parametrize(
    ("structure", "objective"),
    [
        ("auto", "mccl"),
        pytest.param("naive", "weighted_error", marks=pytest.mark.slow),
        pytest.param("naive", jaxbn.Margin(2.0), marks=pytest.mark.slow),
        ([("age", "outcome"), ("outcome", "housing"), ("outcome", "amount")], jaxbn.Blend(0.2)),
    ],
)
def test_every_objective_has_its_own_intervals_and_saves_them(tmp_path, penalty_terms, loans, structure, objective):
    X, y = loans
    model = BNClassifier(structure, objective=objective, costs=COSTS, bins=4).fit(X, y)
    counted = BNClassifier(structure, objective="likelihood", bins=4).fit(X, y)
    table = model.predict_table(with_gaps(X))
    assert (table.lower_bad < table.p_bad).all() and (table.p_bad < table.upper_bad).all()
    assert 0.03 < (table.upper_bad - table.lower_bad).mean() < 0.6
    assert np.abs(table.upper_bad - counted.predict_table(with_gaps(X)).upper_bad).max() > 1e-3
    assert_losses_fall_to_the_fitted_objective(model, X, y, sum(penalty_terms))
    with pytest.raises(JaxbnError, match="does not fit this tuned model"):
        model.predict_interval(X, method="weighted_rows")

    model.save(tmp_path / "model.json")
    loaded = BNClassifier.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.predict_table(with_gaps(X)), table, check_exact=True)
    np.testing.assert_array_equal(loaded.losses_, model.losses_)
    assert repr(loaded.objective) == repr(objective)


@pytest.mark.long
def test_weighted_error_keeps_the_prior_and_is_no_worse_than_its_start(loans):
    X, y = loans
    start, tuned, dearer = (
        BNClassifier("naive", objective=objective, costs=np.multiply(COSTS, unit), bins=4, draws=0).fit(X, y)
        for objective, unit in [("mccl", 1), ("weighted_error", 1), ("weighted_error", 1024)]
    )
    paid = [np.where(model.predict(X) == y, 0, np.where(y == "bad", 5, 1)).sum() for model in (start, tuned)]
    assert paid[1] <= paid[0]
    np.testing.assert_allclose(tuned.network_.table("outcome"), start.network_.table("outcome"), rtol=1e-5)
    np.testing.assert_allclose(dearer.predict_proba(X), tuned.predict_proba(X))


def test_an_objective_that_is_not_finite(loans):
    def later(network, batch):
        return jaxbn.mccl(network, batch) * jnp.where(batch.progress == 0, jnp.nan, 1)

    with pytest.warns(Notice, match="stopped being finite"):
        model = BNClassifier("naive", objective=later, bins=4, draws=0).fit(*loans)
    assert np.isfinite(model.predict_proba(loans[0])).all()
    with pytest.raises(JaxbnError, match="must be finite"):
        model.set_params(objective=lambda network, batch: jnp.nan).fit(*loans)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The class can be read off")
@pytest.mark.filterwarnings("ignore:.* are pooled", "ignore:.*rare or unknown")
def test_separable_classes_a_lone_row_and_an_empty_class():
    X = pd.DataFrame({"a": ["u"] * 100 + ["v"] * 100 + ["w"], "b": ["same"] * 201})
    y = pd.Categorical(["p"] * 100 + ["q"] * 100 + ["r"], list("pqrs"))
    model = BNClassifier().fit(X, y)
    proba, (lower, upper) = model.predict_proba(X), model.predict_interval(X)
    assert (proba > 0).all() and proba[0, 0] > 0.98 and lower[0, 0] > 0.5 and (upper - lower)[-1].max() > 0.5


@pytest.mark.slow
def test_many_features_are_screened():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 60))
    model = BNClassifier("naive", draws=0).fit(X[:400], X[:400, 59] ** 2 > 0.5)
    assert model.score(X[400:], X[400:, 59] ** 2 > 0.5) > 0.9


def test_settings_that_do_not_go_together(loans):
    with pytest.raises(JaxbnError, match="k is for structure='kdb'"):
        BNClassifier("tan", k=2).fit(*loans)
    with pytest.warns(Notice, match="prior is for counted tables"):
        BNClassifier(objective="mccl", prior=1, draws=0).fit(*loans)
    counted = BNClassifier("kdb", objective="likelihood", draws=40).fit(*loans)
    assert sorted(map(len, counted.network_.structure.parents.values())) == [0, 1, 2, 3] and not counted.losses_.size
    with pytest.raises(JaxbnError, match="does not fit this counted model"):
        counted.predict_interval(loans[0], method="laplace")


def test_a_value_known_alone_is_not_reversed_by_the_others():
    """Students are safer at any balance, yet riskier overall, since their balances are higher."""
    rng = np.random.default_rng(0)
    student = rng.random(6000) < 0.3
    balance, income = rng.normal(0.5 * student, 1), rng.normal(-2.0 * student, 1)
    X = pd.DataFrame({"student": student, "balance": balance, "income": income})
    y = rng.random(6000) < expit(2.5 * balance - 0.5 * student - 3)
    model = BNClassifier(draws=0).fit(X, y)
    alone = pd.DataFrame({"student": [False, True], "balance": np.nan, "income": np.nan})
    np.testing.assert_allclose(model.predict_proba(alone)[:, 1], [y[~student].mean(), y[student].mean()], atol=0.01)
