import gc
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from jaxbn.methods.studies import programs

# Nearly all of the suite's time is tracing and compiling. XLA aborts on a flag it does not know, hence the version.
gc.set_threshold(200_000, 30, 100)
emitters = "--xla_cpu_use_fusion_emitters=false " if jax.__version__.startswith("0.10.") else ""
least_effort = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", emitters + least_effort + " --xla_gpu_autotune_level=0")
# Compiled kernels are kept on disk for later runs, for pytest's other workers, and for the processes that tests start.
KERNELS = os.environ.get("JAX_COMPILATION_CACHE_DIR", Path(__file__).parent.parent / ".cache" / "jax")
for name, value in [("compilation_cache_dir", str(KERNELS)), ("persistent_cache_min_compile_time_secs", 0)]:
    jax.config.update(f"jax_{name}", value)
    os.environ[f"JAX_{name.upper()}"] = str(value)
os.environ["MPLBACKEND"] = "Agg"
if find_spec("hypothesis"):  # The tests that benchmarks/checks/device.py runs must do without it.
    from hypothesis import settings

    settings.register_profile("quick", max_examples=8, deadline=None, derandomize=True, database=None)
    settings.load_profile("quick")


@pytest.fixture(scope="session")
def corpus():
    if "JAXBN_CORPUS" not in os.environ:
        pytest.skip("JAXBN_CORPUS is not set")
    return Path(os.environ["JAXBN_CORPUS"])


@pytest.fixture(scope="module")
def strict_promotion():
    """For the kernels' tests: a dtype or a rank that is promoted silently becomes an error."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_kernels():
    """Each compiled kernel holds memory maps, of which a process may have only so many."""
    yield
    maps = Path("/proc/self/maps")
    if not maps.exists() or maps.read_bytes().count(b"\n") > 25_000:  # of Linux's 65,530
        jax.clear_caches()
        programs.forget()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def loans():
    """Simulated applicants: X and y."""
    rng = np.random.default_rng(0)
    age = rng.integers(19, 76, 400)
    age[:2] = 19, 75
    housing = rng.choice(["own", "rent", "free"], 400)
    amount = np.round(rng.lognormal(8, 0.6, 400), 2)
    risk = 1 / (1 + np.exp((age - 35) / 12 - (housing == "rent") - (amount > 4000)))
    y = pd.Series(np.where(rng.random(400) < risk, "bad", "good"), name="outcome")
    return pd.DataFrame({"age": age, "housing": housing, "amount": amount}), y
