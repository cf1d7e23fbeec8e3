"""The parts of MCCL in log-linear form, each against an independent answer."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import BayesianRidge, LogisticRegression

import jaxbn
from jaxbn import JaxbnError, Network, Structure
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import features, regression, sample, shrinkage
from jaxbn.methods.loglinear.basis import Basis
from jaxbn.methods.loglinear.cliques import Clique, cliques_of, log_total
from jaxbn.methods.loglinear.columns import RegressionColumns
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.graph import Graph
from jaxbn.methods.loglinear.hidden import places_of_cells, with_hidden
from jaxbn.methods.loglinear.matrix import Matrix
from jaxbn.methods.loglinear.mixture import Mixture, NumberedStates
from jaxbn.methods.loglinear.settings import current
from jaxbn.methods.loglinear.shapes import free_classes
from tests.support.oracles import joint, posterior, random_rows, random_tables


def solved(classes, rows=400, columns=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)).astype(np.float32)
    y = (X @ rng.normal(size=(columns, classes)) + rng.gumbel(size=(rows, classes))).argmax(1)
    data = regression.RegressionRows(Matrix.held(jnp.asarray(X), Sweep()), jnp.eye(classes)[y], jnp.ones((rows, 1)))
    weights, variance = jnp.zeros((columns, free_classes(classes))), jnp.full((columns, 1), 0.5)

    @jax.jit
    def step(weights):
        roots = regression.inverse_roots(data, weights, variance, regression.leverages(data, variance))
        return regression.newton_step(data, weights, variance, roots)[0], roots

    for _ in range(15):
        weights, roots = step(weights)
    return X, y, (data, weights, variance, roots)


@pytest.mark.parametrize(("classes", "rows"), [(2, 400), (3, 400), (2, 8000)])
def test_weights_and_their_errors_equal_logistic_regressions(classes, rows):
    X, y, fit = solved(classes, rows)
    peer = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-9).fit(X.astype(float), y)
    np.testing.assert_allclose(fit[1], peer.coef_.T, atol=5e-3)

    free = fit[1].shape[1]
    p = peer.predict_proba(X)[:, -free:]
    curvature = np.einsum("na,nb,njk->ajbk", X, X, p[:, :, None] * (np.eye(free) - p[:, None])).reshape(6 * free, -1)
    centre = np.kron(np.eye(6), np.eye(free) - (free > 1) / free)
    exact = centre @ np.linalg.inv(curvature + 2 * np.eye(6 * free)) @ centre
    roots = regression.inverse_root(jnp.float32(curvature), fit[2])[None] if free == 1 else fit[3]
    draws, converged = regression.normal_draws(jax.random.key(0), 0, *fit[:3], roots, 2000)
    assert converged
    np.testing.assert_allclose(np.cov(draws.reshape(6 * free, -1)), exact, atol=0.12 * exact.max())


def test_the_prior_scale_maximises_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 200))
    y = X @ rng.normal(scale=0.3, size=200) + rng.normal(size=300)
    peer = BayesianRidge(alpha_1=1e9, alpha_2=1e9, fit_intercept=False).fit(X, y)  # with the noise fixed at 1
    one_scale = np.eye(len(current.effect_sds), 1, dtype=np.float32).repeat(200, 1)
    prior = shrinkage.Prior(np.zeros(200, np.float32), 0 * one_scale.astype(int), 2 * one_scale, None)
    effects, update = 0 * one_scale, jax.jit(shrinkage.update)
    for _ in range(20):
        precision = X.T @ X + np.eye(200) / float(prior.variances(effects)[0, 0])
        weights, white = np.linalg.solve(precision, X.T @ y), np.linalg.inv(np.linalg.cholesky(precision))
        effects = update(prior, effects, weights[:, None], white[None])
    assert float(prior.variances(effects)[0, 0]) == pytest.approx(1 / peer.lambda_, rel=0.03)


@settings(max_examples=2)
@given(st.integers(0, 10_000))
def test_any_scores_on_a_grown_graph_convert_to_tables(seed):
    """The sums used in fitting, and the final tables, both equal brute force, whatever the parameters."""
    rng = np.random.default_rng(seed)
    states = {name: range(rng.integers(1, 4)) for name in "abcdef"} | {"y": range(3)}
    graph = Graph(jaxbn.naive_bayes(states, "y"), "y", 3)
    for _ in range(3):
        term = frozenset(rng.choice(list("abcde"), rng.integers(2, 4), replace=False).tolist())
        assert not graph.add(term, 10_000) or graph.holds(term)
    structure = graph.structure
    assert decomposable(structure, "y") and max(map(len, structure.parents.values())) <= 4

    def noise(*shape):
        return rng.normal(size=shape).astype(np.float32)

    data = random_rows(structure, 40, 0, seed)
    basis = Basis.build(structure, "y", data, np.ones(40), {}, {})
    numbered = NumberedStates.build(structure, "y", basis)
    singles = [np.flatnonzero(basis.variable == variable)[:1] for variable in range(6)]
    terms = [np.concatenate([singles[structure.index(v)] for v in term]) for term in graph.terms if term]
    products = np.array([np.pad(np.sort(term), (current.most_factors - len(term), 0)) for term in terms])
    columns, weights = RegressionColumns.build(basis, numbered, products, 128), noise(128, 3)
    cliques, entries = cliques_of(structure, "y", numbered, columns)
    start = Mixture(np.float32([0.3, 0.7]), np.exp(noise(len(numbered.variable), 2)))
    scores = jax.jit(entries.scores)(columns, weights)
    fitted = features.Joint(numbered, entries, scores, start, noise(len(numbered.first), 3, 2), noise(len(scores)))
    free = jax.tree.map(lambda part: noise(*part.shape), fitted.zeros())
    nothing_known = np.full((len(numbered.first), 1), -1)
    shares = softmax(jax.jit(features.Joint.log_probs, static_argnums=1)(fitted, cliques, free, nothing_known)[:, 0])
    probs = features.probabilities(fitted, free, columns, weights, shares)  # With its own shares, it needs no tilt.
    places = places_of_cells(structure, "y", 2, entries.layout)
    network = Network(with_hidden(structure, "y", 2), np.asarray(probs)[places])
    assert joint(network).sum() == pytest.approx(1, abs=1e-5)

    values = basis.values[products[..., None], data.T[basis.variable[products]]].prod(1)
    expected = softmax(values.T @ weights[: len(products)], 1)
    np.testing.assert_allclose(
        posterior(network, "y", np.pad(data, ((0, 0), (0, 1)), constant_values=-1)), expected, atol=1e-4
    )
    hidden = np.pad(
        np.where(rng.random((40, 6)) < 0.5, -1, data[:, :6]), ((1, 0), (0, len(numbered.first) - 6)), constant_values=-1
    )
    logs = jax.jit(features.Joint.log_probs, static_argnums=1)(fitted, cliques, free, hidden.T)
    np.testing.assert_allclose(softmax(logs.T, 1), posterior(network, "y", hidden[:, :8]), atol=1e-4)


def test_graphs_of_one_shape_share_their_cliques():
    def cliques(sizes, parents):
        states = {name: range(size) for name, size in sizes.items()} | {"y": range(2)}
        structure = Structure(states, {name: ["y", *parents.get(name, "")] for name in sizes})
        basis = Basis.build(structure, "y", random_rows(structure, 9), np.ones(9), {}, {})
        numbered = NumberedStates.build(structure, "y", basis)
        return cliques_of(
            structure, "y", numbered, RegressionColumns.build(basis, numbered, np.zeros((1, 2), int), 128)
        )[0]

    chain = cliques({"a": 2, "b": 3, "c": 4, "lone": 5}, {"b": "a", "c": "b"})
    assert len(chain) == 2 and chain == cliques({"lone": 9, "c": 4, "a": 2, "b": 3}, {"a": "b", "b": "c"})


@pytest.mark.slow
def test_the_features_stay_distributed_like_the_data():
    structure = Structure({name: range(3) for name in "abcy"}, {"a": ["y"], "b": ["y", "a"], "c": ["y", "b"]})
    truth = random_tables(structure, 1)
    data = np.asarray(jaxbn.sample(jax.random.key(0), truth, 20_000))
    fitted = jaxbn.fit_mccl(structure, "y", data)
    assert np.abs(joint(fitted) - joint(truth)).sum() < 0.05
    np.testing.assert_allclose(fitted.table("y"), np.bincount(data[:, 3]) / 20_000, atol=1e-4)


@pytest.mark.slow
def test_the_graph_grows_only_where_the_data_asks():
    naive = jaxbn.naive_bayes({name: range(2) for name in "abcdefy"}, "y")
    data = random_rows(naive, 1000)
    noise = jaxbn.fit_mccl(naive, "y", data, grow=3)
    assert np.abs(posterior(noise, "y", data) - 0.5).mean() < 0.03
    data[:, 6] = (data[:, 0] ^ data[:, 3]) & data[:, 5] ^ (np.arange(1000) % 10 == 0)
    grown = jaxbn.fit_mccl(naive, "y", data, grow=3)
    assert any(set("adf") <= set(grown.structure.family(name)) for name in "adf")
    assert (posterior(grown, "y", data).argmax(1) == data[:, 6]).mean() == 0.9
    assert jaxbn.fit_mccl(naive, "y", data).structure == naive


def test_an_ordered_feature_is_kept_smooth():
    naive = jaxbn.naive_bayes({"x": range(20), "y": range(2)}, "y")
    data, truth = random_rows(naive, 250), 1 / (1 + np.exp(2 - np.arange(20) / 5))
    data[:, 1] = np.random.default_rng(1).random(250) < truth[data[:, 0]]
    grid = np.stack([np.arange(20), np.zeros(20, int)], 1)
    smooth, rough = (jaxbn.fit_mccl(naive, "y", data, positions=p) for p in ({"x": np.arange(20)}, None))
    errors = [np.abs(posterior(network, "y", grid)[:, 1] - truth).mean() for network in (smooth, rough)]
    assert errors[0] < 0.7 * errors[1]
    with pytest.raises(JaxbnError, match="rising number"):
        jaxbn.fit_mccl(naive, "y", data, positions={"x": [1, 2]})
    with pytest.raises(JaxbnError, match="use tune"):
        jaxbn.fit_mccl(naive, "x", data)


def test_kdb_follows_sahami():
    structure = Structure({name: range(2) for name in "dcbay"}, {"a": ["y"], "b": ["y"], "c": ["a", "b"]})
    tables = {"y": [0.5, 0.5], "a": [[0.9, 0.1], [0.1, 0.9]], "b": [[0.8, 0.2], [0.2, 0.8]], "d": [0.5, 0.5]}
    network = Network.from_tables(structure, tables | {"c": [[[0.9, 0.1], [0.4, 0.6]], [[0.4, 0.6], [0.3, 0.7]]]})
    data = jaxbn.sample(jax.random.key(0), network, 5000)
    found = jaxbn.kdb(structure.states, "y", data).parents
    assert (found["a"], found["b"], set(found["c"]), len(found["d"])) == (("y",), ("y", "a"), {"y", "a", "b"}, 3)
    assert jaxbn.kdb(structure.states, "y", data, 0) == jaxbn.naive_bayes(structure.states, "y")


@pytest.mark.slow
def test_each_value_alone_gets_its_rate_though_no_tree_holds_the_features():
    rng = np.random.default_rng(0)
    features = rng.integers(2, size=(20_000, 1)) ^ (rng.random((20_000, 4)) < 0.2)
    y = rng.random(20_000) < 1 / (1 + np.exp(2 - features.sum(1)))
    chain = Structure(
        {name: range(2) for name in "abcdy"}, {"a": ["y"], "b": ["y", "a"], "c": ["y", "b"], "d": ["y", "c"]}
    )
    network = jaxbn.fit_mccl(chain, "y", np.column_stack([features, y]))
    found = posterior(network, "y", 2 * np.eye(4, 5, dtype=int) - 1)[:, 1]
    np.testing.assert_allclose(found, y @ features / features.sum(0), atol=0.015)  # the tree alone is .04 off


@pytest.mark.slow
def test_the_fit_works_under_jit_and_vmap_with_folds_as_weights():
    naive = jaxbn.naive_bayes({name: range(2) for name in "abcy"}, "y")
    truth = random_tables(naive, 3)
    data = np.array(jaxbn.sample(jax.random.key(0), truth, 2000))
    terms = jaxbn.choose_terms(naive, "y", data, hidden=True)
    halves = np.arange(2000) % 2 == np.arange(2)[:, None]
    fits = jax.jit(jax.vmap(jaxbn.fit_terms, (None, None, 0)))(terms, data, halves)
    assert fits.converged.all() and fits.network.probs.shape == (2, terms.structure.cells)
    cases = np.pad(data[:50], ((0, 0), (0, 1)), constant_values=-1)
    for half, probs in zip(halves, fits.network.probs, strict=True):
        peer = LogisticRegression(C=100).fit(data[half, :3], data[half, 3]).predict_proba(data[:50, :3])
        np.testing.assert_allclose(posterior(Network(terms.structure, probs), "y", cases), peer, atol=0.02)


def test_a_fit_that_has_not_converged_says_so(monkeypatch, loans):
    fit_weights = sample.fit_weights

    def unconverged(*given):
        fit = fit_weights(*given)
        return fit._replace(mode=fit.mode._replace(converged=jnp.array(False)))

    monkeypatch.setattr(sample, "fit_weights", unconverged)
    with pytest.warns(jaxbn.Notice, match="had not converged"):
        jaxbn.BNClassifier(draws=0).fit(*loans)


def test_weights_that_are_not_finite_do_not_count_as_converged(loans):
    model = jaxbn.BNClassifier("naive", prior=1, draws=0).fit(*loans)
    data = model.encode(*loans)
    terms = jaxbn.choose_terms(model.network_.structure, "outcome", data)
    assert jaxbn.fit_terms(terms, data).converged
    assert not jaxbn.fit_terms(terms, data, np.full(400, 1e38)).converged


def test_cliques_of_seven_features_are_summed_out():
    """Their products have nine axes, and at eight XLA can abort the process."""
    shape, size = (3,) * 7, 3**7
    members = [tuple(range(0, 21, 3)), (*range(3, 21, 3), 21), (*range(6, 24, 3), 24)]
    cliques = tuple(Clique(k * size, some, shape, some[-1:] if k else some) for k, some in enumerate(members))
    rng = np.random.default_rng(0)
    potentials = rng.random((32, 3 * size), np.float32)
    allowed = rng.uniform(0.1, 1, (64, 27)).astype(np.float32)
    first_total = jax.value_and_grad(lambda potentials, allowed: log_total(cliques, potentials, allowed)[0, 0])
    program = jax.jit(first_total).lower(potentials, allowed)
    products = [line for line in program.as_text().splitlines() if "dot_general" in line]
    assert max(shape.count("x") for shape in re.findall(r"tensor<(.*?)>", " ".join(products))) < 8
    total, slopes = program.compile()(potentials, allowed)
    tables = potentials[0].reshape(3, *shape)
    expected = np.einsum("abcdefg,bcdefgh,cdefghi,a,b,c,d,e,f,g,h,i->", *tables, *allowed[0].reshape(9, 3))
    np.testing.assert_allclose(total, np.log(expected), rtol=1e-5)
    assert (slopes * potentials).sum() == pytest.approx(3, rel=1e-4)  # Each term has one entry of each clique.
