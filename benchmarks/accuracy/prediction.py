"""The default model's log loss beside other classifiers', on the held-out, development and grouped tables."""

import jax
import numpy as np
import pandas as pd
from scipy.stats import gmean

import jaxbn
from benchmarks.accuracy.folds import folds, halves, log_loss, loss_ratios, wrong_slices
from benchmarks.accuracy.peers import BAYESIAN, STRONGEST, Fold, boosting, logistic
from benchmarks.corpus import corpus, table_names, typed_table
from benchmarks.registry import figures_of, published


def default_model(fold):
    """The model is told of every class, even one that the training rows lack."""
    rows = len(fold.y)
    model = jaxbn.BNClassifier(draws=0).fit(fold.X[:rows], pd.Series(pd.Categorical(fold.y, range(fold.classes))))
    proba = np.zeros((len(fold.X) - rows, fold.classes))
    proba[:, model.classes_.astype(int)] = model.predict_proba(fold.X[rows:])
    return proba


def from_other_half(X, y, classifier):
    """The probabilities of every row, from the classifier fitted to the other half of the table."""
    proba = np.empty((len(y), y.max() + 1))
    for train, test in halves(y):
        ordered = pd.concat([X.iloc[train], X.iloc[test]], ignore_index=True)
        proba[test] = classifier(Fold(ordered, None, y[train], y.max() + 1))
    return proba


def five_fold_loss(name, classifier):
    predictions = [(classifier(fold), truth) for fold, truth in folds(name)]
    return log_loss(*map(np.concatenate, zip(*predictions, strict=True)))


def held_out_names(quick):
    return ["titanic"] if quick else table_names("practice")


def development_names(quick):
    return ["breast_cancer_ljubljana"] if quick else table_names("tables")


@published("held-out-peers", 15, needs=list(STRONGEST), measures_jaxbn=False)
def held_out_peers(quick):
    peers = {"Boosting": boosting, **STRONGEST}
    yield "Table", *peers
    for name in held_out_names(quick):
        X, y = typed_table(name)
        yield name, *(f"{log_loss(from_other_half(X, y, peer), y):.4f}" for peer in peers.values())


@published("held-out", 2)
def held_out(quick):
    best_peer = figures_of("held-out-peers")[list(STRONGEST)].min(axis=1)
    yield "Table", "Log loss", "Over the best peer's", "Wrong slices"
    ratios = []
    for name in held_out_names(quick):
        X, y = typed_table(name)
        proba = from_other_half(X, y, default_model)
        loss = log_loss(proba, y)
        ratios.append(loss_ratios(loss, best_peer[name]))
        yield name, f"{loss:.4f}", f"{ratios[-1]:.3f}", len(wrong_slices(X, y, proba))
    yield "Mean", "", f"{gmean(ratios):.3f}", ""


@published("development-peers", 15, needs=["pyAgrum", "scikit-bayes"], measures_jaxbn=False)
def development_peers(quick):
    yield "Table", "Best Bayesian peer", "Logistic regression", "Boosting"
    for name in development_names(quick):
        best_bayesian = min(five_fold_loss(name, peer) for peer in BAYESIAN)
        losses = best_bayesian, five_fold_loss(name, logistic), five_fold_loss(name, boosting)
        yield name, *(f"{loss:.3f}" for loss in losses)


@published("development", 16)
def development(quick):
    # These are rounded as the peers' published losses are.
    losses = pd.Series({name: five_fold_loss(name, default_model) for name in development_names(quick)}).round(3)
    yield "Log loss over", "Mean", "Worst table", "Tables no worse"
    for peer, of_peer in figures_of("development-peers").loc[losses.index].items():
        ratios = loss_ratios(losses, of_peer)
        worst = f"{ratios.max():.2f} ({ratios.idxmax()})"
        yield peer, f"{gmean(ratios):.2f}", worst, f"{(losses <= of_peer).sum()}/{len(losses)}"


@published("groups", 1)
def groups(quick):
    yield "Table", "Groups", "Over logistic regression's", "Over boosting's"
    for path in sorted(corpus().glob("grouped/*.csv*"))[: 1 if quick else None]:
        frame = jaxbn.read_table(path)[: 300 if quick else None]
        group, *_, target = frame.columns
        found = jaxbn.evaluate(jaxbn.BNClassifier(draws=0), frame.drop(columns=target), frame[target], groups=group)
        peers = found.scores.loc[["Logistic regression", "Boosting"]]
        ratios = zip(found.log_loss / peers.log_loss, peers.log_loss_difference_error / peers.log_loss, strict=True)
        cells = (f"{ratio:.3f}±{error:.3f}" for ratio, error in ratios)
        yield path.name.split(".")[0], f"{found.groups.max() + 1:,}", *cells
        jax.clear_caches()
