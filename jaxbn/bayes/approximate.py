"""Posteriors that have no closed form, by NUTS or by variational inference."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike
from scipy.special import ndtri
from scipy.stats import rankdata

from jaxbn.bayes.program import model, pooled_tables
from jaxbn.errors import JaxbnError, TooLargeError, check_count, notify, plural
from jaxbn.inference.percentile import predict_interval
from jaxbn.learning.counts import Counts, check_draws
from jaxbn.model.layout import layout, table_of
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure

MAX_CELLS = 20_000
MAX_R_HAT = 1.05
MIN_EFFECTIVE = 100
MAX_DIVERGENT = 0.01


@dataclass(frozen=True, eq=False)
class Samples:
    """Draws from a posterior, with what is known of their quality. The last four fields are None for `svi`."""

    structure: Structure
    probs: Array
    """`[chains, draws, cells]`"""
    strength: Array | None = None
    """`[chains, draws, tables]`, for a hierarchical model."""
    losses: Array | None = None
    """For `svi`, the negative evidence lower bound at each step."""
    r_hat: float | None = None
    """The largest over all cells: split, on ranks, and the larger of the plain and the folded one."""
    effective_size: float | None = None
    """The smallest over all cells."""
    divergences: int | None = None
    diverging: Array | None = None

    @property
    def networks(self) -> Network:
        """All chains as one batch."""
        return Network(self.structure, self.probs.reshape(-1, self.structure.cells))

    def interval(
        self, target: str, data: ArrayLike, level: float = 0.95, *, kind: str = "equal_tailed"
    ) -> tuple[Array, Array]:
        return predict_interval(self.networks, target, data, level, kind=kind)

    def to_arviz(self) -> Any:
        """For ArviZ: each table under its variable's name, with a labelled axis `<member>_state` for each member."""
        import arviz

        structure = self.structure
        probs = np.asarray(self.probs)
        label = {name: f"P({name})" if name in ("chain", "draw") else name for name in structure.variables}
        tables = {label[name]: table_of(structure, probs, name) for name in structure.variables}  # type: ignore[arg-type]
        dims = {label[name]: [f"{member}_state" for member in structure.family(name)] for name in structure.variables}
        coords = {f"{name}_state": list(map(str, states)) for name, states in structure.states.items()}
        if self.strength is not None:
            tables["prior strength"] = self.strength
            dims["prior strength"] = ["pooled table"]
            coords["pooled table"] = pooled_tables(structure)
        groups: dict[str, Any] = {"posterior": {name: np.asarray(values) for name, values in tables.items()}}
        if self.diverging is not None:
            groups["sample_stats"] = {"diverging": np.asarray(self.diverging)}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, coords=coords, dims=dims)
        return arviz.from_dict(groups, coords=coords, dims=dims)


class NotConvergedError(JaxbnError):
    """The draws cannot be trusted as the posterior. They are in `samples`, for finding out why."""

    def __init__(self, message: str, samples: Samples | None = None) -> None:
        super().__init__(message)
        self.samples = samples


def nuts(
    key: Array,
    structure: Structure,
    data: ArrayLike | Counts,
    *,
    chains: int = 4,
    warmup: int = 400,
    draws: int = 500,
    target_accept: float = 0.9,
    **options: Any,
) -> Samples:
    """`draws` from each chain of the No-U-Turn sampler. `options` are those of `model`.

    Raises `NotConvergedError` if an R-hat is above 1.05, an effective sample size is below 100, or over 1% of the
    draws diverged.
    """
    from numpyro.infer import MCMC, NUTS, init_to_uniform

    _check_size(structure, check_count(chains, "chains", 2) * check_count(draws, "draws", 8))
    program = partial(model, structure, data, **options)
    kernel = NUTS(program, target_accept_prob=target_accept, init_strategy=init_to_uniform(radius=1))
    run = MCMC(
        kernel, num_warmup=check_count(warmup, "warm-up steps"), num_samples=draws, num_chains=chains,
        chain_method=lambda one: jax.jit(partial(jax.lax.map, one)), progress_bar=False,
    )  # fmt: skip
    run.run(key, extra_fields=["diverging"])
    sites = run.get_samples(group_by_chain=True)
    diverging = run.get_extra_fields(group_by_chain=True)["diverging"]
    return diagnosed(structure, sites["probs"], sites.get("strength"), diverging)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """`values[chains, draws, cells]`, each replaced by the normal quantile of its rank among all chains."""
    ranks = rankdata(values.reshape(-1, values.shape[-1]), axis=0)
    return np.asarray(ndtri((ranks - 0.375) / (len(ranks) + 0.25))).reshape(values.shape)


def diagnosed(structure: Structure, probs: Array, strength: Array | None, diverging: Array) -> Samples:
    """Chains as `Samples`, if they converged. Ranks are used, as Vehtari et al. (2021) advise."""
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    _, rows, table_of_cell = layout(structure)
    free = rows.widths[rows.of_cell] > 1
    values = np.asarray(probs)[..., free]
    names = [repr(structure.variables[table]) for table in table_of_cell[free]]
    if strength is not None:
        values = np.concatenate([values, strength], -1)
        names += map(repr, pooled_tables(structure))
    draws = values[..., 0].size
    scores = _normal_scores(values)
    folded = _normal_scores(np.abs(values - np.median(values, (0, 1))))  # in which a chain's other spread shows
    with np.errstate(all="ignore"):
        r_hat = np.maximum(split_gelman_rubin(scores), split_gelman_rubin(folded))
        r_hat = np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf)
        sizes = np.nan_to_num(effective_sample_size(scores))
    sizes = np.where(sizes < 0, draws, sizes)  # strongly antithetic draws
    divergences = int(diverging.sum())
    samples = Samples(structure, probs, strength, None, float(r_hat.max()), float(sizes.min()), divergences, diverging)
    if r_hat.max() > MAX_R_HAT or sizes.min() < MIN_EFFECTIVE or divergences > MAX_DIVERGENT * draws:
        raise NotConvergedError(
            f"The chains did not converge: R-hat reaches {r_hat.max():.3f} (in the table of {names[r_hat.argmax()]}), "
            f"the effective sample size falls to {sizes.min():.0f}, and {plural(divergences, 'draw')} diverged; use "
            "more warm-up and draws, a higher target_accept, or a stronger prior.",
            samples,
        )
    if divergences:
        notify(f"{divergences} of {draws:,} draws diverged, which may narrow the tails; raise target_accept.")
    return samples


def svi(
    key: Array, structure: Structure, data: ArrayLike | Counts, *, steps: int = 3000, draws: int = 2000, **options: Any
) -> Samples:
    """Draws from a normal approximation, fitted by stochastic variational inference. `options` are those of `model`.

    It is far quicker than `nuts`, and too narrow where the posterior is skewed or its tables are correlated. Raises
    `NotConvergedError` if the bound was still rising at the end.
    """
    from numpyro.infer import SVI, Trace_ELBO, init_to_mean
    from numpyro.infer.autoguide import AutoLowRankMultivariateNormal

    _check_size(structure, check_count(draws, "draws"))
    program = partial(model, structure, data, **options)
    (first, second) = jax.random.split(key)
    guide = AutoLowRankMultivariateNormal(program, init_loc_fn=init_to_mean, rank=min(8, structure.cells // 2))
    # The rate stays high enough to the end that a bound which can still rise is seen to.
    optimizer = optax.adam(optax.exponential_decay(0.05, check_count(steps, "steps", 40), 0.04))
    result = SVI(program, guide, optimizer, Trace_ELBO()).run(first, steps, progress_bar=False)
    sites = guide.sample_posterior(second, result.params, sample_shape=(1, draws))
    samples = Samples(structure, sites["probs"], sites.get("strength"), result.losses)
    before, after = np.array_split(np.asarray(result.losses, float), 4)[2:]
    # Near the posterior, the bound hardly varies from one draw to the next.
    steady = after.std() < 3 + 2 * np.sqrt(structure.cells)
    level = before.mean() - after.mean() < 4 * after.std() / np.sqrt(len(after)) + 1 + structure.cells / 50
    if not (steady and level and jnp.isfinite(samples.probs).all()):
        raise NotConvergedError(f"The bound had not settled after {steps:,} steps; allow more, or use nuts.", samples)
    return samples


def _check_size(structure: Structure, draws: int) -> None:
    check_draws(structure, draws)
    if all(len(states) == 1 for states in structure.states.values()):
        raise JaxbnError("Every variable has one state, so there is nothing to infer.")
    if structure.cells > MAX_CELLS:
        raise TooLargeError(
            f"NUTS and SVI take at most {MAX_CELLS:,} table cells, not {structure.cells:,}; use fewer bins or a "
            "simpler graph, or the conjugate posterior."
        )
