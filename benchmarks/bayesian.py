"""The conjugate posterior's speed, the size of a large study, and simulation-based calibration of NUTS with gaps."""

import resource
import time
from functools import partial

import jax
import numpy as np
from common import header, network, row, timed
from scipy.stats import chisquare

import jaxbn
from jaxbn import bayes

KEY = jax.random.key(0)


def large_study(alarm):
    compiled = []

    def record_compilation(event, _, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    start = time.perf_counter()
    jaxbn.coverage_study(KEY, alarm, "LVFAILURE", 100, [100, 1000, 10_000], replicates=1000)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print("A coverage study with 1,000 training sets, 100 cases, 4 methods and 3 sizes")
    header("Network", "Peak memory, GB", "Seconds, with compiling", "Compilations of methods")
    row("alarm", f"{peak:.2f}", f"{seconds:.0f}", compiled.count("jit(answers)"))


def speed_of_draws(alarm, draws=4000):
    structure = alarm.structure
    data = jaxbn.sample(KEY, alarm, 1000)
    posterior = bayes.posterior(structure, data, "uniform")

    @jax.jit
    def table_by_table(key):
        keys = jax.random.split(key, len(structure.variables))
        tables = map(posterior.table, structure.variables)
        return [
            jax.random.dirichlet(table_key, table.concentration, (draws, *table.batch_shape))
            for table_key, table in zip(keys, tables, strict=True)
        ]

    def run_nuts(length):
        start = time.perf_counter()
        effective_size = bayes.nuts(KEY, structure, data, prior="uniform", draws=length).effective_size
        return effective_size, time.perf_counter() - start

    drawn, _, seconds = timed(lambda: posterior.sample(KEY, draws).probs)
    np.testing.assert_allclose(drawn.mean(0), posterior.mean().probs, atol=0.03)
    header("Way of drawing alarm's tables", "Effective draws per second", "Time relative to `Posterior.sample`")
    row("`Posterior.sample`", f"{draws / seconds:,.0f}", "")
    _, _, jax_seconds = timed(partial(table_by_table, KEY), 2)
    row("`jax.random.dirichlet`, table by table", f"{draws / jax_seconds:,.0f}", f"{jax_seconds / seconds:.1f}x")
    # Taking the difference of two runs leaves out compiling and warm-up.
    short_size, short_seconds = run_nuts(250)
    long_size, long_seconds = run_nuts(1250)
    nuts_rate = (long_size - short_size) / (long_seconds - short_seconds)
    row("`nuts`, in its worst cell", f"{nuts_rate:,.0f}", f"{draws / seconds / nuts_rate:.0f}x")


def calibration(sets=2000, n=40):
    """Ranks and coverage of the truth, for networks drawn from the prior with 30% of values hidden.

    Each training set is given as the counts of all 27 possible rows, so that the sampler compiles only once.
    """
    import numpyro
    from numpyro.infer import MCMC, NUTS

    structure = jaxbn.Structure({name: range(2) for name in "aby"}, {"a": ["y"], "b": ["y", "a"]})
    patterns = np.indices((3, 3, 3)).reshape(3, -1).T - 1
    case = np.array([[-1, 1, -1]])

    def program(rows_of_pattern):
        net = bayes.model(structure, prior="uniform")
        log_joint = jaxbn.log_joint(net, "y", patterns)
        possible_classes = (patterns[:, 2:] < 0) | (patterns[:, 2:] == np.arange(2))
        numpyro.factor("rows", rows_of_pattern @ jax.nn.logsumexp(log_joint, 1, where=possible_classes))

    def one_training_set(key):
        truth_key, rows_key, gaps_key, nuts_key = jax.random.split(key, 4)
        prior = bayes.posterior(structure, None, "uniform")
        truth = jaxbn.Network(structure, prior.sample(truth_key, 1).probs[0])
        # Each row is three digits in base 3, where 0 is a gap.
        digits = (jaxbn.sample(rows_key, truth, n) + 1) * (jax.random.uniform(gaps_key, (n, 3)) > 0.3)
        mcmc = MCMC(NUTS(program), num_warmup=150, num_samples=398, thinning=2, progress_bar=False)
        mcmc.run(nuts_key, jax.numpy.bincount(digits @ np.array([9, 3, 1]), length=27).astype(float))
        drawn = jaxbn.Network(structure, mcmc.get_samples()["probs"])
        lower, upper = (end[0, 0] for end in jaxbn.predict_interval(drawn, "y", case))
        true_proba = jaxbn.predict_proba(truth, "y", case)[0, 0]
        ranks = (drawn.probs < truth.probs).sum(0)[::2]  # each row of a table has one free cell
        return (lower <= true_proba) & (true_proba <= upper), upper - lower, ranks

    run_all = jax.jit(partial(jax.lax.map, one_training_set, batch_size=100))
    covered, widths, ranks = run_all(jax.random.split(KEY, sets))
    p_values = [chisquare(np.bincount(of_cell // 10, minlength=20)).pvalue for of_cell in np.asarray(ranks).T]
    standard_error = 100 * np.sqrt(0.95 * 0.05 / sets)
    header("NUTS with 30% hidden", "Coverage, %", "Width", "p-values for uniform ranks, by free parameter")
    row(
        f"{sets:,} networks",
        f"{100 * covered.mean():.1f} ± {standard_error:.1f}",
        f"{widths.mean():.3f}",
        ", ".join(f"{p:.2f}" for p in p_values),
    )


if __name__ == "__main__":
    large_study(network("alarm"))
    speed_of_draws(network("alarm"))
    calibration()
