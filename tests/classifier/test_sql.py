"""The statement of `to_sql` gives what `predict_table` gives, or else a flag.

The engines are SQLite, DuckDB, and PostgreSQL if it is installed. The variable JAXBN_SQL_ENGINES names others instead,
as benchmarks/checks/sql_dialects.py does.
"""

import math
import os
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlglot
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from sqlglot import exp
from typer.testing import CliRunner

import jaxbn
from jaxbn.classifier.estimator import adopt
from jaxbn.classifier.sql import names, syntax
from jaxbn.classifier.sql.dialects import DIALECTS, DISTRIBUTED, WITHDRAWN
from jaxbn.classifier.sql.spellings import ascii_lower
from jaxbn.classifier.sql.states import GAP, UNKNOWN, ColumnReader, encoded
from jaxbn.cli.app import app
from jaxbn.core.numerics.packing import Packed
from jaxbn.methods.loglinear.laplace import Laplace
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.spelling import Known, as_trained
from tests.support import sql_engines

pytestmark = pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")
DATA = Path(__file__).parents[1] / "data"
CHOSEN = os.environ.get("JAXBN_SQL_ENGINES", "").split()
KEY = "row key"


@pytest.fixture(scope="module", params=CHOSEN or ["sqlite", "duckdb", "postgres"])
def engine(request):
    try:
        with sql_engines.started(request.param) as engine:
            yield engine
    except sql_engines.NotInstalled as reason:
        if CHOSEN:
            raise
        pytest.skip(str(reason))


def in_sqlite(sql, frame):
    with sql_engines.started("sqlite") as engine:
        return engine(sql, frame)


def in_order(engine, sql, frame, table="t"):
    """The result of a statement that keeps `KEY`, in the order of the frame's rows."""
    result = engine(sql, frame.assign(**{KEY: np.arange(len(frame))}), table)
    return result.sort_values(KEY, ignore_index=True).drop(columns=KEY)


def scores(engine, model, frame, level=0.95, table="t", keep=(), **options):
    sql = model.to_sql((table,), level, keep=[KEY, *keep], dialect=engine.dialect, **options)
    return in_order(engine, sql, frame, table)


def check(engine, model, frame, level=0.95, scored=None, table="t", tolerance=1e-5):
    """Asserts that the `scored` rows, by default the complete ones, agree with Python and that the rest are flagged."""
    scored = frame.notna().all(axis=1).to_numpy() if scored is None else np.asarray(scored, bool)
    expected = model.predict_table(frame[scored], level if len(model.classes_) == 2 else None)
    result = scores(engine, model, frame, level, table)
    assert list(result) == [*expected, "flag"]
    assert result.flag.isna().tolist() == scored.tolist()
    assert result[~scored].drop(columns="flag").isna().all(axis=None)
    assert result.prediction[scored].tolist() == expected.prediction.tolist()
    numbers = result.iloc[scored, 1:-1].to_numpy(float)
    np.testing.assert_allclose(numbers, expected.iloc[:, 1:], atol=tolerance, rtol=0)
    return result


def saved(name="v3"):
    return jaxbn.BNClassifier.load(DATA / f"loans_{name}.json")


@pytest.fixture(scope="module")
def cases():
    """Complete applicants, with duplicates, and then one who lacks an age."""
    rng = np.random.default_rng(0)
    columns = {"age": rng.integers(19, 76, 30), "housing": rng.choice(["own", "rent", "free"], 30)}
    frame = pd.DataFrame(columns | {"amount": rng.lognormal(8, 0.6, 30)})
    return pd.concat([frame, frame[:3], frame[:1].assign(age=np.nan)], ignore_index=True)


def given_network(states, parents, target, n=None, zeros=0.0):
    """A classifier with random tables, of whose cells about the share `zeros` are 0."""
    structure = jaxbn.Structure(states, parents)
    rng = np.random.default_rng(1)
    tables = []
    for name in structure.variables:
        weights = rng.gamma(1, size=structure.shape(name)) * (rng.random(structure.shape(name)) >= zeros)
        weights[..., 0] += weights.sum(-1) == 0
        tables.append((weights / weights.sum(-1, keepdims=True)).ravel())
    return jaxbn.BNClassifier.from_network(jaxbn.Network(structure, np.concatenate(tables)), target, n)


def all_cases(states):
    """Every combination of the states and a gap."""
    index = pd.MultiIndex.from_product([[*values, None] for values in states.values()], names=list(states))
    return index.to_frame(index=False)


@pytest.mark.long
@pytest.mark.parametrize("name", ["v3", "v2_laplace", "v2_refits", "v2_counted"])
def test_each_kind_of_model_agrees_with_python(engine, name, cases):
    model = saved(name).set_params(costs=[[0, 3], [1, 0]], class_shares=[0.02, 0.98])
    assert check(engine, model, cases, level=0.9).flag.iloc[-1] == "missing value in age"


def test_a_table_that_was_loaded_as_text(engine, cases):
    check(engine, saved(), cases.dropna().astype(str), level=0.9)


@pytest.mark.long
def test_booleans_dates_and_single_precision_in_one_table(engine):
    rng = np.random.default_rng(0)
    columns = {
        "member": rng.random(200) < 0.5,
        "opened": (pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 200), "D")).date,
        "ratio": rng.choice([-999.9, 0.1, 0.2, 0.3, 0.4], 200),
        "grade": rng.choice([0.1, 1.0, 20.0], 200),
    }
    X = pd.DataFrame(columns)
    y = rng.random(200) < 0.1 + 0.3 * X.member + 0.5 * (X.ratio > 0.3)
    model = jaxbn.BNClassifier(
        objective="likelihood",
        structure="naive",
        cuts={"opened": ["2020-09-01"], "ratio": [0.3]},
        special_codes={"ratio": [-999.9]},
        categorical=["grade"],
    ).fit(X, y)
    in_double = check(engine, model, X[:40])
    if has_singles(engine):
        assert check(engine, model, X[:40].astype({"ratio": np.float32, "grade": np.float32})).equals(in_double)


def has_singles(engine):
    return engine.name not in ("sqlite", "bigquery")


@pytest.mark.slow
def test_a_regression_wider_than_sqlite_allows_a_table_to_be(engine, cases):
    model = saved()
    errors = model.fitted_.model.errors
    rng = np.random.default_rng(0)
    columns = errors.columns[rng.integers(len(errors.columns), size=2048)]
    deviations = Packed.of(rng.normal(0, 0.01, (2048, 1, 50)))
    adopt(
        model,
        replace(
            model.fitted_, model=replace(model.fitted_.model, errors=Laplace(errors.functions, columns, deviations))
        ),
    )
    check(engine, model, cases)


def test_several_classes_have_no_interval_and_naive_bayes_is_exact_with_gaps(engine):
    features = {"a": ["u", "v"], "b": [1, 2, 3]}
    model = given_network({"y": [3, 1, 2], **features}, {"a": ["y"], "b": ["y"]}, "y", n=50)
    frame = all_cases(features)
    check(
        engine,
        model.set_params(costs=[[0, 1, 4], [2, 0, 1], [1, 3, 0]]),
        frame,
        scored=[True] * len(frame),
        tolerance=1e-8,
    )


@pytest.mark.slow
@pytest.mark.parametrize("level", [None, 0.95])
@pytest.mark.parametrize("zeros", [0, 0.3])
def test_any_graph_is_exact_or_flagged_for_every_pattern_of_gaps(engine, zeros, level):
    features = dict.fromkeys(["cause", "effect", "spouse", "far", "leaf"], ("u", "v"))
    parents = {"y": ["cause"], "effect": ["y", "spouse"], "far": ["effect"], "leaf": ["y"]}
    model = given_network({"y": ["yes", "no"], **features}, parents, "y", n=30, zeros=zeros)
    frame = all_cases(features)
    known = frame.notna()
    can_skip_gaps = known.cause & (known.effect | ~known.far) & (known.spouse | ~(known.effect | known.far))
    is_possible = model.predict_table(frame, None).p_yes.notna()
    result = check(engine, model, frame, level, can_skip_gaps & is_possible)
    assert (result.flag == "impossible").tolist() == (can_skip_gaps & ~is_possible).tolist()
    assert is_possible.all() == (zeros == 0)


def states_in_sql(engine, column, values, dialect=None, unknown="missing"):
    """One column's states."""
    known = Known({"x": column.ordinary if column.cuts is None else ()}, dialect or {}, {"x": column.seen})
    reader = ColumnReader(column, 0, known, unknown == "error", engine.dialect)
    kept = {"kept0": names.cell_of(KEY)}
    steps = encoded(names.table_named("t"), {0: names.cell_of("x")}, [reader], kept, engine.dialect)
    sql = steps.statement({KEY: syntax.field("kept0"), "state": syntax.field("s0")})
    frame = pd.DataFrame({"x": values})
    return in_order(engine, sql, frame).state.tolist(), frame, known


def check_states(engine, column, readable, flagged=(), dialect=None, unknown="missing"):
    """Asserts that SQL gives Python's states to the `readable` cells, and none to the `flagged`."""
    values = [*readable, *flagged] if len(flagged) else readable
    states, frame, known = states_in_sql(engine, column, values, dialect, unknown)
    expected = column.encode(as_trained(frame[: len(readable)], known).x, unknown).tolist()
    assert states == [*expected, *[UNKNOWN] * len(flagged)]
    return states


def binned(cuts, codes=(), **fields):
    states = tuple(f"state {number}" for number in range(len(cuts) + 1 + len(codes)))
    return Column("x", states, tuple(cuts), codes=codes, **fields)


@settings(max_examples=15, phases=[Phase.generate])
@given(st.sets(st.floats(-1e300, 1e300) | st.decimals(-99, 99, places=2).map(float), min_size=1, max_size=20))
def test_a_cut_and_the_floats_beside_it_fall_as_in_python(engine, cuts):
    cuts = np.array(sorted(cuts))
    column = binned(cuts.tolist())
    check_states(engine, column, np.concatenate([cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)]))
    if has_singles(engine):
        rounded = np.clip(cuts, -1e38, 1e38).astype(np.float32)
        singles = np.concatenate([rounded, np.nextafter(rounded, np.inf), np.nextafter(rounded, -np.inf)])
        with np.errstate(over="ignore"):
            assert check_states(engine, column, singles) == np.searchsorted(cuts.astype(np.float32), singles).tolist()


def test_a_single_precision_cell_is_compared_in_single_precision(engine):
    if not has_singles(engine):
        pytest.skip("The engine has no single precision.")
    above = np.nextafter(np.float32(0.3), np.float32(1))
    column = binned([-999.9, 0.3, 0.300000001, math.nextafter(3, 0)], codes=(-999.9,))
    singles = np.array([-1000, -999.9, 0.3, above, 3, 3.5, -9.9], np.float32)
    assert states_in_sql(engine, column, singles, {"missing": ["-9.9"]})[0] == [0, 5, 1, 3, 3, 4, GAP]
    assert check_states(engine, column, singles[:-1].astype(float)) == [0, 0, 3, 3, 4, 4]
    assert check_states(engine, column, [3]) == [4]
    categories = Column("x", (0.3, 1, "0.7", 1e7))
    assert check_states(engine, categories, np.array([0.3, 1, 0.7, 1e7], np.float32)) == [0, 1, 2, 3]
    assert states_in_sql(engine, categories, np.array([above]))[0] == [UNKNOWN]


def test_numbers_in_text_are_read_as_in_python_or_flagged(engine):
    column = binned([0.1, 5.0], codes=(-999.0, np.inf), seen=(-1, 9)).with_blank()
    readable = ["5", " 5.01 ", "+7", "-.5", "1E-1", "1.234", "-999.0", "inf", "-Infinity", "NA", "n/a", "", "?", None]
    words = ["$5", "5%", "1,5", "five", "1.2.3", "--5", "5-", "e5", ".e5", "1e", "1e+-5", "1e5.2", "0x10", "1_0", "1 2"]
    check_states(engine, column, [*readable, "#N/A", "#DIV/0!", "-"], [*words, "true", "1e999"])
    infinities = [] if engine.name == "mysql" else [np.inf, -np.inf]
    check_states(engine, column, np.array([*infinities, np.nan, -999, 1e-7, 1e22]))
    check_states(engine, binned([-0.1]), np.array([-1.2345678901234567e-15, -1.2345678901234567e139]))
    check_states(engine, column, np.array([-999, 0, 5, 6, 2**62]))


def assert_as_in_python_or_flagged(engine, column, cells, dialect=None):
    """Python reads each cell alone. One that it refuses must be flagged. Returns the share that is flagged."""
    states, frame, known = states_in_sql(engine, column, cells, dialect)
    for position, cell in enumerate(cells):
        try:
            expected = column.encode(as_trained(frame[position : position + 1], known).x, "error")[0]
        except jaxbn.JaxbnError:
            expected = UNKNOWN
        assert states[position] in (expected, UNKNOWN), cell
    return np.mean(np.equal(states, UNKNOWN))


def test_text_that_sqlite_casts_to_the_wrong_float_stays_out_of_the_wrong_bin(engine):
    texts = [f"{number:.8g}" for number in np.random.default_rng(0).lognormal(0, 4, 20_000)]
    with closing(sqlite3.connect(":memory:")) as database:
        misread = [t for t in texts if database.execute("SELECT CAST(? AS DOUBLE)", [t]).fetchone() != (float(t),)]
    cuts = sorted(map(float, [*misread[:10], "0.3"]))
    beside = [repr(math.nextafter(cut, end)) for cut in cuts for end in (0, math.inf)]
    assert assert_as_in_python_or_flagged(engine, binned(cuts), [*map(repr, cuts), *beside]) < 0.5
    assert_as_in_python_or_flagged(engine, binned([], codes=tuple(cuts)), [*map(repr, cuts)])
    check_states(engine, binned([0.3, 1e5]), ["0.3", "0.30", "0.31", "1e+05", "0.12345678901234567"])


@pytest.mark.slow
@pytest.mark.parametrize("dialect", [{}, {"missing": ["-9", "a", "NA"]}, {"columns": {"x": [",", ""]}}])
@pytest.mark.parametrize(
    "column",
    [
        binned([-1.0, 0.5, 9.0, 1000.0], codes=(-9.0,), seen=(0, 1)).with_blank(),
        binned([18262.0], dated=True).with_blank(),
        Column("x", ("a", "A a", "É", "ß", "None", "1", 9, 0.5, "1.000", "1e1", "9%", "2020-01-01", "-")).with_blank(),
    ],
)
def test_any_text_is_read_as_in_python_or_flagged(engine, column, dialect):
    pieces = [*"019.,-+eE aAéÉß%$?\t\n\xa0", "000", "NA", "nan", "None", "inf", "true", "SS", "2020-01-01", " 00:00:00"]
    rng = np.random.default_rng(0)
    cells = sorted({"".join(rng.choice(pieces, rng.integers(1, 5))) for _ in range(3000)})
    assert assert_as_in_python_or_flagged(engine, column, cells, dialect) < 1


def test_what_training_showed_of_a_column_of_numbers(engine):
    column = binned([0.5, 100.0], seen=(0, 1))
    check_states(engine, column, [True, False])
    check_states(engine, column, ["TRUE", "false", "-9", "-9.0", " gone "], dialect={"missing": ["-9", "gone"]})
    check_states(engine, column, ["0.75"], ["75"], dialect={"columns": {"x": [".", "%"]}})
    with_commas = {"columns": {"x": [",", ""]}}
    check_states(engine, column, ["1.25", "0.125"], ["1.234", "1,25"], dialect=with_commas)
    check_states(engine, column, np.array([1.234]), dialect=with_commas)
    assert states_in_sql(engine, column, pd.Categorical(["1.234"]), with_commas)[0] == [UNKNOWN]
    ratings = Column("x", (1, 2, 5), (1.5, 3.5), seen=(1, 5))
    check_states(engine, ratings, [1, 3, 4, 5, 9])
    check_states(engine, ratings, [1, 2, 5], [3, 9], unknown="error")


def test_categories_match_as_in_python_or_are_flagged(engine):
    column = Column("x", ("Own home", "Aa", "aa", "Été", "NA", "istanbul", "2020-01-31", "a.")).with_blank()
    readable = ["Own home", " own   HOME.\t", "Aa", "aa", "ÉTÉ", "été", "NA", "na", "A", "2020-01-31 00:00:00"]
    check_states(engine, column, [*readable, "nan", " ? ", "", None], ["AA", "Own", "İstanbul", "(blank)", "a.."])
    check_states(engine, column, ["NA", "Aa"], dialect={"missing": ["NA"]})


def test_a_rare_spelling_of_a_named_category_is_flagged_and_not_pooled(engine):
    column = Column("x", ()).with_categories(["New York", "São José", "東京", "a]^-\\", 7], pooled=True)
    named = ["new york", "SÃO JOSÉ", "東京", "7.0"]
    pooled = ["York", "Newark", "Kraków", "大阪", "京", "8", "Los\N{NO-BREAK SPACE}Gatos"]
    spaced = [f"New{space}York" for space in ("\N{NO-BREAK SPACE}", "\t", " " * 12)]
    other_forms = ["\N{FULLWIDTH LATIN CAPITAL LETTER N}ew York", "\N{FULLWIDTH DIGIT SEVEN}", "Sa\u0303o José"]
    assert (column.encode(pd.Series(spaced + other_forms), "missing") < len(column.ordinary)).all()
    check_states(engine, column, named + pooled, spaced + other_forms)


def test_categories_that_are_numbers_or_booleans(engine):
    column = Column("x", (0, 1, "007", 0.1 + 0.2, 100, 2**60 + 1))
    check_states(engine, column, [1.0, 7.0, 0.1 + 0.2, np.nan], [0.3, np.nextafter(1, 2)])
    check_states(engine, Column("x", (0, 1, 20, 10**7, 0.0005)), [0.0, 1.0, 20.0, 1e7, 0.0005], [2.0])
    check_states(engine, column, [0, 7, 2**60 + 1], [2**60])
    check_states(engine, column, ["1.0", "TRUE", "007", "7", "100", "\N{NO-BREAK SPACE}1\t"], ["1e2", "2"])
    check_states(engine, column, [True, False])
    check_states(engine, Column("x", (False, True)), [1, 0], [2])
    check_states(engine, Column("x", (False, True)), [True, False])
    check_states(engine, Column("x", (float(np.float32(0.1)), 0.1)), np.array([0.1], np.float32))


def test_words_that_duckdb_reads_from_a_file_as_booleans(tmp_path):
    features = {"a": ["No", "Yes", "No line"], "b": ["f", "t"]}
    model = given_network({"y": [0, 1], **features}, dict.fromkeys(features, ("y",)), "y")
    frame = pd.DataFrame({"a": ["Yes", "No", "Yes"], "b": ["t", "t", "f"]})
    frame.to_csv(tmp_path / "cases.csv", index=False)
    with sql_engines.started("duckdb") as duckdb:
        duckdb.run(f"CREATE TABLE t AS FROM '{tmp_path}/cases.csv'")
        assert duckdb.run("DESCRIBE t").column_type.tolist() == ["BOOLEAN"] * 2
        np.testing.assert_allclose(duckdb.run(model.to_sql("t")).p_1, model.predict_proba(frame)[:, 1], atol=1e-8)
        check(duckdb, model, frame.assign(a=["Yes", "true", "No"]), level=None, scored=[True, False, True])


def test_a_collation_that_ignores_case_does_not_confuse_categories(engine):
    collations = {"sqlite": "NOCASE", "duckdb": "NOCASE", "mysql": "utf8mb4_0900_ai_ci", "spark": "UTF8_LCASE"}
    if engine.name not in collations:
        pytest.skip("No such collation comes with the engine.")
    model = given_network({"y": [0, 1], "genotype": ["AA", "Aa", "aa"]}, {"genotype": ["y"]}, "y")
    frame = pd.DataFrame({"genotype": ["aa", "Aa"]})
    engine.load(frame, "t")
    view = "VIEW" if engine.name == "mysql" else "TEMPORARY VIEW"
    engine.run(f"CREATE {view} any_case AS SELECT genotype COLLATE {collations[engine.name]} AS genotype FROM t")
    result = engine.run(model.to_sql("any_case", dialect=engine.dialect))
    assert sorted(result.p_1) == pytest.approx(sorted(model.predict_proba(frame)[:, 1]))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_names_and_categories_stay_text_in_every_dialect(dialect):
    text = "a'b\"c`d]e\\f\ng--h/*i%sé名\\"
    model = given_network({"y": ["no", text], text: ["u", text]}, {text: ["y"]}, "y")
    tree = sqlglot.parse_one(model.to_sql((text,), dialect=dialect), dialect=dialect)
    assert tree.named_selects == ["prediction", f"p_{text}", "p_no", "flag"]
    assert text in {column.name for column in tree.find_all(exp.Column)}
    assert text in {table.name for table in tree.find_all(exp.Table)}
    strings = tree.find_all(exp.Literal)
    assert {text, f"unknown value in {text}"} <= {string.name for string in strings}


def test_text_that_an_engine_would_change_is_refused():
    model = given_network({"y": [0, 1], "x": ["${a}", "b"]}, {"x": ["y"]}, "y")
    with pytest.raises(jaxbn.JaxbnError, match="would change"):
        model.to_sql("t", dialect="spark")


def test_each_dialect_that_is_offered_has_an_engine_to_run_it():
    assert set(DIALECTS) == set(sql_engines.NAMES)
    for dialect in WITHDRAWN:
        with pytest.raises(jaxbn.JaxbnError, match=f"'{dialect}' is no longer offered"):
            saved().to_sql("t", dialect=dialect)


@pytest.mark.parametrize("name", ["v3", "v2_refits", "v2_counted"])
@pytest.mark.parametrize("dialect", DISTRIBUTED)
def test_a_distributed_engine_reads_each_step_once_and_no_row_meets_another(name, dialect):
    tree = sqlglot.parse_one(saved(name).to_sql("t", 0.9, dialect=dialect), dialect=dialect)
    steps = [step.alias for step in tree.ctes]
    assert sorted(table.name for table in tree.find_all(exp.Table)) == sorted(["t", *steps])
    assert not tree.find(exp.Window, exp.Join, exp.Group, exp.Where, exp.Limit, exp.Union)
    assert not any(query.args.get("order") for query in [tree, *(step.this for step in tree.ctes)])
    assert not set(steps) & {alias.alias for alias in tree.find_all(exp.Alias)}  # BigQuery would confuse the two.


def test_a_statement_past_the_usual_length_gets_a_notice(monkeypatch):
    monkeypatch.setattr("jaxbn.classifier.sql.dialects.LONGEST", {"trino": 1000})
    with pytest.warns(jaxbn.Notice, match="the usual limit in the dialect 'trino' is 1,000"):
        saved().to_sql("t", dialect="trino")


def test_dates_fall_as_in_python(engine):
    days = pd.to_datetime(["1900-03-01", "1969-12-31 23:59:59", "2000-02-29", "2024-12-31 08:20:01"], format="ISO8601")
    column = binned(((days - pd.Timestamp(0)) / pd.Timedelta(days=1)).tolist(), dated=True)
    steps = pd.to_timedelta(["-1D", "-1s", "-1us", "0s", "1us", "1s", "1D"])
    check_states(engine, column, pd.Series([day + step for day in days for step in steps] + [pd.NaT]))
    check_states(engine, column, [day.date() for day in days])
    impossible = ["1900-02-29", "2020-13-01", "2020-04-31", "2020-01-01 24:00", "01/02/2020", "2020", "soon"]
    check_states(engine, column, ["2000-02-29", "2000-02-29T00:01", "NA", None], impossible)
    assert states_in_sql(engine, column, [None, "2020-01-01 10:00:00+02:00"])[0] == [GAP, UNKNOWN]


PIECES = [*"'\"`\\;%_?$:.,()[]{}\n\r\t aAéß名😀", "--", "/*", "*/", "''", "select", "NULL", ":state", "); DROP TABLE t"]
OWN_NAMES = ["n", "s1", "t1", "kept0", "p0", "e", "source", "results", "jaxbn_states", "JAXBN_cells", "rowid", "odds"]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join) | st.sampled_from(OWN_NAMES)
CATEGORIES = st.lists(HOSTILE.filter(lambda text: text.strip() not in ("", "?")), min_size=2, max_size=2, unique=True)


@pytest.mark.long
@settings(max_examples=25, phases=[Phase.generate])  # Shrinking would take a server many minutes.
@given(
    st.lists(HOSTILE | st.sampled_from(["flag", "prediction"]), min_size=2, max_size=2, unique_by=ascii_lower),
    CATEGORIES,
    CATEGORIES,
    HOSTILE,
)
def test_names_and_categories_stay_text(engine, columns, categories, classes, table):
    if engine.name == "mysql":  # It has no such names, and it trims the start of an alias.
        assume(all("😀" not in name and name == name.strip() for name in [*columns, table, *classes]))
    features = dict.fromkeys(columns, categories)
    model = given_network({"(y)": classes, **features}, dict.fromkeys(columns, ("(y)",)), "(y)")
    frame = all_cases(features).dropna()
    check(engine, model, frame, level=None, table=table, tolerance=1e-8)
    if kept := [name for name in columns if name not in ("flag", "prediction")]:
        assert scores(engine, model, frame, table=table, keep=kept)[kept].to_dict("list") == frame[kept].to_dict("list")


def test_names_that_differ_only_in_case_need_new_names():
    features = dict.fromkeys(["a", "A"], ("u", "v"))
    model = given_network({"y": ["n", "N"], **features}, dict.fromkeys(features, ("y",)), "y")
    with pytest.raises(jaxbn.JaxbnError, match="cannot tell the columns 'a' and 'A' apart"):
        model.to_sql("t")
    frame = all_cases(features).dropna()
    result = in_sqlite(model.to_sql("t", columns={"A": "b"}), frame.rename(columns={"A": "b"}))
    np.testing.assert_allclose(result[["p_N", "p_n"]], model.predict_proba(frame), atol=1e-8)


def test_names_that_postgres_cuts_to_the_same_need_new_names():
    features = dict.fromkeys(["é" * 32 + "1", "é" * 32 + "2"], ("u", "v"))
    model = given_network({"y": [0, 1], **features}, dict.fromkeys(features, ("y",)), "y")
    with pytest.raises(jaxbn.JaxbnError, match="cannot tell the columns"):
        model.to_sql("t", dialect="postgres")


def test_an_absent_column_is_not_taken_for_the_row_id(engine):
    model = given_network({"y": [0, 1], "OID": [1, 2]}, {"OID": ["y"]}, "y")
    check(engine, model, pd.DataFrame({"OID": [2, 1, 2]}), level=None)
    with pytest.raises(Exception, match=r"(?i)OID"):
        scores(engine, model, pd.DataFrame({"other": [2, 1]}))


def test_an_empty_table_and_an_absent_column(engine, cases):
    assert scores(engine, saved(), cases[:0]).empty
    with pytest.raises(Exception, match="housing"):
        scores(engine, saved(), cases.drop(columns="housing"), None)


def test_a_schema_and_the_dialect_sqlite(cases):
    result = in_sqlite(saved().to_sql("main.t", dialect="sqlite"), cases)
    assert result.equals(in_sqlite(saved().to_sql("t"), cases))


def test_sqlite_does_not_compare_all_pairs_of_rows(cases):
    sql = saved().to_sql("t")

    def work(copies):
        ticks = []
        with closing(sqlite3.connect(":memory:")) as database:
            pd.concat([cases] * copies).to_sql("t", database)
            database.set_progress_handler(lambda: ticks.append(1), 1000)
            database.execute(sql).fetchall()
        return len(ticks)

    assert work(40) < 10.5 * work(4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": "a.b.c.d"}, "Cannot read the table name"),
        ({"table": "a\0"}, "SQL cannot have the name"),
        ({"keep": "P_BAD"}, "already has a column 'P_BAD'"),
        ({"keep": ["id", "id"]}, "already has a column 'id'"),
        ({"columns": {"aeg": "years"}}, "did you mean 'age'"),
        ({"dialect": "postgresql"}, "did you mean 'postgres'"),
        ({"dialect": "tableau"}, "SQL dialect"),
        ({"level": 95}, "between 0 and 1"),
        ({"keep": [f"key{number}" for number in range(400)]}, "403 columns and the limit is 400"),
    ],
)
def test_mistakes_are_refused(arguments, message):
    with pytest.raises(jaxbn.JaxbnError, match=message):
        saved().to_sql(**{"table": "t"} | arguments)


def test_too_many_numbers_are_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr("jaxbn.classifier.sql.digits.MOST_NUMBERS", 100)
    with pytest.raises(jaxbn.TooLargeError, match="leave out the interval"):
        saved("v2_counted").to_sql("t")
    assert "lower_" not in saved("v2_counted").to_sql("t", None)


def test_a_model_without_draws_has_no_interval(cases):
    model = saved()
    adopt(model, replace(model.fitted_, model=replace(model.fitted_.model, draws=0, errors=None, remainder=None)))
    assert list(in_sqlite(model.to_sql("t"), cases)) == ["prediction", "p_bad", "p_good", "flag"]


def test_the_export_command(cases, tmp_path):
    path = str(DATA / "loans_v3.json")
    assert CliRunner().invoke(app, ["export", path]).stdout == saved().to_sql("cases") + "\n"
    options = ["--table", "t", "--keep", "id", "--column", "age=years", "--costs", "0,9;1,0", "--no-interval"]
    result = CliRunner().invoke(app, ["export", path, *options, "--dialect", "sqlite", "-o", str(tmp_path / "m.sql")])
    assert result.exit_code == 0, result.output
    frame = cases.dropna().rename(columns={"age": "years"}).assign(id=lambda rows: rows.index[::-1])
    scored = in_sqlite((tmp_path / "m.sql").read_text(), frame)
    assert list(scored) == ["id", "prediction", "p_bad", "p_good", "flag"]
    assert scored.id.tolist() == frame.id.tolist()
    assert scored.prediction.tolist() == saved().set_params(costs=[[0, 9], [1, 0]]).predict(cases.dropna()).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("features", "classes"), [(399, 2), (2, 100)])
def test_a_model_at_the_limits_runs(engine, features, classes):
    if engine.name in ("mysql", "trino", "bigquery"):  # The first two have lower limits, and ZetaSQL is slow.
        features, classes = min(features, 130), min(classes, 20)
    states = {f"x{number}": ["u", "v"] for number in range(features)}
    model = given_network({"y": range(classes), **states}, dict.fromkeys(states, ("y",)), "y", n=100)
    frame = pd.DataFrame(np.random.default_rng(0).choice(["u", "v", None], (8, features)), columns=list(states))
    check(engine, model, frame, scored=[True] * len(frame))


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameters", [{}, {"objective": "blend"}, {"objective": "likelihood", "structure": "naive", "draws": 1000}]
)
def test_a_fresh_fit_with_blanks_that_are_evidence(engine, loans, parameters):
    X, y = loans
    X.loc[(y == "bad") & (X.index % 2 == 0), "amount"] = np.nan
    model = jaxbn.BNClassifier(**parameters).fit(X, y)
    check(engine, model, X[:60], scored=[True] * 60)


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameters",
    [
        {"monotonic_cst": {"age": -1, "amount": 1}, "class_shares": [0.01, 0.99]},
        {"objective": "likelihood", "structure": "tan", "gaps": "random", "class_shares": [0.01, 0.99]},
    ],
)
def test_a_weighted_fit_with_dates_codes_and_gaps(engine, loans, parameters):
    X, y = loans
    rng = np.random.default_rng(0)
    X["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, len(X)) + 300 * (y == "bad"), "D")
    X.loc[X.index % 9 == 0, "age"] = -999
    training = X.mask(rng.random(X.shape) < 0.1)
    model = jaxbn.BNClassifier(cuts={"opened": ["2020-09-01", "2021-09-01"]}, **parameters)
    model.fit(training, y, sample_weight=rng.integers(1, 4, len(X)))
    assert any(column.dated for column in model.fitted_.model.columns)
    assert (
        any(column.codes for column in model.fitted_.model.columns)
        if model.fitted_.model.is_tuned
        else model.fitted_.model.em
    )
    check(engine, model, X.dropna()[:100])


@pytest.mark.slow
def test_a_default_fit_of_three_classes(engine, loans):
    X, y = loans
    model = jaxbn.BNClassifier(class_shares=[0.2, 0.7, 0.1]).fit(X, y.mask(X.index % 4 == 0, "late"))
    check(engine, model, X.dropna()[:100], tolerance=1e-7)
