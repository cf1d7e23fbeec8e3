"""Turns a training table and the user's settings into columns, encoded rows and a graph."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxbn.classifier.order_and_blanks import with_blanks, with_order
from jaxbn.classifier.settings import Recipe, directions_of
from jaxbn.classifier.small_model import interacting_groups, with_best_features
from jaxbn.classifier.training_set import TrainingSet
from jaxbn.core.learning import graphs
from jaxbn.core.learning.dependence import relevances
from jaxbn.core.learning.search import augmented_naive_bayes
from jaxbn.core.model.precision import is_single
from jaxbn.core.model.structure import MAX_STATES, Structure
from jaxbn.core.model.values import distinct, find_columns, fold, match, recode, storable, to_number
from jaxbn.errors import JaxbnError, TableError, listing, not_found, notify, plural, silenced
from jaxbn.methods.tuning.objectives import mccl
from jaxbn.tables.columns import learning as learn
from jaxbn.tables.columns.account import Account, Rules
from jaxbn.tables.columns.classes import Labels, class_array
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.inputs import TrainingRows, by_column_name, column_names

COPY_ROWS = 10
"""The fewest rows for each class that can show a column to be a copy of the target. Fewer may agree by chance."""


def rules_of(frame: pd.DataFrame, settings: Mapping[str, Any], target: str | None) -> Rules:
    """What the `settings` of `BNClassifier` say about weighing a table's rows."""
    recipe = Recipe.of(settings)
    binning = binning_of(frame, settings)
    features = {*binning.categorical, *binning.cuts, *binning.codes, *directions_of(frame, settings["monotonic_cst"])}
    features.update(*interacting_groups(frame, settings["interactions"]) or ())
    graph = recipe.graph
    if isinstance(graph, Structure):
        edges = list(graph.edges)
        variables = list(graph.variables)
    else:
        edges = _edges(graph) or []
        variables = [name for edge in edges for name in edge]
    features |= {values.name for values in find_columns(frame, variables).values()}
    # Only the target's own table holds the class shares, and only if it has no parent. Other objectives than the
    # likelihoods weigh the classes against each other, so they must be fitted at the population's shares.
    has_parent = any(child == target or not find_columns(frame, [child]) for _, child in edges)
    return Rules(settings["weighting"], features, by_class=recipe.objective in (None, mccl) and not has_parent)


def prepare_training_set(rows: TrainingRows, recipe: Recipe, settings: Mapping[str, Any]) -> TrainingSet:
    """Decides every variable's states and the graph. The `settings` are those of `BNClassifier`."""
    frame, _, labels, account = rows
    if recipe.objective is not None and settings["prior"] is not None:
        notify("The prior is for counted tables, and is not used: a tuned model chooses its own smoothing.")
    binning = binning_of(frame, settings)
    if labels.name in frame.columns:
        raise JaxbnError(f"The target {labels.name!r} is also a column of X; drop it from X.")
    directions = directions_of(frame, settings["monotonic_cst"])
    interacting = interacting_groups(frame, settings["interactions"])
    has_class = labels.codes >= 0
    if isinstance(recipe.graph, Structure):
        if settings["gaps"] == "state" or any(binning.codes.values()):
            raise JaxbnError(
                "A Structure has fixed states, so it gains none for blanks or special codes; give its edges instead."
            )
        table, frame = _for_structure(rows, recipe.graph, binning.cuts)
        table = table._replace(interacting=interacting, candidates=table.columns)
        return with_order(table, frame[has_class], recipe, by_column_name(frame, directions))

    edges = _edges(recipe.graph)
    variables = None if edges is None else list(dict.fromkeys(name for edge in edges for name in edge))
    target = _target_name(frame, labels, variables)
    frame = frame.drop(columns=list(account.group_columns))
    unused = [] if variables is None else [name for name in frame.columns if name not in variables]
    if unused:
        notify(f"Left out {listing(unused)}: not in the graph.")
        frame = frame.drop(columns=unused)
    tuned = recipe.objective is not None
    # A column that the user's graph names, or the only one, is never left out as an identifier.
    find_identifiers = edges is None and frame.shape[1] > 1
    columns = learn_columns(frame, account, binning, tuned, find_identifiers)
    if not columns:
        raise TableError("No column is left to learn from; a table needs at least one feature beside the target.")
    columns.sort(key=lambda column: fold(column.name))  # The order of the user's columns then changes no result.

    # The rows are filled in one column at a time, so that a large table is never held twice in 64 bits.
    data = np.empty((has_class.sum(), len(columns) + 1), np.int32)
    with silenced("pooled_value"):
        for position, column in enumerate(columns):
            data[:, position] = column.encode(frame[column.name], "missing")[has_class]
    data[:, -1] = labels.codes[has_class]
    frame = pd.DataFrame({column.name: frame[column.name] for column in columns}, copy=False)
    frame = frame if has_class.all() else frame[has_class]
    states = {column.name: column.states for column in columns} | {target: tuple(map(storable, labels.classes))}
    naive = graphs.naive_bayes(states, target)  # It holds the states until the graph is learned, which comes last.
    table = _unordered(naive, target, labels.classes, columns, data, rows)
    _notice_copies_of_target(table)
    table = with_order(table, frame, recipe, directions)
    table = with_best_features(table, settings["max_features"], settings["gaps"], tuned)
    table = with_blanks(table, settings["gaps"], tuned)
    graph = _learn_graph(table, recipe) if edges is None else graphs.from_edges(table.structure.states, edges)
    kept = {column.name: column for column in table.columns}
    candidates = tuple(kept.get(column.name, column) for column in columns)
    return table._replace(structure=graph, interacting=interacting, candidates=candidates)


def _unordered(
    structure: Structure, target: str, classes: np.ndarray, columns: list[Column], data: np.ndarray, rows: TrainingRows
) -> TrainingSet:
    """The training set before anything is known of the order of its states."""
    people = rows.account.people[rows.labels.codes >= 0]
    return TrainingSet(
        structure, target, classes, tuple(columns), data, rows.cases, positions={}, monotone={}, people=people
    )


class Binning(NamedTuple):
    """The settings that decide the columns' states, checked and with each column under its name."""

    bins: int | None
    """None for "auto"."""
    cuts: dict[str, Any]
    categorical: set[str]
    codes: dict[str, tuple[float, ...]]
    """The special codes that the user declared."""


def binning_of(frame: pd.DataFrame, settings: Mapping[str, Any]) -> Binning:
    bins = settings["bins"]
    automatic = isinstance(bins, str) and bins == "auto"
    if not automatic and not (isinstance(bins, Integral) and 2 <= int(bins) <= MAX_STATES):
        raise JaxbnError(f"The number of bins must be 'auto' or a whole number from 2 to 1,000, not {bins!r}.")
    if not isinstance(settings["cuts"], Mapping | None):
        raise JaxbnError("Give cuts as a mapping from column to cut points, such as {'age': [25, 40]}.")
    cuts = by_column_name(frame, settings["cuts"] or {})
    categorical = set(column_names(frame, () if settings["categorical"] is None else settings["categorical"]))
    if both := categorical & cuts.keys():
        raise JaxbnError(f"Column {listing(both)} is called categorical and has cut points; choose one.")
    if not isinstance(settings["special_codes"], Mapping | None):
        raise JaxbnError("Give special_codes as a mapping from column to numbers, such as {'months': [-1]}.")
    declared = by_column_name(frame, settings["special_codes"] or {})
    codes = {name: _checked_codes(name, given) for name, given in declared.items()}
    if both := categorical & codes.keys():
        raise JaxbnError(f"Column {listing(both)} is called categorical and has special codes; choose one.")
    return Binning(None if automatic else int(bins), cuts, categorical, codes)


def _checked_codes(name: str, given: Any) -> tuple[float, ...]:
    codes = list(given) if pd.api.types.is_list_like(given) else [given]
    numbers = np.array([to_number(code) for code in codes], float)
    if not np.isfinite(numbers).all():
        raise JaxbnError(f"The special codes of {name!r} must be finite numbers, not {given!r}.")
    return tuple(numbers.tolist())


def _notice_copies_of_target(table: TrainingSet) -> None:
    """Gives notice of any column whose values match the classes one to one. It was likely made from the target."""
    labels = table.values_of(table.target)
    classes = len(np.unique(labels))
    copies = []
    for column in table.columns:
        values = table.values_of(column.name)
        known = values >= 0
        if len(column.states) > 2 * classes or known.sum() < COPY_ROWS * classes:
            continue
        pairs = np.unique(values[known] * len(table.classes) + labels[known])
        paired_values, paired_classes = np.divmod(pairs, len(table.classes))
        if classes == len(pairs) == len(set(paired_values)) == len(set(paired_classes)) > 1:
            copies.append(column.name)
    if copies:
        notify(
            f"The class can be read off {listing(copies)} in every row, as from a copy of the target. "
            "Leave out any column that is not known before the outcome."
        )


def _learn_graph(table: TrainingSet, recipe: Recipe) -> Structure:
    """The graph that the recipe names. A tuned "kdb" starts as naive Bayes, and gains its edges as it is fitted."""
    if recipe.graph == "naive" or (recipe.graph == "kdb" and recipe.objective is not None):
        return table.structure
    with jax.enable_x64(True):  # Otherwise the caller's precision would settle near ties.
        # A tie, as for the root of a tree, goes to the first feature. So that no name decides it, the features are put
        # in order of what they tell about the class.
        relevance = relevances(table.structure, table.target, table.data, table.weights)
        order = [*np.argsort(-relevance, kind="stable"), table.structure.index(table.target)]
        names = [table.structure.variables[position] for position in order]
        states = {name: table.structure.states[name] for name in names}
        data = table.data[:, order]
        if recipe.graph == "search":
            graph = augmented_naive_bayes(graphs.naive_bayes(states, table.target), table.target, data, table.weights)
        elif recipe.graph == "tan":
            graph = graphs.tan(states, table.target, data, weights=table.weights)
        else:
            graph = graphs.kdb(states, table.target, data, recipe.parents, weights=table.weights)
    return Structure(table.structure.states, graph.parents)


def _edges(graph: Any) -> list[tuple[str, str]] | None:
    """The user's own edges, or None for a graph that is to be learned."""
    if isinstance(graph, str):
        if graph not in ("naive", "tan", "kdb", "search"):
            raise not_found("structure", graph, ["auto", "naive", "tan", "kdb", "search"])
        return None
    edges = list(graph) if isinstance(graph, Iterable) else []
    if not edges or any(np.shape(edge) != (2,) for edge in edges):
        raise JaxbnError(
            "The structure must be 'naive', 'tan', 'kdb', 'search', a Structure or a list of (parent, child) pairs."
        )
    return [(str(parent), str(child)) for parent, child in edges]


def _target_name(frame: pd.DataFrame, labels: Labels, variables: Sequence[str] | None) -> str:
    """The name of y. If it has none, the only one of the graph's `variables` that is not a column, or else "class"."""
    if variables is None:
        name = labels.name or "class"
        while name in frame.columns:
            name += "_"
        return name
    not_columns = [name for name in variables if name not in frame.columns and name != labels.name]
    if labels.name is None and len(not_columns) == 1:
        return not_columns[0]
    if labels.name is None:
        raise JaxbnError("Cannot tell which variable of the graph is the target; pass y as a named Series.")
    if labels.name not in variables:
        raise JaxbnError(f"The target {labels.name!r} is not in the graph, which has {listing(variables)}.")
    if not_columns:
        raise not_found("variable", not_columns[0], [*frame.columns, labels.name])
    return labels.name


def learn_columns(
    frame: pd.DataFrame, account: Account, binning: Binning, tuned: bool, find_identifiers: bool
) -> list[Column]:
    """Each column's bins or categories. Empty columns, and any identifiers, are left out with a notice."""
    learned: dict[str, Column | None] = {}
    for name, values in frame.items():
        wanted = learn.ColumnRequest(binning.bins, tuned, binning.codes.get(name), is_single(values.dtype))
        if name in binning.cuts:
            learned[name] = learn.with_codes(learn.with_cuts(name, values, binning.cuts[name]), values, account, wanted)
        elif name in binning.categorical:
            learned[name] = learn.categories(name, values)
        else:
            learned[name] = learn.infer(name, values, account, wanted, find_identifiers)
    if identifiers := [name for name, column in learned.items() if column is None]:
        notify(
            f"Left out as identifiers, contact details, dates or free text: {listing(identifiers)}. "
            "To keep one, call it categorical, or give cut points for its numbers or dates."
        )
    if pooled := [name for name, column in learned.items() if column is not None and column.pooled]:
        notify(
            f"In {listing(pooled)}, the categories that very few people share are pooled, so that the model names none "
            "of them. To keep a column's, call it categorical.",
            kind="pooled_categories",
        )
    if empty := [name for name, column in learned.items() if column is not None and not column.states]:
        notify(f"Left out as empty: {listing(empty)}.")
    return [column for column in learned.values() if column is not None and column.states]


def _for_structure(
    rows: TrainingRows, structure: Structure, cuts: Mapping[str, Any]
) -> tuple[TrainingSet, pd.DataFrame]:
    """The training set for the user's graph and states, and the frame under the graph's names.

    A value that is not one of the states is an error here, not a missing value.
    """
    labels = rows.labels
    frame = rows.frame.drop(columns=list(rows.account.group_columns))
    matched = find_columns(frame, structure.variables)
    features = pd.DataFrame({name: values.array for name, values in matched.items()})
    target = _target_name(features, labels, structure.variables)
    if unused := [name for name, position in zip(frame, match(frame, features.columns), strict=True) if position < 0]:
        notify(f"Left out {listing(unused)}: not in the graph.")
    data = np.empty((len(frame), len(structure.variables)), np.int32)
    columns = []
    for name, values in features.items():
        states = structure.states[name]
        column = learn.with_cuts(name, values, cuts[name], states) if name in cuts else Column(name, states)
        columns.append(column)
        data[:, structure.index(name)] = column.encode(values, "error")
        if not distinct(values)[1]:
            notify(f"Column {name!r} is empty, so no row shows its table, or how its children depend on it.")

    states = structure.states[target]
    state_of_class = match(labels.classes.tolist(), states)
    if -1 in state_of_class or len(set(state_of_class)) < len(state_of_class):
        raise TableError(
            f"The classes {listing(labels.classes.tolist())} do not match the "
            f"{plural(len(states), 'state')} of {target!r}, {listing(states)}."
        )
    data[:, structure.index(target)] = recode(labels.codes, state_of_class)
    data = data[labels.codes >= 0]
    # A state that no row has is a class all the same.
    classes = labels.classes if len(labels.classes) == len(states) else class_array(sorted(states))
    return _unordered(structure, target, classes, columns, data, rows), features
