"""Reading, viewing and writing runs, beside TensorBoard's and torch's own tools: python -m benchmarks.runs"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing import event_accumulator
from tensorboard.compat.proto.event_pb2 import Event
from torch.utils.tensorboard import SummaryWriter

import sparsewidgets as sw
from sparsewidgets.runs.records import framed
from tests.browser.lab import Lab

from .measure import drag, heading, machine, row, seconds

SCALARS = 1_000_000
MODEL = "openai-community/gpt2"


def write_scalars(folder: Path) -> None:
    """One noisy loss curve, an event per value as torch writes them. Its writer would take minutes over this many."""
    steps = np.arange(SCALARS)
    values = 1 + 4 / np.sqrt(1 + steps / 5000) + np.random.default_rng(0).normal(0, 0.1, SCALARS)
    events = [Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString()] + [
        Event(
            wall_time=1.7e9 + step, step=step, summary={"value": [{"tag": "train/loss", "simple_value": value}]}
        ).SerializeToString()
        for step, value in enumerate(values.tolist())
    ]
    (folder / "events.out.tfevents.0").write_bytes(b"".join(map(framed, events)))


def reading(folder: Path) -> None:
    write_scalars(folder)
    read = sw.read_runs
    counts = []
    ours = seconds(lambda: counts.append(len(read(folder).scalars)), 3)
    accumulator = event_accumulator.EventAccumulator(str(folder), event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE)
    peer = seconds(accumulator.Reload)
    assert {*counts, len(accumulator.Scalars("train/loss"))} == {SCALARS}
    row(f"Read {SCALARS:,} scalars", f"{ours:.1f} s, {peer / ours:.1f}×", "no slower", ours <= peer, f"{peer:.1f} s")


def viewing(folder: Path) -> None:
    write_scalars(folder)
    with Lab() as lab:
        notebook = lab.notebook()
        widget = notebook.show(f"view = sw.RunViewer({str(folder)!r}); view")
        chart = widget.get_by_role("img", name="Curves of train/loss")
        # The gesture cannot hold Shift down, which turns a drag into a pan.
        notebook.page.evaluate(
            "addEventListener('pointerdown', e => Object.defineProperty(e, 'shiftKey', { value: true }), true)"
        )
        # Panning redraws only a canvas, which the frame counter cannot see: each clearing of one leaves a mark.
        notebook.page.evaluate("""() => {
            const clear = CanvasRenderingContext2D.prototype.clearRect;
            CanvasRenderingContext2D.prototype.clearRect = function (...area) {
                this.canvas.dataset.cleared = performance.now();
                clear.apply(this, area);
            };
        }""")
        for smoothing in (0, 0.9):
            notebook.run(f"view.smoothing = {smoothing}")
            drags = []
            for _ in range(3):
                for key in ("0", "+", "ArrowLeft"):
                    chart.press(key)
                drags.append(drag(notebook.page, chart, chart))
            frames = sorted(drags, key=lambda each: each.per_second)[1]
            measured = f"{frames.per_second:.0f} frames a second, script {frames.script_p95_ms:.1f} ms (p95)"
            work = f"Pan, with {SCALARS // 2:,} of them on screen, smoothing {smoothing}"
            row(work, measured, "50 or more", frames.per_second >= 50)
        notebook.close()


def histograms(folder: Path) -> None:
    weights = {name: layer.read().clone() for name, layer in sw.load(MODEL).layers.items()}

    def log(writer: sw.RunWriter | SummaryWriter) -> None:
        with writer:
            for name, values in weights.items():
                writer.add_histogram(name, values, 0)

    writers = (lambda: sw.RunWriter(folder), lambda: SummaryWriter(folder / "torch"))
    times = [[seconds(lambda make=make: log(make())) for make in writers] for _ in range(5)]  # type: ignore[misc]
    ours, peer = map(statistics.median, zip(*times, strict=True))
    work = f"Log the {len(weights)} histograms of GPT-2"
    row(work, f"{ours:.2f} s, {peer / ours:.1f}×", "2.5× faster", peer >= 2.5 * ours, f"{peer:.2f} s")


def main() -> None:
    parts = {part.__name__: part for part in (reading, viewing, histograms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    chosen = parser.parse_args().only
    print(machine())
    heading("Runs")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
