"""Gaps are filled here, with the jointly most probable values or with exact draws given the evidence."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbn.core.inference.blanket import Columns
from jaxbn.core.inference.polynomial import Polynomial
from jaxbn.core.inference.problem import QueryProblem, map_rows, pose, report_impossible
from jaxbn.core.inference.soft import Likelihoods, SoftEvidence
from jaxbn.core.inference.traceback import Uniform
from jaxbn.core.model.encoding import encode_cases
from jaxbn.core.model.network import Network, single
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import random, tracing
from jaxbn.core.numerics.chunks import chunk_size, map_chunks
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.scaled import Scaled
from jaxbn.errors import JaxbnError

Filled = tuple[Int[Array, "... rows variables"], Bool[Array, "... rows"]]
"""The rows with their gaps filled, and whether each is impossible."""


def most_probable(
    network: Network,
    data: Int[ArrayLike, "rows variables"],
    *,
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
) -> Int[Array, "... rows variables"]:
    r"""Fills each row's gaps with the values that are jointly most probable.

    The result is the complete case $x$ with the largest

    $$P(x) \prod_j \lambda_j(x_j)$$

    among those that agree with the row, where $\lambda$ is the soft evidence. It may differ from the most probable
    state of each marginal. If several cases tie, it is one of them. It works under `jit` and `vmap`.

    Args:
        network: A network, or a batch of them.
        data: Encoded rows, as from `encode`, with -1 for a missing value.
        soft: Soft evidence, as in `marginals`.
        missing: The only variables that may be missing. See `marginals` for when it is needed.

    Returns:
        Encoded rows, after any batch axes of the network. `decode` gives the states' names. A row of probability zero
        keeps its gaps, and outside `jit` a notice names it.

    Raises:
        JaxbnError: If the data or the soft evidence is malformed.
        TooLargeError: If the search or the result needs too much memory.

    Examples:
        In the first row it rains, and in the second nothing is known:

        >>> import jaxbn
        >>> import numpy as np
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> network = jaxbn.Network.from_tables(structure, {"rain": [0.8, 0.2], "wet": [[0.75, 0.25], [0, 1]]})
        >>> jaxbn.most_probable(network, np.array([[1, -1], [-1, -1]])).tolist()
        [[1, 1], [0, 0]]
    """
    problem = pose(network, data, soft, missing, wanted="cases")
    problem.check_result(len(network.structure.variables))
    rows, impossible = _most_probable(problem)
    report_impossible(impossible, "the gaps are left there")
    return rows


@kept_jit
def _most_probable(problem: QueryProblem) -> Filled:
    problem = lax.stop_gradient(problem)
    circuit = problem.circuit
    size = circuit.lanes(len(problem.data))

    def of_network(probs: Float[Array, "cells"]) -> Filled:
        tables = circuit.load_tables(probs[:, None])

        def of_chunk(columns: Columns, soft: Likelihoods | None) -> Filled:
            slots = circuit.run(tables, columns, soft, maximum=True)
            return _filled(circuit, slots, columns, jnp.arange(size, dtype=jnp.int32))

        return map_rows(of_chunk, problem, size)

    return problem.for_each_network(of_network, size)


def sample_given(
    key: PRNGKeyArray, network: Network, n: int, given: Any, soft: SoftEvidence | None, missing: Collection[str] | None
) -> Int[Array, "rows variables"]:
    """Does the work of `sample` where there is evidence."""
    single(network)  # This refuses a batch.
    cases = _cases_of(network.structure, given)
    problem = pose(network, cases, soft, missing, wanted="cases")
    if len(cases) not in (1, n):
        raise JaxbnError(
            f"`given` has {len(cases):,} rows, but must be one case, or one for each of the {n:,} draws; "
            "for several draws from each row, repeat the rows or use jax.vmap."
        )
    rows, impossible = _draw(random.raw_key_of(key), problem, n)
    if len(cases) == 1 and tracing.fails_check(impossible, np.logical_not):
        raise JaxbnError("The given case (row 0) is impossible, since the tables give it probability zero.")
    report_impossible(impossible, "the gaps are left there")
    return rows


def _cases_of(structure: Structure, given: Any) -> Int[Any, "cases variables"]:
    """Returns a user's `given` as encoded rows."""
    if given is None or isinstance(given, Mapping | pd.Series):
        return encode_cases(structure, {} if given is None else dict(given))
    cases = given if isinstance(given, Array) or hasattr(given, "columns") else np.asarray(given)
    return cases[None] if len(cases.shape) == 1 else cases


@partial(kept_jit, static_argnames="n")
def _draw(raw_key: random.RawKey, problem: QueryProblem, n: int) -> Filled:
    problem = lax.stop_gradient(problem)
    circuit = problem.circuit
    tables = circuit.load_tables(problem.probs[:, None])
    numbers = jnp.arange(n, dtype=jnp.int32)

    def uniform(draws: Int[Array, "cases"], variables: Int[Array, "width"]) -> Float[Array, "width cases"]:
        # A uniform number depends only on the draw's number and the variable, and so not on the chunks.
        return random.uniform_at(raw_key, variables[:, None], draws.astype(jnp.uint32)[None], problem.probs.dtype)[0]

    if len(problem.data) == 1:  # One pass then serves all draws.
        case = problem.data.T.astype(jnp.int32)
        slots = circuit.run(tables, case, problem.soft)

        def draw_chunk(draws: Int[Array, "cases"]) -> Filled:
            return _filled(circuit, slots, case, jnp.zeros_like(draws), partial(uniform, draws))

        return map_chunks(draw_chunk, numbers, chunk_size(n, len(circuit.state)))

    def of_chunk(columns: Columns, soft: Likelihoods | None, draws: Int[Array, "cases"]) -> Filled:
        lanes = jnp.arange(len(draws), dtype=jnp.int32)
        return _filled(circuit, circuit.run(tables, columns, soft), columns, lanes, partial(uniform, draws))

    return map_rows(of_chunk, problem, circuit.lanes(n), numbers)


def _filled(
    circuit: Polynomial, slots: Scaled, columns: Columns, lanes: Int[Array, "cases"], uniform: Uniform | None = None
) -> Filled:
    """Completes the row in each of the `lanes`. An impossible one stays as it is."""
    assert circuit.traceback is not None
    impossible = slots.mantissa[circuit.result[0], lanes] == 0
    chosen = circuit.traceback.choose(slots, lanes, len(columns), uniform)
    return jnp.where(impossible[None], columns, chosen).T, impossible
