"""Large checkpoints, histograms, and widgets over many tensors: python -m benchmarks.loading [part ...]."""

import argparse
import json
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from safetensors.torch import save_file

import sparsewidgets as sw
from tests.browser.lab import Lab

from .measure import drag, extra_megabytes, heading, machine, row, seconds

SHAPE, PER_SHARD, SHARDS = (2000, 3000), 20, 10  # 120 million weights a shard
MANY = 5000


def generate(folder: Path, dtype: str) -> None:
    """A checkpoint of ten shards, with a second index for the first shard alone."""
    if (folder / "tenth.index.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    generator, where = torch.Generator().manual_seed(0), dict[str, str]()
    for shard in range(SHARDS):
        name = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors"
        tensors = {
            f"blocks.{shard}.fc{number}.weight": torch.empty(SHAPE)
            .normal_(0, 0.01 + 0.001 * number, generator=generator)
            .to(getattr(torch, dtype))
            for number in range(PER_SHARD)
        }
        save_file(tensors, folder / name)
        where |= dict.fromkeys(tensors, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    (folder / "tenth.index.json").write_text(json.dumps({"weight_map": dict(list(where.items())[:PER_SHARD])}))


def work_through(path: Path) -> list[float]:
    """The seconds to summarise, histogram and rank."""
    total = sw.load(path).total_parameters

    def summarise() -> None:
        assert sw.summary(path).total_parameters == total

    def count() -> None:
        assert sum(sw.histogram(layer.read()).counts.sum() for layer in sw.load(path).layers.values()) == total

    def rank() -> None:
        assert sw.plan(path, sw.Recipe(0.5, allocation="global")).pruned == total // 2

    return [seconds(step) for step in (summarise, count, rank)]


def both_sizes(folder: Path) -> tuple[list[float], list[float], float]:
    """Runs in a new process, whose whole memory is reported: the imports too, but not shared libraries."""
    memory = psutil.Process().memory_info()
    before = (memory.rss - getattr(memory, "shared", 0)) / 1e6
    times: list[list[float]] = []
    paths = [folder / "tenth.index.json"] * 3 + [folder]
    extra = extra_megabytes(lambda: times.extend(map(work_through, paths)))
    return np.median(times[:-1], axis=0).tolist(), times[-1], before + extra


def large(folder: Path, dtype: str) -> None:
    generate(folder / dtype, dtype)
    for shard in (folder / dtype).iterdir():
        with shard.open("rb") as file:  # both sizes start from the file cache, so that the disk is not compared
            while file.read(2**24):
                pass
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        tenth, whole, megabytes = pool.apply(both_sizes, (folder / dtype,))
    heading(f"1.2 billion {dtype} weights (the peer is a tenth of them)")
    for work, small, big in zip(("Summary", "Histograms", "Global ranking"), tenth, whole, strict=True):
        print(f"| {work} | {big:.1f} s, {big / small:.1f}× | {small:.2f} s | | |")
    ratio = sum(whole) / sum(tenth)
    row("All three", f"{sum(whole):.1f} s, {ratio:.1f}×", "at most 12×", ratio <= 12, f"{sum(tenth):.2f} s")
    row("Peak process memory", f"{megabytes:.0f} MB", "under 1,000 MB", megabytes < 1000)


def histograms() -> None:
    heading("Histograms of all weights, 64 bins (the peer is numpy.histogram)")
    tensors = [weight.values for weight in sw.weights("openai-community/gpt2")]
    assert sum(sw.histogram(tensor).counts.sum() for tensor in tensors) == 124_439_808
    peer = seconds(lambda: [np.histogram(tensor.numpy(), 64) for tensor in tensors], 3)
    for name, each in (("GPT-2", tensors), ("GPT-2 as bfloat16", [tensor.bfloat16() for tensor in tensors])):
        ours = seconds(lambda each=each: [sw.histogram(tensor) for tensor in each], 3)  # type: ignore[misc]
        row(name, f"{ours:.2f} s, {peer / ours:.1f}× as fast", "at least 2×", peer / ours >= 2, f"{peer:.2f} s")


def widgets() -> None:
    heading(f"{MANY:,} tensors of 64 × 64 in JupyterLab")
    with Lab() as lab:
        tensors = {f"blocks.{n // 10}.fc{n % 10}.weight": torch.randn(64, 64) for n in range(MANY)}
        save_file(tensors, lab.folder / "many.safetensors")
        save_file({"fc.weight": torch.randn(5000, 5000)}, lab.folder / "upload.safetensors")
        notebook = lab.notebook()
        for name, control in (("Explorer", "Sparsity"), ("Inspector", "All layers")):
            notebook.show(f"sw.{name}({{'fc.weight': torch.ones(2, 2)}})")  # imports are not what is measured
            began = time.perf_counter()
            widget = notebook.show(f"view = sw.{name}('many.safetensors'); view")
            widget.get_by_text("20,480,000").first.wait_for()
            opened = time.perf_counter() - began
            row(f"Open the {name}", f"{opened:.1f} s", "under 10 s", opened < 10)
            notebook.run("view.wait()")
            slider = widget.get_by_role("slider", name=control, exact=True)
            frames = drag(notebook.page, slider, slider)
            measured = f"{frames.per_second:.0f} frames/s, {frames.script_p95_ms:.1f} ms of script (p95)"
            row(f"Drag {control}", measured, "at least 30 frames/s", frames.per_second >= 30)
        widget.get_by_role("button", name="Load…").click()
        began = time.perf_counter()
        widget.get_by_label("Files to upload").set_input_files(lab.folder / "upload.safetensors")
        widget.get_by_text("25,000,000").first.wait_for()
        print(f"| Upload and open 100 MB | {time.perf_counter() - began:.1f} s | | | |")


def main() -> None:
    parts = ["bfloat16", "float32", "histograms", "widgets"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--keep", type=Path, help="keep the generated checkpoints (7.2 GB) in this folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    print(machine())
    for part in arguments.parts or parts:
        if part in ("histograms", "widgets"):
            (histograms if part == "histograms" else widgets)()
        else:
            with tempfile.TemporaryDirectory() as scratch:
                large(arguments.keep or Path(scratch), part)


if __name__ == "__main__":
    main()
