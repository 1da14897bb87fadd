"""Count the kernels and bytes of one solver step, as XLA compiles it for an H100. Needs no GPU.

    pip install -e '.[cuda]'
    JAX_PLATFORMS=cpu python -m benchmarks.roofline [--kernels] [words in the rows' names]

A kernel counts as reading each operand once and writing each result once.
"""

import math
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

from jaxsvm._core.loss import Binary
from jaxsvm._core.operators import Dense, Gram
from jaxsvm._core.problem import Penalty
from jaxsvm._core.pytrees import over_first_axis
from jaxsvm._core.roundoff import Magnitudes
from jaxsvm._core.support import on_support
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.programs import PLATFORM_OPTIONS
from jaxsvm._solvers.cells import Cell, Shared
from jaxsvm._train import pool
from jaxsvm._train.job import Job
from jaxsvm._train.plan import make_plan

H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84978434048
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""
HINGE = Binary(1.0, False)
job = partial(Job, HINGE, lasso=False, intercept=True, solver=None, mean_square=100.0)
JOBS = {
    "H100-2": (job(linear=True, rows=60_000, features=784, cells=600), 5, 50),
    "H100-3": (job(linear=False, rows=10_000, features=123, cells=500), 10, 10),
    "H100-K3": (job(linear=False, rows=49_990, features=22), 1, 1),
    "H100-L1": (job(linear=True, rows=32_561, features=123, cells=60), 5, 5),
    "H100-L3": (job(linear=True, rows=60_000, features=784), 1, 1),
    "H100-tall": (job(linear=True, rows=5_000_000, features=100), 1, 1),
}
"""Each row's job, its folds, and its paths of warm starts."""

PASSES = 3
"""Those of a loop of unknown length. The slowest line search of a batch takes two or three."""
FREE = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element"}
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\((.*?)\)(.*)")


class Instruction(NamedTuple):
    name: str
    shape: str
    kind: str
    operands: str
    attributes: str

    @property
    def bytes(self) -> int:
        """Those of its result, without the workspace of a library's call."""
        arrays = re.findall(r"\b(?:pred|(?!s8)[a-z]+(\d+))\[([\d,]*)\]", self.shape)
        return sum(
            int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sizes)))
            for bits, sizes in arrays
        )

    def calls(self, role: str) -> str:
        return re.findall(role + r"=%([\w.-]+)", self.attributes)[0]


class Kernel(NamedTuple):
    """An instruction that runs on the device, with the bytes of one run and its runs in a step."""

    instruction: Instruction
    bytes: int
    runs: int


def compile_round(job: Job, folds: int, paths: int) -> tuple[str, str, float]:
    """Return what runs first on an H100, the text of its round, and the seconds that XLA took."""
    (device,) = topologies.get_topology_desc(
        "", "cuda", target_config=H100, topology="1x1x1"
    ).devices
    plan = make_plan(
        replace(job, paths=paths), Placement((device,), 7e10, "gpu", fast_float64=True)
    )
    stage, (rows, columns) = plan.stages[0], (plan.shape.rows, plan.shape.width)
    width = plan.width(stage, job.cells).cells

    def arguments() -> Any:
        zeros = partial(jax.numpy.zeros, dtype=stage.dtype)
        operator = Dense(zeros((rows, columns))) if columns else Gram(zeros((rows, rows)))
        sizes = Magnitudes.of(operator) if columns else Magnitudes(zeros(rows), None, zeros(rows))
        operator = on_support(operator) if plan.on_support else operator
        shared = Shared(operator, sizes, zeros((1, rows)), zeros((folds, rows)), True)
        common = stage.solver, shared, stage.solver.prepare(operator, True)
        cell = jax.tree.map(lambda _: zeros(width), Cell(HINGE, Penalty(), 0, 0, 0, None))
        cells = replace(cell, fold=np.zeros(width, np.int32), target=np.zeros(width, np.int32))
        state = jax.vmap(lambda c: pool._init(common, (c, c.problem(shared).blank(), 1.0)))(cells)
        return (*common, np.int32(0), np.int32(0)), (cells, np.zeros(width, bool), state, state)

    def one_round(common: Any, slots: Any) -> Any:
        return over_first_axis(partial(pool._advance, common), slots)

    with jax.enable_x64(stage.double):
        where = jax.NamedSharding(jax.sharding.Mesh([device], "one"), jax.P())
        jitted = jax.jit(one_round, in_shardings=where, compiler_options=PLATFORM_OPTIONS["gpu"])
        lowered, start = jitted.lower(*jax.eval_shape(arguments)), time.perf_counter()
        text = lowered.compile().as_text()
    return f"{width} cells, {stage}", text, time.perf_counter() - start


def step_kernels(text: str) -> list[Kernel]:
    """Return the kernels in one pass of a program's outermost loop."""
    computations = {}
    for name, body in re.findall(r"^(ENTRY|%\S+)[^\n]*\{\n(.*?)^\}", text, re.M | re.S):
        found = (Instruction(*parts) for parts in INSTRUCTION.findall(body))
        computations[name.lstrip("%")] = {one.name: one for one in found}

    def read(one: Instruction, own: dict[str, Instruction]) -> int:
        """Count a fusion's operand by its slices, if it is only ever sliced."""
        sizes = [own[name].bytes for name in re.findall(r"%([\w.-]+)", one.operands)]
        inside = list(computations[one.calls("calls")].values()) if one.kind == "fusion" else []
        for parameter in (part for part in inside if part.kind == "parameter"):
            users = [part for part in inside if f"%{parameter.name}," in part.operands + ","]
            if all(user.kind in ("slice", "dynamic-slice", "gather") for user in users):
                place = int(parameter.operands)
                sizes[place] = min(sizes[place], sum(user.bytes for user in users))
        return sum(sizes)

    def walk(name: str, runs: int) -> Iterator[Kernel]:
        for one in computations[name].values():
            if one.kind == "while":
                known = re.findall(r'known_trip_count":\{"n":"(\d+)', one.attributes)
                yield from walk(one.calls("body"), runs * (int(known[0]) if known else PASSES))
                yield from () if known else walk(one.calls("condition"), runs * (PASSES + 1))
            elif one.kind not in FREE:
                yield Kernel(one, one.bytes + read(one, computations[name]), runs)

    (loop,) = (one for one in computations["ENTRY"].values() if one.kind == "while")
    return [*walk(loop.calls("condition"), 1), *walk(loop.calls("body"), 1)]


def main() -> None:
    words = [word for word in sys.argv[1:] if not word.startswith("--")]
    for name in (name for name in JOBS if not words or any(word in name for word in words)):
        what, text, seconds = compile_round(*JOBS[name])
        kernels = step_kernels(text)
        products = [one for one in kernels if "cublas" in one.instruction.attributes]
        total, theirs = (sum(k.bytes * k.runs for k in some) / 1e9 for some in (kernels, products))
        print(
            f"{name}, {what}: {sum(one.runs for one in kernels)} kernels, {total:.2f} GB, of which "
            f"{theirs:.2f} in products; compiled in {seconds:.1f} s"
        )
        for one in sorted(kernels, key=lambda k: -k.bytes * k.runs) * ("--kernels" in sys.argv):
            origin = "".join(re.findall(r'op_name="(.*?)"', one.instruction.attributes))
            shapes = " ".join(re.findall(r"\w+\[[\d,]*\]", one.instruction.shape))
            print(f"{one.runs:4} × {one.bytes / 1e6:7.1f} MB  {shapes}  {origin[-60:]}")


if __name__ == "__main__":
    main()
