"""Options of the commands that take a network, and their conversion to the library's arguments."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import jaxbn
from jaxbn.errors import JaxbnError, notify, probability_of

if TYPE_CHECKING:
    from jax import Array

NetworkFile = Annotated[
    Path, Argument(help="A BIF, XMLBIF, NET or XDSL file, a model file, or fig1 for an example.", show_default=False)
]
Variable = Annotated[str, Option("--target", "-t", help="The class variable.", show_default=False)]
State = Annotated[str | None, Option(help="The class whose probability is meant; by default the first.")]
Case = Annotated[list[str] | None, Option(help="Observed values, as 'Income=a,Housing=e'. It can be repeated.")]
Level = Annotated[float, Option(help="The interval's level.")]
Plot = Annotated[Path | None, Option(help="Draw a plot to this .png, .svg or .pdf file.")]


def whole(text: str) -> int:
    """A whole number, which may be written like 1e6."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def names_network(path: Path) -> bool:
    from jaxbn.io.networks import is_network

    return is_network(path) or str(path) == "fig1"


def model_in(path: Path) -> "jaxbn.BNClassifier | None":
    return jaxbn.BNClassifier.load(path) if ".json" in path.suffixes else None


def load(path: Path, recounted: bool = False) -> "jaxbn.Network":
    """`recounted` says that the question is about tables counted from samples of this network."""
    if model := model_in(path):
        if recounted and model._model.hidden:
            notify(
                "This is about counting the network's tables, as if its hidden variable were observed, which is far "
                "less precise than the model; use its own intervals, or fit with --objective likelihood."
            )
        return model.network_
    return jaxbn.example_network("fig1") if str(path) == "fig1" and not path.exists() else jaxbn.read_network(path)


def key(seed: int) -> "Array":
    import jax

    return jax.random.key(seed)


def question(
    network: "jaxbn.Network", target: str, state: str | None, parts: list[str] | None
) -> tuple[str, dict[str, str]]:
    """The state and the case. Commas and equals signs may be part of a state, as in 'size=>=7.5'."""
    from jaxbn.distribution.cases import state_index

    structure = network.structure
    case = {}
    chosen = 0 if state is None else state_index(structure, target, state)
    structure.index(target)
    names = "|".join(map(re.escape, sorted(structure.variables, key=len, reverse=True)))
    for pair in (pair for part in parts or [] for pair in re.split(rf",(?=\s*(?:{names}|\w+)\s*=)", part, flags=re.I)):
        found = re.fullmatch(rf"\s*({names}|[^=]+?)\s*=\s*(\S.*?)\s*", pair, re.I)
        if not found or found[1] in case:
            raise JaxbnError(f"Cannot read {pair!r}; give each variable once, like --case 'Income=a,Housing=e'.")
        if found[1] == target:
            raise JaxbnError(f"The case cannot hold the target {target!r}; choose its class with --state.")
        case[found[1]] = found[2]
    return structure.states[target][chosen], case


def binned(path: Path, case: dict[str, str]) -> dict[str, str]:
    """The case, with each number for a model file's binned column replaced by its bin."""
    import pandas as pd

    from jaxbn.model.values import to_number

    if not any(to_number(value) is not None for value in case.values()) or ".json" not in path.suffixes:
        return case
    found = dict(case)
    for column in jaxbn.BNClassifier.load(path)._model.columns:
        number = to_number(case.get(column.name))
        if column.cuts is not None and number is not None and not math.isnan(number):
            found[column.name] = column.states[column.encode(pd.Series([number]), "missing")[0]]
    return found


def describe(target: str, state: str, case: dict[str, str]) -> str:
    return probability_of(f"{target}={state}", (f"{name}={value}" for name, value in case.items()))
