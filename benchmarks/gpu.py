"""The main kinds of work on a CUDA GPU, with a generated model and random tokens, so that it needs no network.

python -m benchmarks.gpu [--size 1.2B] [--gpu imitated]
"""

import argparse
import gc
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch

import sparsewidgets as sw
from sparsewidgets.model.model import Model
from sparsewidgets.model.placement import Placement
from sparsewidgets.model.placing import device_label, with_placement

from . import generated
from .measure import machine

Data = list[dict[str, torch.Tensor]]
Work = Callable[[Model, Data], tuple[sw.Plan, str]]  # gives its plan, and a result in words

REPAIR = sw.Recipe(0.5, score="obs", pattern="2:4")
NARROW = sw.Recipe(0.3, pattern="structured")
ROUND = sw.Recipe(0, precision="int4", repair=True)
_STEPS = 20


def rank(model: Model, data: Data) -> tuple[sw.Plan, str]:
    plan = sw.plan(model, sw.Recipe(0.5, allocation="global"))
    return plan, f"{plan.pruned:,} of {plan.total:,} weights"


def measured(recipe: sw.Recipe) -> Work:
    def work(model: Model, data: Data) -> tuple[sw.Plan, str]:
        plan = sw.plan(model, recipe, data=data)
        return plan, f"similarity {plan.measure():.3f}"

    return work


def block_by_block(model: Model, data: Data) -> tuple[sw.Plan, str]:
    return measured(REPAIR)(with_placement(model, Placement(torch.device("cuda", 0), by_blocks=True)), data)


def distill(model: Model, data: Data) -> tuple[sw.Plan, str]:
    before = sw.plan(model, sw.Recipe(0.5), data=data)
    plan = before.distill(steps=_STEPS, minutes=1)
    return plan, f"similarity {before.measure():.3f}, and {plan.measure():.3f} after {plan.recipe.distill} steps"


def timing(model: Model, data: Data) -> tuple[sw.Plan, str]:
    plan = sw.plan(model, sw.Recipe(0.5, pattern="width"), data=data[:1])
    timings = sw.compare({"dense": plan.workspace.model, "narrowed": plan}, data=data[:1]).attrs["timings"]
    return plan, "; ".join(f"{name}: {speed}" for name, speed in timings.items())


ROWS: dict[str, Work] = {
    "Ranking by magnitude": rank,
    "Repair to 2:4": measured(REPAIR),
    "The same, block by block": block_by_block,
    "Narrowing by 30%": measured(NARROW),
    "Rounding to int4, with repair": measured(ROUND),
    "Distillation": distill,
    "Timing": timing,
}


def run(model: Model, data: Data) -> list[str]:
    """Print the table. Returns the rows that the GPU did not see through."""
    print(f"\n{model.name}, {model.total_parameters:,} parameters; {machine()}")
    print("| Work | Seconds | Most memory on the GPU | Device | Result |\n|---|---|---|---|---|", flush=True)
    left = []
    for name, work in ROWS.items():
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        began = time.perf_counter()
        plan, result = work(model, data)
        torch.cuda.synchronize()
        seconds, megabytes = time.perf_counter() - began, torch.cuda.max_memory_allocated() / 1e6
        label = device_label(plan.workspace.model)
        print(f"| {name} | {seconds:.1f} | {megabytes:,.0f} MB | {label} | {result} |", flush=True)
        left += [name] if plan.device.type != "cuda" else []
        del plan
    return left


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", choices=["real", "imitated"], default="real", help="an imitation's times mean nothing")
    parser.add_argument("--size", choices=generated.SIZES, help="by default 100M, or tiny on the imitation")
    options = parser.parse_args()
    is_real = options.gpu == "real"
    if is_real and not torch.cuda.is_available():
        sys.exit(f"This needs a CUDA GPU, and torch {torch.__version__} finds none.")
    from tests.gpu.imitation import imitated_gpu

    for expected in ("There is too little calibration", "Without repair", "Layers with"):
        warnings.filterwarnings("ignore", expected)
    shape, random = (8, 4, 256) if is_real else (2, 4, 16), torch.Generator().manual_seed(0)
    data = [{"input_ids": each} for each in torch.randint(generated.VOCABULARY, shape, generator=random)]
    with tempfile.TemporaryDirectory() as folder, nullcontext() if is_real else imitated_gpu():
        size = options.size or ("100M" if is_real else "tiny")
        if left := run(sw.load(generated.llama(size, Path(folder))), data):
            sys.exit(f"The CPU had to take over in: {', '.join(left)}.")


if __name__ == "__main__":
    main()
