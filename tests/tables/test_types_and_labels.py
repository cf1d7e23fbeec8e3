"""A number means the same in every type that can hold it, and what the user names is matched by its name."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Notice
from jaxbn.cli.app import app
from jaxbn.tables.columns.column import Column

RNG = np.random.default_rng(0)
Y = pd.Series(RNG.choice(["bad", "good"], 300), name="y")
SOIL = jaxbn.Structure({"soil": ["dry", "damp", "wet"], "rain": ["yes", "no"]}, {"soil": ["rain"]})
NETWORK = jaxbn.Network.from_tables(SOIL, {"rain": [0.3, 0.7], "soil": [[0.1, 0.3, 0.6], [0.5, 0.4, 0.1]]})


def counted(**settings):
    return BNClassifier("naive", objective="likelihood", draws=0, **settings)


@given(st.sets(st.decimals(-99, 99, places=2).map(float), min_size=1, max_size=20))
def test_a_cut_in_single_precision_is_in_the_lower_bin_and_the_next_float_in_the_upper(cuts):
    cuts = sorted(cuts)
    column = Column("x", tuple(map(str, range(len(cuts) + 1))), tuple(cuts))
    singles = np.array(cuts, np.float32)
    assert column.encode(pd.Series(singles), "error").tolist() == list(range(len(cuts)))
    above = np.nextafter(singles, np.float32(np.inf))
    assert column.encode(pd.Series(above), "error").tolist() == list(range(1, len(cuts) + 1))


@pytest.mark.parametrize("dtype", ["float32", "float16", "Float32", "Sparse[float32]", "float[pyarrow]"])
@pytest.mark.parametrize("rows", [1, 300])
def test_cuts_codes_and_categories_are_the_same_in_every_precision(dtype, rows):
    X = pd.DataFrame({"ratio": RNG.choice([0.1, 0.3, 0.4, -9.9], 300), "dose": RNG.choice([0.1, 0.7], 300)})
    X.loc[0] = 0.3, 0.7
    settings = {"cuts": {"ratio": [0.3]}, "special_codes": {"ratio": [-9.9]}, "categorical": ["dose"]}
    double, single = (counted(**settings).fit(table, Y) for table in (X, X.astype(dtype)))
    assert single.network_.structure == double.network_.structure
    expected = double.predict_proba(X[:rows])
    for model, cases in [(double, X.astype(dtype)), (single, X), (single, X.astype(dtype))]:
        np.testing.assert_array_equal(model.predict_proba(cases[:rows]), expected)
    np.testing.assert_array_equal(double.predict_proba(X.astype(dtype).iloc[0]), expected[:1])


def test_a_code_that_is_found_in_single_precision_is_the_decimal():
    from jaxbn.classifier.preparing import Binning, learn_columns
    from jaxbn.tables.columns.account import Rules, account_of

    X = pd.DataFrame({"x": np.where(RNG.random(300) < 0.15, -999.9, RNG.gamma(2, 10, 300))}, dtype="float32")
    account = account_of(X, np.zeros(300, int), np.ones(300), None, Rules())
    [column] = learn_columns(X, account, Binning(None, {}, set(), {}), tuned=True, find_identifiers=False)
    assert column.codes == (-999.9,) and column.seen[0] > 0


@pytest.mark.parametrize("values", [["u", "v", "w"], [5, 7, 9]])
@pytest.mark.filterwarnings("ignore:Left out")
def test_an_arrow_dictionary_in_pandas_is_a_categorical(values):
    codes = RNG.integers(0, 3, 300)
    array = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8(), mask=RNG.random(300) < 0.1), values)
    X = pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(array)})
    plain = pd.DataFrame({"x": array.to_pandas()})
    y = Y.mask(Y.index < 5)
    np.testing.assert_array_equal(counted().fit(X, y).predict_proba(X), counted().fit(plain, y).predict_proba(plain))


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, dict, lambda columns: [{"x": x} for x in columns["x"]]])
def test_long_codes_beside_a_null_stay_apart(table):
    X = table({"x": [2**53, 2**53 + 1, None] * 100})
    model = counted().fit(X, Y)
    assert model.network_.structure.states["x"] == (2**53, 2**53 + 1)
    assert model.encode(X)[:3, 0].tolist() == [0, 1, -1]


def test_soft_evidence_and_tables_are_matched_by_their_labels():
    nothing = jaxbn.encode(SOIL, {})
    expected = jaxbn.marginals(NETWORK, nothing, soft={"soil": [[0.6, 0.3, 0.1]]})["rain"]
    sensor = {"damp": [0.3], "dry": [0.6], "wet": [0.1]}
    for frame in pd.DataFrame(sensor), pl.DataFrame(sensor), pd.DataFrame([[0.6, 0.3, 0.1]]):
        np.testing.assert_array_equal(jaxbn.marginals(NETWORK, nothing, soft={"soil": frame})["rain"], expected)
    with pytest.raises(JaxbnError, match="has the labels 'damp', 'dry', 'soaked'"):
        jaxbn.marginals(NETWORK, nothing, soft={"soil": pd.DataFrame(sensor).rename(columns={"wet": "soaked"})})

    soil = NETWORK.to_frame("soil").iloc[::-1, ::-1]
    for rain in {"no": 0.7, "yes": 0.3}, pd.Series({"no": 0.7, "yes": 0.3}), NETWORK.to_frame("rain").iloc[:, ::-1]:
        rebuilt = jaxbn.Network.from_tables(SOIL, {"rain": rain, "soil": soil})
        np.testing.assert_allclose(rebuilt.probs, NETWORK.probs, atol=1e-7)
    with pytest.raises(JaxbnError, match="has the labels 'no', 'maybe'"):
        jaxbn.Network.from_tables(SOIL, {"rain": [0.3, 0.7], "soil": soil.set_axis(["no", "maybe"])})


def test_labels_that_could_be_positions_are_refused_and_two_parents_are_matched():
    with pytest.raises(JaxbnError, match="could be its states or mere positions"):
        jaxbn.Network.from_tables(jaxbn.Structure({"a": [1, 0]}, {}), {"a": pd.Series([0.1, 0.9])})
    fig1 = jaxbn.example_network("fig1")
    tables = {name: fig1.to_frame(name).iloc[::-1, ::-1] for name in fig1.structure.variables}
    np.testing.assert_allclose(jaxbn.Network.from_tables(fig1.structure, tables).probs, fig1.probs, atol=1e-7)


def test_categories_in_single_precision_are_their_decimals():
    X = pd.DataFrame({"ratio": RNG.choice([0.1, 0.3, 0.4], 300), "dose": RNG.choice([1.1, 2.2], 300)})
    model = counted(cuts={"ratio": [0.3]}, categorical=["dose"]).fit(X, Y)
    np.testing.assert_array_equal(model.encode(X.astype("float32").astype("category")), model.encode(X))


def test_a_misspelt_name_gets_a_notice_and_another_column_none(loans):
    for cases in {"soil": "dry", "rian": "no"}, [{"soil": "dry", "rain": "no"}, {"soil": "wet", "rian": "no"}]:
        with pytest.warns(Notice, match="'rian' is ignored, and 'rain' is missing there"):
            jaxbn.encode(SOIL, cases)
    assert jaxbn.encode(SOIL, {"soil": "dry", "rain": "no", "rained": 3, "id": 7}).tolist() == [[0, 1]]
    case = {"age": 30, "amount": 3000.0}
    with pytest.warns(Notice, match="'housng' is ignored"):
        counted().fit(*loans).predict([case | {"housing": "own"}, case | {"housng": "own"}])


def test_an_index_in_another_order_gets_a_notice(loans):
    X, y = loans
    with pytest.warns(Notice, match="The index of y is that of X in another order"):
        model = counted().fit(X, y[::-1])
    with pytest.warns(Notice, match="The index of sample_weight"):
        model.score(X, y, pd.Series(1, X.index[::-1]))
    assert counted().fit(X[::-1], y[::-1]).n_rows_ == counted().fit(X, y.set_axis(y.index + 1000)).n_rows_


def test_the_score_leaves_out_rows_without_a_class_and_uses_the_weights(loans):
    X, y = loans
    model = counted().fit(X, y)
    is_right = model.predict(X) == y
    with pytest.warns(Notice, match="Left out 200 rows without a class"):
        assert model.score(X, y.mask(y.index % 2 == 0)) == pytest.approx(is_right[1::2].mean())
    weights = 1 + 4 * is_right
    assert model.score(X.assign(**{"(weight)": weights}), y) == pytest.approx(np.average(is_right, weights=weights))


def test_the_most_probable_state_of_a_named_variable_sums_the_others_out(tmp_path):
    structure = jaxbn.Structure({"fault": ["pump", "valve"], "code": ["c1", "c2", "c3"]}, {"code": ["fault"]})
    tables = {"fault": [0.4, 0.6], "code": [[0.9, 0.05, 0.05], [0.3, 0.36, 0.34]]}
    jaxbn.write_network(jaxbn.Network.from_tables(structure, tables), tmp_path / "pump.bif")
    (tmp_path / "cases.csv").write_text("code\n?\nc1\n")

    def answer(*arguments):
        return CliRunner().invoke(app, ["query", str(tmp_path / "pump.bif"), *arguments, "--most-probable"]).stdout

    assert json.loads(answer("fault", "--json"))["most_probable"] == [{"variable": "fault", "state": "valve"}]
    assert [line["state"] for line in json.loads(answer("--json"))["most_probable"]] == ["pump", "c1"]
    assert answer("fault", "--data", str(tmp_path / "cases.csv")).split() == ["fault", "valve", "pump"]


@pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
def test_each_thread_has_its_own_notices(loans):
    X, y = loans
    model = counted().fit(X, y)
    filters = list(warnings.filters)

    def notices(site):
        return jaxbn.validate(
            model, X.assign(housing=X.housing.mask(X.index < site % 2, "new")), y, peers=False
        ).notices

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(notices, range(6)))
    assert results == [notices(site) for site in range(6)] and [*map(len, results)] == [0, 1] * 3
    assert not [entry for entry in warnings.filters if entry not in filters and entry[2] in (Notice, Warning)]
