"""The ordered terms of eq. 15, and the P matrix of eq. 24."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbn.distribution.bivariate import ratio_histogram
from jaxbn.distribution.cases import bearing, read_case, state_index
from jaxbn.errors import JaxbnError, listing, probability_of
from jaxbn.inference.marginals import family_marginals, joined, tables_of
from jaxbn.model.network import Network
from jaxbn.numerics import safe

DEFAULT_BINS = 40


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OrderedTerms:
    """The conditional probabilities that make up P(state | case), in the order of eq. 15.

    First comes the class given its parents, then each child given that class, then each child given the
    other class. With more classes, each but the last has a term given that it is none of those before it.
    """

    labels: tuple[str, ...] = field(metadata={"static": True})
    states: tuple[int, ...] = field(metadata={"static": True})
    """The number of states of each term's variable."""
    classes: int = field(metadata={"static": True})
    r: Array
    """Each term's value."""
    p: Array
    """The probability of what each term is conditioned on."""

    def posterior(self, values: Array) -> Array:
        """Eq. 14, for values `[terms, ...]` of the terms."""
        first = values[: self.classes - 1]
        rest = values[self.classes - 1 :]
        none = jnp.zeros_like(first[:1])
        prior = jnp.concatenate([safe.log(first), none]) + jnp.concatenate([none, jnp.log1p(-first).cumsum(0)])
        children = safe.log(rest).reshape(self.classes, len(rest) // self.classes, *values.shape[1:])
        return safe.softmax(prior + children.sum(1), 0)[0]


def ordered_terms(network: Network, target: str, state: Any, case: Any) -> OrderedTerms:
    """The terms of P(target = state | case), each with its parents' probability from exact inference.

    >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
    >>> ordered_terms(jaxbn.example_network("fig1"), "Payment", "c", case).labels[1]
    'P(Security=not_d | Payment=c, Housing=e)'
    """
    structure = network.structure
    chosen = state_index(network.structure, target, state)
    row = read_case(network, target, case)
    names = bearing(structure, target, row)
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
    tables = {factor.scope[-1]: factor.values for factor in tables_of(network, names)}
    marginals = family_marginals(network, names)

    def at(name: str, c: int) -> tuple[int, ...]:
        return tuple(c if member == target else row[structure.index(member)] for member in structure.family(name))

    def label(name: str, c: int, *more: str) -> str:
        *given, own = (
            f"{v}={structure.states[v][k]}" for v, k in zip(structure.family(name), at(name, c), strict=True)
        )
        return probability_of(own, [*given, *more])

    found = []
    for k, c in enumerate(order[:-1]):
        parents = at(target, c)[:-1]
        left = tables[target][parents][np.array(order[k:])].sum()
        r = tables[target][at(target, c)] / (left + (left == 0))
        earlier = (f"not {classes[other]}" for other in order[:k])
        found.append((label(target, c, *earlier), len(classes), r, marginals[target][parents].sum() * left))
    for c in order:
        for name in (name for name in names if name != target):
            cell = at(name, c)
            states = len(structure.states[name])
            found.append((label(name, c), states, tables[name][cell], marginals[name][cell[:-1]].sum()))
    labels, widths, rs, ps = zip(*found, strict=True)
    return OrderedTerms(labels, widths, len(classes), *(jnp.minimum(jnp.asarray(joined(x)), 1) for x in (rs, ps)))


def p_matrix(network: Network, target: str, state: Any, case: Any, n: int, bins: int = DEFAULT_BINS) -> Array:
    """Eq. 24, `[terms, bins]`: the distribution of each term's estimate from `n` rows, over equal bins."""
    terms = ordered_terms(network, target, state, case)
    return ratio_histogram(terms.r, terms.p, n, bins)
