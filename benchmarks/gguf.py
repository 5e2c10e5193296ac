"""Our GGUF files beside llama.cpp's own: python -m benchmarks.gguf FOLDER [--model ID] [--only PART].

It needs llama-imatrix, llama-quantize and llama-perplexity on PATH, and for the speeds llama-cpp-python.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

import sparsewidgets as sw
from sparsewidgets.plans.plan import candidate_of
from sparsewidgets.running.latency import largest_batch, timings

from .examples import SMOL, first_windows
from .measure import machine

_CONTEXT, _WINDOWS = 256, 32
_GRIDS = ["iq4_nl", "q4_0"]


def run(program: str, *arguments: object) -> str:
    command = [program, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def over_text(program: str, file: Path, text: Path, *arguments: object) -> str:
    windows = "-c", _CONTEXT, "--chunks", _WINDOWS, "-t", torch.get_num_threads()
    return run(program, "-m", file, "-f", text, *windows, *arguments)


def ours(name: str, recipe: sw.Recipe, examples: sw.Examples | None, folder: Path) -> Path:
    return sw.plan(name, recipe, data=examples).save(folder, format="gguf") / "model.gguf"


def theirs(dense: Path, grids: list[str], examples: sw.Examples, scratch: Path) -> dict[str, Path]:
    """With an importance matrix from the same calibration text, and embeddings in 8 bits as ours are."""
    text, matrix = scratch / "calibration.txt", scratch / "importance.gguf"
    text.write_text("".join(examples.inputs), "utf-8")
    over_text("llama-imatrix", dense, text, "-o", matrix, "--no-ppl")
    files = {grid: scratch / f"{grid}.gguf" for grid in grids}
    for grid, file in files.items():
        run("llama-quantize", "--imatrix", matrix, "--token-embedding-type", "q8_0", dense, file, grid.upper())
    return {f"llama.cpp, {grid.upper()} with an importance matrix": file for grid, file in files.items()}


def divergence(file: Path, text: Path, dense_logits: Path) -> str:
    output = over_text("llama-perplexity", file, text, "--kl-divergence-base", dense_logits, "--kl-divergence")
    found = re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", output)
    assert found, output
    return f"{float(found[1]):.3f} ± {float(found[2]):.3f}"


def quality(name: str, grids: list[str], folder: Path, scratch: Path) -> None:
    examples, texts = first_windows(folder, name), [folder / "wikitext2-test.txt", scratch / "help.txt"]
    texts[1].write_text("\n".join(topics.values()), "utf-8")
    dense = ours(name, sw.Recipe(0, precision="fp16"), None, scratch / "fp16")
    logits = {text: scratch / f"{text.stem}.logits" for text in texts}
    for text, file in logits.items():
        over_text("llama-perplexity", dense, text, "--kl-divergence-base", file)

    def row(label: str, file: Path) -> None:
        figures = " | ".join(divergence(file, *each) for each in logits.items())
        print(f"| {label} | {file.stat().st_size / 1e6:.1f} MB | {figures} |", flush=True)

    print(f"\n{name}\n| File | Size | WikiText test | Python's help pages |\n|---|---|---|---|", flush=True)
    for grid in grids:
        file = ours(name, sw.Recipe(0, precision=grid, repair=True), examples, scratch / grid)
        row(f"sparsewidgets, {grid.upper()} with repair", file)
    for label, file in theirs(dense, grids, examples, scratch).items():
        row(label, file)


def speed(name: str, grids: list[str], folder: Path, scratch: Path) -> None:
    """Each takes turns with transformers in the checkpoint's dtype. Repair changes no speed, so it is left out."""
    examples = first_windows(folder, name)
    plans = {each: sw.plan(name, sw.Recipe(0, precision=each), data=examples) for each in ("fp16", "int8", *grids)}
    models = {f"llama.cpp, {each}": candidate_of(plan, "gguf").runnable() for each, plan in plans.items()}
    widened = sw.load(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))
    workspace = plans["fp16"].workspace
    found = timings([workspace.model, widened, *models.values()], largest_batch(workspace.task.data))
    for label, timing in zip(["transformers", "transformers, float32", *models], found, strict=True):
        print(f"| {label} | {timing.rate} | {timing.speed:.2f}× ± {timing.spread:.2f} |")


def main() -> None:
    parts = {"quality": quality, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--grids", nargs="+", choices=_GRIDS, default=_GRIDS)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.only:
            parts[part](options.model, options.grids, options.folder, Path(scratch))


if __name__ == "__main__":
    main()
