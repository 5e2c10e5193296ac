"""Record the manual's pictures from the real widgets: python -m scripts.record FOLDER

The animation shows timings, so record it on an otherwise idle machine.
"""

import argparse
import io
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tests.browser.explorer import named, point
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
    notebook.run("view.wait()")
    recording.click(named(widget, "button", "faster"))
    named(widget, "table", "Shape").wait_for(timeout=600_000)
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
    notebook.frames(30)
    shot(widget).quantize(255).save(IMAGES / f"{name}.png", optimize=True)


def main() -> None:
    stills = {"explorer": GPT2, "scaler-lab": SPIKE}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/examples.md lists")
    parser.add_argument("--only", choices=["animation", *stills], nargs="+")
    arguments = parser.parse_args()
    with Lab() as lab:
        for name in arguments.only or ["animation", *stills]:
            notebook = lab.notebook(width=1200, height=1400)
            if name in stills:
                still(notebook, stills[name], name)
            else:
                for text in TEXTS:
                    shutil.copy(arguments.folder / text, lab.folder)
                animation(notebook)
            notebook.close()


if __name__ == "__main__":
    main()
