import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbn
from jaxbn import JaxbnError, Network, Notice, Structure
from tests.support.oracles import random_network, random_rows

WEATHER = Structure({"rain": ["no", "yes"], "grass": ["dry", "damp", "wet"]}, {"grass": ["rain"]})


def test_structure_is_frozen_hashable_and_picklable():
    twin = pickle.loads(pickle.dumps(WEATHER))
    assert twin == WEATHER and hash(twin) == hash(WEATHER)
    assert twin.variables == ("rain", "grass") and twin.parents["rain"] == ()
    with pytest.raises(AttributeError):
        twin.variables = ()
    with pytest.raises(TypeError):
        twin.states["rain"] = ()
    assert Structure({"a": [0, 1]}, {}) != Structure({"a": [False, True]}, {})


@pytest.mark.parametrize(
    ("states", "parents", "message"),
    [
        ({"a": [0], "b": [0]}, {"a": ["b"], "b": ["a"]}, "cycle, a -> b -> a"),
        ({"a": [0]}, {"a": ["a"]}, "cycle"),
        ({"age": [0]}, {"age": ["agee"]}, "Unknown variable 'agee'; did you mean 'age'"),
        ({"a": [0]}, {"b": []}, "Unknown variable 'b'"),
        ({"a": [0, 0]}, {}, "distinct"),
        ({"a": []}, {}, "no states"),
        ({"a": "yes"}, {}, "list or tuple"),
        ({str(k): range(10) for k in range(12)}, {"0": [str(k) for k in range(1, 12)]}, "limit"),
    ],
)
def test_bad_structures_are_refused(states, parents, message):
    with pytest.raises(JaxbnError, match=message):
        Structure(states, parents)


def test_rounded_rows_are_renormalised_and_wrong_ones_named():
    network = Network.from_tables(WEATHER, {"rain": [0.5, 0.5], "grass": [[0.3333] * 3, [0, 0, 1]]})
    np.testing.assert_allclose(network.table("grass"), [[1 / 3] * 3, [0, 0, 1]], atol=1e-7)
    for grass, message in [
        ([[0, 0, 1], [0.3] * 3], "'grass', the row for rain=yes sums to 0.9"),
        ([[0, 0, 1], [-1, 1, 1]], "negative"),
        ([[0, 0, 1], [np.nan, 0, 1]], "nan"),
        ([[0.5, 0.5]] * 3, r"shape \(3, 2\).*need shape \(2, 3\)"),
        ([[1], [0, 1]], "rectangular"),
    ]:
        with pytest.raises(JaxbnError, match=message):
            Network.from_tables(WEATHER, {"rain": [0.5, 0.5], "grass": grass})
    with pytest.raises(JaxbnError, match="'grass' has no table"):
        Network.from_tables(WEATHER, {"rain": [0.5, 0.5]})


def test_tables_may_be_traced_and_batched():
    def build(p):
        return Network.from_tables(WEATHER, {"rain": [1 - p, p], "grass": np.full((2, 3), 1 / 3)})

    batch = jax.vmap(build)(np.array([0.1, 0.7]))
    np.testing.assert_allclose(batch.table("rain"), [[0.9, 0.1], [0.3, 0.7]], atol=1e-6)
    with pytest.raises(JaxbnError, match="vmap"):
        jaxbn.predict_proba(batch, "rain", np.array([[0, 0]]))


@pytest.mark.parametrize("kind", [pd.DataFrame, lambda columns: pytest.importorskip("polars").DataFrame(columns), dict])
def test_encode_takes_frames_with_gaps(kind):
    data = jaxbn.encode(WEATHER, kind({"grass": ["wet", None, "?", " Damp"], "other": [1, 2, 3, 4]}))
    assert data.tolist() == [[-1, 2], [-1, -1], [-1, -1], [-1, 1]]


def test_encode_matches_values_that_pandas_retyped():
    structure = Structure({"flag": ["TRUE", "FALSE"], "n": ["0", "1", "None"]}, {})
    assert jaxbn.encode(structure, {"flag": [False, True], "n": [1.0, "None"]}).tolist() == [[1, 1], [0, 2]]


def test_encode_reports_unknown_states():
    with pytest.warns(Notice, match=r"'grass' has the unknown 'mud' \(2 rows\)"):
        assert jaxbn.encode(WEATHER, {"grass": ["mud", "mud", "dry"]})[:, 1].tolist() == [-1, -1, 0]
    with pytest.raises(JaxbnError, match="'mud'"):
        jaxbn.encode(WEATHER, {"grass": "mud"}, unknown="error")


def test_decode_inverts_encode():
    structure = random_network(3).structure
    data = random_rows(structure, 50, missing=0.3)
    np.testing.assert_array_equal(jaxbn.encode(structure, jaxbn.decode(structure, data)), data)


@pytest.mark.parametrize("data", [[[0, 3]], [[2, 0]] * 70, [[-2, 0]], [[0.0, 1.0]], [[0]], [0, 1]])
def test_bad_data_is_refused_not_clamped(data):
    with pytest.raises(JaxbnError, match=r"code|Expected integers"):
        jaxbn.count(WEATHER, np.array(data))
