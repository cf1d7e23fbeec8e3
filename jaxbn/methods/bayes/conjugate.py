"""The posterior in closed form: an independent Dirichlet for every row of every table."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real
from scipy.special import betaincinv

from jaxbn.core.inference import percentile
from jaxbn.core.inference.sampling import sample
from jaxbn.core.inference.scoring import Complete, Logs, predict_proba, rows_of
from jaxbn.core.learning.counts import Counts, check_draws, count, estimate
from jaxbn.core.learning.gaps import needs_summing
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import TableRows, layout, table_of
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import random, safe, tracing
from jaxbn.core.numerics.beta import beta_ends
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.core.numerics.spread import tail_of
from jaxbn.errors import JaxbnError, check_count, check_level
from jaxbn.methods.bayes.priors import pseudo_counts

if TYPE_CHECKING:
    from numpyro.distributions import Dirichlet


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Posterior:
    r"""The conjugate posterior of a network's tables. It is a pytree, made by `posterior`.

    The rows of the tables are independent, and row $j$ is

    $$\theta_j \sim \mathrm{Dirichlet}(\alpha_{j1} + n_{j1}, \ldots, \alpha_{jK} + n_{jK})$$

    where $\alpha$ is the prior and $n$ the counts.

    Attributes:
        structure: The graph and its variables' states.
        prior: The prior's pseudo-count for each cell.
        counts: The rows seen in each cell.

    Examples:
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> belief = jaxbn.bayes.posterior(coin, prior="uniform").update(np.array([[0], [0], [1]]))
        >>> [round(p, 2) for p in belief.mean().table("toss").tolist()]
        [0.6, 0.4]
        >>> lower, upper = belief.table_interval("toss")
        >>> lower.round(2).tolist(), upper.round(2).tolist()
        ([0.19, 0.07], [0.93, 0.81])
    """

    structure: Structure = field(metadata={"static": True})
    prior: Float[Array, "cells"]
    counts: Real[Array, "cells"]

    @property
    def concentration(self) -> Float[Array, "cells"]:
        """The posterior's Dirichlet parameters: the prior plus the counts."""
        return self.prior + self.counts.astype(self.prior.dtype)

    def table(self, name: str) -> "Dirichlet":
        """Gives the posterior of one variable's table.

        Args:
            name: The variable.

        Returns:
            A NumPyro `Dirichlet`, with the parents' axes as its batch shape.
        """
        from numpyro.distributions import Dirichlet

        return Dirichlet(table_of(self.structure, self.concentration, name))

    def table_interval(self, name: str, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Computes each cell's exact equal-tailed interval, from its Beta distribution. It does not run under `jit`.

        Args:
            name: The variable.
            level: The posterior probability that an interval holds.

        Returns:
            The lower and the upper ends, each in the table's shape.
        """
        check_level(level)
        alpha = np.asarray(table_of(self.structure, self.concentration, name), float)
        beta = alpha.sum(-1, keepdims=True) - alpha  # It is 0 for a variable with one state, whose cell is certain.
        lower = np.where(beta > 0, betaincinv(alpha, beta, (1 - level) / 2), 1)
        upper = np.where(beta > 0, betaincinv(alpha, beta, (1 + level) / 2), 1)
        return lower, upper

    def mean(self) -> Network:
        """Computes the posterior mean of the tables.

        Returns:
            The mean `Network`.
        """
        return estimate(Counts(self.structure, self.counts.astype(self.prior.dtype)), self.prior)

    def update(self, data: Int[ArrayLike, "rows variables"] | Counts) -> "Posterior":
        """Takes in more data.

        Args:
            data: Encoded rows or their `Counts`, as for `posterior`.

        Returns:
            A new `Posterior`.
        """
        return replace(self, counts=self.counts + _counts_of(self.structure, data))

    def log_sample(self, key: PRNGKeyArray, draws: int) -> Float[Array, "draws cells"]:
        """Draws the logarithms of `sample`'s tables, which do not underflow under a tiny prior.

        Args:
            key: A JAX random key.
            draws: The number of networks.

        Returns:
            The log probability of each cell in each draw.
        """
        check_draws(self.structure, draws)
        return _log_sample(key, layout(self.structure).rows, self.concentration, int(draws))

    def sample(self, key: PRNGKeyArray, draws: int) -> Network:
        """Draws networks from the posterior.

        Args:
            key: A JAX random key.
            draws: The number of networks.

        Returns:
            A batched `Network`. No cell is exactly 0: one that would underflow becomes the least normal float.
        """
        return Network(self.structure, _positive_exp(self.log_sample(key, draws)))

    def log_odds_interval(
        self,
        key: PRNGKeyArray,
        target: str,
        data: Int[ArrayLike, "rows variables"],
        level: float = 0.95,
        *,
        kind: str = "equal_tailed",
        draws: int = 4000,
    ) -> percentile.LogOdds:
        """Computes `interval` in log-odds, where ends very near 0 and 1 can still be told from them.

        Args:
            key: A JAX random key.
            target: The name of the class variable.
            data: The encoded rows, with -1 for a missing value.
            level: The posterior probability that the interval holds.
            kind: "equal_tailed", or "hdi" for the shortest in probability.
            draws: The number of networks to draw.

        Returns:
            `LogOdds`, whose ends are each `[rows, classes]`.
        """
        structure = self.structure
        drawn = percentile.ends_over(structure, Logs(self.log_sample(key, draws)), target, data, level, kind)
        cases = checked(structure, rows_of(data))
        # Only a case's gaps decide whether its probabilities are one row of the target's table.
        known = np.zeros(cases.shape, int) if isinstance(data, Complete) else tracing.concrete(cases)
        if kind == "hdi" or known is None:
            return drawn
        is_a_row = _is_a_table_row(structure, target, known)
        if not is_a_row.any():
            return drawn
        parents = tuple(cases[:, structure.index(name)] for name in structure.parents[target])
        rows = jnp.broadcast_to(table_of(structure, self.concentration, target)[parents], drawn.lower.shape)
        totals = jnp.broadcast_to(rows.sum(1, keepdims=True), rows.shape)
        lower, upper = beta_ends(safe.log_odds(jnp.log(rows), 1), totals, tail_of(level))
        is_exact = is_a_row[:, None] & jnp.isfinite(drawn.lower)  # A lone class is certain, and has no Beta.
        return drawn._replace(
            lower=jnp.where(is_exact, lower, drawn.lower), upper=jnp.where(is_exact, upper, drawn.upper)
        )

    def interval(
        self,
        key: PRNGKeyArray,
        target: str,
        data: Int[ArrayLike, "rows variables"],
        level: float = 0.95,
        *,
        kind: str = "equal_tailed",
        draws: int = 4000,
    ) -> tuple[Float[Array, "rows classes"], Float[Array, "rows classes"]]:
        """Computes the credible interval of P(target | row), from drawn networks.

        A probability that is one cell of a table has a Beta distribution, and gets its exact equal-tailed ends.

        The equal-tailed ends have gradients in the prior and the counts, by implicit reparametrisation (Figurnov,
        Mohamed and Mnih 2018). The shortest interval has none.

        Args:
            key: A JAX random key.
            target: The name of the class variable.
            data: The encoded rows, with -1 for a missing value.
            level: The posterior probability that the interval holds.
            kind: "equal_tailed", or "hdi" for the shortest.
            draws: The number of networks to draw.

        Returns:
            The lower and the upper ends.
        """
        return self.log_odds_interval(key, target, data, level, kind=kind, draws=draws).probabilities()

    def predict_proba(self, target: str, data: Int[ArrayLike, "rows variables"]) -> Float[Array, "rows classes"]:
        """Computes the posterior predictive P(target | row) of one new row, which is exactly that of the mean network.

        Args:
            target: The name of the class variable.
            data: The encoded rows, with -1 for a missing value. Each is taken alone.

        Returns:
            The probability of each class for each row.
        """
        return predict_proba(self.mean(), target, data)

    def predictive(self, key: PRNGKeyArray, n: int, draws: int = 1) -> Int[Array, "draws n variables"]:
        """Draws data sets from the posterior predictive, each from its own network.

        Args:
            key: A JAX random key.
            n: The number of rows in a data set.
            draws: The number of data sets.

        Returns:
            The encoded rows of each data set.
        """
        networks_key, rows_key = jax.random.split(key)
        keys = jax.random.split(rows_key, check_count(draws, "draws"))
        return jax.vmap(partial(sample, n=n))(keys, self.sample(networks_key, draws))

    def log_marginal_likelihood(self) -> Float[Array, ""]:
        r"""Computes log P(the rows seen, in their order), with the tables integrated over the prior.

        $$\sum_j \Bigl(\sum_k \log \frac{\Gamma(\alpha_{jk} + n_{jk})}{\Gamma(\alpha_{jk})}
        - \log \frac{\Gamma(\alpha_j + n_j)}{\Gamma(\alpha_j)}\Bigr)$$

        where $j$ runs over the rows of all tables, and $\alpha_j$ and $n_j$ are the row's total prior and count.

        Returns:
            The log evidence for the graph.
        """
        rows = layout(self.structure).rows
        counts = self.counts.astype(self.prior.dtype)
        by_cell = safe.log_rising(self.prior, counts)
        by_row = safe.log_rising(rows.total(self.prior)[rows.starts], rows.total(counts)[rows.starts])
        return by_cell.sum() - by_row.sum()


def posterior(
    structure: Structure,
    data: Int[ArrayLike, "rows variables"] | Counts | None = None,
    prior: Any = "jeffreys",
    sample_size: float | None = None,
) -> Posterior:
    """Computes the conjugate posterior of a structure's tables.

    Args:
        structure: The graph and its variables' states.
        data: The encoded rows, or their `Counts`. Without them, the result is the prior.
        prior: A name, a number, an array or an expert's network, as `pseudo_counts` lists.
        sample_size: How many rows the "bdeu" prior or an expert's network is worth.

    Returns:
        The `Posterior`.

    Raises:
        JaxbnError: If a row lacks a parent of a variable that it has, since then there is no closed form.

    Examples:
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> jaxbn.bayes.posterior(coin, np.array([[0], [0], [1]]), "uniform").concentration.tolist()
        [3.0, 2.0]
    """
    counts = jnp.zeros(structure.cells, jnp.int32) if data is None else _counts_of(structure, data)
    return Posterior(structure, pseudo_counts(structure, prior, sample_size), counts)


def _counts_of(structure: Structure, data: Int[ArrayLike, "rows variables"] | Counts) -> Real[Array, "cells"]:
    """Returns the counts of the data, or raises if their posterior has no closed form."""
    if isinstance(data, Counts):
        if data.structure != structure or data.cells.shape != (structure.cells,):
            raise JaxbnError("Expected one set of counts with the posterior's own structure; use jax.vmap for a batch.")
        return data.cells
    host = tracing.concrete(checked(structure, data))
    rows: Any = []
    if host is not None and host.min(initial=0) < 0:
        rows = np.flatnonzero(needs_summing(structure, host))
    if len(rows):
        raise JaxbnError(
            f"Row {rows[0] + 1} (counting from 1) lacks a parent of a variable that it has, so the posterior has no "
            "closed form; use bayes.nuts, or em for the tables alone, or pass count(structure, data) to let each table "
            "use the rows that it can."
        )
    return count(structure, data).cells


@partial(job_jit, static_argnames="draws")
def _log_sample(key: PRNGKeyArray, rows: TableRows, concentration: Array, draws: int) -> Float[Array, "draws cells"]:
    """Draws each table row as independent Gamma variables over their sum, in logarithms throughout."""
    shapes = jnp.broadcast_to(concentration[:, None], (len(concentration), draws))
    logs = random.in_blocks(random.log_gamma, random.raw_key_of(key), shapes)
    logs -= jax.ops.segment_max(jax.lax.stop_gradient(logs), rows.of_cell, len(rows.starts))[rows.of_cell]
    return (logs - jnp.log(rows.total(jnp.exp(logs)))).T


@job_jit
def _positive_exp(logs: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.maximum(jnp.exp(logs), jnp.finfo(logs.dtype).tiny)


def _is_a_table_row(structure: Structure, target: str, cases: Int[np.ndarray, "rows variables"]) -> Bool[Any, "rows"]:
    """Marks the cases that have all of the target's parents, and none of its descendants."""
    parents = [structure.index(name) for name in structure.parents[target]]
    descendants = {target}
    for name in structure.order:
        if descendants.intersection(structure.parents[name]):
            descendants.add(name)
    below = [structure.index(name) for name in descendants - {target}]
    return (cases[:, parents] >= 0).all(1) & (cases[:, below] < 0).all(1)
