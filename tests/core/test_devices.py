"""The same results on one device, on four, and in two processes."""

import io
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbn
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import regression
from jaxbn.methods.loglinear.matrix import Matrix


def start(folder, *cluster, devices=1):
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, Path(__file__).parents[1] / "support" / "on_a_mesh.py", folder, *cluster]
    return subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    try:
        out, error = process.communicate(timeout=240)
    finally:
        process.kill()
    return json.loads(out.splitlines()[-1]) if process.returncode == 0 else error or "died"


def pair(folder, *more):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return list(map(finish, [start(folder, address, str(number), *more) for number in range(2)]))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return finish(start(tmp_path_factory.mktemp("alone")))


def assert_same(found, alone):
    assert isinstance(found, dict), found
    for name in ("reduce=False", "reduce=True", "counts"):
        assert found[name] == alone[name], name
    # The replicates are identical, and so are their means. XLA may round their sums of squares in another way.
    study, expected = (pd.read_csv(io.StringIO(result["study"])) for result in (found, alone))
    errors = list(study.filter(like="_error"))
    pd.testing.assert_frame_equal(study.drop(columns=errors), expected.drop(columns=errors), check_exact=True)
    np.testing.assert_allclose(study[errors], expected[errors], rtol=1e-6)
    np.testing.assert_allclose(found["tuned"], alone["tuned"], atol=1e-3)


@pytest.mark.slow
def test_four_devices(alone, tmp_path):
    assert_same(finish(start(tmp_path, devices=4)), alone)


@pytest.mark.slow
def test_two_processes_lose_a_worker_and_resume(alone, tmp_path):
    assert all(isinstance(result, str) for result in pair(tmp_path, "dies"))
    for found in pair(tmp_path):
        assert_same(found, alone)
        assert found["first step"] > 100  # three steps were done before the loss


def test_no_scatter_is_declared_sorted():
    """XLA unrolls such a scatter for a GPU, so that estimating 100,000 networks takes many minutes to compile."""
    sources = Path(jaxbn.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "indices_are_sorted" in path.read_text()] == []


def test_no_matrix_product_is_left_to_a_gpus_reduced_precision():
    network, key = jaxbn.example_network("fig1"), jax.random.key(0)
    data = np.where(np.arange(5) == 0, -1, jaxbn.sample(key, network, 8))
    case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
    rows = regression.RegressionRows(Matrix.held(jnp.ones((8, 2)), Sweep()), jnp.ones((8, 2)), jnp.ones((8, 1)))

    def everything(network):
        return (
            jaxbn.plausible_networks(key, network.structure, "Payment", np.tile(data, (9000, 1)), 40),
            jaxbn.tune_fixed(network, "Payment", data, jaxbn.WeightedError(cheapest=True), steps=2),
            jaxbn.error_rate(network, "Payment", costs=[[0, 5], [1, 0]]),
            [
                jaxbn.sampling_distribution(network, "Payment", "c", case, 9, m, key)
                for m in ("simulation", "convolution")
            ],
            regression.newton_step(rows, jnp.ones((2, 1)), jnp.ones((2, 1)), jnp.eye(2)[None]),
        )

    products = [line for line in jax.jit(everything).lower(network).as_text().splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


def test_under_slurm_a_process_keeps_all_its_devices(monkeypatch):
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    assert jaxbn.cluster_mesh("localhost:1", 1, 0).size == jax.device_count()
    assert given["cluster_detection_method"] == "deactivate"
