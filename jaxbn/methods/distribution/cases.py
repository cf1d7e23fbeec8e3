"""Reading the cases that a question is about, and finding the tables that bear on each."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxbn.core.inference.plan import pruned_plan
from jaxbn.core.inference.scoring import predict_proba, work_to_score
from jaxbn.core.model.encoding import checked, encode_on_host
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import match
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.distinct import distinct_rows
from jaxbn.core.numerics.small_jobs import job_of
from jaxbn.errors import JaxbnError, not_found


def read_cases(network: Network, target: str, case: Any) -> tuple[Int[np.ndarray, "cases variables"], bool]:
    """Encodes one mapping, a list of them, a frame or encoded rows on the host, with the target left out.

    The second result says whether it was one mapping.
    """
    structure = network.structure
    single = isinstance(case, Mapping | pd.Series) and not any(pd.api.types.is_list_like(v) for _, v in case.items())
    if isinstance(case, np.ndarray | jax.Array):
        message = "The work is planned for the cases, so they must not be traced; close over them."
        data = tracing.require_concrete(checked(structure, case), message).astype(np.int32)
    else:
        cases = [dict(case)] if single else case
        names = {name for mapping in cases for name in mapping} if isinstance(cases, list) else ()
        for name, position in zip(names, match(names, structure.variables), strict=True):
            if position < 0:
                raise not_found("variable", name, structure.variables)
        data = encode_on_host(structure, cases, "error")
    if not len(data):
        raise JaxbnError("There are no cases; give at least one.")
    data[:, structure.index(target)] = -1
    probs = tracing.concrete(network.probs)
    if probs is not None and not probs.all():  # Only a network with zeros can rule a case out.
        with jax.ensure_compile_time_eval(), job_of(work_to_score(structure, target, data)):
            impossible = np.flatnonzero(np.isnan(predict_proba(network, target, data)[:, 0]))
        if len(impossible):
            subject = "The case" if single else f"Case {impossible[0] + 1} (counting from 1)"
            raise JaxbnError(f"{subject} is impossible: the network gives it probability zero.")
    return data, single


def read_case(network: Network, target: str, case: Any) -> Int[np.ndarray, "variables"]:
    """Encodes exactly one case, given in any form that `read_cases` takes."""
    data, _ = read_cases(network, target, case)
    if len(data) != 1:
        raise JaxbnError(f"This takes one case, not {len(data):,}; only simulation takes many at once.")
    return data[0]


def relevant_tables(structure: Structure, target: str, row: Int[np.ndarray, "variables"]) -> tuple[str, ...]:
    """Names the tables that do not cancel from P(target | row). For a complete case, they are those of eq. 14."""
    missing = frozenset(name for name, state in zip(structure.variables, row, strict=True) if state < 0)
    # Any other variable is missing and has nothing observed below it, so its table sums to 1.
    ancestors = structure.ancestors({target} | set(structure.variables) - missing)
    used = {target, *structure.children[target], *pruned_plan(structure, target, missing, missing).tables}
    return tuple(name for name in structure.variables if name in used and name in ancestors)


def relevance_masks(structure: Structure, target: str, data: np.ndarray) -> Bool[np.ndarray, "cases variables"]:
    """Marks the `relevant_tables` of each case. Each pattern of missing values is planned once."""
    first, pattern_of_case = distinct_rows(data < 0)
    patterns = data[first] < 0
    by_pattern = (set(relevant_tables(structure, target, -missing.astype(int))) for missing in patterns)
    masks = np.array([[name in tables for name in structure.variables] for tables in by_pattern])
    return masks[pattern_of_case]
