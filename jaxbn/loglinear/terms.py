"""The default model as two functions: the host chooses its terms, and a pure function fits them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, check_count
from jaxbn.learning.counts import checked_weights
from jaxbn.loglinear import features, links, regression, selection
from jaxbn.loglinear.admission import likely_pairs
from jaxbn.loglinear.basis import Basis
from jaxbn.loglinear.cliques import Clique, Entries, cliques_of
from jaxbn.loglinear.columns import Columns
from jaxbn.loglinear.entries import decomposable
from jaxbn.loglinear.features import Checks
from jaxbn.loglinear.graph import Graph
from jaxbn.loglinear.hidden import hidden_states, places_of_cells, with_hidden, without_hidden
from jaxbn.loglinear.mixture import States, fit_mixture
from jaxbn.loglinear.pool import pool_of, pooled_rows
from jaxbn.loglinear.posterior import WeightsFit
from jaxbn.loglinear.regression import RegressionRows
from jaxbn.loglinear.sample import Sample
from jaxbn.loglinear.selection import Round
from jaxbn.loglinear.shrinkage import Prior
from jaxbn.model.encoding import checked
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import Progress

SEARCH_ROWS = 2**16
"""Columns are chosen on at most this many rows."""
PRIOR_UPDATES = 12


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Terms:
    """What `choose_terms` decides, and `fit_terms` takes as given. It is a pytree."""

    structure: Structure = field(metadata={"static": True})
    """That of the fitted network: the variables of the data, and after them any hidden variable."""
    target: str = field(metadata={"static": True})
    components: int = field(metadata={"static": True})
    """The hidden variable's states; 1 if there is none."""
    cliques: tuple[Clique, ...] = field(metadata={"static": True})
    linked: bool = field(metadata={"static": True})
    """Whether the graph has edges that only describe the features, and hold no term."""
    states: States
    columns: Columns
    prior: Prior
    entries: Entries
    places: np.ndarray


class TermsFit(NamedTuple):
    """The result of `fit_terms`."""

    network: Network
    weights: Array
    """`[columns, classes]`, with one column for two classes."""
    variances: Array
    """`[columns]`: the fitted prior variance of each column's weights."""
    losses: Array
    """The training log loss after each turn of fitting weights and prior, then NaN."""
    converged: Array
    """Whether the weights settled, and the tables are finite."""


class Chosen(NamedTuple):
    """`Terms`, with what the search knew of them."""

    terms: Terms
    basis: Basis
    last: Round
    sample: Sample


def choose_terms(
    structure: Structure,
    target: str,
    data: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    positions: Mapping[str, ArrayLike] | None = None,
    monotone: Mapping[str, int] | None = None,
    grow: int = 0,
    hidden: bool = False,
) -> Terms:
    """Choose the default model's terms, and a graph that holds them. This runs on the host, and not under `jit`.

    Args:
        structure: The graph to start from. The target must be a parent of every other variable, and each one's parents
            must be joined to one another, as in naive Bayes and TAN.
        target: The class variable.
        data: Encoded rows, `[rows, variables]`.
        weights: How many cases each row stands for.
        positions: For each ordered feature, a rising number for each state, along which its effect is kept smooth.
            A state with NaN is off that scale.
        monotone: For ordered features, 1 if the second of two classes must never get less likely as they rise, or -1.
        grow: The graph gains the edges that the data supports, until a feature has so many others as parents.
        hidden: Whether the network may have a hidden variable, last among its variables, which improves predictions
            with absent columns. Rows for such a network need a last column of -1.
    """
    rows, each = training_rows(structure, target, data, weights)
    with jax.enable_x64(False):
        return choose(
            structure, target, rows, each, positions or {}, monotone or {}, grow, hidden, lambda _: None
        ).terms


def fit_terms(terms: Terms, data: ArrayLike, weights: ArrayLike | None = None) -> TermsFit:
    """Fit the default model's weights, prior and tables, given its terms. This works under `jit` and `vmap`.

    Args:
        terms: From `choose_terms`, on these rows or on others with the same variables.
        data: Encoded rows, `[rows, variables]`, without a column for the hidden variable.
        weights: How many cases each row stands for. Folds and resamples can be given as weights.

    Returns:
        The network, in float32, with the regression behind it and whether it `converged`.

    >>> truth = jaxbn.example_network("fig1")
    >>> data = jaxbn.sample(jax.random.key(0), truth, 500)
    >>> terms = choose_terms(jaxbn.naive_bayes(truth.structure.states, "Payment"), "Payment", data)
    >>> bool(fit_terms(terms, data).converged)
    True
    """
    visible = without_hidden(terms.structure) if terms.components > 1 else terms.structure
    rows = checked(visible, data)
    each = np.ones(len(rows)) if weights is None else checked_weights(weights, len(rows))
    classes = len(visible.states[terms.target])
    start = (
        np.zeros((len(terms.prior.base), regression.free_classes(classes)), np.float32),
        np.zeros(terms.prior.group.shape, np.float32),
    )
    return fit_sample(terms, Sample.build(terms.states, classes, rows, each), start)[0]


def training_rows(
    structure: Structure, target: str, data: ArrayLike, weights: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a class and some weight, and their weights. Raises if the graph does not suit this model."""
    rows = np.asarray(checked(structure, data))
    if weights is not None:
        checked_weights(weights, len(rows))
    each = np.ones(len(rows)) if weights is None else np.asarray(weights, float)
    kept = (rows[:, structure.index(target)] >= 0) & (each > 0)
    if not kept.any():
        raise JaxbnError(f"No row has both a value of {target!r} and some weight, so there is nothing to tune on.")
    if not decomposable(structure, target) or len(structure.variables) < 2:
        raise JaxbnError(
            f"This needs {target!r} as a parent of every other variable, and each one's parents joined to one "
            "another, as in naive Bayes and TAN; use tune for other graphs."
        )
    return rows[kept], each[kept]


def choose(
    structure: Structure,
    target: str,
    data: np.ndarray,
    weights: np.ndarray,
    positions: Mapping[str, ArrayLike],
    monotone: Mapping[str, int],
    grow: int,
    hidden: bool,
    progress: Progress,
) -> Chosen:
    """`choose_terms`, for rows that all have a class and some weight."""
    classes = len(structure.states[target])
    basis = Basis.build(structure, target, data, weights, positions, monotone)
    most = selection.most_columns(basis, len(data), classes)
    states = States.build(structure, target, basis)
    some = np.random.default_rng(0).permutation(len(data))[:SEARCH_ROWS] if len(data) > SEARCH_ROWS else slice(None)
    sample = Sample.build(states, classes, data[some], weights[some])
    graph = Graph(structure, target, check_count(grow, "parents to grow to", 0))
    pairs = likely_pairs(graph, basis, data[some], weights[some])
    last = selection.select(graph, basis, states, sample, most, pairs, progress)
    linked = hidden and links.add_links(graph, basis, data[some], weights[some], last.noise)
    components = hidden_states(graph.structure, target, weights.sum(), last.noise, linked) if hidden else 1
    whole = with_hidden(graph.structure, target, components)
    cliques, entries = cliques_of(graph.structure, target, states, last.padded)
    places = places_of_cells(graph.structure, whole, target, entries.layout)
    terms = Terms(whole, target, components, cliques, linked, states, last.padded, last.prior, entries, places)
    return Chosen(
        terms, basis, last, Sample.build(states, classes, data, weights) if len(data) > SEARCH_ROWS else sample
    )


class Details(NamedTuple):
    """What intervals need of a fit."""

    rows: RegressionRows
    posterior: WeightsFit
    checks: Checks


def fit_sample(terms: Terms, sample: Sample, start: tuple[ArrayLike, ArrayLike]) -> tuple[TermsFit, Details]:
    """`fit_terms`, from a `start` of weights and effects."""
    values, posterior = sample.fit(terms.states, terms.columns, terms.prior, start, PRIOR_UPDATES, finish=True)
    weights = posterior.sharpness * posterior.weights
    probs, checks = _tables(terms, sample, weights)
    variances = terms.prior.variances(posterior.effects)[:, 0]
    converged = posterior.converged & jnp.isfinite(probs).all()
    # A gather in NumPy spares a compilation for each size of network.
    host = safe.concrete(probs)
    network = Network(
        terms.structure, probs[terms.places] if host is None else jax.device_put(host[np.asarray(terms.places)])
    )
    fit = TermsFit(network, weights, variances, posterior.losses, converged)
    return fit, Details(RegressionRows(values, sample.classes, posterior.damping), posterior, checks)


def _tables(terms: Terms, sample: Sample, weights: Array) -> tuple[Array, Checks]:
    """See `features.probabilities`, for the scores that these weights give."""
    states = terms.states
    classes = sample.classes.shape[1]
    row_weights = sample.classes.sum(1)
    start = fit_mixture(states, sample.values, row_weights, terms.components)
    rows = pooled_rows(states, sample.values, row_weights, sample.mixture, classes)
    totals = sample.classes.sum(0)
    if terms.linked:
        start = links.softened(states, start)
        rows = links.smoothed_rows(states, rows, totals)
    scores, pool = pool_of(states, terms.entries, terms.columns, weights, rows, totals, start, terms.linked)
    joint = features.Joint(states, terms.entries, scores, start, pool.table_means, pool.dependence)
    batch = features.batch_size(terms.cliques, len(states.variable), terms.components * classes)
    free, checks = features.fit_features(terms.cliques, joint, pool, batch)
    return features.probabilities(joint, free, pool.class_shares), checks
