"""A network and its likelihood as a NumPyro model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.core.inference.evidence import log_joint
from jaxbn.core.inference.plan import possible_rows
from jaxbn.core.inference.scoring import Complete, predict_log_proba, rows_of
from jaxbn.core.learning.counts import Counts, count_quietly
from jaxbn.core.learning.gaps import needs_summing
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import layout, span
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.distinct import distinct_rows, traced_distinct_rows
from jaxbn.errors import JaxbnError
from jaxbn.methods.bayes.priors import pseudo_counts


def model(
    structure: Structure,
    data: Int[ArrayLike, "rows variables"] | Counts | None = None,
    *,
    prior: Any = "jeffreys",
    sample_size: float | None = None,
    hierarchical: bool = False,
    target: str | None = None,
) -> Network:
    r"""A NumPyro model of a network's tables, which returns its network for use in a larger model.

    Row $j$ of a table has the prior $\mathrm{Dirichlet}(\alpha_j)$. In a hierarchical model it has

    $$\theta_j \sim \mathrm{Dirichlet}(\alpha_j + s\,\mu), \quad \mu \sim \mathrm{Dirichlet}(1), \quad
    s \sim \mathrm{LogNormal}(\log K, 1)$$

    where $K$ is the variable's number of states. The table's rows share the common distribution $\mu$ and its
    `strength` $s$, and both are learned.

    Rows of one width are one site, `rows_of_<width>`, which keeps compiling quick. The deterministic site `probs`
    has every table.

    Args:
        structure: The graph and its variables' states.
        data: The encoded rows, in which missing values are summed out, or their `Counts`. Without them, the model is
            the prior.
        prior: $\alpha$, in any form that `pseudo_counts` takes.
        sample_size: How many rows the "bdeu" prior or an expert's network is worth.
        hierarchical: Whether the rows of each table share a learned prior.
        target: If given, the likelihood is that of this variable given the rest of each row.

    Returns:
        The sampled `Network`.

    Raises:
        JaxbnError: If a `target` is given with counts, or a hierarchical model has no table with more than one row.

    Examples:
        >>> import jaxbn
        >>> from numpyro import handlers
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> list(handlers.trace(handlers.seed(jaxbn.bayes.model, 0)).get_trace(coin))
        ['rows_of_2', 'probs']
    """
    import numpyro

    concentration = pseudo_counts(structure, prior, sample_size)
    rows = layout(structure).rows
    if hierarchical:
        concentration += _shared_pseudo_counts(structure)
    probs = _sample_rows("rows", concentration, rows.starts, rows.widths)
    network = Network(structure, numpyro.deterministic("probs", probs))
    if data is not None:
        seen = with_merged_rows(structure, data)
        likelihood = _log_likelihood(network, seen) if target is None else _log_conditional(network, target, seen)
        numpyro.factor("likelihood", likelihood)
    return network


def pooled_tables(structure: Structure) -> list[str]:
    """Names the variables whose rows share a prior in a hierarchical model, in the order of the site `strength`."""
    return [name for name, states in structure.states.items() if structure.size(name) > len(states) > 1]


def _sample_rows(site: str, concentration: Array, starts: np.ndarray, widths: np.ndarray) -> Float[Array, "cells"]:
    """Samples Dirichlet rows that lie end to end, with one site for each width. A row of one cell is always 1."""
    import numpyro
    from numpyro.distributions import Dirichlet

    probs = jnp.ones_like(concentration)
    for width in np.unique(widths[widths > 1]).tolist():
        cells = starts[widths == width, None] + np.arange(width)
        probs = probs.at[cells].set(numpyro.sample(f"{site}_of_{width}", Dirichlet(concentration[cells]).to_event(1)))
    return probs


def _shared_pseudo_counts(structure: Structure) -> Float[Array, "cells"]:
    """Samples what a hierarchical model adds to each cell's prior: its table's strength times its common row."""
    import numpyro
    from numpyro.distributions import LogNormal

    names = pooled_tables(structure)
    if not names:
        raise JaxbnError("No table has more than one row, so there is nothing for a hierarchical prior to share.")
    widths = np.array([len(structure.states[name]) for name in names])
    starts = np.cumsum(widths) - widths
    # The cells of a table that is not pooled point to a zero at the end.
    common = jnp.pad(_sample_rows("common", jnp.ones(widths.sum()), starts, widths), (0, 1))
    strength = numpyro.sample("strength", LogNormal(jnp.log(1.0 * widths), 1).to_event(1))
    state_of_cell = np.full(structure.cells, widths.sum())
    table_of_cell = np.zeros(structure.cells, int)
    for k, name in enumerate(names):
        state_of_cell[span(structure, name)] = starts[k] + np.arange(structure.size(name)) % widths[k]
        table_of_cell[span(structure, name)] = k
    return strength[table_of_cell] * common[state_of_cell]


class MergedRows(NamedTuple):
    """The distinct rows, and how often each occurs. Traced rows are padded with rows that have no repeats."""

    rows: Int[Any, "distinct variables"]
    repeats: Float[Any, "distinct"]
    is_complete: bool = False


def with_merged_rows(structure: Structure, data: Any) -> Any:
    """Merges equal rows. A sampler does so first, so that it is not done again in each of its steps."""
    if isinstance(data, MergedRows | Counts):
        return data
    rows = checked(structure, rows_of(data))
    host = tracing.concrete(rows)
    if host is not None:
        first, of_row = distinct_rows(host, rising=True)
        return MergedRows(host[first], np.bincount(of_row).astype(np.float32))
    is_complete = isinstance(data, Complete)
    most = min(len(rows), possible_rows(structure, is_complete))
    merged, position = traced_distinct_rows(jnp.asarray(rows), most)
    return MergedRows(merged, jnp.bincount(position, length=most).astype(float), is_complete)


def _log_likelihood(network: Network, data: MergedRows | Counts) -> Float[Array, ""]:
    """Returns log P(data). It comes from the counts, except for the rows whose missing values must be summed out."""
    structure = network.structure
    logs = jnp.log(network.probs)
    if isinstance(data, Counts):
        if data.structure != structure:
            raise JaxbnError("The counts must have the model's own structure.")
        return (data.cells.astype(logs.dtype) * logs).sum()
    rows, repeats, _ = data
    summed = needs_summing(structure, rows)
    with jax.ensure_compile_time_eval():
        counts = count_quietly(structure, rows, jnp.where(summed, 0, repeats)).cells
    total = (counts * logs).sum()
    if isinstance(rows, np.ndarray):
        rows, repeats = rows[summed], repeats[summed]
    else:  # Traced rows cannot be picked out, so those that were counted above get no weight here.
        repeats = jnp.where(summed, repeats, 0)
    if len(rows) and not data.is_complete:
        # `log_joint` keeps one variable's states apart. A row gets the state that it has, or else the sum of them all.
        hub = max(structure.variables, key=lambda name: len(structure.children[name]))
        hub_state = rows[:, structure.index(hub), None]
        by_state = log_joint(network, hub, rows)
        possible = (hub_state < 0) | (hub_state == np.arange(by_state.shape[1], dtype=rows.dtype)[None])
        total += (repeats * safe.logsumexp(jnp.where(possible, by_state, -jnp.inf), 1)).sum()
    return total


def _log_conditional(network: Network, target: str, data: MergedRows | Counts) -> Float[Array, ""]:
    """Returns the sum of log P(target | the rest of the row), over the rows that have the target."""
    if isinstance(data, Counts):
        raise JaxbnError("The conditional likelihood needs the rows themselves, not their counts.")
    labels = data.rows[:, network.structure.index(target)]
    cases: Any = Complete(data.rows) if data.is_complete else data.rows
    logs = predict_log_proba(network, target, cases)[np.arange(len(labels)), labels]
    return (jnp.where(labels >= 0, data.repeats, 0) * logs).sum()
