"""Random networks, and answers by brute force that share no code with the package."""

import itertools

import numpy as np

from jaxbn import Network, Structure


def random_network(seed, variables=6, zeros=0.0, most_states=4):
    rng = np.random.default_rng(seed)
    names = [f"v{k}" for k in range(variables)]
    states = {name: [f"s{k}" for k in range(rng.integers(1, most_states) + 1)] for name in rng.permutation(names)}
    parents = {name: rng.permutation(names[:k])[: rng.integers(0, 4)].tolist() for k, name in enumerate(names)}
    return random_tables(Structure({str(name): values for name, values in states.items()}, parents), seed, zeros)


def random_tables(structure, seed=0, zeros=0.0):
    rng, tables = np.random.default_rng(seed), {}
    for name in structure.variables:
        table = rng.gamma(1, size=structure.shape(name)) + 0.01
        table *= (rng.random(table.shape) >= zeros) | (table == table.max(-1, keepdims=True))
        tables[name] = table / table.sum(-1, keepdims=True)
    return Network.from_tables(structure, tables)


def random_rows(structure, rows, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    data = np.stack([rng.integers(len(states), size=rows) for states in structure.states.values()], 1)
    return np.where(rng.random(data.shape) < missing, -1, data).astype(np.int32)


def tally(structure, data, weights=None):
    """The counts of every table, end to end, each from the rows that have all its variables."""
    tables = []
    for name in structure.variables:
        family = np.asarray(data)[:, [structure.variables.index(member) for member in structure.family(name)]]
        complete = (family >= 0).all(1)
        cells = np.ravel_multi_index(family[complete].T, structure.shape(name))
        tables.append(np.bincount(cells, None if weights is None else weights[complete], structure.size(name)))
    return np.concatenate(tables)


def joint(network):
    """The full joint distribution, with an axis for each variable."""
    structure = network.structure
    operands = [
        (np.asarray(network.table(name), float), [structure.variables.index(m) for m in structure.family(name)])
        for name in structure.variables
    ]
    return np.einsum(*itertools.chain(*operands), list(range(len(structure.variables))))


def posterior(network, target, data):
    full, axis = joint(network), network.structure.variables.index(target)
    result = []
    for row in np.asarray(data):
        part = full[tuple(slice(None) if x < 0 or k == axis else slice(x, x + 1) for k, x in enumerate(row))]
        result.append(np.moveaxis(part, axis, 0).reshape(full.shape[axis], -1).sum(1))
    with np.errstate(invalid="ignore"):
        return np.array(result) / np.sum(result, 1, keepdims=True)


def best_log_probability(network, row):
    """The log probability of the best case that agrees with a row, by plain elimination of its gaps."""
    structure = network.structure
    seen = {name: x for name, x in zip(structure.variables, row, strict=True) if x >= 0}
    factors = []
    for name in structure.variables:
        family = structure.family(name)
        table = np.asarray(network.table(name), float)[tuple(seen.get(member, slice(None)) for member in family)]
        factors.append((table, [member for member in family if member not in seen]))

    def neighbourhood(name):
        return sorted({member for _, scope in factors if name in scope for member in scope})

    while gaps := sorted({name for _, scope in factors for name in scope}):
        name = min(gaps, key=lambda name: len(neighbourhood(name)))
        clique = neighbourhood(name)
        operands = [(table, [clique.index(member) for member in scope]) for table, scope in factors if name in scope]
        best = np.einsum(*itertools.chain(*operands), range(len(clique))).max(clique.index(name))
        factors = [factor for factor in factors if name not in factor[1]] + [(best, [m for m in clique if m != name])]
    return sum(np.log(value) for value, _ in factors)


def in_pyagrum(network):
    import pyagrum as gum

    structure, peer = network.structure, gum.BayesNet()
    for name, states in structure.states.items():
        peer.add(gum.RangeVariable(name, name, 0, len(states) - 1))
    for parent, child in structure.edges:
        peer.addArc(parent, child)
    for name in structure.variables:
        axes = [structure.family(name).index(member) for member in reversed(peer.cpt(name).names)]
        peer.cpt(name).fillWith(np.asarray(network.table(name), float).transpose(axes).ravel().tolist())
    return peer


def pyagrum_posterior(peer, structure, target, data):
    import pyagrum as gum

    engine, result = gum.VariableElimination(peer), []
    engine.addTarget(target)
    engine.setNumberOfThreads(1)
    for row in np.asarray(data).tolist():
        engine.setEvidence({v: x for v, x in zip(structure.variables, row, strict=True) if x >= 0 and v != target})
        result.append(engine.posterior(target).tolist())
    return np.array(result)


def pyagrum_marginals(peer, structure, data):
    """One engine serves all rows. It is told only what changes, and asked only for the variables that a row lacks."""
    import pyagrum as gum

    engine = gum.LazyPropagation(peer)
    engine.setNumberOfThreads(1)
    data = np.asarray(data)
    result = {name: np.eye(len(states))[data[:, k]] for k, (name, states) in enumerate(structure.states.items())}
    previous = [-1] * len(structure.variables)
    for number, row in enumerate(data.tolist()):
        for node, (old, new) in enumerate(zip(previous, row, strict=True)):
            if new < 0 <= old:
                engine.eraseEvidence(node)
            elif new != old:
                (engine.addEvidence if old < 0 else engine.chgEvidence)(node, new)
        previous = row
        engine.makeInference()
        for name, x in zip(structure.variables, row, strict=True):
            if x < 0:
                result[name][number] = engine.posterior(name).toarray()
    return result
