"""From a training table and the user's settings to columns, encoded rows and a graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxbn.classifier.inputs import Labels, class_array
from jaxbn.classifier.settings import Recipe
from jaxbn.errors import JaxbnError, TableError, listing, not_found, notify, plural
from jaxbn.learning import binning, graphs
from jaxbn.learning import columns as learn
from jaxbn.learning.columns import Column
from jaxbn.model.structure import MAX_STATES, Structure
from jaxbn.model.values import distinct, find_columns, fold, match, recode, storable


class Design(NamedTuple):
    structure: Structure
    target: str
    classes: np.ndarray
    columns: tuple[Column, ...]
    data: np.ndarray


def design(frame: pd.DataFrame, labels: Labels, recipe: Recipe, bins: Any, cuts: Any, categorical: Any) -> Design:
    """Decide every variable's states and the graph. Arguments are as for `BNClassifier`."""
    graph, by_size = recipe.graph, binning.default_bins if recipe.objective is None else binning.fine_bins
    automatic = isinstance(bins, str) and bins == "auto"
    if not automatic and not (isinstance(bins, Integral) and 2 <= int(bins) <= MAX_STATES):
        raise JaxbnError(f"The number of bins must be 'auto' or a whole number from 2 to 1,000, not {bins!r}.")
    if not isinstance(cuts, Mapping | None):
        raise JaxbnError("Give cuts as a mapping from column to cut points, such as {'age': [25, 40]}.")
    cuts = dict(zip(column_names(frame, cuts or {}), (cuts or {}).values(), strict=True))
    categorical = set(column_names(frame, () if categorical is None else categorical))
    if both := categorical & cuts.keys():
        raise JaxbnError(f"Column {listing(both)} is called categorical and has cut points; choose one.")
    if labels.name in frame.columns:
        raise JaxbnError(f"The target {labels.name!r} is also a column of X; drop it from X.")

    if isinstance(graph, Structure):
        return _for_structure(frame, labels, graph, cuts)
    edges = _edges(graph)
    named = None if edges is None else list(dict.fromkeys(name for edge in edges for name in edge))
    target = _target_name(frame, labels, named)
    if named is not None and (unused := [name for name in frame.columns if name not in named]):
        notify(f"Left out {listing(unused)}: not in the graph.")
        frame = frame.drop(columns=unused)
    search = named is None and frame.shape[1] > 1
    columns = _learn_columns(frame, labels, by_size if automatic else int(bins), cuts, categorical, search)
    columns.sort(key=lambda column: fold(column.name))  # so that the order of columns changes no result
    states = {column.name: column.states for column in columns}
    states[target] = tuple(map(storable, labels.classes))
    data = np.stack([*(column.encode(frame[column.name], "missing") for column in columns), labels.codes], 1)
    data = data[labels.codes >= 0].astype(np.int32)
    structure = _learn_graph(states, target, data, recipe) if edges is None else graphs.from_edges(states, edges)
    return Design(structure, target, labels.classes, tuple(columns), data)


def _learn_graph(states: graphs.States, target: str, data: np.ndarray, recipe: Recipe) -> Structure:
    if recipe.graph == "naive":
        return graphs.naive_bayes(states, target)
    with jax.enable_x64(True):  # or the caller's precision would settle near ties
        if recipe.graph == "tan":
            return graphs.tan(states, target, data)
        if recipe.objective is None:
            return graphs.kdb(states, target, data, recipe.parents)
        return graphs.telling_tree(states, target, data)  # which tuning grows


def column_names(frame: pd.DataFrame, chosen: Iterable[Any]) -> list[str]:
    """Column names, from names or positions."""
    names = []
    for item in [chosen] if isinstance(chosen, str) else chosen:
        position = match([item], frame.columns)[0]
        position = int(item) if position < 0 and isinstance(item, Integral) else position
        if isinstance(item, bool) or not 0 <= position < frame.shape[1]:
            raise not_found("column", item, frame.columns)
        names.append(frame.columns[position])
    return names


def _edges(graph: Any) -> list[tuple[str, str]] | None:
    if isinstance(graph, str):
        if graph not in ("naive", "tan", "kdb"):
            raise not_found("structure", graph, ["auto", "naive", "tan", "kdb"])
        return None
    edges = list(graph) if isinstance(graph, Iterable) else []
    if not edges or any(np.shape(edge) != (2,) for edge in edges):
        raise JaxbnError("The structure must be 'naive', 'tan', 'kdb', a Structure or a list of (parent, child) pairs.")
    return [(str(parent), str(child)) for parent, child in edges]


def _target_name(frame: pd.DataFrame, labels: Labels, variables: Sequence[str] | None) -> str:
    """y's name; without one, the graph's only variable that is not a column."""
    if variables is None:
        name = labels.name or "class"
        while name in frame.columns:
            name += "_"
        return name
    strays = [name for name in variables if name not in frame.columns and name != labels.name]
    if labels.name is None and len(strays) == 1:
        return strays[0]
    if labels.name is None:
        raise JaxbnError("Cannot tell which variable of the graph is the target; pass y as a named Series.")
    if labels.name not in variables:
        raise JaxbnError(f"The target {labels.name!r} is not in the graph, which has {listing(variables)}.")
    if strays:
        raise not_found("variable", strays[0], [*frame.columns, labels.name])
    return labels.name


def _learn_columns(
    frame: pd.DataFrame,
    labels: Labels,
    bins: int | Callable[[int], int],
    cuts: Mapping[str, Any],
    categorical: set[str],
    find_identifiers: bool,
) -> list[Column]:
    columns, identifiers, empty = [], [], []
    for name, values in frame.items():
        if (labels.codes < 0).any():  # blanked and not dropped, so that messages keep the user's row numbers
            frame[name] = values = values.where(labels.codes >= 0)
        column: Column | None
        if name in cuts:
            column = learn.with_cuts(name, values, cuts[name])
        elif name in categorical:
            column = learn.categories(name, values)
        else:
            column = learn.infer(name, values, bins, find_identifiers)
        if column is None:
            identifiers.append(name)
        elif not column.states:
            empty.append(name)
        else:
            columns.append(column)
    if identifiers:
        notify(
            f"Left out as identifiers, dates or free text: {listing(identifiers)}. "
            "To keep one, call it categorical, or give its numbers cut points."
        )
    if empty:
        notify(f"Left out as empty: {listing(empty)}.")
    if not columns:
        raise TableError("No column is left to learn from; a table needs at least one feature beside the target.")
    return columns


def _for_structure(frame: pd.DataFrame, labels: Labels, structure: Structure, cuts: Mapping[str, Any]) -> Design:
    """The user's graph and states. A value that is not one of them is an error here, not a missing value."""
    found = pd.DataFrame({name: values.array for name, values in find_columns(frame, structure.variables).items()})
    target = _target_name(found, labels, structure.variables)
    if unused := [name for name, at in zip(frame, match(frame, found.columns), strict=True) if at < 0]:
        notify(f"Left out {listing(unused)}: not in the graph.")
    data = np.empty((len(frame), len(structure.variables)), np.int32)
    columns = []
    for name, values in found.items():
        states = structure.states[name]
        if name in cuts:
            columns.append(learn.with_cuts(name, values, cuts[name], states))
        else:
            columns.append(Column(name, states))
        data[:, structure.index(name)] = columns[-1].encode(values, "error")
        if not distinct(values)[1]:
            notify(f"Column {name!r} is empty, so its table and its children's hold only the prior.")

    states = structure.states[target]
    position = match(labels.classes.tolist(), states)
    if -1 in position or len(set(position)) < len(position):
        raise TableError(
            f"The classes {listing(labels.classes.tolist())} do not match the "
            f"{plural(len(states), 'state')} of {target!r}, {listing(states)}."
        )
    data[:, structure.index(target)] = recode(labels.codes, position)
    classes = labels.classes
    if len(classes) < len(states):  # a declared class that no row has
        classes = class_array(sorted(states))
    return Design(structure, target, classes, tuple(columns), data[labels.codes >= 0])
