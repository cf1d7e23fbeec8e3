"""Makes whole networks for draws of the weights, from which rows with gaps get their intervals.

A draw changes the scores, and with them the features' distribution. So each entry gets a further potential, the same
for all classes, that brings that distribution back to the fitted one, give or take its own sampling error. Finding
those potentials is called balancing.

This runs on the host. A model does it once, and compiling it would take several times as long as running it.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from jaxbn.inference.messages import Factor, pass_messages
from jaxbn.loglinear import settings
from jaxbn.model.layout import layout, normalised, table_of
from jaxbn.model.structure import Structure
from jaxbn.numerics import host_random
from jaxbn.numerics.chunks import bucket

ByEntry = Float[np.ndarray, "classes entries draws"]
ByClass = Float[np.ndarray, "classes draws"]
ByDraw = Float[np.ndarray, "draws"]


class _Tables:
    """The tables of a decomposable graph, one after another and parents first. Entry 0 is the target's own table."""

    def __init__(self, structure: Structure, target: str) -> None:
        self.scopes = []
        """The axes of each table: the target, the features with its own last, and `...` for the draws."""
        self.shapes = []
        cells = []
        for name in structure.order:
            family = structure.family(name)
            axes = (target, *(member for member in family if member != target))
            table = Factor(family, table_of(structure, np.arange(structure.cells), name)).over(axes)
            self.scopes.append((*axes, ...))
            self.shapes.append(table.shape)
            cells.append(table.reshape(len(table), -1))
        self.names = structure.order
        self.cells = np.concatenate(cells, 1)
        """Each class's and entry's position in the network's flat array."""
        self.ends = np.cumsum([table.shape[1] for table in cells]).tolist()
        _, self.row_of_entry = np.unique(layout(structure).rows.of_cell[self.cells[0]], return_inverse=True)
        entries = np.arange(len(self.row_of_entry))
        self._row_sums = csr_array((np.ones(len(entries), np.float32), (self.row_of_entry, entries)))

    def views(self, values: ByEntry) -> list[Factor]:
        """Each table's part of the values, which shares their memory."""
        parts = zip(self.scopes, self.shapes, [0, *self.ends], self.ends, strict=False)
        return [Factor(scope, values[:, start:end].reshape(*shape, -1)) for scope, shape, start, end in parts]

    def row_totals(self, values: Iterable[Float[np.ndarray, "entries draws"]]) -> Float[np.ndarray, "items rows draws"]:
        return np.stack([self._row_sums @ part for part in values])

    def normalise(self, logs: ByEntry, marginals: ByEntry) -> ByDraw:
        """Overwrites log potentials with the log tables of the same joint distribution.

        It fills `marginals` with P(entry | class) under those, and returns the log of the normalising constant.
        """
        conditionals = self.views(marginals)

        def send(step: int, bucket: list[Factor]) -> Factor:
            table = _product(bucket)
            log_total = _normalise_axis(table.values, -2, conditionals[-1 - step].values)
            return Factor((*table.scope[:-2], ...), log_total[..., 0, :])

        classes = _product(pass_messages(self.views(logs), [[name] for name in self.names[:0:-1]], send))
        log_total = _normalise_axis(classes.values, 0, conditionals[0].values)
        # By the chain rule, a table's joint is its conditional times its parents' joint, from the last parent.
        marginals[:, 0] = 1
        number_of = {name: number for number, name in enumerate(self.names)}
        for scope, values in conditionals[1:]:
            last_parent = conditionals[max(number_of[parent] for parent in scope[:-2])]
            values *= last_parent.onto((*scope[:-2], ...))[..., None, :]
        return log_total[0]

    def marginals(self, logs: ByEntry) -> ByEntry:
        """P(entry | class) under these log tables."""
        marginals = np.empty(logs.shape, logs.dtype)
        self.normalise(logs.copy(), marginals)
        return marginals


def _product(bucket: list[Factor]) -> Factor:
    """Adds the log messages to the log table, which comes first in its bucket."""
    (scope, values), *messages = bucket
    for message in messages:
        values += message.over(scope)
    return Factor(scope, values)


def _normalise_axis(logs: np.ndarray, axis: int, probs: np.ndarray) -> np.ndarray:
    """Overwrites `logs` with their log softmax, and `probs` with their softmax. Returns their logsumexp."""
    peak = logs.max(axis, keepdims=True)
    logs -= peak
    total = np.exp(logs, out=probs).sum(axis, keepdims=True)
    probs /= total
    log_total = np.log(total)
    logs -= log_total
    return peak + log_total


def shifted_tables(
    seed: int,
    structure: Structure,
    target: str,
    probs: Float[np.ndarray, "cells"],
    shifts: Float[np.ndarray, "cells draws"],
    counted: Float[np.ndarray, "tables"],
    steps: int,
) -> Float[np.ndarray, "draws cells"]:
    """Networks whose scores differ from those of `probs` by the `shifts`.

    Their features are distributed as in `probs`, up to the sampling error of the rows that each table `counted`,
    as nearly as so many `steps` of balancing bring them.
    """
    tables = _Tables(structure, target)
    classes, entries = tables.cells.shape
    logs = np.log(probs)[tables.cells, None].astype(np.float32)
    rows = counted[layout(structure).table_of_cell][tables.cells, None].astype(np.float32)
    # The log of a count n has a variance of about 1 / n.
    standard_errors = 1 / np.sqrt(rows * tables.marginals(logs) * np.exp(logs[:, :1]) + 1)

    # Draws go in blocks of at most 64 draws and about 2**21 numbers, and the last wraps round. Random numbers go by the
    # block, so a model file's intervals hang on these sizes.
    draws = shifts.shape[1]
    blocks = math.ceil(draws / max(1, min(64, 2**21 // (classes * bucket(entries + 1, 512, 2)))))
    draws_by_block = np.resize(np.arange(draws), (blocks, math.ceil(draws / blocks)))
    networks = np.empty((structure.cells, *draws_by_block.shape), np.float32)
    for block, (raw_key, chosen) in enumerate(zip(host_random.raw_keys(seed, blocks), draws_by_block, strict=True)):
        noise = host_random.normal(raw_key, 0, (entries, classes, len(chosen))).swapaxes(0, 1)
        shifted = logs + shifts[:, chosen][tables.cells].astype(np.float32)
        noisy = np.ascontiguousarray(logs + standard_errors * noise)
        networks[tables.cells, block] = _shift(tables, np.ascontiguousarray(shifted), noisy, steps)
    return normalised(structure, networks.reshape(structure.cells, -1)[:, :draws]).T


def _shift(tables: _Tables, shifted: ByEntry, noisy: ByEntry, steps: int) -> ByEntry:
    """Log tables with the scores of the `shifted` potentials, and the features' distribution of the `noisy` tables."""
    totals = tables.row_totals(np.exp(noisy))[:, tables.row_of_entry]
    totals[:, 0] = totals[:, 0].sum(0)  # The target's table has one row, which runs over the classes.
    drawn = noisy - np.log(totals)
    joint = tables.marginals(drawn) * np.exp(drawn[:, :1])
    goal = joint.sum(0)
    # An entry's potential starts at what the shifted tables lack of the drawn ones, averaged over the classes.
    start = (joint * (drawn - shifted)).sum(0) / (goal + 1e-30)
    return _balance(tables, shifted + start, goal, drawn[:, 0], steps)


class _Penalty(NamedTuple):
    """The penalty on missing the log class shares, which is the variance of their errors over the classes."""

    log_shares: ByClass
    metric: Float[np.ndarray, "classes classes draws"]

    @classmethod
    def around(cls, log_shares: ByClass) -> "_Penalty":
        weight = (np.exp(log_shares) + 1 / len(log_shares)) / 2  # This is half their shares, and half equal.
        identity = np.eye(len(log_shares), dtype=weight.dtype)
        return cls(log_shares, identity[..., None] * weight - weight[:, None] * weight[None])

    def slope(self, class_logs: ByClass) -> ByClass:
        errors = class_logs - self.log_shares
        return settings.BALANCING_CLASS_SHARE_WEIGHT * np.einsum("jkd,kd->jd", self.metric, errors)

    def value(self, class_logs: ByClass) -> ByDraw:
        return ((class_logs - self.log_shares) * self.slope(class_logs)).sum(0) / 2


def _balance(
    tables: _Tables, logs: ByEntry, goal: Float[np.ndarray, "entries draws"], log_shares: ByClass, steps: int
) -> ByEntry:
    """Log tables with the scores of the potentials `logs`, in which each entry's probability is near its `goal`.

    The loss is the cross-entropy from the goal, plus a penalty on missing the classes' `log_shares`.
    """
    penalty = _Penalty.around(log_shares)
    # The steps reuse these arrays, since fresh memory would take as long to map as to fill.
    marginals, new_logs, new_marginals = np.empty((3, *logs.shape), logs.dtype)
    tables.normalise(logs, marginals)
    step_size = np.full(logs.shape[2], 0.5, logs.dtype)
    recent_gain = np.full(logs.shape[2], 0.01, logs.dtype)  # This is a running mean of what the steps have gained.
    for _ in range(steps):
        if not ((recent_gain > settings.BALANCING_TOLERANCE) & (step_size > 1e-3)).any():
            break
        # A rare entry's ratio can be huge.
        change = step_size * np.clip(_direction(tables, logs[:, 0], marginals, goal, penalty), -4, 4)
        log_total = tables.normalise(np.add(logs, change, out=new_logs), new_marginals)
        gain = np.einsum("ed,ed->d", goal, change) - log_total
        gain += penalty.value(logs[:, 0]) - penalty.value(new_logs[:, 0])

        # Each draw keeps its step if it gains. The next one is then longer, and otherwise shorter.
        better = gain > 0
        new_logs[..., ~better] = logs[..., ~better]
        new_marginals[..., ~better] = marginals[..., ~better]
        logs, new_logs = new_logs, logs
        marginals, new_marginals = new_marginals, marginals
        step_size = np.where(better, np.minimum(1.5 * step_size, 1), step_size / 3)
        recent_gain = 0.7 * recent_gain + 0.3 * np.where(better, gain, 0)
    return logs


def _direction(
    tables: _Tables,
    class_logs: ByClass,
    marginals: ByEntry,
    goal: Float[np.ndarray, "entries draws"],
    penalty: _Penalty,
) -> Float[np.ndarray, "entries draws"]:
    """A change in the entries' potentials: a natural gradient for the fit, and a Gauss-Newton step for the penalty."""
    # There are two kinds of gradient in the entries' potentials: the fit's, and the marginals for the log class shares.
    current = np.einsum("ced,cd->ed", marginals, np.exp(class_logs))
    lacking = goal - current
    # Fisher's information is inverted within each table row, half way between the current and the goal. So a natural
    # gradient is an entry's gradient over its probability, less the same ratio for its whole row.
    middle = (current + goal) / 2 + 1e-12
    row_gradients = tables.row_totals([lacking, *marginals])
    row_ratios = row_gradients / tables.row_totals([middle])
    within_rows = [np.einsum("jed,ed->jd", marginals, gradient / middle) for gradient in (lacking, *marginals)]
    share_changes = np.stack(within_rows, 1) - np.einsum("jrd,krd->jkd", row_gradients[1:], row_ratios)

    # Solve for how much of each class's direction to add to the fit's, from how they all move the class shares.
    response = (1 + settings.BALANCING_CLASS_SHARE_WEIGHT) * np.einsum("ijd,jkd->dik", penalty.metric, share_changes)
    identity = np.eye(len(class_logs), dtype=response.dtype)
    slope = penalty.slope(class_logs).T + response[..., 0]
    amounts = np.linalg.solve(identity + response[..., 1:], -slope[..., None])[..., 0].T.copy()
    gradient = lacking + np.einsum("ced,cd->ed", marginals, amounts)
    row_ratio = row_ratios[0] + np.einsum("crd,cd->rd", row_ratios[1:], amounts)
    return gradient / middle - row_ratio.take(tables.row_of_entry, 0)
