"""Counting and predicting with a TAN whose tree is an array, so that each replicate of a program can have its own."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from jaxbn.core.learning.counts import DEFAULT_PRIOR, check_prior
from jaxbn.core.learning.graphs import States, naive_bayes
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.structure import MAX_CELLS, Structure
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.chunks import chunk_size, map_chunks
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.sums import sum_by_group
from jaxbn.errors import JaxbnError, TooLargeError


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TanCounts:
    """The counts of a TAN whose tree is an array. It is a pytree, made by `count_tan`.

    Every table is padded to one shape, so that any tree fits. For a batch of trees, use the methods under `vmap`.

    Attributes:
        naive: The naive Bayes graph, which gives the variables and their states.
        target: The name of the class variable.
        parents: The tree, as `tan_parents` returns it.
        cells: The counts, as `[variable, class, parent's state, own state]`. A feature with no feature parent uses
            only the parent's state 0. The target's own counts are at `[target, 0, 0]`.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> counts = jaxbn.count_tan(network.structure.states, "Payment", [-1, 0, -1, -1, 3], data)
        >>> counts.cells.sum((1, 2, 3)).tolist()
        [500, 500, 500, 500, 500]
    """

    naive: Structure = field(metadata={"static": True})
    target: str = field(metadata={"static": True})
    parents: Int[Array, "variables"]
    cells: Real[Array, "variables classes widest widest"]

    @property
    def used(self) -> Bool[Array, "variables classes widest widest"]:
        """Which of `cells` belong to a table, and are not padding."""
        widths = jnp.array([len(states) for states in self.naive.states.values()], jnp.int32)
        parent_widths = jnp.where(self.parents < 0, 1, widths[self.parents])
        variable, label, parent_state, state = jnp.indices(self.cells.shape, jnp.int32, sparse=True)
        has_class = (variable != self.naive.index(self.target)) | (label == 0)
        return has_class & (parent_state < parent_widths[variable]) & (state < widths[variable])

    def estimate(self, prior: Float[ArrayLike, ""] = DEFAULT_PRIOR) -> Float[Array, "variables classes widest widest"]:
        """Estimates the tables, as `jaxbn.estimate` does.

        Args:
            prior: What is added to every cell.

        Returns:
            The probabilities, laid out like `cells`, with zeros as padding.
        """
        check_prior(prior)
        smoothed = jnp.where(self.used, self.cells.astype(float) + prior, 0)
        return safe.divide(smoothed, smoothed.sum(-1, keepdims=True))

    def predict_proba(
        self, data: Int[ArrayLike, "rows variables"], prior: Float[ArrayLike, ""] = DEFAULT_PRIOR
    ) -> Float[Array, "rows classes"]:
        """Gives the exact probability of each class, under the tables that `estimate` gives.

        Args:
            data: The encoded rows. Missing values are summed out, and the target's own column is ignored.
            prior: What is added to every cell.

        Returns:
            An array `[rows, classes]`. A row that is impossible under every class is NaN.
        """
        rows = checked(self.naive, data)
        return _predict(self.parents, self.estimate(prior), rows, self.naive.index(self.target))


def count_tan(
    states: States,
    target: str,
    parents: Int[ArrayLike, "variables"],
    data: Int[ArrayLike, "rows variables"],
    weights: Float[ArrayLike, "rows"] | None = None,
) -> TanCounts:
    """Counts rows into a TAN whose tree is an array. The tree, the rows and the weights may all be traced.

    Args:
        states: Each variable's states, by name. The target is among them.
        target: The name of the class variable.
        parents: The tree, as `tan_parents` returns it.
        data: The encoded rows, with -1 for a missing value. An incomplete row counts in every table whose variables
            it has.
        weights: How many cases each row stands for.

    Returns:
        The `TanCounts`.

    Raises:
        JaxbnError: If `parents` is not a forest over the features.
        TooLargeError: If the padded tables would hold more than $2^{26}$ cells.

    Examples:
        Each of eight training sets gets its own tree, in one compiled program.

        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> states = network.structure.states
        >>> case = jaxbn.encode(network.structure, {"Income": [states["Income"][0]]})
        >>> def replicate(key):
        ...     data = jaxbn.sample(key, network, 500)
        ...     parents = jaxbn.tan_parents(states, "Payment", data)
        ...     return jaxbn.count_tan(states, "Payment", parents, data).predict_proba(case)[0]
        >>> jax.jit(jax.vmap(replicate))(jax.random.split(jax.random.key(0), 8)).shape
        (8, 2)
    """
    naive = naive_bayes(states, target)
    rows = checked(naive, data)
    parents = _checked_parents(naive, target, parents)
    classes = len(naive.states[target])
    widest = max(naive.variables, key=lambda name: len(naive.states[name]))
    width = len(naive.states[widest])
    if len(states) * classes * width**2 > MAX_CELLS:
        raise TooLargeError(
            f"Tables padded to the {width:,} states of {widest!r} take more than {MAX_CELLS:,} cells; "
            "leave it out, or use tan and count."
        )
    weights = kernel_weights(weights, len(rows), np.int32)
    return TanCounts(naive, target, parents, _count(parents, rows, weights, naive.index(target), classes, width))


def _checked_parents(naive: Structure, target: str, parents: Int[ArrayLike, "variables"]) -> Int[Array, "variables"]:
    """Returns the tree as an array. Unless it is traced, it must be a forest over the features."""
    names = naive.variables
    parents = jnp.asarray(parents)
    if parents.shape != (len(names),) or parents.dtype.kind != "i":
        raise JaxbnError(f"Expected {len(names)} integers as parents, not {parents.dtype} of shape {parents.shape}.")
    if (host := tracing.concrete(parents)) is not None:
        column = naive.index(target)
        if host[column] != -1 or ((host < -1) | (host >= len(names)) | (host == column)).any():
            raise JaxbnError("Each parent must be -1 or a feature's column, and the target's own must be -1.")
        # This raises for a cycle.
        Structure(naive.states, {name: [names[at]] for name, at in zip(names, host, strict=True) if at >= 0})
    return parents.astype(jnp.int32)


@partial(kept_jit, static_argnames=("target", "classes", "widest"))
def _count(parents: Array, rows: Array, weights: Array, target: int, classes: int, widest: int) -> Array:
    rows = rows.astype(jnp.int32)
    variables = jnp.arange(len(parents), dtype=jnp.int32)[None]
    labels = jnp.where(variables == target, 0, rows[:, target, None])
    parent_states = jnp.where(parents[None] < 0, 0, rows[:, parents])
    known = (labels >= 0) & (parent_states >= 0) & (rows >= 0)
    cells = jnp.where(known, ((variables * classes + labels) * widest + parent_states) * widest + rows, 0)
    known_weights = jnp.where(known, weights[:, None], 0)
    totals = sum_by_group(known_weights.ravel(), cells.ravel(), len(parents) * classes * widest**2)
    return totals.reshape(len(parents), classes, widest, widest)


@partial(kept_jit, static_argnames="target")
def _predict(parents: Array, tables: Array, data: Array, target: int) -> Float[Array, "rows classes"]:
    """Sums the features out from the leaves up, once for each class."""
    variables, classes, widest, _ = tables.shape
    no_depths = jnp.zeros_like(parents)
    depths = lax.fori_loop(0, variables, lambda _, depths: jnp.where(parents < 0, 0, depths[parents] + 1), no_depths)
    features = np.delete(np.arange(variables, dtype=np.int32), target)
    leaves_first = jnp.asarray(features)[jnp.argsort(-depths[features])]
    # Roots send their messages to the target's place, where only state 0 is read.
    receivers = jnp.where(parents < 0, target, parents)
    log_tables = safe.log(tables)
    states = jnp.arange(widest, dtype=jnp.int32)

    def predict(rows: Int[Array, "rows variables"]) -> Float[Array, "rows classes"]:
        def send(below: Float[Array, "variables rows classes widest"], feature: Array) -> tuple[Array, None]:
            value = rows[:, feature, None, None].astype(jnp.int32)
            evidence = jnp.where((value < 0) | (value == states[None, None]), below[feature], -jnp.inf)
            message = safe.logsumexp(log_tables[feature][None] + evidence[:, :, None], -1)
            return below.at[receivers[feature]].add(message), None

        below = lax.scan(send, jnp.zeros((variables, len(rows), classes, widest), tables.dtype), leaves_first)[0]
        return safe.softmax(log_tables[None, target, 0, 0, :classes] + below[target, :, :, 0], 1)

    return map_chunks(predict, data, chunk_size(len(data), classes * widest * (variables + widest)))
