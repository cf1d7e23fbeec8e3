"""Declares the options of the commands that take a network, and turns them into the library's arguments."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import jaxbn
from jaxbn.errors import JaxbnError, probability_of

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import PRNGKeyArray

NetworkFile = Annotated[
    Path, Argument(help="A BIF, XMLBIF, NET or XDSL file, a model file, or fig1 for an example.", show_default=False)
]
Variable = Annotated[str, Option("--target", "-t", help="The class variable.", show_default=False)]
State = Annotated[str | None, Option(help="The class whose probability is meant; by default the first.")]
Case = Annotated[
    list[str] | None,
    Option(help="Observed values, as 'Income=a,Housing=e'. All other variables are missing. Repeat it."),
]


def n_option(help_text: str) -> Any:
    """The option -n, a number of rows."""
    return Option("-n", "--n", parser=_whole_number, metavar="N", help=help_text, show_default=False)


def _whole_number(text: str) -> int:
    """Reads a whole number, which may be written like 1e6."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def random_key(seed: int) -> "PRNGKeyArray":
    import jax

    return jax.random.key(seed)


def is_network_file(path: Path) -> bool:
    """Whether the name is that of a network file, or of the built-in example."""
    if path.suffix == ".json":  # This is a model file, which needs none of the networks' readers.
        return False
    from jaxbn.tables.io.networks import is_network

    return is_network(path) or str(path) == "fig1"


def load_network(path: Path) -> tuple["jaxbn.Network", "jaxbn.BNClassifier | None"]:
    """The network that a command's argument names, and the classifier that it belongs to if that is a model file."""
    if ".json" not in path.suffixes:
        is_example = str(path) == "fig1" and not path.exists()
        network = jaxbn.example_network("fig1") if is_example else jaxbn.read_network(path)
        return network, None
    model = jaxbn.BNClassifier.load(path)
    return model.network_, model


class Query(NamedTuple):
    """The probability P(target = state | case) in a network. The library's functions take the fields in this order."""

    network: "jaxbn.Network"
    target: str
    state: str
    case: dict[str, str]

    def __str__(self) -> str:
        return probability_of(f"{self.target}={self.state}", (f"{name}={value}" for name, value in self.case.items()))


def load_query(path: Path, target: str, state: str | None, case: list[str] | None, counted: bool = True) -> Query:
    """Reads the network, --target, --state and --case. With `counted`, a tuned model is refused."""
    from jaxbn.core.model.counted_tables import check_counted
    from jaxbn.core.model.encoding import state_index

    network, model = load_network(path)
    if counted:
        check_counted(network)
    structure = network.structure
    structure.index(target)  # This refuses an unknown target.
    position = 0 if state is None else state_index(structure, target, state)
    values = parse_case(structure, target, case or [])
    return Query(network, target, structure.states[target][position], binned(model, values) if model else values)


def load_case(structure: "jaxbn.Structure", model: "jaxbn.BNClassifier | None", texts: list[str]) -> "np.ndarray":
    """Reads --case as one encoded row, for a command that has no target."""
    from jaxbn.core.model.encoding import encode_cases

    values = parse_case(structure, target=None, texts=texts)
    return encode_cases(structure, binned(model, values) if model else values)


def parse_case(
    structure: "jaxbn.Structure", target: str | None, texts: list[str], option: str = "--case"
) -> dict[str, str]:
    """Reads each "Income=a,Housing=e" of --case or of another `option`, and gives every variable's value.

    Commas and equals signs may be part of a name or a state, as in "size=>=7.5". So a comma ends a value only where a
    name and an equals sign follow it, and the network's own names are tried first, from the longest.
    """
    names = "|".join(map(re.escape, sorted(structure.variables, key=len, reverse=True)))
    separator = re.compile(rf",(?=\s*(?:{names}|\w+)\s*=)", re.IGNORECASE)
    assignment = re.compile(rf"\s*(?P<name>{names}|[^=]+?)\s*=\s*(?P<value>\S.*?)\s*", re.IGNORECASE)
    case = {}
    pairs = [pair for text in texts for pair in separator.split(text)]
    for pair in pairs:
        match = assignment.fullmatch(pair)
        if not match or match["name"] in case:
            raise JaxbnError(f"Cannot read {pair!r}; give each variable once, like {option} 'Income=a,Housing=e'.")
        if match["name"] == target:
            raise JaxbnError(f"The case cannot hold the target {target!r}; choose its class with --state.")
        case[match["name"]] = match["value"]
    return case


def binned(model: "jaxbn.BNClassifier", case: dict[str, str]) -> dict[str, str]:
    """The case, with each number for one of the model's binned columns replaced by its bin."""
    import pandas as pd

    from jaxbn.core.model.values import to_number

    bins = {}
    for column in model.fitted_.model.columns:
        number = to_number(case.get(column.name))
        if column.cuts is not None and number is not None and not math.isnan(number):
            [code] = column.encode(pd.Series([number]), unknown="missing")
            bins[column.name] = column.states[code]
    return case | bins
