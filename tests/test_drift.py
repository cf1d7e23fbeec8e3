"""Drift: its tests against independent ones, its false alarms, and what the fit keeps for it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError
from jaxbn.cli.app import app
from jaxbn.columns.column import Column
from jaxbn.drift import chance
from jaxbn.drift.chance import Histogram
from jaxbn.drift.counting import NewColumn
from jaxbn.drift.lines import column_line
from jaxbn.fitted.score_bins import _without_own_counts
from jaxbn.storage.model_file import _checksum

DATA = Path(__file__).parent / "data"
pytestmark = pytest.mark.filterwarnings("ignore::jaxbn.Notice")


def rows(n, seed, positive=0.3):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < positive
    X = pd.DataFrame({"age": rng.normal(40 + 8 * y, 10), "debt": rng.lognormal(0.5 * y)})
    X["=home"] = np.where(rng.random(n) < 0.3 + 0.4 * y, "rent", "own")
    X["kids"] = rng.integers(3, size=n)
    return X, pd.Series(np.where(y, "bad", "good"), name="y")


def counted(**options):
    return BNClassifier("naive", objective="likelihood", draws=0, **options)


def histogram(cases):
    return Histogram(np.array(cases, float), np.array(cases, float))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "model.json"
    counted().fit(*rows(1000, 0)).save(path)
    return path


@pytest.fixture
def model(path):
    return BNClassifier.load(path)


@pytest.fixture
def new():
    return rows(1000, 1)[0]


def lines(model, X, *arguments, **options):
    return model.drift(X, *arguments, **options).set_index("column")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 30), st.integers(0, 300), st.integers(100, 3000), st.integers(1000, 100_000))
def test_two_shares_follows_fishers_test_into_the_tails(old, new, old_total, new_total):
    table = [[old, old_total - old], [new, new_total - new]]
    exact = min(1, 2 * min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater")))
    p_value = chance.two_shares(old, old_total, new, new_total)
    if exact > 1e-7:
        assert p_value > 0.5 * exact
    if min(old, new) >= 5 and exact > 1e-7:
        assert p_value < 2 * exact


def test_trend_and_homogeneity_match_scipy():
    old, new = histogram([200, 210, 190, 200]), histogram([120, 150, 160, 170])
    values = [np.repeat(range(4), sample.cases.astype(int)) for sample in (old, new)]
    rise, p_value = chance.trend(old, new, chance.midranks(old, new))
    assert rise > 0
    assert p_value == pytest.approx(stats.mannwhitneyu(*values, use_continuity=False).pvalue, rel=0.02)
    table = [old.cases, new.cases]
    assert chance.homogeneity(old, new) == pytest.approx(
        max(stats.chi2_contingency(table, lambda_=k)[1] for k in (0, 1))
    )


@pytest.mark.parametrize("sizes", [(300, 100_000), (100_000, 100), (500, 500)])
def test_rare_and_unseen_categories_raise_few_false_alarms(sizes):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, 201) ** 1.5
    p_values = []
    for _ in range(300):
        old, new = (rng.multinomial(size, shares / shares.sum()) for size in sizes)
        seen = old > 0
        counts = NewColumn(histogram([*new[seen], 0, new[~seen].sum(), 0, 0]), present=True)
        column = Column("x", tuple(range(seen.sum())))
        p_values.append(column_line(column, histogram([*old[seen], 0, 0, 0, 0]), counts).p_value)
    assert np.mean(np.array(p_values) < 0.05) <= 0.05


def test_the_index_is_the_usual_one_and_chance_is_its_mean(model, new):
    edges = [-np.inf, *model.cuts_["age"], np.inf]
    p, q = (np.histogram(X.age, edges)[0] / 1000 for X in (rows(1000, 0)[0], new))
    result = lines(model, new)
    assert result.psi["age"] == pytest.approx((q - p) @ np.log(q / p))
    assert result.psi_by_chance["age"] == pytest.approx(4 * (1 / 1000 + 1 / 1000))
    assert result.index.tolist() == ["(score)", "=home", "age", "debt", "kids"] and not result.alarm.any()


@pytest.mark.parametrize(("name", "sign", "words"), [("age", 1, "higher"), ("debt", -1, "lower")])
def test_a_small_shift_is_found_with_its_direction(model, new, name, sign, words):
    new[name] += sign * 0.3 * new[name].std()
    result = lines(model, new).drop("(score)")
    assert result.index[result.alarm].tolist() == [name] and words in result.change[name]


def test_a_large_index_from_few_rows_is_no_alarm_and_a_tiny_one_is_called_tiny(model, new):
    few = lines(model, new[:12])
    assert few.psi.max() > 0.25 and not few.alarm.any()
    X, y = rows(1000, 0)
    large = counted().fit(X, y, sample_weight=np.full(1000, 1000))
    weights = np.where(X["=home"] == "rent", 1100, 1000)
    line = lines(large, X, weights).loc["=home"]
    assert line.alarm and line.magnitude == "tiny" and line.change.startswith("more 'rent'")
    assert not lines(large, X, weights, min_psi=0.1).alarm.any()
    assert not lines(large, X, weights, weighting="sampling").alarm.any()


def test_gaps_unseen_values_and_broken_columns(model, new):
    changed = new.assign(age=new.age.mask(new.index < 100), debt=new.debt * 1000, kids=new.kids.mask(new.index < 50, 7))
    changed.loc[:39, "=home"] = "boat"
    result = lines(model, changed)
    assert result.alarm.all() and (result.gaps_new["age"], result.gaps_training["age"]) == (0.1, 0)
    assert result.change["age"] == "more gaps (0% to 10%)" and "other units?" in result.change["debt"]
    assert result.unseen[["=home", "kids"]].tolist() == [0.04, 0.05]
    assert result.unseen_values[["=home", "kids"]].tolist() == ["'boat'", "'7'"]
    assert result.above_range["debt"] == np.mean(changed.debt > rows(1000, 0)[0].debt.max())
    result = lines(model, new.drop(columns="kids").assign(age=None, debt="much"))
    assert result.change[["kids", "age"]].tolist() == ["absent from the table", "all blank"]
    assert result.change["debt"].startswith("cannot be read") and result.alarm[["kids", "age", "debt"]].all()


def test_weights_and_batches_count_as_the_rows_do(model, new):
    weights = np.random.default_rng(0).integers(3, size=500)
    new = new[:500].assign(w=weights)
    repeated = model.drift(new.loc[new.index.repeat(weights)])
    pd.testing.assert_frame_equal(model.drift(new, weights), repeated)
    pd.testing.assert_frame_equal(model.drift(iter([new[:250], new[250:]]), "w"), repeated)


def test_bad_requests_are_refused(model, new):
    for arguments, options, words in [
        ((new[:0],), {}, "no rows"),
        ((new, "weight"), {}, "weight"),
        ((new.add_prefix("x_"),), {}, "None of the model's columns"),
        ((iter([new]), np.ones(1000)), {}, "name of a column"),
        ((new,), {"alpha": 2}, "alpha"),
        ((new,), {"min_psi": -1}, "0 or more"),
    ]:
        with pytest.raises(JaxbnError, match=words):
            model.drift(*arguments, **options)


def test_held_out_scores_are_those_of_a_fit_without_the_row():
    X, y = rows(1000, 0)
    model = counted().fit(X, y)
    held_out = model.predict_log_proba(X)[0] + _without_own_counts(model._model, model._profile.scores)[0]
    refit = counted(cuts=model.cuts_).fit(X[1:], y[1:])
    assert np.diff(held_out) == pytest.approx(np.diff(refit.predict_log_proba(X)[0]))


def test_a_pickle_holds_no_rows_and_compares_as_the_file_does(model, new):
    copy = pickle.loads(pickle.dumps(counted().fit(*rows(1000, 0))))
    assert [type(bins).__name__ for bins in copy._profile.scores] == ["ScoreBins"]
    pd.testing.assert_frame_equal(copy.drift(new), model.drift(new))


def test_batches_keep_the_columns_right_and_say_that_the_score_is_gone(new):
    X, y = rows(1000, 0)
    later = X.assign(kids=X.kids.mask(X.index < 100, 9), **{"=home": "boat"})
    model = counted().partial_fit(X, y).partial_fit(later, y.mask(y.index < 300, "arrears"))
    result = model.drift(pd.concat([X, later])).set_index("column")
    assert result.psi[["age", "debt", "=home"]].tolist() == pytest.approx([0, 0, 0]) and not result.alarm.any()
    assert result.change["(score)"].startswith("not compared") and np.isnan(result.p_value["(score)"])


def test_class_shares_give_the_population_to_compare_with():
    model = counted().fit(*rows(1000, 0, positive=0.5))
    population = rows(1000, 1, positive=0.05)[0]
    assert lines(model, population).change["(score)"].endswith("is lower")
    result = model.set_params(class_shares={"bad": 0.05, "good": 0.95}).drift(population)
    assert result.attrs["reference"] == "population" and not result.alarm.any()
    with pytest.warns(jaxbn.Notice, match="more like the training sample"):
        assert not model.drift(rows(1000, 2, positive=0.5)[0]).alarm.any()


def test_old_files_and_networks_say_to_fit_again(tmp_path, new):
    BNClassifier.load(DATA / "loans_v2_counted.json").save(tmp_path / "again.json")
    network = BNClassifier.from_network(jaxbn.example_network("fig1"), "Payment")
    for model in (BNClassifier.load(tmp_path / "again.json"), BNClassifier.load(DATA / "loans_v3.json"), network):
        with pytest.raises(JaxbnError, match="fit it again"):
            model.drift(new)


def test_a_damaged_profile_is_refused(path, tmp_path):
    document = json.loads(path.read_text())
    document["model"]["profile"]["columns"]["age"]["cases"] = [[1, 2]]
    document["sha256"] = _checksum(document["model"])
    (tmp_path / "damaged.json").write_text(json.dumps(document))
    with pytest.raises(JaxbnError, match="damaged"):
        BNClassifier.load(tmp_path / "damaged.json")


def test_the_command(path, new, tmp_path):
    def run(table, *options):
        table.to_csv(tmp_path / "new.csv", index=False)
        return CliRunner().invoke(app, ["drift", *map(str, (path, tmp_path / "new.csv", *options))])

    calm = run(pd.concat([new[:9], new[:0].reindex([0]), new[9:]]), "--fail-on-alarm")
    assert calm.exit_code == 0 and calm.stdout.startswith("No alarm in 1,000 new rows against 1,000 training rows.")
    moved = new.assign(age=new.age + 5, debt="75%")
    assert run(moved).exit_code == 0
    result = run(moved, "--fail-on-alarm", "--json", "-o", tmp_path / "out.csv", "--plot", tmp_path / "age.svg")
    by_column = {line["column"]: line for line in json.loads(result.stdout)["drift"]}
    assert result.exit_code == 3 and by_column["age"]["change"] == "higher" and by_column["debt"]["psi"] is None
    assert "'=home" in pd.read_csv(tmp_path / "out.csv")["column"].tolist() and (tmp_path / "age.svg").exists()


@pytest.mark.slow
def test_a_streamed_file_keeps_all_rows_and_a_score(tmp_path, monkeypatch, new):
    X, y = rows(3000, 0)
    X.assign(y=y).to_parquet(tmp_path / "train.parquet")
    monkeypatch.setattr("jaxbn.io.tables.BATCH_CELLS", 5000)
    model = jaxbn.fit_file(counted(), tmp_path / "train.parquet", "y")
    assert lines(model, X).psi.tolist() == pytest.approx([0] * 5, abs=1e-9)
    assert lines(model, new.assign(age=new.age + 10)).change["(score)"] == "the probability of 'bad' is higher"


@pytest.mark.slow
def test_an_overfitted_model_raises_no_alarm_for_its_score():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(5300, 30))).add_prefix("v")
    model = BNClassifier(objective="likelihood", draws=0).fit(X[:300], rng.integers(2, size=300))
    in_sample, fresh = (model.predict_proba(part).max(1) for part in (X[:300], X[300:]))
    assert stats.ks_2samp(in_sample, fresh).pvalue < 1e-6 and not model.drift(X[300:]).alarm[0]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_the_default_model_keeps_no_counts_by_class(tmp_path, classes):
    def table(seed):
        X, y = rows(1000, seed)
        X["debt"] = X.debt.mask((y == "bad") & (X.index % 2 == 0))
        return X, y if classes == 2 else y.mask((y == "good") & (X.kids == 0), "fair")

    X, y = table(0)
    model = BNClassifier().fit(X, y)
    left_out = model._profile.scores.left_out[:, model._model.order]
    assert np.mean(left_out.argmax(1) == model.predict_proba(X).argmax(1)) > 0.9
    model.save(tmp_path / "model.json")
    profile = json.loads((tmp_path / "model.json").read_text())["model"]["profile"]
    assert all(len(counts["cases"]) == 1 for counts in profile["columns"].values())
    loaded = BNClassifier.load(tmp_path / "model.json")
    new = table(1)[0]
    result = lines(loaded, new)
    assert not result.alarm.any() and result.gaps_training["debt"] == X.debt.isna().mean()
    assert lines(loaded, new.assign(age=new.age + 10)).alarm[["(score)", "age"]].all()
