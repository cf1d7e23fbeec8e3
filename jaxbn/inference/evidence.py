"""The probability of a case."""

from numbers import Real

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError
from jaxbn.inference.gaps import GapCircuit, both_logs, gap_circuit, sum_gaps
from jaxbn.inference.plan import evidence_plan
from jaxbn.model.encoding import checked
from jaxbn.model.layout import Lookup, TableRows, layout
from jaxbn.model.network import Network, single
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import chunk_size, join, split


def case_probability(network: Network, target: str, data: ArrayLike) -> Array:
    """P(x) of each row's observed values, the target's aside: the denominator of eq. 7. `data` is concrete."""
    return jnp.exp(log_joint(network, target, data)).sum(1)


def log_joint(network: Network, target: str, data: ArrayLike) -> Array:
    """`[rows, classes]`: the log probability of each row's observed values together with each class."""
    structure = network.structure
    rows = _concrete(network, data)
    names = np.array(structure.variables, object)
    gaps = rows < 0
    plan = evidence_plan(structure, target, frozenset(names[gaps.any(0)]), frozenset(names[gaps.all(0)]))
    program = gap_circuit(structure, target, plan, rescale=False) if plan.steps else None
    rest = [structure.index(name) for name in structure.variables if name not in plan.tables]
    lookup = layout(structure).lookup.select(rest)
    classes = np.arange(len(structure.states[target]), dtype=np.int32)
    return _log_joint(single(network), layout(structure).rows, lookup, program, rows, structure.index(target), classes)


def expected_cases(network: Network, target: str, data: ArrayLike, n: int) -> Array:
    """P(x) N: how many of `n` training rows are expected to match each row.

    As in Egmont-Petersen et al. (2005), who trust their interval only where this is above 5, x is the target's
    Markov blanket. For a row that lacks some of that, x is all that it has.
    """
    if not isinstance(n, Real) or not n >= 1:
        raise JaxbnError(f"The training set's size N must be 1 or more, not {n!r}.")
    rows = _concrete(network, data)
    inside = np.isin(network.structure.variables, network.structure.markov_blanket(target))
    kept = inside | (rows[:, inside] < 0).any(1, keepdims=True)
    return n * case_probability(network, target, np.where(kept, rows, -1))


def _concrete(network: Network, data: ArrayLike) -> np.ndarray:
    rows = safe.concrete(checked(network.structure, data))
    if rows is None:
        raise JaxbnError("The probability of a case is planned for its gaps, so the data must not be traced.")
    return rows.astype(np.int32)


@jax.jit
def _log_joint(
    probs: Array, rows: TableRows, lookup: Lookup, program: GapCircuit | None, data: Array, target: int, classes: Array
) -> Array:
    logs = safe.log(probs)
    padded = jnp.pad(logs, (0, 1))
    for_circuit = both_logs(rows, probs[:, None])

    def of_chunk(chunk: Array) -> Array:
        columns = chunk.T
        joint = jax.vmap(lambda c: padded[lookup.find(columns.at[target].set(c), len(logs))].sum(0))(classes).T
        if program is not None:
            joint += sum_gaps(program, for_circuit, columns)[..., 0]
        return joint

    size = chunk_size(len(data), max(data.shape[1] * len(classes), program.slots // 8 if program else 1))
    return join(lax.map(of_chunk, split(data, size)), len(data))
