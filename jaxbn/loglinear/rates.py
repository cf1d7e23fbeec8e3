"""Making a tuned network agree with the class rates of each single value.

A graph leaves out most of the dependence between features. With the scores fixed, a class's probability given one
value can then be far from its rate in the data, and even on the wrong side of the overall rate. Potentials that are the
same for all classes change no complete row's prediction, so they are moved toward those rates.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import minimize
from scipy.special import chdtri

from jaxbn.loglinear.chain import Chain
from jaxbn.numerics.chunks import bucket

FIRMNESS = 100.0
"""The weight of each feature's rates against the fit to the features' distribution."""


class _Aim(NamedTuple):
    passes: Chain
    logs: Array
    chance: Array
    """`[entries]`: of each entry, all classes together."""
    joint: np.ndarray
    """`[values, classes]`. Value 0 has the class shares."""
    noise: float
    """The divergence that sampling error alone gives a value, which is not worth removing."""


def matched(passes: Chain, logs: Array, chance: Array, counts: np.ndarray) -> Array:
    """Log tables `[entries, classes, 1]` with the scores of `logs` and the rates of `counts`, in the same shape.

    Entries are kept near their `chance`. If `logs` misses the rates by no more than luck would, it is left as it is.
    """
    values, freedom, rows = int(passes.value.max()), counts.shape[1] - 1, float(counts[0].sum())
    wanted = np.zeros((bucket(values + 1, 512), counts.shape[1]), np.float32)
    np.add.at(wanted, passes.value, counts[..., 0] / rows)
    misses = _misses(passes, logs, wanted)
    tests = 2 * rows * np.asarray(misses)
    if tests.max() < chdtri(freedom, 0.05 / values) and tests.sum() < chdtri(freedom * values, 0.05):
        return logs
    aim = jax.device_put(_Aim(passes, logs, chance, wanted, freedom / (2 * rows)))

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope, _ = _misfit(aim, position.astype(np.float32))
        return float(value), np.asarray(slope, float)

    options = {"maxfun": np.clip(2**20 // logs.size, 20, 200), "ftol": 0.1 / rows, "gtol": 0}
    best = minimize(loss, np.zeros(len(logs)), jac=True, method="L-BFGS-B", options=options)
    return _misfit(aim, best.x.astype(np.float32))[2]


def _joint(passes: Chain, logs: Array) -> Array:
    return passes.downward(logs) * jax.nn.softmax(logs[0], 0)


def _divergences(passes: Chain, joint: Array, wanted: Array | np.ndarray) -> Array:
    """For each value: its chance times the divergence of the classes' probabilities from their wanted rates."""
    own, wanted = jax.ops.segment_sum(joint[..., 0], passes.value, len(wanted)) + 1e-12, wanted + 1e-12
    own *= wanted[0] / own[0]  # or every value would repeat the error in the class shares
    return (wanted * jnp.log(wanted / own * own.sum(1, keepdims=True) / wanted.sum(1, keepdims=True))).sum(1)


@jax.jit
def _misses(passes: Chain, logs: Array, wanted: Array) -> Array:
    return _divergences(passes, _joint(passes, logs), wanted)


@jax.jit
def _misfit(aim: _Aim, position: Array) -> tuple[Array, Array, Array]:
    """The loss, its slope and the log tables. In `position[entries]`, the likelihood's curvature is about 1."""
    passes, chance = aim.passes, aim.chance + 1e-7

    def potentials(position: Array) -> Array:
        raw = position / jnp.sqrt(chance)
        return raw - passes.row_total(chance * raw) / passes.row_total(chance)

    def joint(potentials: Array) -> tuple[Array, Array]:
        logs = passes.upward(potentials)
        return _joint(passes, logs), logs

    def penalty(joint: Array) -> Array:
        beyond = jnp.sqrt(jnp.maximum(_divergences(passes, joint, aim.joint), aim.noise)) - jnp.sqrt(aim.noise)
        drift = jnp.log(joint[0, :, 0] / aim.joint[0])  # of the class shares, where a rare class counts as much as any
        return FIRMNESS * ((beyond**2).sum() + 5 * drift.var())

    added, back = jax.vjp(potentials, position)
    moved = aim.logs + added[:, None, None]
    own, logs = joint(moved)
    paid, pull = jax.value_and_grad(penalty)(own)
    # The Jacobian of `joint` is a covariance, so it is its own transpose.
    slope = (own + jax.jvp(joint, (moved,), (pull,))[1][0]).sum((1, 2)) - aim.chance
    return jax.nn.logsumexp(logs[0]) - (aim.chance * added).sum() + paid, back(slope)[0], logs
