"""Narrowed models, their speed and the time to make them: python -m benchmarks.width FOLDER [--only NAME]."""

import argparse
import json
import math
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import sparsewidgets as sw
from sparsewidgets.plans.plan import candidate_of
from sparsewidgets.plans.workspace import Workspace
from sparsewidgets.running.batches import forward
from sparsewidgets.tasks.task import Task

from . import torch_pruning_heads
from .examples import BERT, GPT, RESNET, SMOL, first_windows
from .measure import machine, seconds

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_WINDOWS, _LENGTH = 8, 256


def exported(plan: sw.Plan) -> Any:
    """The plan's export, as transformers opens it."""
    architecture: Any = type(plan.ranking.model.module)
    with tempfile.TemporaryDirectory() as scratch:
        folder = plan.save(Path(scratch, "out"))
        config = json.loads((folder / "config.json").read_text())
        if "auto_map" in config:
            import transformers

            architecture = getattr(transformers, next(key for key in config["auto_map"] if key != "AutoConfig"))
        print(f"  File: {(folder / 'model.safetensors').stat().st_size / 1e6:.1f} MB")
        return architecture.from_pretrained(folder, trust_remote_code=True, dtype=torch.float32).eval()


def show(name: str, plan: sw.Plan, format: str = "safetensors") -> float:
    """Returns the speed."""
    measured, candidate = plan.measure(format=format), candidate_of(plan, format)
    timing = candidate.time(afresh=True)
    print(f"{name}: {measured!r}\n  {timing.speed:.2f}× ± {timing.spread:.2f}, {candidate.size() / 1e6:.1f} MB")
    return timing.speed


def distilbert(folder: Path) -> None:
    print(f"\n{BERT}, without 80% of its blocks' multiplications")
    examples = sw.Examples(folder / "sst2-train.tsv", test=folder / "sst2-test.tsv", limit=512)
    workspace, recipe = Workspace.of(BERT, Task(examples)), sw.Recipe(0.8, pattern="structured")
    dense, prepared = workspace.model.to_module(), workspace.task.examples
    assert prepared is not None

    @torch.no_grad()
    def run(batches: list[Any]) -> None:
        for batch in batches:
            forward(dense, batch, checked=False)

    run(workspace.task.data[:4])
    one_pass, held_out = seconds(partial(run, workspace.task.data)), seconds(partial(run, prepared.held_out))
    began = time.perf_counter()
    plan = sw.Plan(workspace, recipe, None)
    ranked = time.perf_counter() - began
    print(f"{plan!r}\nKept: {plan.layers['kept'].tolist()}")
    print(f"To a live slider: {ranked:.1f} s, or {ranked / one_pass:.1f} dense passes of {one_pass:.1f} s")
    for sparsity in (0.25, 0.5, 0.8):
        repair = seconds(plan.at(sparsity).repairs)
        print(
            f"Repair at {sparsity:.0%}: {repair:.2f} s, or {repair / held_out:.3f} held-out passes of {held_out:.1f} s"
        )
    show("In torch", plan)
    ours = show("As int8 ONNX", plan.with_recipe(sw.Recipe(0.8, pattern="structured", precision="int8"), None), "onnx")
    narrow = sw.Plan(workspace, sw.Recipe(0.75, score="obs", pattern="width", precision="int8"), None)
    print(f"Structured over width: {ours / show('Width at 75%, as int8 ONNX', narrow, 'onnx'):.2f}")
    peer = torch_pruning_heads.pruned(dense, workspace.task.data, 0.8)
    table = sw.compare({"dense": BERT, "export": exported(plan), "Torch-Pruning": peer}, data=examples)
    print(table.to_string())


def minilm(folder: Path) -> None:
    print(f"\n{MINILM}, without 50% of its blocks' multiplications")
    articles = json.loads((folder / "xquad-en.json").read_text(encoding="utf-8"))["data"]
    with tempfile.TemporaryDirectory() as scratch:
        even, odd = Path(scratch, "even.json"), Path(scratch, "odd.json")
        for file, own in ((even, articles[::2]), (odd, articles[1::2])):
            file.write_text(json.dumps({"data": own}))
        plan = sw.plan(MINILM, sw.Recipe(0.5, pattern="structured"), data=sw.Examples(even, test=odd, length=128))
        print(repr(plan))
        show("In torch", plan)


def language_model(name: str, recipe: sw.Recipe, folder: Path) -> None:
    import transformers

    print(f"\n{name}, {recipe!r}")
    text = (folder / "wikitext2-test.txt").read_text(encoding="utf-8")
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, verbose=False)["input_ids"]
    windows = torch.tensor(tokens[: _WINDOWS * _LENGTH]).view(_WINDOWS, 1, _LENGTH)

    @torch.no_grad()
    def perplexity(module: Any) -> float:
        return math.exp(sum(float(module(each, labels=each).loss) for each in windows) / _WINDOWS)

    dense = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    plan = sw.plan(dense, recipe, data=first_windows(folder, name))
    print(f"{plan!r}\nPerplexity {perplexity(exported(plan)):.2f} (dense: {perplexity(dense):.2f})")


def resnet(folder: Path) -> None:
    print(f"\n{RESNET}, without 30% of its inner channels")
    examples = sw.Examples(folder / "photos/calibration", test=folder / "photos/test")
    plan = sw.plan(RESNET, sw.Recipe(0.3, score="obs", allocation="measured", pattern="width"), data=examples)
    print(repr(plan))
    show("In torch", plan)


CASES: dict[str, Callable[[Path], None]] = {
    "distilbert": distilbert,
    "minilm": minilm,
    "distilgpt2": partial(language_model, GPT, sw.Recipe(0.33, pattern="structured")),
    "smollm2": partial(language_model, SMOL, sw.Recipe(0.25, score="obs", allocation="measured", pattern="width")),
    "resnet": resnet,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/examples.md lists")
    parser.add_argument("--only", choices=CASES)
    arguments = parser.parse_args()
    print(machine())
    warnings.simplefilter("ignore", UserWarning)
    for name, case in CASES.items():
        if arguments.only in (None, name):
            case(arguments.folder)


if __name__ == "__main__":
    main()
