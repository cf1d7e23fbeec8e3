"""These functions give the exact probabilities of any variables, given any evidence."""

import itertools
from collections.abc import Collection, Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int

from jaxbn.core.inference.problem import pose, read_joint, read_marginals, report_impossible, solve
from jaxbn.core.inference.soft import SoftEvidence
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.errors import JaxbnError, listing


def marginals(
    network: Network,
    data: Int[ArrayLike, "rows variables"],
    *,
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
) -> dict[str, Float[Array, "... rows states"]]:
    r"""Computes the exact distribution of every variable, given each row's evidence, in one pass.

    For the observed values $e$ and the soft evidence $\lambda$, the marginal of variable $i$ is

    $$P(x_i = k \mid e, \lambda) \propto \sum_{x \,:\, x_i = k} P(x) \prod_j \lambda_j(x_j)$$

    where $x$ runs over the complete cases that agree with $e$. It works under `jit`, `vmap` and `grad`.

    Args:
        network: A network, or a batch of them.
        data: Encoded rows, as from `encode`, with -1 for a missing value.
        soft: For some variables' names, the likelihood of each state in each row, `[rows, states]`. They are 0 or more,
            and only their ratios within a row matter. A frame's columns are matched to the states by their labels. A
            traced value that is negative or not finite makes its row impossible.
        missing: The only variables that traced rows may lack, or `()` if they are complete. It is needed only if the
            network is too large to plan for every pattern of missing values, but it also spares the sums over other
            gaps. Any other gap raises an error when the program runs.

    Returns:
        For each variable's name, an array `[rows, states]`, after any batch axes of the network. An observed variable
        has probability 1 at its state. A row of probability zero gives NaN, and outside `jit` a notice names it.

    Raises:
        JaxbnError: If the data is malformed, or the soft evidence is negative, is not finite, has the wrong shape or
            is on an unknown variable.
        TooLargeError: If the sums or the result need too much memory.

    Examples:
        In the first row the ground is wet, and in the second nothing is known:

        >>> import jaxbn
        >>> import numpy as np
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> network = jaxbn.Network.from_tables(structure, {"rain": [0.8, 0.2], "wet": [[0.75, 0.25], [0, 1]]})
        >>> found = jaxbn.marginals(network, np.array([[-1, 1], [-1, -1]]))
        >>> {name: np.asarray(proba, float).round(3).tolist() for name, proba in found.items()}
        {'rain': [[0.5, 0.5], [0.8, 0.2]], 'wet': [[0.0, 1.0], [0.6, 0.4]]}
    """
    problem = pose(network, data, soft, missing, wanted="marginals")
    problem.check_result(len(problem.circuit.state))
    return by_variable(network.structure, reported(solve(problem, read_marginals)))


def query(
    network: Network,
    variables: Sequence[str],
    data: Int[ArrayLike, "rows variables"],
    *,
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
) -> Float[Array, "..."]:
    """Computes the exact joint distribution of some variables, given each row's evidence.

    It works under `jit`, `vmap` and `grad`. Unlike the target of `predict_proba`, a variable that a row has observed
    stays evidence, so all the probability is at its observed state.

    For a very large network, and for long jobs, the sums are planned only for the columns that the rows lack. A new
    pattern of missing columns may then compile again. That plan drops whatever has no bearing on the question, so a
    network that is too tangled for `marginals` may still answer a query. But a prediction can miss a contradiction in
    the part that was dropped.

    Args:
        network: A network, or a batch of them.
        variables: The names of the variables, or one name. Under `jit` they are static.
        data: Encoded rows, as from `encode`, with -1 for a missing value.
        soft: Soft evidence, as in `marginals`.
        missing: The only variables that may be missing. See `marginals` for when it is needed.

    Returns:
        An array with any batch axes of the network, then the rows, then an axis for each variable in the order given.
        A row of probability zero gives NaN, and outside `jit` a notice names it.

    Raises:
        JaxbnError: If a variable is unknown or repeated, or the data or the soft evidence is malformed.
        TooLargeError: If the sums or the result need too much memory.

    Examples:
        Nothing is observed, but a sensor's reading is three times as likely if the ground is wet:

        >>> import jaxbn
        >>> import numpy as np
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> network = jaxbn.Network.from_tables(structure, {"rain": [0.8, 0.2], "wet": [[0.75, 0.25], [0, 1]]})
        >>> joint = jaxbn.query(network, ["rain", "wet"], np.array([[-1, -1]]), soft={"wet": [[1, 3]]})
        >>> np.asarray(joint[0], float).round(3).tolist()
        [[0.333, 0.333], [0.0, 0.333]]
    """
    names = checked_variables(variables)
    problem = pose(network, data, soft, missing, wanted="joint", kept=names)
    problem.check_result(len(problem.circuit.result))
    return by_state(network.structure, names, reported(solve(problem, read_joint)))


def checked_variables(variables: Sequence[str]) -> tuple[str, ...]:
    """Returns the variables of a joint query, if they have an order and no repeats."""
    if isinstance(variables, set | frozenset) or not isinstance(variables, Collection):
        raise JaxbnError(f"The variables of a query must be a list or tuple of names, not {variables!r}.")
    names = (variables,) if isinstance(variables, str) else tuple(variables)
    if not names or len(set(names)) < len(names):
        raise JaxbnError(f"A query needs one or more variables, each named once, not [{listing(names)}].")
    return names


def reported(values: Float[Array, "... rows values"]) -> Float[Array, "... rows values"]:
    """Returns the values, after a notice of the rows that are NaN."""
    report_impossible(jnp.isnan(values[..., 0]), "the result is NaN there")
    return values


def by_variable(structure: Structure, values: Float[Array, "... states"]) -> dict[str, Float[Array, "... own_states"]]:
    """Splits the values for the states of all variables into an array for each variable."""
    sizes = [len(states) for states in structure.states.values()]
    starts = itertools.accumulate(sizes, initial=0)
    return {
        name: _slice(values, start, size) for name, start, size in zip(structure.variables, starts, sizes, strict=False)
    }


@partial(kept_jit, static_argnames="size")
def _slice(values: Float[Array, "... states"], start: int, size: int) -> Float[Array, "... size"]:
    """Variables of one size share this kernel. `jnp.split` takes most of a minute to compile for 1,500 variables."""
    return lax.dynamic_slice_in_dim(values, start, size, -1)


def by_state(structure: Structure, names: Sequence[str], values: Float[Array, "... results"]) -> Float[Array, "..."]:
    """Gives a flat joint table an axis for each of its variables."""
    return values.reshape(*values.shape[:-1], *(len(structure.states[name]) for name in names))
