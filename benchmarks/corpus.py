"""Reads the public networks and tables that docs/performance.md describes."""

import os
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer

import jaxbn
from jaxbn.core.model.values import read_numbers

FOLDERS = ("tables", "everyday", "practice")
"""Defaults are chosen on the first two folders of the corpus, and reported on the last."""


def corpus() -> Path:
    if "JAXBN_CORPUS" not in os.environ:
        raise RuntimeError("Set JAXBN_CORPUS to the folder of public networks and tables; see docs/performance.md.")
    return Path(os.environ["JAXBN_CORPUS"])


def network(name: str) -> jaxbn.Network:
    """A network of the bnlearn repository, or "fig1" from the 2005 paper."""
    if name == "fig1":
        return jaxbn.example_network()
    return jaxbn.read_network(next(corpus().glob(f"networks/bnlearn/{name}.bif*")))


def table_names(folder: str) -> list[str]:
    """The names in a folder of the corpus: "tables" for the development tables, or "practice" for the held-out ones."""
    return sorted(path.name.split(".")[0] for path in corpus().glob(f"{folder}/*.csv*"))


def table(name: str):
    """X and y of a corpus table, or of scikit-learn's "breast_cancer"."""
    if name == "breast_cancer":
        return load_breast_cancer(return_X_y=True, as_frame=True)
    path = next(path for folder in FOLDERS for path in corpus().glob(f"{folder}/{name}.csv*"))
    frame = jaxbn.read_table(path)
    target = "Rating" if name == "corporate_rating" else frame.columns[-1]
    not_features = ["weight"] if name == "nass_crashes" else []
    return frame.drop(columns=[target, *not_features]), frame[target]


def counted(structure="tan"):
    """A classifier with counted tables and no intervals."""
    return jaxbn.BNClassifier(structure, objective="likelihood", draws=0)


def typed_table(name):
    """X as numbers and declared categories, without its identifier columns, and y as whole numbers from 0."""
    X, y = table(name)
    whole = counted("naive").fit(X, y)
    kept = [column for column in X if column in whole.network_.structure.states]
    X = pd.DataFrame({c: read_numbers(X[c])[0] if c in whole.cuts_ else X[c].astype("category") for c in kept})
    return X, pd.factorize(y, sort=True)[0]
