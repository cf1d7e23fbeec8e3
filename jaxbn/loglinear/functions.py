"""The functions of single features that a fitted model keeps, to turn draws of its weights into scores."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from jaxbn.model.layout import span
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.selection import take


@dataclass(frozen=True, eq=False)
class Functions:
    """Function 0 is the constant, which pads columns."""

    values: list[np.ndarray]
    """For each function, in float32: its value where the feature is missing, then at each state."""
    variable: np.ndarray
    """The feature's column in the data; -1 for the constant."""

    def at(self, functions: np.ndarray, data: np.ndarray) -> np.ndarray:
        """`[functions, rows]`, from `data[variables, rows]`."""
        result = np.ones((len(functions), data.shape[1]), np.float32)
        for row, function in zip(result, functions, strict=True):
            if function:
                self.values[function].take(data[self.variable[function]] + 1, out=row, mode="clip")
        return result

    def features(self, columns: np.ndarray, data: np.ndarray, width: int) -> Array:
        """`[rows, width]`: the `columns[columns, factors]`, then zeros."""
        used, factors = np.unique(columns, return_inverse=True)
        values = self.at(np.pad(used, (0, bucket(len(used) + 1, 128) - len(used))), data)
        values[-1] = 0
        padding = ((0, width - len(columns)), (0, 0))
        return _products(values, np.pad(factors.reshape(columns.shape), padding, constant_values=len(values) - 1))

    def potentials(self, structure: Structure, target: str, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`weights[columns, classes, ...]` as `[cells, ...]`, whose sum over a case's cells is its class's score."""
        weights = for_all_classes(weights)
        terms = self.variable[columns]
        waiting = np.ones(len(columns), bool)
        result = np.zeros((structure.cells, *weights.shape[2:]), weights.dtype)
        for name in structure.order:  # a term goes to the first table that holds all of it
            family = structure.family(name)
            shape = list(structure.shape(name))
            members = [structure.index(member) for member in family]
            held = waiting & np.isin(terms, [-1, *members]).all(1)
            waiting &= ~held
            axis = family.index(target)
            del members[axis], shape[axis]
            states = np.indices(shape).reshape(len(shape), int(np.prod(shape)))
            grid = np.zeros((len(structure.variables), states.shape[1]), np.int16)
            grid[members] = states
            used, factors = np.unique(columns[held], return_inverse=True)
            products = self.at(used, grid)[factors.reshape(-1, columns.shape[1])].prod(1)
            table = np.tensordot(products, weights[held], (0, 0)).reshape(*shape, *weights.shape[1:])
            result[span(structure, name)] = np.moveaxis(table, len(shape), axis).reshape(-1, *weights.shape[2:])
        return result


def for_all_classes(weights: np.ndarray) -> np.ndarray:
    """`[columns, classes, ...]`, where two classes had one column of weights."""
    return np.concatenate([-weights, weights], 1) / 2 if weights.shape[1] == 1 else weights


@jax.jit
def _products(values: Array, factors: Array) -> Array:
    first, *rest = (take(values, factor) for factor in factors.T)
    for factor in rest:
        first *= factor
    return first.T
