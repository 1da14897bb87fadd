"""One of two processes: on_hosts.py PORT NUMBER FOLDER MODE. The first holds one class alone."""

import json
import operator
import os
import sys
from pathlib import Path

import cases
import jax

port, number, folder, mode = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4]
jax.distributed.initialize(
    f"127.0.0.1:{port}",
    num_processes=2,
    process_id=number,
    coordinator_bind_address=f"127.0.0.1:{port}",
    heartbeat_timeout_seconds=10,
    shutdown_timeout_seconds=10,
)
rows = slice(71, None) if number else slice(71)
scored = 0


def accuracy(true, predicted):
    global scored
    scored += len(true) < len(cases.Y)  # a checkpoint's own samples have all rows
    if os.environ["DIE"] == str(number) and scored > 12:  # two points are on record by now
        os._exit(1)
    return (true == predicted).mean()


accuracy.__wrapped__ = operator.eq  # a checkpoint knows the score by this, not by the counter
results = {"dense grid": cases.run("dense grid", rows, checkpoint=folder, scoring=accuracy)}
if mode == "all":
    results |= {name: cases.run(name, rows) for name in cases.ON_HOSTS if name != "dense grid"}
print(json.dumps({"results": results, "scored": scored}))
