"""Run the cases on four CPU devices, and print the results with what the programs exchange."""

import json
import re

import cases
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxsvm
from jaxsvm.placement import Placement

jax.config.update("jax_num_cpu_devices", 4)
programs = {}
over_lanes = Placement.over_lanes


def recording(self, function, quick):
    compiled = over_lanes(self, function, quick)

    def call(*arguments):
        if function.__name__ == "_advance" and name not in programs:
            text = compiled.lower(*arguments).compile().as_text()
            pattern = r"= (.*?) (all-gather|all-reduce|all-to-all|collective-permute)[-\w]*\("
            programs[name] = {
                "devices": len(self.devices),
                "exchanges": re.findall(pattern, text),
                "shard": arguments[0][0].features.matrix.addressable_shards[0].data.shape,
            }
        return compiled(*arguments)

    return call


Placement.over_lanes = recording
results = {}
for name in cases.CASES:
    results[name] = cases.run(name, devices=jax.devices() if "fit" in name else None)

name = "resident"
mesh = Mesh(np.array(jax.devices()[2:]), ("rows",))
sharded = jax.device_put(cases.X[:300], NamedSharding(mesh, PartitionSpec("rows")))
results[name] = jaxsvm.fit(sharded, cases.Y[:300]).objective
print(json.dumps({"results": results, "programs": programs}))
