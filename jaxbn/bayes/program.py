"""A network as a NumPyro model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbn.bayes.conjugate import needs_summing
from jaxbn.bayes.priors import pseudo_counts
from jaxbn.errors import JaxbnError
from jaxbn.inference.evidence import log_joint
from jaxbn.inference.scoring import predict_log_proba
from jaxbn.learning.counts import Counts, count
from jaxbn.model.encoding import checked
from jaxbn.model.layout import layout, span
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe


def model(
    structure: Structure,
    data: ArrayLike | Counts | None = None,
    *,
    prior: Any = "jeffreys",
    sample_size: float | None = None,
    hierarchical: bool = False,
    target: str | None = None,
) -> Network:
    """A NumPyro model, which returns its network for use in a larger one. Missing values are summed out.

    With `target`, the likelihood is that of the target given the rest of each row. With `hierarchical`, the rows of a
    table share `strength` more pseudo-counts, spread as a common distribution, and both are learned. Rows of one width
    are one site, `rows_of_<width>`, which keeps compiling quick. The deterministic site `probs` has every table.
    """
    import numpyro
    from numpyro.distributions import Dirichlet

    concentration = pseudo_counts(structure, prior, sample_size)
    rows = layout(structure).rows
    if hierarchical:
        concentration += _shared(structure)
    probs = jnp.ones_like(concentration)
    for width, cells in _by_width(rows.starts, rows.widths).items():
        probs = probs.at[cells].set(numpyro.sample(f"rows_of_{width}", Dirichlet(concentration[cells]).to_event(1)))
    network = Network(structure, numpyro.deterministic("probs", probs))
    if data is not None:
        numpyro.factor("likelihood", _joint(network, data) if target is None else _conditional(network, target, data))
    return network


def pooled_tables(structure: Structure) -> list[str]:
    """The variables whose rows share a prior in a hierarchical model, in the order of the site `strength`."""
    return [name for name, states in structure.states.items() if structure.size(name) > len(states) > 1]


def _by_width(starts: np.ndarray, widths: np.ndarray) -> dict[int, np.ndarray]:
    """The positions `[rows, width]` of the rows of each width above 1."""
    return {width: starts[widths == width, None] + np.arange(width) for width in np.unique(widths[widths > 1]).tolist()}


def _shared(structure: Structure) -> Array:
    import numpyro
    from numpyro.distributions import Dirichlet, LogNormal

    names = pooled_tables(structure)
    if not names:
        raise JaxbnError("No table has more than one row, so there is nothing for a hierarchical prior to share.")
    widths = np.array([len(structure.states[name]) for name in names])
    starts = np.cumsum(widths) - widths
    common = jnp.zeros(widths.sum() + 1)
    for width, states in _by_width(starts, widths).items():
        common = common.at[states].set(
            numpyro.sample(f"common_of_{width}", Dirichlet(jnp.ones(states.shape)).to_event(1))
        )
    strength = numpyro.sample("strength", LogNormal(jnp.log(1.0 * widths), 1).to_event(1))
    state = np.full(structure.cells, widths.sum())
    table = np.zeros(structure.cells, int)
    for k, name in enumerate(names):
        state[span(structure, name)] = starts[k] + np.arange(structure.size(name)) % widths[k]
        table[span(structure, name)] = k
    return strength[table] * common[state]


def _distinct(structure: Structure, data: Any) -> tuple[np.ndarray, np.ndarray]:
    rows = safe.concrete(checked(structure, data))
    if rows is None:
        raise JaxbnError("The likelihood is planned for the rows' gaps, so they must not be traced; pass their counts.")
    found, times = np.unique(rows, axis=0, return_counts=True)
    return found, times.astype(np.float32)


def _joint(network: Network, data: ArrayLike | Counts) -> Array:
    structure = network.structure
    logs = jnp.log(network.probs)
    if isinstance(data, Counts):
        if data.structure != structure:
            raise JaxbnError("The counts must have the model's own structure.")
        return (data.cells.astype(logs.dtype) * logs).sum()
    rows, times = _distinct(structure, data)
    hard = needs_summing(structure, rows)
    with jax.ensure_compile_time_eval():
        cells = count(structure, rows[~hard], times[~hard]).cells
    total = (cells * logs).sum()
    if hard.any():
        hub = max(structure.variables, key=lambda name: len(structure.children[name]))
        seen = rows[hard, structure.index(hub), None]
        each = log_joint(network, hub, rows[hard])
        possible = (seen < 0) | (seen == np.arange(each.shape[1]))
        total += (times[hard] * safe.logsumexp(jnp.where(possible, each, -jnp.inf), 1)).sum()
    return total


def _conditional(network: Network, target: str, data: ArrayLike | Counts) -> Array:
    if isinstance(data, Counts):
        raise JaxbnError("The conditional likelihood needs the rows themselves, not their counts.")
    rows, times = _distinct(network.structure, data)
    labels = rows[:, network.structure.index(target)]
    logs = predict_log_proba(network, target, rows)[np.arange(len(rows)), labels]
    return (np.where(labels >= 0, times, 0) * logs).sum()
