"""Intervals and tests for any function of a network."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.core.inference.percentile import check_enough_draws
from jaxbn.core.learning.counts import DEFAULT_PRIOR, check_prior
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.spread import Simultaneous, Spread, p_values, tail_of
from jaxbn.errors import JaxbnError, notify, plural, silenced
from jaxbn.methods.intervals.drawn import DrawnNetworks
from jaxbn.methods.intervals.methods import interval_method, training_for
from jaxbn.methods.intervals.protocol import DEFAULT_DRAWS, Method, NamedMethod, Plausible, Training, attribute_of

SIMULTANEOUS_DRAWS = 4000
"""The default number of draws for simultaneous intervals, which reach further into the tails."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FunctionInterval:
    """A function's estimate, with its interval and its test. It is a pytree, made by `function_interval`.

    The first four attributes have the shape of the function's result.

    Attributes:
        estimate: The function's value at the fitted network.
        lower: The lower end.
        upper: The upper end.
        undefined: The share of the draws on which the function is not finite. An infinite draw counts as the largest
            or the least, and one that is NaN is left out. A method that has a variance gives 1 and no interval.
        spread: The draws or the variance that the interval and the test are read from.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> tosses = np.array([[0]] * 40 + [[1]] * 60)
        >>> def heads(network):
        ...     return network.table("toss")[0]
        >>> result = jaxbn.function_interval(jax.random.key(0), coin, tosses, heads, method="delta")
        >>> round(float(result.upper), 3), round(float(result.p_value(0.5)), 3)
        (0.496, 0.041)
    """

    estimate: Any
    lower: Any
    upper: Any
    undefined: Any
    spread: Spread = field(repr=False)

    def p_value(self, null: Any = 0.0, alternative: str = "two_sided") -> Any:
        """Tests whether the function's true value is `null`.

        The two-sided p-value is below 1 - level just when the interval of that level excludes `null`. If the intervals
        are simultaneous, the p-values allow for the number of tests too. For a Bayesian method, a one-sided p-value is
        the posterior probability beyond `null`, on the side away from the alternative.

        Args:
            null: The value under the null hypothesis: one number, or one for each of the function's.
            alternative: "two_sided", or whether the truth may be "greater" or "less" than `null`.

        Returns:
            The p-values, in the shape of the function's result.

        Raises:
            JaxbnError: If the alternative is unknown, `null` has the wrong shape, or the method is "dirichlet_hdi".
        """
        try:
            nulls = null if isinstance(self.estimate, Array) else jax.tree.broadcast(null, self.estimate)
            nulls = jax.tree.map(_broadcast_to, self.estimate, nulls)
        except (TypeError, ValueError):
            raise JaxbnError("The null must be one number, or have the shape of the estimate.") from None
        return _p_values(self.spread, nulls, alternative)


def _broadcast_to(estimate: Array, null: Any) -> Array:
    return jnp.broadcast_to(jnp.asarray(null, estimate.dtype), estimate.shape)


@partial(kept_jit, static_argnames="alternative")
def _p_values(spread: Spread, nulls: Any, alternative: str) -> Any:
    # A spread's largest arrays have the items and one more axis, unless the result has come out of `vmap`.
    if max(map(np.ndim, jax.tree.leaves(spread))) > 2:
        return jax.vmap(partial(_p_values, alternative=alternative))(spread, nulls)
    null, unflatten = ravel_pytree(nulls)
    return unflatten(p_values(spread, null, alternative))


def function_interval(
    key: PRNGKeyArray,
    structure: Structure,
    data: Int[ArrayLike, "rows variables"],
    function: Callable[[Network], Any],
    *,
    method: str | Method = "auto",
    level: float = 0.95,
    simultaneous: bool = False,
    target: str | None = None,
    prior: float = DEFAULT_PRIOR,
    draws: int | None = None,
    missing: Collection[str] | None = None,
) -> FunctionInterval:
    """Estimates any function of a network from training rows, with an interval and a test.

    The method draws plausible networks, or finds a variance, just as it does for `interval`. Under "weighted_rows", the
    interval is widened to hold the function's value at the fitted tables and at the unsmoothed ones.

    It works under `jit` and `vmap`, unless the method has a sampler of your own that runs on the host.

    The method "delta_beta" takes only probabilities, and "dirichlet_hdi" gives no test or simultaneous intervals.

    Args:
        key: A JAX random key.
        structure: The graph to fit.
        data: The encoded training rows.
        function: A JAX function from one `Network` to a number, an array, or a pytree of those. It is run under `vmap`,
            and the delta methods differentiate it.
        method: The name of any interval method, or one from `interval_method`. A method of your own needs the attribute
            `networks`: a function `(key, training)` that returns a batch of plausible networks.
        level: The chance that an interval should have of holding the function's true value.
        simultaneous: Whether that is the chance that all the intervals hold together.
        target: The class variable, which the methods that tune tables need. If it is given, the default method makes
            the same draws as it does in `interval`.
        prior: What the estimator adds to every count.
        draws: How many random draws the method makes: by default 400, or 4,000 if the intervals are simultaneous.
        missing: The only variables that traced rows may lack, as in `interval`.

    Returns:
        A `FunctionInterval`. Outside `jit`, there is a notice if the function is not finite on some draws.

    Raises:
        JaxbnError: If the level is not between 0 and 1 or needs more draws, the rows do not fit the structure, or the
            function does not return numbers.

    Examples:
        The difference that income makes to the chance of paying, which is really -0.055:

        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 20_000)
        >>> cases = jaxbn.encode(network.structure, {"Income": ["a", "not_a"]})
        >>> def difference(network):
        ...     proba = jaxbn.predict_proba(network, "Payment", cases)
        ...     return proba[0, 0] - proba[1, 0]
        >>> result = jaxbn.function_interval(jax.random.key(1), network.structure, data, difference)
        >>> bool(result.lower < -0.055 < result.upper), bool(result.p_value(0) < 0.05)
        (True, True)

    References:
        Hothorn, Bretz and Westfall (2008), for simultaneous intervals.
    """
    if draws is None:
        draws = SIMULTANEOUS_DRAWS if simultaneous else DEFAULT_DRAWS
    check_enough_draws(level, draws)
    check_prior(prior)
    if target is not None:
        structure.index(target)
    flat = FlatFunction(function)
    method = interval_method(method)
    plausible = plausible_by(method, key, training_for(method, structure, data, prior, draws, missing), target)
    with silenced("impossible_rows"):  # A draw may find a row impossible, and the notice below covers that.
        estimate, spread = plausible.spread(flat)
    spread = Simultaneous(spread) if simultaneous else spread
    lower, upper, undefined = _ends_and_undefined(spread, level)
    _notice_undefined(jnp.stack([estimate, lower, upper]), undefined)
    estimate, lower, upper, undefined = map(flat.unflatten, (estimate, lower, upper, undefined))
    return FunctionInterval(estimate, lower, upper, undefined, spread)


@partial(kept_jit, static_argnames="level")
def _ends_and_undefined(spread: Spread, level: float) -> tuple[Array, Array, Array]:
    return *spread.ends(tail_of(level)), spread.undefined


class FlatFunction:
    """A user's function of a network, with its result laid out as one vector of floats."""

    unflatten: Callable[[Float[Array, "items"]], Any]
    """Turns a vector back into the shape of the function's result. It is set when the function is called."""

    def __init__(self, function: Callable[[Network], Any]) -> None:
        if not callable(function):
            raise JaxbnError(f"Expected a function of a Network, not {function!r}.")
        self.function = function

    def __call__(self, network: Network) -> Float[Array, "items"]:
        try:
            result = self.function(network)
        except jax.errors.JAXTypeError as error:
            raise JaxbnError(
                "The function is run under jax.vmap, so it cannot turn the network's tables into Python or NumPy "
                "numbers; write it with jax.numpy."
            ) from error
        leaves = jax.tree.leaves(result)
        if not all(isinstance(leaf, Array | np.ndarray | Number) for leaf in leaves) or not sum(map(np.size, leaves)):
            raise JaxbnError("The function must return a number, an array of numbers, or a pytree of those.")
        vector, self.unflatten = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, network.probs.dtype), result))
        return vector


def plausible_by(method: Method, key: PRNGKeyArray, training: Training, target: str | None) -> Plausible:
    """Runs a method for its `Plausible`. A user's method has one only if it can draw networks."""
    if isinstance(method, NamedMethod):
        return method.plausible(key, training, target)
    draw = attribute_of(method, "networks")
    if draw is None:
        raise JaxbnError(
            "A method of your own gives intervals only for class probabilities, unless it has the attribute networks: "
            "a function (key, training) that returns a batch of plausible networks."
        )
    return DrawnNetworks.about_their_mean(draw(key, training))


def _notice_undefined(results: Float[Array, "3 items"], undefined: Float[Array, "items"]) -> None:
    values = tracing.concrete(results)
    shares = tracing.concrete(undefined)
    if values is None or shares is None:
        return
    is_affected = (shares > 0) | ~np.isfinite(values).all(0)
    if not is_affected.any():
        return
    where = "where a cell that no row reached is 0, which the rows do not rule out"
    if shares.any():
        where = f"on up to {100 * shares.max():.3g}% of the draws, as the result's `undefined` shows"
    notify(
        f"For {is_affected.sum():,} of its {plural(len(shares), 'value')}, the function is not finite {where}.",
        kind="undefined_draws",
    )
