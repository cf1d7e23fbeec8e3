"""Studies of other graphs and estimators, judged against the real probability or each estimator's limit."""

import itertools
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Network, Structure, TooLargeError, bayes
from jaxbn.cli.app import app
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.intervals.default_model import StudyFit
from jaxbn.methods.intervals.estimators import Task
from jaxbn.methods.loglinear import regression
from jaxbn.methods.loglinear.fit import remainder_of
from jaxbn.methods.loglinear.matrix import Matrix
from jaxbn.methods.loglinear.mccl import fitted_to
from jaxbn.methods.loglinear.terms import Options
from jaxbn.methods.studies import limits
from jaxbn.methods.studies.learned_tree import with_stand_in_columns, with_stand_ins
from jaxbn.methods.studies.population import Population
from tests.support.oracles import posterior, random_tables

KEY = jax.random.key(0)
STATES = {"y": [0, 1], "a": [0, 1], "b": [0, 1]}
# The features are nearly copies of each other, so counted naive Bayes takes their evidence twice.
TABLES = {"y": [0.5, 0.5], "a": [[0.7, 0.3], [0.3, 0.7]], "b": [[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0.1, 0.9]]]}
SOURCE = Network.from_tables(Structure(STATES, {"a": ["y"], "b": ["y", "a"]}), TABLES)
NAIVE = jaxbn.naive_bayes(STATES, "y")
ROWS = np.array(list(itertools.product([0, 1], repeat=3)))
JOINT = np.einsum("y,ya,yab->yab", *map(np.array, TABLES.values()))
CASES = np.column_stack([np.full(4, -1), ROWS[:4, 1:]])
TABLE = np.repeat(ROWS, np.round(200 * JOINT.ravel()).astype(int), 0)
"""Its shares are exactly the source's probabilities."""

REAL = (JOINT[1] / JOINT.sum(0)).ravel()
BY_NAIVE = JOINT.sum(2)[:, :, None] * JOINT.sum(1)[:, None] / JOINT.sum((1, 2), keepdims=True)
COUNTED_LIMIT = (BY_NAIVE[1] / BY_NAIVE.sum(0)).ravel()
LOGISTIC = LogisticRegression(C=1e12, tol=1e-12, max_iter=1000).fit(TABLE[:, 1:], TABLE[:, 0])
TUNED_LIMIT = LOGISTIC.predict_proba(CASES[:, 1:])[:, 1]


def second_class(study, method):
    return study[(study.method == method) & (study.state == 1)]


def logistic_method(**attributes):
    """MCCL on naive Bayes is a logistic regression. This is its Wald interval."""

    def logistic(key, training, target, cases, level):
        x = training.data.at[:, 0].set(1).astype(float)

        def newton(weights, _):
            p = jax.nn.sigmoid(x @ weights)
            covariance = jnp.linalg.inv(x.T @ (x * (p * (1 - p))[:, None]))
            return weights + covariance @ x.T @ (training.data[:, 0] - p), covariance

        weights, covariances = jax.lax.scan(newton, jnp.zeros(3), length=6)
        at = np.abs(cases).astype(float)
        odds = (at @ weights)[:, None] * np.array([-1, 1])
        half = 1.96 * jnp.sqrt(((at @ covariances[-1]) * at).sum(1, keepdims=True))
        return jaxbn.LogOdds(odds - half, odds + half)

    vars(logistic).update(attributes)
    return logistic


def everything(key, training, target, cases, level):
    shape = len(cases), len(training.structure.states[target])
    return np.zeros(shape), np.ones(shape)


def hide_b_where_a(key, rows):
    return jnp.zeros(rows.shape, bool).at[:, 2].set((rows[:, 1] == 1) & (jax.random.uniform(key, len(rows)) < 0.8))


@pytest.mark.slow
def test_a_tuned_method_under_a_wrong_graph_is_judged_against_its_own_limit():
    mccl = jaxbn.study_estimator("mccl", start="counted")
    methods = {
        "stated estimator": logistic_method(estimator=mccl),
        "stated limit": logistic_method(limit=np.column_stack([1 - TUNED_LIMIT, TUNED_LIMIT])),
        "unstated": logistic_method(),
    }
    study = jaxbn.coverage_study(KEY, NAIVE, "y", CASES, 500, methods, 400, table=TABLE)
    assert (study.truth == "limit").all()
    for method, estimator, basis in [("stated estimator", "mccl", "exact"), ("stated limit", "counted", "given")]:
        lines = second_class(study, method)
        np.testing.assert_allclose(lines.probability, TUNED_LIMIT, atol=1e-4)
        assert lines.coverage.between(0.91, 0.985).all()
        assert {*lines.estimator, *lines.truth_from} == {estimator, basis}
    unstated = second_class(study, "unstated")
    np.testing.assert_allclose(unstated.probability, COUNTED_LIMIT, atol=1e-6)
    assert unstated.coverage.mean() < 0.75 and set(unstated.estimator) == {"counted"}

    def gives_up(*_, **__):
        raise bayes.NotConvergedError("No.")

    conditional = jaxbn.interval_method("conditional", sampler=gives_up)
    study = jaxbn.coverage_study(KEY, NAIVE, "y", CASES, 500, conditional, 2, table=TABLE)
    np.testing.assert_allclose(second_class(study, "conditional").probability, TUNED_LIMIT, atol=1e-4)


def test_a_method_of_ones_own_gets_every_variable_of_the_graph():
    chain = Structure({name: [0, 1] for name in "yabc"}, {"a": ["y"], "b": ["a"], "c": ["b"]})
    seen = []

    def look(key, training, target, cases, level):
        seen.append((training.structure.variables, training.data.shape[1], cases.tolist()))
        return everything(key, training, target, cases, level)

    case = np.array([[-1, 0, 1, 0]])
    network = random_tables(chain, 0)
    jaxbn.coverage_study(KEY, network, "y", case, 10, look, 2)
    some = Structure({"b": [0, 1], "y": [0, 1]}, {"b": ["y"]})
    study = jaxbn.coverage_study(KEY, network, "y", case, 10, look, 2, structure=some)
    assert seen == [(tuple("yabc"), 4, case.tolist()), (("b", "y"), 2, [[1, -1]])]
    np.testing.assert_allclose(study.probability, posterior(network, "y", case)[0], atol=1e-6)
    assert {*study.truth, *study.structure} == {"network", "given"}


@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_the_counted_limit_by_marginals_enumeration_and_sample_is_that_of_brute_force(seed):
    network = random_tables(SOURCE.structure, seed)
    joint = np.einsum("y,ya,yab->yab", *(np.asarray(network.table(name), float) for name in "yab"))
    naive = joint.sum(2)[:, :, None] * joint.sum(1)[:, None] / joint.sum((1, 2), keepdims=True)
    expected = (naive / naive.sum(0)).reshape(2, -1).T

    def own(key, structure, target, data, weights):
        return jaxbn.estimate(jaxbn.count(structure, data, weights))

    population = Population.build(network, "y", None, "naive", None)
    with pytest.MonkeyPatch.context() as patch:
        for estimator, most, basis in [("counted", 0, "exact"), (own, 8, "exact"), (own, 7, "100,000 rows")]:
            patch.setattr(limits, "MOST_CONFIGURATIONS", most)
            limit = limits.Limits(KEY, population, 100).of(jaxbn.study_estimator(estimator), CASES)
            assert limit.basis == basis
            np.testing.assert_allclose(jax.nn.softmax(limit.scores), expected, atol=1e-5 if basis == "exact" else 0.03)
        with pytest.raises(TooLargeError, match="needs a sample of 100,000,000 rows"):
            limits.Limits(KEY, population, 10**8).of(jaxbn.study_estimator(own), CASES)


@pytest.mark.slow
def test_the_default_models_interval_covers_its_limit_which_is_a_logistic_regression():
    study = jaxbn.coverage_study(
        KEY, SOURCE, "y", CASES, 500, None, 200, structure="naive", estimator="default", truth="limit"
    )
    lines = second_class(study, "laplace")
    np.testing.assert_allclose(lines.probability, TUNED_LIMIT, atol=1e-5)
    assert 0.91 < lines.coverage.mean() < 0.985 and set(lines.estimator) == {"default"}


@pytest.mark.slow
def test_a_learned_tree_has_the_limit_and_the_coverage_of_the_true_one():
    study = jaxbn.coverage_study(KEY, SOURCE, "y", CASES, 500, "delta", 200, structure="tan", truth="limit")
    fixed = jaxbn.coverage_study(KEY, SOURCE, "y", CASES, 500, "delta", 200)
    np.testing.assert_allclose(second_class(study, "delta").probability, REAL, atol=1e-6)
    np.testing.assert_allclose(study[["coverage", "width"]], fixed[["coverage", "width"]], atol=1e-5)


@pytest.mark.parametrize(
    ("method", "tolerance"), [("delta", 1e-5), pytest.param("weighted_rows", 0.012, marks=pytest.mark.slow)]
)
def test_stand_ins_give_the_interval_of_the_tree(method, tolerance):
    states = {"a": range(2), "y": range(2), "b": range(4), "c": range(3)}
    network = random_tables(Structure(states, {"a": ["y", "c"], "b": ["y"], "c": ["y", "b"]}), 1)
    data = np.asarray(jaxbn.sample(KEY, network, 300))
    naive = jaxbn.naive_bayes(states, "y")
    widened = with_stand_in_columns(naive, "y", jaxbn.tan_parents(states, "y", data), data)
    options = {"method": method, "draws": 20_000}
    ends = jaxbn.interval(KEY, with_stand_ins(naive, "y"), "y", widened, widened[:8], **options)
    np.testing.assert_allclose(
        ends, jaxbn.interval(KEY, jaxbn.tan(states, "y", data), "y", data, data[:8], **options), atol=tolerance
    )


def test_learning_curves_of_a_wrong_graph_and_of_an_estimator_of_ones_own():
    def ignores_b(key, structure, target, data, weights):
        lone = Structure({"a": [0, 1], "y": [0, 1]}, {"a": ["y"]})
        return jaxbn.estimate(jaxbn.count(lone, data[:, np.array([1, 0])], weights))

    curve = jaxbn.learning_curve(KEY, SOURCE, "y", [3, 2000], structure="naive", estimator=ignores_b, replicates=2000)
    by_a = JOINT.sum(2)
    assert curve.limit_error[0] == pytest.approx(by_a.min(0).sum(), abs=1e-6) == curve.error[1]
    assert curve.bayes_error[0] == pytest.approx(JOINT.min(0).sum(), abs=1e-6)
    # The expected error with three rows is a sum over all 64 training sets.
    expected = 0
    for cells in itertools.product(range(4), repeat=3):
        counts = np.bincount(cells, minlength=4).reshape(2, 2)
        totals = counts.sum(1, keepdims=True)
        decided = ((totals + 0.5) * (counts + 0.5) / (totals + 1)).argmax(0)
        expected += by_a.ravel()[list(cells)].prod() * by_a[1 - decided, [0, 1]].sum()
    assert curve.error[0] == pytest.approx(expected, abs=4 * float(curve.standard_error[0]))
    labels = jaxbn.plot_learning_curve(curve).get_legend_handles_labels()[1]
    assert labels[1:3] == ["ignores_b, naive Bayes", "with unlimited rows"]


def test_a_checkpoint_knows_the_graph_the_estimator_the_truth_and_the_gaps(tmp_path):
    def study(methods=everything, **options):
        versions = {"everything": "1"} | options.pop("versions", {})
        path = tmp_path / "study.json"
        return jaxbn.coverage_study(
            KEY, SOURCE, "y", CASES, 10, methods, 2, checkpoint=path, versions=versions, **options
        )

    first = {"structure": "naive", "estimator": jaxbn.Blend(0.5), "hide": hide_b_where_a, "versions": {"hide": "1"}}
    pd.testing.assert_frame_equal(study(**first), study(**first))
    for change in [
        {"structure": SOURCE.structure},
        {"estimator": jaxbn.Blend(0.6)},
        {"estimator": jaxbn.study_estimator(jaxbn.Blend(0.5), penalty=1)},
        {"estimator": "default"},
        {"truth": "limit"},
        {"versions": {"hide": "2"}},
        {"hide": None, "versions": {}},
        {"methods": {"everything": logistic_method(limit=SOURCE)}},
    ]:
        with pytest.raises(JaxbnError, match="not a checkpoint of this same study"):
            study(**first | change)
    with pytest.raises(JaxbnError, match="Cannot tell whether 'hide' is as it was"):
        study(**first | {"versions": {}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "kdb"}, "structure"),
        ({"structure": Structure({"y": [0, 1], "z": [0, 1]}, {})}, "'z'"),
        ({"structure": Structure({"y": [1, 0]}, {})}, "give it the same ones"),
        ({"structure": Structure({"a": [0, 1]}, {})}, "must have the target"),
        ({"truth": "real"}, "truth"),
        ({"network": NAIVE, "table": TABLE, "truth": "network"}, "real probabilities are not known"),
        ({"estimator": "boosting"}, "estimator"),
        ({"estimator": "default", "methods": "delta"}, "None of these methods describes"),
        ({"hide": 0.3}, "must be a function"),
        ({"hide": lambda key, rows: rows[:, 0]}, "hide must return the rows"),
        ({"structure": "tan", "hide": hide_b_where_a}, "needs complete rows"),
        ({"structure": "tan", "cases": {"a": 0}}, "cases with every feature"),
        ({"structure": "tan", "methods": "parametric_bootstrap"}, "simulates rows"),
        ({"structure": "tan", "methods": "bdeu"}, "size of each table"),
        ({"structure": "tan", "methods": "laplace"}, "needs a fixed graph"),
        ({"methods": logistic_method(limit=TUNED_LIMIT), "truth": "limit"}, r"shape \(4, 2\)"),
    ],
)
def test_a_study_that_cannot_be_right_is_refused(options, message):
    with pytest.raises(JaxbnError, match=message):
        jaxbn.coverage_study(**{"key": KEY, "network": SOURCE, "target": "y", "cases": CASES, "n": 10} | options)


def test_the_plot_says_what_was_covered():
    columns = {"method": "m", "n": 10, "probability": 0.5, "coverage": 0.9, "coverage_error": 0.01, "level": 0.95}
    study = pd.DataFrame(columns | {"structure": "naive", "truth": ["limit", "network"]})
    assert jaxbn.plot_coverage(study[:1]).get_ylabel() == "Coverage of the estimator's limit, %"
    legend = [text.get_text() for text in jaxbn.plot_coverage(study).get_legend().get_texts()]
    assert legend == ["m, the estimator's limit", "m, the real probability"]


@pytest.mark.slow
def test_under_gaps_that_follow_a_column_em_is_consistent_and_counting_is_not():
    # Here the gaps in b follow its child a.
    graph = Structure(STATES, {"b": ["y"], "a": ["y", "b"]})
    options = {"structure": graph, "estimator": "em", "truth": "limit", "hide": hide_b_where_a, "draws": 100}
    study = jaxbn.coverage_study(KEY, SOURCE, "y", CASES, 2000, ["weighted_rows", "refits", "delta"], 100, **options)
    assert set(study.truth_from) == {"200,000 rows"}
    assert study.estimator.groupby(study.method).first().tolist() == ["counted", "em", "em"]
    assert study.groupby("method").coverage.mean().between(0.88, 0.99).all()
    np.testing.assert_allclose(second_class(study, "weighted_rows").probability, REAL, atol=0.02)
    assert np.abs(second_class(study, "delta").probability - REAL).max() > 0.05


def as_frames(structure, data):
    frame = jaxbn.decode(structure, data)
    return frame.drop(columns="y"), frame.y


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "parents"), [(2, {}), (3, {"b": ["y", "a"]})])
def test_the_default_models_fit_and_interval_are_the_classifiers(classes, parents):
    states = {"a": list("pqr"), "y": range(classes), "b": list("pq"), "c": list("pqr")}
    network = random_tables(Structure(states, {"a": ["y"], "b": ["y", "a"], "c": ["y", "b"]}), 2)
    graph = Structure(states, {name: ["y"] for name in "abc"} | parents)
    data = np.asarray(jaxbn.sample(KEY, network, 1000))
    cases = data[:24].copy()
    cases[16:, 0] = -1
    model = BNClassifier(graph, draws=2000).fit(*as_frames(graph, data))
    X, _ = as_frames(graph, cases)

    # This is how a study runs it: prepared on other rows, traced, and padded. Where the graph has an edge between
    # features, the classifier's search chooses among its terms, so the study is given that choice.
    estimator = jaxbn.study_estimator("default", terms=jaxbn.choose_terms(graph, "y", data) if parents else None)
    estimator = estimator.prepared(lambda: Population.build(network, "y", None, graph, None).pilot())

    @jax.jit
    def in_study(rows, n):
        training = jaxbn.Training(jaxbn.count(graph, rows), rows, n, complete=True, draws=2000)
        ends = jaxbn.interval_method("laplace", terms=estimator.terms)(KEY, training, "y", cases, 0.95)
        return jax.nn.softmax(estimator.scores(KEY, Task.of(training, "y"), cases)), ends.probabilities()

    proba, ends = in_study(np.pad(data, ((0, 200), (0, 0)), constant_values=-1), 1000)
    expected = np.array(model.predict_interval(X))
    np.testing.assert_allclose(proba, model.predict_proba(X), atol=0.01)
    # The remainder rests on random waves, which the classifier deals to the states in another order.
    widths = np.diff(logit(ends), axis=0) / np.diff(logit(expected), axis=0)
    assert widths.min() > 0.7 and widths.max() < 1.4
    # With every term that the graph holds, the ends may move by about half a standard error.
    without = jaxbn.interval_method("laplace", remainder=False)
    ends = jaxbn.interval(KEY, graph, "y", data, cases[:16], method=without, draws=2000)
    np.testing.assert_allclose(ends, model.predict_interval(X[:16], method=without), atol=0.03 if parents else 0.015)


@pytest.mark.long
def test_a_traced_fit_has_the_classifiers_weights_and_errors():
    data = np.asarray(jaxbn.sample(KEY, SOURCE, 600))
    fitted = fitted_to(NAIVE, "y", data, None, Options({}, {}, grow=0, hidden=False))
    terms = fitted.chosen.terms
    task = Task(fitted.table.structure, "y", fitted.table.data, fitted.table.weights, complete=True, prior=0.5)

    @jax.jit
    def traced(rows, weights):
        found = StudyFit.to(terms, task, rows, weights, with_network=False)
        return found.weights, found.errors(KEY, terms, 50)

    weights, (errors, remainder) = traced(task.data, task.weights)
    fit = fitted.fit
    estimates = fit.estimates(terms)
    np.testing.assert_allclose(weights, fit.weights, atol=0.01)
    # The classifier starts where its search ended, so its prior's scales stop at a slightly different place.
    used = len(fitted.chosen.last.columns)
    expected = fit.errors(KEY, terms, estimates, 50).errors
    np.testing.assert_allclose(errors[:used].std(-1), expected[:used].std(-1), rtol=0.05)
    by_state = remainder_of(terms, estimates, None).by_state
    np.testing.assert_allclose(np.concatenate(remainder.by_state), np.concatenate(by_state), rtol=0.05, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("graph", [NAIVE, Structure(STATES, {"y": ["a"], "b": ["y"]})], ids=["default", "counted"])
def test_the_tuned_fit_and_its_refits_are_the_classifiers(graph):
    data = np.asarray(jaxbn.sample(KEY, SOURCE, 600))
    model = BNClassifier(graph, objective=jaxbn.Blend(0.1)).fit(*as_frames(graph, data))
    X, _ = as_frames(graph, CASES)
    estimator = jaxbn.study_estimator(jaxbn.Blend(0.1))
    task = Task(graph, "y", data, np.ones(600), complete=True, prior=0.5)
    np.testing.assert_allclose(jax.nn.softmax(estimator.scores(KEY, task, CASES)), model.predict_proba(X), atol=0.005)
    ends = jaxbn.interval(KEY, graph, "y", data, CASES, method=jaxbn.interval_method("refits", estimator=estimator))
    # Fifty refits give each width a Monte Carlo error of 10%.
    widths = np.diff(ends, axis=0) / np.diff(model.predict_interval(X), axis=0)
    assert 0.75 < widths.mean() < 1.3


@pytest.mark.slow
def test_refits_have_the_spread_of_a_fit_that_lies_between_its_start_and_the_optimum():
    """On the source's graph both are the counted tables, whose interval the refits should then match."""
    estimator = jaxbn.study_estimator("mccl", start="counted", penalty=30)
    study = jaxbn.coverage_study(KEY, SOURCE, "y", CASES, 500, ["refits", "delta"], 100, estimator=estimator)
    refits, delta = (second_class(study, method) for method in ("refits", "delta"))
    np.testing.assert_allclose(refits.width, delta.width, rtol=0.08)
    assert 0.91 < refits.coverage.mean() < 0.985


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_reweighted_draws_have_laplaces_covariance_and_follow_the_weights(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3)).astype(np.float32)
    weights = rng.normal(size=(3, 1 if classes == 2 else classes)).astype(np.float32) / 2
    probs = np.asarray(jax.nn.softmax(regression.all_classes(x @ weights)), float)
    counts = np.float32([2 * rng.multinomial(1, p / p.sum()) for p in probs])
    rows = regression.RegressionRows(Matrix.held(jnp.asarray(x), Sweep()), jnp.asarray(counts), jnp.ones((200, 1)))
    variance = jnp.ones((3, 1))
    normal = rows, weights, variance, regression.inverse_roots(rows, weights, variance, jnp.ones(200))
    cases = rng.gamma(2, size=(200, 4000)).astype(np.float32)
    drawn = np.asarray(regression.reweighted_draws(KEY, *normal, cases)[0]).reshape(-1, 4000)
    plain = np.asarray(regression.normal_draws(KEY, 1, *normal, draws=4000)[0]).reshape(-1, 4000)
    np.testing.assert_allclose(np.cov(drawn), np.cov(plain), atol=0.12 * plain.var(1).max())
    slope = (x[:, 0] * (counts[:, -1] / 2 - probs[:, -1])) @ (cases - 2)
    assert np.corrcoef(slope, drawn[weights.shape[1] - 1])[0, 1] > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("structure", "estimator"), [("naive", "default"), ("tan", "counted"), ("tan", "margin")])
def test_a_learning_curve_falls_to_its_limit(structure, estimator):
    curve = jaxbn.learning_curve(KEY, SOURCE, "y", [10, 2000], structure=structure, estimator=estimator, replicates=20)
    assert curve.limit_error[0] == pytest.approx(JOINT.min(0).sum(), abs=1e-6)
    assert curve.error[0] > curve.error[1] == pytest.approx(curve.limit_error[0], abs=0.005)


@pytest.mark.slow
def test_the_command_takes_a_graph_an_estimator_and_a_truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxbn.write_network(SOURCE, "source.bif")
    jaxbn.write_network(random_tables(NAIVE, 0), "naive.bif")
    jaxbn.decode(NAIVE, TABLE).to_csv("table.csv", index=False)

    def compare(line):
        result = CliRunner().invoke(app, f"compare {line} -t y -n 500 --replicates 50".split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    found = json.loads(compare("source.bif --structure naive.bif --estimator default --truth limit --json"))
    assert (found["truth"], found["means"][0]["method"], found["means"][0]["estimator"]) == (
        "limit",
        "laplace",
        "default",
    )
    assert "against the real probability" in compare("source.bif --structure tan --methods delta")
    assert "against the estimator's limit" in compare("table.csv --structure tan --relearn --methods delta -o out.csv")
    assert set(pd.read_csv("out.csv").structure) == {"tan"}


ON_A_MESH = """
import jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
import jaxbn, numpy as np
network = jaxbn.example_network("fig1")
designs = [{"structure": "tan", "methods": "delta"}, {"structure": "naive", "methods": "laplace"}]
for options in [*designs, {"methods": "svi", "per_replicate": True}]:
    one, two = (
        jaxbn.coverage_study(jax.random.key(0), network, "Payment", 3, 100, replicates=60, mesh=mesh, **options)
        for mesh in (None, jax.make_mesh((2,), ("all",)))
    )
    np.testing.assert_allclose(one[["coverage", "width"]], two[["coverage", "width"]], atol=1e-5)
"""


@pytest.mark.slow
def test_a_mesh_changes_nothing():
    subprocess.run([sys.executable, "-c", ON_A_MESH], check=True, timeout=300)
