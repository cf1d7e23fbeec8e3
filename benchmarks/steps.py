"""Counts the steps that each kernel takes in sequence, which is what limits it on an accelerator.

The count comes from the traced program, so nothing is compiled or run. Chunks have an accelerator's size, of 2**25
numbers, unless JAXBN_CHUNK_ELEMENTS is set.
"""

import os

import jax
import jax.numpy as jnp
from common import row
from jax.extend.core import jaxprs_in_params

import jaxbn
from jaxbn.core.numerics import chunks
from tests.support.oracles import random_tables

UNKNOWN_LENGTH = 10
"""A loop whose length depends on the data counts as so many turns."""
ROWS = 10**6


def steps_of(kernel, *arguments):
    """Counts a kernel's steps. This puts the process in an accelerator's shape for good, so time nothing after it."""
    os.environ.setdefault("JAXBN_CHUNK_ELEMENTS", str(2**25))
    chunks.numbers_per_chunk.cache_clear()
    jax.clear_caches()
    return steps(jax.make_jaxpr(kernel)(*arguments).jaxpr)


def steps(jaxpr):
    """Each turn of an innermost loop is one step."""
    total = 0
    for equation in jaxpr.eqns:
        inner = [steps(part) for part in jaxprs_in_params(equation.params)]
        if equation.primitive.name == "scan":
            total += equation.params["length"] * max(1, *inner)
        elif equation.primitive.name == "while":
            total += UNKNOWN_LENGTH * max(1, sum(inner))
        else:
            total += max(inner, default=0)
    return total


def simulated_network(variables=76):
    """Each variable has two states, and up to three parents among those just before it."""
    names = [f"v{k}" for k in range(variables)]
    parents = {name: names[max(0, k - 1 - k % 3) : k] for k, name in enumerate(names)}
    return random_tables(jaxbn.Structure(dict.fromkeys(names, range(2)), parents))


def main():
    network = simulated_network()
    structure = network.structure
    key = jax.random.key(0)
    data = jax.ShapeDtypeStruct((ROWS, len(structure.variables)), jnp.int32)
    kernels = {
        "Sampling 10⁶ rows": lambda _: jaxbn.sample(key, network, ROWS),
        "Counting 10⁶ rows": lambda data: jaxbn.count(structure, data),
        "Plausible networks from 10⁶ complete rows": lambda data: jaxbn.plausible_networks(
            key, structure, "v0", data, missing=()
        ),
        "10⁷ bivariate binomials": lambda _: jaxbn.sample_bivariate_binomial(key, 0.3, 0.6, 1000, (10**7,)),
    }
    row("Kernel", "Steps in sequence")
    row("---", "---")
    for name, kernel in kernels.items():
        row(name, f"{steps_of(kernel, data):,}")


if __name__ == "__main__":
    main()
