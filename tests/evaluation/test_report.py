import base64
import copy
import os
import re
import shutil
import subprocess
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import expit, logit
from sklearn.metrics import precision_score, recall_score
from typer.testing import CliRunner

import jaxbn
from jaxbn.cli.app import app
from jaxbn.evaluation.report import examples, settings, thresholds, verdict, wording
from jaxbn.evaluation.report.effect_panels import effects_of

pytestmark = pytest.mark.filterwarnings("ignore::jaxbn.Notice")

HOSTILE = "<script>alert(1)</script> $x^{$"
SECTIONS = ["Verdict", "Against other models", "Calibration", "Effects", "Where it is wrong", "Decisions", "Data"]


def applicants(n, seed, shift=0.0):
    """Simulated applicants, of whom about a tenth are "late". Age raises the risk, though the old owe less."""
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 70, n)
    debt = np.round(50 - 0.6 * age + rng.normal(0, 6, n) + shift, 1)
    site = rng.choice(["north", "south", "west"], n)
    risk = expit(-3.2 + 0.06 * (age - 45) + 0.22 * (debt - 23))
    y = pd.Series(np.where(rng.random(n) < risk, "late", "paid"), name="loan")
    return pd.DataFrame({"age": age, "debt": debt, "site": site}), y


def written(evaluation, folder, **options):
    jaxbn.write_report(evaluation, folder / "report.html", **options)
    return BeautifulSoup((folder / "report.html").read_text("utf-8"), "html.parser")


def words(tag):
    return " ".join(tag.text.split())


def cells(soup, name):
    """The text of a table's cells, without its headings."""
    return [[words(cell) for cell in line("td")] for line in soup.find(id=name)("tr") if line.td]


def picture_words(soup):
    """The text in each picture, by the picture's description."""
    pictures = {image["alt"]: base64.b64decode(image["src"].partition(",")[2]) for image in soup("img")}
    return {name: " ".join(" ".join(ElementTree.fromstring(svg).itertext()).split()) for name, svg in pictures.items()}


def concerns(soup):
    return [heading.text for heading in soup.select("#verdict dt.off")]


def numbers(text):
    return [float(found) for found in re.findall(r"-?\d+\.?\d*", text.replace("\N{MINUS SIGN}", "-").replace(",", ""))]


@pytest.fixture(scope="module")
def model():
    return jaxbn.BNClassifier("tan", objective="likelihood", bins=4, prior=1).fit(*applicants(2000, 0))


@pytest.fixture(scope="module")
def validation(model):
    return jaxbn.validate(model, *applicants(2000, 1), by="site", folds=2)


@pytest.fixture(scope="module")
def soup(validation, tmp_path_factory):
    return written(validation, tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """A report by the command, with costs and cross-validation, on a table whose names look like markup."""
    folder = tmp_path_factory.mktemp("command")
    X, y = applicants(400, 2, shift=8)
    X = X.assign(site=X.site.replace("west", "租 <b>$5_$"), debt=X.debt.mask(X.index < 90), id=range(400))
    table = X.rename(columns={"age": HOSTILE}).assign(loan=y.replace("late", "_bad & $worse$"))
    table.to_csv(folder / "a.csv", index=False)
    champion = folder / "<i>$x^{$.json"
    jaxbn.BNClassifier(prior=1, draws=0).fit(table[["debt"]], table.loan).save(champion)
    line = f"report {folder}/a.csv -t loan -o {folder}/a.html --costs 0,5;1,0 --folds 2 --prior 1 --by site --no-peers"
    line += f" --against {champion}"
    with matplotlib.rc_context({"text.usetex": True}):  # A user's own style must play no part.
        assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
    return folder / "a.html"


@pytest.mark.long
def test_the_report_stands_alone_and_keeps_text_as_text(page):
    soup = BeautifulSoup(page.read_text("utf-8"), "html.parser")
    assert not soup.find_all(["script", "link", "a", "i"])
    assert HOSTILE in soup.text
    assert "Over a fifth of 'debt' is missing" in soup.text
    assert "free text: 'id'" in soup.find(id="notices").text
    assert "Most worth finding out: debt" in soup.text
    drawn = " ".join(picture_words(soup).values())
    assert HOSTILE in drawn and "租 <b>$5_$" in drawn and "_bad & $worse$" in drawn
    champion = "<i>$x^{$.json"
    assert champion in drawn and cells(soup, "peers")[1][0] == champion and champion in soup.find(id="verdict").text


@pytest.mark.slow
def test_the_report_states_its_version_date_settings_and_gini(soup, validation):
    origin = words(soup.find(id="origin"))
    assert f"jaxbn {jaxbn.__version__}" in origin and (date.today() - date.fromisoformat(origin[-10:])).days in (0, 1)
    stated = "Settings. bins = 4; objective = likelihood; prior = 1; structure = tan. The others are the defaults."
    assert words(soup.find(id="settings")) == stated
    expected = 2 * (validation.auc + validation.auc_error * np.array([0, -1.96, 1.96])) - 1
    gini = cells(soup, "peers")[0][4]
    assert numbers(gini) == pytest.approx(expected, abs=6e-4) and f"Gini is {gini}" in words(soup.find(id="verdict"))


def test_settings_are_named_and_objects_are_not_quoted(model):
    def own_loss(network, batch, secret):
        return secret

    changed = copy.copy(model).set_params(
        monotonic_cst=[1, -1, 0],
        cuts={0: np.array([30, 45.5])},
        class_shares=[0.1, 0.9],
        objective=partial(own_loss, secret="a row of the table"),
        random_state=np.random.RandomState(0),
    )
    chosen = settings.chosen_settings(changed)
    assert chosen["cuts"] == "age: (30, 45.5)" and chosen["class_shares"] == "late: 0.1, paid: 0.9"
    assert chosen["objective"] == "given as partial" and chosen["random_state"] == "given as RandomState"
    assert settings.constraints(changed) == [
        "The probability of loan = paid never falls as age rises.",
        "The probability of loan = paid never rises as debt rises.",
    ]


@pytest.mark.long
def test_with_costs_the_decisions_lead_with_them(page):
    soup = BeautifulSoup(page.read_text("utf-8"), "html.parser")
    assert "deciding 'paid' when the truth is '_bad & $worse$', at 5" in soup.find(id="verdict").text
    assert soup.find("h2", string="Decisions").find_next("h3").text == "At the costs given"
    assert soup.select_one("#thresholds .own td").text == "16.7%"  # This is 1 / (1 + 5).


def test_sections_come_in_a_validators_order_with_the_graph_last_and_small(soup):
    assert [heading.text for heading in soup("h2")] == SECTIONS
    assert soup("img")[-1].parent is soup.select_one(".side > #graph")
    names = [line[0] for line in cells(soup, "peers")]
    assert names == ["This model", "Logistic regression", "Boosting", "Counted naive Bayes", "Class shares alone"]


def test_a_rare_class_without_costs_does_not_lead_with_decisions_at_a_half(soup):
    assert "most probable class" not in soup.find(id="verdict").text
    assert "Accuracy" not in soup.find(id="peers").text
    assert soup.find("h2", string="Decisions").find_next("h3").text == "Choosing a threshold"
    assert "Confusion matrix" not in picture_words(soup)


def test_text_and_every_plot_speak_of_the_rarer_class_or_the_one_named(soup, validation, tmp_path):
    """The rarer class is the first here, where `effects` and `explain` would by default take the second."""
    pages = {"late": soup, "paid": written(validation.about("paid"), tmp_path)}
    for name, other in (("late", "paid"), ("paid", "late")):
        assert f"loan = {other}" not in pages[name].text
        for title, text in picture_words(pages[name]).items():
            assert other not in text
            assert f"loan = {name}" in text or "lead" in title or "graph" in title
    lowest, highest = (numbers(" ".join(cells(pages[name], "terms")[0][3:])) for name in pages)
    assert lowest == pytest.approx(1 / np.array(highest[::-1]), rel=0.06)


def test_effects_are_adjusted_and_numbers_are_curves(soup, model):
    """Taken alone, age looks protective. The report draws what the model does with it, over a number line."""
    alone = model.evidence().query("column == 'age' and state == 'late'").probability
    assert alone.iloc[0] > alone.iloc[-1]
    drawn = picture_words(soup)
    assert not any("unadjusted" in text for text in drawn.values())
    assert {30, 40, 50, 60} <= set(numbers(drawn["Adjusted effect of age"]))
    assert "(" not in drawn["Adjusted effect of age"]
    adjusted = model.effects("late", scale="odds_ratio").query("term == 'age'").effect
    [line] = [line for line in cells(soup, "terms") if line[0] == "age"]
    assert numbers(" ".join(line[3:])) == pytest.approx([adjusted.min(), adjusted.max()], rel=0.05)


@pytest.mark.parametrize("error", [0, 1.2])
def test_calibration_has_one_verdict_which_wide_intervals_do_not_excuse(validation, tmp_path, error):
    """The outcomes are drawn from the predictions, with the log-odds `error` too low. Every interval is 0 to 1."""
    risk = expit(logit(validation.proba[:, 0]) + error)
    truth = (np.random.default_rng(1).random(validation.rows) > risk).astype(int)
    wide = replace(validation, truth=truth, lower=0 * validation.lower, upper=1 + 0 * validation.upper, by=None)
    soup = written(wide, tmp_path)
    off = 0
    for _, _, predicted, observed, judgement in cells(soup, "bands"):
        _, low, high = numbers(observed)
        assert (judgement == "within chance") == (low <= numbers(predicted)[0] <= high)
        off += judgement == "too low"
    assert bool(off) == bool(error) == ("Calibration" in concerns(soup))
    sentence = words(soup.find(id="calibration"))
    assert sentence in words(soup.find(id="verdict"))
    assert (f"off by more than chance in {off} of" if error else "In every band") in sentence


@pytest.mark.slow
def test_an_effect_that_rests_on_a_rare_combination_gets_a_caution(tmp_path):
    """Students are a little safer than others who earn as little. The few who earn much are far riskier."""
    groups = {("yes", "low"): (300, 20), ("no", "low"): (200, 20), ("no", "high"): (490, 49), ("yes", "high"): (10, 8)}
    rows = [(*key, "late" if k < late else "paid") for key, (n, late) in groups.items() for k in range(n)]
    table = pd.DataFrame(rows, columns=["student", "income", "loan"])
    model = jaxbn.BNClassifier("tan", objective="likelihood").fit(table[["student", "income"]], table.loan)
    assert model.effects("late").query("term == 'student' and value == 'yes'").effect.item() > 0
    cautions = words(written(jaxbn.validate(model, table, peers=False), tmp_path).find(id="reversed"))
    assert "effect of student alone. In 50% of these rows" in cautions  # Those are all who earn little.
    model.set_params(structure="naive").fit(table[["student", "income"]], table.loan)
    assert not effects_of(jaxbn.validate(model, table, peers=False)).reversed


def test_decisions_must_beat_the_one_decision_that_suits_these_rows(model):
    """Most of these rows are late, so calling everyone late is hard to beat. Training's shares would call no one."""
    X, y = applicants(2000, 1)
    kept = (y == "late") | (np.arange(2000) < 60)
    share_paid = (y[kept] == "paid").mean()
    evaluation = jaxbn.validate(copy.copy(model).set_params(costs=[[0, 2], [1, 0]]), X[kept], y[kept], peers=False)
    finding = verdict.findings(evaluation, None)["Decisions"]
    assert finding.is_concern and numbers(finding.words)[1] == pytest.approx(share_paid, abs=1e-3)
    assert numbers(verdict.accuracy(evaluation))[1] == pytest.approx(100 * (1 - share_paid), abs=0.1)


def test_intervals_from_a_few_groups_follow_students_t(validation):
    grouped = replace(validation, groups=np.arange(validation.rows) % 3)
    assert wording.with_interval(validation, 5, 1) == "5.00 (3.04 to 6.96)"
    assert wording.with_interval(grouped, 5, 1) == "5.00 (0.70 to 9.30)"


def test_a_case_is_called_clear_only_if_it_is(validation):
    def titles(*lines):
        cases = pd.DataFrame(lines, columns=["probability", "lower", "upper", "chosen"]).assign(settled=True)
        return examples.choose(cases, np.zeros(len(cases), bool), validation)

    # Costs can settle a decision at 43%, but that does not make the case clear.
    doubtful = [(0.43, 0.27, 0.59, 0), (0.2, 0.1, 0.3, 1)]
    assert not any("clear" in title for title in titles(*doubtful).values())
    chosen = titles(*doubtful, (0.95, 0.9, 0.98, 0), (0.004, 0.002, 0.008, 1))
    assert chosen[2] == "A clear case of loan = late" and chosen[3] == "A clear case against loan = late"


def test_an_examples_reasons_add_up_to_its_probability(soup):
    cases = [case for case in soup.select(".case") if case.h4]
    assert len(cases) == 3
    for case in cases:
        *reasons, total = (numbers(line("td")[2].text)[0] for line in case("tr"))
        assert sum(reasons) == pytest.approx(total, abs=0.03)
        assert 100 * expit(total) == pytest.approx(numbers(case.b.text)[0], abs=0.2)


def test_rows_are_shown_only_when_asked(soup, validation, tmp_path):
    assert "(made up)" in soup.text and "The true class was" not in soup.text
    sites = pd.Series(pd.Categorical(["tiny clinic"] * 3 + ["large"] * (validation.rows - 3)), name="clinic")
    shown = written(replace(validation, by=sites), tmp_path, show_rows=True)
    assert "(made up)" not in shown.text and "The true class was" in shown.text
    assert "tiny clinic" not in shown.text and "1 of 2 groups" in words(shown)


def test_made_up_cases_do_not_depend_on_the_rows(validation):
    backwards = replace(validation, X=validation.X[::-1])
    first, second = ([case.reasons for case in examples.examples(each, False)] for each in (validation, backwards))
    pd.testing.assert_frame_equal(pd.concat(first), pd.concat(second))


def test_the_table_of_thresholds_agrees_with_scikit_learn(validation):
    weights = np.random.default_rng(0).uniform(0.2, 1.8, validation.rows)
    table = thresholds.table(replace(validation, weights=weights))
    assert table.threshold.min() < validation.rate < table.threshold.max()
    happened = validation.truth == 0
    for line in table.itertuples():
        flagged = validation.proba[:, 0] >= line.threshold
        assert line.sensitivity == pytest.approx(recall_score(happened, flagged, sample_weight=weights))
        assert line.specificity == pytest.approx(recall_score(~happened, ~flagged, sample_weight=weights))
        precision = precision_score(happened, flagged, sample_weight=weights, zero_division=np.nan)
        assert line.precision == pytest.approx(precision, nan_ok=True)


def test_the_verdict_on_a_peer_follows_the_interval_in_its_table(soup):
    sentence = words(soup.find("dt", string="Other models").find_next("dd")).partition(".")[0]
    for name, *_, lead in cells(soup, "peers")[1:3]:
        _, low, high = numbers(lead)
        expected = "better than" if low > 0 else "worse than" if high < 0 else "not clearly different from"
        assert re.search(f"{expected} [a-z ]*{name.lower()}", sentence)
    assert ("worse than" in sentence) == ("Other models" in concerns(soup))


def test_the_verdict_names_drift_and_the_training_rows_themselves(model, validation):
    def finding(X):
        return verdict.findings(validation, model.drift(X))["Data"]

    assert not finding(applicants(2000, 1)[0]).is_concern
    shifted = finding(applicants(2000, 1, shift=8)[0])
    assert shifted.is_concern and "'debt'" in shifted.words and "'age'" not in shifted.words
    assert "the training rows themselves" in finding(applicants(2000, 0)[0]).words


@given(st.floats(0, 1))
def test_a_percentage_is_never_rounded_to_certainty(share):
    text = wording.percent(share)
    assert numbers(text)[0] == pytest.approx(100 * share, abs=0.1)
    assert (text == "0.0%") == (share == 0) and (text == "100.0%") == (share >= 1 - 1e-12)


def test_plots_take_axes_and_name_their_class(validation):
    for plot in (jaxbn.plot_calibration, jaxbn.plot_decision_curve, jaxbn.plot_groups):
        ax = Figure().subplots()
        assert plot(validation, ax) is ax and ax.get_xlabel().endswith("loan = late")
    leads = jaxbn.plot_peers(validation, Figure().subplots(), score="auc").lines[-1].get_xdata()
    assert leads == pytest.approx(validation.auc - validation.scores.auc[["Logistic regression", "Boosting"]].values)
    with pytest.raises(jaxbn.JaxbnError, match="give `by`"):
        jaxbn.plot_groups(replace(validation, by=None))


@pytest.mark.parametrize("kind", ["counted", *(pytest.param(k, marks=pytest.mark.slow) for k in ("laplace", "refits"))])
def test_a_released_model_file_gets_a_report_without_drift(kind, loans, tmp_path):
    X, y = loans
    X.join(y).to_csv(tmp_path / "later.csv", index=False)
    old = Path(__file__).parents[1] / "data" / f"loans_v2_{kind}.json"
    line = f"report {tmp_path}/later.csv --model {old} -o {tmp_path}/a.html --no-peers --folds 2"
    assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
    soup = BeautifulSoup((tmp_path / "a.html").read_text("utf-8"), "html.parser")
    assert [heading.text for heading in soup("h2")] == SECTIONS
    assert "fit it again" in words(soup.find(id="stability"))
    assert cells(soup, "terms") and soup.select(".case h4")


def awkward_evaluation(kind):
    X, y = applicants(600, 3, shift=5)
    later, outcomes = applicants(300, 4, shift=5)
    rng = np.random.default_rng(0)
    model = jaxbn.BNClassifier("naive", prior=1)
    options = {}
    if kind == "many classes":
        y, outcomes = (pd.Series(table.age // 3, name="age group") for table in (X, later))
    elif kind == "many columns":
        X, later = (table.join(pd.DataFrame(rng.random((len(table), 40))).add_prefix("noise")) for table in (X, later))
    elif kind == "arrays with an unused column":
        X, later = (np.column_stack([np.ones(len(table)), table.age, table.debt]) for table in (X, later))
    elif kind == "percentages and dates":
        for table in (X, later):
            table["debt"] = table.debt.astype(str) + "%"
            table["age"] = (pd.Timestamp("2001-01-01") - pd.to_timedelta(365 * table.age, "D")).dt.strftime("%d/%m/%Y")
    elif kind == "weights and groups":
        options = {"sample_weight": rng.uniform(1, 9, 300), "weighting": "sampling", "groups": np.arange(300) // 3}
    elif kind == "class shares":
        model.set_params(class_shares={"late": 0.001, "paid": 0.999})
    elif kind == "no smoothing":
        model.set_params(prior=0)
        X.loc[y == "late", "site"] = "north"
    elif kind == "one class":
        outcomes[:] = "paid"
    elif kind == "three rows":
        later, outcomes = later[:3], pd.Series(["late", "paid", "paid"])
    elif kind == "absent column and new category":
        later = later.drop(columns="age").replace("west", "east")
    return jaxbn.validate(model.fit(X, y), later, outcomes, peers=False, folds=2, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("many classes", "Class, the 12 commonest"),
        ("many columns", "The table has 25 of the 43 columns"),
        ("arrays with an unused column", "by no more than chance"),
        ("percentages and dates", "by no more than chance"),
        ("weights and groups", "Rates and scores are weighted"),
        ("class shares", "for the class shares that were given"),
        ("no smoothing", "counted from the rows"),
        ("one class", "No row has loan = late"),
        ("three rows", "these checks can miss a real fault"),
        ("absent column and new category", "differ markedly from the training rows"),
    ],
)
@pytest.mark.parametrize("show_rows", [False, True])
def test_awkward_tables_get_a_whole_report(kind, expected, show_rows, tmp_path):
    soup = written(awkward_evaluation(kind), tmp_path, show_rows=show_rows)
    assert [heading.text for heading in soup("h2")] == SECTIONS
    assert expected in words(soup.body)
    assert cells(soup, "terms") and soup.select(".case h4")
    assert not re.search(r"\b(nan|inf|None)\b(?! of)", soup.body.text)


@pytest.mark.slow
def test_a_model_too_large_to_write_out_still_gets_a_report(validation, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise jaxbn.TooLargeError("This model has too many terms.")

    for method in ("effects", "explain"):
        monkeypatch.setattr(jaxbn.BNClassifier, method, refuse)
    soup = written(validation, tmp_path)
    assert [heading.text for heading in soup("h2")] == SECTIONS
    assert soup.text.count("This model has too many terms.") == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["card_default", "hpc_jobs"])
def test_default_models_of_public_tables_get_a_report(corpus, name, tmp_path):
    table = jaxbn.read_table(next(corpus.glob(f"practice/{name}.*"))).sample(3000, random_state=0)
    model = jaxbn.BNClassifier().fit(table.iloc[:2000, :-1], table.iloc[:2000, -1])
    soup = written(jaxbn.validate(model, table[2000:]), tmp_path)
    assert "Ranking" not in concerns(soup) and "Data" not in concerns(soup)
    assert "most probable class" not in soup.find(id="verdict").text
    assert "A clear case against" in soup.text


@pytest.mark.long
def test_chromium_draws_every_picture_fits_a_narrow_window_and_prints(page, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    probe = """<script>onload = () => document.title = [
        [...document.images].every(image => image.naturalWidth > 0),
        document.documentElement.scrollWidth <= innerWidth]</script>"""
    probed = tmp_path / "probed.html"
    probed.write_text(page.read_text("utf-8").replace("default-src 'none';", "") + probe, "utf-8")

    def browse(*arguments):
        return subprocess.run([chromium, *flags, *arguments], capture_output=True, text=True, timeout=120).stdout

    assert "<title>true,true</title>" in browse("--window-size=400,800", "--dump-dom", probed.as_uri())
    browse(f"--print-to-pdf={tmp_path / 'a.pdf'}", page.as_uri())
    assert 3 <= len(re.findall(rb"/Type\s*/Page\b", (tmp_path / "a.pdf").read_bytes())) <= 8


def test_evidence_is_each_values_own_rate(loans):
    X, y = loans
    model = jaxbn.BNClassifier("naive", prior=0).fit(X, y)
    evidence = model.evidence()
    rent = evidence.query("value == 'rent' and state == 'bad'").iloc[0]
    assert rent.probability == pytest.approx((y[X.housing == "rent"] == "bad").mean())
    assert rent.cases == (X.housing == "rent").sum() and evidence.column[0] == "age"
    assert jaxbn.plot_evidence(evidence, "housing").get_xlabel() == "Probability of bad"
    assert model.thinnest_cells(1).cases[0] == evidence.cases.min()


def test_a_network_shows_its_tables():
    network = jaxbn.example_network("fig1")
    assert network.to_frame("Payment").loc[("not_a", "b"), "c"] == pytest.approx(0.45)
    assert network._repr_html_().count("<table") == 5


def test_an_evaluation_sets_observed_rates_beside_the_evidence(loans):
    X, y = loans
    X = X.assign(housing=X.housing.mask(X.index < 50))
    result = jaxbn.evaluate(jaxbn.BNClassifier(prior=1, costs=[[0, 5], [1, 0]]), X, y, 2)
    rates = result.evidence().query("column == 'housing' and state == 'bad'").set_index("value").observed
    assert rates.to_dict() == pytest.approx((y == "bad").groupby(X.housing).mean().to_dict())
    referred, cost = jaxbn.plot_referrals(result).lines[1].get_xydata()[0]
    assert (referred / 100, cost) == pytest.approx((result.referrals.share.referred, result.referrals.cost.settled))
