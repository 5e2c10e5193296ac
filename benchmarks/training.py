"""Accuracy of each way to train sparsely, and what the Pruner costs.

python -m benchmarks.training [accuracy] [demo] [overhead] [scrub]
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import nn

from sparsewidgets import demo
from sparsewidgets.pruning.recipe import Recipe
from sparsewidgets.pruning.schedule import Schedule
from sparsewidgets.training.experiment import Experiment
from sparsewidgets.training.methods import METHODS, Setup
from sparsewidgets.training.pruner import Pruner
from sparsewidgets.training.run import TrainingRun

from . import measure

SEEDS = (0, 1, 2)
LEAST_ACCURACY = {"gradual": 0.95, "rigl": 0.93}


def accuracy() -> None:
    measure.heading(f"Test accuracy on the digits at 98% sparsity after 1,000 steps, seeds {SEEDS}")
    task = Experiment()
    for method in METHODS:
        first, last = [], []
        for seed in SEEDS:
            setup = Setup(method, Recipe(0.98, allocation="global", seed=seed), 1000, task.usual_learning_rate)
            run = TrainingRun(task, setup, method, evaluate_every=setup.steps)
            while not run.over:
                run.advance()
            first.append(run.table()["metric"].iloc[0])
            last.append(demo.accuracy(run.module()))
        least = LEAST_ACCURACY.get(method, 0)
        shown = [", ".join(f"{each:.1%}" for each in column) for column in (last, first)]
        target = f"≥ {least:.0%}" if least else ""
        measure.row(METHODS[method].label, shown[0], target, min(last) >= least, f"at step 0: {shown[1]}")


def demo_runs() -> None:
    from sparsewidgets.widgets.training_lab import TrainingLab

    measure.heading("A demo run in the lab, from start to end. The first also trains the dense demo")
    lab = TrainingLab()
    for method in ("gradual", "rigl"):
        began = time.perf_counter()
        lab.start(method)
        lab.wait()
        taken = time.perf_counter() - began
        measure.row(
            METHODS[method].label, f"{taken:.1f} s", "≤ 20 s", taken <= 20 and set(lab.runs["state"]) == {"done"}
        )
    lab.close()


def overhead(rounds: int = 6) -> None:
    """Steps of one model take turns with and without pruning, so that the machine's drift falls on all alike."""
    from transformers import ResNetConfig, ResNetForImageClassification

    measure.heading("A ResNet-50 training step: batch 16, 224 × 224, SGD with momentum, 90% sparsity")
    torch.manual_seed(0)
    images, labels = torch.randn(16, 3, 224, 224), torch.randint(1000, (16,))
    nets = [ResNetForImageClassification(ResNetConfig(num_labels=1000)).train() for _ in range(3)]
    optimizers = [torch.optim.SGD(net.parameters(), 1e-4, momentum=0.9) for net in nets]
    recipe = Recipe(0.95, schedule=Schedule("linear", rounds + 2, rounds + 2, initial=0.9))
    pruner = Pruner(nets[1], recipe, optimizers[1])
    pruner.masks.attach(nets[2])
    # The plain model gets the same zeros, and the work on gradients is timed where it happens, inside backward.
    nets[0].load_state_dict(nets[1].state_dict())
    own: list[float] = []
    masking = pruner._keeper._on_gradient
    pruner._keeper._on_gradient = lambda name: own.append(measure.seconds(lambda: masking(name)))  # type: ignore[method-assign]

    def stepper(net: nn.Module, optimizer: torch.optim.Optimizer) -> Callable[[], None]:
        def step() -> None:
            optimizer.zero_grad()
            net(images, labels=labels).loss.backward()
            optimizer.step()
            if net is nets[1]:
                own.append(measure.seconds(pruner.step))

        return step

    steps = [stepper(*pair) for pair in zip(nets, optimizers, strict=True)]
    times = []
    for turn in range(rounds + 1):
        own.clear()
        taken = {which % 3: measure.seconds(steps[which % 3]) for which in range(turn, turn + 3)}
        times.append([taken[0], taken[1], taken[2], sum(own)])
    plain, pruned, hooked, alone = map(statistics.median, zip(*times[1:], strict=True))
    peer = f"torch's hooks: {hooked:.2f} s, {hooked / plain - 1:+.1%}"
    measure.row("Plain step", f"{plain:.2f} s", "", True)
    measure.row("With the Pruner", f"{pruned:.2f} s, {pruned / plain - 1:+.1%}", "≤ +10%", pruned <= 1.1 * plain, peer)
    theirs = measure.seconds(lambda: _run_torch_hooks(nets[2]), rounds)
    ours, peer = (f"{part * 1e3:.0f} ms, {part / plain:.1%}" for part in (alone, theirs))
    measure.row("The pruning alone", ours, "≤ 10%", alone <= 0.1 * plain, f"torch's hooks: {peer}")
    steps[1]()
    measure.row("One mask update", f"{own[-1]:.2f} s", "", pruner.statistics.sparsity > 0.94)


def _run_torch_hooks(net: nn.Module) -> None:
    """What they add to a step: each weight times its mask, and the gradient of that."""
    net.zero_grad()
    for part in net.modules():
        for hook in part._forward_pre_hooks.values():
            hook(part, ())
            product = vars(part)["weight"]
            product.backward(product.detach())


def scrub() -> None:
    from tests.browser.lab import Lab

    measure.heading("Dragging the history of six demo runs in JupyterLab")
    with Lab() as lab:
        notebook = lab.notebook()
        widget = notebook.show(f"lab = sw.TrainingLab(steps=300); lab.start(*{list(METHODS)}); lab.wait(); lab")
        slider = widget.get_by_role("slider", name="History")
        frames = measure.drag(notebook.page, slider, slider)
    shown = f"{frames.per_second:.0f} frames a second, script {frames.script_p95_ms:.1f} ms at p95"
    measure.row("Scrub", shown, "≥ 55 frames a second", frames.per_second >= 55)


if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {
        "demo": demo_runs,
        "accuracy": accuracy,
        "overhead": overhead,
        "scrub": scrub,
    }
    print(measure.machine())
    for part in sys.argv[1:] or parts:
        parts[part]()
