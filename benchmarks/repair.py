"""Quality, time and memory of repair, and the time of the measured allocation: python -m benchmarks.repair FOLDER."""

import argparse
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.analysis.calibration import Calibration
from sparsewidgets.numerics import multiplying
from sparsewidgets.plans.workspace import Workspace
from sparsewidgets.pruning import scan
from sparsewidgets.pruning.ranking import Ranking
from sparsewidgets.tasks.task import Task
from sparsewidgets.tasks.writing import sampled

from .examples import BERT, GPT, RESNET, SMOL, first_windows
from .measure import extra_megabytes, heading, machine, row, seconds

OBS = sw.Recipe(0.5, score="obs", pattern="per-output", repair=True)


def _measurer(source: Any, examples: sw.Examples) -> Callable[[sw.Recipe], float]:
    """The recipes share their passes over the calibration."""
    calibration = Calibration(sw.load(source), Task(examples))
    return lambda recipe: sw.Plan(Workspace(calibration), recipe, None).measure()


def _perplexity(work: str, found: float, must: float, aim: float, peer: str) -> None:
    row(work, f"{found:.2f}", f"{must:g}, aiming at {aim:g}", found <= must, f"SparseGPT: {peer}")


def distilgpt2(folder: Path, recipe: sw.Recipe) -> None:
    measure = _measurer(GPT, first_windows(folder, GPT))
    _perplexity("distilgpt2, 50%", measure(recipe), 66.5, 64, "74.97")
    _perplexity("distilgpt2, 70%", measure(replace(recipe, sparsity=0.7)), 100, 88, "155.6")
    _perplexity("distilgpt2, 2:4", measure(replace(recipe, pattern="2:4")), 73, 69, "70.65")
    for changes in ({}, {"sparsity": 0.7}, {"pattern": "2:4"}):
        print(f"| without repair, {changes} | {measure(replace(recipe, repair=False, **changes)):.2f} |", flush=True)


def smollm2(folder: Path, recipe: sw.Recipe) -> None:
    module = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    measure = _measurer(module, first_windows(folder, SMOL))
    _perplexity("SmolLM2-135M, 50%", measure(recipe), 33.3, 31, "34.91")
    print(f"| without repair | {measure(replace(recipe, repair=False)):.2f} |", flush=True)


def own_writing(folder: Path, recipe: sw.Recipe) -> None:
    model = sw.load(GPT)
    tokens = torch.tensor(sampled(model, torch.full((32, 1), model.config["bos_token_id"]), 256, seed=0))
    plan = sw.plan(model, recipe, data=[(part,) for part in tokens.split(2)])
    found = Calibration(model, Task(first_windows(folder, GPT))).measure_held_out(plan.to_model())
    _perplexity("distilgpt2, 50%, calibrated on its own writing", found, 88, 80, "82 to 86")


def _with_and_without(name: str, examples: sw.Examples, recipes: list[sw.Recipe]) -> None:
    measure = _measurer(name, examples)
    for recipe in recipes:
        found = [measure(replace(recipe, repair=repair)) for repair in (False, True)]
        print(f"| {name} | {recipe} | masked: {found[0]!r} | repaired: {found[1]!r} |", flush=True)


def gpt2(folder: Path, recipe: sw.Recipe) -> None:
    """No setting was chosen on this model, nor on DistilBERT."""
    _with_and_without("openai-community/gpt2", first_windows(folder, GPT), [recipe])


def distilbert(folder: Path, recipe: sw.Recipe) -> None:
    reviews = sw.Examples(folder / "sst2-calibration.tsv", test=folder / "sst2-test.tsv")
    _with_and_without(BERT, reviews, [replace(recipe, sparsity=0.8)])


def resnet(folder: Path, recipe: sw.Recipe) -> None:
    photos = sw.Examples(folder / "photos/calibration", test=folder / "photos/test")
    recipes = [sw.Recipe(0.7, score=recipe.score), sw.Recipe(pattern="2:4", score=recipe.score)]
    _with_and_without(RESNET, photos, recipes)


def time(folder: Path, recipe: sw.Recipe) -> None:
    module = transformers.AutoModelForCausalLM.from_pretrained(GPT)
    calibration = Calibration(sw.load(module), Task(first_windows(folder, GPT)))

    @torch.no_grad()
    def dense_pass() -> None:
        for inputs, _ in calibration.task.data:
            module.transformer(**inputs, use_cache=False)

    def note(label: str, share: float | None) -> None:
        if label == "Repairing":
            reports.append((perf_counter(), share))

    ranked, ranking = seconds(lambda: Ranking(calibration, recipe)), Ranking(calibration, recipe)
    reports: list[tuple[float, float | None]] = []
    with progress.listening(note):
        took = {"Repair": seconds(sw.Plan(Workspace(calibration), recipe, None, ranking).repairs)}
    peer = seconds(dense_pass, 3)
    with mock.patch.object(multiplying, "_has_onednn", return_value=False):
        took["With torch's usual kernels"] = seconds(sw.Plan(Workspace(calibration), recipe, None, ranking).repairs)
    for work, own in took.items():
        row(work, f"{own:.1f} s, {own / peer:.2f} passes", "5 passes", own <= 5 * peer, f"a pass: {peer:.1f} s")
    times, shares = np.array(reports).T
    lead = np.abs((times - times[0]) / np.ptp(times) - shares).max()
    print(f"| Largest gap between the progress shown and the share of the time | {lead:.0%} |")
    print(f"| Ranking by {recipe.score} | {ranked:.1f} s, {ranked / peer:.2f} passes |", flush=True)


def _scan(work: str, data: Any) -> None:
    """The peer takes a whole pass for each trial. All of those cost the same, so one in 18 is timed."""
    calibration = Calibration(sw.load(GPT), Task(data))
    uniform = Ranking(calibration, sw.Recipe())
    calibration.dense_outputs()
    with mock.patch.object(scan, "_scan_by_blocks"):
        peer = 18 * seconds(lambda: scan.scan(calibration, uniform.orders[::3], uniform.pattern, [0.45]))
    took = seconds(lambda: Ranking(calibration, sw.Recipe(allocation="measured")))
    row(work, f"{took:.0f} s, {took / peer:.2f}", "a third", took <= peer / 3, f"whole passes: {peer:.0f} s")


def measured(folder: Path, recipe: sw.Recipe) -> None:
    _scan("The measured allocation, 8 × 256 tokens", sw.Examples(folder / "wikitext2-valid.txt"))


def measured_short(folder: Path, recipe: sw.Recipe) -> None:
    _scan("The measured allocation, 3 × 128 tokens", sw.Examples(folder / "wikitext2-valid.txt", length=128, limit=3))


def _export_megabytes(source: Path, recipe: sw.Recipe) -> float:
    data = [(tokens,) for tokens in torch.randint(1000, (8, 1, 256))]
    model = sw.load(source)
    return extra_megabytes(lambda: sw.plan(model, recipe, data=data).write(source / "pruned"))


def memory(folder: Path, recipe: sw.Recipe) -> None:
    """Each in a new process, since memory that was freed is not given back."""
    found = {}
    for blocks in (4, 24):
        sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_attention_heads": 8, "vocab_size": 1000}
        module = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=blocks, **sizes))
        with tempfile.TemporaryDirectory() as source, multiprocessing.get_context("spawn").Pool(1) as pool:
            module.save_pretrained(source)
            found[blocks] = pool.apply(_export_megabytes, (Path(source), recipe))
        print(f"| {blocks} blocks, {module.num_parameters() * 4 / 1e6:.0f} MB | {found[blocks]:.0f} MB |", flush=True)
    ratio = found[24] / found[4]
    row("Memory, 24 blocks over 4", f"{ratio:.2f}", "no growth: under 1.25", ratio < 1.25)


def main() -> None:
    parts = (distilgpt2, smollm2, own_writing, gpt2, distilbert, resnet, time, measured, measured_short, memory)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/examples.md lists")
    parser.add_argument("--only", choices=[part.__name__ for part in parts], nargs="+")
    parser.add_argument("--score", default="obs", choices=["obs", "wanda", "magnitude"])
    arguments = parser.parse_args()
    print(f"{machine()}, {torch.get_num_threads()} threads")
    warnings.simplefilter("ignore", FutureWarning)
    heading(f"Repair, with the {arguments.score} score")
    for part in parts:
        if arguments.only is None or part.__name__ in arguments.only:
            part(arguments.folder, replace(OBS, score=arguments.score))


if __name__ == "__main__":
    main()
