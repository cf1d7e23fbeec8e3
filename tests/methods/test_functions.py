"""Intervals and tests for any function of a network, and coverage case by case."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbn
from jaxbn import JaxbnError, Network, Structure, function_interval
from tests.methods.test_paper_2005 import FIG1, FIRST

KEY = jax.random.key(0)
ARMS = Structure({"arm": ["drug", "placebo"], "event": ["yes", "no"]}, {"event": ["arm"]})
TRIAL = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [60, 240, 90, 210], 0)
COIN = Structure({"toss": ["heads", "tails"]}, {})


def log_odds_ratio(network):
    logs = jnp.log(network.table("event"))
    return logs[0, 0] - logs[0, 1] - logs[1, 0] + logs[1, 1]


def risks(network):
    return network.table("event")[:, 0]


def arms(events):
    shares = [[share, 1 - share] for share in events]
    return Network.from_tables(ARMS, {"arm": [0.5, 0.5], "event": shares})


def check_against_woolf(method, draws, tolerance, **options):
    estimate = np.log(60 * 210 / (240 * 90))
    error = np.sqrt(sum(1 / count for count in (60, 240, 90, 210)))
    found = function_interval(KEY, ARMS, TRIAL, log_odds_ratio, method=method, draws=draws, **options)
    expected = estimate + np.array([0, -1.96, 1.96]) * error
    np.testing.assert_allclose([found.estimate, found.lower, found.upper], expected, atol=tolerance)
    assert float(found.p_value(found.lower)) == pytest.approx(0.05, rel=0.01) and found.undefined == 0


@pytest.mark.long
@pytest.mark.parametrize("method", ["weighted_rows", "parametric_bootstrap", "jeffreys", "delta"])
def test_an_odds_ratio_has_woolfs_interval(method):
    # The default also holds the interval of a prior that pulls the arms together.
    check_against_woolf(method, 8000, 0.07 if method == "weighted_rows" else 0.025)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "svi", "conditional"])
def test_the_same_by_numpyro(method):
    check_against_woolf(method, 400, 0.1, target="event")


@pytest.mark.parametrize("method", ["laplace", pytest.param("refits", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_same_for_tuned_tables(method):
    naive = jaxbn.naive_bayes(ARMS.states, "event")
    cases = np.array([[0, -1], [1, -1]])

    def of_predictions(network):
        logs = jaxbn.predict_log_proba(network, "event", cases)
        return logs[0, 0] - logs[0, 1] - logs[1, 0] + logs[1, 1]

    found = function_interval(KEY, naive, TRIAL, of_predictions, method=method, target="event")
    np.testing.assert_allclose([found.lower, found.upper], [-0.915, -0.163], atol=0.12)
    with pytest.raises(JaxbnError, match="name it as target="):
        function_interval(KEY, naive, TRIAL, of_predictions, method=method)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["weighted_rows", "parametric_bootstrap", "dirichlet_hdi", "delta", "delta_beta"])
def test_a_probability_has_the_interval_that_interval_gives_it(method):
    data = jaxbn.sample(KEY, FIG1, 800)
    case = jaxbn.encode(FIG1.structure, FIRST)
    expected = jaxbn.interval(KEY, FIG1.structure, "Payment", data, case, method=method)

    def probabilities(network):
        return jaxbn.predict_proba(network, "Payment", case)

    found = function_interval(KEY, FIG1.structure, data, probabilities, method=method, target="Payment")
    np.testing.assert_allclose([found.lower, found.upper], expected, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["jeffreys", "delta"])
def test_under_jit_and_vmap(method):
    sets = jnp.stack([TRIAL, TRIAL[:, ::-1]])

    def one(rows):
        return function_interval(KEY, ARMS, rows, risks, method=method, simultaneous=True, draws=400)

    batch = jax.jit(jax.vmap(one))(sets)
    alone = one(np.asarray(sets[1]))
    np.testing.assert_allclose(batch.upper[1], alone.upper, rtol=1e-4)
    np.testing.assert_allclose(batch.p_value(0.45)[1], alone.p_value(0.45), rtol=1e-2)
    np.testing.assert_allclose(batch.p_value(batch.lower), 0.05, rtol=1e-2)


def test_a_result_keeps_the_functions_shape():
    def several(network):
        return {"table": network.table("event"), "is_better": risks(network)[0] < risks(network)[1]}

    found = function_interval(KEY, ARMS, TRIAL, several, method="jeffreys")
    assert found.lower["table"].shape == (2, 2) and found.estimate["is_better"] == 1
    assert found.p_value({"table": found.estimate["table"], "is_better": 1})["table"].min() > 0.8
    with pytest.raises(JaxbnError, match="one number"):
        found.p_value({"table": np.zeros(3), "is_better": 1})


def test_simultaneous_intervals_of_independent_rows_are_sidaks():
    alone = function_interval(KEY, ARMS, TRIAL, risks, method="delta", level=0.95**0.5)
    together = function_interval(KEY, ARMS, TRIAL, risks, method="delta", simultaneous=True)
    np.testing.assert_allclose(together.upper - together.lower, alone.upper - alone.lower, rtol=0.03)


@pytest.mark.parametrize("method", ["unsmoothed_bootstrap", "delta"])
def test_a_function_that_is_not_finite_says_so(method):
    def root(network):
        return jnp.sqrt(risks(network)[0] - (0.19 if "bootstrap" in method else 0.3))

    with pytest.warns(jaxbn.Notice, match="not finite on up to"):
        found = function_interval(KEY, ARMS, TRIAL, root, method=method)
    if method == "delta":
        assert found.undefined == 1 and np.isnan(found.lower)
    else:
        assert float(found.undefined) == pytest.approx(stats.norm.cdf(-0.01 / 0.0231), abs=0.07) and found.lower >= 0


@pytest.mark.parametrize(("method", "unit"), [("delta", 1e-25), ("jeffreys", 1e17)])
def test_an_interval_follows_the_functions_unit(method, unit):
    plain, scaled = (
        function_interval(KEY, ARMS, TRIAL, lambda net, k=k: k * risks(net), method=method) for k in (1, unit)
    )
    np.testing.assert_allclose([scaled.lower / unit, scaled.upper / unit], [plain.lower, plain.upper], rtol=1e-4)


def test_a_ratio_to_a_count_of_zero_has_no_upper_end():
    rows = np.delete(TRIAL, np.s_[300:390], 0)
    with pytest.warns(jaxbn.Notice, match="a cell that no row reached"):
        found = function_interval(KEY, ARMS, rows, lambda network: risks(network)[0] / risks(network)[1])
    assert found.upper == np.inf and 1 < found.lower < found.estimate


@pytest.mark.parametrize(
    ("function", "method", "words"),
    [
        (lambda network: float(risks(network)[0]), "jeffreys", "write it with jax.numpy"),
        (lambda network: "high", "delta", "must return a number"),
        (lambda network: None, "delta", "must return a number"),
        (log_odds_ratio, "delta_beta", "is for probabilities"),
        (risks, lambda *_: None, "attribute networks"),
        (3, "delta", "a function of a Network"),
    ],
)
def test_bad_functions(function, method, words):
    with pytest.raises(JaxbnError, match=words):
        function_interval(KEY, ARMS, TRIAL, function, method=method)


def test_a_method_of_your_own_draws_networks():
    def own(*_):
        raise AssertionError("Only its networks are needed.")

    own.networks = lambda key, training: jaxbn.bayes.posterior(ARMS, training.counts).sample(key, training.draws)
    found, expected = (function_interval(KEY, ARMS, TRIAL, risks, method=method) for method in (own, "jeffreys"))
    np.testing.assert_allclose(found.lower, expected.lower, rtol=1e-5)


def test_a_study_of_a_function(tmp_path):
    options = {"n": 400, "methods": ["jeffreys", "delta"], "replicates": 300, "estimand": log_odds_ratio}
    study = jaxbn.coverage_study(KEY, arms([0.2, 0.3]), **options)
    assert study.true_value.tolist() == pytest.approx([np.log(0.2 * 0.7 / (0.8 * 0.3))] * 2, rel=1e-5)
    assert study.coverage.between(0.92, 0.98).all()
    woolf = 2 * 1.96 * np.sqrt(sum(1 / (200 * p) for p in (0.2, 0.8, 0.3, 0.7)))
    np.testing.assert_allclose(study.width, woolf, rtol=0.04)
    with pytest.warns(jaxbn.Notice, match="a version for 'estimand'"):
        jaxbn.coverage_study(KEY, arms([0.2, 0.3]), checkpoint=tmp_path / "study.json", **options)
    with pytest.raises(JaxbnError, match="Name the class variable"):
        jaxbn.coverage_study(KEY, arms([0.2, 0.3]))


@pytest.mark.slow
def test_a_function_is_judged_against_the_limit_of_a_wrong_graph():
    case = jaxbn.encode(FIG1.structure, FIRST)
    options = {"n": 300, "methods": "delta", "replicates": 20, "structure": "naive", "truth": "limit"}
    expected = jaxbn.coverage_study(KEY, FIG1, "Payment", FIRST, **options)
    study = jaxbn.coverage_study(
        KEY, FIG1, "Payment", estimand=lambda network: jaxbn.predict_proba(network, "Payment", case), **options
    )
    np.testing.assert_allclose(study[["true_value", "width"]], expected[["probability", "width"]], rtol=1e-4)


@pytest.mark.parametrize("heads", [0, 1, 7, 20])
def test_one_table_row_has_the_betas_own_quantiles(heads):
    rows = np.repeat([[0, 0], [0, 1], [1, 1]], [heads, 20 - heads, 5], 0)
    lower, upper = jaxbn.interval(KEY, ARMS, "event", rows, np.array([[0, -1]]), method="jeffreys")
    np.testing.assert_allclose([lower[0, 0], upper[0, 0]], stats.beta(heads + 0.5, 20.5 - heads).interval(0.95), 1e-4)


def test_a_parent_with_a_known_child_is_not_one_table_row():
    lower, upper = jaxbn.interval(KEY, ARMS, "arm", TRIAL, np.array([[-1, 0], [-1, -1]]), method="jeffreys")
    assert lower[0, 0] < 0.4 < upper[0, 0] < 0.5
    np.testing.assert_allclose([lower[1, 0], upper[1, 0]], stats.beta(300.5, 300.5).interval(0.95), 1e-5)


@pytest.mark.long
def test_the_coverages_of_brown_cai_and_dasgupta():
    """Wald's interval at p = 0.5 covers 95.1% with 17 rows, and only 91.9% with 40."""

    def wald(key, training, target, cases, level):
        p = training.counts.table(target)[None] / training.n
        half_width = 1.96 * jnp.sqrt(p * (1 - p) / training.n)
        return p - half_width, p + half_width

    coin = Network.from_tables(COIN, {"toss": [0.5, 0.5]})
    study = jaxbn.coverage_study(KEY, coin, "toss", {}, [17, 40], [wald, "jeffreys"], 4000, draws=40)
    exact = [0.951, 0.919]
    for n in (17, 40):
        heads = np.arange(n + 1)
        lower, upper = stats.beta(heads + 0.5, n - heads + 0.5).interval(0.95)
        exact.append(stats.binom.pmf(heads, n, 0.5) @ ((lower <= 0.5) & (upper >= 0.5)))
    study = study[study.state == "heads"]
    assert (abs(study.coverage - exact) < 3 * study.coverage_error).all()


GROUPS = Structure({"group": range(30), "event": ["no", "yes"]}, {"event": ["group"]})


@pytest.mark.parametrize("rate", [0.05, 0.25])
@pytest.mark.slow
def test_the_default_interval_covers_an_unusual_group(rate):
    source = Network.from_tables(GROUPS, {"group": [1 / 30] * 30, "event": [[0.5, 0.5]] * 29 + [[1 - rate, rate]]})
    study = jaxbn.coverage_study(KEY, source, "event", {"group": 29}, 600, "weighted_rows", 300)
    assert study.coverage.min() > 0.93


@pytest.mark.slow
def test_the_default_interval_covers_a_case_that_sums_over_many_sparse_rows():
    """Half a case in each of 40 table rows of 5 rows each would make a chance of 2% look like 10%."""
    graph = Structure({"group": range(40), "event": ["no", "yes"]}, {"event": ["group"]})
    source = Network.from_tables(graph, {"group": [1 / 40] * 40, "event": [[0.98, 0.02]] * 40})
    study = jaxbn.coverage_study(KEY, source, "event", {}, 200, ["weighted_rows", "jeffreys"], 1500)
    coverage = study.groupby("method").coverage.min()
    assert coverage["weighted_rows"] > 0.9 and coverage["jeffreys"] < 0.1


@pytest.mark.slow
def test_the_prior_acts_and_jeffreys_interval_is_still_held():
    rows = np.array([[group, int(k < (15 if group < 29 else 1))] for group in range(30) for k in range(30)])
    case = np.array([[29, -1]])
    ends = np.array(
        [jaxbn.interval(KEY, GROUPS, "event", rows, case, prior=prior, draws=8000) for prior in (0, 0.5, 50)]
    )
    lower, upper = ends[..., 0, 1].T
    assert upper[2] >= 51 / 130 - 1e-6
    # Jeffreys' interval runs from 0.0036 to 0.145, and 8,000 draws give its upper end an error of 0.002.
    assert (lower < 0.0045).all() and (upper > 0.139).all()
