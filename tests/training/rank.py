"""One of the two processes of test_distributed.py. Its argument is a folder, and RANK is in its environment."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import sparsewidgets as sw

from .loops import batch, network, train

STEPS = 9
CASES = {
    "rigl": (sw.Recipe(0.7), sw.Rewire("gradient", every=3)),
    "set": (sw.Recipe(0.7, score="random"), sw.Rewire("random", every=3)),
    "scored": (sw.Recipe(0.7, score="gradient", allocation="global", schedule=sw.Schedule("cubic", 0, 6)), None),
}


def run(rank, recipe, rewire, wrap_first):
    net = network(seed=rank)
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    wrapped = DistributedDataParallel(net) if wrap_first else net
    pruner = sw.Pruner(wrapped, recipe, optimizer, rewire=rewire, data=batch(100 + rank))
    train(wrapped if wrap_first else DistributedDataParallel(net), optimizer, pruner, range(rank, 2 * STEPS, 2))
    return dict(pruner.masks), net.state_dict()


if __name__ == "__main__":
    from . import trainer_ranks

    rank, folder = int(os.environ["RANK"]), Path(sys.argv[1])
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), timedelta(seconds=90), world_size=2, rank=rank)
    results = {(name, first): run(rank, *case, first) for name, case in CASES.items() for first in (True, False)}
    trainers = {"trainers": trainer_ranks.trained(rank, folder), "refusals": trainer_ranks.refusals()}
    torch.save({"loop": results, **trainers}, folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()
