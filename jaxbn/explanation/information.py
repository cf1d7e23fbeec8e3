"""What finding out a missing value would tell about the class."""

import jax.numpy as jnp
import numpy as np
from scipy.special import rel_entr

from jaxbn.fitted.model import Model
from jaxbn.inference.evidence import log_joint
from jaxbn.model.network import Network
from jaxbn.numerics.chunks import bucket


def information(model: Model, data: np.ndarray) -> np.ndarray:
    """`[rows, variables]`: the bits that each missing value is expected to tell about the class."""
    structure = model.structure
    result = np.zeros(data.shape)
    rows, columns = np.nonzero((data < 0) & np.isin(np.arange(data.shape[1]), model.features))
    widths = np.array([len(states) for states in structure.states.values()])[columns]
    network = Network(structure, jnp.asarray(model.weighted(model.probs), jnp.float32))
    size = min(bucket(int(widths.sum()), 64), bucket(max(1024, 2**30 // max(structure.cells, 2**15)), 64))
    ends = np.cumsum(widths)
    first = 0
    while first < len(rows):
        part = slice(first, np.searchsorted(ends, ends[first] - widths[first] + size, side="right"))
        starts = np.cumsum(widths[part]) - widths[part]
        owner = np.arange(len(widths[part])).repeat(widths[part])
        filled = data[rows[part][owner]]
        filled[np.arange(len(owner)), columns[part][owner]] = np.arange(len(owner)) - starts[owner]
        # The last row lacks all that any row does, so that every batch has the same plan.
        filled = np.vstack([np.resize(filled, (size, data.shape[1])), np.where((data < 0).any(0), -1, 0), 0 * data[:1]])
        logs = np.asarray(log_joint(network, model.target, filled), float)[: len(owner)]
        with np.errstate(all="ignore"):
            joint = np.exp(logs - np.maximum.reduceat(logs.max(1), starts)[owner, None])
            classes = np.add.reduceat(joint, starts)
            apart = joint.sum(1, keepdims=True) * (classes / classes.sum(1, keepdims=True))[owner]
            result[rows[part], columns[part]] = np.add.reduceat(rel_entr(joint, apart).sum(1), starts) / classes.sum(1)
        first = part.stop
    return np.nan_to_num(result) / np.log(2)
