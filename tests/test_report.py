import base64
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from typer.testing import CliRunner

import jaxbn
from jaxbn.cli.app import app

HOSTILE = "<script>alert(1)</script> $x^{$"


@pytest.fixture
def page(tmp_path, loans):
    X, y = loans
    X = X.assign(housing=X.housing.replace("rent", "租 <b>$5_$"), amount=X.amount.mask(X.index < 90), id=range(400))
    pd.concat([X.rename(columns={"age": HOSTILE}), y.replace("bad", "_bad & $worse$")], axis=1).to_csv(
        tmp_path / "a.csv", index=False
    )
    line = f"report {tmp_path}/a.csv -t outcome -o {tmp_path}/a.html --costs 0,5;1,0 --folds 2 --prior 1"
    assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
    return tmp_path / "a.html"


def test_the_report_stands_alone_and_keeps_text_as_text(page):
    soup = BeautifulSoup(page.read_text(), "html.parser")
    assert not soup.find_all(["script", "link", "a"]) and HOSTILE in soup.text
    assert re.search(r"right class \d\d% of the time", soup.find(id="verdict").text)
    assert "deciding 'good' when the truth is '_bad & $worse$', at 5" in soup.find(id="verdict").text
    assert "Over a fifth of 'amount' is missing" in soup.text and "free text: 'id'" in soup.text
    assert "Most worth finding out: amount" in soup.text and len(soup.find_all("h2")) == 7
    pictures = [
        base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,")) for image in soup.find_all("img")
    ]
    words = " ".join("".join(ElementTree.fromstring(picture).itertext()) for picture in pictures)
    assert len(pictures) >= 11 and HOSTILE in words and "租 <b>$5_$" in words and "_bad & $worse$" in words


def test_the_report_shows_training_rows_only_when_asked(page, tmp_path):
    assert "(made up)" in page.read_text() and "The true class was" not in page.read_text()
    line = f"report {tmp_path}/a.csv -t outcome -o {page} --folds 2 --prior 1 --show-rows"
    assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
    assert "(made up)" not in page.read_text() and "The true class was" in page.read_text()


def test_chromium_draws_every_picture_and_prints_the_page(page, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    probe = """<script>onload = () => document.title = [
        [...document.images].every(image => image.naturalWidth > 0),
        document.documentElement.scrollWidth <= innerWidth]</script>"""
    (tmp_path / "probed.html").write_text(page.read_text().replace("default-src 'none';", "") + probe)

    def browse(*arguments):
        return subprocess.run([chromium, *flags, *arguments], capture_output=True, text=True, timeout=120).stdout

    assert "<title>true,true</title>" in browse("--dump-dom", (tmp_path / "probed.html").as_uri())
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
