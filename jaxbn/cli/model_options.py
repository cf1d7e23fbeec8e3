"""The options that describe a model to fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxbn
from jaxbn.cli import options as o
from jaxbn.errors import JaxbnError


def _model(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel=o.MODEL)


def _columns(text: str) -> Any:
    return Option(help=text, rich_help_panel=o.COLUMNS)


@dataclass(frozen=True)
class ModelOptions:
    structure: Annotated[str | None, _model("kdb, tan or naive. By default kdb for mccl, and otherwise tan.")] = None
    edge: Annotated[list[str] | None, _model("An edge of your own graph, as 'parent->child'. Repeat it.")] = None
    network: Annotated[Path | None, _model("A network file whose graph and states to use.")] = None
    objective: Annotated[
        str | None,
        _model(
            "What the tables are tuned for: mccl (the default), weighted_error, blend or margin. "
            "Or likelihood, to count them."
        ),
    ] = None
    k: Annotated[int | None, _model("For kdb, the most features among a feature's parents.", "-k")] = None
    prior: Annotated[
        float | None, _model("Count the tables, with this added to every count; 0 is maximum likelihood.")
    ] = None
    monotone: Annotated[
        list[str] | None,
        _model(
            "As 'income=-1': the second class, in sorted order, never gets likelier as income rises; "
            "1 for never less likely. Repeat it."
        ),
    ] = None
    gaps: Annotated[
        str | None,
        _model("auto (the default) takes a blank as evidence where training shows that it is; random never does."),
    ] = None
    costs: o.Costs = None
    class_shares: o.Shares = None
    bins: Annotated[int | None, _columns("The most bins for a numeric column; by default, by size.")] = None
    cuts: Annotated[list[str] | None, _columns("Cut points, as 'age=25,40,60' or 'opened=2020-01-01'. Repeat it.")] = (
        None
    )
    categorical: Annotated[list[str] | None, _columns("A column whose values are categories. Repeat it.")] = None
    weights: Annotated[str | None, _columns("A column that says how many cases each row stands for.")] = None
    sampling_weights: Annotated[
        bool,
        Option("--sampling-weights", help="The --weights are relative, as in a survey.", rich_help_panel=o.COLUMNS),
    ] = False
    ignore: o.Ignore = None
    seed: o.Seed = 0

    def classifier(self, draws: int | None = None) -> "jaxbn.BNClassifier":
        """Unfitted. What the user did not give keeps the estimator's default."""
        if self.sampling_weights and not self.weights:
            raise JaxbnError("--sampling-weights says what --weights means, so name that column too.")
        cuts = (o.pair(text, "=", "--cuts 'age=25,40,60'") for text in self.cuts or ())
        settings: dict[str, Any] = {
            **{name: getattr(self, name) for name in ("objective", "k", "prior", "gaps", "bins", "categorical")},
            "structure": self._graph(),
            "cuts": {name: o.cut_points(points) for name, points in cuts} or None,
            "monotonic_cst": self._directions() or None,
            "weighting": "sampling" if self.sampling_weights else None,
            "costs": o.cost_rows(self.costs),
            "class_shares": o.shares(self.class_shares),
            "draws": draws,
            "random_state": self.seed,
        }
        return jaxbn.BNClassifier(**{name: value for name, value in settings.items() if value is not None})

    def _directions(self) -> dict[str, int]:
        pairs = dict(o.pair(text, "=", "--monotone 'income=-1'") for text in self.monotone or ())
        if wrong := [text for text in pairs.values() if text not in ("1", "+1", "-1", "0")]:
            raise JaxbnError(f"A direction in --monotone is 1 or -1, not {wrong[0]!r}.")
        return {name: int(text) for name, text in pairs.items()}

    def _graph(self) -> Any:
        if sum(map(bool, (self.structure, self.edge, self.network))) > 1:
            raise JaxbnError("Give only one of --structure, --edge and --network.")
        if self.edge:
            return [o.pair(edge, "->", "--edge 'parent->child'") for edge in self.edge]
        return jaxbn.read_network(self.network).structure if self.network else self.structure
