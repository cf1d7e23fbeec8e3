"""Guaranteed bounds on the least expected cost of two-class naive Bayes, for any number of features.

The log likelihood ratio is a sum of independent terms, which are convolved on a grid in two ways.

- Rounding each term to the grid gives a real classifier that knows less, so its cost is an upper bound.
- Splitting each outcome in two, whose ratios lie on the grid and whose masses add up to the outcome's
  under both classes, gives an observer who knows more. That observer's cost is a lower bound.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.model.layout import span
from jaxbn.model.network import Network, single
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe

POINTS = 2**15
STEP = 2.0**-9
"""The grid spans log likelihood ratios of ±32."""


def applies(structure: Structure, target: str) -> bool:
    """Whether the target is a two-class root and the only parent of each of its children."""
    alone = all(structure.parents[name] == (target,) for name in structure.children[target])
    return alone and not structure.parents[target] and len(structure.states[target]) == 2


def naive_bayes_bounds(network: Network, target: str, costs: Array) -> tuple[Array, Array]:
    """The bounds `[2]`, and the confusion matrix `[2, 3]` of the classifier that attains the upper one."""
    structure = network.structure
    probs = single(network)
    children = structure.children[target]
    widest = max((len(structure.states[name]) for name in children), default=1)
    cells = np.full((len(children), widest, 2), len(probs))
    for grid, name in zip(cells, children, strict=True):
        place = span(structure, name)
        grid[: len(structure.states[name])] = np.arange(place.start, place.stop).reshape(2, -1).T
    return _bounds(jnp.pad(probs, (0, 1))[cells], probs[span(structure, target)], costs)


def _convolve(shifts: Array, masses: Array, saturate: bool) -> Array:
    """`[points, 2]`: the sum's distribution under each class. Off the grid, mass stays at the end or is lost."""
    points = jnp.arange(POINTS, dtype=jnp.int32)

    def add(current: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
        where = points[None] + term[0][:, None]
        where = jnp.clip(where, 0, POINTS - 1) if saturate else jnp.where(where < 0, POINTS, where)
        return jnp.zeros_like(current).at[where].add(current[None] * term[1][:, None], mode="drop"), None

    return lax.scan(add, jnp.zeros((POINTS, 2), masses.dtype).at[POINTS // 2].set(1), (shifts, masses))[0]


@jax.jit
def _bounds(masses: Array, prior: Array, costs: Array) -> tuple[Array, Array]:
    """`masses` is `[features, states, classes]`."""
    telling = (masses == 0).any(-1)  # such an outcome settles the class
    masses = jnp.where(telling[..., None], 0, masses)
    ratio = jnp.where(telling, 0, safe.log(masses[..., 1]) - safe.log(masses[..., 0]))
    below = jnp.floor(ratio / STEP).astype(jnp.int32)
    share = (jnp.expm1(ratio - below * STEP) / np.expm1(STEP))[..., None]
    first = masses[..., :1] * jnp.concatenate([1 - share, share], -1)
    shifts = below[..., None] + jnp.arange(2, dtype=jnp.int32)[None, None]
    finer = jnp.stack([first, first * jnp.exp(shifts * STEP).astype(first.dtype)], -1)
    features, states = telling.shape
    knows_more = _convolve(shifts.reshape(features, 2 * states), finer.reshape(features, 2 * states, 2), False)
    knows_less = _convolve(jnp.round(ratio / STEP).astype(jnp.int32), masses, True)

    # Mass that was left out is decided with the class known, at no regret.
    floor = costs.min(1)
    regrets = [
        ((mass * prior[None])[..., None] * (costs - floor[:, None])[None]).sum(1) for mass in (knows_more, knows_less)
    ]
    # Every sum above is of positive terms, so rounding errors are relative and at most add up.
    slack = jnp.finfo(masses.dtype).eps * (features * (states + 4) + jnp.abs(ratio).max(1).sum() + 32)
    least = jnp.stack([regrets[0].min(1).sum() * (1 - slack), regrets[1].min(1).sum() * (1 + slack)])

    decided = (knows_less[..., None] * jax.nn.one_hot(regrets[1].argmin(1), 3, dtype=masses.dtype)[:, None]).sum(0)
    best = jax.nn.one_hot(costs.argmin(1), 3, dtype=masses.dtype)
    wrong = decided * (1 - best)
    return least + (prior * floor).sum(), prior[:, None] * (wrong + best * (1 - wrong.sum(1, keepdims=True)))
