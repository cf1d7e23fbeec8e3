"""Checks what a validation reports: its errors, its alarms, its slices and its peers.

The arguments choose among "errors", "bands", "ks", "slices" and "peers". By default all run.
Only "peers" needs the corpus.
"""

import sys

import numpy as np
import pandas as pd
from common import header, row
from folds import counted, halves, log_loss, typed_table
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from slices import wrong_slices

import jaxbn
from jaxbn.evaluation.band_edges import band_edges
from jaxbn.evaluation.peers import PEERS
from jaxbn.evaluation.slices import disagreeing_slices
from tests.support.validation_designs import (
    BAND_DESIGNS,
    COLUMNS,
    DESIGNS,
    FAULTS,
    KS_DESIGNS,
    draw,
    faulty,
    ks_coverage,
    shares_of_runs,
)

REPLICATES = 1000
KS_REPLICATES = 2000
FIXED_EDGES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
"""The chosen bands are compared with these, and with tenths of the rows."""
HELD_OUT_TABLES = ["caravan", "nass_crashes", "slid", "titanic", "wells"]
"""The peers' settings were not chosen on these."""


def errors():
    """The coverage of 1.96 standard errors, and the rates of false alarms, if the predictions are right."""
    shares = pd.DataFrame({design: shares_of_runs(design, REPLICATES) for design in DESIGNS}).T
    header("Simulated rows", *shares)
    for design, line in shares.iterrows():
        row(design, *(f"{share:.1%}" for share in line))


def bands():
    """How often some band is off under each fault, with jaxbn's bands, with fixed ones, and with tenths of the rows."""

    def alarms(outcomes):
        chosen = band_edges(outcomes.predicted, outcomes.weights)[1:-1]
        for edges in chosen, FIXED_EDGES, np.quantile(outcomes.predicted, np.arange(1, 10) / 10):
            band_of_row = np.digitize(outcomes.predicted, edges)
            occupied = np.unique(band_of_row)
            yield not all(outcomes.among(band_of_row == k).against_rate(len(occupied))["agrees"] for k in occupied)

    rng = np.random.default_rng(0)
    header("Fault", *BAND_DESIGNS)
    for fault in FAULTS:
        runs = [[[*alarms(faulty(rng, design, fault))] for _ in range(REPLICATES)] for design in BAND_DESIGNS]
        row(fault, *(" / ".join(f"{100 * share:.0f}" for share in shares) for shares in np.mean(runs, 1)))


def ks():
    """The coverage of 1.96 errors of KS, for weak and strong models, ties and other predictions that are not right."""
    header("Simulated rows", "True KS", "Covered")
    for design in KS_DESIGNS:
        truth, share = ks_coverage(design, KS_REPLICATES)
        row(design, f"{truth:.2f}", f"{share:.1%}")


def slices(replicates=200, rows=2000):
    """Raises the risk of one slice, and counts how often a column with a wrong slice is listed."""
    rng = np.random.default_rng(0)
    listed = []
    for _ in range(replicates):
        X, outcomes = draw(rng, rows)
        planted = X.region == 0 if rng.random() < 0.5 else X.c >= X.c.quantile(0.975)
        happened = rng.random(rows) < expit(outcomes.log_odds + rng.uniform(0.5, 2.5) * planted.to_numpy())
        found = disagreeing_slices(X, COLUMNS, outcomes._replace(happened=happened))
        proba = np.column_stack([1 - outcomes.predicted, outcomes.predicted])
        for name in X:
            if wrong_slices(X[[name]], happened.astype(int), proba):
                listed.append(name in set(found.column))
    print(f"\nOf {len(listed)} columns with a slice that benchmarks/slices.py calls wrong, {sum(listed)} were listed.")


def peers():
    """The log loss of the built-in peers and of plain scikit-learn, from half of a table on its other half."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")), remainder=numbers
    )
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-3, 2, 6)}, scoring="neg_log_loss")
    plain = [make_pipeline(encoder, search), HistGradientBoostingClassifier(early_stopping=True, random_state=0)]
    header("Table", "Logistic regression", "Plain", "Boosting", "Plain")
    for name in HELD_OUT_TABLES:
        X, y = typed_table(name)
        fitted_to, scored = halves(y)[0]
        training = (X.iloc[fitted_to], y[fitted_to])
        scores = jaxbn.validate(counted("naive").fit(*training), X.iloc[scored], y[scored], training=training).scores
        losses = []
        for peer, model in zip(PEERS, plain, strict=True):
            losses += [scores.log_loss[peer], log_loss(model.fit(*training).predict_proba(X.iloc[scored]), y[scored])]
        row(name, *(f"{loss:.4f}" for loss in losses))


if __name__ == "__main__":
    for check in errors, bands, ks, slices, peers:
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            check()
