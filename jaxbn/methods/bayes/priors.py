"""Dirichlet priors for a structure's tables."""

from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbn.core.inference.marginals import family_marginals, joined
from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import tracing
from jaxbn.errors import JaxbnError, not_found


def pseudo_counts(
    structure: Structure, prior: Any = "jeffreys", sample_size: float | None = None
) -> Float[Array, "cells"]:
    """Computes the concentration of a Dirichlet prior for each cell of a structure's tables.

    | `prior` | Each cell's pseudo-count |
    |---|---|
    | "uniform" | 1 |
    | "jeffreys" | 1/2 |
    | "perks" | 1 / the variable's states |
    | "bdeu" | `sample_size` / the table's cells |
    | An expert's `Network` | The count that is expected in `sample_size` rows drawn from it |
    | A number, or an array `[cells]` | That |

    Args:
        structure: The graph and its variables' states.
        prior: One of the priors above.
        sample_size: How many rows the prior is worth. An expert's network needs it, and for "bdeu" it is 1 by
            default. No other prior takes it.

    Returns:
        The pseudo-counts, laid out like a network's `probs`.

    Raises:
        JaxbnError: If a pseudo-count is not finite and above 0, or the expert's network does not fit the structure.

    Examples:
        >>> import jaxbn
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> jaxbn.bayes.pseudo_counts(structure, "bdeu", 8).tolist()
        [4.0, 4.0, 2.0, 2.0, 2.0, 2.0]

    References:
        Heckerman, Geiger and Chickering (1995), for the BDe prior from an expert's network.
    """
    _, rows, table_of_cell = layout(structure)
    if sample_size is not None:
        if not (isinstance(prior, Network) or (isinstance(prior, str) and prior.lower() == "bdeu")):
            raise JaxbnError("A sample_size goes with the 'bdeu' prior or an expert's network; leave it out.")
        if tracing.fails_check(sample_size, lambda size: isinstance(size[()], Real) and 0 < size < np.inf):
            raise JaxbnError(f"The prior's sample_size must be a finite number above 0, not {sample_size!r}.")
    values = _expected_counts(structure, prior, sample_size) if isinstance(prior, Network) else prior
    if isinstance(prior, str):
        bdeu = (1 if sample_size is None else sample_size) / np.bincount(table_of_cell)[table_of_cell]
        by_name = {"uniform": 1.0, "jeffreys": 0.5, "perks": 1 / rows.widths[rows.of_cell], "bdeu": bdeu}
        if prior.lower() not in by_name:
            raise not_found("prior", prior, by_name)
        values = by_name[prior.lower()]
    host = tracing.concrete(values)
    if np.shape(values) not in ((), (structure.cells,)) or (host is not None and host.dtype.kind not in "iuf"):
        raise JaxbnError(f"A prior is a name, a number, {structure.cells} numbers or a Network, not {prior!r}.")
    if host is not None and not (np.isfinite(host) & (host > 0)).all():
        cell = np.flatnonzero(~np.isfinite(host) | (host <= 0))[0]
        where = f" in the table of {structure.variables[table_of_cell[cell]]!r}" if host.ndim else ""
        remedy = "give the expert's network no zeros" if isinstance(prior, Network) else "use 'jeffreys', for one"
        raise JaxbnError(
            f"A Dirichlet prior must be above 0 and finite, but it is {host.flat[cell]:g}{where}; {remedy}."
        )
    return jnp.broadcast_to(jnp.asarray(values, float), (structure.cells,))


def _expected_counts(structure: Structure, expert: Network, sample_size: float | None) -> Any:
    """Returns each cell's expected count in `sample_size` rows from the expert's network.

    That network may have more variables than the structure, as when a study has left some out.
    """
    if sample_size is None:
        raise JaxbnError("An expert's network needs a sample_size: the number of rows that it is worth.")
    for name, states in structure.states.items():
        if expert.structure.states.get(name) != states or expert.structure.parents[name] != structure.parents[name]:
            raise JaxbnError(f"The expert's network must give {name!r} the same states and parents as the structure.")
    return sample_size * joined(list(family_marginals(expert, structure.variables).values()))
