"""A few plain rows, which are encoded a cell at a time, get the codes that the general way gives them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.plain_cells import PlainCells
from jaxbn.tables.columns.spelling import Known, as_trained

COLUMNS = [
    Column("c", ("own", "10%", "1.250", "1.5", "7", "nan", "(blank)"), blank=True),
    Column("c", ("1.250", "2.5", "?")),
    Column("c", (1, 2, 2.5)),
    Column("c", (False, True)),
    Column("c", ("low", "mid", "high", -999, "(blank)"), (1.0, 2.5), (0.0, 7.0), codes=(-999.0,), blank=True),
    Column("c", (1, 2, 7), (1.5, 4.5), (1.0, 7.0)),
    Column("c", ("low", "high"), (2.0**53,)),
    Column("c", ("early", "late"), (2.0,), (0.0, 7.0), dated=True),
]
CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, True, False, 0, 1, 2, 7, 15, -999, 2**53 + 1, 1.0, 2.5, 2.6, np.inf, np.int64(2)),
    *("own", "Own", "10%", "1.250", "1.5", "2.5", "2,5", "7", "-999", "nan", "?", "", "(blank)", pd.Timestamp(2)),
]
DIALECTS = [
    {},
    {"delimiter": ";", "decimal": ","},
    {"missing": ["7"]},
    *({"delimiter": ";", "columns": {"c": verdict}} for verdict in ([",", ""], [".", "%"], [".", "$"])),
]


def in_the_general_way(column, frame, dialect):
    known = Known({"c": column.ordinary if column.cuts is None else ()}, dialect, {"c": column.seen})
    with warnings.catch_warnings(action="error"):
        return column.encode(as_trained(frame, known)["c"], "error").tolist()


@settings(max_examples=1000)
@given(
    st.sampled_from(COLUMNS),
    st.lists(st.sampled_from(CELLS), min_size=1, max_size=2),
    st.sampled_from([None, object, "category"]),
    st.sampled_from(DIALECTS),
    st.sampled_from(DIALECTS),
)
def test_plain_cells_get_the_general_codes_and_need_no_notice(column, cells, dtype, trained, written):
    frame = pd.DataFrame({"c": pd.Series(cells, dtype=dtype)})
    frame.attrs["dialect"] = written
    if encoded := PlainCells([column], trained).encode(frame):
        assert encoded["c"] == in_the_general_way(column, frame, trained)


@pytest.mark.parametrize("cells", [[1, 2.5, None, -999, 14], ["1", "2.5", None, "-999", "14"]])
def test_ordinary_rows_are_plain(cells):
    plain_cells = PlainCells([COLUMNS[4]], {})
    frame = pd.DataFrame({"id": list("abcde"), "c": cells})
    assert plain_cells.encode(frame) == {"c": [0, 1, 4, 3, 2]}


def test_a_column_is_absent_only_if_no_other_could_be_it():
    plain_cells = PlainCells([COLUMNS[2], Column("age", (1, 2))], {})
    assert plain_cells.encode(pd.DataFrame({"c": [2]})) == {"c": [1]}
    assert plain_cells.encode(pd.DataFrame({"c": [2], "Age": [1]})) is None
