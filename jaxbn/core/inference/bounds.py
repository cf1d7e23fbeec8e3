"""The least expected cost of two-class naive Bayes has guaranteed bounds, for any number of features.

The log likelihood ratio is a sum of independent terms, which are convolved on a grid in two ways.

- Rounding each term to the grid gives a real classifier that knows less, so its cost is an upper bound.
- Splitting each outcome in two, whose ratios lie on the grid and whose masses add up to the outcome's
  under both classes, gives an observer who knows more. That observer's cost is a lower bound.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.core.model.layout import span
from jaxbn.core.model.network import Network, single
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.compiling import kept_jit

STEP = 2.0**-9
"""The distance between the grid's log likelihood ratios. A finer grid gives tighter bounds, but needs more points."""
POINTS = 2**15
"""The number of points on the grid. They span ±32, beyond which a class is all but certain. The time grows in
proportion to this number."""

Masses = Float[Array, "features outcomes 2"]
"""The probability of each outcome of each feature, under the two classes."""


def applies(structure: Structure, target: str) -> bool:
    """Returns whether the target is a two-class root and the only parent of each of its children."""
    only_parent = all(structure.parents[name] == (target,) for name in structure.children[target])
    return only_parent and not structure.parents[target] and len(structure.states[target]) == 2


def naive_bayes_bounds(network: Network, target: str, costs: Array) -> tuple[Float[Array, "2"], Float[Array, "2 3"]]:
    """Returns the lower and upper bound, and the confusion matrix of the classifier that attains the upper one.

    The matrix's last column is for undecided cases, of which there are none.
    """
    structure = network.structure
    probs = single(network)
    features = structure.children[target]
    most_states = max((len(structure.states[name]) for name in features), default=1)
    # A feature with fewer states is padded with the position after the last cell, where a zero is put.
    cells = np.full((len(features), most_states, 2), len(probs))
    for number, name in enumerate(features):
        cells[number, : len(structure.states[name])] = np.r_[span(structure, name)].reshape(2, -1).T
    return _bounds(jnp.pad(probs, (0, 1))[cells], probs[span(structure, target)], costs)


def _convolve(shifts: Int[Array, "features outcomes"], masses: Masses, saturate: bool) -> Float[Array, "points 2"]:
    """Returns the distribution of the sum under each class, where each outcome adds its shift, in steps of the grid.

    With `saturate`, mass that would leave the grid stays at its end. Otherwise that mass is lost.
    """
    points = jnp.arange(POINTS, dtype=jnp.int32)

    def add_feature(so_far: Array, feature: tuple[Array, Array]) -> tuple[Array, None]:
        shift, mass = feature
        moved = points[None] + shift[:, None]
        # A negative index would wrap around, so it is sent past the end to be dropped.
        moved = jnp.clip(moved, 0, POINTS - 1) if saturate else jnp.where(moved < 0, POINTS, moved)
        return jnp.zeros_like(so_far).at[moved].add(so_far[None] * mass[:, None], mode="drop"), None

    all_at_zero = jnp.zeros((POINTS, 2), masses.dtype).at[POINTS // 2].set(1)
    return lax.scan(add_feature, all_at_zero, (shifts, masses))[0]


@kept_jit
def _bounds(masses: Masses, prior: Float[Array, "2"], costs: Float[Array, "2 2"]) -> tuple[Array, Array]:
    features, states, _ = masses.shape
    # An outcome that is impossible under one class settles the matter, so its mass is left out.
    settles = (masses == 0).any(-1)
    masses = jnp.where(settles[..., None], 0, masses)
    log_ratio = jnp.where(settles, 0, safe.log(masses[..., 1]) - safe.log(masses[..., 0]))

    # Each outcome is split between the points below and above its ratio. Under the second class, a piece's mass is its
    # mass under the first times its point's ratio. The upper piece's share is the one that keeps both totals.
    below = jnp.floor(log_ratio / STEP).astype(jnp.int32)
    upper_share = (jnp.expm1(log_ratio - below.astype(log_ratio.dtype) * STEP) / np.expm1(STEP))[..., None]
    under_first = masses[..., :1] * jnp.concatenate([1 - upper_share, upper_share], -1)
    shifts = below[..., None] + jnp.arange(2, dtype=jnp.int32)[None, None]
    pieces = jnp.stack([under_first, under_first * jnp.exp(shifts.astype(under_first.dtype) * STEP)], -1)
    outcomes = 2 * states
    knows_more = _convolve(shifts.reshape(features, outcomes), pieces.reshape(features, outcomes, 2), saturate=False)
    knows_less = _convolve(jnp.round(log_ratio / STEP).astype(jnp.int32), masses, saturate=True)

    # A regret is a cost less the class's least cost. Mass that was left out is decided with the class known, at no
    # regret. The expected regrets have an axis for the points and one for the decisions.
    least_costs = costs.min(1)
    regrets = (costs - least_costs[:, None])[None]
    lower_regrets = ((knows_more * prior[None])[..., None] * regrets).sum(1)
    upper_regrets = ((knows_less * prior[None])[..., None] * regrets).sum(1)
    # Every sum above is of positive terms, so rounding errors are relative and at most add up. The slack allows for
    # those of each feature's convolution, for those of its log ratio, and for the last sums.
    slack = jnp.finfo(masses.dtype).eps * (features * (states + 4) + jnp.abs(log_ratio).max(1).sum() + 32)
    regret_bounds = jnp.stack([lower_regrets.min(1).sum() * (1 - slack), upper_regrets.min(1).sum() * (1 + slack)])

    # Each class's best decision gets all the mass that no wrong decision has, which includes what was left out.
    decisions = jax.nn.one_hot(upper_regrets.argmin(1), 3, dtype=masses.dtype)
    best = jax.nn.one_hot(costs.argmin(1), 3, dtype=masses.dtype)
    wrong = (knows_less[..., None] * decisions[:, None]).sum(0) * (1 - best)
    confusion = prior[:, None] * (wrong + best * (1 - wrong.sum(1, keepdims=True)))
    return regret_bounds + (prior * least_costs).sum(), confusion
