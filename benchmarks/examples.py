"""Dense figures, the methods to start from, and the Explorer's waits: python -m benchmarks.examples FOLDER."""

import argparse
import math
import time
import warnings
from pathlib import Path

import torch
import transformers

import sparsewidgets as sw
from sparsewidgets.analysis.calibration import Calibration
from sparsewidgets.plans.workspace import Workspace
from sparsewidgets.tasks.task import Task
from tests.browser.lab import Lab

from .measure import drag, heading, machine, row

GPT, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT, RESNET = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "microsoft/resnet-50"
_WAITS = [("first measured point, at 0%", 1, 15), ("the point under the slider", 2, 15), ("coarse curve", 6, 60)]
_DRAGS = [
    ("while the curve is measured", "tab", "Masks"),
    ("during a repair", "button", "Repair"),
    ("with Outputs open", "tab", "Outputs"),
]
METHODS = {
    "magnitude": sw.Recipe(),
    "global": sw.Recipe(allocation="global"),
    "LAMP": sw.Recipe(allocation="lamp"),
    "Wanda": sw.Recipe(score="wanda"),
    "Wanda, per-output": sw.Recipe(score="wanda", pattern="per-output"),
}


def first_windows(folder: Path, name: str) -> sw.Examples:
    """The first 32 windows of 256 tokens to calibrate on, and the first 8 of the test, as the peers had them."""
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(name), []
    for part, count in (("valid", 32), ("test", 8)):
        tokens = tokenizer((folder / f"wikitext2-{part}.txt").read_text("utf-8"), verbose=False).input_ids
        texts.append([tokenizer.decode(tokens[: count * 256], clean_up_tokenization_spaces=False)])
    return sw.Examples(texts[0], test=texts[1], limit=32)


@torch.no_grad()
def plain_perplexity(name: str, path: Path) -> float:
    """On the whole text, in windows of 256 tokens."""
    module = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(path.read_text("utf-8")).input_ids)
    windows = [window[None] for window in tokens.split(256) if len(window) > 1]
    total = sum(float(module(window, labels=window).loss) * (window.numel() - 1) for window in windows)
    return math.exp(total / sum(window.numel() - 1 for window in windows))


def dense(folder: Path) -> None:
    heading("Dense figures (the peer is plain transformers)")
    text = sw.Examples(folder / "wikitext2-valid.txt", test=folder / "wikitext2-test.txt", test_limit=1000)
    reviews = sw.Examples(folder / "sst2-calibration.tsv", test=folder / "sst2-test.tsv")
    photos = sw.Examples(folder / "photos/calibration", test=folder / "photos/test")
    cases = [
        (GPT, text, plain_perplexity(GPT, folder / "wikitext2-test.txt"), 0.05),
        (SMOL, text, plain_perplexity(SMOL, folder / "wikitext2-test.txt"), 0.2),
        (BERT, reviews, 0.906, 0.003),
        (RESNET, photos, 0.95, 0.02),
    ]
    for name, examples, expected, margin in cases:
        found = sw.plan(name, sw.Recipe(0), data=examples).measure()
        row(name, repr(found), f"within {margin:g}", abs(found - expected) <= margin, f"{expected:g}")


def methods(folder: Path) -> None:
    """On the calibration files alone, so that the choice does not depend on the test files."""
    sentences = (folder / "sst2-calibration.tsv").read_text("utf-8").splitlines()[1:]
    to_translate = ["translate English to German: " + line.partition("\t")[0] for line in sentences]
    for name, examples, sparsity in [
        (GPT, sw.Examples(folder / "wikitext2-valid.txt", limit=4, test_limit=3), 0.5),
        ("google-t5/t5-small", sw.Examples(to_translate, limit=16, test_limit=16), 0.5),
        (BERT, sw.Examples(folder / "sst2-calibration.tsv", limit=64), 0.7),
        (RESNET, sw.Examples(folder / "photos/calibration", limit=12), 0.6),
    ]:
        calibration = Calibration(sw.load(name), Task(examples))
        for label, recipe in METHODS.items():
            plan = sw.Plan(Workspace(calibration), recipe, None).at(sparsity)
            print(f"| {name} at {sparsity:.0%} | {label} | {plan.measure()!r} |", flush=True)


def explorer(folder: Path) -> None:
    heading(f"The Explorer on {GPT}, from running the cell in a new kernel")
    with Lab() as lab:
        notebook = lab.notebook()
        page, began = notebook.page, time.perf_counter()
        notebook.start_cell(f"sw.Explorer({GPT!r}, data={str((folder / 'wikitext2-valid.txt').absolute())!r})")
        for work, points, limit in _WAITS:
            page.locator(".sw-current circle").nth(points - 1).wait_for(timeout=600_000)
            took = time.perf_counter() - began
            row(work, f"{took:.1f} s", f"{limit} s", took <= limit)
        slider = page.get_by_role("slider", name="Sparsity", exact=True)
        for when, role, name in _DRAGS:
            page.get_by_role(role, name=name, exact=True).click()
            slowest, rate, fastest = sorted(drag(page, slider, slider).per_second for _ in range(3))
            text = f"{rate:.1f} frames/s ({slowest:.0f} to {fastest:.0f})"
            row(f"dragging {when}", text, "55", rate >= 55)
        notebook.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/examples.md lists")
    parser.add_argument("--only", choices=["dense", "methods", "explorer"])
    arguments = parser.parse_args()
    print(machine())
    warnings.simplefilter("ignore", UserWarning)
    for part in (dense, methods, explorer):
        if arguments.only in (None, part.__name__):
            part(arguments.folder)


if __name__ == "__main__":
    main()
