"""The interval methods behind their one interface, and the study that compares them."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Network, Structure, bayes
from jaxbn.cli.app import app
from jaxbn.methods.studies.checkpoint import built_in
from tests.support.oracles import posterior, random_rows, random_tables

KEY = jax.random.key(0)
COIN = Network.from_tables(Structure({"y": ["no", "yes"]}, {}), {"y": [0.9, 0.1]})
FIG1 = jaxbn.example_network("fig1")


def wald(key, training, target, cases, level):
    p = training.counts.table(target) / training.n
    half = stats.norm.ppf((1 + level) / 2) * jnp.sqrt(p * (1 - p) / training.n)
    return jnp.tile(p - half, (len(cases), 1)), jnp.tile(p + half, (len(cases), 1))


@pytest.mark.long
def test_the_delta_variance_is_the_posteriors_when_that_is_narrow():
    structure = Structure({name: range(3) for name in "abcy"}, {"y": ["a"], "b": ["y"], "c": ["y", "b"]})
    belief = bayes.posterior(structure, jaxbn.sample(KEY, random_tables(structure, 3), 50_000))
    cases = random_rows(structure, 5, 0.3)
    draws = [posterior(Network(structure, probs), "y", cases) for probs in np.asarray(belief.sample(KEY, 2000).probs)]
    np.testing.assert_allclose(jaxbn.delta_variance(belief, "y", cases), np.var(draws, 0), rtol=0.15)


@pytest.mark.slow
def test_a_study_of_a_coin_equals_the_exact_sums(compilations):
    def beta(k, n):
        return stats.beta(k + 0.5, n - k + 0.5)

    def normal(mean, variance):
        return np.clip(mean + np.outer([-1.959964, 1.959964], np.sqrt(variance)), 0, 1)

    exact = {
        "wald": lambda k, n: normal(k / n, k * (n - k) / n**3),
        "delta": lambda k, n: normal(*beta(k, n).stats()),
        "delta_beta": lambda k, n: beta(k, n).interval(0.95),
    }
    study = jaxbn.coverage_study(KEY, COIN, "y", 1, [20, 60, 200], [wald, "delta", "delta_beta"], 2000)
    assert len(study) == 18 and (study.seconds > 0).all() and (study.expected_cases.round() == study.n).all()
    for line in study[study.state == "yes"].itertuples():
        k = np.arange(line.n + 1)
        chance, (lower, upper) = stats.binom.pmf(k, line.n, 0.1), exact[line.method](k, line.n)
        score = upper - lower + 40 * (np.maximum(lower - 0.1, 0) + np.maximum(0.1 - upper, 0))
        for found, each in zip(
            (line.coverage, line.truth_below, line.truth_above, line.width, line.interval_score),
            ((lower <= 0.1) & (upper >= 0.1), lower > 0.1, upper < 0.1, upper - lower, score),
            strict=True,
        ):
            error = np.sqrt(chance @ (each - chance @ each) ** 2 / 2000)
            assert found == pytest.approx(chance @ each, abs=4 * error + 1e-3)
        assert line.coverage_error == pytest.approx(np.sqrt(line.coverage * (1 - line.coverage) / 1999))

    counts = []
    for sizes in ([200], [30, 70, 200]):
        compilations.clear()
        jaxbn.coverage_study(KEY, COIN, "y", 1, sizes, [wald, "delta"], 50)
        counts.append(len(compilations))
    assert counts[1] <= counts[0]


def test_an_interrupted_study_resumes_with_the_same_result(tmp_path):
    def study(progress=None, replicates=80, version="1", **where):
        where |= {"progress": progress, "versions": version and {"wald": version}}
        return jaxbn.coverage_study(KEY, COIN, "y", 1, [20, 50], wald, replicates, **where)

    all_steps, steps = [], []
    whole = study(all_steps.append)

    def interrupt(done):
        steps.append(done)
        if len(steps) == min(5, len(all_steps) - 1):  # A CPU takes eight batches, and an accelerator only two.
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(interrupt, checkpoint=tmp_path / "study.json")
    later = []
    resumed = study(later.append, checkpoint=tmp_path / "study.json")
    assert later[0] == sum(steps) and sum(later) == 160
    pd.testing.assert_frame_equal(resumed.drop(columns="seconds"), whole.drop(columns="seconds"), check_exact=True)
    with pytest.raises(JaxbnError, match="holds 80 replicates; ask for no fewer"):
        study(replicates=79, checkpoint=tmp_path / "study.json")

    with pytest.raises(JaxbnError, match="not a checkpoint of this same study"):
        study(version="2", checkpoint=tmp_path / "study.json")
    with pytest.raises(JaxbnError, match="Cannot tell whether 'wald' is as it was"):
        study(version=None, checkpoint=tmp_path / "study.json")
    saved = json.loads((tmp_path / "study.json").read_text())
    next(iter(saved["tallies"].values()))["done"] -= 1
    (tmp_path / "study.json").write_text(json.dumps(saved))
    with pytest.raises(JaxbnError, match="was changed after it was written"):
        study(checkpoint=tmp_path / "study.json")


def test_built_in_methods_are_known_by_name_and_options():
    methods = {name: jaxbn.interval_method(name) for name in ("dirichlet", "delta", "svi", "nuts")}
    methods |= {f"prior {prior}": jaxbn.interval_method("dirichlet", prior=prior) for prior in (1, 2)}
    found = list(map(built_in, methods.values()))
    assert None not in found and len(set(map(str, found))) == len(found)


def test_a_table_is_resampled_and_a_method_may_run_on_the_host():
    seen = []

    def on_the_host(key, training, target, cases, level):
        seen.append(training.data)
        if len(seen) == 1:
            raise bayes.NotConvergedError("No.")
        return np.zeros((1, 2)), np.full((1, 2), 0.5)

    on_the_host.traceable = False
    table = np.array([[0]] * 30 + [[1]] * 10)
    study = jaxbn.coverage_study(KEY, COIN.structure, "y", 1, 400, on_the_host, 4, table=table)
    assert np.shape(seen) == (4, 400, 1) and np.mean(seen) == pytest.approx(0.25, abs=0.04)
    np.testing.assert_allclose(
        study[["probability", "coverage", "truth_above", "undefined"]],
        [[0.75, 0, 0.75, 0.25], [0.25, 0.75, 0, 0.25]],
        atol=1e-6,
    )


@pytest.mark.slow
def test_the_command_shows_the_papers_interval_collapse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = "Income=not_a,Deposit=not_b,Security=d,Housing=e"
    line = f"compare fig1 -t Payment --case {case} -n 500 --methods weighted_rows,unsmoothed_bootstrap --draws 200"
    result = CliRunner().invoke(app, f"{line} --json -o study.csv --plot study.svg".split(), catch_exceptions=False)
    coverage = {row["method"]: row["coverage"] for row in json.loads(result.stdout)["means"]}
    assert 0.47 < coverage["unsmoothed_bootstrap"] < 0.67 and coverage["weighted_rows"] > 0.93
    assert pd.read_csv("study.csv").probability.min() == pytest.approx(0.0196, abs=1e-4)
    assert "True probability" in (tmp_path / "study.svg").read_text()


@pytest.mark.slow
def test_every_method_through_the_estimator():
    X, y = pd.DataFrame({"a": ["u"] * 273 + ["v"] * 200}), ["bad"] * 31 + ["good"] * 242 + ["bad", "good"] * 100
    structure = Structure({"a": ["u", "v"], "y": ["good", "bad"]}, {"y": ["a"]})
    model = BNClassifier(structure, objective="likelihood", draws=2000).fit(X, y)
    bdeu = jaxbn.interval_method("dirichlet", prior="bdeu", sample_size=2)
    for method in ["dirichlet", "dirichlet_hdi", "uniform", "perks", bdeu, "delta", "delta_beta", "svi"]:
        np.testing.assert_allclose(
            np.array(model.predict_interval(X[:1], method=method))[:, 0, 0], [0.08, 0.155], atol=0.01
        )
    with pytest.raises(JaxbnError, match="does not fit this counted model"):
        model.predict_interval(X, method="conditional")
    with pytest.raises(JaxbnError, match="must return a lower and an upper end"):
        model.predict_interval(X, method=lambda *_: (0, 1))
    with pytest.raises(JaxbnError, match="prior must be above 0"):
        model.set_params(prior=0).fit(X, y).predict_interval(X, method="dirichlet")

    tuned = BNClassifier().fit(X, y)
    np.testing.assert_allclose(
        np.array(tuned.predict_interval(X[:1], method="conditional"))[:, 0, 0], [0.08, 0.155], atol=0.01
    )
    with pytest.raises(JaxbnError, match="needs the training rows"):
        pickle.loads(pickle.dumps(tuned)).predict_interval(X, method="conditional")
    with pytest.raises(JaxbnError, match="does not fit this tuned model"):
        tuned.predict_interval(X, method="delta")


def test_the_bootstrap_is_drawn_over_the_posterior():
    counts = jaxbn.count(COIN.structure, np.array([[0]] * 50))
    ax = jaxbn.plot_bootstrap_and_posterior(KEY, counts, "y", "yes", {}, truth=0.01)
    believed, refitted, _ = (text.get_text() for text in ax.get_legend().get_texts())
    assert float(believed.split()[-1]) == pytest.approx(stats.beta(0.5, 50.5).ppf(0.975), rel=0.15)
    assert refitted == "bootstrap: 95% from 0 to 0"
