"""Intervals from a normal approximation to the class scores, whose covariance is given by a few draws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri, stdtrit

from jaxbn.inference.percentile import ends_at_rank, tail_rank
from jaxbn.numerics import random, safe
from jaxbn.numerics.linear import dot


@partial(jax.jit, static_argnames=("level", "draws"))
def normal_ends(
    scores: Array, shifts: Array, level: float, draws: int, remainder: Array | None = None
) -> tuple[Array, Array]:
    """The ends in log-odds, from `scores[rows, classes]` and their errors `shifts[rows, classes, few]`.

    Student's t allows for how few the errors are. With over two classes, `draws` mixtures of them are ranked.
    `remainder[rows]` is a further variance of the log-odds between any two classes.
    """
    few = shifts.shape[-1]
    tail = (1 + level) / 2
    reach = float(stdtrit(few, tail) / np.sqrt(few))
    remainder = jnp.zeros_like(scores[:, 0]) if remainder is None else remainder
    if scores.shape[1] == 2:
        squares = ((shifts[:, 1:] - shifts[:, :1]) ** 2).sum(-1)
        half = jnp.sqrt(reach**2 * squares + float(ndtri(tail)) ** 2 * remainder[:, None])
        return safe.log_odds(scores, 1) - half, safe.log_odds(scores, 1) + half
    mixing = random.normal(jnp.zeros(2, jnp.uint32), 0, (few, draws), shifts.dtype)
    mixed = dot(shifts - shifts.mean(1, keepdims=True), mixing * (reach / float(ndtri(tail))))
    further = random.normal(jnp.zeros(2, jnp.uint32), 1, (1, scores.shape[1], draws), shifts.dtype)
    mixed += jnp.sqrt(remainder / 2)[:, None, None] * further
    return ends_at_rank(scores[..., None] + mixed, tail_rank(level, draws))[:2]
