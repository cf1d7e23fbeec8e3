"""Learning a network's graph from rows, and scoring any graph."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from jaxbn.core.inference.plan import make_plan
from jaxbn.core.learning.constraints import Constraints, Edges
from jaxbn.core.learning.gaps import dependent_gaps
from jaxbn.core.learning.graphs import States, from_edges
from jaxbn.core.learning.scorer import Scorer
from jaxbn.core.learning.tabu import search
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.structure import Structure
from jaxbn.errors import notify

MOST_PLAN_CELLS = 2**18
"""The most cells that summing out all of a row's values may take, in a graph that is learned for a classifier."""


def learn_structure(
    states: States,
    data: Int[ArrayLike, "rows variables"],
    score: str = "bic",
    *,
    required: Edges = (),
    forbidden: Edges = (),
    max_parents: int | None = None,
    weights: Float[ArrayLike, "rows"] | None = None,
    equivalent_sample_size: float = 1.0,
) -> Structure:
    """Learns a graph by tabu search, which adds, removes and reverses edges to raise `score_structure`.

    The search first climbs greedily. Then it reverses all edges into or out of each variable in turn, and climbs again.
    Last it runs tabu search with a tenure of 12 moves, until 60 moves bring no better graph.

    The same arguments always give the same graph. It is the best one found, which need not be the best of all. The
    score cannot choose between graphs that state the same independences, so some directions mean nothing:
    `edge_strengths` shows which. The search adds no parent that would give a table more than 65,536 cells.

    The graph depends on the values of `data`, so this does not run under `jit`.

    Args:
        states: Each variable's states, by name.
        data: The encoded rows, with -1 for a missing value. `score_structure` says how gaps are treated.
        score: "bic" or "bdeu".
        required: The (parent, child) edges that the graph must have.
        forbidden: The (parent, child) edges that it must not have. List both directions to keep two variables apart.
        max_parents: The most parents that a variable may have. By default only the score limits them.
        weights: How many cases each row stands for.
        equivalent_sample_size: The weight of BDeu's prior, in rows. A larger one gives more edges. BIC ignores it.

    Returns:
        The `Structure`.

    Raises:
        JaxbnError: If there are no rows, or an edge names an unknown variable or is both required and forbidden, or
            the required edges form a cycle or give a variable more than `max_parents`.
        TooLargeError: If the required edges make a table too large, or the weights stand for over $10^9$ rows.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> structure = jaxbn.learn_structure(network.structure.states, data, required=[("Income", "Payment")])
        >>> "Income" in structure.parents["Payment"]
        True
    """
    constraints = Constraints.of(states, required, forbidden, max_parents)
    scorer = Scorer.of(Structure(states, {}), data, weights, score, equivalent_sample_size).with_candidates()
    notice_dependent_gaps(states, data, weights)
    edges = search(scorer, constraints, ranks=np.arange(len(states))[None])[0]
    return from_matrix(states, edges)


def notice_dependent_gaps(states: States, data: Int[ArrayLike, "rows variables"], weights: ArrayLike | None) -> None:
    """The scores assume that values are missing completely at random. Gives a notice if the rows show otherwise."""
    structure = Structure(states, {})
    dependence = dependent_gaps(structure, structure.variables, checked(structure, data), weights)
    if dependence is not None:
        notify(
            f"The gaps in {dependence.variable!r} follow {dependence.column!r}, and the search scores each table on "
            "only the rows that have all its variables, which can invent or hide edges; make the gap a state, or "
            "require and forbid the edges that you know.",
            kind="biased_counts",
            column=dependence.variable,
        )


def augmented_naive_bayes(
    naive: Structure, target: str, data: Int[ArrayLike, "rows variables"], weights: ArrayLike | None
) -> Structure:
    """Searches for a classifier's graph, in which the target stays a parent of every feature.

    BIC judges the joint distribution, so a free search may leave the target few neighbours, or none. While the graph
    is too tangled for quick exact inference, the search is repeated with fewer parents.
    """
    scorer = Scorer.of(naive, data, weights, score="bic", sample_size=1.0).with_candidates()
    features = [name for name in naive.variables if name != target]
    most_parents = None
    while True:
        constraints = Constraints.of(naive.states, required=naive.edges, forbidden=(), max_parents=most_parents)
        edges = search(scorer, constraints, ranks=np.arange(len(naive.variables))[None])[0]
        edges[naive.index(target)] = False  # These edges go first, so that the target is each table's first axis.
        graph = from_edges(naive.states, [*naive.edges, *from_matrix(naive.states, edges).edges])
        most_parents = max(map(len, graph.parents.values())) - 1
        # With the target and one more parent, the features form a forest, whose plan is no larger than its tables.
        if most_parents < 2 or make_plan(graph, graph.variables, features).cells <= MOST_PLAN_CELLS:
            return graph


def from_matrix(states: States, edges: Bool[np.ndarray, "variables variables"]) -> Structure:
    """Builds the graph whose edges are marked as `[parent, child]`."""
    names = list(states)
    return from_edges(states, [(names[parent], names[child]) for parent, child in np.argwhere(edges)])


def score_structure(
    structure: Structure,
    data: Int[ArrayLike, "rows variables"],
    score: str = "bic",
    *,
    weights: Float[ArrayLike, "rows"] | None = None,
    equivalent_sample_size: float = 1.0,
) -> float:
    r"""Scores how well a graph fits rows. Higher is better.

    The score is a sum over the variables. One with $r$ states, whose parents have $q$ combinations of states, adds

    $$\mathrm{BIC} = \sum_{jk} n_{jk} \log\frac{n_{jk}}{n_j} - \frac{q (r - 1)}{2} \log n$$

    $$\mathrm{BDeu} = \sum_j \log\frac{\Gamma(a/q)}{\Gamma(a/q + n_j)}
    + \sum_{jk} \log\frac{\Gamma(a/qr + n_{jk})}{\Gamma(a/qr)}$$

    where $n_{jk}$ counts the rows with parent states $j$ and own state $k$, $n_j$ is their sum over $k$, $n$ is the
    number of rows, and $a$ is the equivalent sample size.

    With gaps, what a variable's parents gain over no parents is measured on the $m$ rows that have them all and the
    variable itself. It is then multiplied by $n/m$, so that losing rows earns nothing. Gains from different rows differ
    by chance, so an edge whose two ends are both known in only $m'$ rows also costs

    $$\frac{1}{4} \sqrt{n \log n \, (n / m' - 1)}$$

    This assumes that values are missing completely at random.

    Args:
        structure: The graph and its variables' states.
        data: The encoded rows, with -1 for a missing value.
        score: "bic" or "bdeu".
        weights: How many cases each row stands for.
        equivalent_sample_size: The weight of BDeu's prior, in rows. BIC ignores it.

    Returns:
        The score, in nats.

    Raises:
        JaxbnError: If there are no rows, or they do not fit the structure.
        TooLargeError: If a table has over $2^{21}$ cells, or the weights stand for over $10^9$ rows.

    Examples:
        Two heads and two tails have a likelihood of 1/16, and the coin has one parameter.

        >>> import jaxbn
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> round(jaxbn.score_structure(coin, [[0], [0], [1], [1]]), 3)  # log(1/16) - log(4) / 2
        -3.466

    References:
        Heckerman, Geiger and Chickering (1995), for BDeu.
    """
    scorer = Scorer.of(structure, data, weights, score, equivalent_sample_size)
    edges = np.zeros((len(structure.variables),) * 2, bool)
    for parent, child in structure.edges:
        edges[structure.index(parent), structure.index(child)] = True
    return scorer.score_graph(edges)
