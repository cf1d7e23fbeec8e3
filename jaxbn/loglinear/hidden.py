"""The default model's hidden variable, a parent of every feature that lets the features depend on one another."""

import math

import numpy as np

from jaxbn.loglinear.entries import EntryLayout
from jaxbn.model.layout import span
from jaxbn.model.structure import Structure

FEW_STATES = 16
MANY_STATES = 64
SHARP = 0.35
"""Few states do where the classes overlap. Many are needed if the log loss is below this share of their entropy."""
LINKED_STATES = 8
"""Where edges join the most correlated features, more states gain nothing."""
SIZES = (1, 4, 8, 16, 32, 64)
"""There are few, so that tables share compiled kernels."""
MOST_CELLS = 2**19
"""The hidden variable multiplies the tables' cells, up to this many."""
ROWS_PER_STATE = 12
"""With fewer, the components would begin to show which rows were in training."""


def hidden_states(structure: Structure, target: str, rows: float, noise: float, linked: bool) -> int:
    """As many as the scores need, the rows and the tables' size allow, and could make a difference.

    `noise` is the log loss as a share of the classes' entropy, and `linked` is the result of `add_links`.
    """
    sizes = sorted(len(states) for name, states in structure.states.items() if name != target)
    enough = 1 if len(sizes) < 2 else 2 * math.prod(sizes[:-1])
    needed = LINKED_STATES if linked else MANY_STATES if noise < SHARP else FEW_STATES
    most = min(needed, MOST_CELLS // structure.cells, int(rows) // ROWS_PER_STATE, enough)
    return max(size for size in SIZES if size <= max(1, most))


def with_hidden(structure: Structure, target: str, states: int) -> Structure:
    """With a last variable of so many states, as a child of the target and a parent of the rest. None for 1 state."""
    if states == 1:
        return structure
    name = "(hidden)"
    while name in structure.states:
        name += "_"
    parents = {other: (name, *own) for other, own in structure.parents.items() if other != target}
    return Structure({**structure.states, name: range(states)}, parents | {name: (target,)})


def without_hidden(whole: Structure) -> Structure:
    """The inverse of `with_hidden`."""
    *names, hidden = whole.variables
    parents = {name: [parent for parent in whole.parents[name] if parent != hidden] for name in names}
    return Structure({name: whole.states[name] for name in names}, parents)


def places_of_cells(structure: Structure, whole: Structure, target: str, entries: EntryLayout) -> np.ndarray:
    """Where each cell of `whole`, from `with_hidden`, is in the flattened `[entries, classes, hidden states]`.

    The target's own table comes after that array, and entry 0 has the hidden variable's.
    """
    hidden = whole.variables[len(structure.variables) :]
    states = len(whole.states[hidden[0]]) if hidden else 1
    place = np.empty(structure.cells + 1, np.int32)
    place[entries.cells] = np.arange(entries.cells.size).reshape(entries.cells.shape) * states
    parts = {name: np.add.outer(np.arange(states), place[span(structure, name)]) for name in structure.variables}
    own = entries.cells.size * states + np.arange(structure.size(target))
    parts |= {name: parts[target].T for name in hidden} | {target: own}
    return np.concatenate([parts[name].ravel() for name in whole.variables]).astype(np.int32)
