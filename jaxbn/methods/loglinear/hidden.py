"""Adds the default model's hidden variable, a parent of every feature that lets the features depend on one another.

A structure without it is called `visible` here, and one with it `extended`.
"""

import math

import numpy as np
from jaxtyping import Int

from jaxbn.core.model.layout import span
from jaxbn.core.model.structure import Structure
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.entries import EntryLayout


def hidden_states(visible: Structure, target: str, rows: float, noise: float, linked: bool) -> int:
    """The number of the hidden variable's states.

    It is limited by what the scores need, by what the rows and the tables' size allow, and by what could be of use.
    `noise` is the log loss as a share of the classes' entropy, and `linked` is the result of `add_links`.
    """
    is_sharp = noise < settings.current.sharp_noise and not linked
    needed = settings.current.many_hidden_states if is_sharp else settings.current.few_hidden_states
    allowed_by_cells = settings.current.most_network_cells // visible.cells
    allowed_by_rows = int(rows) // settings.current.rows_per_hidden_state
    # A state for each combination of all features but the largest can describe any distribution. Twice that is ample.
    sizes = sorted(len(states) for name, states in visible.states.items() if name != target)
    useful = 1 if len(sizes) < 2 else 2 * math.prod(sizes[:-1])
    most = min(needed, allowed_by_cells, allowed_by_rows, useful)
    return max((size for size in settings.current.hidden_sizes if size <= most), default=1)


def with_hidden(visible: Structure, target: str, states: int) -> Structure:
    """The structure with a hidden variable last, as a child of the target and a parent of the rest.

    `states` is the number of its states. A variable of one state would change nothing, so it is left out.
    """
    if states == 1:
        return visible
    hidden = "(hidden)"
    while hidden in visible.states:
        hidden += "_"
    parents = {name: (hidden, *visible.parents[name]) for name in visible.parents if name != target}
    return Structure({**visible.states, hidden: range(states)}, parents | {hidden: (target,)})


def without_hidden(extended: Structure) -> Structure:
    """The inverse of `with_hidden`, for a structure that has the hidden variable."""
    *names, hidden = extended.variables
    parents = {name: [parent for parent in extended.parents[name] if parent != hidden] for name in names}
    return Structure({name: extended.states[name] for name in names}, parents)


def places_of_cells(visible: Structure, target: str, states: int, layout: EntryLayout) -> Int[np.ndarray, "cells"]:
    """Where each cell of `with_hidden(visible, target, states)` is in the result of `features.probabilities`.

    That is the flattened `[entries, classes, hidden states]`, followed by the target's table.
    """
    # Each visible cell has a run of places, one for each hidden state, which is the first axis of its table.
    run_start = np.empty(visible.cells + 1, np.int32)
    run_start[layout.cells] = np.arange(layout.cells.size).reshape(layout.cells.shape) * states
    tables = {name: np.add.outer(np.arange(states), run_start[span(visible, name)]) for name in visible.variables}
    # The target's entry holds the hidden variable's table.
    hidden_tables = [tables[target].T] if states > 1 else []
    tables[target] = layout.cells.size * states + np.arange(visible.size(target))
    return np.concatenate([table.ravel() for table in (*tables.values(), *hidden_tables)]).astype(np.int32)
