import datetime
import gzip
import io

import openpyxl
import pandas as pd
import pytest

from jaxbn import JaxbnError, Notice, TooLargeError, read_batches, read_table
from jaxbn.tables.io.writing import write_table

CLEAN = "city,amount,class\nZürich,1200.5,None\nGenève,?,mild\nMálaga,0.25,NA\n"
ROWS = [["Zürich", "1200.5", "None"], ["Genève", None, "mild"], ["Málaga", "0.25", "NA"]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("?", ""),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.5", '"$1,200.5"').replace("0.25", "25%"),
        CLEAN.replace("ü", "u\N{COMBINING DIAERESIS}").rstrip(),
    ],
)
def test_files_as_people_save_them(read, content):
    frame = read(content)
    assert list(frame) == ["city", "amount", "class"] and frame.to_numpy().tolist() == ROWS


def test_gzip_and_titles(read):
    assert read(gzip.compress(CLEAN.encode()), "table.csv.gz").to_numpy().tolist() == ROWS
    for title in ("Loans\n\n", "Loans,,\n,,\n", "Loans, 2020\n\n"):
        with pytest.warns(Notice, match="Line 3 is taken as the header"):
            assert read(title + CLEAN).to_numpy().tolist() == ROWS


@pytest.mark.parametrize("word", ["≤5", "Ωmega", "İz", "北京"])
def test_a_short_utf_8_file_is_never_taken_for_windows_1252(read, word):
    assert read(f"age,size\n54,{word}\n")["size"].tolist() == [word]


def test_narrow_files(read):
    assert read("age,y,,,\n30,a,,,\n31,b,,,\n32,a,see,the,note\n").age.tolist() == ["30", "31", "32"]
    assert read("age\n31\n").to_dict("list") == {"age": ["31"]}
    assert read(",age\n0,31\n").to_dict("list") == {"Unnamed: 0": ["0"], "age": ["31"]}
    assert read("a,b\n?,\n,\n\n1,2\n,\n").a.isna().tolist() == [True, True, False]
    assert read("age\n20\n\n70\n\n").age.isna().tolist() == [False, True, False]
    assert list(read("0,1\n1,0\n")) == ["0", "1"] and list(read("name,2019,2020\nu,5,6\n")) == ["name", "2019", "2020"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "a header but no rows"),
        (CLEAN + "Bern,3\n", "line 5 has 2 fields but the header has 3"),
        (CLEAN + "\nBern,3,4,mild\n", "line 6 has 4 fields"),
        ("amount\n1,5\n2,5\n", "line 2 has 2 fields"),
        (CLEAN + CLEAN, "line 5 repeats the header"),
        (CLEAN.replace("mild", '"mild'), "quote on line 3"),
        (CLEAN.replace("city", "class"), "'class' twice"),
        ("31,own,good\n45,rent,bad\n52,own,good\n", "line 1 looks like data"),
        ("a;b\n1,234;x\n", "'1,234' in column 'a' could have"),
        ("a;b\n1,5;x\n2.5;y\n", "mixes decimal points and commas"),
        (b"PK\x03\x04\x00\x00\x81\x8d", "not text"),
    ],
)
def test_faults_name_the_file_and_cause(read, content, message):
    with pytest.raises(JaxbnError, match=f"table.csv.*{message}"):
        read(content)


def test_the_decimal_mark_can_be_given(read):
    assert [float(read("a;b\n1,234;x\n", decimal=mark).a[0]) for mark in ",."] == [1.234, 1234]


def test_written_text_is_not_a_formula():
    out = io.StringIO()
    write_table(pd.DataFrame({"prediction": ["=1+1", "@x", "-", "-1", None], "p": 0.5}), out)
    assert out.getvalue().split() == ["prediction,p", "'=1+1,0.5", "'@x,0.5", "-,0.5", "-1,0.5", ",0.5"]


def test_markers_and_columns_kept_as_they_are(read):
    frame = read(
        "id,a,b\n1.000,-999,unknown\n2.000,-999.0,x\n3.000,2.5,x\n", missing=["-999", "unknown"], verbatim=["ID"]
    )
    assert frame.isna().to_numpy().tolist() == [[False, True, True], [False, True, False], [False] * 3]
    assert read('id,a\n"1,000",x\n', verbatim=["id"]).id[0] == "1,000"


def test_a_marker_that_is_a_word_leaves_the_other_words_for_nothing(read):
    frame = read("id,pain\n1,NA\n2,None\n3,-\n4,mild\n", missing=["NA"])
    assert frame.pain.isna().tolist() == [True, False, False, False]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Loans"], [], ["city", "amount", "class"], ["Zürich", 1200.5, "None"], ["Genève", None, "mild"]]:
        book.active.append(row)
    book.active.append([" Málaga", 0.25, "NA"])
    book.create_sheet("other").append(["day"])
    book["other"].append([datetime.date(2020, 1, 2)])
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(Notice) as notices:
        assert read_table(tmp_path / "a.xlsx").to_numpy().tolist() == ROWS
    assert "not 'other'" in str(notices[0].message) and "Line 3" in str(notices[1].message)
    assert read_table(tmp_path / "a.xlsx", sheet="other").day[0] == "2020-01-02"
    with pytest.raises(JaxbnError, match="did you mean 'other'"):
        read_table(tmp_path / "a.xlsx", sheet="Other")
    book["other"].append(["=1+1"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(JaxbnError, match="A3 has a formula with no saved value"):
        read_table(tmp_path / "a.xlsx", sheet="other")


def test_arff_keeps_declared_categories(read):
    text = "@relation r\n@attribute 'a b' {x, 'y z', w}\n@attribute n real\n@data\n'y z',1\n?,?\n"
    frame = read(text, "a.arff")
    assert frame["a b"].cat.categories.tolist() == ["x", "y z", "w"] and frame.isna().sum().tolist() == [1, 1]
    with pytest.raises(JaxbnError, match=r"a.arff, line 7 is not valid"):
        read(text + "v,2\n", "a.arff")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.arff", "a.csv.gz"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(JaxbnError, match=name):
        read(CLEAN, name)


def test_a_file_that_unpacks_past_the_limit(read, monkeypatch):
    monkeypatch.setattr("jaxbn.tables.io.files.MAX_BYTES", 1000)
    with pytest.raises(TooLargeError, match="limit of 1,000 bytes"):
        read(gzip.compress(CLEAN.encode() * 100), "a.csv.gz")


@pytest.mark.filterwarnings("ignore:.*is read as windows-1252")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_batches_add_up_to_the_whole(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr("jaxbn.tables.io.tables.LARGE", 10)
    monkeypatch.setattr("jaxbn.tables.io.tables.BATCH_CELLS", 30)
    text, path = "city;amount\r\nZürich;0,5\r\n" + '"two\nlines";1.200\r\nGenève;7\r\n' * 30, tmp_path / "a.csv"
    path.write_bytes(text.encode(encoding))
    batches = list(read_batches(path))
    assert len(batches) > 5
    pd.testing.assert_frame_equal(pd.concat(batches, ignore_index=True), read_table(path))
    path.write_bytes((text + "Bern\r\n").encode(encoding))
    with pytest.raises(JaxbnError, match="line 93 has 1 field"):
        list(read_batches(path))


def test_empty_rows_at_the_end_of_a_batch_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxbn.tables.io.tables.LARGE", 10)
    monkeypatch.setattr("jaxbn.tables.io.tables.BATCH_CELLS", 5)
    (tmp_path / "a.csv").write_text("a,b\n" + "".join(f"{k},x\n" + ",\n" * 3 * k for k in range(12)))
    found = pd.concat(read_batches(tmp_path / "a.csv"), ignore_index=True).a
    assert found.dropna().index.tolist() == [k + 3 * k * (k - 1) // 2 for k in range(12)]
    assert found.iloc[-1] == "11"


def test_a_code_page_is_named_or_given(read):
    with pytest.warns(Notice, match="read as windows-1252.*--encoding"):
        assert read(CLEAN.encode("cp1252")).to_numpy().tolist() == ROWS
    russian = "город,n\nПсков,1\n".encode("cp1251")  # noqa: RUF001
    assert read(russian, encoding="windows-1251").to_dict("list") == {"город": ["Псков"], "n": ["1"]}
    for encoding, message in ("utf-8", "is not utf-8 text"), ("cyrillic-9", "Unknown encoding"):
        with pytest.raises(JaxbnError, match=message):
            read(russian, encoding=encoding)


@pytest.fixture
def sheet(tmp_path):
    def sheet(rows, merged=(), **options):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for area in merged:
            book.active.merge_cells(area)
        book.save(tmp_path / "a.xlsx")
        return read_table(tmp_path / "a.xlsx", **options)

    return sheet


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_typed_cell_keeps_its_value(sheet, decimal):
    assert sheet([["a", "b"], [1.234, "x"], ["1,5", "y"]], decimal=decimal).a.astype(float).tolist() == [1.234, 1.5]


def test_a_worksheets_errors_are_gaps_and_its_escapes_are_read(sheet):
    found = sheet([["a", "n"], ["#N/A", 1], ["#VALUE!", 2], [], ["two_x000D_\nlines", 3]])
    assert found.a.isna().tolist() == [True, True, True, False] and found.a[3] == "two\r\nlines"


def test_merged_cells(sheet):
    body = [["north", 30, 5.5, "bad"], [None, 40, 6.5, "good"], ["south", 50, 7.5, "bad"]]
    assert sheet([["area", "age", "pay", "y"], *body], ["A2:A3"]).area.tolist() == ["north", "north", "south"]
    with pytest.warns(Notice, match="Line 2 is taken as the header"):
        noted = sheet(
            [["Loans", None, None, "May"], ["area", "age", "pay", "y"], *body, ["A note"]], ["A1:C1", "A6:D6"]
        )
    assert noted.y.isna().tolist() == [False, False, False, True]
    header = [["Loans"], ["area", "Applicant", None, "y"], [None, "age", "pay", None]]
    with pytest.warns(Notice) as notices:
        found = sheet(header + body, ["A1:D1", "A2:A3", "B2:C2", "D2:D3"])
    assert list(found) == ["area", "Applicant age", "Applicant pay", "y"] and len(found) == 3
    assert "Lines 2 and 3 have merged cells" in str(notices[0].message)


def test_arff_is_read_as_weka_reads_it(read):
    text = """@RELATION r % a comment
@attribute\tn\tinteger
@attribute m INTEGER [1,10]
@attribute day date "dd/MM/yyyy"
@attribute kind{a,'it\\'s, b',}
@data
2.7,3,"02/01/2020",a,
4\t5\t?\t'it\\'s, b' % so is this
1,2,?,?,{3}
{1 7}, {0.5}
"""
    with pytest.warns(Notice, match="The rows have weights"):
        frame = read(text, "a.arff")
    assert frame.n.tolist() == [2.7, 4, 1, 0] and frame.m.tolist() == [3, 5, 2, 7]
    assert frame.day[0] == pd.Timestamp("2020-01-02") and frame.kind.dropna().tolist() == ["a", "it's, b", "a"]
    assert frame["(weight)"].tolist() == [1, 1, 3, 0.5]


def test_parquet_folders_and_integer_categories(tmp_path):
    frame = pd.DataFrame({"grade": pd.Categorical([3, 1, 2, 1], ordered=True), "year": [2020, 2020, 2021, 2021]})
    frame.to_parquet(tmp_path / "one.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "one.parquet"), frame)
    frame.to_parquet(tmp_path / "parts", partition_cols=["year"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    for found in read_table(tmp_path / "parts"), pd.concat(read_batches(tmp_path / "parts")):
        assert found.to_numpy().tolist() == frame.to_numpy().tolist()
    (tmp_path / "many").mkdir()
    for part in range(12):
        pd.DataFrame({"n": [part]}).to_parquet(tmp_path / "many" / f"part.{part}.parquet")
    assert read_table(tmp_path / "many").n.tolist() == list(range(12))
    (tmp_path / "none").mkdir()
    with pytest.raises(JaxbnError, match="there is no Parquet file"):
        read_table(tmp_path / "none")


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("yy-MM-dd", "55-03-04", "1955-03-04"),
        ("yy-MM-dd", "30-03-04", "2030-03-04"),
        ("yy-MM-dd", "1955-3-4", "1955-03-04"),
        ("yyyy-MM-dd HH:mmZ", "2020-01-01 00:30+0130", "2019-12-31 23:00"),
        ("yyyy-MM-dd HH:mmXXX", "2020-01-01 00:30-05:30", "2020-01-01 06:00"),
        ("H:m:s.SSS", "1:2:3.5", "1970-01-01 01:02:03.005"),
        ("EEE MMM dd HH:mm:ss zzz yyyy", "Wed Jul 01 10:00:00 PDT 2020", "2020-07-01 17:00"),
        ("yyyy-MM-dd", "2020-01-02 and more", "2020-01-02"),
        ("yyyyMMddHHmm", "202001021314", "2020-01-02 13:14"),
        ("d MMMM yyyy h:mm a", "3 March 2020 12:05 AM", "2020-03-03 00:05"),
    ],
)
def test_arff_dates_and_escapes_are_those_of_weka(read, pattern, text, expected):
    """The expected values are what Weka 3.6.14 read."""
    content = f"@relation r\n@attribute d date '{pattern}'\n@attribute s string\n@data '{text}','caf\\351'\n"
    assert read(content, "a.arff").to_numpy().tolist() == [[pd.Timestamp(expected), "café"]]
    with pytest.raises(JaxbnError, match=r"line 4.*does not suit"):
        read(content.replace(text, "soon"), "a.arff")


def test_a_folder_from_polars_is_read_and_a_delta_table_refused(tmp_path):
    import polars as pl

    table = pl.DataFrame({"kind": ["a", "a", "b"], "day": [datetime.date(2020, 1, 2)] * 3, "x": [1.5, 2.5, 3.5]})
    table.write_parquet(tmp_path / "parts", partition_by=["kind", "day"])
    assert read_table(tmp_path / "parts").to_dict("list") == table.to_dict(as_series=False)
    (tmp_path / "parts" / "_delta_log").mkdir()
    for folder in tmp_path / "parts", tmp_path / "parts" / "kind=a":
        with pytest.raises(JaxbnError, match="Delta Lake table"):
            read_table(folder)
