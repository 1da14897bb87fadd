"""Compiled programs on disk: what is kept, what is trusted, and what a new process has to do."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_allclose

import jaxsvm
from jaxsvm import Descent
from jaxsvm._core.kernels import Kernel
from jaxsvm._core.pytrees import select
from jaxsvm._runtime import fingerprints, programs, store
from jaxsvm._runtime.programs import compiled

TABLE = np.arange(3, dtype=np.float32)
POLY = Kernel("poly", 0.5, 1.0, 2)
from_products = compiled(Kernel.from_products)


def values(kernel, products):
    return from_products(kernel, products, None, None)


def check_anew(kernel=POLY, table=TABLE):
    """Evaluate a polynomial kernel as a new process would."""
    programs._program.cache_clear()
    found = values(kernel, table)
    assert_allclose(found, (kernel.gamma * table + kernel.coef0) ** kernel.degree, rtol=1e-6)
    return found


@pytest.fixture
def configure():
    """Change settings of JAX's cache for one test."""
    before = jax.config.values

    def update(**settings):
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    yield update
    update(**{name: value for name, value in before.items() if value != jax.config.values[name]})


@pytest.fixture
def folder(tmp_path, monkeypatch, configure):
    """The default store, empty, with JAX's own cache off."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    configure(jax_compilation_cache_dir=None, jax_enable_compilation_cache=True)
    return tmp_path / "jaxsvm" / "compiled"


def test_a_stored_program_is_neither_traced_nor_compiled(folder, compiles):
    check_anew()
    assert compiles
    compiles.clear()
    check_anew(Kernel("poly", 2.0, 3.0, 2))
    assert not compiles
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


def test_static_values_types_shapes_and_placement_have_their_own_entries(folder):
    for _ in range(2):
        check_anew()
        check_anew(Kernel("poly", 0.5, 1.0, 3))
        check_anew(table=TABLE[:2])
        assert check_anew(table=TABLE.astype(np.float16)).dtype == np.float16
        assert check_anew(table=jax.device_put(TABLE, jax.devices()[0])).committed
        with jax.enable_x64(True):
            assert check_anew(table=TABLE.astype(float)).dtype == float
        assert len(list(folder.iterdir())) == 6


def test_one_process_tells_precisions_apart(folder):
    for double in (False, True, False):
        with jax.enable_x64(double):
            assert values(POLY, np.ones(3)).dtype == (np.float64 if double else np.float32)


def test_column_major_rows_do_not_spoil_the_programs_of_row_major_ones(folder, compiles):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    by_rows = jax.device_put(matrix, jax.devices()[0])
    by_columns = jax.device_put(matrix, Format(Layout((1, 0)), by_rows.sharding))
    for table in by_columns, by_rows:
        check_anew(table=table)
    compiles.clear()
    results = [values(POLY, table) for table in (by_columns, by_rows, by_columns)]
    assert not compiles
    assert_allclose(results, [(0.5 * matrix + 1) ** 2] * 3)


def test_a_stored_program_that_refuses_its_arguments_is_compiled_again(folder, monkeypatch):
    monkeypatch.setattr(programs, "fingerprint", lambda *_: "one key for all")
    check_anew()
    (path,) = folder.iterdir()
    stale = path.read_bytes()
    check_anew(table=TABLE[:2])
    assert path.read_bytes() != stale


DAMAGE = {
    "empty": lambda path, _: path.write_bytes(b""),
    "cut short": lambda path, _: path.write_bytes(path.read_bytes()[:-100]),
    "altered": lambda path, _: path.write_bytes(path.read_bytes().replace(b"jax", b"jay")),
    "another entry": lambda path, other: path.write_bytes(other.read_bytes()),
    "writable by others": lambda path, _: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_is_compiled_again_and_replaced(folder, compiles, damage):
    check_anew()
    (path,) = folder.iterdir()
    check_anew(Kernel("poly", 0.5, 1.0, 3))
    (other,) = set(folder.iterdir()) - {path}
    DAMAGE[damage](path, other)
    for expected in (True, False):
        compiles.clear()
        check_anew()
        assert bool(compiles) == expected


@pytest.mark.skipif(os.name != "posix", reason="has user ids")
def test_the_folder_of_another_user_is_not_used(folder, compiles, monkeypatch):
    check_anew()
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    compiles.clear()
    check_anew()
    check_anew(table=TABLE[:2])
    assert len(list(folder.iterdir())) == 1
    check_anew()
    assert compiles


def test_a_changed_source_neither_reads_nor_spoils_old_entries(folder, tmp_path, monkeypatch):
    package = tmp_path / "copy"
    shutil.copytree(fingerprints.PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(fingerprints, "PACKAGE", package)
    check_anew()
    with (package / "_solvers" / "base.py").open("a") as file:
        file.write("LONGEST_ROUND = 1\n")
    check_anew(table=TABLE[:2])  # this process may now hold code of both versions
    assert len(list(folder.iterdir())) == 1
    monkeypatch.setattr(fingerprints, "_SOURCE", fingerprints._source())  # as the next one finds it
    check_anew()
    assert len(list(folder.iterdir())) == 2


def test_a_home_that_cannot_be_written_only_costs_a_compile(folder, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    check_anew()
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_the_store_can_be_turned_off(folder, configure):
    configure(jax_enable_compilation_cache=False)
    check_anew()
    assert not folder.exists()


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch, compiles):
    for size in (1, 2):
        check_anew(table=np.ones(size + 8, np.float32))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    monkeypatch.setattr(store, "MOST_BYTES", 2.5 * path.stat().st_size)
    for size in (1, 3):
        check_anew(table=np.ones(size + 8, np.float32))
    assert len(list(folder.iterdir())) == 2
    compiles.clear()
    check_anew(table=np.ones(9, np.float32))
    assert not compiles


def test_a_program_out_of_jaxs_own_cache_never_becomes_a_broken_entry(folder, tmp_path, configure):
    named = tmp_path / "named"
    configure(jax_compilation_cache_dir=str(named), jax_persistent_cache_min_compile_time_secs=0.0)
    check_anew()
    (entry,) = (named / "jaxsvm").iterdir()
    entry.unlink()
    check_anew()
    values(POLY, TABLE.astype(float))  # other arguments, but the same executable
    check_anew()
    assert not folder.exists()


def test_what_a_user_wrote_is_never_stored(folder):
    pick = compiled(select)
    for foreign in (Kernel(jnp.dot), Kernel(lambda x, z: x @ z).afresh(), Descent(optax.sgd)):
        pick(True, foreign, foreign)
    compiled(lambda x: x + 1)(TABLE)
    compiled(jax.vmap(Kernel.from_products, (None, 0, 0, 0)))(POLY, TABLE, None, None)
    assert not folder.exists()
    pick(True, POLY, POLY)
    assert len(list(folder.iterdir())) == 1


def test_transformations_see_through_a_stored_program(folder):
    check_anew()
    slopes = jax.jit(jax.vmap(jax.grad(partial(values, POLY))))(TABLE)
    assert_allclose(slopes, 0.5 * TABLE + 1)


def test_threads_compile_a_program_once(folder, compiles):
    check_anew(table=TABLE[:2])
    once = len(compiles)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(partial(values, POLY), [np.ones(7, np.float32)] * 8))
    assert len(compiles) <= 2 * once


def test_a_platform_gets_those_of_its_options_that_xla_knows(folder, monkeypatch):
    options = programs.PLATFORM_OPTIONS["gpu"] | {"xla_retired_long_ago": True}
    monkeypatch.setitem(programs.PLATFORM_OPTIONS, jax.devices()[0].platform, options)
    passed, jit = [], jax.jit
    monkeypatch.setattr(jax, "jit", lambda f, **given: passed.append(given) or jit(f, **given))
    check_anew()
    assert passed[-1]["compiler_options"]["xla_gpu_autotune_level"] == 0
    assert "xla_retired_long_ago" not in passed[-1]["compiler_options"]


FIT = """
import json, jax, jaxsvm, numpy as np
compiles = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: "backend_compile" in event and compiles.append(details["fun_name"])
)
X = np.random.default_rng(0).normal(size=(60, 4))
models = [jaxsvm.fit(X, X[:, 0] > X[:, 1] ** 2, kernel=kernel) for kernel in ("linear", "rbf")]
print(json.dumps([[model.decision_function(X).tolist() for model in models], compiles]))
"""


@pytest.mark.slow
def test_two_processes_fill_a_store_at_once_and_a_third_compiles_nothing(tmp_path):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def run(_):
        root = Path(jaxsvm.__file__).parents[1]
        command = [sys.executable, "-c", FIT]
        return json.loads(subprocess.check_output(command, env=environment, cwd=root))

    with ThreadPoolExecutor(2) as threads:
        (first, _), (second, _) = threads.map(run, range(2))
    third, compiles = run(3)
    assert first == second == third
    assert compiles == []
