import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxbn
from jaxbn import JaxbnError, Network, Structure
from tests.cli.test_cli import run
from tests.methods.test_paper_2005 import FIG1, FIRST, SECOND

KEY = jax.random.key(0)
COIN = Structure({"toss": ["heads", "tails"]}, {})
QUESTION = "fig1 --target Payment --state c --case Income=a,Deposit=not_b --case Security=not_d,Housing=e"


def coin(p):
    return Network.from_tables(COIN, {"toss": [p, 1 - p]})


def test_the_sample_size_for_a_proportion():
    n = jaxbn.required_sample_size(KEY, coin(0.3), "toss", "heads", {}, 0.02)
    assert n == pytest.approx(0.21 * (2 * 1.96 / 0.02) ** 2, rel=0.05)


@pytest.mark.slow
def test_the_sample_size_is_not_fooled_by_a_collapsed_distribution():
    """With two rows the estimate is nearly always 0, which is narrow but of no use."""
    n = jaxbn.required_sample_size(KEY, FIG1, "Payment", "c", SECOND, 0.05)
    lower, upper = jaxbn.sampling_distribution(FIG1, "Payment", "c", SECOND, n, "convolution").interval()
    assert n > 1000 and float(upper - lower) == pytest.approx(0.05, rel=0.06)
    with pytest.raises(JaxbnError, match="Even 1,000,000,000 rows"):
        jaxbn.required_sample_size(KEY, FIG1, "Payment", "c", SECOND, 1e-6)


@pytest.mark.long
@pytest.mark.parametrize(("heads", "threshold"), [(31, 0.09), (0, 0.002), (273, 0.999)])
def test_the_threshold_test_of_a_proportion_is_jeffreys(heads, threshold):
    result = jaxbn.threshold_test(KEY, coin(heads / 273), "toss", "heads", {}, 273, threshold, draws=20_000)
    assert float(result.p_value) == pytest.approx(stats.beta.cdf(threshold, heads + 0.5, 273.5 - heads), abs=0.01)


@pytest.mark.slow
def test_the_threshold_test_holds_its_size():
    def rejects(key):
        fitted = jaxbn.estimate(jaxbn.count(FIG1.structure, jaxbn.sample(key, FIG1, 500)), 0)
        return jaxbn.threshold_test(key, fitted, "Payment", "c", FIRST, 500, 0.7984, draws=400).p_value < 0.1

    assert 0.05 < jax.lax.map(rejects, jax.random.split(KEY, 400)).mean() < 0.14


RARE = Structure({"x": [0, 1], "y": [0, 1]}, {"y": ["x"]})


@pytest.mark.slow
@pytest.mark.parametrize("prior", [0, 0.5, 1])
def test_no_events_in_two_rows_are_no_evidence_whatever_the_prior(prior):
    rows = np.repeat([[0, 0], [0, 1], [1, 0]], [14, 14, 2], 0)
    fitted = jaxbn.estimate(jaxbn.count(RARE, rows), prior)
    for threshold in (0.01, 1e-5):
        found = jaxbn.threshold_test(KEY, fitted, "y", 1, {"x": 1}, 30, threshold).p_value
        # An unsmoothed estimate of 0 is inside the interval at every level.
        assert float(found) == pytest.approx(stats.beta.cdf(0.01, 0.5, 2.5) if prior else 0.5, abs=0.03)


@pytest.mark.parametrize("prior", [0, 0.5, 1])
def test_the_prior_is_found_though_the_arms_are_equal(prior):
    fitted = jaxbn.estimate(jaxbn.count(RARE, np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [10, 10, 3, 17], 0)), prior)
    found, given = (jaxbn.threshold_test(KEY, fitted, "y", 1, {"x": 1}, 40, 0.7, prior=p) for p in (None, prior))
    assert found.p_value == given.p_value


@pytest.mark.slow
def test_the_threshold_test_holds_its_size_on_a_wrong_graph():
    """Naive Bayes on four copies of one feature, whose tables all err together."""
    pair = Structure({"c": [0, 1], "x": [0, 1]}, {"x": ["c"]})
    source = Network.from_tables(pair, {"c": [0.5, 0.5], "x": [[0.55, 0.45], [0.45, 0.55]]})
    naive = jaxbn.naive_bayes({name: [0, 1] for name in "cwxyz"}, "c")
    limit = 0.55**4 / (0.55**4 + 0.45**4)

    def p_values(key):
        fitted = jaxbn.estimate(jaxbn.count(naive, jaxbn.sample(key, source, 500)[:, np.array([0, 1, 1, 1, 1])]))
        question = key, fitted, "c", 1, dict.fromkeys("wxyz", 1), 500
        return [jaxbn.threshold_test(*question, threshold, draws=400).p_value for threshold in (limit, 0.5)]

    size, power = np.mean(np.array(jax.lax.map(p_values, jax.random.split(KEY, 400))) < 0.05, 1)
    assert size < 0.07 and power > 0.5


@pytest.mark.long
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_threshold_test_of_rows_is_the_default_interval(level):
    rows = jaxbn.sample(KEY, FIG1, 300)
    fitted = jaxbn.estimate(jaxbn.count(FIG1.structure, rows))
    lower, _ = jaxbn.interval(KEY, FIG1.structure, "Payment", rows, jaxbn.encode(FIG1.structure, FIRST), level)
    found = jaxbn.threshold_test(KEY, fitted, "Payment", "c", FIRST, threshold=float(lower[0, 0]), data=rows, draws=400)
    assert float(found.p_value) == pytest.approx((1 - level) / 2, rel=1e-3)
    with pytest.raises(JaxbnError, match="either the training rows"):
        jaxbn.threshold_test(KEY, fitted, "Payment", "c", FIRST, 300, 0.5, data=rows)


@pytest.mark.long
@pytest.mark.parametrize("case", [FIRST, {"Security": "d", "Deposit": "b"}])
def test_variance_shares_add_up_to_the_simulated_variance(case):
    shares = jaxbn.variance_shares(FIG1, "Payment", "c", case)
    drawn = jaxbn.sampling_distribution(FIG1, "Payment", "c", case, 10**5, key=KEY).values
    assert shares.variance.sum() == pytest.approx(10**5 * special.logit(drawn).var(), rel=0.04)
    if case is FIRST:
        assert shares.term[0] == "P(Security | Payment=not_c, Housing=e)"
        np.testing.assert_allclose(shares.variance, [3 / 0.177275, 4 / 0.27, 1 / 99 / 0.172725], rtol=1e-4)


def test_the_learning_curve_of_a_coin():
    """The refit picks the commoner side."""
    curve = jaxbn.learning_curve(KEY, coin(0.6), "toss", [1, 11, 101], replicates=4000)
    expected = 0.4 + 0.2 * stats.binom.cdf(curve.n // 2, curve.n, 0.6)
    assert (abs(curve.error - expected) < 4 * curve.standard_error).all() and curve.bayes_error[0] == pytest.approx(0.4)


@pytest.mark.long
def test_the_distribution_command(tmp_path):
    found = json.loads(run(f"distribution {QUESTION} -n 100 --method enumeration --bins 3 --json").stdout)
    assert np.round(found["histogram"], 4).tolist() == [0.0089, 0.2428, 0.7483]
    assert (found["probability"], found["expected_cases"]) == pytest.approx((0.7984, 5.859), abs=1e-4)
    assert "undefined" in run(f"distribution {QUESTION} -n 20 --plot {tmp_path}/a.png").stdout
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_plan_command(tmp_path):
    line = f"plan {QUESTION} --width 0.1 --threshold 0.5 -n 500 --sizes 50,5000 --plot {tmp_path}/a.svg --json"
    found = json.loads(run(line).stdout)
    assert found["rows_needed"] == pytest.approx(31.8 * (3.92 * 0.7984 * 0.2016 / 0.1) ** 2, rel=0.08)
    assert found["p_value"] < 0.01 and len(found["variance_shares"]) == 3
    assert found["learning_curve"][0]["error"] > found["learning_curve"][1]["error"] > 0.2968


def test_the_sample_and_error_rate_commands(tmp_path):
    assert run(f"sample fig1 -n 500000 -o {tmp_path}/rows.csv").exit_code == 0
    rows = pd.read_csv(tmp_path / "rows.csv")
    assert len(rows) == 500_000 and (rows.Payment == "c").mean() == pytest.approx(0.4935, abs=0.003)
    assert "0.296896" in run("error-rate fig1 -t Payment").stdout
    counted = json.loads(run(f"error-rate fig1 -t Payment --data {tmp_path}/rows.csv --json").stdout)
    assert counted["method"] == "test_set" and counted["rate"] == pytest.approx(0.2969, abs=0.003)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("distribution fig1 -t Payment -n 0", "N must be"),
        ("distribution fig1 -t Payment -n 9 --level 95", "level"),
        ("distribution fig1 -t Payment -n 9 --case Income", "--case 'Income=a"),
        ("distribution fig1 -t Payment -n 9 --plot a.doc", "kind of picture"),
        ("distribution fig1 -t Payment -n 9 --case Payment=c", "cannot hold the target"),
        ("distribution fig1 -t Payment -n 9 --case Income=a,Housng=e", "did you mean 'Housing'"),
        ("distribution fig1 -t Payment -n 1e9 --method plain", "past the limit"),
        ("plan fig1 -t Payment --threshold 0.5", "needs both"),
        ("error-rate fig1 -t Payment --costs 0,1", "2 rows of 2"),
        ("sample nothing.bif -n 5", "No such file"),
    ],
)
def test_mistakes(line, message):
    result = run(line)
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1


def test_the_plot_names_the_undefined_share():
    from matplotlib.figure import Figure

    result = jaxbn.sampling_distribution(FIG1, "Payment", "c", FIRST, 10, "convolution")
    ax = jaxbn.plot_distribution(result, Figure().subplots())
    ax.figure.draw_without_rendering()
    assert "0/0 in" in ax.get_legend().get_texts()[-1].get_text()


def test_odd_names_and_a_certain_case(tmp_path):
    structure = Structure({"c": ["no", "yes"], "k=v": ["(0,<=5]", "more"], "z": ["a", "b"]}, {"k=v": ["c"]})
    tables = {"c": [0.5, 0.5], "k=v": [[0, 1], [0.5, 0.5]], "z": [0.5, 0.5]}
    jaxbn.write_network(Network.from_tables(structure, tables), tmp_path / "a.bif")
    result = run(f"plan {tmp_path}/a.bif -t c --case k=v=(0,<=5],z=a --threshold 0.5 -n 100 --json")
    assert json.loads(result.stdout)["p_value"] > 0.99 and "no variance" in result.stderr


def test_expected_cases_use_the_blanket_or_else_all_the_evidence():
    data = jaxbn.encode(
        FIG1.structure, [{"Income": "a", "Deposit": "b", "Payment": "c", "Housing": "e"}, {"Housing": "e"}]
    )
    np.testing.assert_allclose(jaxbn.expected_cases(FIG1, "Deposit", data, 1000), [300 * 0.455, 350], rtol=1e-5)


def test_a_case_for_a_model_file_takes_numbers(tmp_path, loans):
    jaxbn.BNClassifier("naive", prior=1, draws=0, cuts={"age": [30, 50]}).fit(*loans).save(tmp_path / "m.json")
    result = run(f"plan {tmp_path}/m.json -t outcome --case age=50")
    assert result.stdout.startswith("P(outcome=bad | age=(30, 50])")
