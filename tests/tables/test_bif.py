import numpy as np
import pytest

from jaxbn import JaxbnError, count, estimate, read_network, write_network
from jaxbn.tables.io.formats import bif

TEXT = """network lawn {
}
variable rain {
  type discrete [ 2 ] { 0, >=7.5 };
}
variable grass {
  type discrete [ 3 ] { None, Damp/Wet, NA };
}
probability ( rain ) {
  table 0.8, 0.2;
}
probability ( grass | rain ) {
  (>=7.5) 0.1, 0.2, 0.7;
  (0) 0.3333, 0.3333, 0.3333;
}
"""
GRASS = [[1 / 3] * 3, [0.1, 0.2, 0.7]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_are_matched_by_label(tmp_path, encoding):
    (tmp_path / "a.bif").write_text(TEXT, encoding, newline="\r\n")
    network = read_network(tmp_path / "a.bif")
    assert network.structure.states == {"rain": ("0", ">=7.5"), "grass": ("None", "Damp/Wet", "NA")}
    np.testing.assert_allclose(network.table("grass"), GRASS, atol=1e-7)


@pytest.mark.parametrize(
    "rows",
    ["table .3333 .1 // the child varies slowest\n .3333 .2 .3333 .7;", "default .1 .2 .7; (0) .3333 .3333 .3333;"],
)
def test_whole_tables_and_default_rows(rows):
    np.testing.assert_allclose(bif.parse(TEXT[: TEXT.index("(>=")] + rows + "}").table("grass"), GRASS, atol=1e-7)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.3333", "0.3", "'grass', the row for rain=0 sums to 0.9"),
        ("(0)", "(1)", "Line 14: Unknown state of rain '1'"),
        ("(0)", "(>=7.5)", "Line 14 repeats a row"),
        ("  (>=7.5) 0.1, 0.2, 0.7;\n", "", "no row for '>=7.5'"),
        ("0.8, 0.2", "0.8, 0.1, 0.1", "Line 10 has 3 numbers"),
        ("0.8,", "0.8.1,", "malformed"),
        ("  table 0.8, 0.2;", "", "'rain' has no table"),
        ("  table", "property function max; table", "noisy-max"),
        ("[ 3 ]", "[ 4 ]", "declares 4 states"),
        ("| rain", "| snow", "Unknown variable 'snow'"),
        ("( rain )", "( rain | grass )", "cycle"),
        ("variable grass", "variable rain", "second variable block"),
        ("0.3333;\n}", "", "Line 14 is not valid BIF"),
        (TEXT, "\n", "is empty"),
    ],
)
def test_faults_name_the_file_and_cause(tmp_path, old, new, message):
    (tmp_path / "a.bif").write_text(TEXT.replace(old, new))
    with pytest.raises(JaxbnError, match=f"a.bif.*{message}"):
        read_network(tmp_path / "a.bif")


def test_what_cannot_be_written_is_refused(tmp_path):
    network = bif.parse(TEXT)
    with pytest.raises(JaxbnError, match="no data reached"):
        write_network(estimate(count(network.structure, np.array([[0, 0]])), prior=0), tmp_path / "a.bif")
    with pytest.raises(JaxbnError, match="must end in"):
        write_network(network, tmp_path / "a.txt")
    assert not list(tmp_path.iterdir())
