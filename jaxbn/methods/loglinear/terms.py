"""Chooses the default model's terms on the host, and lays them out for `fit`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jaxbn.core.model.encoding import checked
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.weights import kernel_weights, row_weights
from jaxbn.core.numerics.chunks import Progress
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.errors import JaxbnError, check_count
from jaxbn.methods.loglinear import links, selection, settings
from jaxbn.methods.loglinear.admission import likely_pairs
from jaxbn.methods.loglinear.basis import Basis, Positions
from jaxbn.methods.loglinear.cliques import Clique, Entries, cliques_of
from jaxbn.methods.loglinear.columns import RegressionColumns
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.graph import Graph
from jaxbn.methods.loglinear.hidden import hidden_states, places_of_cells, with_hidden, without_hidden
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import RowWeights
from jaxbn.methods.loglinear.shrinkage import Prior


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Terms:
    """What `choose_terms` decides, and `fit_terms` takes as given.

    It is a pytree, so it can be passed through `jit` and `vmap`. The last five fields are padded arrays for the fit's
    own use.

    Attributes:
        structure: The fitted network's structure: the variables of the data, and after them any hidden variable.
        target: The class variable.
        components: The number of the hidden variable's states; 1 if there is none.
        cliques: The groups of features that are all joined to one another, parents first.
        linked: Whether the graph has edges that only describe the features, and hold no term.
        states: The states of all variables, numbered end to end, with their places on ordered scales.
        columns: The regression's columns, each a product of functions of single features.
        prior: The form of the prior on the weights, whose scales are still to be fitted.
        entries: What each entry of the network's tables stands for, and which table holds each column.
        places: Where each of the network's cells is in the fit's own layout.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> truth = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), truth, 500)
        >>> naive = jaxbn.naive_bayes(truth.structure.states, "Payment")
        >>> terms = jaxbn.choose_terms(naive, "Payment", data)
        >>> terms.target, terms.components, terms.cliques
        ('Payment', 1, ())
    """

    structure: Structure = field(metadata={"static": True})
    target: str = field(metadata={"static": True})
    components: int = field(metadata={"static": True})
    cliques: tuple[Clique, ...] = field(metadata={"static": True})
    linked: bool = field(metadata={"static": True})
    states: NumberedStates
    columns: RegressionColumns
    prior: Prior
    entries: Entries
    places: Int[np.ndarray, "cells"]

    @property
    def visible(self) -> Structure:
        """The structure without any hidden variable."""
        return without_hidden(self.structure) if self.components > 1 else self.structure


class Options(NamedTuple):
    """The options of `choose_terms`, which describes them."""

    positions: Positions
    monotone: Mapping[str, int]
    grow: int
    hidden: bool
    progress: Progress = lambda _: None
    """This is called after each round, with the number of turns of fitting that the round took."""
    sweep: Sweep = Sweep()
    """The devices that share the rows of the final fit."""
    groups: Sequence[Collection[str]] | None = None
    """If these are given, only the features of one group may interact."""


class ChosenTerms(NamedTuple):
    """`Terms`, with what the search knew of them."""

    terms: Terms
    basis: Basis
    last: selection.Round
    """The search's last round, from which the final fit can start."""
    sample: Sample
    """All training rows, also where the search saw only some."""


def choose_terms(
    structure: Structure,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    *,
    weights: Float[ArrayLike, "rows"] | None = None,
    positions: Positions | None = None,
    monotone: Mapping[str, int] | None = None,
    grow: int = 0,
    hidden: bool = False,
) -> Terms:
    r"""Chooses the default model's terms, and a graph that holds them.

    The model is a logistic regression, in which class $y$ has the score

    $$f_y(x) = \sum_c w_{cy}\,\phi_c(x).$$

    Each column $\phi_c$ is a product of up to six functions, each of another feature, and that set of features is its
    term. The search starts from the main effects. In up to six rounds, it adds the products that a score test finds
    evidence for, if the graph holds them or may grow to. It runs on the host, and not under `jit`.

    Where the classes overlap, up to 24 *likely pairs* are accepted unless the rows speak against them. These are the
    unordered features that depend most on one another. Few rows have their rare combinations, so a test could miss an
    interaction that a contrast then asks about.

    The regression keeps the 512 most useful columns, or up to 2,048 for a wide table or under constraints. The graph
    has at most $2^{18}$ cells.

    Args:
        structure: The graph to start from. The target must be a parent of every other variable, and each one's parents
            must be joined to one another, as in naive Bayes and TAN.
        target: The class variable.
        data: Encoded rows, `[rows, variables]`, with -1 for a gap. Rows without a class are left out.
        weights: How many cases each row stands for.
        positions: For each ordered feature, a rising number for each state, along which its effect is kept smooth.
            A state with NaN is off that scale.
        monotone: For ordered features, 1 if the second of two classes must never get less likely as they rise, or -1
            if it must never get more likely.
        grow: The graph gains the edges that the data supports, until a feature has this many others as parents.
        hidden: Whether the network may have a hidden variable, last among its variables, which improves predictions
            with absent columns. Rows for such a network need a last column of -1.

    Returns:
        The `Terms`, for `fit_terms`.

    Raises:
        JaxbnError: If the graph does not suit this model, no row has both a class and some weight, or an option does
            not suit the variables.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> truth = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), truth, 500)
        >>> naive = jaxbn.naive_bayes(truth.structure.states, "Payment")
        >>> terms = jaxbn.choose_terms(naive, "Payment", data)
        >>> terms.structure == naive  # Without `grow` or `hidden`, the graph stays as it is.
        True
    """
    rows, cases = training_rows(structure, target, data, weights)
    options = Options(positions or {}, monotone or {}, grow, hidden)
    with jax.enable_x64(False):
        return choose(structure, target, rows, cases, options).terms


def training_rows(
    structure: Structure, target: str, data: ArrayLike, weights: ArrayLike | None
) -> tuple[Data, RowWeights]:
    """The rows that have a class and some weight, and their weights. Raises if the graph does not suit this model."""
    rows = np.asarray(checked(structure, data))
    kernel_weights(weights, len(rows))  # This also refuses a weight that is finite only in float64.
    cases = row_weights(weights, len(rows))
    kept = (rows[:, structure.index(target)] >= 0) & (cases > 0)
    if not kept.any():
        raise JaxbnError(f"No row has both a value of {target!r} and some weight, so there is nothing to tune on.")
    if not decomposable(structure, target) or len(structure.variables) < 2:
        raise JaxbnError(
            f"This needs {target!r} as a parent of every other variable, and each one's parents joined to one "
            "another, as in naive Bayes and TAN; use tune for other graphs."
        )
    return rows[kept], cases[kept]


def choose(structure: Structure, target: str, data: Data, weights: RowWeights, options: Options) -> ChosenTerms:
    """`choose_terms`, for rows that all have a class and some weight."""
    classes = len(structure.states[target])
    basis = Basis.build(structure, target, data, weights, options.positions, options.monotone)
    most = selection.most_columns(basis, classes)
    states = NumberedStates.build(structure, target, basis)

    # Search for the columns, on some of the rows if there are many. The graph grows as it goes.
    is_large = len(data) > settings.current.search_rows
    searched = selection.searched_rows(len(data))
    sample = Sample.build(states, classes, data[searched], weights[searched], Sweep())
    most_parents = check_count(options.grow, "parents to grow to", 0)
    graph = Graph(structure, target, most_parents=most_parents, groups=options.groups)
    likely = partial(likely_pairs, graph, basis, data[searched], weights[searched])
    last = selection.select(graph, basis, states, sample, most, likely, options.progress)

    # Add what only describes the features: the links, and the hidden variable.
    linked = options.hidden and links.add_links(graph, basis, data[searched], weights[searched], last.noise)
    components = hidden_states(graph.structure, target, weights.sum(), last.noise, linked) if options.hidden else 1
    terms = terms_of(graph.structure, target, states, last.padded, last.prior, components, linked)
    if is_large or options.sweep.mesh is not None:
        sample = Sample.build(states, classes, data, weights, options.sweep)
    return ChosenTerms(terms, basis, last, sample)


def terms_of(
    structure: Structure,
    target: str,
    states: NumberedStates,
    columns: RegressionColumns,
    prior: Prior,
    components: int,
    linked: bool,
) -> Terms:
    """Lays these columns out in the tables of a graph that holds them."""
    cliques, entries = cliques_of(structure, target, states, columns)
    return Terms(
        structure=with_hidden(structure, target, components),
        target=target,
        components=components,
        cliques=cliques,
        linked=linked,
        states=states,
        columns=columns,
        prior=prior,
        entries=entries,
        places=places_of_cells(structure, target, components, entries.layout),
    )
