"""Dirichlet priors for a structure's tables."""

from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbn.errors import JaxbnError, not_found
from jaxbn.inference.marginals import family_marginals, joined
from jaxbn.model.layout import layout
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe

NAMES = ("uniform", "jeffreys", "perks", "bdeu")


def pseudo_counts(structure: Structure, prior: Any = "jeffreys", sample_size: float | None = None) -> Array:
    """The concentration of each cell, `[cells]`.

    `prior` is "uniform" (1), "jeffreys" (1/2), "perks" (1 / states), "bdeu" (`sample_size`, by default 1, spread
    evenly over each table), a number, an array `[cells]`, or an expert's `Network`. That counts as `sample_size`
    rows drawn from it, as in the BDe prior of Heckerman, Geiger and Chickering (1995).

    >>> structure = Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
    >>> pseudo_counts(structure, "bdeu", 8).tolist()
    [4.0, 4.0, 2.0, 2.0, 2.0, 2.0]
    """
    _, rows, table_of_cell = layout(structure)
    if sample_size is not None:
        if not (isinstance(prior, Network) or (isinstance(prior, str) and prior.lower() == "bdeu")):
            raise JaxbnError("A sample_size goes with the 'bdeu' prior or an expert's network; leave it out.")
        size = safe.concrete(sample_size)
        if size is not None and not (isinstance(size[()], Real) and 0 < size < np.inf):
            raise JaxbnError(f"The prior's sample_size must be a finite number above 0, not {sample_size!r}.")
    if isinstance(prior, Network):
        values = _expected_rows(structure, prior, sample_size)
    elif isinstance(prior, str):
        if prior.lower() not in NAMES:
            raise not_found("prior", prior, NAMES)
        evenly = (1 if sample_size is None else sample_size) / np.bincount(table_of_cell)[table_of_cell]
        values = (1.0, 0.5, 1 / rows.widths[rows.of_cell], evenly)[NAMES.index(prior.lower())]
    else:
        values = prior
    host = safe.concrete(values)
    if np.shape(values) not in ((), (structure.cells,)) or (host is not None and host.dtype.kind not in "iuf"):
        raise JaxbnError(f"A prior is a name, a number, {structure.cells} numbers or a Network, not {prior!r}.")
    if host is not None and (bad := np.flatnonzero(~(np.isfinite(host) & (host > 0)))).size:
        where = f" in the table of {structure.variables[table_of_cell[bad[0]]]!r}" if host.ndim else ""
        remedy = "give the expert's network no zeros" if isinstance(prior, Network) else "use 'jeffreys', for one"
        raise JaxbnError(
            f"A Dirichlet prior must be above 0 and finite, but it is {host.flat[bad[0]]:g}{where}; {remedy}."
        )
    return jnp.broadcast_to(jnp.asarray(values, float), (structure.cells,))


def _expected_rows(structure: Structure, expert: Network, sample_size: float | None) -> Any:
    if sample_size is None:
        raise JaxbnError("An expert's network needs a sample_size: the number of rows that it is worth.")
    theirs = expert.structure  # it may have more variables, as when a study has left some out
    for name in structure.variables:
        if (theirs.states.get(name), theirs.parents.get(name)) != (structure.states[name], structure.parents[name]):
            raise JaxbnError(f"The expert's network must give {name!r} the same states and parents as the structure.")
    return sample_size * joined(list(family_marginals(expert, structure.variables).values()))
