"""The `intervals` and `remainder` parts of a model file."""

import base64
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxbn.classifier.spreads import Refits, SharedWeights, Spread
from jaxbn.intervals.weighted_rows import UNSHARED
from jaxbn.learning.counts import check_draws
from jaxbn.loglinear.basis import ORDER
from jaxbn.loglinear.entries import decomposable
from jaxbn.loglinear.functions import Functions
from jaxbn.loglinear.laplace import Laplace
from jaxbn.loglinear.regression import free_classes
from jaxbn.loglinear.remainder import Remainder
from jaxbn.model.structure import Structure
from jaxbn.numerics.packing import Packed


def to_json(spread: Spread | None) -> dict[str, Any]:
    if spread is None:
        return {"method": None}
    if isinstance(spread, SharedWeights):
        return {"method": spread.method, "deviations": _text(spread.deviations, "i1")}
    steps, scale = spread.deviations
    fields: dict[str, Any] = {"method": spread.method, "deviations": _text(steps, "i1"), "scales": _text(scale, "<f4")}
    if isinstance(spread, Laplace):
        functions = zip(spread.functions.variable.tolist(), spread.functions.values, strict=True)
        fields["functions"] = [[variable, values[1:].tolist()] for variable, values in functions][1:]
        fields["columns"] = [column[column > 0].tolist() for column in spread.columns]
    return fields


def from_json(fields: Mapping[str, Any], structure: Structure, target: str, counts: np.ndarray) -> Spread:
    """Raises ValueError or LookupError if the fields do not fit the structure."""
    steps = _array(fields["deviations"], "i1")
    if fields["method"] == SharedWeights.method:
        check_draws(structure, fields["draws"])
        return SharedWeights(steps.reshape(fields["draws"], int((counts > UNSHARED).sum())))
    scale = _array(fields["scales"], "<f4")
    if fields["method"] == Refits.method:
        return Refits(Packed(steps.reshape(structure.cells, -1), scale.reshape(structure.cells)))
    variables = [-1]
    values = [np.ones(1, np.float32)]
    for variable, own in fields["functions"]:
        variables.append(int(variable))
        values.append(
            np.append(0, np.reshape(own, structure.shape(structure.variables[variable])[-1])).astype(np.float32)
        )
    columns = np.array([[0] * (ORDER - len(column)) + column for column in fields["columns"]], int)
    known = ((columns >= 0) & (columns < len(values))).all()
    if fields["method"] != Laplace.method or not known or not decomposable(structure, target):
        raise ValueError("its intervals do not fit its graph")
    shape = len(columns), free_classes(len(structure.states[target]))
    return Laplace(
        Functions(values, np.array(variables)), columns, Packed(steps.reshape(*shape, -1), scale.reshape(shape))
    )


def remainder_to_json(remainder: Remainder | None) -> dict[str, Any] | None:
    return (
        None if remainder is None else dict(jax.tree.map(lambda part: np.asarray(part).tolist(), remainder._asdict()))
    )


def remainder_from_json(
    fields: Mapping[str, Any] | None, structure: Structure, target: str, variables: int
) -> Remainder | None:
    """For the first so many `variables`, which leaves out a hidden one. Raises as `from_json` does."""
    if fields is None:
        return None

    def numbers(values: Any, *shape: int) -> np.ndarray:
        found = np.array(values, np.float32).reshape(shape)
        if not (found >= 0).all():
            raise ValueError("its remainder has a negative variance")
        return found

    sizes = [len(states) for states in structure.states.values()][:variables]
    return Remainder(
        tuple(numbers(own, size) for own, size in zip(fields["by_state"], sizes, strict=True)),
        numbers(fields["relevance"], variables),
        float(numbers(fields["one_known"])),
        float(numbers(fields["half_known"])),
        numbers(fields["surprises"], len(structure.states[target])),
    )


def _text(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _array(text: str, dtype: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), dtype)
