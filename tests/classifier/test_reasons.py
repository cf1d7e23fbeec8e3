"""Reasons and effects, against brute force and against the model's own predictions."""

import io
import itertools
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import expit, logit
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Network, Structure
from jaxbn.classifier.explanation import anova, contributions
from jaxbn.classifier.explanation.reason_words import strongest
from jaxbn.cli.app import app
from tests.support.oracles import joint, posterior, random_network, random_rows, random_tables
from tests.support.reason_oracles import MATTERS, agreement, mean_given, pure_effect, shapley_values

DATA = Path(__file__).parents[1] / "data"
_FITTED = {}


@pytest.fixture
def model(loans):
    """The default model of the loans, fitted once."""
    if not _FITTED:
        _FITTED["model"] = BNClassifier().fit(*loans)
    return _FITTED["model"].set_params(costs=None, class_shares=None)


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def given_model(network, target, n=None):
    with jax.enable_x64(True):
        return BNClassifier.from_network(network, target, n)


def axes():
    return Figure().subplots()


def by_hand(effects, case):
    """The lines of `effects` that a case matches, found as a reader would, from the table alone."""
    values = {}
    for name, lines in effects[effects.order == 1].groupby("column"):
        in_bin = (
            (lines.above < case[name]) & (case[name] <= lines.up_to)
            if lines.above.notna().any()
            else lines.value == str(case[name])
        )
        [values[name]] = lines.value[in_bin]
    matches = np.ones(len(effects), bool)
    for column in effects.filter(regex="^column"):
        value = effects[column.replace("column", "value")]
        matches &= value.isna() | (value == effects[column].map(values))
    assert matches.sum() == effects.term.nunique()
    return effects.effect[matches]


def check_against_brute_force(network, target, data):
    structure = network.structure
    axis = structure.index(target)
    full = joint(network)
    features = [name for name in structure.variables if name != target]
    log_odds = np.log(full.take(0, axis) / full.take(1, axis))
    shares = [np.einsum(full, range(full.ndim), [structure.index(name)]) for name in features]
    model = given_model(network, target)
    p = posterior(network, target, data)
    for row, lines in model.explain(jaxbn.decode(structure, data), "s0", "s1").groupby("row"):
        known = {k: state for k, state in enumerate(np.delete(data[row], axis)) if state >= 0}
        expected = {features[k]: value for k, value in shapley_values(log_odds, shares, known).items()}
        expected["(prior)"] = mean_given(log_odds, shares, {})
        expected["(gaps)"] = np.log(p[row, 0] / p[row, 1]) - mean_given(log_odds, shares, known)
        found = dict.fromkeys(expected, 0) | lines[lines.information.isna()].set_index("column").contribution.to_dict()
        assert found == pytest.approx(expected, abs=1e-4)
    for line in model.effects("s0", "s1").query("order > 0").sample(frac=1, random_state=0)[:30].to_dict("records"):
        suffixes = ["", *(f"_{place}" for place in range(2, line["order"] + 1))]
        cell = {features.index(line[f"column{end}"]): int(line[f"value{end}"][1:]) for end in suffixes}
        assert line["effect"] == pytest.approx(pure_effect(log_odds, shares, cell), abs=1e-4)


def check_a_random_network(seed, missing):
    network = random_network(seed, 5, most_states=3)
    structure = network.structure
    target = max(structure.variables, key=lambda name: (len(structure.states[name]) > 1, name == "v2"))
    if len(structure.states[target]) > 1:
        check_against_brute_force(network, target, random_rows(structure, 6, missing, seed))


@settings(max_examples=3)
@given(st.integers(0, 10_000))
def test_contributions_are_shapley_values_and_effects_the_anova_on_any_network(seed):
    check_a_random_network(seed, missing=0.0)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_the_same_with_gaps(seed):
    check_a_random_network(seed, missing=0.3)


def test_reasons_agree_with_changing_one_column_where_another_says_the_same(loans):
    X, y = loans
    X = X.assign(amount=X.age * 100.0 + np.random.default_rng(1).normal(0, 600, 400))
    columns = agreement(BNClassifier("tan", objective="likelihood", draws=0).fit(X, y), X, X[:64])
    assert columns.correlation.min() > 0.9 and columns.spread["age"] > 0.5


def test_the_direction_of_an_edge_changes_nothing():
    states = dict.fromkeys("yab", ("s0", "s1", "s2"))
    forward = random_tables(Structure(states, {"a": ["y"], "b": ["y", "a"]}))
    full = joint(forward)
    tables = {"a": full.sum((0, 2)), "b": full.sum(0), "y": full.transpose(1, 2, 0)}
    tables = {name: table / table.sum(-1, keepdims=True) for name, table in tables.items()}
    backward = Network.from_tables(Structure(states, {"b": ["a"], "y": ["a", "b"]}), tables)
    cases = pd.DataFrame(itertools.product(states["a"], repeat=2), columns=["a", "b"])
    models = [given_model(network, "y") for network in (forward, backward)]
    pd.testing.assert_frame_equal(*(model.explain(cases) for model in models), atol=1e-5)
    pd.testing.assert_frame_equal(*(model.effects() for model in models), atol=1e-5)


def test_renaming_columns_changes_no_reason(loans, model):
    X, y = loans
    names = {"age": "z", "housing": "b", "amount": "m"}
    renamed = BNClassifier().fit(X.rename(columns=names), y).explain(X.rename(columns=names))
    expected = model.explain(X).replace({"column": names})
    pd.testing.assert_frame_equal(renamed.drop(columns="given"), expected.drop(columns="given"), atol=1e-5)


@pytest.mark.parametrize("structure", ["tan", pytest.param("search", marks=pytest.mark.slow)])
def test_no_name_decides_the_direction_of_a_learned_edge(loans, structure):
    X, y = loans
    X = X.assign(amount=np.where(X.housing == "own", X.amount + 2000, X.amount))
    names = {"age": "z", "housing": "b", "amount": "m"}
    model = BNClassifier(structure, objective="likelihood", bins=3, draws=0)
    edges = set(model.fit(X, y).network_.structure.edges)
    renamed = set(model.fit(X.rename(columns=names), y).network_.structure.edges)
    assert len(edges) > len(names)
    assert renamed == {(names.get(parent, parent), names[child]) for parent, child in edges}


@pytest.mark.parametrize("names", [["a", "z"], ["z", "a"]])
def test_tied_reasons_keep_the_order_of_the_table(loans, names):
    X = pd.DataFrame(dict.fromkeys(names, loans[0].housing))
    model = BNClassifier("naive", objective="likelihood", draws=0).fit(X, loans[1])
    cases = pd.DataFrame(dict.fromkeys(names, ("rent", None)))
    words = strongest(model.explain(cases, "bad"), 2, has_costs=False)
    assert words.reason_1[0].startswith(f"{names[0]}: rent") and words.find_out[1] == names[0]


@pytest.mark.parametrize("name", ["(prior)", "(gaps)"])
def test_a_column_may_be_named_like_a_special_line(loans, name):
    X = loans[0][["housing"]].set_axis([name], axis=1)
    model = BNClassifier("naive", objective="likelihood", draws=0).fit(X, loans[1])
    words = strongest(model.explain({name: "rent"}, "bad"), 1, has_costs=False)
    assert words.reason_1[0].startswith(f"{name}: rent favours bad")


def test_what_is_inferred_about_a_gap_has_its_own_line(loans, model):
    X = loans[0][:8]
    with pytest.warns(jaxbn.Notice, match="lacks 'age'"):
        lines = model.explain(X.drop(columns="age"))
    log_odds = logit(model.predict_proba(X.assign(age=np.nan))[:, 1])
    np.testing.assert_allclose(lines.groupby("row").contribution.sum(), log_odds, atol=1e-9)
    assert lines.column[lines.row == 0].tolist() == ["(prior)", "housing", "amount", "(gaps)", "age"]
    effects = model.effects().query("order == 1").set_index(["column", "value"]).effect
    known = lines[lines.column.isin(["housing", "amount"])]  # These two do not interact.
    np.testing.assert_allclose(known.contribution, effects[list(zip(known.column, known.value, strict=True))])
    gaps = lines[lines.column == "(gaps)"]
    assert (gaps.value == "age").all() and ((gaps.lower < gaps.contribution) & (gaps.contribution < gaps.upper)).all()
    assert "what is inferred of age" in [
        text.get_text() for text in jaxbn.plot_reasons(lines, axes()).get_yticklabels()
    ]


def test_batches_change_nothing(loans, model, monkeypatch):
    X = loans[0][:8].assign(age=[np.nan, 30] * 4)
    expected = model.explain(X)
    monkeypatch.setattr(contributions, "BATCH_SCORES", 1200)
    pd.testing.assert_frame_equal(model.explain(X), expected, atol=1e-5)


@pytest.mark.parametrize("costs", ["0,1;1,0", "0,5;1,0", "0,1;40,0"])
def test_explain_leads_with_the_reasons_for_the_decision(loans, model, tmp_path, monkeypatch, costs):
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    loans[0].to_csv("loans.csv", index=False)
    table = pd.read_csv(io.StringIO(run(f"predict model.json loans.csv --explain --costs {costs}").stdout))
    favoured = table.filter(like="reason_").apply(lambda words: words.str.extract(r"favours? (\w+)")[0])
    is_for = favoured.eq(table.prediction, axis=0).to_numpy()
    assert is_for[:, 0].all() and (is_for[:, 1] >= is_for[:, 2]).all() and not is_for.all()
    lines = model.explain(loans[0], table.prediction).query("column != '(prior)' and contribution >= 0.005")
    best = lines.loc[lines.groupby("row").contribution.idxmax()].set_index("row")
    assert (table.reason_1[best.index].str.split(":").str[0] == best.column).all()
    assert table.reason_1.drop(best.index).str.match("prior favours|the costs favour").all()


def test_the_costs_are_the_reason_where_nothing_else_is(model):
    case = {"age": 20, "housing": "rent", "amount": 9000}
    words = strongest(model.explain(case, "good").assign(contribution=lambda lines: -lines.contribution.abs()), 1, True)
    assert words.reason_1[0] == "the costs favour good" and words.reason_2[0].startswith("age: ")


def test_each_row_may_have_its_own_classes():
    structure = Structure(dict.fromkeys("yab", ("s0", "s1", "s2")), {"a": ["y"], "b": ["y", "a"]})
    model = given_model(random_tables(structure), "y", n=500).set_params(class_shares=[0.7, 0.2, 0.1])
    cases = pd.DataFrame({"a": ["s0", "s1", "s2"], "b": "s1"})
    p = model.predict_proba(cases)
    lines = model.explain(cases, ["s2", "s0", None])
    states = [2, 0, p[2].argmax()]
    expected = [np.log(row[state] / np.delete(row, state).max()) for row, state in zip(p, states, strict=True)]
    np.testing.assert_allclose(lines.groupby("row").contribution.sum(), expected, atol=1e-9)
    assert lines.given[:3].tolist() == [None, "b: s1", "a: s0"]
    with pytest.raises(JaxbnError, match="one for each of the 3 rows"):
        model.explain(cases, ["s0"])
    with pytest.raises(JaxbnError, match="not against itself"):
        model.explain(cases, ["s0", "s1", "s2"], "s1")

    effects = model.effects()
    scores = {state: by_hand(lines, cases.iloc[0]).sum() for state, lines in effects.groupby("state")}
    odds = np.exp([scores.get(state, 0) for state in model.classes_])
    np.testing.assert_allclose(odds / odds.sum(), p[0], atol=1e-6)


def test_only_the_value_that_rules_a_class_out_is_infinite():
    structure = Structure(dict.fromkeys("yab", ("s0", "s1")), {"a": ["y"], "b": ["y", "a"]})
    tables = {"y": [0.5, 0.5], "a": [[0.3, 0.7], [0.6, 0.4]], "b": [[[1, 0], [1, 0]], [[0.2, 0.8], [0.6, 0.4]]]}
    model = given_model(Network.from_tables(structure, tables), "y")
    lines = model.explain(pd.DataFrame({"a": ["s0", "s0"], "b": ["s1", "s0"]}))
    assert lines.column[np.isinf(lines.contribution)].tolist() == ["b"]
    assert lines.contribution[lines.row == 1].sum() == pytest.approx(np.log(0.6 * 0.2 / 0.3))
    assert strongest(lines, 2, has_costs=False).reason_1[0] == "b: s1 rules out s0"
    assert model.effects().query("effect == inf")[["term", "value"]].to_numpy().tolist() == [["b", "s1"]]


def test_too_many_interactions_are_refused(monkeypatch):
    monkeypatch.setattr(anova, "MOST_TERMS", 7)
    network = random_tables(Structure(dict.fromkeys("yabc", ("s0", "s1")), {"y": ["a", "b", "c"]}))
    with pytest.raises(JaxbnError, match="fewer parents"):
        given_model(network, "y").effects()


@pytest.mark.parametrize("kind", ["default", "v2_counted", "v2_laplace", "v2_refits"])
def test_a_probability_can_be_worked_out_by_hand(loans, model, kind):
    if kind != "default":
        model = BNClassifier.load(DATA / f"loans_{kind}.json")
    cases = loans[0][:4]
    effects = model.set_params(class_shares=[0.1, 0.9]).effects("bad")
    p = model.predict_proba(cases)[:, 0]
    sums = [by_hand(effects, case).sum() for _, case in cases.iterrows()]
    np.testing.assert_allclose(expit(sums), p, atol=1e-5)
    assert ((effects.lower <= effects.effect) & (effects.effect <= effects.upper)).all()
    lines = model.explain(cases, "bad")
    np.testing.assert_allclose(lines.groupby("row").contribution.sum(), logit(p), atol=1e-9)
    assert (lines.upper > lines.lower).all()


def test_odds_ratios_multiply_and_points_add(loans, model):
    case = loans[0].iloc[5]
    bad, good = model.predict_proba(loans[0][5:6])[0]
    assert by_hand(model.effects(scale="odds_ratio"), case).prod() == pytest.approx(good / bad)
    points = model.effects(scale="points", points_to_double=40, base_score=500, base_odds=10)
    assert by_hand(points, case).sum() == pytest.approx(500 + 40 * np.log2(good / bad / 10))
    for arguments, words in [({"scale": "odds"}, "Unknown scale"), ({"base_odds": 0}, "above 0")]:
        with pytest.raises(JaxbnError, match=words):
            model.effects(**arguments)


@pytest.mark.slow
def test_reasons_are_shapley_values_with_the_hidden_variable_summed_out(loans):
    X, y = loans[0].assign(kind=np.where(loans[0].housing == "own", "a", "b")), loans[1]
    model = BNClassifier(draws=0).fit(X, y)
    structure = model.network_.structure
    assert max(map(len, structure.parents.values())) == 3
    features = [structure.index(name) for name in X]
    both = np.einsum(joint(model.network_), range(6), [*features, structure.index("outcome")])
    log_odds = np.diff(np.log(both))[..., 0]
    shares = [np.bincount(states) / len(X) for states in model.encode(X)[:, features].T]
    cases = X[:5].mask(np.eye(5, 4, dtype=bool))
    for row, lines in model.explain(cases).groupby("row"):
        known = {axis: state for axis, state in enumerate(model.encode(cases)[row, features]) if state >= 0}
        found = lines.set_index("column").contribution[X.columns[list(known)]]
        np.testing.assert_allclose(found, list(shapley_values(log_odds, shares, known).values()), atol=1e-4)


def test_plots_of_effects(model):
    effects = model.effects("bad", scale="odds_ratio")
    ages = effects[effects.term == "age"]
    ax = jaxbn.plot_effects(effects, "age", axes())
    places, heights = ax.lines[0].get_data()
    assert ((ages.above < places) & (places <= ages.up_to)).all() and (heights == ages.effect).all()
    assert ax.get_ylabel() == "Odds ratio for bad against good" and ax.get_yscale() == "log"
    labels = jaxbn.plot_effects(effects, "housing", axes()).get_yticklabels()
    assert [label.get_text().split()[0] for label in labels] == ["free", "own", "rent"]
    with pytest.raises(JaxbnError, match="no interaction"):
        jaxbn.plot_effects(effects, ("age", "housing"), axes())

    effects = BNClassifier.load(DATA / "loans_v2_counted.json").effects()
    cell = effects[effects.order == 2].iloc[1]
    ax = jaxbn.plot_effects(effects, (cell.column_2, cell.column), axes())
    assert ax.images[0].get_array()[1, 0] == cell.effect and ax.get_xlabel() == cell.column


def test_the_effects_command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    result = run("effects model.json --state bad --scale points --base-score 500 --plot age.png")
    expected = model.effects("bad", scale="points", base_score=500)
    table = pd.read_csv(io.StringIO(result.stdout))
    np.testing.assert_allclose(table[["effect", "lower", "upper"]], expected[["effect", "lower", "upper"]])
    assert table.value[1:].tolist() == expected.value[1:].tolist() and Path("age.png").stat().st_size
    for options in ("--plot x.png --plot-column agee", "--plot-column age", "--state poor", "-o model.json"):
        assert run(f"effects model.json {options}").exit_code == 2
    assert run("convert fig1 own.xdsl").exit_code == run("effects own.xdsl -t Payment -o own.parquet").exit_code == 0
    assert pd.read_parquet("own.parquet").lower.isna().all()


@pytest.mark.parametrize("values", [(0, 0.5, 1), np.float32([0.1, 0.2, 0.3])], ids=["halves", "float32"])
def test_a_few_fractions_are_labelled_with_their_own_values(loans, values, tmp_path):
    X = pd.DataFrame({"dose": np.resize(values, 400)})
    BNClassifier("naive", objective="likelihood", draws=0).fit(X, loans[1]).save(tmp_path / "model.json")
    model = BNClassifier.load(tmp_path / "model.json")
    labels = [f"{value:g}" for value in values]
    assert model.explain(X[:3]).value.dropna().tolist() == labels
    assert model.effects()[1:][["value", "kind"]].to_numpy().tolist() == [[label, "number"] for label in labels]
    with warnings.catch_warnings(action="error"):  # A number between them still falls in a bin.
        assert model.explain({"dose": values[1] + 0.01}).value[1] == labels[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["german_credit", "adult", "telco_churn"])
@pytest.mark.filterwarnings("ignore:.* are pooled", "ignore:.*rare or unknown")
def test_reasons_agree_with_the_model_on_public_tables(corpus, name):
    """Sharing an interaction evenly allows a correlation as low as 0.943; the docstring of `explain` says why.

    That bound is for complete rows. In the others a value also moves the line `(gaps)`, which is no column's.
    """
    frame = jaxbn.read_table(next(corpus.glob(f"*/{name}.csv*")))
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    train = np.random.default_rng(0).random(len(y)) < 0.7
    model = BNClassifier().fit(X[train], y[train])
    cases = X[~train][:3000]
    in_all_rows = agreement(model, X[train], cases)
    in_complete_rows = agreement(model, X[train], cases.dropna())
    matters = in_all_rows.spread >= MATTERS
    assert matters.sum() >= 10 and in_all_rows.correlation[matters].median() > 0.98
    assert in_complete_rows.correlation[matters].min() > 0.94
