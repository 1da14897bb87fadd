"""Run the cases on four CPU devices, and print the results with what the programs exchange."""

import json
import re

import cases
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxsvm._runtime.programs

jax.config.update("jax_num_cpu_devices", 4)
programs, executables = {}, []
make = jaxsvm._runtime.programs._program
jaxsvm._runtime.programs.check_marks = executables.append  # it sees each that is compiled


def recording(function, structure, *rest):
    program = make(function, structure, *rest)

    def call(*leaves):
        executables.clear()
        result = program(*leaves)
        if function.__name__ == "_advance" and name not in programs:
            (executable,) = executables
            text = executable.as_text()
            pattern = r"= (.*?) (all-gather|all-reduce|all-to-all|collective-permute)[-\w]*\("
            matrix = structure.unflatten(leaves)[0][1].operator.matrix
            matrix = getattr(matrix, "data", matrix)  # the entries of sparse rows
            programs[name] = {
                "devices": len(matrix.devices()),
                "exchanges": re.findall(pattern, text),
                "shard": matrix.addressable_shards[0].data.shape,
            }
        return result

    return call


jaxsvm._runtime.programs._program = recording
results = {}
for name in cases.CASES:
    results[name] = cases.run(name, devices=jax.devices() if "fit" in name else None)

name = "resident"
mesh = Mesh(np.array(jax.devices()[2:]), ("rows",))
sharded = jax.device_put(cases.STAMPS, NamedSharding(mesh, PartitionSpec("rows")))
results[name] = jaxsvm.fit(sharded, cases.Y[:300]).objective
print(json.dumps({"results": results, "programs": programs}))
