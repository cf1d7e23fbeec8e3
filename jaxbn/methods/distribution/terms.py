"""The terms that make up a case's probability (eq. 15), and the P matrix of their estimates (eq. 24)."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbn.core.inference.marginals import family_marginals, joined, junction_tree, tables_of
from jaxbn.core.model.counted_tables import check_counted
from jaxbn.core.model.encoding import state_index
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.errors import JaxbnError, listing, probability_of
from jaxbn.methods.distribution.bivariate import ratio_histogram
from jaxbn.methods.distribution.cases import read_case, relevant_tables

DEFAULT_BINS = 40
"""The paper uses this many bins in its experiments. Enumeration's time grows as a power of it."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OrderedTerms:
    """The conditional probabilities that make up P(state | case), in the order of eq. 15.

    First comes the class given its parents, then each child given that class, then each child given the
    other class. With more classes, each but the last has a term given that it is none of those before it.

    Attributes:
        labels: Each term written out, such as "P(Payment=c | Income=a, Deposit=not_b)".
        states: The number of states of each term's variable.
        classes: The number of classes.
        r: Each term's value.
        p: The probability of what each term is conditioned on.

    Examples:
        >>> import jaxbn
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> terms = jaxbn.ordered_terms(jaxbn.example_network("fig1"), "Payment", "c", case)
        >>> round(float(terms.posterior(terms.r)), 2)
        0.8
    """

    labels: tuple[str, ...] = field(metadata={"static": True})
    states: tuple[int, ...] = field(metadata={"static": True})
    classes: int = field(metadata={"static": True})
    r: Float[Array, "terms"]
    p: Float[Array, "terms"]

    def posterior(self, values: Float[Array, "terms ..."]) -> Float[Array, "..."]:
        """Computes P(state | case) by eq. 14, with `values` in place of the terms.

        Args:
            values: A value for each term, along the first axis. Any further axes hold a batch.

        Returns:
            The probability, with the batch's shape.
        """
        class_terms = values[: self.classes - 1]
        child_terms = values[self.classes - 1 :]
        zero = jnp.zeros_like(class_terms[:1])
        log_no_earlier_class = jnp.concatenate([zero, jnp.log1p(-class_terms).cumsum(0)])
        log_prior = jnp.concatenate([safe.log(class_terms), zero]) + log_no_earlier_class
        log_children = safe.log(child_terms).reshape(self.classes, len(child_terms) // self.classes, *values.shape[1:])
        return safe.softmax(log_prior + log_children.sum(1), 0)[0]


def ordered_terms(network: Network, target: str, state: Any, case: Any) -> OrderedTerms:
    """Lists the table entries that make up P(target = state | case).

    First comes the class given its parents, then each child given that class, then each child given the other class.
    With more classes, each but the last has a term given that it is none of those before it.

    Args:
        network: The network that is taken as the truth.
        target: The name of the class variable.
        state: The class.
        case: A mapping from names to states.

    Returns:
        An object with the terms' `labels`, their values `r`, and `p`: the probability of what each is conditioned
        on, from exact inference.

    Raises:
        JaxbnError: If the case is impossible or lacks a value that a term needs, or the target has one state.

    Examples:
        >>> import jaxbn
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> terms = jaxbn.ordered_terms(jaxbn.example_network("fig1"), "Payment", "c", case)
        >>> for label, r, p in zip(terms.labels, terms.r.tolist(), terms.p.tolist()):
        ...     print(label, round(r, 2), round(p, 2))
        P(Payment=c | Income=a, Deposit=not_b) 0.5 0.27
        P(Security=not_d | Payment=c, Housing=e) 0.99 0.17
        P(Security=not_d | Payment=not_c, Housing=e) 0.25 0.18

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eq. 15.
    """
    structure = network.structure
    chosen = state_index(structure, target, state)
    row = read_case(network, target, case)
    names = relevant_tables(structure, target, row)
    classes = structure.states[target]
    needed = dict.fromkeys(member for name in names for member in structure.family(name) if member != target)
    if lacking := [name for name in needed if row[structure.index(name)] < 0]:
        raise JaxbnError(
            f"The case lacks {listing(lacking)}, so its probability is not a product of terms; "
            "give those values, or use method='simulation'."
        )
    if len(classes) < 2:
        raise JaxbnError(f"The target {target!r} has only one state.")
    order = [chosen, *(c for c in range(len(classes)) if c != chosen)]

    def label(name: str, c: int, *conditions: str) -> str:
        members = zip(structure.family(name), _cell_of(structure, name, target, row, c), strict=True)
        *given, event = (f"{member}={structure.states[member][code]}" for member, code in members)
        return probability_of(event, [*given, *conditions])

    children = [name for name in names if name != target]
    labels = [label(target, c, *(f"not {classes[other]}" for other in order[:k])) for k, c in enumerate(order[:-1])]
    labels += [label(name, c) for c in order for name in children]
    states = [len(classes)] * (len(classes) - 1) + [len(structure.states[name]) for name in children] * len(classes)
    values_of = _traced_values if tracing.is_traced(network.probs) else _values
    with job_of(sum(junction_tree(structure, names).plan.sizes)):
        r, p = values_of(network, target, names, row, np.array(order))
    return OrderedTerms(tuple(labels), tuple(states), classes=len(classes), r=r, p=p)


def _cell_of(structure: Structure, name: str, target: str, row: Any, c: Any) -> tuple[Any, ...]:
    """Returns a case's cell in a variable's table, if its class is c."""
    return tuple(c if member == target else row[structure.index(member)] for member in structure.family(name))


def _values(
    network: Network, target: str, names: tuple[str, ...], row: Int[Any, "variables"], order: Int[Any, "classes"]
) -> tuple[Float[Array, "terms"], Float[Array, "terms"]]:
    """Returns each term's r and p, from the tables of these `names`, with the classes in this `order`."""
    structure = network.structure
    tables = {factor.scope[-1]: factor.values for factor in tables_of(network, names)}
    marginals = family_marginals(network, names)
    parents = _cell_of(structure, target, target, row, 0)[:-1]
    shares = tables[target][parents][order]
    remaining = shares[::-1].cumsum()[:0:-1]
    all_r = [shares[:-1] / (remaining + (remaining == 0).astype(remaining.dtype))]
    all_p = [marginals[target][parents].sum() * remaining]
    for c in order:
        for name in (name for name in names if name != target):
            cell = _cell_of(structure, name, target, row, c)
            all_r.append(tables[name][cell])
            all_p.append(marginals[name][cell[:-1]].sum())
    r, p = (jax.device_put(joined(values).clip(max=1)) for values in (all_r, all_p))  # Rounding may pass 1.
    return r, p


_traced_values = job_jit(_values, static_argnames=("target", "names"))


def p_matrix(
    network: Network, target: str, state: Any, case: Any, n: int, bins: int = DEFAULT_BINS
) -> Float[Array, "terms bins"]:
    """Computes the P matrix: the `ratio_histogram` of each of a case's `ordered_terms`.

    Args:
        network: The network that is taken as the truth.
        target: The name of the class variable.
        state: The class.
        case: A mapping from names to states.
        n: The number of rows in a training set.
        bins: The number of equal bins on [0, 1].

    Returns:
        For each term, the probability that its estimate falls in each bin.

    Examples:
        >>> import jaxbn
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> matrix = jaxbn.p_matrix(jaxbn.example_network("fig1"), "Payment", "c", case, n=100, bins=3)
        >>> [[round(mass, 2) for mass in term] for term in matrix.tolist()]
        [[0.04, 0.91, 0.05], [0.0, 0.0, 1.0], [0.77, 0.23, 0.0]]

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eqs. 24 and 29.
    """
    check_counted(network)
    terms = ordered_terms(network, target, state, case)
    return ratio_histogram(terms.r, terms.p, n, bins)
