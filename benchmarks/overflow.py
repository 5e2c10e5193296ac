"""Verdicts on pasted logs, the cost of a ScalerWatch, and headroom on real models: python -m benchmarks.overflow"""

import argparse
import copy
import statistics
import warnings
from collections.abc import Callable

import pandas as pd
import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

import sparsewidgets as sw
from sparsewidgets.loss_scaling.findings import KINDS
from tests.browser.lab import Lab
from tests.loss_scaling import printed_runs

from .measure import drag, heading, machine, row, seconds

_SENTENCE = "The scale grows until a step overflows, and then the scaler backs off and tries again a little later."
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


def verdicts(seed: int, rounds: int) -> None:
    for title, early in [("Pasted once the trouble shows", False), ("Pasted before that", True)]:
        with warnings.catch_warnings(action="ignore"):
            found = [each[:4] for each in printed_runs.outcomes(seed, rounds // (1 + early), early=early)]
        table = pd.DataFrame(found, columns=["run", "rules", "wording", "verdict"])
        counts = pd.crosstab(table["run"], table["verdict"])
        print(f"\n{title}\n{counts[[kind for kind in (*KINDS[::-1], 'refused') if kind in counts]].to_string()}")


def watch_cost(width: int, batch: int, dtype: torch.dtype, device: str, steps: int) -> None:
    """The two loops take turns step by step, so that both meet the same machine."""
    config = GPT2Config(vocab_size=1000, n_embd=width, n_layer=4, n_head=4, bos_token_id=0, eos_token_id=0)
    first, tokens = GPT2LMHeadModel(config).to(device), torch.randint(1000, (batch, 64), device=device)

    def loop(module: nn.Module, *, is_watched: bool) -> Callable[[], float]:
        optimizer, scaler = torch.optim.AdamW(module.parameters(), 1e-5), torch.amp.GradScaler(device, 256)

        def step(watch: sw.ScalerWatch | None) -> None:
            optimizer.zero_grad()
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                loss = module(tokens, labels=tokens).loss
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            if watch:
                watch.step(loss)
            scaler.get_scale()  # waits for a GPU

        def timed() -> float:
            # A watch's hook is global, so it must be gone while the other loop runs. Its first step learns more.
            watch = sw.ScalerWatch(module, scaler) if is_watched else None
            step(watch)
            return seconds(lambda: step(watch))

        return timed

    ours, plain = loop(copy.deepcopy(first), is_watched=True), loop(first, is_watched=False)
    pairs = [(ours(), plain()) if turn % 2 else (plain(), ours())[::-1] for turn in range(steps)]
    ratio, peer = statistics.median(a / b for a, b in pairs), statistics.median(b for _, b in pairs)
    work = f"watched step, width {width}, {batch} × 64 tokens, {str(dtype).removeprefix('torch.')}"
    low, _, high = statistics.quantiles(a / b for a, b in pairs)
    row(
        work,
        f"{ratio:.3f}× (quartiles {low:.2f} to {high:.2f})",
        "1.05×",
        ratio <= 1.05,
        f"{peer * 1e3:.0f} ms unwatched",
    )


def headroom(name: str) -> None:
    loader = AutoModelForSeq2SeqLM if "t5" in name else AutoModelForCausalLM
    module, batch = (
        loader.from_pretrained(name),
        dict(AutoTokenizer.from_pretrained(name)([_SENTENCE], return_tensors="pt")),
    )
    batch["labels"] = batch["input_ids"]
    peer = seconds(lambda: module(**batch).loss.backward(), 3)
    took, table = seconds(lambda: sw.headroom(module, batch), 3), sw.headroom(module, batch)
    print(f"\n{name}: {took:.1f} s, {took / peer:.1f}× a float32 forward and backward pass. {table.attrs['verdict']}")
    if safe := table.attrs["safe_scales"]:
        module.half()
        for scale in (safe[1], 2 * safe[1]):
            module.zero_grad()
            (module(**batch).loss.float() * scale).backward()
            is_finite = all(each.grad.isfinite().all() for each in module.parameters() if each.grad is not None)
            print(f"  A real fp16 pass at a scale of {scale:,.0f} {'is finite' if is_finite else 'overflows'}.")


def map_of_layers() -> None:
    with Lab() as lab:
        notebook = lab.notebook()
        widget = notebook.show(
            "from transformers import AutoModelForCausalLM as Loader\n"
            "tokens = torch.arange(1000, 1032)[None]\n"
            "batch = {'input_ids': tokens, 'labels': tokens}\n"
            "sw.ScalerLab(sw.headroom(Loader.from_pretrained('distilbert/distilgpt2'), batch))"
        )
        slider = widget.get_by_role("slider", name="Loss scale")
        notebook.keep_busy()
        script = drag(notebook.page, slider, slider).script_p95_ms
        notebook.interrupt()
    # The slider has a stop every few frames, so the frames that change say nothing of its speed.
    print(f"\nDragging the scale over distilgpt2's map, kernel busy: script p95 {script:.1f} ms a frame")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=["verdicts", "watch", "headroom", "map"])
    parser.add_argument("--seed", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=25)
    arguments = parser.parse_args()
    print(machine())
    if arguments.only in (None, "verdicts"):
        verdicts(arguments.seed, arguments.rounds)
    if arguments.only in (None, "watch"):
        heading("ScalerWatch")
        # A CPU emulates 16 bits, which makes the wider ones too slow to repeat.
        for width, batch, dtypes in [(64, 2, _DTYPES), (128, 8, _DTYPES[1:]), (384, 4, _DTYPES[2:])]:
            for dtype in dtypes:
                watch_cost(width, batch, dtype, arguments.device, 60 if width == 64 else 20)
    if arguments.only in (None, "headroom"):
        for name in ("distilbert/distilgpt2", "google/flan-t5-small"):
            headroom(name)
    if arguments.only in (None, "map"):
        map_of_layers()


if __name__ == "__main__":
    main()
