"""The sandwich interval, against the closed form for a logistic regression."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import jaxbn
from jaxbn import JaxbnError, Network, Structure

KEY = jax.random.key(0)


def closed_form(design, labels, at):
    """The log-odds at some rows of a design, and their sandwich standard errors."""
    weights = LogisticRegression(C=1e10, tol=1e-12, fit_intercept=False).fit(design, labels).coef_[0]
    p = expit(design @ weights)
    bread = np.linalg.inv(design.T @ (design * (p * (1 - p))[:, None]))
    covariance = bread @ (design.T @ (design * (labels - p)[:, None] ** 2)) @ bread
    return at @ weights, np.sqrt(((at @ covariance) * at).sum(1))


@pytest.mark.long
@pytest.mark.parametrize(("features", "tolerance"), [(3, 0.01), pytest.param(7, 0.3, marks=pytest.mark.slow)])
def test_tuned_naive_bayes_has_the_errors_of_logistic_regression_under_a_wrong_graph(features, tolerance):
    """Seven features have too many rows for a derivative each, so the widths have a Monte Carlo error of 9%."""
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(2000, features))
    labels = (rng.random(2000) < expit(3 * x[:, 0] * x[:, 1] - x[:, 2] - 0.5)).astype(int)
    data = np.column_stack([labels, x])
    graph = jaxbn.naive_bayes({f"v{k}": range(2) for k in range(1 + features)}, "v0")
    method = jaxbn.interval_method("sandwich", penalty=0.02)
    lower, upper = (logit(end[:, 1]) for end in jaxbn.interval(KEY, graph, "v0", data, data[:8], method=method))
    design = np.column_stack([np.ones(2000), x])
    centre, error = closed_form(design, labels, design[:8])
    np.testing.assert_allclose((lower + upper) / 2, centre, atol=0.005)
    np.testing.assert_allclose((upper - lower) / 2, stats.norm.ppf(0.975) * error, rtol=tolerance)


DOSES = Structure({"dose": range(5), "y": range(2)}, {"y": ["dose"]})
CURVED = Network.from_tables(DOSES, {"dose": [0.2] * 5, "y": [[1 - p, p] for p in (0.1, 0.1, 0.2, 0.8, 0.7)]})


def linear(params):
    log_odds = params[0] + params[1] * jnp.arange(5.0)
    return Network.from_tables(DOSES, {"dose": [0.2] * 5, "y": jax.nn.sigmoid(jnp.outer(log_odds, np.array([-1, 1])))})


def slope(network):
    return jnp.diff(jax.scipy.special.logit(network.table("y")[:2, 1]))[0]


LINEAR = jaxbn.interval_method("sandwich", params=jnp.zeros(2), build=linear, penalty=0.0)


@pytest.mark.slow
def test_a_function_of_ones_own_parameters_has_the_closed_form():
    data = np.asarray(jaxbn.sample(KEY, CURVED, 500))
    result = jaxbn.function_interval(KEY, DOSES, data, slope, method=LINEAR, target="y")
    [centre], [error] = closed_form(np.column_stack([np.ones(500), data[:, 0]]), data[:, 1], np.array([[0, 1]]))
    np.testing.assert_allclose([result.lower, result.upper], stats.norm.interval(0.95, centre, error), atol=1e-3)
    assert result.p_value(0.9) == pytest.approx(2 * stats.norm.sf(abs(centre - 0.9) / error), rel=0.02)


@pytest.mark.slow
def test_in_a_study_it_covers_the_limit_of_its_own_parametrisation():
    study = jaxbn.coverage_study(KEY, CURVED, "y", 5, 2000, {"linear": LINEAR}, 400, truth="limit")
    assert study.coverage.between(0.92, 0.975).all() and (study.undefined == 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "weighted_error"}, "smooth objective"),
        ({"build": linear}, "together"),
        (
            {
                "params": jnp.zeros(2),
                "build": lambda params: Network(Structure(DOSES.states, {}), linear(params).probs[:7]),
            },
            "graph",
        ),
    ],
)
def test_what_has_no_sandwich_is_refused(options, message):
    data = np.asarray(jaxbn.sample(KEY, CURVED, 50))
    with pytest.raises(JaxbnError, match=message):
        jaxbn.interval(KEY, DOSES, "y", data, data[:1], method=jaxbn.interval_method("sandwich", **options))


def test_a_classifier_refuses_it():
    rows = np.asarray(jaxbn.sample(KEY, CURVED, 50))
    model = jaxbn.BNClassifier(objective="likelihood").fit(rows[:, :1], rows[:, 1])
    with pytest.raises(JaxbnError, match="other tables than a classifier's"):
        model.predict_interval(rows[:1, :1], method="sandwich")
