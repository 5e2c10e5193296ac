"""On an imitated Apple GPU, every result equals the CPU's, and no two threads use the device at once."""

import copy
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from torch import nn
from torch.nn.utils import parametrizations
from traitlets.config import Config

import sparsewidgets as sw
from sparsewidgets import turns
from sparsewidgets.numerics import arrays
from sparsewidgets.widgets.common import cells

from . import imitated_gpu
from .imitated_gpu import MPS

pytestmark = pytest.mark.filterwarnings("ignore:No weight is left", "ignore:Whole outputs")


@pytest.fixture
def pair(monkeypatch):
    """A module on the CPU, the same on the GPU, and data."""
    imitated_gpu.install(monkeypatch)
    monkeypatch.setattr(arrays, "CHUNK", 64)
    layers = [nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4)]
    module = nn.Sequential(*layers).eval()
    yield module, imitated_gpu.moved(copy.deepcopy(module)), (torch.randn(8, 4, 6), torch.arange(8) % 4)
    assert imitated_gpu.out_of_turn == []


def in_background(work):
    found = SimpleNamespace()

    def run():
        try:
            found.result = work()
        except Exception as error:
            found.error = error

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if hasattr(found, "error"):
        raise found.error
    return found.result


def test_the_imitation_refuses_what_the_real_one_does(pair):
    weight = pair[1][0].weight.detach()
    for call in (weight.double, weight.numpy, lambda: weight + weight.cpu(), lambda: in_background(weight.abs)):
        with pytest.raises((TypeError, RuntimeError), match=r"MPS|GPU"):
            call()
    assert (weight.device, imitated_gpu.out_of_turn.pop()) == (MPS, "abs")


@pytest.mark.parametrize(
    "method",
    [
        {"allocation": "global"},
        {"allocation": "lamp", "pattern": "2:4"},
        {"allocation": "measured", "score": "random"},
        {"score": "obs", "repair": True},
        {"score": "wanda", "pattern": "per-output"},
        {"score": "gradient", "pattern": "out-channels"},
    ],
    ids=str,
)
def test_plans_equal_those_on_the_cpu(pair, method, tmp_path):
    cpu, gpu, data = pair

    def figures(module, name):
        plan = sw.plan(module, sw.Recipe(0.4, **method), data=data)
        masks = [plan.mask(layer) for layer in plan.masked_layers]
        made = plan.to_module()
        assert {each.device for each in (*masks, *made.parameters(), *made.buffers())} == {module[0].weight.device}
        saved = (plan.save(tmp_path / name, compact=True) / "model.bitmask.safetensors").read_bytes()
        sw.load(plan).load_into(made)
        plan.apply(module)
        return plan.measure(), plan.macs, plan.remains().to_dict(), saved

    assert in_background(lambda: figures(gpu, "gpu")) == figures(cpu, "cpu")


def test_summaries_histograms_and_casts(pair):
    cpu, gpu, data = pair

    def figures(module):
        weight = module[4].weight
        rounded = sw.cast(weight, "e4m3")
        return (
            sw.summary(module, data=data).to_dict(),
            sw.summary(module.state_dict()).to_dict(),
            sw.activations(module, data)["2"].histogram.counts.tolist(),
            sw.histogram(weight).counts.tolist(),
            (rounded.subnormal, rounded.values.float().tolist()),
            sw.simulate(sw.Scenario(module, data=data, steps=2), format="e5m2")["lost"].tolist(),
        )

    assert in_background(lambda: figures(gpu)) == figures(cpu)
    assert sw.histogram(gpu[4].weight > 0, bins=2).counts[1] == (cpu[4].weight > 0).sum()


def test_a_checkpoint_runs_on_the_gpu_and_a_computed_weight_is_read_in_turn(pair):
    cpu, gpu, _ = pair
    assert sw.plan(sw.load(cpu, device="mps"), sw.Recipe()).measure(lambda made: made[0].weight.device == MPS) == 1
    for module in (cpu, gpu):
        parametrizations.weight_norm(module[4])
    assert in_background(lambda: sw.summary(gpu).layers).equals(sw.summary(cpu).layers)


def test_widgets_work_side_by_side(pair):
    cpu, gpu, data = pair

    def figures(module):
        lab = sw.TrainingLab(module, data=data, steps=8, method="rigl", recipe=sw.Recipe(0.5))
        lab.start()
        view, inspector = sw.Explorer(module, data=data), sw.Inspector(module, data=data)
        for widget in (lab, view, inspector):
            widget.wait()
            assert widget.get_state()["_error"] is None
        found = view.curve.to_dict(), lab.history["loss"].dropna().tolist(), inspector.summary.macs
        for widget in (lab, view, inspector):
            widget.close()
        return found

    found, expected = figures(gpu), figures(cpu)
    assert (found[0], found[2]) == (expected[0], expected[2])
    assert found[1] == pytest.approx(expected[1], rel=1e-4)


@pytest.fixture
def shell(pair, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # a shell replaces it
    made = InteractiveShell(ipython_dir=str(tmp_path), config=Config(HistoryManager={"enabled": False}))
    monkeypatch.setattr(cells, "get_ipython", lambda: made)
    cells.give_cells_the_turn.cache_clear()
    yield made
    cells.give_cells_the_turn.cache_clear()


def test_background_work_waits_for_a_cell_unless_the_cell_waits_for_it(pair, shell):
    asked = threading.Event()
    shell.user_ns |= {"sw": sw, "gpu": pair[1], "asked": asked, "evaluate": lambda module: asked.set() or 0}
    cell = shell.run_cell("view = sw.Explorer(gpu, evaluate=evaluate)")
    cell.raise_error()
    assert not turns.has_turn()
    cell = shell.run_cell(
        "view.sparsity = 0.123; asked.clear(); early = asked.wait(1.2); view.sparsity = 0.124; view.wait()"
    )
    cell.raise_error()
    assert (shell.user_ns["early"], asked.is_set(), turns.has_turn()) == (False, True, False)
    shell.user_ns["view"].close()


def test_a_thread_that_waits_for_a_lock_gives_up_its_turn():
    lock, holding, order = turns.Lock(), threading.Event(), []

    def other():
        with lock:
            holding.set()
            turns.take()
            order.append("other")
            turns.give_back()

    turns.take()
    threading.Thread(target=other).start()
    holding.wait()
    with lock:
        order.append(turns.has_turn())
    turns.give_back()
    assert order == ["other", True]
