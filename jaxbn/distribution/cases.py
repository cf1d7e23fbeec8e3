"""The cases that a question is about, and the tables that bear on each."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxbn.errors import JaxbnError, not_found
from jaxbn.inference.plan import pruned_plan
from jaxbn.inference.scoring import predict_proba
from jaxbn.model.encoding import checked, encode_on_host
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.model.values import match
from jaxbn.numerics import safe


def state_index(structure: Structure, name: str, state: Any) -> int:
    structure.index(name)
    if (position := match([state], structure.states[name])[0]) < 0:
        raise not_found(f"state of {name}", state, structure.states[name])
    return position


def read_cases(network: Network, target: str, case: Any) -> tuple[np.ndarray, bool]:
    """One mapping, a list of them, a frame or `data`, as `data` on the host; and whether it was one mapping."""
    structure = network.structure
    one = isinstance(case, Mapping | pd.Series) and not any(pd.api.types.is_list_like(v) for _, v in case.items())
    if isinstance(case, np.ndarray | jax.Array):
        host = safe.concrete(checked(structure, case))
        if host is None:
            raise JaxbnError("The work is planned for the cases, so they must not be traced; close over them.")
        data = host.astype(np.int32)
    else:
        case = [dict(case)] if one else case
        names = {name for each in case for name in each} if isinstance(case, list) else ()
        for name, position in zip(names, match(names, structure.variables), strict=True):
            if position < 0:
                raise not_found("variable", name, structure.variables)
        data = encode_on_host(structure, case, "error")
    if not len(data):
        raise JaxbnError("There are no cases; give at least one.")
    data[:, structure.index(target)] = -1
    probs = safe.concrete(network.probs)
    if probs is not None and not probs.all():
        with jax.ensure_compile_time_eval():
            impossible = np.flatnonzero(np.isnan(predict_proba(network, target, data)[:, 0]))
        if len(impossible):
            which = "The case" if one else f"Case {impossible[0] + 1} (counting from 1)"
            raise JaxbnError(f"{which} is impossible: the network gives it probability zero.")
    return data, one


def read_case(network: Network, target: str, case: Any) -> np.ndarray:
    """One row of `data`."""
    data, _ = read_cases(network, target, case)
    if len(data) != 1:
        raise JaxbnError(f"This takes one case, not {len(data):,}; only simulation takes many at once.")
    return data[0]


def bearing(structure: Structure, target: str, row: np.ndarray) -> tuple[str, ...]:
    """The tables that do not cancel from P(target | row): for a complete case, those of eq. 14."""
    missing = frozenset(name for name, state in zip(structure.variables, row, strict=True) if state < 0)
    relevant = structure.ancestors({target} | set(structure.variables) - missing)
    found = {target, *structure.children[target], *pruned_plan(structure, target, missing, missing).tables}
    return tuple(name for name in structure.variables if name in found and name in relevant)


def bearing_masks(structure: Structure, target: str, data: np.ndarray) -> np.ndarray:
    """`bearing` for each case, as `[cases, variables]`. Each pattern of gaps is planned once."""
    patterns, which = np.unique(data < 0, axis=0, return_inverse=True)
    tables = (set(bearing(structure, target, -gaps.astype(int))) for gaps in patterns)
    return np.array([[name in found for name in structure.variables] for found in tables])[which.ravel()]
