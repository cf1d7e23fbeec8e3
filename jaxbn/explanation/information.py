"""Measures how much finding out a missing value would tell about the class."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import rel_entr

from jaxbn.fitted.model import Data, Model
from jaxbn.inference.evidence import log_joint
from jaxbn.model.network import Network
from jaxbn.numerics.chunks import bucket

BATCH_WORK = 2**30
"""A batch's rows times the network's cells stay near this, so that a larger network takes fewer rows at once."""


def information(model: Model, data: Data) -> Float[np.ndarray, "rows variables"]:
    """The mutual information, in bits, of each missing feature and the class, given the row's known values.

    Each gap is filled in with each result that finding it out could give, and these filled rows are scored in batches.
    A blank is no such result. But a cell that is blank now can be found out, even if it has a state.
    """
    structure = model.structure
    network = Network(structure, jnp.asarray(model.weighted(model.probs), jnp.float32))
    n_results = np.zeros(data.shape[1], int)  # A blank's state follows those of the results.
    for column in model.columns:
        n_results[structure.index(column.name)] = len(column.filled)
    rows, columns = np.nonzero(((data < 0) | (data == n_results)) & (n_results > 0))
    widths = n_results[columns]
    ends = np.cumsum(widths)
    # At least 1,024 rows hold all the states of any variable. A small network takes no more than 2^15.
    most_rows = max(1024, BATCH_WORK // max(structure.cells, 2**15))
    size = min(bucket(int(widths.sum()), 64), bucket(most_rows, 64))
    # One row lacks all that any row does, and one lacks nothing, so that every batch has the same plan of inference.
    extra_rows = [np.where((data < 0).any(0), -1, 0), 0 * data[:1]]
    nats = np.zeros(data.shape)
    first = 0
    while first < len(rows):
        gaps = slice(first, np.searchsorted(ends, ends[first] - widths[first] + size, side="right"))
        starts = np.cumsum(widths[gaps]) - widths[gaps]  # Each gap's first filled row.
        gap_of = np.arange(len(starts)).repeat(widths[gaps])  # Each filled row's gap.
        filled = data[rows[gaps][gap_of]]
        filled[np.arange(len(filled)), columns[gaps][gap_of]] = np.arange(len(filled)) - starts[gap_of]
        batch = np.vstack([np.resize(filled, (size, data.shape[1])), *extra_rows])
        logs = np.asarray(log_joint(network, model.target, batch), float)[: len(filled)]
        with np.errstate(all="ignore"):
            # This is P(value, class) up to a factor for each gap, which the last line divides out.
            joint = np.exp(logs - np.maximum.reduceat(logs.max(1), starts)[gap_of, None])
            by_class = np.add.reduceat(joint, starts)
            totals = by_class.sum(1)
            if_independent = joint.sum(1, keepdims=True) * (by_class / totals[:, None])[gap_of]
            nats[rows[gaps], columns[gaps]] = np.add.reduceat(rel_entr(joint, if_independent).sum(1), starts) / totals
        first = gaps.stop
    return np.nan_to_num(nats) / np.log(2)
