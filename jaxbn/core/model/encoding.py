"""This module converts between users' frames and encoded data.

Encoded data is an integer array with a column for each variable. It holds the position of each value among the
variable's states, or -1 for a missing value.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from jaxbn.core.model.frames import as_frame, notice_misspelt
from jaxbn.core.model.precision import is_single, snapped
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import distinct, find_columns, match, recode
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.hardware import code_range
from jaxbn.errors import JaxbnError, TableError, listing, not_found, notify, plural

Unknown = Literal["missing", "error"]
"""What to do with a value that is not one of a variable's states."""


def state_index(structure: Structure, name: str, state: Any) -> int:
    """Returns the code of a variable's state, or raises if the variable or the state is unknown."""
    structure.index(name)
    position = match([state], structure.states[name])[0]
    if position < 0:
        raise not_found(f"state of {name}", state, structure.states[name])
    return position


def encode(structure: Structure, frame: Any, *, unknown: Unknown = "missing") -> Int[Array, "rows variables"]:
    """Encodes a table as the integers that the library's functions take as `data`.

    None, NaN, `pd.NA`, empty text and "?" are missing. Values and column names are matched exactly if possible, and
    otherwise without regard to case, spacing or type, so that "1" finds the state 1.

    Args:
        structure: The variables and their states.
        frame: A pandas or Polars frame, an Arrow table, a mapping of columns, or a list of cases that are each a
            mapping. Columns that are not variables are ignored, with a notice if one looks like a misspelt variable.
        unknown: What to do with a value that is not one of its variable's states. "missing" treats it as missing and
            gives a notice, and "error" raises.

    Returns:
        An integer array `[rows, variables]`, with columns in the order of `structure.variables`. It holds each value's
        position among the states, or -1 for a missing value or an absent column.

    Raises:
        JaxbnError: If no column is a variable, or a value is unknown and `unknown="error"`.

    Examples:
        >>> import jaxbn
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> jaxbn.encode(structure, {"wet": ["yes", None]}).tolist()
        [[-1, 1], [-1, -1]]
    """
    frame = as_frame(frame)
    data = encode_on_host(structure, frame, unknown)
    notice_misspelt(frame, structure.variables)
    return jnp.asarray(data)


def encode_on_host(structure: Structure, frame: Any, unknown: Unknown) -> Int[np.ndarray, "rows variables"]:
    """Does the work of `encode`, and returns a NumPy array."""
    frame = as_frame(frame)
    columns = find_columns(frame, structure.variables)
    if not columns and len(frame.columns):
        raise TableError(
            f"None of the columns {listing(frame.columns)} is a variable; "
            f"name them from {listing(structure.variables)}."
        )
    data = np.full((len(frame), len(structure.variables)), -1, np.int32)
    for name, column in columns.items():
        data[:, structure.index(name)] = encode_states(name, column, structure.states[name], unknown)
    return data


def encode_cases(structure: Structure, cases: Mapping[str, Any]) -> Int[np.ndarray, "rows variables"]:
    """Encodes evidence that a user wrote out. An unknown name or state is refused, since it would be lost unseen."""
    if not cases:
        return np.full((1, len(structure.variables)), -1, np.int32)
    frame = as_frame(cases)
    known = [column.name for column in find_columns(frame, structure.variables).values()]
    if unknown := [name for name in frame.columns if name not in known]:
        raise not_found("variable", unknown[0], structure.variables)
    return encode_on_host(structure, frame, "error")


def check_unknown(unknown: Unknown) -> None:
    if unknown not in get_args(Unknown):
        raise not_found("setting of `unknown`", unknown, get_args(Unknown))


def encode_states(
    name: str, column: pd.Series, states: Sequence[Any], unknown: Unknown, pooled: bool = False
) -> Int[np.ndarray, "rows"]:
    """Encodes one column as positions in `states`, with -1 for a missing value.

    An unknown value is missing too, unless the last state is for all `pooled` ones.
    """
    check_unknown(unknown)
    codes, values = distinct(column)
    if is_single(column.dtype):
        values = snapped(np.array(values, float), [state for state in states if type(state) is float]).tolist()
    positions = np.array(match(values, states), int)
    if (positions < 0).any():
        row_counts = np.bincount(codes[codes >= 0], minlength=len(values))
        unmatched = np.flatnonzero(positions < 0)
        # The message names the first five unknown values, and counts the rest.
        found = ", ".join(f"{values[i]!r} ({plural(row_counts[i], 'row')})" for i in unmatched[:5])
        rest = unmatched[5:]
        if len(rest):
            found += f" and {plural(len(rest), 'other value')} ({plural(row_counts[rest].sum(), 'row')})"
        if unknown == "error":
            raise TableError(f"Column {name!r} has the unknown {found}; its states are {listing(states)}.")
        if pooled:
            message = f"Column {name!r} has the rare or unknown {found}, scored as {states[-1]!r}."
            notify(message, kind="pooled_value", column=name)
            positions[unmatched] = len(states) - 1
        else:
            notify(f"Column {name!r} has the unknown {found}, treated as missing.", kind="unknown_value", column=name)
    return recode(codes, positions)


def decode(structure: Structure, data: Int[ArrayLike, "rows variables"]) -> pd.DataFrame:
    """Turns encoded data back into a frame. It is the inverse of `encode`.

    Args:
        structure: The variables and their states.
        data: Integers `[rows, variables]`, as `encode` and `sample` return them.

    Returns:
        A pandas frame with a categorical column for each variable. The code -1 becomes a missing value.

    Raises:
        JaxbnError: If the data has the wrong shape or type, or a code that is out of range.

    Examples:
        >>> import jaxbn
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> jaxbn.decode(structure, [[0, 1], [1, -1]]).to_dict("list")
        {'rain': ['no', 'yes'], 'wet': ['yes', nan]}
    """
    codes = np.asarray(checked(structure, data))
    columns = {}
    for position, (name, states) in enumerate(structure.states.items()):
        columns[name] = pd.Categorical.from_codes(codes[:, position], list(states))
    return pd.DataFrame(columns)


def is_known_complete(data: Int[ArrayLike, "rows variables"]) -> bool:
    """Whether the encoded rows are concrete, and have no gap."""
    host = tracing.concrete(data)
    return host is not None and bool(host.min(initial=0) >= 0)


def as_codes(structure: Structure, data: Int[ArrayLike, "rows variables"]) -> Int[Array | np.ndarray, "rows variables"]:
    """Checks the shape and type of encoded data, and returns it as an array."""
    if hasattr(data, "columns"):
        raise JaxbnError("Expected encoded data, not a frame; call encode(structure, frame) first.")
    array = data if isinstance(data, Array) else np.asarray(data)
    if array.ndim != 2 or array.shape[1] != len(structure.variables) or array.dtype.kind not in "iu":
        raise JaxbnError(
            f"Expected integers of shape [rows, {len(structure.variables)}] as encode returns, "
            f"not {array.dtype} of shape {array.shape}."
        )
    return array


def checked(structure: Structure, data: Int[ArrayLike, "rows variables"]) -> Int[Array | np.ndarray, "rows variables"]:
    """Checks the shape, type and range of encoded data, and returns it as an array.

    The range matters because JAX would silently clamp a bad index. It cannot be checked while the data is traced.
    """
    array = as_codes(structure, data)
    extremes = code_range(array)
    state_counts = np.array([len(states) for states in structure.states.values()])
    if extremes is not None and (extremes[0] < -1 or (extremes[1] >= state_counts).any()):
        host = np.asarray(array)
        row, column = np.argwhere((host < -1) | (host >= state_counts))[0]
        raise JaxbnError(
            f"Row {row} has the code {host[row, column]} for {structure.variables[column]!r}, whose "
            f"codes run from 0 to {state_counts[column] - 1}, with -1 for a missing value."
        )
    return array
