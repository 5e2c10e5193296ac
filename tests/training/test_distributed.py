import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import sparsewidgets as sw

from .loops import loss_of, network, same
from .rank import CASES, STEPS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="gloo is bound to loopback by the interface's name")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """One pair of processes serves all tests, since importing the trainers takes most of the time."""
    folder, root = tmp_path_factory.mktemp("ranks"), Path(__file__).parents[2]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}
    # The ranks meet through a file. The trainers only want to read a port.
    shared = os.environ | loopback | {"MASTER_PORT": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.rank", folder],
            cwd=root,
            env=shared | {"RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"},
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


def test_two_ranks_hold_the_same_masks(results):
    first, second = (each["loop"] for each in results)
    assert len(first) == 6
    for case, (masks, weights) in first.items():
        assert same(masks, second[case][0]), case
        assert same(weights, second[case][1]), case
        assert sum(int((~mask).sum()) for mask in masks.values()) == 605

    # Growth follows the gradient of both ranks' batches, as in one process that sees them all.
    net, (recipe, rewire) = network(), CASES["rigl"]
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    pruner = sw.Pruner(net, recipe, optimizer, rewire=rewire)
    for step in range(STEPS):
        optimizer.zero_grad()
        ((loss_of(net, 2 * step) + loss_of(net, 2 * step + 1)) / 2).backward()
        optimizer.step()
        pruner.step()
    assert same(pruner.masks, first["rigl", True][0])


@pytest.mark.parametrize("case", ["scored", "rigl"])
@pytest.mark.parametrize("trainer", ["transformers", "lightning"])
def test_a_trainer_reaches_the_target_with_equal_masks_and_resumes(results, trainer, case):
    masks, weights = results[0]["trainers"][trainer, case, False]
    assert sum(int((~mask).sum()) for mask in masks.values()) == 605  # 70% of 864
    assert all(torch.equal(weights[name] != 0, mask) for name, mask in masks.items())
    for rank, resumed in [(1, False), (0, True), (1, True)]:
        other_masks, other_weights = results[rank]["trainers"][trainer, case, resumed]
        assert same(masks, other_masks), (rank, resumed)
        assert same(weights, other_weights), (rank, resumed)


def test_sharded_weights_are_refused(results):
    for each in results:
        in_strategy, in_own_loop = each["refusals"]
        assert "ModelParallelStrategy" in in_strategy
        assert "'0.weight' is sharded" in in_own_loop
