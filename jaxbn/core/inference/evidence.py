"""These functions give the probability of a row's observed values."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from jaxbn.core.inference.gaps import GapCircuit, both_logs, gap_circuit, sum_gaps
from jaxbn.core.inference.plan import Plan, evidence_plan, inner
from jaxbn.core.inference.problem import read_log_joint, solve_for_classes
from jaxbn.core.inference.routing import FULL_PLAN_CELLS, declared, require
from jaxbn.core.inference.soft import SoftEvidence
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import Lookup, TableRows, layout
from jaxbn.core.model.network import Network, single
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.chunks import chunk_size, map_padded_chunks
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.errors import JaxbnError


def case_probability(network: Network, target: str, data: Int[ArrayLike, "rows variables"]) -> Float[Array, "rows"]:
    r"""Computes the probability of each row's observed values, other than the target's.

    This is $P(x) = \sum_c P(c, x)$, the denominator of Bayes' formula. Missing values are summed out exactly.

    Args:
        network: One network.
        target: The name of the class variable. Its column is ignored.
        data: Encoded rows, as from `encode`, with -1 for a missing value.

    Returns:
        The probability of each row.

    Raises:
        JaxbnError: If the data is malformed.
        TooLargeError: If summing out the missing values needs too much memory.

    Examples:
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> values = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> case = jaxbn.encode(network.structure, values)
        >>> round(float(jaxbn.case_probability(network, "Payment", case)[0]), 4)
        0.0586

    References:
        Egmont-Petersen, Feelders and Baesens (2005), the denominator of eq. 7.
    """
    return jnp.exp(log_joint(network, target, data)).sum(1)


def log_joint(
    network: Network,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    *,
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
) -> Float[Array, "rows classes"]:
    r"""Computes the log probability of each row's observed values together with each class.

    For the observed values $x$ and the class $c$, this is

    $$\log P(c, x) = \log \sum_m P(c, x, m)$$

    where $m$ runs over the states of the variables that the row lacks. Soft evidence multiplies each term by its
    likelihoods, so here their scale matters. It works under `jit`, `vmap` and `grad`.

    Args:
        network: One network. Use `jax.vmap` for a batch.
        target: The name of the class variable. Its column is ignored.
        data: Encoded rows, as from `encode`, with -1 for a missing value.
        soft: Soft evidence, as in `marginals`: for some variables' names, each state's likelihood, `[rows, states]`.
        missing: The only variables that may be missing. See `predict_proba` for when it is needed.

    Returns:
        The log probabilities, with the classes in the order of the target's states. An impossible one is `-inf`.

    Raises:
        JaxbnError: If the target is unknown, the evidence is malformed, or the network is a batch.
        TooLargeError: If summing out the missing values needs too much memory.

    Examples:
        >>> import jaxbn
        >>> import numpy as np
        >>> network = jaxbn.example_network("fig1")
        >>> values = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> case = jaxbn.encode(network.structure, values)
        >>> [round(p, 4) for p in np.exp(jaxbn.log_joint(network, "Payment", case))[0].tolist()]
        [0.0468, 0.0118]

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eq. 6. The example is their eqs. 9-10.
    """
    if soft is not None:
        return solve_for_classes(read_log_joint, network, target, data, soft, missing)
    structure = network.structure
    structure.index(target)  # This raises an error if the target is unknown.
    rows = checked(structure, data).astype(np.int32)
    return log_joint_by(_plan_for(structure, target, rows, missing), network, target, rows)


def log_joint_by(plan: Plan, network: Network, target: str, rows: Any) -> Float[Array, "rows classes"]:
    """Computes `log_joint` of checked rows, by a plan that covers their gaps."""
    structure = network.structure
    circuit = gap_circuit(structure, target, plan, rescale=False) if plan.steps else None
    # The tables that the circuit leaves out are looked up.
    looked_up = [structure.index(name) for name in structure.variables if name not in plan.tables]
    lookup = layout(structure).lookup.select(looked_up)
    classes = np.arange(len(structure.states[target]), dtype=np.int32)
    return _log_joint(single(network), layout(structure).rows, lookup, circuit, rows, structure.index(target), classes)


def _plan_for(structure: Structure, target: str, data: ArrayLike, missing: Collection[str] | None) -> Plan:
    """Plans for the gaps that the rows have.

    Traced rows get a plan for every pattern of gaps. If `missing` is given or that plan is too large, they may lack
    only the variables in `missing`.
    """
    if (rows := tracing.concrete(data)) is not None:
        names = np.array(structure.variables, object)
        gaps = rows < 0
        in_any = frozenset(names[gaps.any(0)])
        in_all = frozenset(names[gaps.all(0)])
        return evidence_plan(structure, target, in_any, in_all)
    summable = inner(structure, target)
    if missing is None:
        full = evidence_plan(structure, target, summable, frozenset())
        if full.cells <= FULL_PLAN_CELLS:
            return full
    may_lack = declared(structure, missing)
    require(structure, data, summable - may_lack)
    return evidence_plan(structure, target, may_lack, frozenset())


def expected_cases(
    network: Network, target: str, data: Int[ArrayLike, "rows variables"], n: int
) -> Float[Array, "rows"]:
    """Computes how many of `n` training rows are expected to match each row.

    This is $P(x) N$, where $x$ holds the row's values of the target's Markov blanket. For a row that lacks some of
    those, $x$ is all that it has, other than the target. Egmont-Petersen et al. (2005) trust their interval only where
    this number is above 5.

    Args:
        network: The network that the training rows come from.
        target: The name of the class variable. Its column is ignored.
        data: Encoded rows, as from `encode`, with -1 for a missing value. They must not be traced.
        n: The size $N$ of the training set.

    Returns:
        The expected number for each row.

    Raises:
        JaxbnError: If `n` is below 1, or the data is malformed or traced.
        TooLargeError: If summing out the other variables needs too much memory.

    Examples:
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> values = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> case = jaxbn.encode(network.structure, values)
        >>> round(float(jaxbn.expected_cases(network, "Payment", case, 100)[0]), 2)
        5.86

    References:
        Egmont-Petersen, Feelders and Baesens (2005).
    """
    if not isinstance(n, Real) or not n >= 1:
        raise JaxbnError(f"The training set's size N must be 1 or more, not {n!r}.")
    rows = _concrete(network, data)
    in_blanket = np.isin(network.structure.variables, network.structure.markov_blanket(target))
    lacks_some = (rows[:, in_blanket] < 0).any(1, keepdims=True)
    return n * case_probability(network, target, np.where(in_blanket | lacks_some, rows, -1))


def _concrete(network: Network, data: Int[ArrayLike, "rows variables"]) -> Int[np.ndarray, "rows variables"]:
    message = "The probability of a case is planned for its gaps, so the data must not be traced."
    return tracing.require_concrete(checked(network.structure, data), message).astype(np.int32)


@kept_jit
def _log_joint(
    probs: Array, rows: TableRows, lookup: Lookup, circuit: GapCircuit | None, data: Array, target: int, classes: Array
) -> Float[Array, "rows classes"]:
    """Adds the circuit's sum to the looked-up tables. `target` is a column, and `classes` holds its codes."""
    # A look-up that meets a missing value reads the log 1 after the last cell, since that table sums to 1.
    logs = jnp.pad(safe.log(probs), (0, 1))
    circuit_logs = both_logs(rows, probs[:, None])

    def of_chunk(chunk: Int[Array, "rows variables"]) -> Float[Array, "rows classes"]:
        columns = chunk.T
        cells = jax.vmap(lambda code: lookup.find(columns.at[target].set(code), len(probs)))(classes)
        joint = logs[cells].sum(1).T
        return joint if circuit is None else joint + sum_gaps(circuit, circuit_logs, columns)[..., 0]

    # A circuit's slots count for an eighth, for the reason given in `scoring.score`.
    size = chunk_size(len(data), max(data.shape[1] * len(classes), circuit.slots // 8 if circuit else 1))
    return map_padded_chunks(of_chunk, data, size)
