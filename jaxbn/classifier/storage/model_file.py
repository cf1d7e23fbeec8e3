"""The model file: JSON, described in docs/files.md. Loading it runs no code."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxbn.classifier.fitted.counted import CountedModel
from jaxbn.classifier.fitted.model import Model, integers_if_possible
from jaxbn.classifier.fitted.profile import Profile
from jaxbn.classifier.fitted.tuned import TunedModel, tuned_support
from jaxbn.classifier.storage import draws_file, profile_file
from jaxbn.classifier.storage.migrations import migrated
from jaxbn.core.learning.gaps import Dependence
from jaxbn.core.model.layout import layout, span
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import match, storable
from jaxbn.errors import JaxbnError, check_count
from jaxbn.methods.intervals.stored_draws import SharedWeights
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.hidden import with_hidden, without_hidden
from jaxbn.tables.columns.classes import class_array
from jaxbn.tables.columns.column import Column
from jaxbn.tables.io.files import PathLike

FORMAT = "jaxbn-model"
"""The format's name. It comes first in the file, so a damaged model can be told from a file of another kind."""
VERSION = 4
"""The version that is written. `migrations` says what the earlier versions lack."""


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def to_text(model: Model, profile: Profile | None, estimator: Mapping[str, Any]) -> str:
    """The file of `model`, with the estimator's own fields, which must be plain JSON values."""
    method = model.own_method if model.draws else None
    intervals: dict[str, Any] = {"draws": model.draws, "seed": model.seed, "method": method}
    losses = scores = remainder = expected = None
    if isinstance(model, TunedModel):
        counts = [rows.ravel() for rows in model.support]
        draws: Any = model.errors
        losses = model.losses.tolist()
        scores = None if model.scores is None else model.scores.tolist()
        remainder = model.remainder and draws_file.remainder_to_json(model.remainder)
        if model.unshrunk:
            intervals["unshrunk"] = draws_file.packed_to_json(model.unshrunk.deviations)
    elif isinstance(model, CountedModel):
        intervals["families"] = model.families
        counts = [model.counts[span(model.structure, name)] for name in model.structure.variables]
        draws = model.em or model.shared
        expected = model.em and model.em.expected.tolist()
    if model.draws:
        intervals |= draws_file.to_json(draws)
    content = {
        "target": model.target,
        "hidden": model.hidden,
        "classes": model.classes.tolist(),
        "class_factors": None if model.factors is None else model.factors.tolist(),
        "prior": model.prior,
        "estimator": estimator,
        "variables": list(_variables_to_json(model, counts)),
        "losses": losses,
        "scores": scores,
        "intervals": intervals,
        "remainder": remainder,
        "sums_out_gaps": model.sums_out_gaps,
        "expected_counts": expected,
        "bias": model.bias,
        "profile": profile and profile_file.to_json(profile),
    }
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(content), "model": content}
    return json.dumps(document, allow_nan=False) + "\n"


def _variables_to_json(model: Model, counts: list[np.ndarray]) -> Iterator[dict[str, Any]]:
    structure = model.structure
    columns = {column.name: column for column in model.columns}
    for (name, states), table_counts in zip(structure.states.items(), counts, strict=True):
        column = columns.get(name, Column(name, ()))  # The target and a hidden variable have no column.
        yield {
            "name": name,
            "states": [state if type(state) is float else storable(state) for state in states],
            "parents": structure.parents[name],
            "cuts": column.cuts,
            "range": column.seen,
            "codes": [storable(code) for code in column.codes],
            "blank": column.blank,
            "pooled": column.pooled,
            "dated": column.dated,
            "day_first": column.day_first,
            "table": model.probs[span(structure, name)].tolist(),
            "counts": table_counts.tolist(),
        }


def from_text(raw: bytes, path: PathLike) -> tuple[Model, Profile | None, dict[str, Any]]:
    """The model, the profile of its training rows if it has one, and the estimator's own fields. Errors name `path`."""
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError):
        fault = "is damaged or cut short" if FORMAT.encode() in raw[:100] else "is not a jaxbn model file"
        raise JaxbnError(f"{path} {fault}; use a file that `jaxbn fit` or `save` wrote.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise JaxbnError(f"{path} is not a jaxbn model file; use a file that `jaxbn fit` or `save` wrote.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise JaxbnError(
            f"{path} has format version {version}, newer than the {VERSION} this jaxbn reads; upgrade jaxbn."
        )
    if version == 1:
        raise JaxbnError(f"{path} has format version 1, which was never released; fit the model again.")
    try:
        if version not in (2, 3, VERSION) or document["sha256"] != _checksum(document["model"]):
            raise ValueError("its content does not match its checksum and version")
        content = migrated(document["model"], version)
        model = _model(content)
        profile = None if content["profile"] is None else profile_file.from_json(content["profile"], model)
        return model, profile, dict(content["estimator"])
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise damaged(path, error) from None


def damaged(path: PathLike, error: Exception) -> JaxbnError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return JaxbnError(f"{path} is damaged ({cause}); restore it or fit the model again.")


def _model(content: Mapping[str, Any]) -> Model:
    variables = content["variables"]
    target = content["target"]
    intervals = content["intervals"]
    hidden = content["hidden"]
    structure = Structure({v["name"]: v["states"] for v in variables}, {v["name"]: v["parents"] for v in variables})
    counts = [np.array(variable["counts"], float) for variable in variables]
    if any((table < 0).any() for table in counts):
        raise ValueError("a table does not hold probabilities and counts")
    states = structure.states[target]
    if sorted(match(content["classes"], states)) != list(range(len(states))):
        raise ValueError("the classes are not the target's states")
    visible = structure if hidden is None else without_hidden(structure)
    if hidden is not None and structure != with_hidden(visible, target, structure.shape(hidden)[-1]):
        raise ValueError("its hidden variable is not a parent of every feature")
    fields: dict[str, Any] = {
        "structure": structure,
        "target": target,
        "classes": class_array(content["classes"]),
        "columns": tuple(_column(v, structure) for v in variables if v["name"] not in (target, hidden)),
        "probs": _tables(variables, structure),
        "prior": float(content["prior"]),
        "draws": check_count(intervals["draws"], "draws", 0),
        "seed": int(intervals["seed"]),
        "hidden": hidden,
        "sums_out_gaps": bool(content["sums_out_gaps"]),
    }
    if content["class_factors"] is not None:
        fields["factors"] = np.array(content["class_factors"], float).reshape(len(states))
        if not (fields["factors"] > 0).all():
            raise ValueError("a class's factor is not above 0")
    # In the file, a counted model is one without losses.
    if content["losses"] is None:
        cells = integers_if_possible(np.hstack(counts).reshape(structure.cells))
        fields["families"] = draws_file.families_from_json(intervals)
        if content["bias"] is not None:
            fields["bias"] = Dependence(*(structure.variables[structure.index(name)] for name in content["bias"]))
        if content["expected_counts"] is not None:
            em = draws_file.em_refits_from_json(intervals, structure, content["expected_counts"])
            return CountedModel.build(counts=cells, shared=SharedWeights.none(), em=em, **fields)
        shared = draws_file.shared_weights_from_json(intervals, structure, cells)
        return CountedModel.build(counts=cells, shared=shared, **fields)
    if any(rows.shape != (len(states),) for rows, states in zip(counts, visible.states.values(), strict=False)):
        raise ValueError("a table's counts have the wrong size")
    remainder = content["remainder"]
    errors = draws_file.errors_from_json(intervals, structure, target) if intervals["draws"] else None
    if content["scores"] is not None:
        fields["scores"] = np.array(content["scores"], float).reshape(visible.cells)
        if not (np.isfinite(fields["scores"]).all() and decomposable(visible, target)):
            raise ValueError("its scores do not fit its graph")
    return TunedModel(
        support=tuned_support(structure, counts),
        losses=np.array(content["losses"], float),
        errors=errors,
        unshrunk=draws_file.unshrunk_from_json(intervals["unshrunk"], errors) if "unshrunk" in intervals else None,
        remainder=None if remainder is None else draws_file.remainder_from_json(remainder, visible, target),
        **fields,
    )


def _tables(variables: list[Mapping[str, Any]], structure: Structure) -> np.ndarray:
    for variable in variables:
        if len(variable["table"]) != structure.size(variable["name"]):
            raise ValueError(f"the table of {variable['name']!r} has the wrong size")
    probs = np.concatenate([np.array(variable["table"], float) for variable in variables])
    sums = np.add.reduceat(probs, layout(structure).rows.starts)
    if (probs < 0).any() or not (np.isclose(sums, 1) | (sums == 0)).all():
        raise ValueError("a table does not hold probabilities and counts")
    return probs


def _column(variable: Mapping[str, Any], structure: Structure) -> Column:
    cuts = variable["cuts"]
    seen = variable["range"]
    return Column(
        name=variable["name"],
        states=structure.states[variable["name"]],
        cuts=None if cuts is None else tuple(map(float, cuts)),
        seen=None if seen is None else (float(seen[0]), float(seen[1])),
        codes=tuple(map(float, variable["codes"])),
        blank=bool(variable["blank"]),
        pooled=bool(variable["pooled"]),
        dated=bool(variable["dated"]),
        day_first=variable["day_first"],
    )
