"""Marginals, joint queries, most probable cases, draws given evidence and expected counts, against brute force."""

import io
import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import jaxbn
from jaxbn import JaxbnError, Network, Notice, Structure, TooLargeError
from jaxbn.cli.app import app
from jaxbn.core.inference import problem
from jaxbn.core.learning.expected import counts_and_log_likelihoods
from jaxbn.core.numerics import chunks
from tests.support.oracles import joint, random_network, random_rows, random_tables, tally

pytestmark = pytest.mark.filterwarnings("ignore:The evidence is impossible")

KEY = jax.random.key(0)
# It has a loop, a variable with one state, a part that is not connected to the rest, and zeros.
STATES = {"d": range(2), "a": range(2), "b": range(3), "c": range(2), "one": range(1), "apart": range(3)}
SMALL = random_tables(Structure(STATES, {"b": ["a"], "c": ["a", "one"], "d": ["c", "b"]}), 4, zeros=0.3)
ROWS = random_rows(SMALL.structure, 24, 0.6)


def random_soft(structure, names, rows=24, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {name: (rows, len(structure.states[name])) for name in names}
    return {name: rng.gamma(1, size=shape) * (rng.random(shape) > 0.15) for name, shape in shapes.items()}


SOFT = random_soft(SMALL.structure, ["b", "d"])


def weighted(network, data, soft=None):
    """For each row, the probability of each complete case together with the evidence."""
    structure = network.structure
    full = joint(network)[None]
    for axis, (name, states) in enumerate(structure.states.items()):
        seen = np.asarray(data)[:, axis, None]
        likelihoods = ((seen < 0) | (seen == np.arange(len(states)))) * (soft or {}).get(name, 1.0)
        full = full * np.expand_dims(
            likelihoods, [1 + other for other in range(len(structure.states)) if other != axis]
        )
    return full


def onto(structure, full, names):
    return np.einsum(full, range(full.ndim), [0, *(1 + structure.variables.index(name) for name in names)])


def normalised(full):
    with np.errstate(invalid="ignore"):
        return full / full.sum(tuple(range(1, full.ndim)), keepdims=True)


def close(found, expected, atol=1e-5):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, atol=atol, rtol=0)


def check_most_probable(found, data, full):
    for case, row, weights in zip(np.asarray(found), data, full, strict=True):
        if weights.max() == 0:
            assert (case == row).all()
        else:
            assert case.min() >= 0 and weights[tuple(case)] >= weights.max() * (1 - 1e-5)


def check_every_query(network, data, soft, names):
    structure = network.structure
    full = weighted(network, data, soft)
    for name, proba in jaxbn.marginals(network, data, soft=soft).items():
        close(proba, normalised(onto(structure, full, [name])))
    close(jaxbn.query(network, names, data, soft=soft), normalised(onto(structure, full, names)))
    check_most_probable(jaxbn.most_probable(network, data, soft=soft), data, full)

    target = names[0]
    blanked = np.where(np.array(structure.variables) == target, -1, data)
    by_class = onto(structure, weighted(network, blanked, soft), [target])
    close(jaxbn.predict_proba(network, target, data, soft=soft), normalised(by_class))

    hard = weighted(network, data)
    weights = np.linspace(0, 0.2, len(data))
    counts, logs = counts_and_log_likelihoods(network, data, weights)
    close(np.exp(logs), hard.reshape(len(data), -1).sum(1))
    for name in structure.variables:
        shares = np.nan_to_num(normalised(onto(structure, hard, structure.family(name))))
        close(counts.table(name), np.tensordot(weights, shares, 1))


def check_random_network(seed, zeros):
    network = random_network(seed, 6, zeros)
    names = np.random.default_rng(seed).permutation(network.structure.variables).tolist()
    soft = random_soft(network.structure, names[1:4] if seed % 2 else names[:1], seed=seed)
    check_every_query(network, random_rows(network.structure, 24, 0.6, seed), soft, names[: 1 + seed % 3])


@settings(max_examples=2)
@given(st.integers(0, 10_000), st.sampled_from([0.3, 0.0]))
def test_queries_equal_brute_force(strict_promotion, seed, zeros):
    check_random_network(seed, zeros)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from([0.3, 0.0]))
def test_queries_equal_brute_force_on_many_networks(strict_promotion, seed, zeros):
    check_random_network(seed, zeros)


@pytest.mark.slow
def test_a_plan_for_just_the_gaps_at_hand_gives_the_same(monkeypatch):
    monkeypatch.setattr(problem, "FULL_PLAN_CELLS", 0)
    for observed, absent in [("b", "d"), ("ac", "b"), ("abcd", "")]:
        data = ROWS.copy()
        data[:, [SMALL.structure.index(name) for name in absent]] = -1
        columns = [SMALL.structure.index(name) for name in observed]
        data[:, columns] = random_rows(SMALL.structure, 24)[:, columns]
        check_every_query(SMALL, data, {"b": SOFT["b"]}, ["c", "b"])


def test_traced_rows_and_batches_of_networks():
    networks = [SMALL, *(random_tables(SMALL.structure, seed) for seed in range(5))]
    batch = Network(SMALL.structure, jnp.stack([network.probs for network in networks]).reshape(2, 3, -1))

    @jax.jit
    def ask(batch, data, soft):
        by_row = jax.vmap(lambda row: jaxbn.log_joint(SMALL, "b", row[None])[0])(data)
        counts = jaxbn.expected_counts(batch, data).table("a")
        return jaxbn.marginals(batch, data, soft=soft)["b"], jaxbn.most_probable(batch, data, soft=soft), counts, by_row

    marginals, best, counts, log_joint = ask(batch, ROWS, SOFT)
    for place, network in zip(np.ndindex(2, 3), networks, strict=True):
        full = weighted(network, ROWS, SOFT)
        close(marginals[place], normalised(onto(SMALL.structure, full, "b")))
        check_most_probable(best[place], ROWS, full)
        close(counts[place], np.nansum(normalised(onto(SMALL.structure, weighted(network, ROWS), "a")), 0))
    close(np.exp(log_joint), onto(SMALL.structure, weighted(SMALL, np.where(np.arange(6) == 2, -1, ROWS)), "b"))


def check_gradients(answer, expected):
    """Compares the gradient in the tables and the soft evidence with complex steps through brute force."""
    possible = weighted(SMALL, ROWS, SOFT).reshape(24, -1).any(1)
    assert not possible.all() and (SMALL.probs == 0).any() and (SOFT["b"] == 0).any()
    cases = np.array(list(itertools.product(*STATES.values())))
    uses = np.array([tally(SMALL.structure, case[None]) for case in cases], bool)
    agrees = ((ROWS[:, None] < 0) | (ROWS[:, None] == cases)).all(2) * SOFT["d"][:, cases[:, 0]]

    def brute(point):
        probs, soft = point[: uses.shape[1]], point[uses.shape[1] :].reshape(24, 3)
        full = (agrees * soft[:, cases[:, 2]] * np.where(uses, probs, 1).prod(1))[possible]
        return np.sin(3 * expected(full.reshape(-1, *map(len, STATES.values())))).sum()

    def loss(probs, soft):
        found = answer(Network(SMALL.structure, probs), SOFT | {"b": soft})
        return jnp.nansum(jnp.sin(3 * found))

    point = np.concatenate([np.asarray(SMALL.probs, float), SOFT["b"].ravel()])
    slopes = [brute(point + 1e-20j * step).imag / 1e-20 for step in np.eye(len(point))]
    in_tables, in_soft = jax.jit(jax.grad(loss, (0, 1)))(SMALL.probs, SOFT["b"])
    assert np.abs(np.array(slopes)[point == 0]).max() > 0.1
    np.testing.assert_allclose(np.concatenate([in_tables, in_soft.ravel()]), slopes, atol=1e-4, rtol=1e-4)


def test_gradients_are_right_at_zeros_and_beside_impossible_rows():
    check_gradients(
        lambda network, soft: jaxbn.marginals(network, ROWS, soft=soft)["b"],
        lambda full: normalised(onto(SMALL.structure, full, "b")),
    )


@pytest.mark.slow
def test_gradients_of_a_joint_query():
    check_gradients(
        lambda network, soft: jaxbn.query(network, ["b", "d"], ROWS, soft=soft),
        lambda full: normalised(onto(SMALL.structure, full, "bd")),
    )


@pytest.mark.slow
def test_expected_counts_have_derivatives_in_both_modes():
    def counts(probs, weights):
        return jaxbn.expected_counts(Network(SMALL.structure, probs), ROWS, weights).cells

    with jax.enable_x64(True):
        point = (jnp.asarray(SMALL.probs, float), jnp.linspace(0, 2, 24))
        # Impossible rows must stay so, or the counts would jump. So they have no weight, and get none.
        possible = jnp.asarray(weighted(SMALL, ROWS).reshape(24, -1).any(1), float)
        point = (point[0], point[1] * possible)
        direction = (jnp.linspace(0.1, 1, len(point[0])), possible)
        moved = [value + 1e-8 * step for value, step in zip(point, direction, strict=True)]
        expected = (counts(*moved) - counts(*point)) / 1e-8
        np.testing.assert_allclose(jax.jvp(counts, point, direction)[1], expected, atol=1e-3, rtol=1e-4)
        slopes = jax.grad(lambda *point: counts(*point)[3], (0, 1))(*point)
        np.testing.assert_allclose(slopes[0] @ direction[0] + slopes[1] @ direction[1], expected[3], rtol=1e-4)


def test_impossible_rows_are_named():
    impossible = np.flatnonzero(~weighted(SMALL, ROWS, SOFT).reshape(24, -1).any(1))
    with pytest.warns(Notice, match=f"rows {', '.join(map(str, impossible))} .counting from 0"):
        found = jaxbn.marginals(SMALL, ROWS, soft=SOFT)
    assert all((np.flatnonzero(np.isnan(proba).all(1)) == impossible).all() for proba in found.values())
    # Likelihoods far outside float32's range are as good as any.
    close(jaxbn.marginals(SMALL, ROWS, soft={"b": SOFT["b"] * 1e-80, "d": SOFT["d"] * 1e60})["a"], found["a"])


def test_long_products_do_not_underflow():
    """Of 600 features, half favour each class, so each class is 1e-599 times as likely as the other at some point."""
    names = [f"x{k}" for k in range(600)]
    structure = jaxbn.naive_bayes(dict.fromkeys(["y", *names], range(2)), "y")
    network = Network.from_tables(structure, {"y": [0.3, 0.7]} | dict.fromkeys(names, ([0.99, 0.01], [0.01, 0.99])))
    data = np.array([[-1] + [0] * 300 + [1] * 300, [-1] + [0] * 600])
    # In the second row, the soft evidence leaves only the class that every feature speaks against.
    close(jaxbn.predict_proba(network, "y", data, soft={"y": [[1, 1], [0, 1]]}), [[0.3, 0.7], [0, 1]])


@pytest.mark.slow
def test_a_long_chain_equals_the_forward_backward_algorithm():
    length = 1500
    names = [f"x{k}" for k in range(length)]
    structure = Structure(dict.fromkeys(names, range(3)), {b: [a] for a, b in itertools.pairwise(names)})
    rng = np.random.default_rng(0)
    step = rng.dirichlet(np.ones(3), 3)
    network = Network.from_tables(structure, dict.fromkeys(names, step) | {"x0": step[0]})
    soft = rng.random((length, 3)) * 1e-3
    forward, backward, best = [step[0] * soft[0]], [np.ones(3)], np.log(step[0] * soft[0])
    for k in range(1, length):
        forward.append(forward[-1] / forward[-1].sum() @ step * soft[k])
        backward.append(step @ (soft[-k] * backward[-1] / backward[-1].sum()))
        best = (best[:, None] + np.log(step * soft[k])).max(0)
    arguments = {"data": np.full((1, length), -1), "soft": dict(zip(names, soft[:, None], strict=True))}
    found = np.concatenate(list(jaxbn.marginals(network, **arguments).values()))
    close(found, normalised(np.array(forward) * backward[::-1]))
    path = np.asarray(jaxbn.most_probable(network, **arguments))[0]
    assert np.log(step[[0, *path[:-1]], path] * soft[range(length), path]).sum() == pytest.approx(best.max(), abs=1e-3)
    log_joint = jaxbn.log_joint(network, names[-1], **arguments)[0]
    np.testing.assert_allclose(log_joint, np.log(np.sum(forward, 1))[:-1].sum() + np.log(forward[-1]), rtol=1e-6)


def test_tied_cases_are_not_mixed_and_empty_table_rows_are_uniform():
    structure = Structure({"a": range(2), "b": range(2)}, {"b": ["a"]})
    data = np.array([[-1, -1], [1, -1], [1, 0]])
    differ = Network(structure, jnp.array([0.5, 0.5, 0, 1, 1, 0]))
    assert jaxbn.most_probable(differ, data)[0].tolist() in ([0, 1], [1, 0])
    unreached = Network(structure, jnp.array([0.5, 0.5, 0, 1, 0, 0]))
    close(jaxbn.marginals(unreached, data)["b"], [[0.25, 0.75], [0.5, 0.5], [np.nan, np.nan]])


@pytest.mark.slow
def test_no_rows():
    none = ROWS[:0]
    assert jaxbn.marginals(SMALL, none, soft={"b": np.ones((0, 3))})["b"].shape == (0, 3)
    assert jaxbn.query(SMALL, ["a", "b"], none).shape == (0, 2, 3)
    assert jaxbn.most_probable(SMALL, none).shape == jaxbn.sample(KEY, SMALL, 0, given=ROWS[0] * 0 - 1).shape == (0, 6)
    assert not jaxbn.expected_counts(SMALL, none).cells.any()


@pytest.mark.parametrize("rows", [1, pytest.param(20_000, marks=pytest.mark.slow)])
def test_draws_given_evidence_fit_the_exact_distribution(rows):
    case = np.array([[1, -1, -1, -1, -1, -1]])
    soft = {"b": np.array([[0.2, 1.0, 3.0]])}
    draws = jaxbn.sample(KEY, SMALL, 20_000, given=case.repeat(rows, 0), soft={"b": soft["b"].repeat(rows, 0)})
    expected = 20_000 * normalised(weighted(SMALL, case, soft))[0]
    found = np.bincount(np.ravel_multi_index(np.asarray(draws).T, expected.shape), minlength=expected.size)
    possible = expected.ravel() > 0
    assert possible.sum() > 6 and not found[~possible].any()
    assert stats.chisquare(found[possible], expected.ravel()[possible]).pvalue > 0.01
    if rows == 1:
        assert (jaxbn.sample(KEY, SMALL, 20_000, given={"d": 1}, soft=soft) == draws).all()
        with pytest.raises(JaxbnError, match="impossible"):
            jaxbn.sample(KEY, SMALL, 20_000, given=case[0], soft={"b": np.zeros((1, 3))})


@pytest.mark.slow
def test_answers_do_not_depend_on_the_chunks(monkeypatch):
    batch = Network(SMALL.structure, jnp.stack([random_tables(SMALL.structure, seed).probs for seed in range(5)]))
    answers = []
    for numbers in (2**8, 2**25):
        monkeypatch.setattr(chunks, "numbers_per_chunk", lambda numbers=numbers: numbers)
        jax.clear_caches()
        by_row = jaxbn.sample(KEY, SMALL, 23, given=ROWS[1:]), jaxbn.most_probable(batch, ROWS[1:])
        answers.append([*by_row, jaxbn.query(batch, "b", ROWS[1:]), jaxbn.expected_counts(batch, ROWS[1:]).cells])
    jax.clear_caches()
    for narrow, wide in zip(*answers, strict=True):
        close(narrow, wide)


@pytest.mark.parametrize(
    ("soft", "message"),
    [
        ({"b": -SOFT["b"]}, "'b' is negative in row 0"),
        ({"b": SOFT["b"] + np.inf}, "'b' is not finite"),
        ({"b": SOFT["b"] * np.nan}, "'b' is not finite"),
        ({"b": SOFT["d"]}, r"shape \(24, 2\), but needs shape \(24, 3\)"),
        ({"b": [["x"]]}, "not a rectangular array of numbers"),
        ({"aprat": SOFT["b"]}, "did you mean 'apart'"),
        (SOFT["b"], "maps each variable's name"),
    ],
)
def test_bad_soft_evidence_is_refused(soft, message):
    for ask in (
        jaxbn.marginals,
        jaxbn.most_probable,
        lambda *both, soft: jaxbn.predict_proba(SMALL, "a", ROWS, soft=soft),
    ):
        with pytest.raises(JaxbnError, match=message):
            ask(SMALL, ROWS, soft=soft)


def test_bad_and_huge_queries_are_refused():
    for variables in (["a", "a"], [], {"a", "b"}, ["e"]):
        with pytest.raises(JaxbnError, match="variable"):
            jaxbn.query(SMALL, variables, ROWS)
    with pytest.raises(JaxbnError, match="did you mean 'apart'"):
        jaxbn.sample(KEY, SMALL, 5, given={"a": 0, "aprat": 1})
    with pytest.raises(JaxbnError, match="one case, or one for each of the 5 draws"):
        jaxbn.sample(KEY, SMALL, 5, given=ROWS)
    roots = [f"r{k}" for k in range(12)]
    pairs = {a + b: [a, b] for a, b in itertools.combinations(roots, 2)}
    tangled = random_tables(Structure(dict.fromkeys(roots, range(6)) | dict.fromkeys(pairs, range(2)), pairs))
    blank = np.full((20_000, 78), -1)
    with pytest.raises(TooLargeError, match="most of all for 'r"):
        jaxbn.marginals(tangled, blank[:1])
    with pytest.raises(TooLargeError, match=r"missing=\[...\]"):
        jax.jit(jaxbn.most_probable)(tangled, blank[:1])
    with pytest.raises(TooLargeError, match="joint table of 'r0'"):
        jaxbn.query(tangled, roots, blank[:1])
    with pytest.raises(TooLargeError, match="result would hold 933,120,000 numbers"):
        jaxbn.query(tangled, roots[:6], blank)


@pytest.mark.slow
def test_traced_rows_may_name_their_gaps():
    data = np.where(np.isin(range(6), [1, 2]), ROWS, random_rows(SMALL.structure, 24))
    ask = jax.jit(lambda data: jaxbn.marginals(SMALL, data, missing=["a", "b"])["a"])
    close(ask(data), normalised(onto(SMALL.structure, weighted(SMALL, data), "a")))
    with pytest.raises(Exception, match="lacks values of 'd', 'c'"):
        ask(ROWS).block_until_ready()
        jax.effects_barrier()


def check_ends(ends, answers):
    """At a level of 0.9, the ends of 39 answers are the second from the bottom and from the top."""
    close(np.array(ends), np.sort(answers, 0)[[1, -2]])


DRAWN = [random_tables(SMALL.structure, seed) for seed in range(39)]


def drawn_batch():
    return Network(SMALL.structure, jnp.asarray(np.stack([network.probs for network in DRAWN])))


def drawn_answers(names, data, soft=None):
    return np.array([normalised(onto(SMALL.structure, weighted(network, data, soft), names)) for network in DRAWN])


def test_intervals_of_all_marginals_are_ranks_among_the_networks():
    lower, upper = jaxbn.marginal_intervals(drawn_batch(), ROWS, 0.9, soft=SOFT)
    for name in STATES:
        check_ends([lower[name], upper[name]], drawn_answers([name], ROWS, SOFT))


@pytest.mark.slow
def test_any_variable_and_any_joint_has_an_interval():
    check_ends(jaxbn.query_interval(drawn_batch(), ["b", "a"], ROWS, 0.9), drawn_answers("ba", ROWS))
    for column, name in enumerate(STATES):
        blanked = np.where(np.arange(6) == column, -1, ROWS)
        check_ends(jaxbn.predict_interval(drawn_batch(), name, ROWS, 0.9), drawn_answers([name], blanked))
    check_ends(jaxbn.predict_interval(drawn_batch(), name, ROWS, 0.9, soft=SOFT), drawn_answers([name], blanked, SOFT))
    training = jaxbn.sample(KEY, DRAWN[0], 2000)
    for name in ("a", "d", "one"):
        lower, upper = jaxbn.interval(KEY, SMALL.structure, name, training, ROWS, 0.99)
        truth = jaxbn.predict_proba(DRAWN[0], name, ROWS)
        assert ((lower <= truth) & (truth <= upper)).mean() > 0.9 and (upper - lower).mean() < 0.15


@pytest.mark.slow
def test_intervals_of_marginals_cover_the_truth():
    truth = DRAWN[0]
    expected = np.hstack(list(jaxbn.marginals(truth, ROWS).values()))

    @jax.jit
    def ends(key):
        for_rows, for_networks = jax.random.split(key)
        networks = jaxbn.plausible_networks(for_networks, truth.structure, None, jaxbn.sample(for_rows, truth, 500))
        return [jnp.hstack(list(end.values())) for end in jaxbn.marginal_intervals(networks, ROWS)]

    lower, upper = np.array([ends(key) for key in jax.random.split(KEY, 100)]).swapaxes(0, 1)
    covered = ((lower <= expected) & (expected <= upper))[:, (expected > 0) & (expected < 1)]
    assert 0.92 < covered.mean() < 0.98


def run(line):
    return CliRunner().invoke(app, ["query", *line.split()], catch_exceptions=False)


def test_the_command_answers_one_case():
    network = jaxbn.example_network("fig1")
    full = weighted(network, [[0, -1, -1, -1, -1]], {"Housing": np.array([[0.2, 0.9]])})
    answer = json.loads(run("fig1 --case income=a --soft Housing=0.2,0.9 --json").stdout)["marginals"]
    expected = [normalised(onto(network.structure, full, [name]))[0] for name in network.structure.variables[1:]]
    close([line["probability"] for line in answer], np.ravel(expected))
    for line, message in [
        ("fig1 --case Incme=a", "did you mean 'Income'"),
        ("fig1 --case Income=z", "unknown 'z'"),
        ("fig1 --soft Housing=1", "one number for each state"),
        ("fig1 --soft Housing=1,-1", "negative"),
        ("fig1 --soft Housing=0,0", "impossible"),
        ("fig1 --joint", "Name the variables"),
    ]:
        result = run(line)
        assert result.exit_code == 2 and message in result.stderr


@pytest.mark.slow
def test_the_command_answers_a_table_with_intervals(tmp_path, monkeypatch, loans):
    monkeypatch.chdir(tmp_path)
    jaxbn.write_network(SMALL, "small.bif")
    jaxbn.decode(SMALL.structure, ROWS).assign(number=range(24)).to_csv("cases.csv", index=False)
    jaxbn.decode(SMALL.structure, jaxbn.sample(KEY, SMALL, 5000)).to_csv("training.csv", index=False)
    full = weighted(SMALL, ROWS)
    expected = normalised(onto(SMALL.structure, full, "ba")).reshape(24, 6)
    impossible = np.flatnonzero(np.isnan(expected[:, 0]))

    result = run("small.bif b a --joint --data cases.csv -n 5000")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert f"{', '.join(map(str, impossible + 1))} (counting from 1)" in result.stderr
    assert list(table)[3:6] == ["p_b=0, a=1", "lower_b=0, a=1", "upper_b=0, a=1"]
    close(table.filter(regex="^p_"), expected)
    assert 0 < np.nanmean(table.filter(regex="^upper_").to_numpy() - table.filter(regex="^lower_").to_numpy()) < 0.05

    run("small.bif --most-probable --data cases.csv -o filled.csv")
    check_most_probable(pd.read_csv("filled.csv").fillna(-1).to_numpy(int), ROWS, full)
    [first, _] = json.loads(run("small.bif a --train training.csv --json").stdout)["marginals"]
    assert first["lower"] < SMALL.table("a")[0] < first["upper"] < first["lower"] + 0.04

    model = jaxbn.BNClassifier(objective="likelihood").fit(*loans)
    model.save("model.json")
    [bad, _] = json.loads(run("model.json outcome --case age=30,housing=own --json").stdout)["marginals"]
    with pytest.warns(Notice, match="lacks 'amount'"):
        predicted = model.predict_table(pd.DataFrame({"age": [30], "housing": ["own"]})).iloc[0]
    close([bad["probability"], bad["lower"], bad["upper"]], predicted[["p_bad", "lower_bad", "upper_bad"]].tolist())


@pytest.mark.long
def test_a_circuit_of_whole_products_gives_what_the_loop_does(monkeypatch):
    structure = Structure({"a": range(2), "b": range(3), "c": range(2), "d": range(2)}, {"b": ["a"], "d": ["b", "c"]})
    network = random_tables(structure, 3)
    network = Network(structure, network.probs.at[:2].set(jnp.array([0.0, 1.0])))
    rows = np.array([[-1, -1, -1, -1], [-1, 2, -1, 0], [1, -1, 0, 1], [0, -1, -1, 1]])

    def answers(network, rows):
        slopes = jax.grad(lambda network: jaxbn.query(network, ["a", "c"], rows[:3])[:, 0, 1].sum())(network)
        return jaxbn.marginals(network, rows), jaxbn.expected_counts(network, rows[:3]).cells, slopes.probs

    by_loop = jax.jit(answers)(network, rows)
    monkeypatch.setattr("jaxbn.core.inference.problem.is_worth_unrolling", lambda *_: True)
    by_products = jax.jit(lambda *arguments: answers(*arguments))(network, rows)
    jax.tree.map(lambda found, expected: np.testing.assert_allclose(found, expected, atol=1e-6), by_products, by_loop)
