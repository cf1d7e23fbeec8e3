"""Drift: its tests against independent ones, its false alarms, and what the fit keeps for it."""

import json
import pickle
import warnings
from collections import Counter
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError
from jaxbn.classifier.drift import chance
from jaxbn.classifier.drift.chance import Histogram
from jaxbn.classifier.drift.counting import NewColumn
from jaxbn.classifier.drift.lines import column_line
from jaxbn.classifier.fitted.score_bins import _without_own_counts
from jaxbn.classifier.storage.model_file import _checksum
from jaxbn.cli.app import app
from jaxbn.tables.columns.column import Column

DATA = Path(__file__).parents[1] / "data"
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
        unseen = Counter(np.flatnonzero(new * ~seen).tolist())
        counts = NewColumn(histogram([*new[seen], 0, new[~seen].sum(), 0, 0]), unseen=unseen, present=True)
        column = Column("x", tuple(range(seen.sum())))
        p_values.append(column_line(column, histogram([*old[seen], 0, 0, 0, 0]), counts).p_value)
    assert np.mean(np.array(p_values) < 0.05) <= 0.05


@pytest.mark.parametrize("is_numeric", [False, True])
def test_a_tail_that_training_barely_saw_is_no_drift(is_numeric):
    # In both samples 92% are zeros. Training saw eight other values once each, and the new rows have mostly others.
    states = tuple(range(0, 90, 10))
    column = Column("x", states, tuple(range(5, 80, 10)), (0, 80)) if is_numeric else Column("x", states)
    old = histogram([92, *[1] * 8, 0, 0, 0, 0])
    new = NewColumn(histogram([9200, *[2] * 8, 0, 784, 0, 0]), present=True)
    assert column_line(column, old, new).p_value > 0.05


@settings(max_examples=60, derandomize=True, deadline=None)
@given(*[st.lists(st.sampled_from([0, 0, 0.3, 1, 2, 40, 1e8]), min_size=8, max_size=8)] * 2, st.integers(0, 2))
@pytest.mark.filterwarnings("error")
def test_any_counts_give_an_index_and_a_p_value_and_equal_ones_no_alarm(old, new, kind):
    column = [
        Column("x", ("a", "b", "c", "d")),
        Column("x", (0, 1, 2, -999), (0.5, 1.5), (0, 2), codes=(-999,)),
        Column("x", ("low", "high", -999, "(blank)"), (0.5,), (0, 2), codes=(-999,), blank=True),
    ][kind]
    # Only some of the bins after the states can be filled: in training just that of the gaps.
    old = histogram(np.multiply(old, [1, 1, 1, kind < 2, 1, 0, 0, 0]))
    new = histogram(np.multiply(new, [1, 1, 1, kind < 2, 1, kind < 2, kind == 2, kind == 2]))
    assume(old.total and new.total)
    line = column_line(column, old, NewColumn(new, present=True))
    assert 0 <= line.fields["psi"] < np.inf and all(finding.p_value >= 0 for finding in line.findings)
    same = column_line(column, old, NewColumn(old, present=True))
    assert same.fields["psi"] == 0 and same.p_value > 0.99


def test_the_index_is_the_usual_one_and_chance_is_its_mean(model, new):
    edges = [-np.inf, *model.cuts_["age"], np.inf]
    p, q = (np.histogram(X.age, edges)[0] / 1000 for X in (rows(1000, 0)[0], new))
    result = lines(model, new)
    assert result.psi["age"] == pytest.approx((q - p) @ np.log(q / p))
    assert result.psi_by_chance["age"] == pytest.approx(4 * (1 / 1000 + 1 / 1000))
    assert result.index.tolist() == ["(score)", "=home", "age", "debt", "kids"] and not result.alarm.any()


def test_the_index_of_the_score_is_that_of_the_training_deciles(model, new):
    [bins] = model.fitted_.profile.scores
    edges = [0, *expit(bins.cuts), 1]
    new = new.assign(age=new.age + 3)
    p, q = (np.histogram(model.predict_proba(X)[:, 0], edges)[0] / 1000 for X in (rows(1000, 0)[0], new))
    assert p == pytest.approx([0.1] * 10, abs=0.04)
    assert lines(model, new).psi["(score)"] == pytest.approx((q - p) @ np.log(q / p))


def test_a_shift_within_the_bins_is_found_by_the_rows_that_leave_the_heap(new, tmp_path):
    def with_zeros(X):
        return X.assign(debt=(X.debt + 1000).where(X.index % 10 == 0, 0.1))

    X, y = rows(1000, 0)
    counted().fit(with_zeros(X).astype({"debt": "float32"}), y).save(tmp_path / "model.json")
    model = BNClassifier.load(tmp_path / "model.json")
    assert list(model.fitted_.profile.heaps) == ["debt"]  # No value of a column without a heap is kept.
    new = with_zeros(new)
    line = lines(model, new).loc["debt"]
    assert not line.alarm and line.below_range == 0  # The 0.1 of float32 is a little above that of float64.
    line = lines(model, new.assign(debt=new.debt.replace(0.1, 90))).loc["debt"]
    assert line.alarm and line.change == "fewer at exactly 0.1 (100% to 0% of its bin)"


@pytest.mark.parametrize(("name", "sign", "words"), [("age", 1, "higher"), ("debt", -1, "lower")])
def test_a_small_shift_is_found_with_its_direction(model, new, name, sign, words):
    new[name] += sign * 0.3 * new[name].std()
    result = lines(model, new).drop("(score)")
    assert result.index[result.alarm].tolist() == [name] and words in result.change[name]


def test_a_large_index_from_few_rows_is_no_alarm_and_a_tiny_one_is_called_tiny(model, new):
    few = lines(model, new[:12])
    assert few.psi.max() > 0.25 and not few.alarm.any()
    X, y = rows(1000, 0)
    large = counted(weighting="frequency").fit(X, y, sample_weight=np.full(1000, 1000))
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
    assert result.change["(score)"] == "not compared, since a column cannot be read"
    assert lines(model, new.assign(extra=1)[["extra", *new.columns[::-1]]]).equals(lines(model, new))


def test_weights_and_batches_count_as_the_rows_do(model, new):
    weights = np.random.default_rng(0).integers(3, size=500)
    new = new[:500].assign(w=weights)
    repeated = model.drift(new.loc[new.index.repeat(weights)], weighting="frequency")
    pd.testing.assert_frame_equal(model.drift(new, weights, weighting="frequency"), repeated)
    pd.testing.assert_frame_equal(model.drift(iter([new[:250], new[250:]]), "w", weighting="frequency"), repeated)
    relative = [model.drift(new, weights * unit, weighting="sampling") for unit in (1e-200, 1e200)]
    pd.testing.assert_frame_equal(*relative)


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
    held_out = model.predict_log_proba(X)[0] + _without_own_counts(model.fitted_.model, model.fitted_.profile.scores)[0]
    refit = counted(cuts=model.cuts_).fit(X[1:], y[1:])
    assert np.diff(held_out) == pytest.approx(np.diff(refit.predict_log_proba(X)[0]))


def test_a_pickle_holds_no_rows_and_compares_as_the_file_does(model, new):
    copy = pickle.loads(pickle.dumps(counted().fit(*rows(1000, 0))))
    assert [type(bins).__name__ for bins in copy.fitted_.profile.scores] == ["ScoreBins"]
    pd.testing.assert_frame_equal(copy.drift(new), model.drift(new))
    sizes = [len(pickle.dumps(counted().fit(*rows(n, 0)))) for n in (4000, 40_000)]
    assert sizes[1] < sizes[0] + 36_000  # A row would take several bytes.


def test_batches_keep_the_columns_right_and_say_that_the_score_is_gone(new):
    X, y = rows(1000, 0)
    later = X.assign(kids=X.kids.mask(X.index < 100, 9), **{"=home": "boat"})
    model = counted().partial_fit(X, y).partial_fit(later, y.mask(y.index < 300, "arrears"))
    result = model.drift(pd.concat([X, later])).set_index("column")
    assert result.psi.drop("(score)").tolist() == pytest.approx([0] * 4) and not result.alarm.any()
    assert result.change["(score)"].startswith("not compared") and np.isnan(result.p_value["(score)"])


def test_a_batch_that_is_refused_leaves_no_trace(model, new, monkeypatch):
    before = model.drift(new)
    monkeypatch.setattr("jaxbn.classifier.streaming.notice_biased_batch", lambda _: jaxbn.errors.notify("Biased."))
    X, y = rows(1000, 0)
    with warnings.catch_warnings(action="error"), pytest.raises(jaxbn.Notice):
        model.partial_fit(X.assign(**{"=home": "boat"}), y)
    pd.testing.assert_frame_equal(model.drift(new), before)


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
    for model in (
        BNClassifier.load(DATA / "loans_v2_laplace.json"),
        BNClassifier.load(tmp_path / "again.json"),
        network,
    ):
        with pytest.raises(JaxbnError, match="fit it again"):
            model.drift(new)


def test_a_saved_profile_of_format_3_still_matches_its_training_rows(loans):
    X = loans[0].assign(amount=loans[0].amount.mask(loans[0].index < 100, 0))
    model = BNClassifier.load(DATA / "loans_v3_profile.json")
    assert model.drift(X).psi.tolist() == pytest.approx([0] * 4)
    assert lines(model, X.replace(0, 1)).change["amount"].startswith("fewer at exactly 0")


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["columns", "age", "cases"], [[1, 2]]),
        (["columns", "age", "cases", 0, 0], np.inf),
        (["columns", "age", "squares"], [-1] * 6),
        (["columns"], {}),
        (["scores", 0, "cuts", 0], 99),
        (["scores", 0, "class"], 2),
        (["heaps"], {"age": {"value": 1, "cases": 2, "cases_in_bin": 0}}),
        (["strays"], {"kids": None}),
    ],
)
def test_a_damaged_profile_is_refused(path, tmp_path, keys, value):
    document = json.loads(path.read_text())
    reduce(getitem, keys[:-1], document["model"]["profile"])[keys[-1]] = value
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
    heavy = new.assign(w=1000)
    assert run(heavy, "--weights", "w", "--sampling-weights").stdout == calm.stdout
    by_default = run(heavy, "--weights", "w")
    assert by_default.stdout == calm.stdout and "read as relative" in by_default.stderr
    assert run(heavy, "--weights", "w", "--frequency-weights").stdout != calm.stdout
    assert run(moved, "--plot-column", "age").exit_code == 2


def test_the_plot_shows_both_samples_shares(model, new):
    result = model.drift(new.assign(**{"=home": np.where(new.index < 250, "$x$", "own")}))
    ax = jaxbn.plot_drift(result, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["own", "rent", "(unseen)"]
    own = np.mean(rows(1000, 0)[0]["=home"] == "own")
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([own, 1 - own, 0, 0.75, 0, 0.25])
    assert jaxbn.plot_drift(result, "(score)", Figure().subplots()).get_ylabel() == "the probability of 'bad'"


@pytest.mark.slow
def test_a_streamed_file_keeps_all_rows_and_a_score(tmp_path, monkeypatch, new):
    X, y = rows(3000, 0)
    X.assign(y=y).to_parquet(tmp_path / "train.parquet")
    monkeypatch.setattr("jaxbn.tables.io.tables.BATCH_CELLS", 5000)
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
    left_out = model.fitted_.profile.scores.left_out[:, model.fitted_.model.order]
    assert np.mean(left_out.argmax(1) == model.predict_proba(X).argmax(1)) > 0.9
    model.save(tmp_path / "model.json")
    profile = json.loads((tmp_path / "model.json").read_text())["model"]["profile"]
    assert all(len(counts["cases"]) == 1 for counts in profile["columns"].values())
    loaded = BNClassifier.load(tmp_path / "model.json")
    new = table(1)[0]
    result = lines(loaded, new)
    assert not result.alarm.any() and result.gaps_training["debt"] == X.debt.isna().mean()
    assert lines(loaded, new.assign(age=new.age + 10)).alarm[["(score)", "age"]].all()


@pytest.mark.slow
def test_rows_that_the_fit_gave_no_weight_are_still_compared(loans):
    """Only bad loans have gaps. To keep those from being evidence, the fit gives their rows the weight 0."""
    X, y = loans
    X = X.assign(age=X.age.mask((y == "bad") & (X.index % 2 == 0)))
    drift = BNClassifier(gaps="random").fit(X, y).drift(X)
    assert not drift.alarm.any() and drift.psi.tolist() == pytest.approx([0] * 4, abs=1e-9)
