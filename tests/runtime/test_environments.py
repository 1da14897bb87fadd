"""Forks, containers, and the settings that callers keep for their own JAX code."""

import os
import re
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxsvm import DualAscent, fit, grid_search
from jaxsvm._runtime import limits
from jaxsvm._runtime.devices import Placement
from jaxsvm.estimators import SVC

MODES = {
    "disable_jit": jax.disable_jit,
    "debug_nans": lambda: jax.debug_nans(True),
    "debug_infs": lambda: jax.debug_infs(True),
    "transfer_guard": lambda: jax.transfer_guard("disallow"),
    "strict_dtypes": lambda: jax.numpy_dtype_promotion("strict"),
    "strict_ranks": lambda: jax.numpy_rank_promotion("raise"),
    "mesh": lambda: jax.set_mesh(jax.make_mesh((1,), ("x",))),
}


def run(script, **environment):
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)]
    subprocess.run(command, check=True, timeout=100, env=os.environ | environment)


@pytest.mark.parametrize("mode", MODES)
def test_the_callers_modes_change_nothing(two, mode):
    X, y = two
    on_device = jnp.asarray(X)

    def results():
        search = grid_search(X, y, {"C": [0.1, 1]}, cv=3)
        scores = SVC().fit(X, y).decision_function(X)
        return search.fold_scores, scores, fit(X, y, kernel="rbf").decision_function(on_device)

    with MODES[mode]():
        found = results()
    for one, usual in zip(found, results(), strict=True):
        assert_array_equal(one, usual)


def test_a_model_scores_constant_rows_inside_jit(two):
    X, model = two[0], fit(*two)
    shifted = jax.jit(lambda shift: model.decision_function(X) + shift)
    assert_allclose(shifted(0.0), model.decision_function(X), rtol=1e-6)


def test_a_global_mode_does_not_reach_the_threads(three):
    jax.config.update("jax_debug_nans", True)
    try:
        assert fit(*three, kernel="rbf").converged
    finally:
        jax.config.update("jax_debug_nans", False)


@pytest.mark.slow
def test_rows_on_a_mesh_with_explicit_axes():
    script = """
        import jax, jaxsvm, numpy as np
        X = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
        y = X[:, 0] + X[:, 1] ** 2 > 1
        mesh = jax.make_mesh((2,), ("x",))
        sharded = jax.device_put(X, jax.NamedSharding(mesh, jax.P("x")))
        with jax.set_mesh(mesh):
            model = jaxsvm.fit(sharded, y)
            scores = model.decision_function(sharded)
        assert model.converged
        assert np.allclose(scores, X @ model.weights + model.bias)
        from sklearn.svm import SVC
        assert np.allclose(scores, SVC(kernel="linear").fit(X, y).decision_function(X), atol=0.05)
    """
    run(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


def test_a_polynomial_kernel_needs_no_cpu_backend(two, monkeypatch):
    usual, local_devices = fit(*two, kernel="poly"), jax.local_devices

    def only_the_default(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices()

    monkeypatch.setattr(jax, "local_devices", only_the_default)
    assert_allclose(fit(*two, kernel="poly").dual_coef, usual.dual_coef)


@pytest.mark.parametrize("number", [np.int64, np.float32, np.array, jnp.asarray])
def test_memory_is_a_number_of_any_kind(two, number):
    assert fit(*two, memory=number(10**9)).objective == fit(*two).objective


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_forked_worker_gives_a_result_or_names_spawn():
    script = """
        import multiprocessing, jaxsvm, numpy as np, pytest
        X = np.random.default_rng(0).normal(size=(60, 4))
        y = X[:, 0] > 0

        def in_fork(function, *arguments):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply_async(function, arguments).get(60)

        linear = in_fork(jaxsvm.fit, X, y)  # JAX has not started yet
        curved = jaxsvm.fit(X, y, kernel="rbf")
        assert (in_fork(linear.predict, X) == linear.predict(X)).all()
        for call in (jaxsvm.fit, X, y), (jaxsvm.grid_search, X, y, {"C": [1]}), (curved.predict, X):
            with pytest.raises(RuntimeError, match="spawn"):
                in_fork(*call)
        assert curved.score(X, y) > 0.9
    """
    run(script)


CONTAINERS = {
    "v2": {
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/memory.max": "400000000\n",
        "sys/fs/cgroup/pod/cpu.max": "max 100000\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/job/cpu.max": "250000 100000\n",
    },
    "v1": {
        "proc/self/cgroup": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "400000000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/cpu,cpuacct/docker/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu,cpuacct/docker/cpu.cfs_period_us": "100000\n",
    },
}


@pytest.mark.parametrize("version", CONTAINERS)
def test_the_limits_of_a_container_hold(tmp_path, monkeypatch, version):
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    monkeypatch.setattr(limits, "_physical_memory", limits._physical_memory.__wrapped__)  # uncached
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert limits.cores() == 64
    for name, text in CONTAINERS[version].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.cores() == 3
    assert Placement.choose(jax.devices("cpu")[:1], None, None).memory == 2e8


def refused_budget():
    """Return the megabytes that a fit may use, from its refusal of a matrix of 10 GB."""
    X = np.arange(50_000.0)[:, None]
    with pytest.raises(MemoryError, match="the budget is") as refusal:
        fit(X, X[:, 0] % 2, kernel="rbf", solver=DualAscent(optax.sgd, learning_rate=1))
    return float(re.search(r"budget is ([\d.]+) MB", str(refusal.value))[1])


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="enforces ulimit")
@pytest.mark.parametrize(("name", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_budget_is_half_of_what_ulimit_leaves(on_cpu, name, usage):
    process, resource = psutil.Process(), getattr(psutil, name)
    soft, hard = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), usage) + 1_600_000_000, hard))
    try:
        assert refused_budget() == pytest.approx(800, abs=50)
    finally:
        process.rlimit(resource, (soft, hard))


def test_a_system_without_sysconf_or_ulimit_gets_half_of_its_memory(on_cpu, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.delattr(psutil, "RLIMIT_AS", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**9))
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    monkeypatch.setattr(limits, "_physical_memory", limits._physical_memory.__wrapped__)
    assert refused_budget() == 500


def test_a_default_fit_imports_no_optax():
    script = """
        import sys, jaxsvm
        jaxsvm.fit([[0.0], [1.0]], [0, 1]).predict([[2.0]])
        assert not {"optax", "sklearn", "pandas"} & set(sys.modules)
    """
    run(script)
