"""A model whose tables are tuned for classification, as the default model's are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from jaxbn.errors import JaxbnError
from jaxbn.fitted.model import Data, Model, integers_if_possible
from jaxbn.intervals.normal import MarkovBound
from jaxbn.intervals.protocol import Fit
from jaxbn.intervals.stored_draws import Refits, public_key
from jaxbn.learning.counts import Counts, count
from jaxbn.loglinear.laplace import Laplace
from jaxbn.loglinear.remainder import Remainder
from jaxbn.loglinear.settings import BALANCING_STEPS
from jaxbn.model.structure import Structure

FORMAT_2_SLACK = 10.0
"""A model file of format 2 has no `Remainder`. Its calibration is trusted to within this factor instead."""
BALANCED_CELLS, FEWEST_STEPS = 2**19, 3
"""The steps of balancing times the cells stay near so many. A large network is thus balanced only roughly, which is
quicker, and widens its intervals a little."""
BATCH_SCORES = 2**22
"""The most scores of rows, classes and draws that are held at once, which is 16 MB."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TunedModel(Model):
    """It keeps no counts, since those of its large tables would give the training rows away."""

    is_tuned = True

    losses: Float[np.ndarray, "steps"]
    errors: Laplace | Refits | None
    """The draws behind its intervals, unless it has none."""
    remainder: Remainder | None
    """What the default model leaves out, which widens its intervals."""

    @property
    def own_method(self) -> str:
        return "refits" if isinstance(self.errors, Refits) else "laplace"

    def drawn_tables(self, most: int) -> np.ndarray:
        assert self.errors is not None
        if isinstance(self.errors, Refits):
            return self.errors.networks(self.structure, self.probs)
        steps = BALANCING_STEPS
        if self.remainder is not None:  # Format 2 has no limit for large networks.
            steps = int(np.clip(BALANCED_CELLS // self.structure.cells, FEWEST_STEPS, BALANCING_STEPS))
        key = public_key(self.seed)
        return self.errors.networks(key, self.structure, self.target, self.probs, self.table_rows, most, steps)

    def ends_of_draws(self, value: np.ndarray, drawn: np.ndarray, level: float) -> np.ndarray:
        standard_error = np.sqrt(((drawn - value) ** 2).mean(1, keepdims=True))
        half_width = stdtrit(drawn.shape[1], (1 + level) / 2) * standard_error
        return np.hstack([value - half_width, value + half_width])

    def _counts(self, rows: Data | None) -> Counts:
        if rows is None:
            raise JaxbnError("This method needs the training rows, which a saved or weighted model does not hold.")
        return count(self.visible, rows)

    def _fit(self) -> Fit:
        fit = replace(super()._fit(), remainder=self.remainder)
        if not isinstance(self.errors, Laplace):
            return fit
        if self.remainder is None:
            bound = MarkovBound(np.zeros(len(self.classes), np.float32), FORMAT_2_SLACK)
        else:
            # Other class shares make a class's surprises more frequent by at most this ratio.
            ratios = 1 if self.factors is None else self.factors[np.argsort(self.order)] / self.factors.min()
            bound = MarkovBound((self.remainder.surprises * ratios).astype(np.float32))
        return replace(fit, laplace=self.errors, bound=bound)

    def _own_batches(self, data: Data) -> Iterator[tuple[np.ndarray, int, int]]:
        """Complete rows go apart from the others, since Laplace's method needs no whole networks for them."""
        by_networks = np.ones(len(data), bool)
        if isinstance(self.errors, Laplace):
            by_networks = ~self.complete(data)
            if not by_networks.all():
                scores_per_row = max(self.draws * len(self.classes), len(self.errors.columns))
                yield ~by_networks, self.draws, BATCH_SCORES // scores_per_row
        if by_networks.any():
            networks = 1 + len(self.plausible)
            yield by_networks, networks, BATCH_SCORES // (max(self.draws, networks) * len(self.classes))


def tuned_support(structure: Structure, rows_by_state: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`Model.support` from each variable's rows. A tuned table borrows across its parents, so it pools them."""
    return [
        integers_if_possible(rows).reshape(*[1] * len(parents), -1)
        for parents, rows in zip(structure.parents.values(), rows_by_state, strict=True)
    ]
