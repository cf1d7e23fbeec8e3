import copy
import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbn
from jaxbn import BNClassifier, JaxbnError, Structure
from jaxbn.classifier.storage.model_file import _checksum

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def path(tmp_path, loans):
    BNClassifier().fit(*loans).save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("classes", [[3, 7], [False, True], ["FALSE", "TRUE"], [1.0, 2.0], ["(18.9, 28.0]", "é"]])
def test_state_types_survive(tmp_path, classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "integers": pd.Categorical(rng.choice([10, 2], 80)),
            "booleans": rng.random(80) < 0.5,
            "text": rng.choice(["TRUE", "FALSE"], 80),
            "intervals": pd.cut(rng.uniform(19, 46, 80), 3),
            "mixed": [1, "a", 2.5, None] * 20,
        }
    )
    model = BNClassifier("naive", prior=1).fit(X, classes * 40)
    model.save(tmp_path / "model.json.gz")
    loaded = BNClassifier.load(tmp_path / "model.json.gz")
    pd.testing.assert_frame_equal(loaded.predict_table(X), model.predict_table(X), check_exact=True)
    assert loaded.network_.structure == model.network_.structure
    assert repr(loaded.classes_) == repr(model.classes_)


def test_edges_may_come_from_an_iterator(tmp_path, loans):
    X, y = loans
    BNClassifier(iter([("outcome", "age")]), prior=1, draws=0).fit(X[["age"]], y).save(tmp_path / "model.json")
    assert BNClassifier.load(tmp_path / "model.json").structure == [("outcome", "age")]


def test_settings_survive(tmp_path, loans):
    X, y = loans
    states = {"age": ["young", "old"], "outcome": ["good", "bad"]}
    for structure in ([("outcome", "age")], Structure(states, {"age": ["outcome"]})):
        model = BNClassifier(structure, cuts={"age": [40]}, costs=[[0, 5], [1, 0]], prior=1).fit(X[["age"]], y)
        model.save(tmp_path / "model.json")
        loaded = BNClassifier.load(tmp_path / "model.json")
        assert loaded.get_params() == model.get_params()
        pd.testing.assert_frame_equal(loaded.predict_table(X), model.predict_table(X))


@pytest.mark.slow
def test_the_file_does_not_grow_with_the_rows(tmp_path, loans):
    """Both tables have rows enough for every interaction, so their models have about as many cells."""
    sizes = []
    for copies in 20, 100:
        BNClassifier(bins=5, weighting="frequency").fit(*(pd.concat([part] * copies) for part in loans)).save(
            tmp_path / "model.json"
        )
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]


@pytest.mark.parametrize("name", ["v2_counted", "v2_laplace", "v2_refits", "v3", "v4"])
@pytest.mark.filterwarnings("ignore:The monotone constraints need not hold", "ignore:.*rare or unknown")
def test_files_of_each_version_open(name):
    model = BNClassifier.load(DATA / f"loans_{name}.json")
    expected = pd.read_csv(DATA / f"loans_{name}_predictions.csv")
    table = model.predict_table(expected[["age", "housing", "amount"]])
    pd.testing.assert_frame_equal(
        table, expected[table.columns], atol=1e-4 if name == "v2_counted" else 2e-3, check_dtype=False
    )


def test_damaged_foreign_and_newer_files(path):
    text = path.read_text()
    document = json.loads(text)

    def resealed(**changes):
        content = document["model"] | changes
        return json.dumps(document | {"model": content, "sha256": _checksum(content)})

    for content, message in [
        ("", "is empty"),
        (text[:500], "damaged or cut short"),
        (text.replace('"rent"', '"rant"'), "checksum"),
        (json.dumps(document | {"version": 99}), "version 99, newer"),
        (json.dumps(document | {"version": 1}), "never released"),
        (resealed(hidden="age"), "damaged"),
        (resealed(remainder=document["model"]["remainder"] | {"one_known": -1}), "damaged"),
        ("[1]", "not a jaxbn model"),
        ("age,housing\n", "not a jaxbn model"),
        (resealed(target="nothing"), "damaged"),
        (resealed(intervals={}), "damaged"),
        (resealed(intervals=document["model"]["intervals"] | {"columns": [[999]]}), "damaged"),
        (resealed(estimator={}), "damaged"),
    ]:
        path.write_text(content)
        with pytest.raises(JaxbnError, match=message):
            BNClassifier.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before, model = path.read_bytes(), BNClassifier.load(path).set_params(prior=2)

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


class OnlyPublicNames(pickle.Unpickler):
    """Refuses any module within jaxbn, as a release that had moved them all would."""

    def find_class(self, module, name):
        assert not module.startswith("jaxbn."), f"{module}.{name}"
        return super().find_class(module, name)


@pytest.mark.parametrize("labels", [["bad", "good"], [False, True], np.array([3, 7], np.int8), [1.0, 2.0]])
def test_a_pickle_names_no_module_and_keeps_the_predictions(loans, labels):
    X, y = loans
    model = BNClassifier(objective="likelihood").fit(X, np.array(labels)[(y == "good").to_numpy(int)])
    loaded = OnlyPublicNames(io.BytesIO(pickle.dumps(model))).load()
    pd.testing.assert_frame_equal(loaded.predict_table(X), model.predict_table(X), check_exact=True)
    assert loaded.classes_.dtype == model.classes_.dtype and loaded.get_params() == model.get_params()


def test_a_pickle_of_a_graph_an_objective_or_a_network_names_no_module():
    network = jaxbn.example_network("fig1")
    models = [BNClassifier(network.structure, objective=objective) for objective in (jaxbn.mccl, jaxbn.Blend(0.3))]
    (by_default, blended), loaded = OnlyPublicNames(io.BytesIO(pickle.dumps((models, network)))).load()
    assert by_default.objective == "mccl" and blended.objective.generative == 0.3
    assert blended.structure == loaded.structure == network.structure
    np.testing.assert_array_equal(loaded.probs, network.probs)


def test_a_subclass_keeps_its_type_in_a_pickle(loans):
    model = Subclass(objective="likelihood").fit(*loans)
    loaded = pickle.loads(pickle.dumps(model))
    assert type(loaded) is Subclass
    np.testing.assert_array_equal(loaded.predict_proba(loans[0]), model.predict_proba(loans[0]))


class Subclass(BNClassifier):
    pass


def test_a_model_of_format_2_that_was_saved_in_format_3_keeps_its_intervals(loans, tmp_path):
    document = json.loads((DATA / "loans_v2_laplace.json").read_text())
    content = document["model"] | {"hidden": None, "remainder": None}
    content["variables"] = [variable | {"codes": [], "blank": False} for variable in content["variables"]]
    path = tmp_path / "model.json"
    path.write_text(json.dumps(document | {"version": 3, "model": content, "sha256": _checksum(content)}))
    first, again = BNClassifier.load(DATA / "loans_v2_laplace.json"), BNClassifier.load(path)
    assert again.predictor_.bound.slack == first.predictor_.bound.slack == 10
    np.testing.assert_array_equal(again.predict_interval(loans[0]), first.predict_interval(loans[0]))


def test_a_shallow_copy_shares_the_fit(loans):
    model = BNClassifier(objective="likelihood", draws=0).fit(*loans)
    assert copy.copy(model).fitted_ is model.fitted_
