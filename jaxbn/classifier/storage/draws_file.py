"""The parts of a model file that intervals need. Reading raises ValueError or LookupError if a part is damaged.

In `intervals`, the draws are `deviations`, each a signed byte. `scales` has a float32 for each quantity, which
multiplies all of that quantity's draws. Both are in base64. What the quantities are depends on the `method`:

- "laplace": `deviations[columns, classes, draws]` are those of the regression's weights, with one weight to a column
  for two classes. Each of `functions` has a variable's position and a value for each of its states. Each of `columns`
  lists the functions that it multiplies, numbered from 1. `bounded` is present if the draws obey monotone constraints,
  and `unshrunk` has the draws for effects.
- "refits": `deviations[cells, draws]` are those of the log tables.
- "weighted_rows": `deviations[draws, cells]` covers only the cells with a count n above 3, and has no scales. The byte
  b stands for the shared weight m + b sqrt(m) / 16, where m = n - 3. `families` is 1 if it is absent.
- "weighted_rows" after EM: `deviations[cells, refits]` is log(a refit's count / (the expected count + 1/2)).

In `remainder`, `by_state` is the variance that each state adds, and `surprises` is each class's excess rate. A row with
gaps also gets the variance (1 - k)(one_known + 4 k half_known), where k > 0 is the sum of `relevance` over the
variables that it has. `overconfidence` is the share by which such a row's log-odds are too large.
`slack` is the factor to within which the calibration is trusted, and is 1 if it is absent.
"""

import base64
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxbn.core.learning.counts import check_draws
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.packing import Packed
from jaxbn.methods.intervals.priors import FAMILIES
from jaxbn.methods.intervals.stored_draws import CellCounts, EMRefits, Refits, SharedWeights
from jaxbn.methods.intervals.weighted_rows import UNSHARED
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.functions import Functions
from jaxbn.methods.loglinear.laplace import Laplace, Remainder
from jaxbn.methods.loglinear.shapes import free_classes

Fields = Mapping[str, Any]

WRONG_METHOD = "its intervals are not those of its tables"
"""The fault in a file whose draws are for another kind of model."""


def to_json(draws: SharedWeights | EMRefits | Laplace | Refits) -> dict[str, Any]:
    if isinstance(draws, SharedWeights):
        return {"deviations": _to_text(draws.deviations, "i1")}
    fields = packed_to_json(draws.deviations)
    if isinstance(draws, Laplace):
        # Neither the constant function nor a function's value at a gap is written.
        functions = zip(draws.functions.variable.tolist(), draws.functions.values, strict=True)
        fields["functions"] = [[variable, values[1:].tolist()] for variable, values in functions][1:]
        fields["columns"] = [column[column > 0].tolist() for column in draws.columns]
        if draws.bounded:
            fields["bounded"] = True
    return fields


def packed_to_json(packed: Packed) -> dict[str, Any]:
    return {"deviations": _to_text(packed.steps, "i1"), "scales": _to_text(packed.scale, "<f4")}


def families_from_json(fields: Fields) -> int:
    families = fields.get("families", 1)
    if type(families) is not int or not 1 <= families <= FAMILIES:
        raise ValueError("its intervals have an unknown number of families")
    return families


def shared_weights_from_json(fields: Fields, structure: Structure, counts: CellCounts) -> SharedWeights:
    shape = fields["draws"], int((counts > UNSHARED).sum())
    if not fields["draws"]:
        return SharedWeights(np.zeros(shape, np.int8))
    if fields["method"] != "weighted_rows":
        raise ValueError(WRONG_METHOD)
    check_draws(structure, fields["draws"])
    return SharedWeights(_from_text(fields["deviations"], "i1").reshape(shape))


def em_refits_from_json(fields: Fields, structure: Structure, expected: Any) -> EMRefits:
    counts = np.array(expected, float).reshape(structure.cells)
    if not (np.isfinite(counts) & (counts >= 0)).all():
        raise ValueError("its expected counts are not counts")
    if not fields["draws"]:
        return EMRefits.of(np.zeros((0, structure.cells)), counts)
    check_draws(structure, fields["draws"])
    deviations = _packed(fields, structure.cells)
    n_refits = deviations.steps.shape[1]
    if fields["method"] != "weighted_rows" or not min(2, fields["draws"]) <= n_refits <= fields["draws"]:
        raise ValueError(WRONG_METHOD)
    return EMRefits(counts, deviations)


def _packed(fields: Fields, *shape: int) -> Packed:
    steps = _from_text(fields["deviations"], "i1").reshape(*shape, -1)
    return Packed(steps, _from_text(fields["scales"], "<f4").reshape(shape))


def errors_from_json(fields: Fields, structure: Structure, target: str) -> Laplace | Refits:
    if fields["method"] == "refits":
        return Refits(_packed(fields, structure.cells))
    if fields["method"] != "laplace":
        raise ValueError(WRONG_METHOD)
    variables = [-1]
    values = [np.ones(1, np.float32)]
    for variable, by_state in fields["functions"]:
        states = structure.states[structure.variables[variable]]
        variables.append(int(variable))
        values.append(np.pad(np.reshape(by_state, len(states)), (1, 0)).astype(np.float32))
    # Each column is padded with function 0, which is the constant 1.
    width = settings.current.most_factors
    columns = np.array([[0] * (width - len(column)) + column for column in fields["columns"]], int)
    if ((columns < 0) | (columns >= len(values))).any() or not decomposable(structure, target):
        raise ValueError("its intervals do not fit its graph")
    classes = free_classes(len(structure.states[target]))
    bounded = fields.get("bounded", False)
    if not isinstance(bounded, bool):
        raise ValueError("its intervals' `bounded` is neither true nor false")
    deviations = _packed(fields, len(columns), classes)._replace(bounded=bounded)
    return Laplace(Functions(values, np.array(variables)), columns, deviations)


def unshrunk_from_json(fields: Fields, errors: Laplace | Refits | None) -> Laplace:
    """These draws are of the same columns as the model's `errors`."""
    if not isinstance(errors, Laplace):
        raise ValueError(WRONG_METHOD)
    deviations = _packed(fields, *errors.deviations.scale.shape)
    if deviations.steps.shape != errors.deviations.steps.shape:
        raise ValueError("its two sets of draws differ in number")
    return replace(errors, deviations=deviations)


def remainder_to_json(remainder: Remainder) -> dict[str, Any]:
    return dict(jax.tree.map(lambda part: np.asarray(part).tolist(), remainder._asdict()))


def remainder_from_json(fields: Fields, visible: Structure, target: str) -> Remainder:
    """`visible` is the structure without any hidden variable."""

    def variances(values: Any, *shape: int) -> np.ndarray:
        array = np.array(values, np.float32).reshape(shape)
        if not (array >= 0).all():
            raise ValueError("its remainder has a negative variance")
        return array

    by_state = zip(fields["by_state"], visible.states.values(), strict=True)
    return Remainder(
        by_state=tuple(variances(values, len(states)) for values, states in by_state),
        relevance=variances(fields["relevance"], len(visible.variables)),
        one_known=float(variances(fields["one_known"])),
        half_known=float(variances(fields["half_known"])),
        overconfidence=float(variances(fields["overconfidence"])),
        surprises=variances(fields["surprises"], len(visible.states[target])),
        slack=float(variances(fields.get("slack", 1))),
    )


def _to_text(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _from_text(text: str, dtype: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), dtype)
