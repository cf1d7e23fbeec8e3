"""Factorial studies: their cells, their Monte Carlo errors, their checkpoints and what they compile."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import jaxbn
from jaxbn import JaxbnError, Network, Structure, TooLargeError
from jaxbn.cli.app import app
from jaxbn.core.numerics import chunks
from jaxbn.methods.studies import programs, results, tally

KEY = jax.random.key(0)
COIN = Structure({"y": ["no", "yes"]}, {})
COINS = Network(COIN, jnp.array([[0.9, 0.1], [0.6, 0.4]]))
CHAIN = Structure({name: [0, 1] for name in "wxyz"}, {"x": ["w"], "y": ["x"], "z": ["y"]})
CHAINS = jax.vmap(lambda key: jaxbn.random_network(key, CHAIN))(jax.random.split(KEY, 3))
FIRST_CHAIN = Network(CHAIN, CHAINS.probs[0])


def assert_same(first, second, ignoring=(), exact=True):
    first, second = (frame.drop(columns=["seconds", *ignoring]).reset_index(drop=True) for frame in (first, second))
    pd.testing.assert_frame_equal(first, second, check_exact=exact, **{} if exact else {"rtol": 1e-4, "atol": 1e-6})


def hide_x(key, rows):
    return rows.at[:, 1].set(jnp.where(jax.random.uniform(key, (2, len(rows)))[1] < 0.3, -1, rows[:, 1]))


def everything(key, training, target, cases, level):
    return np.zeros((len(cases), 2)), np.ones((len(cases), 2))


def test_bias_and_rmse_are_those_of_the_binomial_in_every_cell():
    study = jaxbn.coverage_study(KEY, COINS, "y", {}, [10, 300], "delta", 2000, prior=[0.5, 3])
    assert study.groupby(["network", "prior", "n"]).ngroups == 8
    for line in study[study.state == "yes"].itertuples():
        p = [0.1, 0.4][line.network]
        k = np.arange(line.n + 1)
        chance = stats.binom.pmf(k, line.n, p)
        errors = (k + line.prior) / (line.n + 2 * line.prior) - p
        bias = chance @ errors
        assert line.bias == pytest.approx(bias, abs=4 * line.bias_error)
        assert line.rmse == pytest.approx(np.sqrt(chance @ errors**2), abs=4 * line.rmse_error)
        assert line.bias_error == pytest.approx(np.sqrt(chance @ (errors - bias) ** 2 / 2000), rel=0.08)


def test_the_means_their_errors_and_the_paired_differences_are_those_of_the_replicates():
    methods = {"delta": "delta", "heavy": jaxbn.interval_method("delta", prior=4.0)}
    arguments = KEY, FIRST_CHAIN, "x", 3, 40, methods, 130
    means = jaxbn.coverage_study(*arguments, baseline="delta").set_index(["method", "case", "state"])
    each = jaxbn.coverage_study(*arguments, per_replicate=True)
    assert len(each) == 130 * len(means)
    assert ((each.lower <= each.probability) & (each.probability <= each.upper)).eq(each.coverage == 1).all()
    each = each.assign(bias=each.estimate - each.probability).set_index(["method", "case", "state", "replicate"])
    for name in ("coverage", "width", "interval_score", "bias"):
        differences = each[name] - each[name]["delta"].reindex(each.index.droplevel(0)).to_numpy()
        for column, values in [(name, each[name]), (f"{name}_difference", differences)]:
            by_line = values.groupby(["method", "case", "state"])
            np.testing.assert_allclose(means[column], by_line.mean()[means.index], atol=1e-6)
            np.testing.assert_allclose(means[f"{column}_error"], by_line.sem()[means.index], atol=1e-6)

    # The errors of the RMSE and of its difference are checked by the jackknife.
    squares = np.array([each.bias.sort_index()[method, 0, 1] for method in methods]) ** 2
    left_out = np.sqrt((squares.sum(1, keepdims=True) - squares) / 129)
    line = means.loc["heavy", 0, 1]
    assert line.rmse_difference == pytest.approx(np.diff(np.sqrt(squares.mean(1)))[0], abs=1e-6)
    assert line.rmse_error == pytest.approx(left_out[1].std() * 129**0.5, rel=0.03)
    assert line.rmse_difference_error == pytest.approx(np.diff(left_out, axis=0).std() * 129**0.5, rel=0.03)


@given(st.integers(0, 1000), st.sampled_from([1e-1, 1e-4]))
def test_sums_in_float32_keep_the_mean_and_a_tiny_variance(seed, spread):
    widths = (0.5 + spread * np.random.default_rng(seed).normal(size=(20_000, 1))).astype(np.float32)
    judged = tally.Judged(jnp.stack([widths, 0 * widths, widths]), jnp.zeros(1))
    sums = tally.added(
        tally.no_sums(judged, False), judged, None, 19_990, tally.ScoringScale(jnp.asarray, 1.0), 0.95, 20
    )
    found = results.measures(tally.Tally(19_990, sums=sums).on_host())
    assert found["bias"] == pytest.approx(widths[:19_990].mean(dtype=float), rel=1e-7)
    assert found["bias_error"] == pytest.approx(stats.sem(widths[:19_990].astype(float)), rel=1e-3)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("weighted_rows", {}),
        ("delta", {"hide": hide_x}),
        pytest.param("weighted_rows", {"hide": hide_x}, marks=pytest.mark.slow),
        pytest.param("laplace", {"structure": "naive"}, marks=pytest.mark.slow),
        pytest.param("refits", {"estimator": jaxbn.study_estimator("mccl", start="counted")}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_cell_depends_on_nothing_else_of_the_design(method, options):
    options = {"cases": 3, "replicates": 4, "draws": 50} | options
    alone = jaxbn.coverage_study(KEY, Network(CHAIN, CHAINS.probs[2]), "w", n=60, methods=method, **options)
    design = jaxbn.coverage_study(
        KEY, CHAINS, "w", n=[700, 60], methods=[everything, method], prior=[2, 0.5], **options
    )
    cell = design.query("network == 2 and n == 60 and prior == 0.5 and method == @method")
    assert_same(alone, cell, ignoring=["network"], exact=method == "delta")


def test_a_design_compiles_as_one_cell_does_and_a_repeated_study_not_at_all(compilations):
    def study(networks, **design):
        compilations.clear()
        jaxbn.coverage_study(KEY, networks, "x", 5, methods=["dirichlet", "delta"], replicates=10, draws=50, **design)
        return len(compilations)

    assert study(Network(CHAIN, np.asarray(CHAINS.probs[0])), n=30) > 0
    assert study(CHAINS, n=[30, 900], prior=[0.5, 1, 2]) == 0


def test_a_function_of_ones_own_compiles_again_only_if_it_has_changed(compilations):
    margin = [0.1]

    def plus_or_minus(key, training, target, cases, level):
        p = training.counts.table("y")[None] / training.n
        return p - margin[0], p + margin[0] * (training.prior > 0 or None), 1 - p

    def study():
        compilations.clear()
        return jaxbn.coverage_study(KEY, Network(COIN, COINS.probs[1]), "y", {}, 500, plus_or_minus, 10)

    first = study()
    assert first.width[0] == pytest.approx(0.2) and first.bias[0] == pytest.approx(-0.2, abs=0.03)
    assert_same(study(), first)
    assert not compilations
    margin[0] = 0.2
    assert study().width[0] == pytest.approx(0.4)


@pytest.mark.slow
def test_an_objective_of_ones_own_is_traced_again_in_each_study():
    pull = [0.0]

    def pulled(network, batch):
        return jaxbn.mccl(network, batch) + pull[0] * ((network.probs - 0.5) ** 2).sum()

    def limit():
        estimator = jaxbn.study_estimator("tuned", objective=pulled, start="counted", penalty=1.0)
        options = {"estimator": estimator, "truth": "limit"}
        return jaxbn.coverage_study(KEY, Network(COIN, COINS.probs[0]), "y", {}, 50, None, 2, **options).probability[1]

    assert limit() == pytest.approx(0.1, abs=1e-3)
    pull[0] = 100.0
    assert limit() == pytest.approx(0.5, abs=0.01)


@pytest.mark.long
def test_the_rmses_difference_is_over_the_replicates_in_which_both_estimates_are_defined():
    arguments = KEY, FIRST_CHAIN, "x", {"w": 0, "y": 1}, 3, ["delta", "unsmoothed_bootstrap"], 60
    found = jaxbn.coverage_study(*arguments, draws=50, baseline="delta").rmse_difference.iloc[2]
    each = jaxbn.coverage_study(*arguments, draws=50, per_replicate=True).query("state == 0")
    errors = (each.estimate - each.probability).to_numpy().reshape(2, -1)
    is_defined = np.isfinite(errors[1])
    assert not is_defined.all()
    assert found == pytest.approx(np.diff(np.sqrt((errors[:, is_defined] ** 2).mean(1)))[0], abs=1e-6)


def test_networks_of_several_graphs_go_by_name():
    networks = {"chain": FIRST_CHAIN, "coin": Network(COIN, COINS.probs[0])}
    study = jaxbn.coverage_study(KEY, networks, {"chain": "x", "coin": "y"}, 3, 40, "delta", 10)
    assert study.network.unique().tolist() == ["chain", "coin"] and set(study.state) == {0, 1, "no", "yes"}
    alone = jaxbn.coverage_study(KEY, FIRST_CHAIN, "x", 3, 40, "delta", 10)
    assert_same(study[study.network == "chain"], alone, ignoring=["network", "state"])
    titles = [ax.get_title() for ax in jaxbn.plot_design(study, "rmse").axes]
    assert titles == ["chain, prior 0.5", "coin, prior 0.5"]


@pytest.mark.parametrize("options", [{"baseline": "delta"}, {"per_replicate": True}])
def test_a_checkpoint_is_extended_by_replicates_cells_and_methods(tmp_path, options):
    def study(networks, sizes, methods, replicates, **more):
        return jaxbn.coverage_study(KEY, networks, "y", {}, sizes, methods, replicates, **options, **more)

    path = tmp_path / "study.json"
    small = Network(COIN, COINS.probs[0]), 10, ["delta"], 30
    large = COINS, [10, 50], ["delta_beta", "delta"], 70
    study(*small, checkpoint=path)
    work = []
    assert_same(study(*large, checkpoint=path, progress=work.append), study(*large), exact=False)
    assert work[0] == 30 and sum(work) == 8 * 70
    # A part of the design is read back, and the rest stays in the file.
    work.clear()
    study(*small[:3], 70, checkpoint=path, progress=work.append)
    assert work == [70] and len(json.loads(path.read_text())["tallies"]) == 8
    with pytest.raises(JaxbnError, match="differs in the network 0"):
        study(Network(COIN, COINS.probs[1]), *large[1:], checkpoint=path)


@pytest.mark.slow
def test_in_an_accelerators_shape_a_study_copies_each_methods_sums_once(monkeypatch):
    arguments = KEY, Network(COIN, COINS.probs[0]), "y", {}, 300, ["delta", "delta_beta"], 3000
    expected = jaxbn.coverage_study(*arguments)
    copies = []
    on_host = tally.Tally.on_host
    monkeypatch.setattr(tally.Tally, "on_host", lambda self: copies.append(self.done) or on_host(self))
    monkeypatch.setattr(chunks, "numbers_per_chunk", lambda: 2**19)
    jax.clear_caches()
    programs.forget()
    try:
        assert_same(jaxbn.coverage_study(*arguments), expected, exact=False)
    finally:
        jax.clear_caches()
        programs.forget()
    assert copies == [3000, 3000]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"per_replicate": True, "replicates": 10**7}, TooLargeError, "leave out per_replicate, ask for at most 4,194"),
        ({"replicates": 10**8}, TooLargeError, "at most 16,777,216 replicates"),
        ({"prior": []}, JaxbnError, "at least one prior"),
        ({"prior": [0.5, "perks"]}, JaxbnError, "one number"),
        ({"prior": [0.5, -1]}, JaxbnError, "0 or more"),
        ({"prior": [0.5, 0]}, JaxbnError, "above 0"),
        ({"baseline": "wald"}, JaxbnError, "wald"),
        ({"baseline": "delta", "per_replicate": True}, JaxbnError, "for the means"),
        ({"network": {}}, JaxbnError, "at least one network"),
        ({"network": {"both": COINS}}, JaxbnError, "'both' is not"),
        ({"target": {0: "y"}}, JaxbnError, "No target is given"),
    ],
)
def test_a_design_that_cannot_run_is_refused(options, error, message):
    design = {"key": KEY, "network": COINS, "target": "y", "cases": {}, "n": 10, "methods": "delta"}
    with pytest.raises(error, match=message):
        jaxbn.coverage_study(**design | options)


def test_the_replicates_are_plotted_with_the_misses_on_top():
    study = jaxbn.coverage_study(KEY, COINS, "y", {}, 10, "delta", 200, per_replicate=True)
    with pytest.raises(JaxbnError, match="differ in 'network'"):
        jaxbn.plot_replicates(study)
    one = study[(study.network == 1) & (study.state == "yes")]
    covered, missed = (np.array(lines.get_segments()) for lines in jaxbn.plot_replicates(one).collections)
    assert len(missed) == (one.coverage == 0).sum() > 0 and missed[:, 0, 1].min() > covered[:, 0, 1].max()
    misses = np.maximum(missed[:, 0, 0] - 0.4, 0.4 - missed[:, 1, 0])
    assert (np.diff(misses[missed[:, 0, 1].argsort()]) > -1e-6).all()


@pytest.mark.parametrize("options", [{}, {"structure": "naive"}])
def test_a_learning_curve_takes_a_design(compilations, options):
    alone = jaxbn.learning_curve(KEY, Network(CHAIN, CHAINS.probs[1]), "x", [300], prior=2, replicates=10, **options)
    compilations.clear()
    design = jaxbn.learning_curve(KEY, CHAINS, "x", [200, 300], prior=[0.5, 2], replicates=10, **options)
    assert len(design) == 12 and not compilations
    assert design.query("network == 1 and prior == 2 and n == 300").error.item() == alone.error.item()


def test_the_command_takes_a_design(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, probs in zip("ab", COINS.probs, strict=True):
        jaxbn.write_network(Network(COIN, probs), f"{name}.bif")
    line = "compare a.bif b.bif -t y -n 10,50 --cases 1 --priors 0.5,2 --methods delta,delta_beta --replicates 30"
    result = CliRunner().invoke(app, f"{line} --baseline delta --json --plot design.png".split())
    means = pd.DataFrame(json.loads(result.stdout)["means"])
    assert len(means) == 16 and set(means.network) == {"a.bif", "b.bif"} and (tmp_path / "design.png").exists()
    assert (means.width_difference == 0).eq(means.method == "delta").all()
    assert CliRunner().invoke(app, f"{line} --per-replicate -o all.csv".split()).exit_code == 0
    assert len(pd.read_csv("all.csv")) == 16 * 30 * 2


@pytest.mark.slow
@pytest.mark.parametrize("method", ["svi", "nuts"])
def test_a_sampler_compiles_once_and_agrees_with_the_exact_posterior(compilations, method):
    def study(networks, sizes, replicates):
        return jaxbn.coverage_study(KEY, networks, "y", {}, sizes, [method, "jeffreys"], replicates, per_replicate=True)

    study(Network(COIN, COINS.probs[0]), 100, 10)
    compilations.clear()
    found = study(COINS, [100, 400], 10)
    assert not compilations
    drawn, exact = (found[found.method == name][["lower", "upper"]].to_numpy() for name in (method, "jeffreys"))
    np.testing.assert_allclose(drawn, exact, atol=0.03)


@pytest.mark.slow
def test_a_run_that_does_not_converge_is_undefined():
    hasty = jaxbn.interval_method("nuts", warmup=2, draws=20)
    study = jaxbn.coverage_study(KEY, COINS, "y", {}, 100, hasty, 3)
    assert (study.undefined == 1).all() and study.bias.isna().all()


@pytest.mark.slow
@pytest.mark.parametrize(("method", "hide"), [("conditional", None), ("nuts", hide_x)])
def test_a_sampler_on_traced_rows_agrees_with_one_on_the_host(method, hide):
    rows = jaxbn.sample(KEY, FIRST_CHAIN, 300)
    rows = np.asarray(hide(KEY, rows) if hide else rows)
    cases = np.array([[0, 0, 0, -1], [1, 0, 1, -1]])

    def ends(rows):
        return jnp.stack(jaxbn.interval(KEY, CHAIN, "x", rows, cases, method=method, missing=["x"] if hide else ()))

    np.testing.assert_allclose(jax.jit(ends)(rows), ends(rows), atol=0.04)


def geyers_size(chains):
    """The effective sample size by Geyer's initial monotone sequence, one lag at a time.

    NumPyro is no reference for this, since from version 0.23 it adds a further term, as Stan does.
    """
    draws = chains.shape[1]
    centred = chains - chains.mean(1, keepdims=True)
    within = chains.var(1, ddof=1).mean()
    pooled = chains.var(1).mean() + chains.mean(1).var(ddof=1)

    def correlation(lag):
        covariance = (centred[:, lag:] * centred[:, : draws - lag]).sum() / chains.size
        return 1 - (within - covariance) / pooled if lag else 1

    total, least = 0, np.inf
    for lag in range(0, draws - 1, 2):
        least = min(least, correlation(lag) + correlation(lag + 1))
        if least <= 0:
            break
        total += least
    return chains.size / (2 * total - 1)


def test_the_diagnostics_are_numpyros_r_hat_and_geyers_size_on_normal_scores():
    from numpyro.diagnostics import split_gelman_rubin

    from jaxbn.methods.bayes.diagnostics import r_hats_and_sizes

    noise = np.random.default_rng(0).normal(size=(4, 301, 3))
    values = (noise + np.array([0, 0.8, 3]) * np.roll(noise, 1, 1)) * np.array([1, 1, 1, 1.5])[:, None, None]

    def scores(values):
        return stats.norm.ppf((stats.rankdata(values.reshape(-1, 3), axis=0) - 3 / 8) / 1204.25).reshape(values.shape)

    folded = scores(np.abs(values - np.median(values, (0, 1))))
    r_hats, sizes = r_hats_and_sizes(values)
    np.testing.assert_allclose(r_hats, np.maximum(split_gelman_rubin(scores(values)), split_gelman_rubin(folded)), 1e-4)
    np.testing.assert_allclose(sizes, [geyers_size(item) for item in np.moveaxis(scores(values), -1, 0)], rtol=1e-3)


DECLARED = {
    "networks": lambda rows, **declared: jaxbn.plausible_networks(KEY, CHAIN, "x", rows, 40, **declared).probs.mean(0),
    "interval": lambda rows, **declared: jaxbn.interval(KEY, CHAIN, "x", rows, np.zeros((1, 4), int), **declared)[0],
    "tuning": lambda rows, **declared: jaxbn.tune_fixed(FIRST_CHAIN, "y", rows, steps=5, **declared).losses,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DECLARED)
def test_traced_rows_can_be_declared_complete(name):
    rows = np.array(jaxbn.sample(KEY, FIRST_CHAIN, 200))
    declared = jax.jit(jax.vmap(lambda rows: DECLARED[name](rows, missing=())))
    np.testing.assert_allclose(declared(np.stack([rows, rows]))[1], DECLARED[name](rows), atol=1e-5)
    with_gap = rows.copy()
    with_gap[7, 1] = -1
    with pytest.raises(Exception, match="lacks values of 'x'"):
        jax.block_until_ready(declared(np.stack([rows, with_gap])))
        jax.effects_barrier()


@pytest.mark.slow
@pytest.mark.parametrize("name", DECLARED)
def test_traced_rows_can_be_declared_to_lack_some_variables(name):
    rows = np.asarray(hide_x(KEY, jaxbn.sample(KEY, FIRST_CHAIN, 200)))
    found = jax.jit(lambda rows: DECLARED[name](rows, missing=["x"]))(rows)
    np.testing.assert_allclose(found, DECLARED[name](rows), atol=0.05 if name != "tuning" else 1e-5)
