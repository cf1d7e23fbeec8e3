"""Reads the option --set of `query`, and refuses the questions in which it would mislead."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import jaxbn
from jaxbn.cli.network_options import binned, parse_case
from jaxbn.errors import JaxbnError, listing, notify

if TYPE_CHECKING:
    import numpy as np


def load_settings(
    structure: "jaxbn.Structure", model: "jaxbn.BNClassifier | None", texts: list[str], soft: Collection[str]
) -> dict[str, Any]:
    """Reads each "Income=a,Housing=e" of --set, and gives the network's own names and states."""
    from jaxbn.core.model.intervention import setting_codes

    values = parse_case(structure, target=None, texts=texts, option="--set")
    codes = setting_codes(structure, binned(model, values) if model else values)
    if both := [name for name in codes if name in soft]:
        raise JaxbnError(f"--set fixes {listing(both)}, so soft evidence can say nothing of it; leave one of them out.")
    if model and codes:
        _check_causal(model, codes)
    return {name: structure.states[name][code] for name, code in codes.items()}


def _check_causal(model: "jaxbn.BNClassifier", names: Collection[str]) -> None:
    """Refuses a model unless its tables are counted on a graph that its user gave."""
    remedy = "fit with --objective likelihood and a causal graph of your own, from --edge or --network"
    if model.fitted_.model.is_tuned:
        raise JaxbnError(
            f"--set needs tables that say how each variable follows its causes, and this model's are tuned to predict "
            f"{model.target_!r}; {remedy}."
        )
    if isinstance(model.structure, str):
        raise JaxbnError(
            f"--set needs edges that point from causes to effects, and this model's graph, {model.structure!r}, was "
            f"chosen to predict {model.target_!r}; {remedy}."
        )
    if model.fitted_.model.structure.ancestors([model.target_]).isdisjoint(names):
        notify(f"No path of this graph leads from {listing(names)} to {model.target_!r}, so --set is no cause of it.")


def check_case(evidence: dict[str, Any], settings: dict[str, Any]) -> None:
    """Refuses evidence that a set variable has another state."""
    for name, state in settings.items():
        if evidence.get(name, state) != state:
            raise JaxbnError(
                f"--case has {name}={evidence[name]} and --set has {name}={state}; evidence describes a case after the "
                f"setting, so leave {name!r} out of --case."
            )


def checked_batches(
    batches: Iterator["np.ndarray"], structure: "jaxbn.Structure", settings: dict[str, Any]
) -> Iterator["np.ndarray"]:
    """Passes on batches of encoded rows, and refuses the first row in which a set variable has another state."""
    rows_before = 0
    for rows in batches:
        for name, state in settings.items():
            states = structure.states[name]
            codes = rows[:, structure.index(name)]
            conflicts = (codes >= 0) & (codes != states.index(state))
            if conflicts.any():
                first = int(conflicts.argmax())
                raise JaxbnError(
                    f"Row {rows_before + first + 1} of --data (counting from 1) has {name}={states[codes[first]]} and "
                    f"--set has {name}={state}; remove that column, and those of its effects, from the table."
                )
        rows_before += len(rows)
        yield rows
