"""Speed and memory of loss scaling: python -m benchmarks.precision"""

import argparse
import copy
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from torch import nn

import sparsewidgets as sw
from tests.browser.lab import Lab

from .measure import drag, extra_megabytes, heading, machine, row, seconds

# The milliseconds from an action to the end of the first frame in which the step's sentence has changed.
_TIMED = """async ([selector, value]) => {
    const [control, sentence] = [selector, ".sw-sentence"].map(each => document.querySelector(each));
    const [before, began] = [sentence.textContent, performance.now()];
    if (value === null) control.click();
    else Object.assign(control, { value }).dispatchEvent(new Event("change"));
    do await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    while (sentence.textContent === before);
    return performance.now() - began;
}"""
_TRAINING_LINE = b"[2024-03-01 10:00:00,000] [INFO] [logging.py:96:log_dist] [Rank 0] step=%d, skipped=3, lr=[0.0001]\n"
_OVERFLOW_LINE = b"[deepspeed] OVERFLOW! Rank %d Skipping step. Attempted loss scale: 65536, reducing to 32768\n"


def loop_cost(width: int, clip: float | None, device: str, steps: int) -> None:
    """The two loops take turns step by step, so that both meet the same machine."""
    ours = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))
    theirs = copy.deepcopy(ours.to(device))
    x, y = torch.randn(64, 64, device=device), torch.randint(10, (64,), device=device)
    mixed = sw.MixedPrecision(torch.optim.Adam(ours.parameters(), 1e-5), clip_norm=clip)
    scaler, optimizer = torch.amp.GradScaler(device), torch.optim.Adam(theirs.parameters(), 1e-5)

    def loss(module: nn.Module) -> torch.Tensor:
        with torch.autocast(device, torch.float16):
            return nn.functional.cross_entropy(module(x), y)

    def our_step() -> None:
        mixed.backward(loss(ours))
        mixed.step()
        next(ours.parameters())[0, 0].item()  # waits for a GPU

    def their_step() -> None:
        optimizer.zero_grad()
        scaler.scale(loss(theirs)).backward()
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(theirs.parameters(), clip)
        scaler.step(optimizer)
        scaler.update()
        next(theirs.parameters())[0, 0].item()

    pairs = [(seconds(our_step), seconds(their_step)) for _ in range(steps)]
    mine, peer = map(statistics.median, zip(*pairs, strict=True))
    work = f"MixedPrecision step, width {width}" + (", clipped" if clip else "")
    row(work, f"{mine * 1e3:.2f} ms, {mine / peer:.2f}×", "1.1×", mine / peer <= 1.1, f"GradScaler {peer * 1e3:.2f} ms")


def replay() -> None:
    scenario = sw.Scenario("healthy", steps=10_000)
    took = seconds(lambda: sw.simulate(scenario), 5)
    values = scenario.gradients(0)
    peer = seconds(lambda: [(values * 65536).half().isfinite().all() for _ in range(scenario.steps)])
    row(
        "simulate 10,000 steps",
        f"{took * 1e3:.0f} ms",
        "200 ms",
        took <= 0.2,
        f"casting every step {peer * 1e3:.0f} ms",
    )


def long_log(megabytes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, events = Path(folder) / "train.log", 0
        with path.open("wb") as file:
            while file.tell() < megabytes * 1e6:
                events += 1
                file.write(
                    _TRAINING_LINE % (events * 1000) * 1000 + b"".join(_OVERFLOW_LINE % rank for rank in range(8))
                )
        sw.read_scaler_log(_OVERFLOW_LINE % 0)
        found: list[int] = []
        began = time.perf_counter()
        memory = extra_megabytes(lambda: found.append(sw.read_scaler_log(path)["scale_before"].count()))
        took = time.perf_counter() - began
        with path.open(encoding="utf-8") as lines:
            peer = seconds(lambda: sum("loss scale" in line for line in lines))
    measured = f"{took:.1f} s, {memory:.0f} MB, {found[0]:,} of {events:,} events"
    met = memory < 50 and found == [events]
    row(f"read a {megabytes:,} MB log", measured, "under 50 MB", met, f"searching each line {peer:.1f} s")


def browser(lab: Lab) -> None:
    notebook = lab.notebook()
    timed = partial(notebook.page.evaluate, _TIMED)

    def report(work: str, waits: list[float], target: int) -> None:
        text = f"{statistics.median(waits):.0f} ms, slowest of {len(waits)} {max(waits):.0f} ms"
        row(work, text, f"{target} ms", statistics.median(waits) <= target)

    notebook.show("sw.ScalerLab(sw.Scenario('healthy', steps=10_000))")
    notebook.page.wait_for_timeout(1000)
    waits = [timed(["input[aria-label='Start scale']", str(2**power)]) for power in range(4, 14)]
    report("a setting to its replay on screen, 10,000 steps", waits, 200)

    widget = notebook.show("sw.ScalerLab(sw.Scenario('bursts', steps=100_000), compare=['deepspeed'])")
    notebook.page.wait_for_timeout(2000)
    report(
        "a click on Step to its picture, 100,000 steps",
        [timed(["button[aria-label=Step]", None]) for _ in range(40)],
        50,
    )
    notebook.keep_busy()
    slider, chart = widget.get_by_role("slider", name="Step"), widget.get_by_role("img", name="Scale over time")
    for name, handle in {"slider": slider, "chart": chart}.items():
        frames = drag(notebook.page, handle, handle)
        text = f"{frames.per_second:.1f} frames/s, script p95 {frames.script_p95_ms:.1f} ms"
        row(f"scrubbing 100,000 steps by the {name}, kernel busy", text, "55 frames/s", frames.per_second >= 55)
    if not notebook.interrupt():
        raise RuntimeError("The kernel was not busy throughout.")
    notebook.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=["core", "browser"])
    parser.add_argument("--log-megabytes", type=int, default=1000)
    arguments = parser.parse_args()
    print(machine())
    heading("Loss scaling")
    if arguments.only != "browser":
        for width, clip, steps in [(64, None, 500), (64, 1.0, 500), (256, None, 100)]:
            loop_cost(width, clip, arguments.device, steps)
        replay()
        long_log(arguments.log_megabytes)
    if arguments.only != "core":
        with Lab() as lab:
            browser(lab)


if __name__ == "__main__":
    main()
