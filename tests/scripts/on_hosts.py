"""One of two processes: on_hosts.py PORT NUMBER FOLDER MODE. The first holds one class alone."""

import json
import os
import sys
from pathlib import Path

import cases
import jax

from jaxsvm._train.trainer import Trainer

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
train, solved = Trainer.train, []


def train_or_die(*arguments):
    solved.append(1)
    if os.environ["DIE"] == str(number) and len(solved) > 2:  # two points are on record by now
        os._exit(1)
    return train(*arguments)


def accuracy(true, predicted):
    return (true == predicted).mean()


if mode == "all":  # a user's score has its solutions kept by the first call
    Trainer.train = train_or_die
rescored = cases.run("dense grid", rows, checkpoint=folder / "solutions", scoring=accuracy)
Trainer.train = train_or_die
results = {"dense grid": cases.run("dense grid", rows, checkpoint=folder / "figures")}
batches = len(solved)
if mode == "all":
    results |= {name: cases.run(name, rows) for name in cases.ON_HOSTS if name != "dense grid"}
print(json.dumps({"results": results, "rescored": rescored, "batches": batches}))
