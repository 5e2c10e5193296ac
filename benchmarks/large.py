"""Large checkpoints, flat memory and Dask: python -m benchmarks.large FOLDER [--only PART...]

It generates 17 GB of checkpoints in FOLDER, and uses them again if they are there.
"""

import argparse
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from distributed import Client, LocalCluster
from safetensors.torch import save_file

import sparsewidgets as sw
from sparsewidgets.analysis.calibration import Calibration
from sparsewidgets.pruning.estimate import EstimatedRanking
from sparsewidgets.pruning.ranking import Ranking
from sparsewidgets.tasks.task import Task
from sparsewidgets.workers import Workers
from tests.browser.lab import Lab

from .generated import llama
from .measure import extra_megabytes, heading, in_new_process, machine, row, seconds

GLOBAL = sw.Recipe(0.5, allocation="global")
METHODS = {
    "global": GLOBAL,
    "LAMP": sw.Recipe(0.5, allocation="lamp"),
    "2:4, global": sw.Recipe(0.5, allocation="global", pattern="2:4"),
    "4×4 blocks, global": sw.Recipe(0.5, allocation="global", pattern="block:4x4"),
}
REAL_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def drop_from_cache(folder: Path) -> None:
    with (folder / "model.safetensors").open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def to_first_picture(lab: Any, folder: Path, before: str) -> float:
    notebook = lab.notebook()
    notebook.run(before)
    drop_from_cache(folder)
    began = time.perf_counter()
    notebook.start_cell(f"view = sw.Explorer({str(folder)!r}, recipe=sw.Recipe(0.5, allocation='global')); view")
    notebook.page.wait_for_function("() => document.querySelector('.sw-caption')?.textContent.startsWith('Showing')")
    took = time.perf_counter() - began
    notebook.close()
    return took


def picture(parent: Path) -> None:
    heading("To the first live picture in JupyterLab, from the disk; the median of 3")
    kernels = {
        "a new kernel": "import sparsewidgets as sw",
        "transformers already imported": "from transformers import LlamaForCausalLM; sw.Explorer",
    }
    with Lab() as lab:
        for kernel, before in kernels.items():
            small, large = (
                statistics.median(to_first_picture(lab, llama(size, parent), before) for _ in range(3))
                for size in ("100M", "7B")
            )
            text, met = f"{large:.1f} s, {large / small:.1f} times", large <= min(3, 2 * small)
            row(f"7B, {kernel}", text, "3 s, 2 times", met, f"100M: {small:.1f} s")


def sample_row(work: str, exact: Ranking, recipe: sw.Recipe) -> None:
    estimate = EstimatedRanking(Calibration(exact.model, Task()), recipe)
    errors = 100 * abs(estimate.table - exact.table) / exact.sizes[:, None]
    text = f"largest {errors.max():.2f}, at 50% {errors[:, 500].max():.2f}, mean {errors.mean():.2f} points"
    row(work, text, "1 point", errors.max() <= 1)


def rank(folder: Path, name: str) -> None:
    model, began = sw.load(folder), time.perf_counter()
    exact = sw.plan(model, METHODS[name]).ranking
    took, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    row(f"{name}: peak memory", f"{peak:.2f} GB, in {took:.0f} s", "1.5 GB", peak <= 1.5)
    sample_row(f"{name}: the sample's error, from the cache", exact, METHODS[name])
    drop_from_cache(folder)
    sample_row(f"{name}: the sample's error, from the disk", exact, METHODS[name])


def ranking(parent: Path) -> None:
    heading("The exact ranking of 7B weights from the disk, each in a new process")
    folder = llama("7B", parent)
    drop_from_cache(folder)
    for name in METHODS:
        in_new_process(rank, folder, name)


def sample(parent: Path) -> None:
    heading("The sample's error on real models, which are too small to get one in the Explorer")
    for model in REAL_MODELS:
        for name, recipe in METHODS.items():
            sample_row(f"{model}, {name}", sw.plan(model, recipe).ranking, recipe)


def explored(path: Path, recipe: sw.Recipe) -> tuple[float, float]:
    sw.Explorer(torch.nn.Linear(64, 64), recipe=recipe).close()
    times = []
    return extra_megabytes(lambda: times.append(seconds(lambda: sw.Explorer(path, recipe=recipe).wait()))), times[0]


def layer(parent: Path) -> None:
    heading("An exact Explorer on one float32 layer, each in a new process")
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        paths = [Path(folder, f"{rows}.safetensors") for rows in (768, 7680, 76800)]
        for path in paths:
            save_file({"layer.weight": torch.randn(int(path.stem), 3072)}, path)
        for name, recipe in METHODS.items():
            found = [in_new_process(explored, path, recipe) for path in paths]
            for path, (_, before), (memory, took) in zip(paths[1:], found, found[1:], strict=False):
                text, met = f"{took:.1f} s, {took / before:.1f} times, {memory:.0f} MB", took <= 12 * before
                work = f"{name}, {path.stat().st_size / 1e6:.0f} MB"
                row(work, text, "12 times, 300 MB", met and memory <= 300, f"a tenth: {before:.2f} s")


def on_cluster(folder: Path, count: int) -> tuple[dict[str, float], int]:
    """The seconds for each kind of work, and the bytes that the workers return for a global ranking."""
    received = []

    def counted(future: Future[bytes], result: Any = Workers.result) -> Any:
        received.append(len(future.result()))
        return result(future)

    options = {"n_workers": count, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        model = sw.load(folder, executor=client)
        with mock.patch.object(Workers, "result", staticmethod(counted)):
            sw.plan(model, GLOBAL)  # the workers import torch here
        works = {
            "global ranking": lambda: sw.plan(model, GLOBAL),
            "2:4 ranking": lambda: sw.plan(model, METHODS["2:4, global"]),
            "summary": lambda: sw.summary(model),
        }
        return {name: seconds(work, 3) for name, work in works.items()}, sum(received)


def workers(parent: Path) -> None:
    heading("Two one-thread Dask workers against one, on 1.2B weights; the median of 3")
    folder = llama("1.2B", parent)
    (one, _), (two, received) = (on_cluster(folder, count) for count in (1, 2))
    for name, took in two.items():
        row(name, f"{took:.1f} s, {one[name] / took:.2f}×", "1.7×", one[name] / took >= 1.7, f"{one[name]:.1f} s")
    share = received / (folder / "model.safetensors").stat().st_size
    row("data sent to the client for a global ranking", f"{received / 1e6:.1f} MB, {share:.2%}", "0.5%", share < 0.005)


def main() -> None:
    parts = {part.__name__: part for part in (picture, ranking, sample, layer, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(machine())
    for name in arguments.only:
        parts[name](arguments.folder.resolve())


if __name__ == "__main__":
    main()
