"""Gives the joint of the class and each variable, with that variable's own evidence retracted, in one query.

That is the derivative of the row's probability in each state's indicator (Darwiche 2003), so it takes one pass up and
down for each class.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbn.core.inference.polynomial import Polynomial
from jaxbn.core.inference.problem import pose, solve
from jaxbn.core.model.network import Network
from jaxbn.core.numerics.chunks import bucket
from jaxbn.core.numerics.scaled import Scaled


def joints_with_class(
    network: Network, target: str, data: Int[np.ndarray, "rows variables"], asked: Bool[np.ndarray, "variables"]
) -> Float[np.ndarray, "rows classes states"]:
    """The probability of each class, each state of an `asked` variable, and the row's other values.

    It is up to a factor for each row and variable. The states of all variables lie end to end.
    """
    structure = network.structure
    classes = len(structure.states[target])
    cases = data.repeat(classes, 0).astype(np.int16)
    cases[:, structure.index(target)] = np.tile(np.arange(classes), len(data))
    # The padding lacks every variable that is asked about, so that the plan takes none of them as fixed.
    padding = np.tile(np.where(asked, -1, cases[0]), (bucket(len(cases) + 1, least=16) - len(cases), 1))
    problem = pose(network, np.vstack([cases, padding]), soft=None, missing=None, wanted="marginals")
    derivatives = np.asarray(solve(problem, _read_derivatives), float)[: len(cases)]
    mantissas, exponents = np.split(derivatives.reshape(len(data), classes, -1), 2, -1)

    # Each variable's largest exponent is taken off, so that a long row does not underflow.
    sizes = [len(states) for states in structure.states.values()]
    exponents = np.where(mantissas > 0, exponents, exponents.min()).astype(int)
    largest = np.maximum.reduceat(exponents.max(1), np.cumsum(sizes) - sizes, -1)
    return np.asarray(np.ldexp(mantissas, exponents - largest.repeat(sizes, -1)[:, None]))


def _read_derivatives(circuit: Polynomial, slots: Scaled) -> Float[Array, "values lanes"]:
    """The derivatives' mantissas, and then their exponents."""
    mantissas, exponents = slots.take(circuit.derivatives)
    return jnp.concatenate([mantissas, exponents.astype(mantissas.dtype)])
