"""The posterior in closed form: an independent Dirichlet for every row of every table."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.special import betaincinv

from jaxbn.bayes.priors import pseudo_counts
from jaxbn.errors import JaxbnError, check_count, check_level
from jaxbn.inference import percentile
from jaxbn.inference.sampling import sample
from jaxbn.inference.scoring import Logs, predict_proba
from jaxbn.learning.counts import Counts, check_draws, count, estimate
from jaxbn.model.encoding import checked
from jaxbn.model.layout import TableRows, layout, table_of
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import random, safe

if TYPE_CHECKING:
    from numpyro.distributions import Dirichlet


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Posterior:
    """A prior's pseudo-counts and the counts seen since, each `[cells]`. A pytree."""

    structure: Structure = field(metadata={"static": True})
    prior: Array
    counts: Array

    @property
    def concentration(self) -> Array:
        return self.prior + self.counts.astype(self.prior.dtype)

    def table(self, name: str) -> "Dirichlet":
        """The variable's table, with the parents' axes as the batch shape."""
        from numpyro.distributions import Dirichlet

        return Dirichlet(table_of(self.structure, self.concentration, name))

    def table_interval(self, name: str, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's exact equal-tailed interval, from its Beta distribution. Not for use under `jit`."""
        check_level(level)
        own = np.asarray(table_of(self.structure, self.concentration, name), float)
        rest = own.sum(-1, keepdims=True) - own
        lower, upper = (np.where(rest > 0, betaincinv(own, rest, (1 + side * level) / 2), 1) for side in (-1, 1))
        return lower, upper

    def mean(self) -> Network:
        return estimate(Counts(self.structure, self.counts.astype(self.prior.dtype)), self.prior)

    def update(self, data: ArrayLike | Counts) -> "Posterior":
        """The posterior after more rows, or their counts."""
        return replace(self, counts=self.counts + _counted(self.structure, data))

    def log_sample(self, key: Array, draws: int) -> Array:
        """The logarithms of `sample`'s tables, `[draws, cells]`, which do not underflow under a tiny prior."""
        check_draws(self.structure, draws)
        return _log_sample(key, layout(self.structure).rows, self.concentration, int(draws))

    def sample(self, key: Array, draws: int) -> Network:
        """A batch of networks. No cell is exactly 0: one too small to hold becomes the least number that is."""
        return Network(self.structure, _exp(self.log_sample(key, draws)))

    def log_odds_interval(
        self,
        key: Array,
        target: str,
        data: ArrayLike,
        level: float = 0.95,
        *,
        kind: str = "equal_tailed",
        draws: int = 4000,
    ) -> percentile.LogOdds:
        """`interval` in log-odds, where ends very near 0 and 1 can still be told from them."""
        return percentile.ends_over(self.structure, Logs(self.log_sample(key, draws)), target, data, level, kind)

    def interval(
        self,
        key: Array,
        target: str,
        data: ArrayLike,
        level: float = 0.95,
        *,
        kind: str = "equal_tailed",
        draws: int = 4000,
    ) -> tuple[Array, Array]:
        """The credible interval of P(target | row), each end `[rows, classes]`: "equal_tailed" or "hdi"."""
        return self.log_odds_interval(key, target, data, level, kind=kind, draws=draws).probabilities()

    def predict_proba(self, target: str, data: ArrayLike) -> Array:
        """The posterior predictive P(target | row) of one new row, which is exactly that of the mean network."""
        return predict_proba(self.mean(), target, data)

    def predictive(self, key: Array, n: int, draws: int = 1) -> Array:
        """`[draws, n, variables]`: data sets from the posterior predictive, each from its own network."""
        first, second = jax.random.split(key)
        keys = jax.random.split(second, check_count(draws, "draws"))
        return jax.vmap(partial(sample, n=n))(keys, self.sample(first, draws))

    def log_marginal_likelihood(self) -> Array:
        """log P(the rows seen, in their order), with the tables integrated over the prior."""
        rows = layout(self.structure).rows
        counts = self.counts.astype(self.prior.dtype)
        by_cell = safe.log_rising(self.prior, counts)
        by_row = safe.log_rising(rows.total(self.prior)[rows.starts], rows.total(counts)[rows.starts])
        return by_cell.sum() - by_row.sum()


def posterior(
    structure: Structure,
    data: ArrayLike | Counts | None = None,
    prior: Any = "jeffreys",
    sample_size: float | None = None,
) -> Posterior:
    """The posterior given rows or their counts; without them, the prior. `pseudo_counts` lists the priors.

    >>> toss = Structure({"toss": ["heads", "tails"]}, {})
    >>> posterior(toss, np.array([[0], [0], [1]]), "uniform").table("toss").concentration.tolist()
    [3.0, 2.0]
    """
    counts = jnp.zeros(structure.cells, jnp.int32) if data is None else _counted(structure, data)
    return Posterior(structure, pseudo_counts(structure, prior, sample_size), counts)


def needs_summing(structure: Structure, data: np.ndarray) -> np.ndarray:
    """For each row, whether it lacks a parent of a variable that it has. Any other row's likelihood is its counts'."""
    parents, children = np.array([list(map(structure.index, edge)) for edge in structure.edges], int).reshape(-1, 2).T
    return ((data[:, parents] < 0) & (data[:, children] >= 0)).sum(1) > 0


def _counted(structure: Structure, data: ArrayLike | Counts) -> Array:
    if isinstance(data, Counts):
        if data.structure != structure or data.cells.shape != (structure.cells,):
            raise JaxbnError("Expected one set of counts with the posterior's own structure; use jax.vmap for a batch.")
        return data.cells
    host = safe.concrete(checked(structure, data))
    if host is not None and host.min(initial=0) < 0 and (rows := np.flatnonzero(needs_summing(structure, host))).size:
        raise JaxbnError(
            f"Row {rows[0] + 1} (counting from 1) lacks a parent of a variable that it has, so the posterior has no "
            "closed form; use bayes.nuts, or pass count(structure, data) to let each table use the rows that it can."
        )
    return count(structure, data).cells


@partial(jax.jit, static_argnames="draws")
def _log_sample(key: Array, rows: TableRows, concentration: Array, draws: int) -> Array:
    shapes = jnp.broadcast_to(concentration[:, None], (len(concentration), draws))
    logs = random.in_blocks(random.log_gamma, random.raw_key_of(key), shapes)
    logs -= jax.ops.segment_max(logs, rows.of_cell, len(rows.starts), indices_are_sorted=True)[rows.of_cell]
    return (logs - jnp.log(rows.total(jnp.exp(logs)))).T


@jax.jit
def _exp(logs: Array) -> Array:
    return jnp.maximum(jnp.exp(logs), jnp.finfo(logs.dtype).tiny)
