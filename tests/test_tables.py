import gzip
import io

import pandas as pd
import pytest

from jaxbn import JaxbnError, Notice, read_table
from jaxbn.io.tables import write_table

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
        CLEAN.encode("cp1252"),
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
    assert read("a,b\n,\n1,2\n").to_dict("list") == {"a": [None, "1"], "b": [None, "2"]}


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
        ("a;b\n1,234;x\n", "'1,234' in column 'a' could have"),
        ("a;b\n1,5;x\n2.5;y\n", "mixes decimal points and commas"),
        (b"PK\x03\x04\x00\x00\x81\x8d", "not text"),
    ],
)
def test_faults_name_the_file_and_cause(read, content, message):
    with pytest.raises(JaxbnError, match=f"table.csv.*{message}"):
        read(content)


def test_the_decimal_mark_can_be_given(read):
    assert [read("a;b\n1,234;x\n", decimal=mark).a[0] for mark in ",."] == ["1.234", "1234"]


def test_written_text_is_not_a_formula():
    out = io.StringIO()
    write_table(pd.DataFrame({"prediction": ["=1+1", "@x", "-", "-1", None], "p": 0.5}), out)
    assert out.getvalue().split() == ["prediction,p", "'=1+1,0.5", "'@x,0.5", "-,0.5", "-1,0.5", ",0.5"]
