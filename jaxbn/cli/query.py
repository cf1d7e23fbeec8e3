"""The command `query`, which gives marginals, a joint distribution or the most probable case."""

import itertools
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

import jaxbn
from jaxbn.cli.console import progress, say, show
from jaxbn.cli.intervention import check_case, checked_batches, load_settings
from jaxbn.cli.network_options import Case, NetworkFile, load_case, load_network, n_option, random_key
from jaxbn.cli.options import Json, Level, Output, Seed, parse_numbers, parse_pair
from jaxbn.cli.outputs import check_table_output
from jaxbn.errors import JaxbnError, check_level, listing, not_found, notify, quietly

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

BATCH_VALUES = 2**21
"""The number of probabilities that are computed at a time for a table, so that memory does not grow with the rows."""


class Question(NamedTuple):
    """What is asked of each case."""

    network: "jaxbn.Network"
    plausible: "jaxbn.Network | None"
    """The networks behind the intervals, if there are to be any."""
    families: int
    """The number of families of priors among those."""
    level: float
    variables: list[str]
    soft: dict[str, list[float]]
    joint: bool
    most_probable: bool
    sums_out: bool
    """Whether the user named some of the variables, so that the others are summed out of their joint."""

    def events(self) -> list[dict[str, Any]]:
        """The states that each probability is about."""
        states = self.network.structure.states
        if not self.joint:
            return [{name: state} for name in self.variables for state in states[name]]
        combinations = itertools.product(*(states[name] for name in self.variables))
        return [dict(zip(self.variables, combination, strict=True)) for combination in combinations]

    def probabilities(self, rows: "np.ndarray") -> dict[str, "np.ndarray"]:
        """The probabilities of the `events` and any ends of their intervals, each `[rows, events]`."""
        import numpy as np

        soft = self._soft_for(rows)
        # A query about one variable leaves out the parts of a large network that have no bearing on it.
        as_joint = self.joint or len(self.variables) == 1
        options: dict[str, Any] = {"level": self.level, "soft": soft, "families": self.families}
        answers: list[Any] = []
        if as_joint:
            answers.append(jaxbn.query(self.network, self.variables, rows, soft=soft))
            if self.plausible:
                answers += jaxbn.query_interval(self.plausible, self.variables, rows, **options)
        else:
            answers.append(jaxbn.marginals(self.network, rows, soft=soft))
            if self.plausible:
                answers += jaxbn.marginal_intervals(self.plausible, rows, **options)
            answers = [np.hstack([answer[name] for name in self.variables]) for answer in answers]
        proba, *ends = (np.reshape(answer, (len(rows), -1)) for answer in answers)
        if not ends:
            return {"probability": proba}
        # No plausible network has a zero. So the ends are widened to hold the probability, or to be NaN with it.
        return {"probability": proba, "lower": np.minimum(ends[0], proba), "upper": np.maximum(ends[1], proba)}

    def filled(self, rows: "np.ndarray") -> "pd.DataFrame":
        """The variables' states that are together the most probable in each row, with the others summed out."""
        import numpy as np

        structure = self.network.structure
        soft = self._soft_for(rows)
        if not self.sums_out:
            return jaxbn.decode(structure, jaxbn.most_probable(self.network, rows, soft=soft))[self.variables]
        joint = np.asarray(jaxbn.query(self.network, self.variables, rows, soft=soft))
        by_row = joint.reshape(len(rows), -1)
        is_possible = ~np.isnan(by_row[:, 0])
        cases = np.array(rows, np.int32)
        best_states = np.unravel_index(by_row.argmax(axis=1), joint.shape[1:])
        for name, states in zip(self.variables, best_states, strict=True):
            cases[is_possible, structure.index(name)] = states[is_possible]
        return jaxbn.decode(structure, cases)[self.variables]

    def impossible(self, rows: "np.ndarray") -> list[int]:
        """The numbers of the rows of probability zero, counting from 0."""
        import numpy as np

        with quietly():
            proba = jaxbn.query(self.network, self.variables[0], rows, soft=self._soft_for(rows))
        return np.flatnonzero(np.isnan(proba[:, 0])).tolist()

    def _soft_for(self, rows: "np.ndarray") -> dict[str, "np.ndarray"]:
        import numpy as np

        return {name: np.tile(values, (len(rows), 1)) for name, values in self.soft.items()}


def query(
    network: NetworkFile,
    variables: Annotated[
        list[str] | None,
        Argument(
            help="The variables to ask about; by default all that --case and --set leave open.", show_default=False
        ),
    ] = None,
    case: Case = None,
    data: Annotated[
        Path | None,
        Option(
            help="A table of cases, in place of --case. The answers are CSV, with columns such as p_Income=a, "
            "lower_Income=a and upper_Income=a. A notice names the impossible rows."
        ),
    ] = None,
    soft: Annotated[
        list[str] | None,
        Option(
            help="A likelihood for each state of a variable, in the network's order, as 'Income=0.9,0.3'. "
            "It applies to every case. Repeat it."
        ),
    ] = None,
    set_to: Annotated[
        list[str] | None,
        Option(
            "--set",
            help="Variables to set from outside, as 'Deposit=b', for every case and for the intervals. "
            "The graph must be causal, so a model file must be counted on a graph from --edge or --network. "
            "A set variable can have no soft evidence, and no other state in a case.",
        ),
    ] = None,
    joint: Annotated[bool, Option("--joint", help="Give the variables' joint distribution.")] = False,
    most_probable: Annotated[
        bool,
        Option(
            "--most-probable",
            help="Give the named variables' states that are together the most probable, with the others summed out. "
            "Without names, give the most probable complete case.",
        ),
    ] = False,
    n: Annotated[int | None, n_option("For intervals: the number of complete rows behind the network.")] = None,
    train: Annotated[Path | None, Option(help="For intervals: count the network's tables from this table.")] = None,
    level: Level = 0.95,
    draws: Annotated[int, Option(help="With -n or --train, the networks drawn under each family of priors.")] = 400,
    output: Output = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The probabilities of any variables given some evidence, or the most probable case.

    A counted model file gives intervals from its own draws. A tuned one gives none.

    An impossible --case is an error.
    """
    check_level(level)
    for conflict, message in [
        (case and data, "Give the evidence with --case or with --data, not both."),
        (joint and most_probable, "Give --joint or --most-probable, not both."),
        (joint and not variables, "Name the variables of the joint, as in: jaxbn query fig1 Income Payment --joint"),
        (n is not None and train, "A training table stands in for -n; give one or the other."),
        (n is not None and most_probable, "The most probable case has no interval; leave out -n."),
        (data and as_json, "The answers for --data are a table; leave out --json."),
        (output and not data, "-o writes the answers for --data; for one case, use --json."),
    ]:
        if conflict:
            raise JaxbnError(message)
    check_table_output(output, network, data, train)
    loaded, model = load_network(network)
    if model and (n is not None or train):
        raise JaxbnError("-n and --train are for a network file; a model file has its own training rows.")
    if model and not model.fitted_.model.sums_out_gaps:
        raise JaxbnError("This model cannot sum out a variable; use jaxbn predict, or fit with --objective likelihood.")
    structure = loaded.structure
    likelihoods = _parse_soft(structure, soft or [])
    row = load_case(structure, model, case or [])
    evidence = jaxbn.decode(structure, row).dropna(axis=1).iloc[0].to_dict()
    settings = load_settings(structure, model, set_to or [], likelihoods)
    check_case(evidence, settings)
    names = list(dict.fromkeys(_variable(structure, name) for name in variables or ()))
    left_out = set(structure.variables) - {*names, *evidence, *settings}
    sums_out = bool(names and left_out)
    if not names:
        visible = model.fitted_.model.visible if model else structure  # This has no hidden variable.
        open_names = [name for name in visible.variables if name not in evidence | settings]
        names = list(visible.variables) if most_probable or not open_names else open_names

    from jaxbn.methods.intervals.priors import FAMILIES

    with progress("Computing"):
        plausible = None
        families = FAMILIES
        if train:
            import numpy as np

            from jaxbn.methods.intervals.plausible import fitted_network

            training = np.concatenate(list(_encoded_batches(train, structure, model=None)))
            loaded = fitted_network(structure, training)
            if not most_probable:
                plausible = jaxbn.plausible_networks(
                    random_key(seed), structure, target=None, data=training, draws=FAMILIES * draws
                )
        elif n is not None:
            plausible = _plausible_from_size(loaded, n, draws, seed)
        elif model and not most_probable:
            plausible = _plausible_of(model)
            families = getattr(model.fitted_.model, "families", 1)
        if settings:
            # This comes last, since the plausible networks are drawn for the rows as they were observed.
            loaded = jaxbn.intervene(loaded, settings)
            plausible = jaxbn.intervene(plausible, settings) if plausible else None
    question = Question(
        network=loaded,
        plausible=plausible,
        families=families,
        level=level,
        variables=names,
        soft=likelihoods,
        joint=joint,
        most_probable=most_probable,
        sums_out=sums_out,
    )
    if data:
        if settings:
            say(f"After setting {_label(settings)} in every row.")
        batches = _encoded_batches(data, structure, model)
        _write_answers(question, checked_batches(batches, structure, settings), output)
    else:
        _show_answer(question, row, evidence, settings, as_json)


def _variable(structure: "jaxbn.Structure", name: str) -> str:
    """The variable that a user means, who may capitalise it differently, as in --case."""
    from jaxbn.core.model.values import match

    [position] = match([name], structure.variables)
    if position < 0:
        raise not_found("variable", name, structure.variables)
    return structure.variables[position]


def _parse_soft(structure: "jaxbn.Structure", texts: list[str]) -> dict[str, list[float]]:
    """Reads each "Income=0.9,0.3" of --soft."""
    soft = {}
    for text in texts:
        written, numbers = parse_pair(text, "=", "--soft 'Income=0.9,0.3'")
        name = _variable(structure, written)
        if name in soft:
            raise JaxbnError(f"--soft names {name!r} twice; give the product of its likelihoods once.")
        soft[name] = parse_numbers(numbers, "--soft")
        if len(soft[name]) != len(structure.states[name]):
            raise JaxbnError(f"--soft needs one number for each state of {name!r}: {listing(structure.states[name])}.")
    return soft


def _plausible_from_size(network: "jaxbn.Network", n: int, draws: int, seed: int) -> "jaxbn.Network":
    """The networks that are plausible if this one's tables were counted from `n` complete rows."""
    import jax.numpy as jnp

    from jaxbn.classifier.fitted.counted import whole_counts
    from jaxbn.core.learning.counts import check_n
    from jaxbn.methods.intervals.weighted_rows import independent_networks

    counts = jaxbn.Counts(network.structure, jnp.asarray(whole_counts(network, check_n(n), seed)))
    return independent_networks(random_key(seed), counts, target=None, draws=draws)


def _plausible_of(model: "jaxbn.BNClassifier") -> "jaxbn.Network | None":
    """A counted model's own plausible networks. A tuned model's describe only its predictions of the class."""
    import jax.numpy as jnp

    fitted = model.fitted_.model
    if fitted.is_tuned:
        notify(
            f"The model is tuned to predict {model.target_!r}, so its answers on other variables are rough, and there "
            "are no intervals; use jaxbn predict, or fit with --objective likelihood."
        )
    if fitted.is_tuned or not fitted.draws:
        return None
    return jaxbn.Network(fitted.structure, jnp.asarray(fitted.plausible))


def _encoded_batches(
    path: Path, structure: "jaxbn.Structure", model: "jaxbn.BNClassifier | None"
) -> Iterator["np.ndarray"]:
    """A table as batches of encoded rows. A classifier bins the numbers, and knows which blanks are evidence."""
    from jaxbn.classifier.files import in_file
    from jaxbn.core.model.encoding import encode_on_host
    from jaxbn.core.model.values import find_columns
    from jaxbn.tables.columns.spelling import Known

    batches = model.read_batches(path) if model else jaxbn.read_batches(path, known=Known(structure.states, {}))
    shown_notices = set[Hashable]()
    rows_before = 0
    for batch in batches:
        with in_file(path, shown_notices, rows_before):
            if model:
                rows = model.encode(batch, find_columns(batch, [model.target_]).get(model.target_))
            else:
                rows = encode_on_host(structure, batch, unknown="missing")
        rows_before += len(rows)
        yield rows


def _label(event: dict[str, Any]) -> str:
    return ", ".join(f"{name}={state}" for name, state in event.items())


def _show_answer(
    question: Question, row: "np.ndarray", evidence: dict[str, Any], settings: dict[str, Any], as_json: bool
) -> None:
    """Prints the answer for one case."""
    import pandas as pd

    with progress("Computing"), quietly() as impossible:
        if question.most_probable:
            states = question.filled(row).iloc[0]
            name = "most_probable"
            table = pd.DataFrame({"variable": states.index, "state": states.tolist()})
        else:
            numbers = {kind: values[0] for kind, values in question.probabilities(row).items()}
            events = question.events()
            if question.joint:
                name = "joint"
                table = pd.DataFrame({"states": events if as_json else map(_label, events)} | numbers)
            else:
                name = "marginals"
                pairs = [pair for event in events for pair in event.items()]
                table = pd.DataFrame(pairs, columns=["variable", "state"], dtype=object).assign(**numbers)
    if impossible:
        when = f" after setting {_label(settings)}" if settings else ""
        raise JaxbnError(f"The evidence is impossible, since the tables give it probability zero{when}.")
    parts = [_label(evidence)] if evidence else []
    parts += [f"soft evidence on {name}" for name in question.soft]
    given = ", ".join(parts)
    opening = f"After setting {_label(settings)}, given" if settings else "Given"
    results: dict[str, Any] = {"set": settings} if settings and as_json else {}
    if question.plausible:
        results["level"] = question.level
    show(f"{opening} {given or 'no evidence'}", results | {name: table}, as_json)


def _write_answers(question: Question, batches: Iterator["np.ndarray"], output: Path | None) -> None:
    """Writes a row of answers for each row of a table."""
    from jaxbn.core.inference.plan import cells_of
    from jaxbn.core.numerics.chunks import slices
    from jaxbn.tables.io.writing import table_writer

    structure = question.network.structure
    has_joint = question.joint or (question.most_probable and question.sums_out)
    joint_cells = cells_of(structure, question.variables) if has_joint else 0
    marginal_cells = sum(len(states) for states in structure.states.values())
    size = 1 + BATCH_VALUES // max(joint_cells, marginal_cells)
    chunks = (batch[chunk] for batch in batches for chunk in slices(len(batch), size))
    done = 0
    impossible: list[int] = []
    with progress("Computing", shown=output is not None, unit="rows") as advance, table_writer(output) as write:
        for rows in chunks:
            # The library's notice counts rows from 0 within the batch, so it gives way to one for the whole file.
            with quietly() as notices:
                write(question.filled(rows) if question.most_probable else _by_event(question, rows))
            if notices:
                impossible += [done + row + 1 for row in question.impossible(rows)]
            done += len(rows)
            advance(len(rows))
    if impossible:
        notify(
            f"No answer for the impossible {'rows' if len(impossible) > 1 else 'row'} {listing(impossible)} "
            "(counting from 1), which the tables give probability zero."
        )


def _by_event(question: Question, rows: "np.ndarray") -> "pd.DataFrame":
    """The columns p_, lower_ and upper_ for each event in turn, as `predict` has them for each class."""
    import numpy as np
    import pandas as pd

    numbers = question.probabilities(rows)
    prefixes = ["p", "lower", "upper"][: len(numbers)]
    columns = [f"{prefix}_{_label(event)}" for event in question.events() for prefix in prefixes]
    by_event = np.stack(list(numbers.values()), axis=2)  # [rows, events, prefixes]
    return pd.DataFrame(by_event.reshape(len(rows), -1), columns=columns)
