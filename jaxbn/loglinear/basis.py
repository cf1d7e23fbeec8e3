"""The functions of one feature from which class scores are built.

A column of the regression is a product of up to `ORDER` functions, each of another feature, and its term is that set
of features. There are two kinds. Smooth functions average zero over the training rows, and together span every effect
of their feature. Conditions, such as "age is over 40", lie between 0 and 1, and a product of them is a rule.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from scipy.special import ndtri

from jaxbn.errors import JaxbnError, not_found
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import bucket

ORDER = 6
APART = 4.0
"""The prior variance of a state that is off its feature's scale, where that of the whole smooth effect is 1."""


class _Function(NamedTuple):
    values: np.ndarray
    share: float = 0.0
    roughness: float = 0.0
    rank: int = 0
    condition: bool = False
    slope: int = 0


class Basis(NamedTuple):
    """Each field but the last has a line for each function. Function 0 is the constant, which pads columns."""

    values: np.ndarray
    """`[functions, states]`, padded with zeros."""
    variable: np.ndarray
    """The feature's column in the data; -1 for the constant."""
    mean: np.ndarray
    """Over the training rows."""
    share: np.ndarray
    """The log of a smooth function's share in its feature's prior variance."""
    roughness: np.ndarray
    """For an ordered feature, how far `share` lies below that of its smoothest function; otherwise 0."""
    rank: np.ndarray
    """For an ordered feature, the function's place from the smoothest; otherwise 0."""
    condition: np.ndarray
    sign: np.ndarray
    """The sign that a weight must have for the feature's effect to be monotone; 0 if it is free."""
    scale: np.ndarray
    """`[variables, states]`: each state's place on its feature's standard scale; NaN if it has none."""

    @classmethod
    def build(
        cls,
        structure: Structure,
        target: str,
        data: np.ndarray,
        weights: np.ndarray,
        positions: Mapping[str, ArrayLike],
        monotone: Mapping[str, int],
    ) -> "Basis":
        """`positions` and `monotone` are as for `choose_terms`."""
        _check(structure, target, positions, monotone)
        widest = bucket(max(map(len, structure.states.values())), 64)
        lines: list[tuple[Any, ...]] = [(np.ones(widest), -1, 1.0, 0.0, 0.0, 0, False, 0)]
        scale = np.full((len(structure.variables), widest), np.nan, np.float32)
        for column, (name, states) in enumerate(structure.states.items()):
            if name == target or len(states) < 2:
                continue
            rows = np.bincount(data[:, column] + 1, weights, len(states) + 1)[1:] + 0.5
            shares = rows / rows.sum()
            places = np.asarray(positions.get(name, np.full(len(states), np.nan)), float)
            standard = _standard_scale(shares, places)
            scale[column, : len(states)] = standard
            smooth = _monotone(shares, places, standard) if monotone.get(name) else _smooth(shares, standard)
            for values, *facts, slope in (*smooth, *_conditions(places, standard, bool(monotone.get(name)))):
                padded = np.pad(values, (0, widest - len(values)))
                lines.append((padded, column, shares @ values, *facts, slope * monotone.get(name, 0)))
        types = np.float32, np.int32, np.float32, np.float32, np.float32, np.int32, bool, np.int32
        fields = (np.array(field, kind) for field, kind in zip(zip(*lines, strict=True), types, strict=True))
        return cls._make([*fields, scale])

    def signs(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sign that each column's weight must have, or 0; and whether some sign keeps the column monotone."""
        signs = self.sign[columns]
        positive = (signs > 0).any(1)
        negative = (signs < 0).any(1)
        # Smooth functions change sign, and so would the slope of a product of them.
        smooth_product = (columns[:, -2] > 0) & ~self.condition[columns[:, -1]]
        return positive.astype(int) - negative, ~(positive & negative) & ~(smooth_product & (positive | negative))


def _check(structure: Structure, target: str, positions: Mapping[str, ArrayLike], monotone: Mapping[str, int]) -> None:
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


def _standardised(x: np.ndarray, shares: np.ndarray) -> np.ndarray:
    x = x / np.abs(x).max()
    x = x - shares @ x
    return x / np.sqrt(shares @ x**2)


def _standard_scale(shares: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Half way between the states' numbers and their normal scores, with mean 0 and variance 1."""
    scale = np.full(len(shares), np.nan)
    on_scale = np.isfinite(places)
    if on_scale.sum() > 1:
        own = shares[on_scale] / shares[on_scale].sum()
        normal_scores = ndtri(np.cumsum(own) - own / 2)
        numbers = _standardised(places[on_scale], own)
        scale[on_scale] = _standardised(_standardised(normal_scores, own) + numbers, own)
    return scale


def _centred(values: np.ndarray, shares: np.ndarray, variance: float, slope: int = 0) -> _Function:
    """`values` at unit variance, as a function whose weight on the scale of `values` has this prior `variance`."""
    values = values - shares @ values
    size = shares @ values**2
    return _Function(values / np.sqrt(size), np.log(size * variance), slope=slope)


def _smooth(shares: np.ndarray, scale: np.ndarray) -> Iterator[_Function]:
    """Categories are independent. Ordered states have the principal components of a line plus a random walk."""
    on_scale = np.isfinite(scale)
    indicators = np.eye(len(shares))
    spread = 1 - shares @ shares
    if len(shares) == 2:
        yield _centred(indicators[1], shares, 2 / spread)
        return
    for indicator in indicators[~on_scale]:
        yield _centred(indicator, shares, APART if on_scale.any() else 1 / spread)
    if on_scale.any():
        z = scale[on_scale]
        own = shares[on_scale] / shares[on_scale].sum()
        kernel = np.outer(z, z) - np.abs(z[:, None] - z) / 2
        centre = np.sqrt(own)[:, None] * (np.eye(len(z)) - own)
        variances, vectors = np.linalg.eigh(centre @ kernel @ centre.T)
        logs = np.log(np.maximum(variances[:0:-1] / variances[1:].sum(), 1e-12))
        for rank, vector in enumerate(vectors.T[:0:-1] / np.sqrt(own)):
            yield _Function(vector @ indicators[on_scale], logs[rank], logs[rank] - logs[0], rank)


def _monotone(shares: np.ndarray, places: np.ndarray, scale: np.ndarray) -> Iterator[_Function]:
    """The line and the random walk's steps one by one, so that weights of one sign give a monotone effect."""
    ranked = np.argsort(places)[: (~np.isnan(places)).sum()]
    indicators = np.eye(len(shares))
    for indicator in indicators[np.isnan(places)]:
        yield _centred(indicator, shares, APART)
    if np.isfinite(scale).any():
        yield _centred(_line(places, scale), shares, 2 / 3, slope=1)
    for k in range(1, len(ranked)):
        length = scale[ranked[k]] - scale[ranked[k - 1]]
        step = _centred(indicators[ranked[k:]].sum(0), shares, APART if np.isnan(length) else 2 / 3 * length, slope=1)
        yield step if np.isnan(length) else step._replace(roughness=-2.0)


def _line(places: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The standard scale, with infinities at its ends and other states at 0."""
    ends = np.where(places > 0, np.nanmax(scale), np.nanmin(scale))
    return np.where(np.isinf(places), ends, np.nan_to_num(scale))


def _conditions(places: np.ndarray, scale: np.ndarray, ramps: bool) -> Iterator[_Function]:
    """Being in a category or not, and being above or below each cut.

    A constrained feature interacts only through these, so it also gets `ramps`, which rise or fall along its scale.
    """
    ranked = np.argsort(places)[: (~np.isnan(places)).sum()]
    indicators = np.eye(len(places))
    for indicator in indicators[np.isnan(places)]:
        yield _Function(indicator, condition=True)
        if len(places) > 2:
            yield _Function(1 - indicator, condition=True)
    for k in range(1, len(ranked)):
        yield _Function(indicators[ranked[k:]].sum(0), condition=True, slope=1)
        yield _Function(indicators[ranked[:k]].sum(0), condition=True, slope=-1)
    if ramps and np.isfinite(scale).any():
        on_scale = ~np.isnan(places)
        line = _line(places, scale)
        low = np.nanmin(scale)
        high = np.nanmax(scale)
        for start in low, 0:
            yield _Function(on_scale * np.maximum(line - start, 0) / (high - start), condition=True, slope=1)
        for end in high, 0:
            yield _Function(on_scale * np.maximum(end - line, 0) / (end - low), condition=True, slope=-1)
