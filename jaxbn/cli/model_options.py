"""Declares the options that describe a model to fit, and turns them into a classifier."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import jaxbn
from jaxbn.cli import options
from jaxbn.cli.options import column_option, model_option, parse_pair
from jaxbn.errors import JaxbnError


@dataclass(frozen=True)
class ColumnOptions:
    """The options that say how columns become variables, and what each row weighs."""

    bins: Annotated[
        int | None, column_option("The most bins for a numeric column. The default depends on the number of rows.")
    ] = None
    cuts: Annotated[
        list[str] | None, column_option("Cut points, as 'age=25,40,60' or 'opened=2020-01-01'. Repeat it.")
    ] = None
    categorical: Annotated[list[str] | None, column_option("A column whose values are categories. Repeat it.")] = None
    special_codes: Annotated[
        list[str] | None,
        column_option("Numbers that are codes and not measurements, as 'months=-1,-9', or 'months=none'. Repeat it."),
    ] = None
    weights: Annotated[str | None, column_option("A column of weights: counts of cases, or a survey's.")] = None
    sampling_weights: options.SamplingWeights = None
    ignore: options.Ignore = None

    def settings(self) -> dict[str, Any]:
        """The classifier's settings that these options decide."""
        if self.sampling_weights and not self.weights:
            raise JaxbnError("--sampling-weights says what --weights means, so name that column too.")
        return {
            "bins": "auto" if self.bins is None else self.bins,
            "cuts": dict(map(_parse_cuts, self.cuts or ())) or None,
            "categorical": self.categorical,
            "special_codes": dict(map(_parse_codes, self.special_codes or ())) or None,
            "weighting": options.weighting_of(self.sampling_weights) or "auto",
        }


@dataclass(frozen=True)
class ModelOptions(ColumnOptions):
    """The options of `fit`, `evaluate` and `report`. None stands for an option that was not given."""

    groups: Annotated[
        str | None,
        column_option("A column whose rows are not independent, such as a patient or a site.", "--groups", "--group"),
    ] = None
    structure: Annotated[
        str | None, model_option("kdb, tan, naive or search. By default kdb for mccl, and otherwise tan.")
    ] = None
    edge: Annotated[list[str] | None, model_option("An edge of your own graph, as 'parent->child'. Repeat it.")] = None
    network: Annotated[Path | None, model_option("A network file whose graph and states to use.")] = None
    objective: Annotated[
        str | None,
        model_option(
            "What the tables are tuned for: mccl (the default), weighted_error (with --costs), blend or margin. "
            "Or likelihood, to count them."
        ),
    ] = None
    k: Annotated[int | None, model_option("For kdb, the most features among a feature's parents.", "-k")] = None
    max_features: Annotated[int | None, model_option("Use at most this many columns, which the fit chooses.")] = None
    interactions: Annotated[
        list[str] | None, model_option("Columns that may interact, as 'age,income'. Repeat it. No others then do.")
    ] = None
    no_interactions: Annotated[bool, model_option("Fit main effects only.", "--no-interactions")] = False
    prior: Annotated[
        float | None, model_option("Count the tables, with this added to every count; 0 is maximum likelihood.")
    ] = None
    monotone: Annotated[
        list[str] | None,
        model_option(
            "As 'income=-1': the second class, in sorted order, never gets likelier as income rises; "
            "1 for never less likely. Repeat it."
        ),
    ] = None
    gaps: Annotated[
        str | None,
        model_option(
            "auto (the default) gives a blank a state where that predicts better; state does so in every column, so "
            "that SQL can score every row; random always sums it out."
        ),
    ] = None
    costs: options.CostsOption = None
    class_shares: options.Shares = None
    seed: options.Seed = 0

    def classifier(self, draws: int | None = None) -> "jaxbn.BNClassifier":
        """An unfitted classifier with these settings. What the user did not give keeps the estimator's default."""
        settings = {
            **self.settings(),
            **{name: getattr(self, name) for name in ("objective", "k", "max_features", "prior", "gaps")},
            "structure": self._graph(),
            "interactions": self._interactions(),
            "monotonic_cst": self._directions() or None,
            "costs": options.parse_costs(self.costs),
            "class_shares": options.parse_shares(self.class_shares),
            "draws": draws,
        }
        return jaxbn.BNClassifier(**options.without_none(settings), random_state=self.seed)

    def _interactions(self) -> bool | list[list[str]]:
        if self.interactions and self.no_interactions:
            raise JaxbnError("Give --interactions or --no-interactions, not both.")
        if not self.interactions:
            return not self.no_interactions
        groups = csv.reader(self.interactions, skipinitialspace=True)  # A name that holds a comma may be quoted.
        return [[name.strip() for name in group] for group in groups]

    def _directions(self) -> dict[str, int]:
        """Each column of --monotone, with its direction."""
        directions = dict(parse_pair(text, "=", "--monotone 'income=-1'") for text in self.monotone or ())
        for text in directions.values():
            if text not in ("1", "+1", "-1", "0"):
                raise JaxbnError(f"A direction in --monotone is 1 or -1, not {text!r}.")
        return {name: int(text) for name, text in directions.items()}

    def _graph(self) -> Any:
        """The classifier's `structure`: a kind of graph, a list of edges, a network file's `Structure`, or None."""
        if sum(map(bool, (self.structure, self.edge, self.network))) > 1:
            raise JaxbnError("Give only one of --structure, --edge and --network.")
        if self.edge:
            return [parse_pair(edge, "->", "--edge 'parent->child'") for edge in self.edge]
        return jaxbn.read_network(self.network).structure if self.network else self.structure


def _parse_codes(text: str) -> tuple[str, list[float]]:
    """Reads "months=-1,-9" as a column and its special codes. With "months=none" it has none."""
    column, codes = parse_pair(text, "=", "--special-codes 'months=-1,-9'")
    return column, [] if codes == "none" else options.parse_numbers(codes, "--special-codes")


def _parse_cuts(text: str) -> tuple[str, list[float] | list[str]]:
    """Reads "age=25,40,60" as a column and its cut points. Dates stay text, for the estimator to read."""
    column, points = parse_pair(text, "=", "--cuts 'age=25,40,60'")
    words = [word.strip() for word in points.split(",")]
    are_dates = all(re.match(r"\d{4}-\d", word) for word in words)
    return column, words if are_dates else options.parse_numbers(points, "--cuts")
