"""The model file: JSON, described in docs/files.md. Loading it runs no code."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbn.classifier.spreads import SharedWeights
from jaxbn.columns.classes import class_array
from jaxbn.columns.column import Column
from jaxbn.errors import JaxbnError, check_count
from jaxbn.fitted.model import Model, integers_if_possible, support_of, support_shape
from jaxbn.io.files import PathLike, read_bytes, replacing
from jaxbn.loglinear.hidden import with_hidden, without_hidden
from jaxbn.model.layout import layout, span
from jaxbn.model.structure import Structure
from jaxbn.model.values import match, storable
from jaxbn.storage import draws_file

FORMAT = "jaxbn-model"
VERSION = 3
"""Version 2 is the same without special codes, blanks, dates, a hidden variable, fractional counts or a remainder."""


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def write(path: PathLike, model: Model, estimator: Mapping[str, Any]) -> None:
    """Save `model`, with the estimator's own fields, which must be plain JSON values."""
    structure = model.structure
    columns = {column.name: column for column in model.columns}
    variables = [
        {
            "name": name,
            "states": [state if type(state) is float else storable(state) for state in structure.states[name]],
            "parents": structure.parents[name],
            "cuts": columns[name].cuts if name in columns else None,
            "range": columns[name].seen if name in columns else None,
            "codes": [storable(code) for code in columns[name].codes] if name in columns else [],
            "blank": name in columns and columns[name].blank,
            "dated": name in columns and columns[name].dated,
            "day_first": columns[name].day_first if name in columns else None,
            "table": model.probs[span(structure, name)].tolist(),
            "counts": (rows.ravel() if model.counts is None else model.counts[span(structure, name)]).tolist(),
        }
        for name, rows in zip(structure.variables, model.support, strict=True)
    ]
    content = {
        "target": model.target,
        "hidden": model.hidden,
        "classes": model.classes.tolist(),
        "prior": model.prior,
        "estimator": estimator,
        "variables": variables,
        "losses": None if model.losses is None else model.losses.tolist(),
        "intervals": {"draws": model.draws, "seed": model.seed, **draws_file.to_json(model.spread)},
        "remainder": draws_file.remainder_to_json(model.remainder),
    }
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(content), "model": content}
    with replacing(path) as file:
        file.write(json.dumps(document, allow_nan=False) + "\n")


def read(path: PathLike) -> tuple[Model, dict[str, Any]]:
    raw = read_bytes(path)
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
        if version not in (2, VERSION) or document["sha256"] != _checksum(document["model"]):
            raise ValueError("its content does not match its checksum and version")
        return _model(document["model"]), dict(document["model"]["estimator"])
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise damaged(path, error) from None


def damaged(path: PathLike, error: Exception) -> JaxbnError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return JaxbnError(f"{path} is damaged ({cause}); restore it or fit the model again.")


def _model(content: Mapping[str, Any]) -> Model:
    variables = content["variables"]
    target = content["target"]
    intervals = content["intervals"]
    structure = Structure({v["name"]: v["states"] for v in variables}, {v["name"]: v["parents"] for v in variables})
    hidden = content.get("hidden")
    losses = None if content["losses"] is None else np.array(content["losses"], float)
    for v in variables:
        if len(v["table"]) != structure.size(v["name"]):
            raise ValueError(f"the table of {v['name']!r} has the wrong size")
    probs = np.concatenate([np.array(v["table"], float) for v in variables])
    counts = integers_if_possible(np.hstack([np.array(v["counts"], float) for v in variables]))
    if losses is None:
        support = support_of(structure, target, counts.reshape(structure.cells))
    else:
        shapes = {name: support_shape(structure, target, name, True) for name in structure.variables} | {hidden: (1, 1)}
        support = [integers_if_possible(np.array(v["counts"], float)).reshape(shapes[v["name"]]) for v in variables]
    sums = np.add.reduceat(probs, layout(structure).rows.starts)
    if (probs < 0).any() or (counts < 0).any() or not (np.isclose(sums, 1) | (sums == 0)).all():
        raise ValueError("a table does not hold probabilities and counts")
    names = content["classes"]
    states = structure.states[target]
    if sorted(match(names, states)) != list(range(len(states))):
        raise ValueError("the classes are not the target's states")
    if hidden is not None and structure != with_hidden(without_hidden(structure), target, structure.shape(hidden)[-1]):
        raise ValueError("its hidden variable is not a parent of every feature")
    columns = tuple(
        Column(
            v["name"],
            structure.states[v["name"]],
            None if v["cuts"] is None else tuple(map(float, v["cuts"])),
            None if v["range"] is None else (float(v["range"][0]), float(v["range"][1])),
            tuple(map(float, v.get("codes", ()))),
            bool(v.get("blank")),
            bool(v.get("dated")),
            v.get("day_first"),
        )
        for v in variables
        if v["name"] not in (target, hidden)
    )
    draws = check_count(intervals["draws"], "draws", 0)
    spread = draws_file.from_json(intervals, structure, target, counts) if draws else None
    if spread is not None and isinstance(spread, SharedWeights) != (losses is None):
        raise ValueError("its intervals are not those of its tables")
    classes = class_array(names)
    prior = float(content["prior"])
    seed = int(intervals["seed"])
    return Model(
        structure,
        target,
        classes,
        columns,
        probs,
        counts if losses is None else None,
        support,
        prior,
        spread,
        draws,
        seed,
        losses,
        remainder=draws_file.remainder_from_json(content.get("remainder"), structure, target, len(columns) + 1),
    )
