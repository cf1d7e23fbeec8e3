"""Questions about counted tables refuse a tuned model's network, and the remedies that they name work."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Network, Structure
from jaxbn.core.model.counted_tables import marked_as_tuned
from tests.cli.test_cli import run
from tests.support.oracles import random_tables

KEY = jax.random.key(0)
DEFAULT_MODEL = Path(__file__).parents[1] / "data" / "loans_v3.json"
FIG1 = jaxbn.example_network("fig1")
QUESTIONS = {
    "required_sample_size": lambda *question: jaxbn.required_sample_size(KEY, *question, width=0.2),
    "variance_shares": jaxbn.variance_shares,
    "sampling_distribution": lambda *question: jaxbn.sampling_distribution(*question, 100, key=KEY),
    "convolution": lambda *question: jaxbn.sampling_distribution(*question, 100, "convolution"),
    "p_matrix": lambda *question: jaxbn.p_matrix(*question, 100),
    "learning_curve": lambda network, target, *_: jaxbn.learning_curve(KEY, network, target, [100]),
}


@pytest.fixture(scope="module")
def default_network():
    return BNClassifier.load(DEFAULT_MODEL).network_


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_tuned_network_is_refused(name, default_network):
    with pytest.raises(JaxbnError, match=r"default model.*objective='likelihood'"):
        QUESTIONS[name](default_network, "outcome", "bad", {"housing": "own"})
    with pytest.raises(JaxbnError, match=r"this model's are tuned.*objective='likelihood'"):
        QUESTIONS[name](marked_as_tuned(FIG1), "Payment", "c", {})


def test_the_hidden_variable_is_found_under_jit_and_in_a_network_file(default_network, tmp_path):
    with pytest.raises(JaxbnError, match="default model"):
        jax.jit(lambda network: QUESTIONS["sampling_distribution"](network, "outcome", "bad", {}))(default_network)
    assert run(f"convert {DEFAULT_MODEL} {tmp_path}/model.bif").exit_code == 0
    assert "default model" in run(f"plan {tmp_path}/model.bif -t outcome --width 0.2").stderr


def test_a_column_of_that_name_is_no_hidden_variable():
    network = random_tables(jaxbn.naive_bayes(dict.fromkeys(["y", "x", "(hidden)"], range(2)), "y"))
    assert jaxbn.variance_shares(network, "y", 1, {"x": 0}).share.sum() == pytest.approx(1)


def test_the_mark_leaves_the_pytree_as_it_was():
    assert jax.tree.structure(marked_as_tuned(FIG1)) == jax.tree.structure(FIG1)
    assert isinstance(marked_as_tuned(FIG1), Network) and len(jaxbn.variance_shares(FIG1, "Payment", "c", {}))


def test_a_study_may_draw_from_a_default_model_but_not_fit_its_hidden_variable(default_network):
    for graph in (None, "naive"):
        with pytest.raises(JaxbnError, match="never sees that variable"):
            jaxbn.coverage_study(KEY, default_network, "outcome", structure=graph, estimator="default")
    states = default_network.structure.states
    visible = Structure({name: states[name] for name in ("housing", "outcome")}, {"outcome": ["housing"]})
    case = {"housing": "own"}
    study = jaxbn.coverage_study(KEY, default_network, "outcome", case, 500, "delta", structure=visible)
    assert study.coverage.min() > 0.9


@pytest.mark.parametrize(
    "command", ["plan", "plan --width 0.2", "plan --threshold 0.5 -n 400", "distribution -n 400", "compare"]
)
def test_the_commands_refuse_a_default_model_in_one_line(command):
    result = run(f"{command} {DEFAULT_MODEL} -t outcome")
    assert result.exit_code == 2 and not result.stdout
    assert "--objective likelihood" in result.stderr and len(result.stderr.splitlines()) == 1


@pytest.mark.slow
def test_the_commands_refuse_a_tuned_model_that_has_no_hidden_variable(tmp_path, loans):
    BNClassifier("naive").fit(*loans).save(tmp_path / "model.json")
    for command in ("plan --width 0.2", "distribution -n 400", "compare"):
        assert "this model's are tuned" in run(f"{command} {tmp_path}/model.json -t outcome").stderr


@pytest.mark.slow
def test_a_counted_model_needs_about_the_rows_that_gave_its_own_interval(loans):
    X, y = loans
    model = BNClassifier("naive", objective="likelihood", cuts={"age": [45], "amount": [3000]}).fit(X, y)
    case = pd.DataFrame({"age": [40], "housing": ["own"], "amount": [2000]})
    width = float(np.diff(model.predict_table(case)[["lower_bad", "upper_bad"]]).item())
    needed = jaxbn.required_sample_size(KEY, model.network_, "outcome", "bad", model.encode(case), width)
    assert needed == pytest.approx(len(X), rel=0.3)


@pytest.mark.slow
def test_the_default_model_is_studied_from_its_table(tmp_path, loans):
    pd.concat(loans, axis=1).to_csv(tmp_path / "loans.csv", index=False)
    result = run(f"compare {tmp_path}/loans.csv -t outcome --estimator default -n 100,400 --replicates 10 --json")
    few, many = json.loads(result.stdout)["means"]
    assert few["estimator"] == "default" and many["width"] < few["width"]
