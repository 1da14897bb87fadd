"""Several devices and several processes give what one device gives."""

import dataclasses
import functools
import json
import math
import os
import re
import socket
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from scripts import cases

import jaxsvm
from jaxsvm._runtime.devices import Placement

SCRIPTS = Path(__file__).parents[1] / "scripts"
alone = functools.cache(cases.run)


def start(script, *arguments, **variables):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", **variables}
    command = [sys.executable, SCRIPTS / script, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    reports = [line for line in output.splitlines() if line.startswith("{")]
    return json.loads(reports[-1]) if process.returncode == 0 else None


def two_processes(folder, mode, die):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = [start("on_hosts.py", port, number, folder, mode, DIE=die) for number in (0, 1)]
    return [finish(process) for process in processes]


@pytest.fixture(scope="module")
def four_devices():
    return finish(start("on_devices.py"))


@pytest.mark.parametrize("name", cases.CASES)
@pytest.mark.usefixtures("on_cpu")
def test_four_devices_equal_one(four_devices, name):
    assert four_devices["programs"][name]["devices"] == 4
    np.testing.assert_allclose(four_devices["results"][name], alone(name), rtol=1e-6, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in cases.CASES if "grid" in name])
def test_a_split_grid_exchanges_nothing(four_devices, name):
    assert four_devices["programs"][name]["exchanges"] == []


@pytest.mark.parametrize("name", ["dense fit", "descent fit"])
def test_split_rows_never_gather_the_data(four_devices, name):
    program = four_devices["programs"][name]
    rows, width = program["shard"]
    assert 4 * rows == 512  # the 301 rows with their padding
    assert program["exchanges"]
    for result, _ in program["exchanges"]:
        for shape in re.findall(r"\[([\d,]+)\]", result):
            assert math.prod(map(int, shape.split(","))) < 4 * rows * width


def test_a_sharded_array_stays_on_its_devices(four_devices):
    assert four_devices["programs"]["resident"]["devices"] == 2
    expected = jaxsvm.fit(cases.STAMPS, cases.Y[:300]).objective
    assert four_devices["results"]["resident"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("on_cpu")
def test_two_processes_survive_a_death_and_equal_one(tmp_path):
    assert two_processes(tmp_path, "one", die="1") == [None, None]
    first, second = two_processes(tmp_path, "all", die="")
    assert first == second
    assert first["batches"] <= len(cases.GRID["C"])  # two points fewer, and the best twice
    np.testing.assert_allclose(first["rescored"], alone("dense grid"), rtol=1e-6, atol=1e-3)
    for name in cases.ON_HOSTS:
        np.testing.assert_allclose(first["results"][name], alone(name), rtol=1e-6, atol=1e-3)


ASCENT = jaxsvm.DualAscent(optax.sgd, learning_rate=1e-3, steps=5)
PROGRAMS = {
    "newton": (cases.X, cases.Y, {}),
    "kernel": (cases.X, cases.Y > 0, {"kernel": "rbf"}),
    "sparse": (cases.WIDE, cases.Y > 0, {"penalty": "l1"}),
    "descent": (cases.X, cases.Y, {"solver": cases.SGD}),
    "ascent": (cases.X, cases.Y > 0, {"solver": ASCENT}),
}


class Seen(Exception):
    pass


@pytest.fixture
def round_of(monkeypatch):
    """Return the compiled round of a GPU's plan with its arguments, without running it."""
    over_cells = Placement.over_cells

    def stop(self, function, work):
        def seen(*arguments):
            raise Seen(over_cells(self, function, work), function, arguments)

        return seen if function.__name__ == "_advance" else over_cells(self, function, work)

    def on_gpu(*arguments, choose=Placement.choose):
        return dataclasses.replace(choose(*arguments), platform="gpu", fast_float64=False)

    def capture(name):
        X, y, keywords = PROGRAMS[name]
        monkeypatch.setattr(Placement, "over_cells", stop)
        monkeypatch.setattr(Placement, "choose", on_gpu)
        with pytest.raises(Seen) as caught:
            jaxsvm.grid_search(X, y, {"C": [0.1, 1]}, cv=2, **keywords)
        return caught.value.args

    return capture


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_solver_lowers_for_accelerators_and_only_directions_use_fast_products(round_of, name):
    _, function, arguments = round_of(name)
    leaves, structure = jax.tree.flatten(arguments)
    single = [jax.ShapeDtypeStruct(np.shape(x), jax.dtypes.result_type(x)) for x in leaves]

    def flat(*leaves):
        return jax.tree.leaves(jax.vmap(function, (None, 0))(*structure.unflatten(leaves)))

    for platform in ("cuda", "tpu"):
        text = jax.export.export(jax.jit(flat), platforms=[platform])(*single).mlir_module()
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        products = [line for line in products if "contracting_dims = [] x []" not in line]
        assert products
        assert "callback" not in text
        fast = [line for line in products if "HIGHEST" not in line]
        if name == "descent":
            assert fast
        else:  # a direction's scores, and the change of gradient along it
            assert ["HIGH" in line for line in fast] == [True, True] * (name == "kernel")


@pytest.mark.parametrize("name", ["newton", "descent"])
def test_a_round_needs_nothing_from_the_host(round_of, name):
    compiled, _, arguments = round_of(name)
    with jax.enable_x64(True):
        arguments = jax.device_put(arguments)
        with jax.transfer_guard("disallow_explicit"):
            _, (_, steps, *_) = compiled(*arguments)
    assert steps[0] > 1


def test_bytes_on_disk_get_no_float64_copy(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", rng.integers(0, 256, (100_000, 96), np.uint8))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y = X[:, 0] + rng.normal(0, 50, len(X)) > 128
    jaxsvm.fit(X, y, C=1e-4)  # compiling allocates too
    tracemalloc.start()
    model = jaxsvm.fit(X, y, C=1e-4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged
    assert peak < 8 * X.size


def test_threads_agree_with_serial_fits():
    def objective(C):
        return jaxsvm.fit(cases.X, cases.Y, C=C).objective

    Cs = np.logspace(-2, 2, 12)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(objective, Cs)) == list(map(objective, Cs))
