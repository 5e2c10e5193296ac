"""What the methods cost in quality and time: python -m benchmarks.quality VALID.txt TEST.txt [--only PART]

The two files are the first 60,000 characters of WikiText-2's validation and test sets.
"""

import argparse
import math
import time
from pathlib import Path
from typing import Any

import torch

import sparsewidgets as sw
from tests.browser.lab import Lab

from .measure import drag, heading, machine, row

LANGUAGE_MODEL = "distilbert/distilgpt2"
# Measured with plain torch, without this package.
PERPLEXITIES: list[tuple[dict[str, Any], float]] = [
    ({"sparsity": 0}, 61.96),
    ({"allocation": "uniform"}, 316.3),
    ({"allocation": "global"}, 801.4),
    ({"allocation": "lamp"}, 393.7),
    ({"score": "wanda", "pattern": "per-output"}, 96.27),
    ({"pattern": "2:4"}, 479.8),
    ({"score": "wanda", "pattern": "2:4"}, 193.7),
]
CHANGES = [
    ("Allocation", ["global", "erk", "lamp"]),
    ("Score", ["random", "gradient", "wanda"]),
    ("Pattern", ["2:4", "block:4x4", "out-channels", "in-channels"]),
    ("Allocation", ["uniform"]),
    ("Pattern", ["per-output"]),
]


def tokens(text: Path, sequences: int) -> torch.Tensor:
    from transformers import AutoTokenizer

    found = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)(text.read_text("utf-8"), verbose=False).input_ids
    return torch.tensor(found[: sequences * 256]).view(sequences, 256)


def language(valid: Path, test: Path, *, measured: bool) -> None:
    heading(f"{LANGUAGE_MODEL} at 50%: perplexity")
    model, calibration, held_out = sw.load(LANGUAGE_MODEL), tokens(valid, 16), tokens(test, 8)

    def perplexity(module: torch.nn.Module) -> float:
        return math.exp(sum(module(part, labels=part).loss.item() for part in held_out.split(2)) / 4)

    if measured:
        began, sample = time.perf_counter(), calibration.view(-1, 128)[:3]
        plan = sw.plan(model, sw.Recipe(allocation="measured"), data=sample)
        took, found = time.perf_counter() - began, plan.measure(perplexity)
        row("allocation=measured", f"{found:.1f}, scanned in {took:.0f} s", "215 or lower", found <= 215, "210.4")
        return
    for options, expected in PERPLEXITIES:
        found = sw.plan(model, sw.Recipe(**options), data=[(part,) for part in calibration.split(2)]).measure(
            perplexity
        )
        name = ", ".join(f"{key}={value}" for key, value in options.items())
        row(name, f"{found:.2f}", "within 2%", abs(found / expected - 1) <= 0.02, str(expected))


def vision() -> None:
    heading("microsoft/resnet-50, ERK at 90%")
    plan = sw.plan("microsoft/resnet-50", sw.Recipe(0.9, allocation="erk"), data=torch.zeros(1, 3, 224, 224))
    first, *_, last = 1 - plan.layers["sparsity"]
    shares = {"first convolution's density": (first, "0.4200"), "classifier's density": (last, "0.0726")}
    for name, (found, expected) in (shares | {"share of the MACs": (plan.macs / plan.dense_macs, "0.24")}).items():
        margin = 10.0 ** (2 - len(expected))  # one in the last digit
        row(name, f"{found:.4f}", f"within {margin:g}", abs(found - float(expected)) <= margin, expected)


def widget(valid: Path) -> None:
    heading("openai-community/gpt2 in JupyterLab, while the curve is being measured")
    batch = tokens(valid, 1).tolist()
    with Lab() as lab:
        notebook = lab.notebook(height=1300)
        data = f"dict.fromkeys(['input_ids', 'labels'], torch.tensor({batch}))"
        shown = notebook.show(f"view = sw.Explorer('openai-community/gpt2', data={data}); view")
        notebook.run("view.plan.ranking.calibration.gradients(); view.plan.ranking.calibration.input_norms()")
        slider = shown.get_by_role("slider", name="Sparsity", exact=True)
        for menu, value in ((menu, value) for menu, values in CHANGES for value in values):
            began = time.perf_counter()
            shown.get_by_role("combobox", name=menu).select_option(value)
            notebook.frames()
            notebook.page.wait_for_function("!document.querySelector('.sw-outdated')")
            took = time.perf_counter() - began
            # An N:M pattern's slider ends at its own sparsity.
            frames = drag(notebook.page, slider, slider, lasting=3, span=(0.1, 0.45))
            method = notebook.value("', '.join([view.recipe.score, view.recipe.allocation, view.recipe.pattern])")
            if notebook.value("len(view.curve)") >= 20:
                raise RuntimeError("The curve was finished before the drag.")
            text = f"shown in {took:.2f} s; {frames.per_second:.1f} frames/s"
            row(method, text, "3 s; 55", took <= 3 and frames.per_second >= 55)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("valid", type=Path)
    parser.add_argument("test", type=Path)
    parts = ["perplexity", "measured", "resnet", "widget"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    print(machine())
    for part in arguments.only:
        if part == "resnet":
            vision()
        elif part == "widget":
            widget(arguments.valid)
        else:
            language(arguments.valid, arguments.test, measured=part == "measured")


if __name__ == "__main__":
    main()
