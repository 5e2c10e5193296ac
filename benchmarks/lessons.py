"""Time and peak memory of each lesson, run from top to bottom in a fresh kernel as on Binder: one core, one thread.

python -m benchmarks.lessons [NUMBER ...]    by default, all that run offline
"""

import os
import sys
import time
from pathlib import Path

import nbformat
import psutil
from nbclient import NotebookClient

from .measure import heading, machine, row

COURSE = Path(__file__).resolve().parent.parent / "notebooks"
MAX_SECONDS = 60
MAX_MEGABYTES = 1000

# The kernel's own high-water mark, mapped libraries included. Linux alone has it: getrusage would inherit ours.
PEAK_KIB = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
IMPORTS = "import anywidget, matplotlib.figure, pandas, sklearn.datasets, torch"


def run(sources: list[str]) -> tuple[float, float]:
    """Seconds, with the kernel's start, and peak megabytes."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in [*sources, PEAK_KIB]])
    resources = {"metadata": {"path": str(COURSE)}}
    began = time.perf_counter()
    NotebookClient(notebook, kernel_name="python3", resources=resources, shutdown_kernel="immediate").execute()
    return time.perf_counter() - began, int(notebook.cells[-1].outputs[0].text) * 1024 / 1e6


def main(numbers: list[int]) -> None:
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:1])
    os.environ["OMP_NUM_THREADS"] = "1"
    heading(f"Lessons, on one of {machine()}")
    base_seconds, base_megabytes = run([IMPORTS])
    peer = f"imports alone: {base_seconds:.1f} s, {base_megabytes:.0f} MB"
    for path in sorted(COURSE.glob("[0-9][0-9]-*.ipynb")):
        lesson = nbformat.read(path, as_version=4)
        offline = not lesson.metadata.get("needs_network")
        if int(path.name[:2]) in numbers or (offline and not numbers):
            seconds, megabytes = run([cell.source for cell in lesson.cells if cell.cell_type == "code"])
            target = f"{MAX_SECONDS} s, {MAX_MEGABYTES} MB" if offline else "none"
            met = not offline or (seconds < MAX_SECONDS and megabytes < MAX_MEGABYTES)
            row(path.stem, f"{seconds:.1f} s, {megabytes:.0f} MB", target, met, peer)


if __name__ == "__main__":
    main([int(number) for number in sys.argv[1:]])
