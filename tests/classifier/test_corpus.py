"""Public networks and tables, from the folder in JAXBN_CORPUS."""

import io

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from typer.testing import CliRunner

import jaxbn
from jaxbn.classifier.fitting import training_rows
from jaxbn.cli.app import app
from jaxbn.tables.columns.inputs import training_table
from tests.support.oracles import best_log_probability, in_pyagrum, pyagrum_marginals, pyagrum_posterior

TARGETS = {
    "alarm.bif": "LVFAILURE",
    "child.bif": "Disease",
    "insurance.bif": "Accident",
    "hepar2.bif": "PBC",
    "andes.bif": "NEED36",
    "pathfinder.bif.gz": "Fault",
}


@pytest.mark.long
@pytest.mark.parametrize("file", TARGETS)
def test_posteriors_equal_pyagrums(corpus, file):
    pytest.importorskip("pyagrum")
    network = jaxbn.read_network(corpus / "networks/bnlearn" / file)
    complete = np.asarray(jaxbn.sample(jax.random.key(0), network, 100))
    peer = in_pyagrum(network)
    for data in (complete, np.where(np.random.default_rng(0).random(complete.shape) < 0.2, -1, complete)):
        expected = pyagrum_posterior(peer, network.structure, TARGETS[file], data)
        np.testing.assert_allclose(jaxbn.predict_proba(network, TARGETS[file], data), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "file", ["alarm.bif", *(pytest.param(file, marks=pytest.mark.slow) for file in ("insurance.bif", "hepar2.bif"))]
)
def test_marginals_equal_pyagrums(corpus, file):
    pytest.importorskip("pyagrum")
    network = jaxbn.read_network(corpus / "networks/bnlearn" / file)
    data = with_gaps(network)
    expected = pyagrum_marginals(in_pyagrum(network), network.structure, data)
    for name, proba in jaxbn.marginals(network, data).items():
        np.testing.assert_allclose(proba, expected[name], atol=1e-5, rtol=0)


@pytest.mark.parametrize("file", ["alarm.bif", "insurance.bif", "hepar2.bif"])
@pytest.mark.slow
def test_joints_with_soft_evidence_equal_pyagrums_and_no_case_beats_the_most_probable(corpus, file):
    gum = pytest.importorskip("pyagrum")
    network = jaxbn.read_network(corpus / "networks/bnlearn" / file)
    structure, peer = network.structure, in_pyagrum(network)
    first, middle, last, blurred = (structure.variables[k] for k in (1, 15, -1, 8))
    data = with_gaps(network)[:20]
    data[:, [1, 15, -1, 8]] = -1
    likelihoods = np.random.default_rng(0).uniform(0.05, 1, (20, len(structure.states[blurred])))
    joints = jaxbn.query(network, [last, first, middle], data, soft={blurred: likelihoods})
    best = np.asarray(jaxbn.most_probable(network, data))

    for row, likelihood, joint, case in zip(data.tolist(), likelihoods, joints, best, strict=True):
        evidence = {name: state for name, state in zip(structure.variables, row, strict=True) if state >= 0}
        engine = gum.LazyPropagation(peer)
        engine.setEvidence(evidence | {blurred: likelihood.tolist()})
        engine.addJointTarget({first, middle, last})
        expected = engine.jointPosterior({first, middle, last}).reorganize([middle, first, last]).toarray()
        np.testing.assert_allclose(joint, expected, atol=1e-5, rtol=0)
        assert case.min() >= 0 and all(case[k] == state for k, state in enumerate(row) if state >= 0)
        assert best_log_probability(network, case) == pytest.approx(best_log_probability(network, row), abs=1e-5)


def with_gaps(network):
    complete = np.asarray(jaxbn.sample(jax.random.key(0), network, 100))
    return np.where(np.random.default_rng(0).random(complete.shape) < 0.5, -1, complete)


@pytest.mark.parametrize("file", ["alarm.bif", "insurance.bif", "hepar2.bif", "andes.bif"])
def test_tables_are_read_as_pyagrum_reads_them(corpus, file):
    peer = pytest.importorskip("pyagrum").loadBN(str(corpus / "networks/bnlearn" / file))
    network = jaxbn.read_network(corpus / "networks/bnlearn" / file)
    for name, states in network.structure.states.items():
        assert states == peer.variable(name).labels()
        table = peer.cpt(name).reorganize(list(reversed(network.structure.family(name))))
        np.testing.assert_allclose(network.table(name), table.toarray(), atol=1e-6)


@pytest.mark.parametrize(
    ("file", "target", "left_out"),
    [
        ("splice.csv", "Class", {"Instance_name"}),
        ("taiwan_default.csv.gz", "default.payment.next.month", {"ID"}),
        ("corporate_rating.csv.gz", "Rating", {"Name", "Symbol", "Date"}),
    ],
)
@pytest.mark.slow
def test_tables_as_they_come(corpus, tmp_path, file, target, left_out):
    data, model = str(corpus / "tables" / file), str(tmp_path / "model.json")
    quick = ["--objective", "likelihood"]
    assert CliRunner().invoke(app, ["fit", data, "--target", target, "-o", model, *quick]).exit_code == 0
    table = pd.read_csv(io.StringIO(CliRunner().invoke(app, ["predict", model, data]).stdout))
    truth = pd.read_csv(data)
    assert set(truth) - set(jaxbn.BNClassifier.load(model).network_.structure.variables) == left_out
    p, lower, upper = (table.filter(regex=f"^{kind}_").to_numpy() for kind in ("p", "lower", "upper"))
    assert ((lower >= 0) & (lower <= p) & (p <= upper) & (upper <= 1)).all()
    assert (table.prediction == truth[target]).mean() > truth[target].value_counts(normalize=True).max()


@pytest.mark.long
def test_the_default_finds_what_counting_misses(corpus):
    table = jaxbn.read_table(corpus / "tables/car.csv").sample(frac=1, random_state=0)
    X, y = table.drop(columns="class"), table["class"]
    hidden = X[1400:].mask(np.random.default_rng(0).random(X[1400:].shape) < 0.2)
    models = [jaxbn.BNClassifier(objective=o, draws=0).fit(X[:1400], y[:1400]) for o in ("mccl", "likelihood")]
    tuned, counted = (
        [log_loss(y[1400:], model.predict_proba(rows)) for rows in (X[1400:], hidden)] for model in models
    )
    assert tuned[0] < counted[0] / 3 and tuned[1] < counted[1]


@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
def test_everyday_tables_are_independent_rows_and_their_copies_add_nothing(corpus):
    for path in sorted(corpus.glob("everyday/*.csv*")):
        frame = jaxbn.read_table(path)
        for rows in frame, pd.concat([frame] * 2):
            table = training_table(rows.iloc[:, :-1], rows.iloc[:, -1])
            account = training_rows(jaxbn.BNClassifier().get_params(), table).account
            assert not account.is_grouped and 0.9 * len(frame) < account.cases.sum() < len(frame) + 1, path.name


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
@pytest.mark.parametrize("name", ["contraception", "liver_visits", "verbal_aggression"])
def test_new_groups_are_predicted_as_well_as_by_logistic_regression(corpus, name):
    frame = jaxbn.read_table(corpus / "grouped" / f"{name}.csv.gz")
    group, *_, target = frame.columns
    found = jaxbn.evaluate(jaxbn.BNClassifier(draws=0), frame.drop(columns=target), frame[target], groups=group)
    assert found.log_loss < 1.02 * found.scores.log_loss["Logistic regression"]
