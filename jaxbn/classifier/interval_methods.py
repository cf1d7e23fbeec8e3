"""The estimator's intervals: by the model's own draws, or by any other method."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import expit

from jaxbn.classifier.spreads import key_of
from jaxbn.errors import JaxbnError, check_level, notify, plural
from jaxbn.fitted.model import Model
from jaxbn.inference.scoring import map_scores, predict_log_proba
from jaxbn.intervals import methods
from jaxbn.intervals.normal import normal_ends
from jaxbn.intervals.weighted_rows import DEFAULT_DRAWS
from jaxbn.intervals.weighted_rows import ends as settled_ends
from jaxbn.learning.counts import count
from jaxbn.loglinear.laplace import Laplace
from jaxbn.model.network import Network
from jaxbn.numerics.chunks import Progress

FORMAT_2_SLACK = 10
"""Model files of format 2 have no `Remainder`. Their calibration was trusted to within this factor instead."""


class Request(NamedTuple):
    model: Model
    data: np.ndarray
    proba: np.ndarray
    level: float
    progress: Progress | None = None

    def only(self, rows: np.ndarray) -> "Request":
        return self if rows.all() else self._replace(data=self.data[rows], proba=self.proba[rows])

    def around(self, log_odds: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Two ends as probabilities, widened to hold the prediction.

        A normal approximation reaches too far back from a confident prediction. One by MCCL is calibrated, so it is
        the mean of the true probability, give or take the surprises seen in training, and then Markov's inequality
        bounds each tail.
        """
        lower, upper = (expit(end, out=end) for end in log_odds)
        model = self.model
        tail = (1 - self.level) / 2
        if isinstance(model.spread, Laplace):
            if model.remainder is None:
                surprises = np.zeros(len(model.classes))
                tail = tail / FORMAT_2_SLACK
            else:
                surprises = model.remainder.surprises[model.order]
                surprises = surprises if model.factors is None else surprises * model.factors / model.factors.min()
            np.maximum(lower, 1 - (1 - self.proba + surprises.sum() - surprises) / tail, out=lower)
            np.minimum(upper, (self.proba + surprises) / tail, out=upper)
        return np.minimum(lower, self.proba, out=lower), np.maximum(upper, self.proba, out=upper)


def weighted_rows(request: Request) -> tuple[np.ndarray, np.ndarray]:
    model = request.model
    networks = Network(model.structure, jnp.asarray(model.plausible))
    factors = model.weighted(np.ones((1, len(model.probs)), np.float32))

    def ends(rows: np.ndarray) -> Any:
        return settled_ends(networks, model.tallies(), model.prior, model.target, rows, request.level, factors)[:2]

    return request.around(model.in_batches(ends, request.data, model.draws, request.progress))


def by_any(request: Request, method: methods.Method, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """`rows` are the training rows, if the estimator still has them."""
    model = request.model
    counted = request.model.counted
    if model.factors is not None and len(model.classes) > 2:
        raise JaxbnError("With class shares and over two classes, only the model's own intervals apply; use 'auto'.")
    shift = 0 if model.factors is None else np.log(model.factors / model.factors[::-1])
    if model.counts is None and rows is None:
        raise JaxbnError("This method needs the training rows, which a saved or weighted model does not hold.")
    counts = count(model.visible, rows) if model.counts is None else model.tallies()  # type: ignore[arg-type]
    draws = model.draws or DEFAULT_DRAWS
    complete = bool(np.allclose(counted, counted.max(), rtol=1e-9))
    training = methods.Training(counts, rows, round(counted.max()), complete, model.prior, draws)
    cases = request.data[:, : len(model.visible.variables)]
    with jax.enable_x64(False):
        ends = methods.run(method, key_of(model.seed), training, model.target, cases, request.level)
    impossible = np.isnan(request.proba)
    if ends.undefined is not None and (undefined := np.asarray(ends.undefined)[~impossible[:, 0], 0]).any():
        notify(
            f"For {plural(int((undefined > 0).sum()), 'row')}, up to {100 * undefined.max():.3g}% of the bootstrap's "
            "refits give 0/0; the interval is over the rest."
        )
    if request.progress:
        request.progress(len(request.data))
    lower, upper = (
        np.where(impossible, np.nan, expit(np.asarray(end, float)[:, model.order] + shift)) for end in ends[:2]
    )
    return lower, upper


def refits(request: Request) -> tuple[np.ndarray, np.ndarray]:
    """A normal approximation, with its errors from the model's plausible networks."""
    model = request.model
    tables = jnp.asarray(np.concatenate([model.weighted(model.probs)[None], model.plausible], dtype=np.float32))

    def ends(rows: np.ndarray) -> Any:
        scores = map_scores(Partial(jnp.asarray), model.structure, tables, model.target, rows)
        return _around_first(scores, request.level, model.draws, _remainder(model, rows))

    most = 2**22 // (max(model.draws, len(tables)) * len(model.classes))
    return request.around(model.in_batches(ends, request.data, len(tables), request.progress, most))


@partial(jax.jit, static_argnames=("level", "draws"))
def _around_first(scores: Array, level: float, draws: int, remainder: Array | None) -> tuple[Array, Array]:
    """`normal_ends`, where the first network of `scores[rows, classes, networks]` is the fitted one."""
    return normal_ends(scores[..., 0], scores[..., 1:] - scores[..., :1], level, draws, remainder)


def _remainder(model: Model, data: np.ndarray) -> np.ndarray | None:
    return None if model.remainder is None else model.remainder.variances(data)


def laplace(request: Request) -> tuple[np.ndarray, np.ndarray]:
    """A complete row's errors come straight from the weights'. One with a gap needs whole networks."""
    model = request.model
    data = request.data
    spread = request.model.spread
    assert isinstance(spread, Laplace)
    gaps = ~model.complete(data)
    lower, upper = np.empty((2, *request.proba.shape))
    network = Network(model.structure, jnp.asarray(model.weighted(model.probs), jnp.float32))

    def ends(rows: np.ndarray) -> tuple[Array, Array]:
        scores = predict_log_proba(network, model.target, rows)
        return normal_ends(scores, spread.shifts(rows), request.level, model.draws, _remainder(model, rows))

    if not gaps.all():
        whole = request.only(~gaps)
        most = 2**22 // max(model.draws * len(model.classes), len(spread.columns))
        lower[~gaps], upper[~gaps] = whole.around(model.in_batches(ends, whole.data, model.draws, whole.progress, most))
    if gaps.any():
        lower[gaps], upper[gaps] = refits(request.only(gaps))
    return lower, upper


OWN = {"weighted_rows": weighted_rows, "laplace": laplace, "refits": refits}


def chosen(
    model: Model, method: str | methods.Method, level: float, rows: np.ndarray | None
) -> Callable[[Request], tuple[np.ndarray, np.ndarray]]:
    """The method, if it fits the model and the level."""
    check_level(level)
    if not model.counted.any():
        raise JaxbnError("A network has intervals only if it is given the rows behind it, as n= or -n.")
    if isinstance(method, str) and method in ("auto", *OWN):
        if model.spread is None:
            raise JaxbnError("This model was fitted with draws=0, so it has no intervals; fit it with draws.")
        if method in ("auto", model.spread.method):
            model.check_level(level)
            return OWN[model.spread.method]
    else:
        found = methods.interval_method(method)
        if methods.for_tuned(found) in (None, model.losses is not None):
            return partial(by_any, method=found, rows=rows)
    name = repr(method) if isinstance(method, str) else "given"
    if model.losses is None:
        raise JaxbnError(f"The method {name} does not fit this counted model, but a tuned one; use 'auto'.")
    remedy = "" if method in ("laplace", "refits") else ", or count the tables with objective='likelihood'"
    raise JaxbnError(f"The method {name} does not fit this tuned model; use 'auto'{remedy}.")
