"""This module finds the groups whose rows are not independent, such as one patient's visits."""

import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.values import distinct, factorized, read_numbers, recode, respellings
from jaxbn.errors import JaxbnError, listing, plural
from jaxbn.tables.columns import identifiers
from jaxbn.tables.columns.copies import row_numbers

FEWEST_FOUND = 20
"""Groups that the user did not give must be at least this many. A column with fewer values is a category."""
LARGEST_SHARE = 0.25
"""A group that the user did not give holds at most this share of the rows. A value like "unknown" may hold more."""
MOST_VISITS = 20
"""Rows that merely look repeated are taken for one person's only if there are at most this many on average."""
SEARCHED_ROWS = 2**13
"""Rows that look repeated are sought among this many, which bounds the time."""
SEARCHED_COLUMNS = 6
"""The number of numeric columns, those with the most values, that are tried alone and in pairs as a person's key."""
STEADY = 0.9
"""A column is steady if the agreement within groups is above this, on a scale where chance is 0 and always is 1."""
BEYOND_CHANCE = 5
"""Rows of one person agree in two columns at least this many times as often as they would by chance."""
LEAST_VARIED = 0.1
"""A column shows nothing by staying the same unless two rows differ in it with at least this chance."""


class Groups(NamedTuple):
    """Each row's group, and where that came from."""

    numbers: Int[np.ndarray, "rows"]
    """The groups count up from 0. A row without one has a number of its own."""
    columns: tuple[str, ...] = ()
    """The columns that name the groups or their members, and so are not features."""
    reason: str = ""
    """For groups that the user did not give, a sentence that says how they were found."""


def given_groups(groups: Any, frame: pd.DataFrame, used: Bool[np.ndarray, "rows"]) -> Groups:
    """The groups of the `used` rows, from a value for each row of the `frame`, which may have them as a column too."""
    if isinstance(groups, pd.MultiIndex):
        groups = groups.to_flat_index()
    elif hasattr(groups, "to_arrow") and np.ndim(groups) == 1:  # Beside a null, Polars would round long ids to floats.
        groups = pd.Series(groups.to_list(), dtype=object)
    if np.ndim(groups) == 2 and np.shape(groups)[1] == 1:
        groups = np.ravel(groups)
    if np.ndim(groups) != 1:
        raise JaxbnError("Give the groups as one value for each row, or as the name of a column.")
    if len(groups) != len(frame):
        raise JaxbnError(f"There are {len(groups):,} groups for {plural(len(frame), 'row')}; give one for each row.")
    codes, values = distinct(pd.Series(groups)[used])
    if not values:
        raise JaxbnError("No row has a group: every value of the groups is empty.")
    columns = [name for name, cells in frame.items() if _holds(cells[used], codes, values)]
    return Groups(_numbered(codes, values), tuple(columns))


def _holds(cells: pd.Series, codes: Int[np.ndarray, "rows"], values: list[Any]) -> bool:
    """Says whether the cells are those that `distinct` gave these `codes` and `values` for."""
    start_codes, start_values = distinct(cells.iloc[:100])
    if not np.array_equal(start_codes, codes[:100]) or start_values != values[: len(start_values)]:
        return False
    return np.array_equal(distinct(cells)[0], codes)


def _numbered(codes: Int[np.ndarray, "rows"], values: list[Any]) -> Int[np.ndarray, "rows"]:
    """Numbers the groups, from the result of `distinct`. Spellings such as "P7" and "p7 " are one group."""
    first_spelling = {other: first for first, *others in respellings(values) for other in others}
    spellings = pd.Series([first_spelling.get(value, value) for value in values], dtype=object)
    codes = recode(codes, pd.factorize(spellings)[0])
    # Each row without a group gets a negative code of its own.
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def _without_placeholder(name: str, values: pd.Series) -> pd.Series:
    """A person's column with blanks in place of any value, such as "unknown", that is too frequent to be anyone's."""
    if not identifiers.named_as_identifier(name):
        return values
    codes = factorized(values)[0] + 1
    return values.mask(np.bincount(codes)[codes] > LARGEST_SHARE * len(values))


def found_groups(frame: pd.DataFrame, heads: Float[np.ndarray, "rows"], kept: Collection[str]) -> Groups | None:
    """The groups that an identifier shows, or else groups of rows that look like one person's. None if there are none.

    `heads` has the number of people that each row stands for. It is 0 for a copy, since copies of a whole row are not a
    group. The columns that must be `kept` as features are never taken for identifiers.
    """
    originals = frame if heads.all() else frame[heads > 0]
    heads = heads[heads > 0]
    sizes = {name: _group_sizes(name, values, heads) for name, values in originals.items() if name not in kept}
    if names := [name for name in sizes if len(sizes[name])]:
        finest = max(names, key=lambda name: len(sizes[name]))
        others = [name for name in names if name != finest]
        reason = f"The identifier {finest!r} repeats, so it is taken as the group"
        reason += f", and left out with {listing(others)}." if others else ", and is not a feature."
        return Groups(_numbered(*distinct(_without_placeholder(finest, frame[finest]))), tuple(names), reason)
    if steady := _steady_columns(originals, heads):
        reason = f"The rows look repeated, so those that agree in {listing(steady)} are taken as one group."
        return Groups(row_numbers(frame[steady]), reason=reason)
    return None


def _group_sizes(name: str, values: pd.Series, heads: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "groups"]:
    """The number of rows with each value, if the column is an identifier that repeats. Otherwise an empty array."""
    none = np.zeros(0)
    is_named = identifiers.named_as_identifier(name)
    if not is_named and not _starts_with_many_words(values):
        return none
    codes, cells = distinct(_without_placeholder(name, values))
    sizes = np.bincount(codes[codes >= 0], heads[codes >= 0])
    if not 1 < sizes.max(initial=0) <= LARGEST_SHARE * heads.sum():
        return none
    is_thin = identifiers.text_is_identifier(name, len(cells), sizes.sum(), shrunk=True)
    has_enough = len(cells) >= (1 / LARGEST_SHARE if identifiers.named_as_person(name) else FEWEST_FOUND)
    if not (is_thin or (is_named and has_enough) or identifiers.are_full_names(cells)):
        return none
    numbers, is_word = read_numbers(pd.Series(cells, dtype=object))
    if is_word.mean() > 0.5:
        return sizes if is_named or not identifiers.not_categories(cells) else none
    return sizes if is_named and not np.nansum(numbers % 1) else none


def _starts_with_many_words(values: pd.Series) -> bool:
    """Rules out most columns by their first cells, which is quicker than reading them all."""
    if values.dtype.kind != "O":
        return False
    start = values.iloc[:SEARCHED_ROWS].dropna().drop_duplicates().iloc[:200]
    return len(start) >= FEWEST_FOUND and bool(read_numbers(start)[1].any())


def _steady_columns(frame: pd.DataFrame, heads: Float[np.ndarray, "rows"]) -> list[str]:
    """Three or more unrelated columns in which most rows agree with a few others, or else no column.

    A person's visits share an age, a height and a sex. So rows that agree in one or two detailed columns then agree in
    others too, though those are not worked out from the first, as an age group is from the age.
    """
    frame = frame.iloc[:SEARCHED_ROWS]
    codes = {name: pd.factorize(values)[0] + 1 for name, values in frame.items()}  # A gap is a value too.
    n_values = {name: codes[name].max() for name in codes}
    detailed = [name for name in codes if FEWEST_FOUND <= n_values[name] <= len(frame) / 2]
    detailed.sort(key=lambda name: -n_values[name])
    numbers = {name: read_numbers(frame[name])[0] for name in detailed[:SEARCHED_COLUMNS]}
    numbers = {name: values for name, values in numbers.items() if np.isfinite(values).mean() > 0.5}
    for key_columns in itertools.chain(itertools.combinations(numbers, 1), itertools.combinations(numbers, 2)):
        keys = pd.factorize(codes[key_columns[0]] * (len(frame) + 1) + codes[key_columns[-1]])[0]
        sizes = np.bincount(keys)[keys]
        by_chance = 0.0
        if len(key_columns) > 1:
            by_chance = len(frame) * float(np.prod([_chance_of_agreeing(codes[name]) for name in key_columns]))
        others_alike = sizes.mean() - 1
        if np.median(sizes) < 2 or not BEYOND_CHANCE * by_chance < others_alike < MOST_VISITS / heads.mean():
            continue
        others = [name for name in codes if name not in key_columns]
        for key_column in key_columns:
            order = np.lexsort((keys, numbers[key_column]))
            is_same_key = np.diff(keys[order]) == 0
            others = [name for name in others if _is_steady(codes[name][order], is_same_key)]
            others = [name for name in others if _is_unrelated(frame[name].iloc[order], is_same_key)]
        if len(key_columns) + len(others) >= 3:
            return [name for name in codes if name in (*key_columns, *others)]
    return []


def _chance_of_agreeing(codes: Int[np.ndarray, "rows"]) -> float:
    """The chance that two different rows have the same code."""
    counts = np.bincount(codes)
    return float(counts @ (counts - 1) / len(codes) / (len(codes) - 1))


def _is_steady(codes: Int[np.ndarray, "rows"], is_same_key: Bool[np.ndarray, "pairs"]) -> bool:
    """Says whether a column stays the same from row to row of one key."""
    chance_of_differing = 1 - _chance_of_agreeing(codes)
    if chance_of_differing <= LEAST_VARIED:
        return False
    share_differing = (np.diff(codes) != 0)[is_same_key].mean()
    return bool(share_differing < (1 - STEADY) * chance_of_differing)


def _is_unrelated(values: pd.Series, is_same_key: Bool[np.ndarray, "pairs"]) -> bool:
    """Says whether a column jumps about from key to key. One that is derived from the keys would move in steps."""
    numbers, is_word = read_numbers(values)
    ranks = np.unique(values.astype(str).to_numpy(str) if is_word.any() else numbers, return_inverse=True)[1]
    by_chance = np.abs(ranks - np.random.default_rng(0).permutation(ranks)).mean()
    return bool(np.abs(np.diff(ranks))[~is_same_key].mean() > by_chance / 2)
