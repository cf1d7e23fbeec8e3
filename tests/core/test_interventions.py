"""`intervene` and `jaxbn query --set`, against the truncated product by brute force, pgmpy and pyAgrum."""

import io
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxbn
from jaxbn import JaxbnError, Network, Notice, Structure
from tests.core.test_queries import check_most_probable, close, normalised, onto, run, weighted
from tests.support.oracles import in_pyagrum, joint, posterior, random_network, random_rows, random_tables

pytestmark = pytest.mark.filterwarnings("ignore:The evidence is impossible")

KEY = jax.random.key(0)
STATES = {"illness": ["mild", "severe"], "dose": ["low", "high"], "recovery": ["no", "yes"]}
TRIAL = Network.from_tables(
    Structure(STATES, {"dose": ["illness"], "recovery": ["illness", "dose"]}),
    {
        "illness": [0.6, 0.4],
        "dose": [[0.8, 0.2], [0.1, 0.9]],
        "recovery": [[[0.2, 0.8], [0.1, 0.9]], [[0.7, 0.3], [0.5, 0.5]]],
    },
)
NOTHING = np.full((1, 3), -1)
RECOVERY_IF_HIGH = 0.6 * 0.9 + 0.4 * 0.5
"""By the adjustment formula. Among those who are seen to have the high dose it is 0.6."""


def recovery_if_high(network):
    return jaxbn.query(jaxbn.intervene(network, {"dose": "high"}), "recovery", NOTHING)[..., 0, 1]


def mutilated(network, codes):
    """The textbook's network, in which a set variable has lost its parents. A row of zeros is uniform."""
    structure = network.structure
    tables = {name: np.asarray(network.table(name), float) for name in structure.variables}
    tables = {name: np.where(t.any(-1, keepdims=True), t, 1 / t.shape[-1]) for name, t in tables.items()}
    tables |= {name: np.eye(len(structure.states[name]))[code] for name, code in codes.items()}
    parents = {name: () if name in codes else parents for name, parents in structure.parents.items()}
    return Network.from_tables(Structure(structure.states, parents), tables)


def check_every_query(network, codes, data):
    structure = network.structure
    after = jaxbn.intervene(network, {name: structure.states[name][code] for name, code in codes.items()})
    expected = mutilated(network, codes)
    full = weighted(expected, data)
    assert after.structure is structure
    for name, found in jaxbn.marginals(after, data).items():
        close(found, normalised(onto(structure, full, [name])))
    pair = [structure.order[-1], structure.order[0]]
    close(jaxbn.query(after, pair, data), normalised(onto(structure, full, pair)))
    for name in {*pair, next(iter(codes))}:
        close(jaxbn.predict_proba(after, name, data), posterior(expected, name, data))
    check_most_probable(jaxbn.most_probable(after, data), data, full)

    chances = joint(expected)
    drawn = np.zeros(chances.shape)
    np.add.at(drawn, tuple(np.asarray(jaxbn.sample(KEY, after, 20_000)).T), 1)
    low, high = stats.binom.interval(1 - 1e-7, 20_000, chances.clip(0, 1))
    assert ((low <= drawn) & (drawn <= high)).all()


@pytest.mark.filterwarnings("ignore:The settings may lead")
@given(st.integers(0, 10_000))
@pytest.mark.slow
def test_every_query_equals_brute_force_on_the_mutilated_graph(seed):
    rng = np.random.default_rng(seed)
    network = random_network(seed, variables=5, zeros=0.2)
    structure = network.structure
    if seed % 2:  # So few rows leave some table rows all zeros.
        network = jaxbn.estimate(jaxbn.count(structure, random_rows(structure, 8, seed=seed)), prior=0)
    names = rng.choice(structure.variables, rng.integers(1, 3), replace=False).tolist()
    codes = {name: rng.integers(len(structure.states[name])) for name in names}
    check_every_query(network, codes, random_rows(structure, 16, 0.7, seed))


def test_a_dose_that_some_patients_never_had_gives_a_notice_and_one_answer():
    rows = np.array([[0, 0, 1], [0, 1, 1], [0, 1, 0], [0, 1, 1], [1, 1, 0]])
    fitted = jaxbn.estimate(jaxbn.count(TRIAL.structure, rows), prior=0)
    with pytest.warns(Notice, match="table rows of 'recovery' that no training row reached"):
        check_every_query(fitted, {"dose": 0}, random_rows(TRIAL.structure, 16, 0.7))
    with jaxbn.errors.recorded(lambda _: None) as notices:
        close(recovery_if_high(fitted), 0.8 * 2 / 3)
    assert not notices


def test_it_works_under_jit_vmap_and_grad_and_on_a_batch(strict_promotion):
    close(jax.jit(recovery_if_high)(TRIAL), RECOVERY_IF_HIGH)
    networks = [random_tables(TRIAL.structure, seed) for seed in range(6)]
    expected = np.array([each.table("illness") @ each.table("recovery")[:, 1, 1] for each in networks])
    batch = Network(TRIAL.structure, jnp.stack([each.probs for each in networks]))
    close(jax.vmap(recovery_if_high)(batch), expected)
    close(recovery_if_high(Network(batch.structure, batch.probs.reshape(2, 3, -1))), expected.reshape(2, 3))

    def adjusted(network):
        unnormalised = network.table("illness") @ network.table("recovery")[:, 1]
        return unnormalised[1] / unnormalised.sum()

    close(jax.grad(recovery_if_high)(TRIAL).probs, jax.grad(adjusted)(TRIAL).probs)


def test_names_and_states_are_matched_as_in_encode():
    expected = jaxbn.intervene(TRIAL, {"dose": "high"}).probs
    close(jaxbn.intervene(TRIAL, {"Dose": " HIGH"}).probs, expected)
    close(jaxbn.intervene(TRIAL, {}).probs, TRIAL.probs)
    die = Network.from_tables(Structure({"die": [3, 2, 1]}, {}), {"die": [0.2, 0.3, 0.5]})
    for state in (1, "1", 1.0, np.int64(1), jnp.array(1)):
        assert jaxbn.intervene(die, {"die": state}).probs.tolist() == [0, 0, 1]
    with pytest.raises(JaxbnError, match="must not be traced"):
        jax.vmap(lambda state: jaxbn.intervene(die, {"die": state}))(jnp.array([1, 2]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"doze": "high"}, "did you mean 'dose'"),
        ({"dose": "hihg"}, "did you mean 'high'"),
        ({"dose": None}, "Unknown state of dose"),
        ({"dose": 1}, "Unknown state of dose"),
        ({"dose": ["low", "high"]}, "one of its states"),
        ({"dose": "low", "Dose": "high"}, "set twice"),
        ("dose=high", "must map variables to states"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(JaxbnError, match=message):
        jaxbn.intervene(TRIAL, settings)


CONFOUNDED = [
    ("asia", {"bronc": "yes"}, "dysp", {}),
    ("asia", {"lung": "yes"}, "dysp", {"xray": "yes"}),
    ("child", {"LungParench": "Abnormal"}, "XrayReport", {}),
    ("insurance", {"DrivQuality": "Poor"}, "MedCost", {}),
    ("insurance", {"Antilock": "True", "Airbag": "False"}, "MedCost", {"Age": "Adolescent"}),
    ("alarm", {"CO": "LOW"}, "BP", {}),
    ("alarm", {"VENTLUNG": "NORMAL"}, "SAO2", {"PRESS": "HIGH"}),
    ("hepar2", {"Cirrhosis": "decompensate"}, "bilirubin", {}),
]


def after_setting(corpus, name, settings, outcome, evidence):
    """The network, and the outcome's distribution after the settings, which must differ from that after seeing them."""
    network = jaxbn.read_network(corpus / f"networks/bnlearn/{name}.bif")
    seen = jaxbn.encode(network.structure, evidence | settings)
    case = np.where(np.isin(network.structure.variables, list(evidence)), seen, -1)
    found = jaxbn.query(jaxbn.intervene(network, settings), outcome, case)[0]
    assert np.abs(found - jaxbn.query(network, outcome, seen)[0]).max() > 1e-3
    return network, found


@pytest.mark.slow
@pytest.mark.parametrize(("name", "settings", "outcome", "evidence"), CONFOUNDED)
def test_effects_equal_those_of_pyagrums_do_calculus(corpus, name, settings, outcome, evidence):
    gum = pytest.importorskip("pyagrum")
    network, found = after_setting(corpus, name, settings, outcome, evidence)
    codes = {name: network.structure.states[name].index(state) for name, state in (settings | evidence).items()}
    model = gum.CausalModel(in_pyagrum(network))
    effect = gum.causalImpact(model, on=outcome, doing=set(settings), knowing=set(evidence), values=codes)[1]
    close(found, effect.toarray())


@pytest.mark.parametrize(("name", "settings", "outcome", "evidence"), CONFOUNDED)
def test_effects_equal_those_of_pgmpys_do(corpus, name, settings, outcome, evidence):
    inference = pytest.importorskip("pgmpy.inference")
    network, found = after_setting(corpus, name, settings, outcome, evidence)
    engine = inference.VariableElimination(jaxbn.to_pgmpy(network).do(list(settings)))
    close(found, engine.query([outcome], settings | evidence, show_progress=False).values)


@pytest.mark.slow
def test_the_interval_of_an_effect_covers_the_truth():
    def ends(key):
        for_rows, for_networks = jax.random.split(key)
        networks = jaxbn.plausible_networks(for_networks, TRIAL.structure, None, jaxbn.sample(for_rows, TRIAL, 300))
        return jaxbn.query_interval(jaxbn.intervene(networks, {"dose": "high"}), "recovery", NOTHING)

    lower, upper = (np.asarray(end)[:, 0, 1] for end in jax.lax.map(ends, jax.random.split(KEY, 500)))
    assert 0.925 < ((lower < RECOVERY_IF_HIGH) & (upper > RECOVERY_IF_HIGH)).mean() < 0.985


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Writes the network and 4,000 simulated rows of it, and returns the rows."""
    monkeypatch.chdir(tmp_path)
    jaxbn.write_network(TRIAL, "trial.bif")
    rows = jaxbn.decode(TRIAL.structure, jaxbn.sample(KEY, TRIAL, 4000))
    rows.to_csv("rows.csv", index=False)
    return rows


def save(rows, structure, **settings):
    jaxbn.BNClassifier(structure, **settings).fit(rows[["illness", "dose"]], rows.recovery).save("model.json")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["trial.bif -n 4000", "trial.bif --train rows.csv", "model.json"])
def test_the_command_gives_an_effect_with_the_interval_of_the_adjustment_formula(files, source):
    save(files, TRIAL.structure.edges, objective="likelihood")
    answer = json.loads(run(f"{source} recovery --set Dose=HIGH --json").stdout)
    assert answer["set"] == {"dose": "high"}
    yes = answer["marginals"][1]
    # By the delta method: a binomial error in each stratum with the high dose, and one in the strata's shares.
    variance = (0.6**2 * 0.09 / 0.12 + 0.4**2 * 0.25 / 0.36 + 0.24 * 0.4**2) / 4000
    assert yes["probability"] == pytest.approx(RECOVERY_IF_HIGH, abs=3 * variance**0.5)
    assert yes["upper"] - yes["lower"] == pytest.approx(2 * 1.96 * variance**0.5, rel=0.2)


def test_the_command_says_what_was_set(files):
    printed = run("trial.bif --set dose=high --case illness=severe").stdout
    assert printed.startswith("After setting dose=high, given illness=severe") and printed.count("dose") == 1
    best = json.loads(run("trial.bif --set dose=high --case dose=high --most-probable --json").stdout)
    assert [line["state"] for line in best["most_probable"]] == ["mild", "high", "yes"]
    [low, high] = json.loads(run("trial.bif dose --set dose=high -n 50 --json").stdout)["marginals"]
    assert [low["lower"], low["upper"], high["lower"], high["upper"]] == [0, 0, 1, 1]

    pd.DataFrame({"illness": ["mild", "severe", "?"]}).to_csv("cases.csv", index=False)
    result = run("trial.bif recovery --set dose=high --data cases.csv")
    assert "After setting dose=high" in result.stderr
    close(pd.read_csv(io.StringIO(result.stdout))["p_recovery=yes"], [0.9, 0.5, RECOVERY_IF_HIGH])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set dose=high --case dose=low", "leave 'dose' out of --case"),
        ("--set dose=high --soft dose=1,2", "soft evidence can say nothing"),
        ("--set dose=high --data rows.csv", "has dose=low and --set has dose=high"),
        ("--set dose=high --set dose=low", "like --set 'Income"),
        ("--set dose=huge", "Unknown state of dose"),
        ("--set doze=high", "did you mean 'dose'"),
    ],
)
def test_the_command_refuses_conflicts(files, options, message):
    result = run(f"trial.bif {options}")
    assert result.exit_code == 2 and message in result.stderr and not result.stdout


def test_the_command_sets_nothing_in_a_graph_that_was_chosen_to_predict(files):
    save(files, "naive", objective="likelihood")
    result = run("model.json --set dose=high")
    assert result.exit_code == 2 and "'naive', was chosen to predict 'recovery'" in result.stderr
    save(files, [("recovery", "dose"), ("recovery", "illness")], objective="likelihood")
    assert "No path of this graph leads from 'dose' to 'recovery'" in run("model.json --set dose=high").stderr
    result = run(f"{Path(__file__).parents[1]}/data/loans_v3.json --set age=40")
    assert result.exit_code == 2 and "tuned to predict 'outcome'" in result.stderr


def test_the_command_sets_a_binned_column_by_a_number(tmp_path, loans):
    edges = [("age", "amount"), ("age", "outcome"), ("amount", "outcome")]
    X, y = loans[0][["age", "amount"]], loans[1]
    cuts = {"age": [35], "amount": [4000]}
    jaxbn.BNClassifier(edges, objective="likelihood", prior=0, cuts=cuts).fit(X, y).save(tmp_path / "model.json")
    answer = json.loads(run(f"{tmp_path}/model.json outcome --set amount=5000 --json").stdout)
    is_young = X.age <= 35
    risks = (y == "bad")[X.amount > 4000].groupby(is_young).mean()
    assert answer["set"] == {"amount": "> 4000"}
    close(answer["marginals"][0]["probability"], is_young.map(risks).mean())
