"""Gives the default model every term that a fixed graph holds, so that a fit needs no search."""

import itertools
import math

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.chunks import bucket
from jaxbn.errors import TooLargeError
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.basis import Basis
from jaxbn.methods.loglinear.columns import RegressionColumns
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.shapes import Factors
from jaxbn.methods.loglinear.shrinkage import Prior
from jaxbn.methods.loglinear.terms import Terms, terms_of, training_rows

MOST_COLUMNS = 2048
"""The search never keeps more columns than this either. A fit's time grows with the cube of their number."""


def held_terms(
    structure: Structure, target: str, data: Int[ArrayLike, "rows variables"], weights: Float[ArrayLike, "rows"] | None
) -> Terms:
    """The main effects, and the smooth interaction of any features that share a table.

    The rows give only the states' shares, by which the functions are centred and scaled. On naive Bayes these are the
    terms of `choose_terms`.
    """
    rows, cases = training_rows(structure, target, data, weights)
    basis = Basis.build(structure, target, rows, cases, positions={}, monotone={})
    states = NumberedStates.build(structure, target, basis)
    columns = _held_columns(structure, target, basis)
    width = bucket(len(columns), 16, 4)  # A study has a program of its own, so it needs little padding.
    padded = RegressionColumns.build(basis, states, columns, width)
    return terms_of(structure, target, states, padded, Prior.build(basis, columns, width), components=1, linked=False)


def _held_columns(structure: Structure, target: str, basis: Basis) -> Factors:
    """The constant, and for each set of features that share a table, all products of a smooth function of each."""
    smooth = [np.flatnonzero((basis.variable == k) & ~basis.condition) for k in range(len(structure.variables))]
    terms: set[tuple[int, ...]] = set()
    for name in structure.variables:
        features = sorted(structure.index(member) for member in structure.family(name) if member != target)
        sizes = range(min(len(features), settings.current.most_factors) + 1)
        terms.update(term for size in sizes for term in itertools.combinations(features, size))
    total = sum(math.prod(len(smooth[feature]) for feature in term) for term in terms)
    if total > MOST_COLUMNS:
        raise TooLargeError(
            f"This graph holds {total:,} columns of the default model, and the limit is {MOST_COLUMNS:,}; use a "
            "simpler graph, or give terms= from choose_terms."
        )
    products = (
        product
        for term in sorted(terms, key=lambda term: (len(term), term))
        for product in itertools.product(*(smooth[feature] for feature in term))
    )
    return np.array([(0,) * (settings.current.most_factors - len(product)) + product for product in products])
