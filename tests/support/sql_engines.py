"""Starts each SQL engine for the tests and the benchmarks, loads a frame into it, and runs a statement.

A server lives in a temporary folder, and listens only on a Unix socket or on loopback.
"""

import importlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

NAMES = ("sqlite", "duckdb", "postgres", "mysql", "spark", "trino", "bigquery")
NOBODY = 65534
"""PostgreSQL will not run as root, so root runs it as this user."""
TYPES = {
    "bool": ("BOOLEAN", "BOOLEAN", "BOOLEAN", "BOOL"),
    "int64": ("BIGINT", "BIGINT", "BIGINT", "INT64"),
    "float": ("REAL", "FLOAT", "REAL", "FLOAT64"),
    "double": ("DOUBLE PRECISION", "DOUBLE", "DOUBLE", "FLOAT64"),
    "date32": ("DATE", "DATE", "DATE", "DATE"),
    "timestamp": ("TIMESTAMP", "DATETIME(6)", "TIMESTAMP(6)", "DATETIME"),
    "string": ("TEXT", "TEXT", "VARCHAR", "STRING"),
}
"""Each of Arrow's types in PostgreSQL, MySQL, Trino and ZetaSQL."""


class NotInstalled(Exception):
    pass


class Engine(NamedTuple):
    name: str
    load: Callable[[pd.DataFrame, str], None]
    """Makes the frame the table of this name, in place of any earlier one."""
    run: Callable[[str], pd.DataFrame]

    @property
    def dialect(self) -> str:
        """SQLite is given the default statement, which is DuckDB's."""
        return "duckdb" if self.name == "sqlite" else self.name

    def __call__(self, sql: str, frame: pd.DataFrame, table: str = "t") -> pd.DataFrame:
        self.load(frame, table)
        return self.run(sql)


@contextmanager
def started(name: str) -> Iterator[Engine]:
    starters = dict(zip(NAMES, [_sqlite, _duckdb, _postgres, _mysql, _spark, _trino, _zetasql], strict=True))
    with tempfile.TemporaryDirectory() as folder, contextmanager(starters[name])(Path(folder)) as (load, run):
        yield Engine(name, load, run)


def _sqlite(folder: Path) -> Iterator[tuple]:
    with closing(sqlite3.connect(":memory:")) as database:

        def load(frame: pd.DataFrame, table: str) -> None:
            database.execute(f"DROP TABLE IF EXISTS {_quoted(table)}")
            frame.to_sql(table, database, index=False)

        yield load, lambda sql: _fetched(database.cursor(), sql)


def _duckdb(folder: Path) -> Iterator[tuple]:
    with _module("duckdb").connect(config={"threads": 1}) as database:

        def load(frame: pd.DataFrame, table: str) -> None:
            database.register("frame to load", frame)
            database.execute(f'CREATE OR REPLACE TABLE {_quoted(table)} AS FROM "frame to load"')

        yield load, lambda sql: _fetched(database, sql)


def _postgres(folder: Path) -> Iterator[tuple]:
    psycopg = _module("psycopg")
    initdb = Path(_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))))
    user: dict[str, Any] = {"cwd": folder}
    if os.geteuid() == 0:
        os.chown(folder, NOBODY, NOBODY)
        user |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    options = ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
    subprocess.run([initdb, "data", *options], check=True, stdout=subprocess.DEVNULL, **user)
    command = [initdb.resolve().with_name("postgres"), "-D", "data", "-F", "-h", "", "-k", folder, "-p", "5432"]

    def connect() -> Any:
        return psycopg.connect(host=str(folder), port=5432, user="test", dbname="postgres", autocommit=True)

    with _server(command, folder, connect, user) as database:
        cursor = database.cursor()
        yield _inserter(cursor, 0, '"'), lambda sql: _fetched(cursor, sql)


def _mysql(folder: Path) -> Iterator[tuple]:
    pymysql = _module("pymysql")
    command = [_program("mysqld"), "--no-defaults", f"--datadir={folder}/data", *["--user=root"] * (os.geteuid() == 0)]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    command += ["--skip-networking", "--mysqlx=OFF", "--skip-log-bin", f"--socket={folder}/socket"]

    def connect() -> Any:
        return pymysql.connect(unix_socket=f"{folder}/socket", user="root", ssl_disabled=True, autocommit=True)

    with _server(command, folder, connect, {}) as database:
        cursor = database.cursor()
        cursor.execute("CREATE DATABASE test")
        cursor.execute("USE test")
        yield _inserter(cursor, 1, "`"), lambda sql: _fetched(cursor, sql)


def _spark(folder: Path) -> Iterator[tuple]:
    builder = _module("pyspark.sql").SparkSession.builder.master("local[2]")
    settings = {"driver.bindAddress": "127.0.0.1", "driver.host": "127.0.0.1", "sql.warehouse.dir": str(folder)}
    settings |= {"ui.enabled": "false", "ui.showConsoleProgress": "false", "log.level": "OFF"}
    with builder.config(map={f"spark.{key}": value for key, value in settings.items()}).getOrCreate() as spark:

        def load(frame: pd.DataFrame, table: str) -> None:
            path = f"{tempfile.mkdtemp(dir=folder)}/rows.parquet"
            pq.write_table(_arrow(frame.set_axis(range(frame.shape[1]), axis=1)), path, coerce_timestamps="us")
            spark.read.parquet(path).toDF(*frame).createOrReplaceTempView(_quoted(table, "`"))

        def run(sql: str) -> pd.DataFrame:
            result = spark.sql(sql)
            return pd.DataFrame(map(tuple, result.collect()), columns=result.columns)

        yield load, run


def _trino(folder: Path) -> Iterator[tuple]:
    trino = _module("trino")
    home = Path(_program("trino-server")).parent.parent / "opt" / "trino-server"  # This is conda-forge's layout.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "etc" / "catalog").mkdir(parents=True)
    (folder / "etc" / "catalog" / "memory.properties").write_text("connector.name=memory")
    (folder / "plugin").mkdir()
    (folder / "plugin" / "memory").symlink_to(home / "plugin" / "memory")
    settings = {"node.environment": "test", "node.bind-ip": "127.0.0.1", "node.internal-address": "127.0.0.1"}
    settings |= {"http-server.http.port": str(port), "discovery.uri": f"http://127.0.0.1:{port}"}
    settings |= {"query.max-length": "10000000"}
    (folder / "config").write_text("\n".join(f"{key}={value}" for key, value in settings.items()))
    java = [_program("java"), "-Xmx4G", "-Dfile.encoding=UTF-8", "-Djdk.attach.allowAttachSelf=true", "-Dconfig=config"]

    def connect() -> Any:
        database = trino.dbapi.connect("127.0.0.1", port, "test", catalog="memory", schema="default", max_attempts=1)
        _fetched(database.cursor(), "CREATE TABLE IF NOT EXISTS ready AS SELECT 1 AS one")
        return database

    with _server(
        [*java, "-cp", f"{home}/lib/*", "io.trino.server.TrinoServer"], folder, connect, {"cwd": folder}
    ) as db:

        def load(frame: pd.DataFrame, table: str) -> None:
            """The rows go as one text of JSON, which Trino reads far sooner than VALUES."""
            rows = _arrow(frame)
            texts = [[cell if cell is None else _text(cell) for cell in row] for row in _rows(rows)]
            cells = [
                f"CAST(cells[{place}] AS {_type(column, 2)}) AS {_quoted(column.name)}"
                for place, column in enumerate(rows.schema, 1)
            ]
            array = f"CAST(JSON_PARSE({_quoted(json.dumps(texts), chr(39))}) AS ARRAY(ARRAY(VARCHAR)))"
            _fetched(db.cursor(), f"DROP TABLE IF EXISTS {_quoted(table)}")
            select = f"SELECT {', '.join(cells)} FROM UNNEST({array}) AS loaded (cells)"
            _fetched(db.cursor(), f"CREATE TABLE {_quoted(table)} AS {select}")

        yield load, lambda sql: _fetched(db.cursor(), sql)


def _zetasql(folder: Path) -> Iterator[tuple]:
    """ZetaSQL is Google's analyser of BigQuery's language. It comes with a slow evaluator, which gives the results."""
    api, types = _module("zetasql.api"), _module("zetasql.types")
    language = types.LanguageOptions.maximum_features()
    language.product_mode = types.ProductMode.PRODUCT_EXTERNAL
    loaded = {}

    def load(frame: pd.DataFrame, table: str) -> None:
        """The table becomes a first step of the statement, since the evaluator's own tables cannot hold dates."""
        rows = _arrow(frame)
        kinds = [_type(column, 3) for column in rows.schema]
        fields = ", ".join(f"`{_escaped(name)}` {kind}" for name, kind in zip(frame, kinds, strict=True))
        texts = [["NULL" if cell is None else f"'{_escaped(str(cell))}'" for cell in row] for row in _rows(rows)]
        structs = ", ".join(f"STRUCT({', '.join(map('CAST({} AS {})'.format, row, kinds))})" for row in texts)
        loaded["step"] = f"`{_escaped(table)}` AS (SELECT * FROM UNNEST(ARRAY<STRUCT<{fields}>>[{structs}]))"

    def run(sql: str) -> pd.DataFrame:
        functions = types.ZetaSQLBuiltinFunctionOptions(language_options=language)
        catalog = api.CatalogBuilder("test").with_builtin_functions(functions).build()
        options = types.AnalyzerOptions(language_options=language)
        builder = api.PreparedQuery.builder().set_analyzer_options(options).set_catalog(catalog)
        with builder.set_sql(f"WITH {loaded['step']}, {sql.removeprefix('WITH ')}").prepare() as query:
            rows = query.execute().to_proto().content.table_data.row
            cells = [[next((value for _, value in cell.ListFields()), None) for cell in row.cell] for row in rows]
            return pd.DataFrame(cells, columns=[column.name for column in query.columns])

    yield load, run


@contextmanager
def _server(command: list, folder: Path, connect: Callable[[], Any], options: dict[str, Any]) -> Iterator[Any]:
    """Runs a server, and gives a connection once it accepts one."""
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as process:
        try:
            deadline = time.monotonic() + 180
            while True:
                try:
                    database = connect()
                    break
                except Exception as error:
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{command[0]} did not start:\n{(folder / 'log').read_text()}") from error
                    time.sleep(0.1)
            with closing(database):
                yield database
        finally:
            process.terminate()


def _inserter(cursor: Any, engine: int, quote: str) -> Callable[[pd.DataFrame, str], None]:
    def load(frame: pd.DataFrame, table: str) -> None:
        rows, table = _arrow(frame), _quoted(table, quote)
        columns = ", ".join(f"{_quoted(column.name, quote)} {_type(column, engine)}" for column in rows.schema)
        cursor.execute(f"DROP TABLE IF EXISTS {table}")
        cursor.execute(f"CREATE TABLE loading ({columns})")
        try:
            cursor.executemany(f"INSERT INTO loading VALUES ({', '.join(['%s'] * len(rows.schema))})", _rows(rows))
        finally:
            cursor.execute(f"ALTER TABLE loading RENAME TO {table}")

    return load


def _fetched(cursor: Any, sql: str) -> pd.DataFrame:
    cursor.execute(sql)
    if cursor.description is None:
        return pd.DataFrame()
    return pd.DataFrame(list(cursor.fetchall()), columns=[column[0] for column in cursor.description])


def _arrow(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False)


def _rows(table: pa.Table) -> list[tuple]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _type(column: pa.Field, engine: int) -> str:
    return TYPES.get(str(column.type).split("[")[0], TYPES["string"])[engine]


def _text(cell: Any) -> str:
    """Trino reads an infinity only as JSON spells it."""
    return json.dumps(cell) if isinstance(cell, float) else str(cell)


def _quoted(name: str, quote: str = '"') -> str:
    return quote + name.replace(quote, quote * 2) + quote


def _escaped(text: str) -> str:
    return "".join(f"\\U{ord(character):08x}" for character in text)


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise NotInstalled(f"The package {name} is not installed.") from None


def _program(name: str, *folders: Path) -> str:
    if not (path := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *map(str, folders)]))):
        raise NotInstalled(f"The program {name} is not installed.")
    return path
