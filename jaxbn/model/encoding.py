"""Between users' frames and `data`: an integer array `[rows, variables]` with -1 for a missing value."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, TableError, listing, not_found, notify, plural
from jaxbn.model.structure import Structure
from jaxbn.model.values import as_frame, distinct, find_columns, match, recode
from jaxbn.numerics.safe import concrete

Unknown = Literal["missing", "error"]


def encode(structure: Structure, frame: Any, *, unknown: Unknown = "missing") -> Array:
    """A frame as `data`, with -1 for a missing value or an absent column.

    None, NaN, `pd.NA`, empty text and "?" are missing. So is a value that is not one of the variable's
    states, with a notice, unless `unknown="error"`.

    >>> structure = Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
    >>> encode(structure, {"wet": ["yes", None]}).tolist()
    [[-1, 1], [-1, -1]]
    """
    return jnp.asarray(encode_on_host(structure, frame, unknown))


def encode_on_host(structure: Structure, frame: Any, unknown: Unknown) -> np.ndarray:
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


def check_unknown(unknown: Unknown) -> None:
    if unknown not in get_args(Unknown):
        raise not_found("setting of `unknown`", unknown, get_args(Unknown))


def encode_states(name: str, column: pd.Series, states: Sequence[Any], unknown: Unknown) -> np.ndarray:
    """One column as positions in `states`."""
    check_unknown(unknown)
    codes, values = distinct(column)
    positions = np.array(match(values, states), int)
    if (positions < 0).any():
        rows = np.bincount(codes[codes >= 0], minlength=len(values))
        strays = np.flatnonzero(positions < 0)
        found = ", ".join(f"{values[i]!r} ({plural(rows[i], 'row')})" for i in strays[:5])
        if len(strays) > 5:
            found += f" and {plural(len(strays) - 5, 'other value')} ({plural(rows[strays[5:]].sum(), 'row')})"
        if unknown == "error":
            raise TableError(f"Column {name!r} has the unknown {found}; its states are {listing(states)}.")
        notify(f"Column {name!r} has the unknown {found}, treated as missing.")
    return recode(codes, positions)


def decode(structure: Structure, data: ArrayLike) -> pd.DataFrame:
    """`data` as a frame of categorical columns: the inverse of `encode`."""
    codes = np.asarray(checked(structure, data))
    return pd.DataFrame(
        {
            name: pd.Categorical.from_codes(codes[:, column], list(structure.states[name]))
            for column, name in enumerate(structure.variables)
        }
    )


def checked(structure: Structure, data: ArrayLike) -> Array | np.ndarray:
    """`data`, once its shape, type and (unless traced) range are right. JAX would clamp a bad index."""
    if hasattr(data, "columns"):
        raise JaxbnError("Expected encoded data, not a frame; call encode(structure, frame) first.")
    host = concrete(data)
    array = jnp.asarray(data) if host is None else host
    if array.ndim != 2 or array.shape[1] != len(structure.variables) or array.dtype.kind not in "iu":
        raise JaxbnError(
            f"Expected integers of shape [rows, {len(structure.variables)}] as encode returns, "
            f"not {array.dtype} of shape {array.shape}."
        )
    if host is not None and len(host):
        sizes = np.array([len(states) for states in structure.states.values()])
        if host.min() < -1 or (host.max() >= sizes.min() and (_column_max(host) >= sizes).any()):
            row, column = np.argwhere((host < -1) | (host >= sizes))[0]
            raise JaxbnError(
                f"Row {row} has the code {host[row, column]} for {structure.variables[column]!r}, whose "
                f"codes run from 0 to {sizes[column] - 1}, with -1 for a missing value."
            )
    return data if isinstance(data, Array) else array


def _column_max(host: np.ndarray) -> np.ndarray:
    # NumPy reduces long rows many times faster than short ones, so fold 64 rows into one first.
    whole = len(host) // 64 * 64
    folded = host[:whole].reshape(-1, 64 * host.shape[1]).max(0, initial=0).reshape(64, -1)
    return np.concatenate([folded, host[whole:]]).max(0)
