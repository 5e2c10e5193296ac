"""Ranking and dragging, beside torch's own global pruning: python -m benchmarks.explorer [--device cuda] [MODEL...]"""

import argparse
import statistics
import time
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import prune

import sparsewidgets as sw
from tests.browser.lab import Lab
from tests.widgets.saved_page import SavedPage

from .measure import drag, extra_megabytes, heading, in_new_process, machine, row, seconds

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TEXT = Path(__file__).parents[1] / "docs/architecture.md"  # any prose serves, since only frames are counted
RECIPE = 'sw.Recipe(0.5, allocation="global", schedule=sw.Schedule("cubic", 100, 800))'


def selected_weights(name: str, device: str) -> list[torch.nn.Module]:
    """The default layers, in memory, as modules that both tools can prune."""
    model = sw.load(name)
    holders: list[torch.nn.Module] = []
    for layer in sw.plan(model, sw.Recipe()).layers.index:
        holders.append(torch.nn.Linear(1, 1, bias=False))
        holders[-1].weight = torch.nn.Parameter(model.layers[layer].read().to(device, copy=True))
    return holders


def time_torch(name: str, device: str) -> tuple[float, float]:
    targets = [(holder, "weight") for holder in selected_weights(name, device)]

    def call() -> None:
        prune.global_unstructured(targets, prune.L1Unstructured, amount=0.5)
        targets[-1][0].get_buffer("weight_mask").sum().item()

    times = []
    return extra_megabytes(lambda: times.append(seconds(call))), times[0]


def time_core(name: str, device: str) -> tuple[float, float, float, float]:
    module = torch.nn.ModuleList(selected_weights(name, device))
    recipe = sw.Recipe(0.5, allocation="global")
    memory = extra_megabytes(lambda: sw.plan(module, recipe))
    plan = sw.plan(module, recipe)
    names = list(plan.layers.index)
    return (
        memory,
        seconds(lambda: sw.plan(module, recipe), 5),
        seconds(lambda: plan.at(0.731).pruned, 101),
        seconds(lambda: [plan.mask(layer) for layer in names][-1].sum().item(), 5),
    )


def time_first_ranking(name: str, device: str) -> float:
    module = torch.nn.ModuleList(selected_weights(name, device))
    return seconds(lambda: sw.plan(module, sw.Recipe(0.5, allocation="global")))


def core(name: str, device: str) -> None:
    peer_memory, peer = in_new_process(time_torch, name, device)
    memory, *times = in_new_process(time_core, name, device)
    times.insert(0, statistics.median(in_new_process(time_first_ranking, name, device) for _ in range(5)))
    works = {
        "global ranking of 1,001 stops, the first in a new process": 25,
        "the same, repeated": 25,
        "`plan.at(s)`": 1000,
        "all masks at one stop": 60,
    }
    for (work, target), took in zip(works.items(), times, strict=True):
        row(work, f"{took * 1000:.3g} ms, {peer / took:,.0f}×", f"{target:,}×", peer / took >= target, f"{peer:.3g} s")
    row("extra memory", f"{memory:.0f} MB", "under 300 MB", memory < 300, f"{peer_memory:,.0f} MB")


def bare_slider(page: Any, slider: Any) -> str:
    """What the machine can do at best: the same slider, with nothing around it to draw."""
    parts = ".sw-sides, .sw-shape, .sw-tiles, .sw-savings, .sw-code"
    hidden = page.add_style_tag(content=f"{parts} {{ display: none !important }}")
    rate = drag(page, slider, slider).per_second
    hidden.evaluate("style => style.remove()")
    return f"bare slider {rate:.1f}"


def drag_row(work: str, page: Any, handle: Any, track: Any, peer: str = "") -> None:
    drags = [drag(page, handle, track) for _ in range(3)]
    slowest, rate, fastest = sorted(each.per_second for each in drags)
    script = statistics.median(each.script_p95_ms for each in drags)
    text = f"{rate:.1f} frames/s ({slowest:.0f} to {fastest:.0f}), script p95 {script:.1f} ms"
    row(work, text, "55, 8 ms", rate >= 55 and script <= 8, peer)


def browser(lab: Any, name: str, device: str) -> None:
    notebook = lab.notebook()
    page = notebook.page
    notebook.run(f"model = sw.load({name!r}, device={device!r}); sw.summary(model)")
    shown = "layer => !document.querySelector('.sw-outdated') && document.querySelector('.sw-caption')?.textContent"
    began = time.perf_counter()
    notebook.start_cell(f"view = sw.Explorer(model, recipe={RECIPE}); view")
    page.wait_for_function(f"() => ({shown})()?.startsWith('Showing')")
    took = time.perf_counter() - began
    row("loaded weights to first picture", f"{took:.2f} s", "1.5 s", took <= 1.5)

    notebook.run("from ipywidgets.widgets.widget import _remove_buffers; state = _remove_buffers(view.get_state())")
    sent = notebook.value("len(json.dumps(state[0])) + sum(map(len, state[2])) + len(str(view._repr_mimebundle_()))")
    row("data sent to open", f"{sent / 1e6:.2f} MB", "under 3 MB", sent < 3e6)

    choose = f"""async index => {{
        const began = performance.now();
        document.querySelectorAll('.sw-chooser button')[index].click();
        do await new Promise(done => requestAnimationFrame(() => setTimeout(done))); while (!({shown})());
        return performance.now() - began;
    }}"""
    pauses_ms = {"right after opening": 0, "with the background work done": 0, "half a second after the last": 500}
    for when, pause in pauses_ms.items():
        waits = []
        for index in range(1, 9):
            page.wait_for_timeout(pause)
            waits.append(page.evaluate(choose, index))
        text = f"{statistics.median(waits):.0f} ms, slowest of 8 {max(waits):.0f} ms"
        row(f"choosing another layer, {when}", text, "150 ms", max(waits) <= 150)
        notebook.run("view.wait()")

    notebook.keep_busy()
    sparsity, step = (page.get_by_role("slider", name=label, exact=True) for label in ("Sparsity", "Step"))
    peer = bare_slider(page, sparsity)
    for label, handle in {"sparsity": sparsity, "step": step}.items():
        drag_row(f"dragging {label}, kernel busy", page, handle, sparsity, peer)
    if not notebook.interrupt():
        raise RuntimeError("The kernel was not busy throughout.")
    notebook.close()


def narrowed(lab: Any, name: str, device: str) -> None:
    """The structured drag, first with the background work going on, and then with the kernel busy."""
    notebook = lab.notebook()
    page = notebook.page
    notebook.run(f"model = sw.load({name!r}, device={device!r}); text = {str(TEXT)!r}")
    notebook.show("view = sw.Explorer(model, recipe=sw.Recipe(0.3, pattern='structured'), data=text); view")
    page.get_by_role("table", name="Shape").wait_for()
    slider = page.get_by_role("slider", name="Remove", exact=True)
    drag_row("dragging under structured, while its curve fills", page, slider, slider)
    notebook.keep_busy()
    drag_row("dragging under structured, kernel busy", page, slider, slider, bare_slider(page, slider))
    if not notebook.interrupt():
        raise RuntimeError("The kernel was not busy throughout.")
    notebook.close()


def saved_page(lab: Any, name: str, device: str) -> None:
    view = sw.Explorer(sw.load(name, device=device), recipe=sw.Recipe(allocation="global"))
    view.wait()
    took = seconds(lambda: view.save_html(lab.folder / "page.html"))
    size, held = (file := lab.folder / "page.html").stat().st_size, len(SavedPage(file).layers)
    words = f"{size / 1e6:.2f} MB in {took:.1f} s, with {held} of {len(view.plan.ranking.rows)} masks"
    row("the saved page", words, "5 MB", size <= 5e6)
    view.close()
    page = lab.browser.new_page(viewport={"width": 1100, "height": 1100})
    page.goto(file.as_uri())
    slider = page.get_by_role("slider", name="Sparsity", exact=True)
    drag_row("dragging sparsity there", page, slider, slider)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=["core", "browser", "structured", "page"])
    arguments = parser.parse_args()
    print(machine())
    for name in arguments.models:
        heading(name)
        if arguments.only in (None, "core"):
            core(name, arguments.device)
        for part, measure in {"browser": browser, "structured": narrowed, "page": saved_page}.items():
            if arguments.only in (None, part):
                with Lab() as lab:
                    measure(lab, name, arguments.device)
    heading("Bundles")
    for bundle in sorted((files("sparsewidgets.widgets") / "static").iterdir(), key=str):
        size = len(bundle.read_bytes())
        row(bundle.name, f"{size / 1000:.0f} KB", "under 200 KB", size < 200_000)


if __name__ == "__main__":
    main()
