"""Commands that take a network."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxbn
from jaxbn.cli import network_options as q
from jaxbn.cli import options as o
from jaxbn.cli.console import progress, show
from jaxbn.cli.outputs import check_output, check_plot, check_table_output, save_plot
from jaxbn.errors import JaxbnError, TooLargeError, check_count, check_level, listing, notify

Prior = Annotated[float, Option(help="Added to every count by the estimator; 0 is maximum likelihood.")]


def distribution(
    network: q.NetworkFile,
    target: q.Variable,
    n: Annotated[
        int, Option("-n", "--n", parser=q.whole, metavar="N", help="Rows in a training set.", show_default=False)
    ],
    state: q.State = None,
    case: q.Case = None,
    method: Annotated[str, Option(help="simulation, convolution, p_matrix, enumeration or plain.")] = "simulation",
    draws: Annotated[int, Option(help="Draws, for the methods that simulate.")] = 100_000,
    bins: Annotated[int, Option(help="Bins of the histogram and of the P matrix.")] = 40,
    prior: Prior = 0.0,
    level: q.Level = 0.95,
    plot: q.Plot = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """The sampling distribution of a case's estimated probability."""
    check_level(level)
    check_plot(plot, network)
    with progress("Computing"):
        net = q.load(network, recounted=True)
        state, seen = q.question(net, target, state, case)
        seen = q.binned(network, seen)
        result = jaxbn.sampling_distribution(net, target, state, seen, n, method, q.key(seed), draws, bins, prior)
        data = jaxbn.encode(net.structure, [seen])
        truth = float(jaxbn.predict_proba(net, target, data)[0, net.structure.states[target].index(state)])
        lower, upper = result.interval(level)
        found: dict[str, Any] = {"method": method, "n": n, "probability": truth}
        found |= {"mean": result.mean(), "std": result.std()}
        found |= {"level": level, "lower": lower, "upper": upper, "undefined": result.undefined}
        try:
            found["expected_cases"] = jaxbn.expected_cases(net, target, data, n)[0]
        except TooLargeError:
            notify("P(x) N is left out, since the network is too tangled for exact inference.")
    title = q.describe(target, state, seen)
    save_plot(
        plot,
        f"{title} from N = {n:,}, by {method}",
        lambda ax: jaxbn.plot_distribution(result, ax, bins=bins, level=level, truth=truth),
    )
    if method not in ("simulation", "plain") and found.get("expected_cases", 0) <= 5:
        notify("P(x) N is at most 5, where taking the terms as independent is unreliable; compare simulation.")
    show(title, found | ({"histogram": result.histogram(bins)} if as_json else {}), as_json)


def plan(
    network: q.NetworkFile,
    target: q.Variable,
    state: q.State = None,
    case: q.Case = None,
    width: Annotated[float | None, Option(help="Find the N at which the case's interval is this narrow.")] = None,
    threshold: Annotated[float | None, Option(help="Test whether the case's probability exceeds this.")] = None,
    n: Annotated[
        int | None, Option("-n", "--n", parser=q.whole, metavar="N", help="For the test: the rows behind the network.")
    ] = None,
    sizes: Annotated[str | None, Option(help="Training sizes for a learning curve, as '100,1000'.")] = None,
    prior: Annotated[float | None, Option(help="The estimator's; 0 for --width and 0.5 for the curve.")] = None,
    level: q.Level = 0.95,
    plot: q.Plot = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """The rows that a case needs and where its variance comes from, or the learning curve."""
    if (threshold is None) != (n is None):
        raise JaxbnError("The test needs both --threshold and -n.")
    about_case = case is not None or width is not None or threshold is not None
    curve_sizes = o.numbers(sizes or "30,100,300,1000,3000,10000", "--sizes")
    check_plot(plot, network)
    net = q.load(network, recounted=True)
    key = q.key(seed)
    state, seen = q.question(net, target, state, case)
    seen = q.binned(network, seen)
    smoothing: dict[str, Any] = {} if prior is None else {"prior": prior}
    found: dict[str, Any] = {}
    if about_case:
        with progress("Simulating"):
            asked = net, target, state, seen
            if width is not None:
                found["rows_needed"] = jaxbn.required_sample_size(key, *asked, width, level, **smoothing)
            if threshold is not None and n is not None:
                found |= jaxbn.threshold_test(key, *asked, n, threshold)._asdict()
            try:
                found["variance_shares"] = jaxbn.variance_shares(*asked)
            except JaxbnError as error:
                if not found:
                    raise
                notify(str(error))
    if sizes or plot or not about_case:
        with progress("Learning curve", len(curve_sizes)) as advance:
            curve = jaxbn.learning_curve(key, net, target, curve_sizes, progress=advance, **smoothing)
        found["learning_curve"] = curve
        save_plot(plot, f"Predicting {target}", lambda ax: jaxbn.plot_learning_curve(curve, ax))
    show(q.describe(target, state, seen) if about_case else f"Predicting {target}", found, as_json)


def error_rate(
    network: q.NetworkFile,
    target: q.Variable,
    truth: Annotated[Path | None, Option(help="The network that the cases really come from.")] = None,
    data: Annotated[Path | None, Option(help="A test set to count errors on instead.")] = None,
    costs: Annotated[
        str | None, Option(help="Such as '0,5;1,0': a row for each true class, in the network's order.")
    ] = None,
    method: Annotated[str, Option(help="auto, exact, bounds or monte_carlo.")] = "auto",
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """A network's error rate, confusion matrix and expected cost."""
    import pandas as pd

    if data and (truth or method != "auto"):
        raise JaxbnError("A test set stands in for --truth and --method; give one or the other.")
    with progress("Computing"):
        net = q.load(network)
        world = q.load(truth) if truth else None
        matrix = o.cost_rows(costs)
        if data:
            result = jaxbn.empirical_error_rate(net, target, _test_set(data, network, net), costs=matrix)
        else:
            result = jaxbn.error_rate(net, target, truth=world, costs=matrix, method=method, key=q.key(seed))
    found = {name: value for name, value in vars(result).items() if value is not None}
    classes = (world or net).structure.states[target]
    if not as_json:
        found["confusion"] = pd.DataFrame(result.confusion.tolist(), columns=[f"decided {c}" for c in classes])
        found["confusion"].insert(0, "true class", classes)
    show(f"Predicting {target}", found | ({"classes": classes} if as_json else {}), as_json)


def _test_set(data: Path, path: Path, network: "jaxbn.Network") -> Any:
    """The table as encoded rows. A model file bins its numbers, and knows which blanks are evidence."""
    from jaxbn.classifier.files import split_target
    from jaxbn.columns.spelling import Known

    if model := q.model_in(path):
        frame = model.read_table(data)
        return model.encode(frame, split_target(frame, model.target_)[1])
    return jaxbn.encode(network.structure, jaxbn.read_table(data, known=Known(network.structure.states, {})))


def sample(
    network: q.NetworkFile,
    n: Annotated[int, Option("-n", "--n", parser=q.whole, metavar="N", help="The number of rows.", show_default=False)],
    output: o.Output = None,
    seed: o.Seed = 0,
) -> None:
    """Draw simulated rows from a network, as CSV."""
    import jax

    from jaxbn.io.writing import table_writer

    if output:
        check_table_output(output, network)
    net = q.load(network)
    n = check_count(n, "rows")
    size = min(n, 1 + 2**21 // len(net.structure.variables))
    with progress("Sampling", n, output is not None) as advance, table_writer(output) as write:
        for start in range(0, n, size):
            rows = jaxbn.sample(jax.random.fold_in(q.key(seed), start), net, size)[: n - start]
            write(jaxbn.decode(net.structure, rows))
            advance(len(rows))


def convert(
    network: q.NetworkFile,
    output: Annotated[
        Path | None, Argument(help="A .bif, .xmlbif, .net, .xdsl or .dot file.", show_default=False)
    ] = None,
    named: Annotated[Path | None, Option("--output", "-o", help="The same, as an option.")] = None,
) -> None:
    """Write a network, or a model file's network, in another format."""
    import jax

    if not (path := output or named) or (output and named):
        raise JaxbnError("Name one file to write, as in: jaxbn convert alarm.bif alarm.xdsl")
    check_output(path, network)
    with jax.enable_x64(True):  # so that no digit is lost
        jaxbn.write_network(q.load(network), path)
    if ".json" in network.suffixes and (cuts := jaxbn.BNClassifier.load(network).cuts_):
        notify(f"A network file has the bins of {listing(cuts, 3)} as labels only; use the model file on numbers.")
