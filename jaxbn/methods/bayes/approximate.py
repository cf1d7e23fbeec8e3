"""Posteriors that have no closed form, drawn by NUTS or by variational inference."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbn.core.inference.percentile import predict_interval
from jaxbn.core.learning.counts import Counts, check_draws
from jaxbn.core.model.layout import layout, table_of
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, tracing
from jaxbn.core.numerics.derivatives import refusing_derivatives
from jaxbn.errors import JaxbnError, TooLargeError, check_count, notify, plural
from jaxbn.methods.bayes.diagnostics import r_hats_and_sizes
from jaxbn.methods.bayes.program import model, pooled_tables, with_merged_rows

MAX_CELLS = 20_000
"""The most table cells. This bounds a run's time, since each step of NUTS or SVI takes a gradient in all of them."""
MAX_R_HAT = 1.05
"""The largest R-hat that any cell may have. A limit nearer 1 would catch more, but refuse more good runs by chance."""
MIN_EFFECTIVE = 100
"""With fewer effective draws than this, each end of a 95% interval would rest on one or two of them."""
MAX_DIVERGENT = 0.01
"""A larger share of divergent draws is an error. A smaller one may narrow only the tails, and gives a notice."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Samples:
    """Draws from a posterior, with what is known of their quality. `nuts` and `svi` return them, as a pytree.

    Attributes:
        structure: The structure of the drawn networks.
        probs: The drawn tables. `svi` gives one chain.
        strength: For a hierarchical model, the drawn strength of each pooled table's shared prior.
        losses: For `svi`, the negative evidence lower bound at each step.
        r_hat: For `nuts`, the largest R-hat over all cells: split, on ranks, and the larger of the plain and the
            folded one.
        effective_size: For `nuts`, the smallest effective sample size over all cells.
        divergences: For `nuts`, the number of draws that diverged.
        diverging: For `nuts`, whether each draw diverged.

    Examples:
        Draws from elsewhere can be wrapped too. Here are two chains of two:

        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> probs = np.array([[[0.5, 0.5], [0.6, 0.4]], [[0.7, 0.3], [0.8, 0.2]]])
        >>> jaxbn.bayes.Samples(coin, probs).networks.table("toss")[:, 0].tolist()
        [0.5, 0.6, 0.7, 0.8]
    """

    structure: Structure = field(metadata={"static": True})
    probs: Float[Array, "chains draws cells"]
    strength: Float[Array, "chains draws tables"] | None = None
    losses: Float[Array, "steps"] | None = None
    r_hat: float | None = None
    effective_size: float | None = None
    divergences: int | None = None
    diverging: Bool[Array, "chains draws"] | None = None

    @property
    def networks(self) -> Network:
        """The draws of all chains, as one batch of networks."""
        return Network(self.structure, self.probs.reshape(-1, self.structure.cells))

    def interval(
        self, target: str, data: Int[ArrayLike, "rows variables"], level: float = 0.95, *, kind: str = "equal_tailed"
    ) -> tuple[Float[Array, "rows classes"], Float[Array, "rows classes"]]:
        """Computes the credible interval of P(target | row) over the draws.

        Args:
            target: The name of the class variable.
            data: The encoded rows, with -1 for a missing value.
            level: The posterior probability that the interval holds.
            kind: "equal_tailed", or "hdi" for the shortest.

        Returns:
            The lower and the upper ends.
        """
        return predict_interval(self.networks, target, data, level, kind=kind)

    def to_arviz(self) -> Any:
        """Converts the draws for ArviZ, which must be installed.

        Returns:
            ArviZ's container. Each table is under its variable's name, with a labelled axis `<member>_state` for
            each parent and for the variable itself.
        """
        import arviz

        structure = self.structure
        probs: Any = np.asarray(self.probs)
        # ArviZ keeps the names "chain" and "draw" for its own axes.
        label = {name: f"P({name})" if name in ("chain", "draw") else name for name in structure.variables}
        tables: dict[str, Any] = {label[name]: table_of(structure, probs, name) for name in structure.variables}
        dims = {label[name]: [f"{member}_state" for member in structure.family(name)] for name in structure.variables}
        coords = {f"{name}_state": list(map(str, states)) for name, states in structure.states.items()}
        if self.strength is not None:
            tables["prior strength"] = np.asarray(self.strength)
            dims["prior strength"] = ["pooled table"]
            coords["pooled table"] = pooled_tables(structure)
        groups = {"posterior": tables}
        if self.diverging is not None:
            groups["sample_stats"] = {"diverging": np.asarray(self.diverging)}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, coords=coords, dims=dims)
        return arviz.from_dict(groups, coords=coords, dims=dims)


class NotConvergedError(JaxbnError):
    """The draws of `nuts` or `svi` cannot be trusted as the posterior.

    Args:
        message: What failed, and the remedy.
        samples: The draws, which are kept as the attribute `samples` for finding out why.

    Examples:
        Forty steps are too few for 100,000 rows:

        >>> import jax
        >>> import jaxbn
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> counts = jaxbn.Counts(coin, jax.numpy.array([90_000, 10_000]))
        >>> try:
        ...     jaxbn.bayes.svi(jax.random.key(0), coin, counts, steps=40)
        ... except jaxbn.bayes.NotConvergedError as error:
        ...     print(error, error.samples.losses.shape)
        The bound had not settled after 40 steps; allow more, or use nuts. (40,)
    """

    def __init__(self, message: str, samples: Samples | None = None) -> None:
        super().__init__(message)
        self.samples = samples


def nuts(
    key: PRNGKeyArray,
    structure: Structure,
    data: Int[ArrayLike, "rows variables"] | Counts,
    *,
    chains: int = 4,
    warmup: int = 400,
    draws: int = 500,
    target_accept: float = 0.9,
    **options: Any,
) -> Samples:
    """Draws from the posterior of a network's tables with NumPyro's No-U-Turn sampler.

    It works under `jit` and `vmap`. There it cannot raise, so a run that did not converge gives tables of NaN.

    Args:
        key: A JAX random key.
        structure: The graph and its variables' states.
        data: The encoded rows, in which missing values are summed out, or their `Counts`.
        chains: The number of chains, 2 or more.
        warmup: The steps in which each chain adapts, before it draws.
        draws: The draws from each chain.
        target_accept: The acceptance rate to adapt to. A higher one takes smaller steps, which diverge less.
        **options: Those of `model`: `prior`, `sample_size`, `hierarchical` and `target`.

    Returns:
        The `Samples`, with their diagnostics.

    Raises:
        NotConvergedError: If an R-hat is above 1.05, an effective sample size is below 100, or over 1% of the draws
            diverged. Fewer divergences give a notice.
        TooLargeError: If the tables have more than 20,000 cells.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> samples = jaxbn.bayes.nuts(jax.random.key(0), coin, jaxbn.Counts(coin, jax.numpy.array([70, 30])))
        >>> round(float(samples.networks.table("toss")[:, 0].mean()), 1), samples.r_hat < 1.05
        (0.7, True)

    References:
        Vehtari et al. (2021), for the diagnostics.
    """
    from numpyro.infer import MCMC, NUTS, init_to_uniform

    _check_size(structure, check_count(chains, "chains", 2) * check_count(draws, "draws", 8))
    warmup = check_count(warmup, "warm-up steps")
    program = _program(structure, data, options)
    kernel = NUTS(program, target_accept_prob=target_accept, init_strategy=init_to_uniform(radius=1))

    def together(run_chain: Any) -> Any:
        """Runs the chains in one compiled program: side by side on an accelerator, and in turn on a CPU."""
        return jax.jit(hardware.mapped(run_chain))

    run = MCMC(
        kernel, num_warmup=warmup, num_samples=draws, num_chains=chains, chain_method=together, progress_bar=False
    )
    run.run(key, extra_fields=["diverging"])
    sites = run.get_samples(group_by_chain=True)
    diverging = run.get_extra_fields(group_by_chain=True)["diverging"]
    return diagnosed(structure, sites["probs"], sites.get("strength"), diverging)


def diagnosed(structure: Structure, probs: Array, strength: Array | None, diverging: Array) -> Samples:
    """Returns chains as `Samples` if they converged. Otherwise it raises, or gives NaN if they are traced."""
    _, rows, table_of_cell = layout(structure)
    varies = rows.widths[rows.of_cell] > 1
    values = jnp.asarray(probs)[..., varies]
    names = [repr(structure.variables[table]) for table in table_of_cell[varies]]
    if strength is not None:
        values = jnp.concatenate([values, strength], -1)
        names += map(repr, pooled_tables(structure))
    draws = diverging.size
    r_hats, sizes = r_hats_and_sizes(values)
    figures: Any = r_hats.max(), sizes.min(), diverging.sum()
    is_traced = not tracing.is_concrete(r_hats)
    r_hat, size, divergences = figures if is_traced else (figure.item() for figure in figures)
    samples = Samples(
        structure, probs, strength, r_hat=r_hat, effective_size=size, divergences=divergences, diverging=diverging
    )
    converged = (r_hat <= MAX_R_HAT) & (size >= MIN_EFFECTIVE) & (divergences <= int(MAX_DIVERGENT * draws))
    if is_traced:
        return _only_if(converged, samples)
    if not converged:
        raise NotConvergedError(
            f"The chains did not converge: R-hat reaches {r_hat:.3f} (in the table of {names[r_hats.argmax()]}), "
            f"the effective sample size falls to {size:.0f}, and {plural(divergences, 'draw')} diverged; use "
            "more warm-up and draws, a higher target_accept, or a stronger prior.",
            samples,
        )
    if divergences:
        notify(f"{divergences} of {draws:,} draws diverged, which may narrow the tails; raise target_accept.")
    return samples


def svi(
    key: Array, structure: Structure, data: ArrayLike | Counts, *, steps: int = 3000, draws: int = 2000, **options: Any
) -> Samples:
    """Draws from a low-rank normal approximation to the posterior, fitted by stochastic variational inference.

    It is far quicker than `nuts`, and too narrow where the posterior is skewed or its tables are correlated.
    It works under `jit` and `vmap`. There it cannot raise, so a run that did not converge gives tables of NaN.

    Args:
        key: A JAX random key.
        structure: The graph and its variables' states.
        data: The encoded rows `[rows, variables]`, in which missing values are summed out, or their `Counts`.
        steps: The number of gradient steps, 40 or more.
        draws: The number of draws from the approximation.
        **options: Those of `model`: `prior`, `sample_size`, `hierarchical` and `target`.

    Returns:
        The `Samples`, as one chain, with the `losses` of the fit.

    Raises:
        NotConvergedError: If the evidence lower bound was still rising at the end.
        TooLargeError: If the tables have more than 20,000 cells.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> samples = jaxbn.bayes.svi(jax.random.key(0), coin, jaxbn.Counts(coin, jax.numpy.array([70, 30])))
        >>> round(float(samples.networks.table("toss")[:, 0].mean()), 1)
        0.7
    """
    from numpyro.infer import SVI, Trace_ELBO, init_to_mean
    from numpyro.infer.autoguide import AutoLowRankMultivariateNormal

    _check_size(structure, check_count(draws, "draws"))
    program = _program(structure, data, options)
    fit_key, draw_key = jax.random.split(key)
    guide = AutoLowRankMultivariateNormal(program, init_loc_fn=init_to_mean, rank=min(8, structure.cells // 2))
    # The rate stays fairly high to the end, so that a bound which can still rise does so visibly.
    optimizer = optax.adam(optax.exponential_decay(0.05, check_count(steps, "steps", 40), decay_rate=0.04))
    result = SVI(program, guide, optimizer, Trace_ELBO()).run(fit_key, steps, progress_bar=False)
    sites = guide.sample_posterior(draw_key, result.params, sample_shape=(1, draws))
    samples = Samples(structure, sites["probs"], sites.get("strength"), losses=result.losses)
    *_, third_quarter, last_quarter = jnp.array_split(result.losses - result.losses[-1], 4)
    # Near the posterior, the bound hardly varies from one draw to the next.
    steady = last_quarter.std() < 3 + 2 * structure.cells**0.5
    # The bound may still rise by four standard errors, and by a little more that grows with the tables.
    allowance = 4 * last_quarter.std() / len(last_quarter) ** 0.5 + 1 + structure.cells / 50
    rise = third_quarter.mean() - last_quarter.mean()  # The losses are the negative bound.
    converged = steady & (rise < allowance) & jnp.isfinite(samples.probs).all()
    if not tracing.is_concrete(converged):
        return _only_if(converged, samples)
    if not converged:
        raise NotConvergedError(f"The bound had not settled after {steps:,} steps; allow more, or use nuts.", samples)
    return samples


def _program(structure: Structure, data: Any, options: dict[str, Any]) -> Callable[[], Network]:
    """The model that a sampler runs, with its rows merged."""

    def constant(leaf: Any) -> Any:
        message = "The draws of nuts and svi have no derivative; differentiate those of bayes.posterior."
        return refusing_derivatives(message, leaf) if tracing.is_traced(leaf) else leaf

    data, options = jax.tree.map(constant, (with_merged_rows(structure, data), options))
    return partial(model, structure, data, **options)


def _only_if(converged: Bool[Array, ""], samples: Samples) -> Samples:
    """The samples, with tables of NaN unless they `converged`."""
    return replace(samples, probs=jnp.where(converged, samples.probs, jnp.nan))


def _check_size(structure: Structure, draws: int) -> None:
    check_draws(structure, draws)
    if all(len(states) == 1 for states in structure.states.values()):
        raise JaxbnError("Every variable has one state, so there is nothing to infer.")
    if structure.cells > MAX_CELLS:
        raise TooLargeError(
            f"NUTS and SVI take at most {MAX_CELLS:,} table cells, not {structure.cells:,}; use fewer bins or a "
            "simpler graph, or the conjugate posterior."
        )
