"""Builds the functions of one feature, from which class scores are made.

A column of the regression is a product of a few functions, each of another feature, and its term is that set of
features. There are two kinds. Smooth functions average zero over the training rows, and together span every effect
of their feature. Conditions, such as "age is over 40", lie between 0 and 1, and a product of them is a rule. Only
monotone constraints need conditions.

Three arrays describe a feature's states here. `shares` are their frequencies. `places` are the numbers that the user
gave them: NaN for a state with no order, and an infinity for one that is ordered but has no distance from the rest.
`scale` is the standard scale, which is NaN wherever the place is not finite.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int
from scipy.special import ndtri

from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.chunks import bucket, padded
from jaxbn.errors import JaxbnError, not_found
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.shapes import Factors, RowWeights

Positions = Mapping[str, Float[ArrayLike, "states"]]
"""For each ordered feature, the places of its states."""
ByState = Float[np.ndarray, "states"]


class _BasisLine(NamedTuple):
    """One function of a `Basis`. That class describes the fields."""

    values: ByState
    variable: int = -1
    mean: float = 1.0
    log_share: float = 0.0
    roughness: float = 0.0
    rank: int = 0
    condition: bool = False
    sign: int = 0
    one_of_many: bool = False


class Basis(NamedTuple):
    """All functions of all features. Function 0 is the constant, which pads columns."""

    values: Float[np.ndarray, "functions states"]
    """Each function's value at each state of its feature, padded with zeros."""
    variable: Int[np.ndarray, "functions"]
    """The feature's column in the data; -1 for the constant."""
    mean: Float[np.ndarray, "functions"]
    """The mean over the training rows."""
    log_share: Float[np.ndarray, "functions"]
    """The log of a smooth function's share in its feature's prior variance, or of a ramp's squared length."""
    roughness: Float[np.ndarray, "functions"]
    """For an ordered feature, how far `log_share` lies below that of its smoothest function; otherwise 0."""
    rank: Int[np.ndarray, "functions"]
    """For an ordered feature, the function's place from the smoothest; otherwise 0."""
    one_of_many: Bool[np.ndarray, "functions"]
    """Whether the function marks one category of a feature that has many."""
    condition: Bool[np.ndarray, "functions"]
    """Whether the function is a condition, and not smooth."""
    sign: Int[np.ndarray, "functions"]
    """The sign that a weight must have for the feature's effect to be monotone; 0 if it is free."""
    scale: Float[np.ndarray, "variables states"]
    """Each state's place on its feature's standard scale; NaN if it has none."""

    @classmethod
    def build(
        cls,
        structure: Structure,
        target: str,
        data: Data,
        weights: RowWeights,
        positions: Positions,
        monotone: Mapping[str, int],
    ) -> "Basis":
        """The functions for these training rows. `positions` and `monotone` are as for `choose_terms`."""
        _check(structure, target, positions, monotone)
        widest = bucket(max(map(len, structure.states.values())), 64)
        functions = [_BasisLine(np.ones(widest))]
        scales = np.full((len(structure.variables), widest), np.nan, np.float32)
        for variable, (name, states) in enumerate(structure.states.items()):
            if name == target or len(states) < 2:
                continue
            # Gaps are counted in bin 0 and dropped, and each state gets half a case.
            counts = np.bincount(data[:, variable] + 1, weights, len(states) + 1)[1:] + 0.5
            shares = counts / counts.sum()
            places = np.asarray(positions.get(name, np.full(len(states), np.nan)), float)
            scale = _standard_scale(shares, places)
            scales[variable, : len(states)] = scale
            direction = monotone.get(name, 0)
            smooth = _monotone(shares, places, scale) if direction else _smooth(shares, scale)
            conditions = _conditions(places, scale, ramps=bool(direction)) if any(monotone.values()) else ()
            for function in (*smooth, *conditions):
                values = padded(function.values, widest)
                mean = shares @ function.values
                sign = function.sign * direction  # A function's own sign says whether it rises or falls.
                functions.append(function._replace(values=values, variable=variable, mean=mean, sign=sign))

        dtypes = {"variable": np.int32, "rank": np.int32, "sign": np.int32, "condition": bool, "one_of_many": bool}
        by_field = zip(_BasisLine._fields, zip(*functions, strict=True), strict=True)
        arrays = {field: np.array(items, dtypes.get(field, np.float32)) for field, items in by_field}
        return cls(**arrays, scale=scales)

    def signs(self, columns: Factors) -> tuple[Int[np.ndarray, "columns"], Bool[np.ndarray, "columns"]]:
        """The sign that each column's weight must have, or 0; and whether some sign keeps the column monotone."""
        positive = (self.sign[columns] > 0).any(1)
        negative = (self.sign[columns] < 0).any(1)
        # Smooth functions change sign, and so would the slope of a product of them.
        smooth_product = (columns[:, -2] > 0) & ~self.condition[columns[:, -1]]
        impossible = (positive & negative) | (smooth_product & (positive | negative))
        return positive.astype(int) - negative, ~impossible

    def monotone_rules(self, pair: tuple[int, ...]) -> Factors:
        """Rules that together give a constrained feature an effect of its own at each level of another feature.

        They are the products of the pair's conditions that some sign keeps monotone.
        """
        first, second = (np.flatnonzero(self.condition & (self.variable == variable)) for variable in pair)
        columns = as_columns(np.tile(second, len(first)))
        columns[:, -2] = np.repeat(first, len(second))
        signs, possible = self.signs(columns)
        return columns[possible & (signs != 0)]


def as_columns(functions: Int[np.ndarray, "columns"]) -> Factors:
    """A column for each function, in which the other factors are the constant."""
    return np.pad(functions[:, None], ((0, 0), (settings.current.most_factors - 1, 0)))


def _check(structure: Structure, target: str, positions: Positions, monotone: Mapping[str, int]) -> None:
    """Raises unless the positions and the constraints suit these variables."""
    for name, given in positions.items():
        places = np.asarray(given, float)
        if places.shape != structure.shape(name)[-1:] or not (np.diff(places[np.isfinite(places)]) > 0).all():
            raise JaxbnError(f"The positions of {name!r} must be a rising number for each of its states.")
    for name, direction in monotone.items():
        if name not in structure.states or name == target:
            raise not_found("feature", name, [other for other in structure.variables if other != target])
        if direction not in (-1, 0, 1):
            raise JaxbnError(f"The monotone constraint on {name!r} must be 1, -1 or 0, not {direction!r}.")
        if direction and len(structure.states[target]) > 2:
            raise JaxbnError(
                f"A monotone constraint needs two classes, and {target!r} has {len(structure.states[target])}; "
                "group the classes, or leave the constraint out."
            )
        if direction and name not in positions:
            raise JaxbnError(
                f"Column {name!r} has unordered categories, so it cannot have a monotone constraint; "
                "give it as numbers, or as an ordered Categorical."
            )


def _standardised(x: ByState, shares: ByState) -> ByState:
    """`x` with mean 0 and variance 1 under the `shares`."""
    x = x / np.abs(x).max()  # Huge numbers would overflow when squared.
    x = x - shares @ x
    return x / np.sqrt(shares @ x**2)


def _standard_scale(shares: ByState, places: ByState) -> ByState:
    """Half way between the states' numbers and their normal scores, with mean 0 and variance 1."""
    scale = np.full(len(shares), np.nan)
    on_scale = np.isfinite(places)
    if on_scale.sum() > 1:
        shares = shares[on_scale] / shares[on_scale].sum()
        normal_scores = _standardised(ndtri(np.cumsum(shares) - shares / 2), shares)
        numbers = _standardised(places[on_scale], shares)
        scale[on_scale] = _standardised(normal_scores + numbers, shares)
    return scale


def _centred(values: ByState, shares: ByState, prior_variance: float, sign: int = 0) -> _BasisLine:
    """`values` as a function of mean 0 and variance 1. `prior_variance` is that of a weight on `values` as given."""
    values = values - shares @ values
    variance = shares @ values**2
    return _BasisLine(values / np.sqrt(variance), log_share=np.log(variance * prior_variance), sign=sign)


def _smooth(shares: ByState, scale: ByState) -> Iterator[_BasisLine]:
    """The smooth functions of a feature without a monotone constraint.

    Categories have independent effects. Ordered states have the principal components of a line plus a random walk.
    """
    on_scale = np.isfinite(scale)
    indicators = np.eye(len(shares))
    # The indicators' variances sum to this, so dividing by it gives the whole effect a prior variance of 1.
    impurity = 1 - shares @ shares
    if len(shares) == 2:
        yield _centred(indicators[1], shares, 2 / impurity)
        return
    variance = settings.current.off_scale_variance if on_scale.any() else 1 / impurity
    has_many = bool((~on_scale).sum() >= settings.current.many_categories)
    for indicator in indicators[~on_scale]:
        yield _centred(indicator, shares, variance)._replace(one_of_many=has_many)
    if on_scale.any():
        z = scale[on_scale]
        shares = shares[on_scale] / shares[on_scale].sum()
        # Once centred, a line plus a random walk has the covariance z z' - |z - z'| / 2.
        kernel = np.outer(z, z) - np.abs(z[:, None] - z) / 2
        centring = np.sqrt(shares)[:, None] * (np.eye(len(z)) - shares)
        variances, vectors = np.linalg.eigh(centring @ kernel @ centring.T)
        # The components are taken from the largest down, without the last, which is the constant.
        logs = np.log(np.maximum(variances[:0:-1] / variances[1:].sum(), 1e-12))
        for rank, component in enumerate(vectors.T[:0:-1] / np.sqrt(shares)):
            values = component @ indicators[on_scale]
            yield _BasisLine(values, log_share=logs[rank], roughness=logs[rank] - logs[0], rank=rank)


def _ranked(places: ByState) -> Int[np.ndarray, "ordered"]:
    """The states that have an order, from the lowest up."""
    return np.argsort(places)[: (~np.isnan(places)).sum()]


def _monotone(shares: ByState, places: ByState, scale: ByState) -> Iterator[_BasisLine]:
    """The line and the random walk's steps one by one, so that weights of one sign give a monotone effect."""
    ranked = _ranked(places)
    indicators = np.eye(len(shares))
    for indicator in indicators[np.isnan(places)]:
        yield _centred(indicator, shares, settings.current.off_scale_variance)
    # The line has the variance 1 and the walk about 1/2, so 2/3 of each makes about 1 in all.
    if np.isfinite(scale).any():
        yield _centred(_line(places, scale), shares, 2 / 3, sign=1)
    for cut in range(1, len(ranked)):
        above = indicators[ranked[cut:]].sum(0)
        length = scale[ranked[cut]] - scale[ranked[cut - 1]]
        if np.isnan(length):
            yield _centred(above, shares, settings.current.off_scale_variance, sign=1)
        else:  # All steps count as equally rough, so that the prior can shrink them together toward the line.
            yield _centred(above, shares, 2 / 3 * length, sign=1)._replace(roughness=-2.0)


def _line(places: ByState, scale: ByState) -> ByState:
    """The standard scale, with infinities at its ends and other states at 0."""
    ends = np.where(places > 0, np.nanmax(scale), np.nanmin(scale))
    return np.where(np.isinf(places), ends, np.nan_to_num(scale))


def _conditions(places: ByState, scale: ByState, ramps: bool) -> Iterator[_BasisLine]:
    """The conditions of a feature: being in a category, and being above or below each of a few cuts.

    A constrained feature interacts only through these, so it also gets `ramps`, which rise or fall along its scale.
    """
    ranked = _ranked(places)
    indicators = np.eye(len(places))
    for indicator in indicators[np.isnan(places)]:
        yield _BasisLine(indicator, condition=True)
    cuts = np.linspace(0, len(ranked), settings.current.coarse_cuts + 2).round().astype(int)
    for cut in np.setdiff1d(cuts, [0, len(ranked)]):
        yield _BasisLine(indicators[ranked[cut:]].sum(0), condition=True, sign=1)
        yield _BasisLine(indicators[ranked[:cut]].sum(0), condition=True, sign=-1)
    if ramps and np.isfinite(scale).any():
        ordered = ~np.isnan(places)
        line = _line(places, scale)
        low = np.nanmin(scale)
        high = np.nanmax(scale)
        # A ramp runs over the whole scale, or over the half beyond its mean of 0.
        for start in low, 0:
            yield _ramp(ordered * np.maximum(line - start, 0), high - start, sign=1)
        for end in high, 0:
            yield _ramp(ordered * np.maximum(end - line, 0), end - low, sign=-1)


def _ramp(distances: ByState, length: float, sign: int) -> _BasisLine:
    """`distances` of up to `length`, as a condition. The prior is on its slope, so a longer ramp may rise further."""
    return _BasisLine(distances / length, log_share=2 * np.log(length), condition=True, sign=sign)
