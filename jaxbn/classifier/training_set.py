"""From a training table and the user's settings to columns, encoded rows and a graph."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxbn.classifier.order_and_blanks import with_blanks, with_order
from jaxbn.classifier.settings import Recipe
from jaxbn.columns import learning as learn
from jaxbn.columns.classes import Labels, class_array
from jaxbn.columns.column import Column
from jaxbn.columns.inputs import column_names
from jaxbn.columns.weights import notice_repeats
from jaxbn.errors import JaxbnError, TableError, listing, not_found, notify, plural
from jaxbn.learning import graphs
from jaxbn.model.structure import MAX_STATES, Structure
from jaxbn.model.values import distinct, find_columns, fold, match, recode, storable

COPY_ROWS = 10
"""With fewer rows for each class, a column may agree with the target by chance."""


class TrainingSet(NamedTuple):
    structure: Structure
    target: str
    classes: np.ndarray
    columns: tuple[Column, ...]
    data: np.ndarray
    weights: np.ndarray | None
    """How many cases each row counts as, unless all count as one."""
    positions: dict[str, np.ndarray]
    """For a tuned model: see `Column.positions`."""
    monotone: dict[str, int]
    """The direction in which the probability of the target's second state moves with each constrained column."""
    balanced_weights: np.ndarray | None = None
    """The default model's in place of `weights`, where blanks follow the class but are no evidence."""


def design(frame: pd.DataFrame, labels: Labels, recipe: Recipe, settings: Mapping[str, Any]) -> TrainingSet:
    """Decide every variable's states and the graph. The `settings` are those of `BNClassifier`."""
    bins, cuts, categorical = (settings[name] for name in ("bins", "cuts", "categorical"))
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

    directions = directions_of(frame, settings["monotonic_cst"])

    if isinstance(recipe.graph, Structure):
        plan, frame = _for_structure(frame, labels, recipe.graph, cuts)
        directions = dict(zip(column_names(frame, directions), directions.values(), strict=True))
        return with_order(plan, frame[labels.codes >= 0], recipe, directions)
    edges = _edges(recipe.graph)
    named = None if edges is None else list(dict.fromkeys(name for edge in edges for name in edge))
    target = _target_name(frame, labels, named)
    if named is not None and (unused := [name for name in frame.columns if name not in named]):
        notify(f"Left out {listing(unused)}: not in the graph.")
        frame = frame.drop(columns=unused)
    search = named is None and frame.shape[1] > 1
    tuned = recipe.objective is not None
    columns = _learn_columns(frame, labels, None if automatic else int(bins), tuned, cuts, categorical, search)
    columns.sort(key=lambda column: fold(column.name))  # so that the order of columns changes no result
    known = labels.codes >= 0
    data = np.stack([*(column.encode(frame[column.name], "missing") for column in columns), labels.codes], 1)
    weights = None if labels.cases is None else labels.cases[known]
    frame = frame.loc[known, [column.name for column in columns]]
    states = {column.name: column.states for column in columns} | {target: tuple(map(storable, labels.classes))}
    naive = graphs.naive_bayes(states, target)
    plan = TrainingSet(naive, target, labels.classes, tuple(columns), data[known].astype(np.int32), weights, {}, {})
    _notice_copies_of_target(plan)
    plan = with_order(plan, frame, recipe, directions)
    if tuned:
        notice_repeats(frame, plan.data[:, -1], plan.classes)
        plan = with_blanks(plan, settings["gaps"] == "auto")
    graph = _learn_graph(plan, recipe) if edges is None else graphs.from_edges(plan.structure.states, edges)
    return plan._replace(structure=graph)


def _notice_copies_of_target(plan: TrainingSet) -> None:
    """A column that has one value for each class, and never another, was most likely made from the target."""
    classes = plan.data[:, -1]
    copies = []
    size = len(np.unique(classes))
    for column, values in zip(plan.columns, plan.data.T, strict=False):
        known = values >= 0
        if len(column.states) > 2 * size or known.sum() < COPY_ROWS * size:
            continue
        pairs = np.unique(values[known] * len(plan.classes) + classes[known])
        if size == len(pairs) == len(set(pairs // len(plan.classes))) == len(set(pairs % len(plan.classes))) > 1:
            copies.append(column.name)
    if copies:
        notify(
            f"The class can be read off {listing(copies)} in every row, as from a copy of the target. "
            "Leave out any column that is not known before the outcome."
        )


def directions_of(frame: pd.DataFrame, constraints: Any) -> dict[str, int]:
    """The constrained columns, from a mapping or, as in scikit-learn, from a direction for every column."""
    if constraints is None:
        return {}
    constraints = constraints.to_dict() if isinstance(constraints, pd.Series) else constraints
    if not isinstance(constraints, Mapping):
        if np.shape(constraints) != (frame.shape[1],):
            raise JaxbnError(
                f"Give monotonic_cst as a mapping such as {{'income': -1}}, or as one of 1, -1 and 0 for each of the "
                f"{plural(frame.shape[1], 'column')}."
            )
        constraints = dict(zip(frame.columns, constraints, strict=True))
    directions = dict(zip(column_names(frame, constraints), constraints.values(), strict=True))
    for name, direction in directions.items():
        if direction not in (-1, 0, 1):
            raise JaxbnError(f"The monotone constraint on {name!r} must be 1, -1 or 0, not {direction!r}.")
    return {name: int(direction) for name, direction in directions.items() if direction}


def _learn_graph(plan: TrainingSet, recipe: Recipe) -> Structure:
    """Tuned, "kdb" starts from naive Bayes, and gains its edges as it is fitted."""
    if recipe.graph == "naive" or (recipe.graph == "kdb" and recipe.objective is not None):
        return plan.structure
    with jax.enable_x64(True):  # or the caller's precision would settle near ties
        if recipe.graph == "tan":
            return graphs.tan(plan.structure.states, plan.target, plan.data, weights=plan.weights)
        return graphs.kdb(plan.structure.states, plan.target, plan.data, recipe.parents, weights=plan.weights)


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
    bins: int | None,
    tuned: bool,
    cuts: Mapping[str, Any],
    categorical: set[str],
    find_identifiers: bool,
) -> list[Column]:
    columns = []
    identifiers = []
    empty = []
    for name, values in frame.items():
        column: Column | None
        if name in cuts:
            column = learn.with_cuts(name, values, cuts[name])
        elif name in categorical:
            column = learn.categories(name, values)
        else:
            column = learn.infer(name, values, labels.weights, bins, tuned, find_identifiers)
        if column is None:
            identifiers.append(name)
        elif not column.states:
            empty.append(name)
        else:
            columns.append(column)
    if identifiers:
        notify(
            f"Left out as identifiers, contact details, dates or free text: {listing(identifiers)}. "
            "To keep one, call it categorical, or give cut points for its numbers or dates."
        )
    if empty:
        notify(f"Left out as empty: {listing(empty)}.")
    if not columns:
        raise TableError("No column is left to learn from; a table needs at least one feature beside the target.")
    return columns


def _for_structure(
    frame: pd.DataFrame, labels: Labels, structure: Structure, cuts: Mapping[str, Any]
) -> tuple[TrainingSet, pd.DataFrame]:
    """The user's graph and states, and the frame under the graph's names.

    A value that is not one of the states is an error here, not a missing value.
    """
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
    known = labels.codes >= 0
    weights = None if labels.cases is None else labels.cases[known]
    return TrainingSet(structure, target, classes, tuple(columns), data[known], weights, {}, {}), found
