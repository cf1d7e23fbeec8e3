import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import gammaln, logsumexp

import jaxbn
from jaxbn import JaxbnError, Network, Structure, bayes
from jaxbn.methods.bayes.approximate import diagnosed
from tests.support.oracles import joint, random_network, random_rows

KEY = jax.random.key(0)
FIG1 = jaxbn.example_network("fig1")
DATA = np.asarray(jaxbn.sample(KEY, FIG1, 200))
PAIR = Structure({"x": ["u", "v"], "y": ["no", "yes"]}, {"y": ["x"]})
NAIVE = jaxbn.naive_bayes({"a": range(2), "b": range(3), "y": range(2)}, "y")
CREDIT = np.array([[0, 1]] * 31 + [[0, 0]] * 242 + [[1, 0]] * 4)


def test_the_priors():
    def of(*prior):
        return bayes.posterior(NAIVE, None, *prior).table("b").concentration

    for prior, value in [(["uniform"], 1), (["jeffreys"], 0.5), (["perks"], 1 / 3), (["bdeu", 12], 2), ([0.1], 0.1)]:
        np.testing.assert_allclose(of(*prior), np.full((2, 3), value))
    expert = bayes.posterior(FIG1.structure, None, FIG1, 100)
    np.testing.assert_allclose(expert.table("Deposit").concentration, [[3, 27], [42, 28]], rtol=1e-5)
    np.testing.assert_allclose(expert.mean().probs, FIG1.probs, rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, 0), "above 0"),
        ((None, [1, 1, 1, -1, 1, 1]), "is -1 in the table of 'y'"),
        ((None, "jefreys"), "did you mean 'jeffreys'"),
        ((None, "bdeu", 0), "sample_size must"),
        ((None, "perks", 3), "goes with"),
        ((None, Network.from_tables(PAIR, {"x": [1, 0], "y": [[0.5, 0.5]] * 2}), 5), "no zeros"),
        ((None, FIG1), "needs a sample_size"),
        ((np.array([[0, -1], [-1, 1]]),), "Row 2 .* no closed form"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(JaxbnError, match=message):
        bayes.posterior(PAIR, *arguments)


def test_one_feature_gives_the_beta_quantiles():
    belief, beta, case = bayes.posterior(PAIR, CREDIT), stats.beta(31.5, 242.5), np.array([[0, -1]])
    exact = beta.interval(0.95)
    np.testing.assert_allclose(np.array(belief.table_interval("y"))[:, 0, 1], exact, rtol=1e-6)
    np.testing.assert_allclose(np.array(belief.interval(KEY, "y", case, draws=20_000))[:, 0, 1], exact, atol=1e-3)
    matched = jaxbn.interval(KEY, PAIR, "y", CREDIT, case, method="delta_beta")
    np.testing.assert_allclose(np.array(matched)[:, 0, 1], exact, rtol=1e-4)

    cases = np.array([[0, -1], [1, -1]])
    lower, upper = np.array(belief.interval(KEY, "y", cases, kind="hdi", draws=20_000))[..., 1]
    starts = np.linspace(0, 0.05, 501)
    best = starts[(beta.ppf(starts + 0.95) - beta.ppf(starts)).argmin()]
    np.testing.assert_allclose([lower[0], upper[0]], beta.ppf([best, best + 0.95]), atol=2e-3)
    np.testing.assert_allclose([lower[1], upper[1]], [0, stats.beta(0.5, 4.5).ppf(0.95)], atol=0.01)


def test_the_marginal_likelihood_is_the_product_of_the_predictives():
    belief, total = bayes.posterior(FIG1.structure, None, "bdeu", 200), 0.0
    for row in DATA[:25]:
        total += np.log(joint(belief.mean())[tuple(row)])
        belief = belief.update(row[None])
    assert float(belief.log_marginal_likelihood()) == pytest.approx(total, rel=1e-5)
    np.testing.assert_array_equal(belief.counts, bayes.posterior(FIG1.structure, DATA[:25]).counts)
    toss = bayes.posterior(Structure({"x": range(2)}, {}), np.zeros((3, 1), int), 1e7)
    assert float(toss.log_marginal_likelihood()) == pytest.approx(3 * np.log(0.5), abs=1e-4)


def test_the_posterior_predictive_is_beta_binomial():
    sets = bayes.posterior(PAIR, CREDIT[-6:], "uniform").predictive(KEY, 5, 4000)
    seen = np.bincount(np.asarray(sets)[..., 0].sum(1), minlength=6)
    assert stats.chisquare(seen, 4000 * stats.betabinom(5, 5, 3).pmf(range(6))).pvalue > 1e-3


def test_a_tiny_prior_with_empty_cells():
    data, rng = np.array([[0, 0, 0], [1, 1, 1]] * 3), np.random.default_rng(0)
    belief = bayes.posterior(NAIVE, data, 1e-3)

    def logs(name):
        shape = np.asarray(belief.table(name).concentration, float)
        size = (200_000, *shape.shape)
        draws = np.log(rng.gamma(shape + 1, size=size)) + np.log(rng.random(size)) / shape
        return draws - logsumexp(draws, -1, keepdims=True)

    scores = logs("y") + logs("a")[..., 0] + logs("b")[..., 2]
    ends = belief.log_odds_interval(KEY, "y", np.array([[0, 2, -1]]), 0.8, draws=20_000)
    expected = np.quantile(scores[:, 1] - scores[:, 0], [0.1, 0.9])
    np.testing.assert_allclose([ends.lower[0, 1], ends.upper[0, 1]], expected, atol=80)
    assert expected[0] < -2000 and (belief.sample(KEY, 100).probs > 0).all()


@pytest.mark.slow
def test_credible_intervals_are_calibrated_under_the_prior():
    structure, case = FIG1.structure, np.array([[0, -1, -1, 0, 1]])

    def one(key):
        for_truth, for_data, for_draws = jax.random.split(key, 3)
        truth = Network(structure, bayes.posterior(structure).sample(for_truth, 1).probs[0])
        draws = bayes.posterior(structure, jaxbn.sample(for_data, truth, 40)).sample(for_draws, 199)
        lower, upper = jaxbn.predict_interval(draws, "Payment", case)
        p = jaxbn.predict_proba(truth, "Payment", case)
        return ((lower <= p) & (p <= upper))[0, 0], (draws.probs[:, 9] < truth.probs[9]).sum()

    covered, ranks = jax.jit(lambda keys: jax.lax.map(one, keys))(jax.random.split(KEY, 6000))
    assert 0.94 < covered.mean() < 0.96 and stats.chisquare(np.bincount(ranks // 10)).pvalue > 1e-3


@settings(max_examples=3)
@given(st.integers(0, 10_000))
def test_the_models_likelihood_sums_out_gaps(seed):
    network = random_network(seed, 5, most_states=3)
    structure, full = network.structure, joint(network)
    data = random_rows(structure, 12, 0.3, seed)
    rows = [
        row for name in structure.variables for row in np.reshape(network.table(name), (-1, structure.shape(name)[-1]))
    ]
    sites = {f"rows_of_{width}": np.array([row for row in rows if len(row) == width]) for width in (2, 3)}

    def likelihood(**options):
        return jax.jit(
            lambda: log_density(bayes.model, (structure, data), options, sites)[1]["likelihood"]["fn"].log_factor
        )()

    def chance(rows):
        return np.log([full[tuple(slice(None) if x < 0 else x for x in row)].sum() for row in rows]).sum()

    assert float(likelihood()) == pytest.approx(chance(data), abs=1e-3)
    without = np.where(np.arange(5) == 0, -1, data)
    assert float(likelihood(target=structure.variables[0])) == pytest.approx(chance(data) - chance(without), abs=1e-3)


@pytest.mark.long
def test_nuts_agrees_with_the_conjugate_posterior_and_goes_into_arviz():
    found, exact = (
        bayes.nuts(KEY, FIG1.structure, DATA, prior="uniform"),
        bayes.posterior(FIG1.structure, DATA, "uniform"),
    )
    assert found.r_hat < 1.02 and found.effective_size > 500 and found.divergences == 0
    for name in FIG1.structure.variables:
        draws, table = found.networks.table(name), exact.table(name)
        assert (np.abs(draws.mean(0) - table.mean) < 4 * np.sqrt(table.variance / found.effective_size)).all()
        np.testing.assert_allclose(draws.var(0), table.variance, rtol=0.25)
    summary = pytest.importorskip("arviz").summary(found.to_arviz(), round_to="none")
    assert summary.loc["Deposit[a, b]", "mean"] == pytest.approx(float(exact.table("Deposit").mean[0, 0]), abs=0.01)


@pytest.mark.slow
def test_nuts_and_svi_with_gaps_agree_with_importance_sampling():
    data = np.asarray(
        jaxbn.sample(KEY, Network.from_tables(PAIR, {"x": [0.4, 0.6], "y": [[0.9, 0.1], [0.3, 0.7]]}), 80)
    )
    data = np.where((np.arange(80)[:, None] >= 20) & [True, False], -1, data)
    proposals = bayes.posterior(PAIR, data[:20], "uniform").sample(KEY, 100_000)
    yes = np.asarray((proposals.table("x") * proposals.table("y")[..., 1]).sum(1), float)
    weights = stats.binom.pmf(data[20:, 1].sum(), 60, yes)
    mean = np.average(proposals.probs, 0, weights)
    spread = np.sqrt(np.average((proposals.probs - mean) ** 2, 0, weights))
    for sampler, slack in ((bayes.nuts, 0.1), (bayes.svi, 0.25)):
        draws = sampler(KEY, PAIR, data, prior="uniform").networks.probs
        assert (np.abs(draws.mean(0) - mean) < 1.5 * slack * spread).all()
        np.testing.assert_allclose(draws.std(0), spread, rtol=slack)


@pytest.mark.slow
def test_a_hierarchical_prior_fills_an_empty_row_from_the_others():
    structure = Structure({"x": range(6), "y": range(2)}, {"y": ["x"]})
    data = np.array([[x, k < 2] for x, k in itertools.product(range(5), range(20))])
    found = bayes.nuts(KEY, structure, data, hierarchical=True, chains=2, draws=1000, target_accept=0.95)

    rng = np.random.default_rng(0)
    strength, common = rng.lognormal(np.log(2), 1, 400_000), rng.random(400_000)
    a, b = 0.5 + strength * common, 0.5 + strength * (1 - common)
    logs = 5 * (gammaln(a + 2) + gammaln(b + 18) - gammaln(a + b + 20) - gammaln(a) - gammaln(b) + gammaln(a + b))
    expected = np.average(a / (a + b), weights=np.exp(logs))
    assert expected < 0.2 and float(found.networks.table("y")[:, 5, 1].mean()) == pytest.approx(expected, abs=0.015)


def test_the_model_composes():
    def larger():
        network = numpyro.handlers.scope(bayes.model, "credit")(PAIR, CREDIT)
        numpyro.sample("defaults", numpyro.distributions.Binomial(50, network.table("y")[0, 1]))

    trace = numpyro.handlers.trace(numpyro.handlers.seed(larger, 0)).get_trace()
    assert trace["defaults"]["fn"].probs == trace["credit/probs"]["value"][3]


@pytest.mark.slow
def test_chains_that_did_not_converge_are_refused():
    draws = bayes.posterior(PAIR, CREDIT).sample(KEY, 1000).probs.reshape(2, 500, -1)
    calm = jnp.zeros((2, 500), bool)
    assert diagnosed(PAIR, draws, None, calm).r_hat < 1.01
    for probs, diverging, message in [
        (draws.at[0, :, 2].add(0.05), calm, "table of 'y'"),
        (draws[:, ::25].repeat(25, 1), calm, "did not converge"),
        (draws, calm.at[0, :20].set(True), "20 draws diverged"),
    ]:
        with pytest.raises(bayes.NotConvergedError, match=message) as error:
            diagnosed(PAIR, probs, None, diverging)
        assert error.value.samples.probs is probs
    with pytest.raises(bayes.NotConvergedError, match="not settled"):
        bayes.svi(KEY, PAIR, jaxbn.count(PAIR, CREDIT.repeat(100, 0)), steps=40)


def test_r_hat_sees_a_narrow_chain_as_arviz_does():
    arviz = pytest.importorskip("arviz")
    heads = 0.5 + 0.05 * np.random.default_rng(0).normal(size=(4, 500)) * np.array([[0.04], [1], [1], [1]])
    with pytest.raises(bayes.NotConvergedError) as error:
        diagnosed(
            jaxbn.Structure({"y": ["a", "b"]}, {}), np.stack([heads, 1 - heads], -1), None, np.zeros((4, 500), bool)
        )
    assert error.value.samples.r_hat == pytest.approx(float(arviz.rhat(heads)), abs=1e-3)
