"""Brings the content of an older model file to today's format, so that no other code needs to know of old ones."""

from typing import Any

Content = dict[str, Any]

FORMAT_2_SLACK = 10.0
"""Format 2 kept no measure of a model's calibration, so it is trusted only to within this factor."""


def migrated(content: Content, version: int) -> Content:
    """The content of a file of this version, with every field that today's format has."""
    if version < 3:
        content = _from_format_2(content)
    if version < 4:
        content = _from_format_3(content)

    # A model that was fitted under format 2 lacks these two parts, even if it was later saved in format 3.
    if content["intervals"]["method"] == "laplace" and content["remainder"] is None:
        content = content | {"remainder": _no_remainder(content)}
    estimator = content["estimator"]
    if "columns" not in estimator["dialect"]:
        content = content | {"estimator": estimator | {"dialect": _spelt_by_column(estimator)}}
    return content


def _from_format_2(content: Content) -> Content:
    """Format 2 has no special codes, blanks, hidden variable or remainder."""
    estimator = content["estimator"]
    settings = {"gaps": "random", "weighting": "frequency"} | estimator["settings"]
    return content | {
        "estimator": estimator | {"settings": settings},
        "variables": [{"codes": [], "blank": False} | variable for variable in content["variables"]],
        "hidden": None,
        "remainder": None,
    }


def _spelt_by_column(estimator: Content) -> Content:
    """Format 2 has one decimal mark for the whole table, and that mark applies only to files."""
    dialect: Content = estimator["dialect"]
    spelling = [dialect.get("decimal"), ""]
    return dialect | {"columns": dict.fromkeys(estimator["inputs"], spelling), "files_only": True}


def _no_remainder(content: Content) -> Content:
    """A remainder that adds no variance to any row."""
    variables = content["variables"]
    return {
        "by_state": [[0] * len(variable["states"]) for variable in variables],
        "relevance": [1 / len(variables)] * len(variables),
        "one_known": 0,
        "half_known": 0,
        "overconfidence": 0,
        "surprises": [0] * len(content["classes"]),
        "slack": FORMAT_2_SLACK,
    }


def _from_format_3(content: Content) -> Content:
    """Format 3 has no pooled categories, class factors, scores or check on rows with gaps.

    It may also lack dates, EM and a profile.
    """
    absent = dict.fromkeys(["class_factors", "scores", "expected_counts", "bias", "profile"])
    plain = {"pooled": False, "dated": False, "day_first": None}
    changed = {
        "variables": [plain | variable for variable in content["variables"]],
        "remainder": content["remainder"] and content["remainder"] | {"overconfidence": 0},
        "sums_out_gaps": True,
    }
    return absent | content | changed
