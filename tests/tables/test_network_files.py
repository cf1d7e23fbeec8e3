"""Every network format, and the peers' objects."""

import logging

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxbn
from jaxbn import JaxbnError, Structure, TooLargeError, read_network, write_network
from tests.support.oracles import random_network, random_tables

FORMATS = ["bif", "xmlbif", "net", "xdsl"]
AWKWARD = ["(18.9, 28.0]", "<= 5", ">=7.5", "Asy/Patch", 'a "b" \\', "table", "node", "//", "-- %", "a\r\nb", "0", " é"]


def tables_by_name(network):
    """Each table with its axes in the order of their names."""
    structure = network.structure
    return {
        name: np.asarray(network.table(name)).transpose(np.argsort(structure.family(name)))
        for name in structure.variables
    }


def assert_same(network, other, tolerance=1e-6):
    assert dict(network.structure.states) == dict(other.structure.states)
    assert set(network.structure.edges) == set(other.structure.edges)
    theirs = tables_by_name(other)
    for name, table in tables_by_name(network).items():
        np.testing.assert_allclose(table, theirs[name], atol=tolerance)


@pytest.fixture
def read(tmp_path):
    def read(text, kind):
        (tmp_path / f"a.{kind}").write_text(text)
        return read_network(tmp_path / f"a.{kind}")

    return read


@pytest.mark.parametrize("kind", [*FORMATS, "xml.gz"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10_000), st.lists(st.text(), min_size=6, max_size=6, unique=True), st.permutations(AWKWARD))
def test_any_network_round_trips(tmp_path, kind, seed, names, labels):
    old = random_network(seed).structure
    renamed, labels = dict(zip(old.variables, names, strict=True)), list(dict.fromkeys([names[0], *labels]))
    states = {renamed[v]: labels[k : k + len(old.states[v])] for k, v in enumerate(old.variables)}
    structure = Structure(states, {renamed[v]: [renamed[p] for p in old.parents[v]] for v in old.variables})
    network = random_tables(structure, seed, zeros=0.3)
    write_network(network, tmp_path / f"a.{kind}")
    again = read_network(tmp_path / f"a.{kind}")
    assert again.structure == structure
    np.testing.assert_allclose(again.probs, network.probs, rtol=3e-7)


def peers(path, kind):
    gum, readers = pytest.importorskip("pyagrum"), pytest.importorskip("pgmpy.readwrite")
    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    yield jaxbn.from_pgmpy(getattr(readers, f"{kind.upper()}Reader")(str(path)).get_model())
    if kind != "xdsl":  # pyAgrum misreads the order of several parents there
        peer = gum.BayesNet()
        getattr(peer, "loadBIFXML" if kind == "xmlbif" else f"load{kind.upper()}")(str(path))
        yield jaxbn.from_pyagrum(peer)


@pytest.mark.parametrize("kind", FORMATS)
def test_the_peers_read_what_we_write(tmp_path, kind):
    states = {"years old": AWKWARD, "table": ["0", "1"], "y": ["None", "NA", "a_b"]}
    network = random_tables(Structure(states, {"y": ["table", "years old"]}), zeros=0.2)
    network = jaxbn.Network(network.structure, network.probs.at[0].set(1e-12).at[1].add(network.probs[0]))
    write_network(network, tmp_path / f"a.{kind}")
    for found in peers(tmp_path / f"a.{kind}", kind):
        assert found.structure.states["y"] == ("None", "NA", "a_b")
        years = next(name for name in found.structure.variables if name.startswith("years"))
        table = found.table("y")
        table = table if found.structure.parents["y"][1] == years else table.swapaxes(0, 1)
        np.testing.assert_allclose(table, network.table("y"), atol=1e-4)


def test_the_peers_objects():
    pytest.importorskip("pyagrum"), pytest.importorskip("pgmpy")
    network = jaxbn.example_network("fig1")
    gum, pgm = jaxbn.to_pyagrum(network), jaxbn.to_pgmpy(network)
    assert gum.cpt("Payment")[{"Income": "not_a", "Deposit": "b", "Payment": "c"}] == pytest.approx(0.45)
    assert pgm.get_cpds("Payment").get_value(Income="not_a", Deposit="b", Payment="c") == pytest.approx(0.45)
    assert_same(network, jaxbn.from_pyagrum(gum))
    assert_same(network, jaxbn.from_pgmpy(pgm))


def xdsl(node):
    roots = """<cpt id="a"><state id="t"/><state id="f"/><probabilities>0.5 0.5</probabilities></cpt>
        <cpt id="b"><state id="u"/><state id="v"/><state id="w"/><probabilities>0.2 0.3 0.5</probabilities></cpt>"""
    return f"<smile><nodes>{roots}{node}</nodes></smile>"


def test_deterministic_and_noisy_max_nodes_become_tables(read):
    states = '<state id="high"/><state id="low"/><state id="none"/><parents>a b</parents>'
    results = "high low none none low high"
    found = read(
        xdsl(f'<deterministic id="c">{states}<resultingstates>{results}</resultingstates></deterministic>'), "xdsl"
    )
    assert found.table("c").argmax(-1).tolist() == [[0, 1, 2], [2, 1, 0]]

    a, leak = [[0.6, 0.3, 0.1], [0, 0, 1]], [0.05, 0.15, 0.8]
    b = {2: [0.2, 0.2, 0.6], 0: [0.1, 0.4, 0.5], 1: [0, 0, 1]}
    parameters = " ".join(map(str, np.ravel([*a, *b.values(), leak])))
    node = f'<noisymax id="c">{states}<strengths>0 1 2 0 1</strengths><parameters>{parameters}</parameters></noisymax>'
    expected = np.zeros((2, 3, 3))
    for i, j, x, y, z in np.ndindex(2, 3, 3, 3, 3):
        expected[i, j, min(x, y, z)] += a[i][x] * b[j][y] * leak[z]
    np.testing.assert_allclose(read(xdsl(node), "xdsl").table("c"), expected, atol=1e-7)


NET = """class Rain { inputs = (); % a comment
  discrete node wet { label = "50% ; {"; states = ("" ""); subtype = boolean; }
  node mm { states = ("" ""); subtype = interval; state_values = (0 1 inf); }
  potential (wet | mm) { data = ((0.9 0.1) % mm="dry"; no
                                 (0.2 0.8)); }
  potential (mm |) { data = (0.5 0.5); }
}"""


def test_a_hugin_class_with_typed_nodes(read):
    network = read(NET, "net")
    assert dict(network.structure.states) == {"wet": ("false", "true"), "mm": ("0 - 1", "1 - inf")}
    np.testing.assert_allclose(network.table("wet"), [[0.9, 0.1], [0.2, 0.8]])


def xmlbif(variable='TYPE="nature"', outcomes=2, table="<DEFINITION><FOR>a</FOR><TABLE>0.5 0.5</TABLE></DEFINITION>"):
    states = "".join(f"<OUTCOME>s{k}</OUTCOME>" for k in range(outcomes))
    return f"<BIF><NETWORK><VARIABLE {variable}><NAME>a</NAME>{states}</VARIABLE>{table}</NETWORK></BIF>"


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("net", NET.replace("discrete", "continuous"), "'wet' is of the kind 'continuous'"),
        ("net", NET.replace("node mm", "decision mm"), "'mm' is of the kind 'decision'"),
        ("net", NET.replace("data = (0.5 0.5)", "experience = (3)"), "'mm' has no table"),
        ("net", NET.replace("0.2 0.8", "0.2"), "'wet' has 3 numbers, but needs 4"),
        ("net", NET.replace("(0.5 0.5)", "(" * 99 + "0.5 0.5" + ")" * 99), "nested past"),
        ("net", NET[:-10], "Line 6 is not valid Hugin NET"),
        ("xdsl", xdsl('<utility id="gain"/>'), "'gain' is of the kind 'utility'"),
        ("xdsl", xdsl('<equation id="x"/>'), "'x' is of the kind 'equation'"),
        ("xdsl", xdsl('<cpt id="c"><state id="s"/></cpt>'), "'c' has no table"),
        ("xdsl", xmlbif(), "is a <bif>, not a <smile>"),
        ("xml", xmlbif('TYPE="decision"'), "'a' is of the kind 'decision'"),
        ("xml", xmlbif(table=""), "'a' has no table"),
        ("xml", xmlbif(outcomes=1001), "1,001 states"),
        ("xml", xmlbif()[:-3], "not well formed .*line 1"),
        ("xml", '<!DOCTYPE BIF [<!ENTITY e "x">]>' + xmlbif(), "declares entities"),
        ("xml", "<BIF>" + "<a>" * 100, "nested past"),
    ],
)
def test_faults_name_the_file_and_cause(read, kind, text, message):
    with pytest.raises(JaxbnError, match=f"a.{kind}.*{message}"):
        read(text, kind)


def test_a_huge_table_is_refused_before_it_is_made(read):
    names = [f"v{k}" for k in range(29)]
    text = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in names)
    with pytest.raises(TooLargeError, match="'v0'"):
        read(text + f"probability (v0 | {', '.join(names[1:])}) {{ default 0.5, 0.5; }}", "bif")


def test_dot_keeps_text_as_text():
    assert '[label="a\\"\\\\N&amp;"];\n  n0 -> n1;' in jaxbn.to_dot(
        Structure({"x": [0], 'a"\\N&': [0]}, {'a"\\N&': ["x"]})
    )


@pytest.mark.parametrize(
    ("file", "same"),
    [
        ("net/alarm_bnlearn.net", "bnlearn/alarm.bif"),
        ("net/child_bnlearn.net", "bnlearn/child.bif"),
        ("xmlbif/alarm_genstar.xml", "bnlearn/alarm.bif"),
        ("xmlbif/asia_javabayes_v02.xml", "bif_dialects/asia_javabayes.bif"),
    ],
)
def test_one_network_in_two_formats(corpus, file, same):
    assert_same(read_network(corpus / "networks" / file), read_network(corpus / "networks" / same))


def test_the_corpus_refusals(corpus):
    for file, node in [("xmlbif/oil_wildcatter_decision.xml", "Testing"), ("xdsl/pinball_decision.xdsl", "decision")]:
        with pytest.raises(JaxbnError, match=node):
            read_network(corpus / "networks" / file)


def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path):
    text = (
        '<?xml version="1.0" encoding="ISO-8859-2"?><BIF VERSION="0.3"><NETWORK>'
        "<VARIABLE><NAME>Łódź</NAME><OUTCOME>a</OUTCOME><OUTCOME>b</OUTCOME></VARIABLE>"
        "<DEFINITION><FOR>Łódź</FOR><TABLE>0.5 0.5</TABLE></DEFINITION></NETWORK></BIF>"
    )
    (tmp_path / "a.xmlbif").write_bytes(text.encode("iso-8859-2"))
    assert read_network(tmp_path / "a.xmlbif").structure.variables == ("Łódź",)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_zero_that_rounding_made_negative(read, tmp_path, kind):
    write_network(
        jaxbn.Network.from_tables(Structure({"y": ["a", "b"]}, {}), {"y": [0.25, 0.75]}), tmp_path / f"b.{kind}"
    )
    text = (tmp_path / f"b.{kind}").read_text().replace("0.75", "1.0000001")
    assert read(text.replace("0.25", "-1.2e-7"), kind).probs.tolist() == [0, 1]
    with pytest.raises(JaxbnError, match="negative"):
        read(text.replace("0.25", "-1e-4"), kind)


def test_noisy_max_without_strengths_takes_the_states_in_their_order(read):
    node = (
        '<noisymax id="c"><state id="x"/><state id="y"/><parents>a</parents>{}'
        "<parameters>0.5 0.5 0 1 0.1 0.9</parameters></noisymax>"
    )
    np.testing.assert_allclose(read(xdsl(node.format("")), "xdsl").table("c")[:, 0], [0.55, 0.1], atol=1e-6)


def test_xdsl_states_without_identifiers_are_named_by_their_intervals(tmp_path):
    (tmp_path / "a.xdsl").write_text(
        '<smile version="1.0" id="a"><nodes><cpt id="height"><state id="" /><state id="medium" /><state id="" />'
        "<intervals>0 2 5 inf</intervals><probabilities>0.2 0.5 0.3</probabilities></cpt></nodes></smile>"
    )
    assert read_network(tmp_path / "a.xdsl").structure.states == {"height": ("0 - 2", "medium", "5 - inf")}
