"""The commands that take a network: distribution, plan, error-rate, sample and convert."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxbn
from jaxbn.cli.console import progress, show
from jaxbn.cli.network_options import Case, NetworkFile, State, Variable, load_network, load_query, n_option, random_key
from jaxbn.cli.options import Json, Level, Output, Plot, Seed, parse_costs, parse_numbers, without_none
from jaxbn.cli.outputs import check_output, check_plot_output, check_table_output, save_plot
from jaxbn.errors import JaxbnError, TooLargeError, check_count, check_level, listing, notify

SAMPLE_CELLS = 2**21
"""The number of values that `sample` draws and writes at a time, so that its memory does not grow with the rows."""


def distribution(
    network: NetworkFile,
    target: Variable,
    n: Annotated[int, n_option("Rows in a training set.")],
    state: State = None,
    case: Case = None,
    method: Annotated[str, Option(help="simulation, convolution, p_matrix, enumeration or plain.")] = "simulation",
    draws: Annotated[int, Option(help="Draws, for the methods that simulate.")] = 100_000,
    bins: Annotated[int, Option(help="Bins of the histogram and of the P matrix.")] = 40,
    prior: Annotated[float, Option(help="Added to every count by the estimator; 0 is maximum likelihood.")] = 0.0,
    error_bound: Annotated[
        bool,
        Option(
            "--error-bound",
            help="Bound the error of convolution, p_matrix or enumeration, from --draws simulated training sets and "
            "with the confidence --level. It adds largest_gap, mean_shift and undefined_error.",
        ),
    ] = False,
    level: Level = 0.95,
    plot: Plot = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The sampling distribution of a case's estimated probability."""
    check_level(level)
    check_plot_output(plot, network)
    if error_bound and method in ("simulation", "plain"):
        raise JaxbnError(f"--error-bound is for --method convolution, p_matrix or enumeration; {method} needs none.")
    with progress("Computing"):
        query = load_query(network, target, state, case)
        estimates = jaxbn.sampling_distribution(
            *query, n, method=method, key=random_key(seed), draws=draws, bins=bins, prior=prior
        )
        structure = query.network.structure
        data = jaxbn.encode(structure, [query.case])
        position = structure.states[target].index(query.state)
        truth = float(jaxbn.predict_proba(query.network, target, data)[0, position])
        lower, upper = estimates.interval(level)
        results: dict[str, Any] = {"method": method, "n": n, "probability": truth}
        results |= {"mean": estimates.mean(), "std": estimates.std()}
        results |= {"level": level, "lower": lower, "upper": upper, "undefined": estimates.undefined}
        try:
            results["expected_cases"] = jaxbn.expected_cases(query.network, target, data, n)[0]
        except TooLargeError:
            notify("P(x) N is left out, since the network is too tangled for exact inference.")
        if error_bound:
            bound = estimates.error_bound(random_key(seed), confidence=level, draws=draws)
            results |= {"largest_gap": bound.gap, "mean_shift": bound.shift, "undefined_error": bound.undefined}
    title = f"{query} from N = {n:,}, by {method}"
    save_plot(plot, title, lambda ax: jaxbn.plot_distribution(estimates, ax, bins=bins, level=level, truth=truth))
    # Egmont-Petersen et al. (2005) trust the other methods only where over 5 training rows are expected to match.
    if method not in ("simulation", "plain") and not error_bound and results.get("expected_cases", 0) <= 5:
        notify("P(x) N is at most 5, where taking the terms as independent is unreliable; compare simulation.")
    if as_json:
        results["histogram"] = estimates.histogram(bins)
    show(str(query), results, as_json)


def plan(
    network: NetworkFile,
    target: Variable,
    state: State = None,
    case: Case = None,
    width: Annotated[float | None, Option(help="Find the N at which the case's interval is this narrow.")] = None,
    threshold: Annotated[float | None, Option(help="Test whether the case's probability exceeds this.")] = None,
    n: Annotated[int | None, n_option("For --threshold, the rows behind the network.")] = None,
    sizes: Annotated[str | None, Option(help="Training sizes for a learning curve, as '100,1000'.")] = None,
    prior: Annotated[
        float | None, Option(help="What is added to every count; by default 0 for --width and 0.5 for the curve.")
    ] = None,
    level: Level = 0.95,
    plot: Plot = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The rows that a case needs and where its variance comes from, or the learning curve.

    Without a case, it gives the learning curve. That is also what --plot draws.
    """
    if (threshold is None) != (n is None):
        raise JaxbnError("The test needs both --threshold and -n.")
    about_case = case is not None or width is not None or threshold is not None
    curve_sizes = parse_numbers(sizes or "30,100,300,1000,3000,10000", "--sizes")
    check_plot_output(plot, network)
    query = load_query(network, target, state, case)
    key = random_key(seed)
    smoothing = without_none({"prior": prior})
    results: dict[str, Any] = {}
    if about_case:
        with progress("Simulating"):
            if width is not None:
                results["rows_needed"] = jaxbn.required_sample_size(key, *query, width, level, **smoothing)
            if threshold is not None and n is not None:
                results |= jaxbn.threshold_test(key, *query, n, threshold)._asdict()
            try:
                results["variance_shares"] = jaxbn.variance_shares(*query)
            except JaxbnError as error:
                if not results:
                    raise
                notify(str(error))  # The other results are still worth showing.
    if sizes or plot or not about_case:
        with progress("Learning curve", len(curve_sizes)) as advance:
            curve = jaxbn.learning_curve(key, query.network, target, curve_sizes, progress=advance, **smoothing)
        results["learning_curve"] = curve.loc[:, :"bayes_error"]  # The other columns are for other estimators.
        save_plot(plot, f"Predicting {target}", lambda ax: jaxbn.plot_learning_curve(curve, ax))
    show(str(query) if about_case else f"Predicting {target}", results, as_json)


def error_rate(
    network: NetworkFile,
    target: Variable,
    truth: Annotated[Path | None, Option(help="The network that the cases really come from.")] = None,
    data: Annotated[Path | None, Option(help="A test set to count errors on instead.")] = None,
    costs: Annotated[
        str | None, Option(help="Such as '0,5;1,0': a row for each true class, in the network's order.")
    ] = None,
    method: Annotated[str, Option(help="auto, exact, bounds or monte_carlo.")] = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """A network's error rate, confusion matrix and expected cost."""
    import pandas as pd

    if data and (truth or method != "auto"):
        raise JaxbnError("A test set stands in for --truth and --method; give one or the other.")
    with progress("Computing"):
        loaded, model = load_network(network)
        true_network = load_network(truth)[0] if truth else None
        matrix = parse_costs(costs)
        if data:
            errors = jaxbn.empirical_error_rate(loaded, target, _read_test_set(data, loaded, model), costs=matrix)
        else:
            errors = jaxbn.error_rate(
                loaded, target, truth=true_network, costs=matrix, method=method, key=random_key(seed)
            )
    results = without_none(vars(errors))
    classes = (true_network or loaded).structure.states[target]
    if as_json:
        results["classes"] = classes
    else:
        results["confusion"] = pd.DataFrame(errors.confusion.tolist(), columns=[f"decided {name}" for name in classes])
        results["confusion"].insert(0, "true class", classes)
    show(f"Predicting {target}", results, as_json)


def _read_test_set(path: Path, network: "jaxbn.Network", model: "jaxbn.BNClassifier | None") -> Any:
    """A table as encoded rows. A classifier, if there is one, bins its numbers and knows which blanks are evidence."""
    from jaxbn.classifier.files import split_target
    from jaxbn.tables.columns.spelling import Known

    if model:
        frame = model.read_table(path)
        return model.encode(frame, split_target(frame, model.target_)[1])
    return jaxbn.encode(network.structure, jaxbn.read_table(path, known=Known(network.structure.states, {})))


def sample(
    network: NetworkFile, n: Annotated[int, n_option("The number of rows.")], output: Output = None, seed: Seed = 0
) -> None:
    """Draw simulated rows from a network, as CSV.

    If a tuned model has a hidden variable, that is written as a column too.
    """
    import jax

    from jaxbn.tables.io.writing import table_writer

    check_table_output(output, network)
    loaded, _ = load_network(network)
    n = check_count(n, "rows")
    batch_size = min(n, 1 + SAMPLE_CELLS // len(loaded.structure.variables))
    with progress("Sampling", n, shown=output is not None) as advance, table_writer(output) as write:
        for start in range(0, n, batch_size):
            # The last batch is drawn at full size too and then cut, so that the sampler compiles once.
            rows = jaxbn.sample(jax.random.fold_in(random_key(seed), start), loaded, batch_size)[: n - start]
            write(jaxbn.decode(loaded.structure, rows))
            advance(len(rows))


def convert(
    network: NetworkFile,
    output: Annotated[
        Path | None, Argument(help="A .bif, .xmlbif, .net, .xdsl or .dot file.", show_default=False)
    ] = None,
    output_option: Annotated[Path | None, Option("--output", "-o", help="The same, as an option.")] = None,
) -> None:
    """Write a network, or a model file's network, in another format."""
    import jax

    path = output or output_option
    if not path or (output and output_option):
        raise JaxbnError("Name one file to write, as in: jaxbn convert alarm.bif alarm.xdsl")
    check_output(path, network)
    with jax.enable_x64(True):  # In float32, the probabilities would lose digits.
        loaded, model = load_network(network)
        jaxbn.write_network(loaded, path)
    if model and model.cuts_:
        columns = listing(model.cuts_, most=3)
        notify(f"A network file has the bins of {columns} as labels only; use the model file on numbers.")
