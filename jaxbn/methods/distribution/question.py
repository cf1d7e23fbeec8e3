"""What an approximate sampling distribution was asked, kept so that its exact one can be simulated later."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.core.model.layout import table_of
from jaxbn.core.model.network import Network, single_on_host
from jaxbn.core.numerics import tracing
from jaxbn.errors import check_count
from jaxbn.methods.distribution import simulation
from jaxbn.methods.distribution.training_sets import check_results


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class DistributionQuestion:
    """A network, a case, a class and an estimator.

    The network's states are renumbered so that the case and the class are state 0 of every variable. So the questions
    of different cases differ only in their leaves, which are all floats, and results can be stacked and differentiated.
    """

    target: str = field(metadata={"static": True})
    is_known: tuple[bool, ...] = field(metadata={"static": True})
    """Whether the case has each variable."""
    network: Network
    n: Float[Any, "..."]
    """The rows in a training set. Past 2**24, float32 rounds it by less than a part in ten million."""
    prior: Float[Any, "..."]

    @classmethod
    def of(
        cls, network: Network, target: str, code: int, row: Int[np.ndarray, "variables"], n: Any, prior: Any
    ) -> Self:
        """The question about the class of this `code`, for an encoded case that lacks the target."""
        structure = network.structure
        firsts = dict(zip(structure.variables, np.maximum(row, 0), strict=True)) | {target: code}
        cells = np.arange(structure.cells, dtype=np.int32)
        for name in structure.variables:
            table = table_of(structure, cells, name)
            table[...] = np.roll(table, [-firsts[member] for member in structure.family(name)], range(table.ndim))
        renumbered = Network(structure, single_on_host(network)[cells])
        return cls(target, tuple((row >= 0).tolist()), renumbered, _as_float(n), _as_float(prior))

    def simulate(self, key: PRNGKeyArray, draws: int) -> Float[Array, "draws"]:
        """Draws the estimates of whole training sets, with NaN for 0/0. They carry no gradient."""
        draws = check_count(draws, "draws")
        check_results(draws, 1)
        probs, n, prior = (_constant(leaf) for leaf in (self.network.probs, self.n, self.prior))
        n = int(n) if isinstance(n, np.ndarray) else n.astype(jnp.int32)
        network = Network(self.network.structure, probs)
        case = np.where(self.is_known, 0, -1).astype(np.int32)[None]
        sampler, estimator = simulation.prepare(network, self.target, np.array([0]), case, n, draws, prior)
        return simulation.simulate(key, sampler, estimator, draws, None)[:, 0, 0]


def _as_float(number: Any) -> Any:
    """Returns the number as an array of JAX's default float. It stays on the host unless it is traced."""
    return tracing.host_if_concrete(number).astype(jnp.result_type(float))


def _constant(leaf: Any) -> Any:
    """Returns the leaf's value on the host, or if it is traced, the leaf without its gradient."""
    host = tracing.concrete(leaf)
    return jax.lax.stop_gradient(leaf) if host is None else host
