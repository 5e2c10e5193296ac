"""Record the manual's pictures from the real widgets: python -m scripts.record FOLDER

The animation shows timings, so record it on an otherwise idle machine.
"""

import argparse
import io
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from tests.browser.explorer import SLOW, figure, named, point
from tests.browser.lab import Lab

IMAGES = Path(__file__).parent.parent / "docs/images"
TEXTS = ("sst2-calibration.tsv", "sst2-test.tsv")
NARROWING = f"""
examples = sw.Examples({TEXTS[0]!r}, test={TEXTS[1]!r})
view = sw.Explorer("distilbert/distilbert-base-uncased-finetuned-sst-2-english", data=examples)
view
"""
GPT2 = """
recipe = sw.Recipe(0.6, allocation="global", schedule=sw.Schedule("cubic", 1000, 7000))
view = sw.Explorer("openai-community/gpt2", recipe=recipe)
view
"""
SPIKE = """
view = sw.ScalerLab("spike", compare=["deepspeed"])
view.step = 40
view
"""
INSPECTOR = """
view = sw.Inspector("distilbert/distilgpt2", data=torch.arange(20)[None])
view.layer = "transformer.h.1.mlp.c_proj.weight"
view
"""
LAYERS = """
view = sw.ScalerLab(sw.headroom("distilbert/distilgpt2", "wikitext2-test.txt", scale=2**16))
view
"""
TRAINING = """
view = sw.TrainingLab()
view.start("dense", "one-shot", "gradual", "static", "set", "rigl")
view
"""
RUNS = """
images, digits = sw.demo.data()
for name, sparsity in {"dense": 0, "pruned": 0.95}.items():
    model = sw.demo.model(trained=False)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    pruner = sw.Pruner(model, sw.Recipe(sparsity, schedule=sw.Schedule("cubic", 100, 400)), optimizer)
    with sw.RunWriter("runs", name) as run:
        for step, rows in enumerate(torch.randint(len(digits), (600, 64))):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(images[rows]), digits[rows])).backward()
            optimizer.step()
            run.add_scalar("train/loss", loss.item(), step)
            run.add_scalar("train/grad_norm", model.fc1.weight.grad.norm().item(), step)
            run.add_scalar("sparsity", pruner.step().sparsity, step)
            if step % 10 == 0:
                run.add_scalar("test/accuracy", sw.demo.accuracy(model), step)
                run.add_histogram("weights/fc1.weight", model.fc1.weight, step)
view = sw.RunViewer("runs", smoothing=0.6)
view
"""
STILLS = {
    "explorer": GPT2,
    "scaler-lab": SPIKE,
    "scaler-lab-layers": LAYERS,
    "inspector": INSPECTOR,
    "training-lab": TRAINING,
    "run-viewer": RUNS,
}
POINTER = [(0, 0), (0, 19), (5, 15), (8, 22), (11, 21), (8, 14), (14, 14)]


def shot(widget: Any) -> Image.Image:
    return Image.open(io.BytesIO(widget.screenshot())).convert("RGB")


class Recording:
    """Screenshots of a widget, each with the pointer drawn in, since a headless browser shows none."""

    def __init__(self, notebook: Any, widget: Any) -> None:
        self.notebook, self.widget, self.mouse = notebook, widget, notebook.page.mouse
        self.frames: list[Image.Image] = []
        self.milliseconds: list[int] = []
        self.place = (0.0, 0.0)

    def move(self, x: float, y: float) -> None:
        self.place = x, y
        self.mouse.move(x, y)

    def hold(self, milliseconds: int) -> None:
        self.notebook.frames(5)
        frame, box = shot(self.widget), self.widget.bounding_box()
        x, y = self.place[0] - box["x"], self.place[1] - box["y"]
        ImageDraw.Draw(frame).polygon([(x + right, y + down) for right, down in POINTER], "black", "white")
        self.frames.append(frame)
        self.milliseconds.append(milliseconds)

    def drag(self, slider: Any, shares: list[float]) -> None:
        self.move(*point(slider, shares[0]))
        self.mouse.down()
        for share in shares:
            self.move(*point(slider, share))
            self.hold(110)
        self.mouse.up()

    def click(self, control: Any) -> None:
        self.move(*point(control))
        self.hold(700)
        self.mouse.click(*self.place)

    def save(self, path: Path) -> None:
        width, height = np.max([frame.size for frame in self.frames], 0).tolist()
        reel = Image.new("RGB", (width, height * len(self.frames)), "white")
        for number, frame in enumerate(self.frames):
            reel.paste(frame, (0, number * height))
        reel = reel.quantize(255, dither=Image.Dither.NONE)  # one palette for all frames
        first, *rest = (reel.crop((0, top, width, top + height)) for top in range(0, reel.height, height))
        first.save(path, save_all=True, append_images=rest, duration=self.milliseconds, loop=0)


def animation(notebook: Any) -> None:
    """Faster, a drag, and Outputs. The waits for ranking and measuring are left out."""
    widget = notebook.show(NARROWING)
    recording = Recording(notebook, widget)
    expect(figure(widget, "Accuracy")).to_have_text(re.compile(r"\d%"), timeout=SLOW)
    recording.click(named(widget, "button", "faster"))
    named(widget, "table", "Shape").wait_for(timeout=SLOW)
    notebook.run("view.wait()")
    slider = named(widget, "slider", "Remove")
    recording.move(*point(slider))
    recording.hold(1800)
    recording.drag(slider, [*np.linspace(0.5, 0.1, 6), *np.linspace(0.15, 0.95, 14), 0.9, 0.85, 0.8])
    notebook.wait_until("abs(view.sparsity - 0.8) < 0.02")
    notebook.run("view.sparsity = 0.8; view.wait()")
    recording.hold(4500)
    recording.click(named(widget, "tab", "Outputs"))
    notebook.wait_until("view._tab == 'outputs'")
    notebook.run("view.wait()")
    recording.hold(3500)
    recording.save(IMAGES / "explorer.gif")


def still(notebook: Any, code: str, name: str) -> None:
    widget = notebook.show(code)
    notebook.run("view.wait()")
    if name == "training-lab":  # RigL has stopped rewiring by the end
        (history := named(widget, "slider", "History")).fill("300")
        history.blur()
        notebook.run("view.wait()")
    notebook.frames(30)
    shot(widget).quantize(255).save(IMAGES / f"{name}.png", optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/README.md lists")
    parser.add_argument("--only", choices=["animation", *STILLS], nargs="+")
    arguments = parser.parse_args()
    with Lab() as lab:
        for text in [*TEXTS, "wikitext2-test.txt"]:
            shutil.copy(arguments.folder / text, lab.folder)
        for name in arguments.only or ["animation", *STILLS]:
            notebook = lab.notebook(width=1200, height=1400)
            if name in STILLS:
                still(notebook, STILLS[name], name)
            else:
                animation(notebook)
            notebook.close()


if __name__ == "__main__":
    main()
