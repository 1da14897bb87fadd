"""What compiles, what an import does, and what Ctrl-C stops."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import textwrap
from functools import lru_cache

import jax
import numpy as np
import optax
import pytest

from jaxsvm import Descent, fit, grid_search
from jaxsvm._core.loss import Binary, CrammerSinger, OneClass, Regression, WestonWatkins
from jaxsvm._runtime import programs


def test_the_counter_sees_a_compile(compiles):
    jax.jit(lambda x: x + 1)(np.ones(3))
    assert compiles


@pytest.mark.parametrize("kernel", [{}, {"kernel": "rbf"}], ids=str)
def test_new_numbers_and_a_few_rows_less_compile_nothing(two, row_weights, compiles, kernel):
    X, y = two
    fit(X, y, **kernel)
    compiles.clear()
    fit(2 * X, y, C=0.3, tol=1e-3, **kernel)
    fit(X, y, reg=0.1, sample_weight=row_weights, class_weight="balanced", **kernel)
    fit(X[:50], y[:50], **kernel)
    assert not compiles


@pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")
@pytest.mark.parametrize(
    ("key", "keywords"),
    [
        ("C", {}),
        ("gamma", {"kernel": "rbf"}),
        ("learning_rate", {"solver": Descent(optax.sgd, steps=100, batch_size=16)}),
    ],
)
def test_new_values_in_a_grid_compile_nothing(two, compiles, key, keywords):
    grid_search(*two, {key: [0.01, 0.1]}, cv=3, **keywords)
    compiles.clear()
    grid_search(*two, {key: [0.02, 0.05]}, cv=3, **keywords)
    assert not compiles


@pytest.mark.usefixtures("on_cpu")
def test_small_searches_of_other_sizes_compile_nothing(two, compiles):
    grid_search(*two, {"C": [0.01, 0.1]}, cv=3)
    compiles.clear()
    grid_search(*two, {"C": [0.01, 0.1, 1]}, cv=5)
    grid_search(*two, {"C": [1]}, cv=4)
    assert not compiles


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (WestonWatkins(1.0, False, 1.0, 3), CrammerSinger(1.0, False, 1.0, 3)),
        *itertools.combinations([K(1.0, False, 1.0) for K in (Binary, Regression, OneClass)], 2),
    ],
)
def test_losses_with_like_fields_cannot_share_a_program(one, other):
    assert jax.tree.structure(one) != jax.tree.structure(other)


def test_old_programs_are_freed(monkeypatch):
    monkeypatch.setattr(programs, "_program", lru_cache(4)(programs._program.__wrapped__))
    total, backend = programs.compiled(lambda x: x.sum()), jax.devices()[0].client

    def alive_after(sizes):
        assert [total(np.ones(size)) for size in sizes] == list(sizes)
        gc.collect()
        return len(backend.live_executables())

    assert alive_after(range(1, 3)) < alive_after(range(3, 9)) == alive_after(range(9, 20))


def test_a_fit_leaves_the_settings_of_jax_alone(two):
    before = jax.config.values
    fit(*two, tol=1e-9)
    assert jax.config.values == before


def test_an_import_changes_nothing_and_loads_nothing_heavy():
    script = """
        import sys, jax, optax
        before = jax.config.values
        import jaxsvm
        assert {name: jax.config.values[name] for name in before} == before
        assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
        jax.config.update("jax_num_cpu_devices", 3)  # raises once any array has been made
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_a_long_fit():
    script = """
        import signal, jaxsvm, optax
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sgd = jaxsvm.Descent(optax.sgd, learning_rate=1e-6, steps=10**7)
        X, y = [[float(x)] for x in range(20_000)], [0, 1] * 10_000
        jaxsvm.fit(X, y, solver=sgd, progress=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            bars = (line for line in process.stderr if "models [" in line)
            for _ in range(3):  # by now the steps are running
                next(bars)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
