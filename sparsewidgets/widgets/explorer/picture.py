"""The Explorer as a PNG, for pages without a kernel.

Every display of the widget waits for this, so it is drawn with Pillow: matplotlib takes most of a second to import.
"""

import functools
import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from ...colours import ACCENT, EMPTY, MUTED, NEGATIVE, PRUNED, TEXT
from ...pruning.layer_view import LayerView, Window
from ...pruning.plan import Plan

_CORNER = Window(0, 0, 54, 110)
_MAX_LAYERS = 13


@functools.cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    matplotlib = find_spec("matplotlib")
    folder = Path(matplotlib.origin or "" if matplotlib else "").parent / "mpl-data/fonts/ttf"
    file = folder / ("DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size) if file.is_file() else ImageFont.load_default(size)


class _Sheet:
    def __init__(self) -> None:
        self.image = Image.new("RGB", (900, 470), "white")
        self._draw = ImageDraw.Draw(self.image)

    def text(
        self, x: float, y: float, text: str, *, max_letters: int = 120, size: int = 12, anchor: str = "lm"
    ) -> None:
        text = " ".join(text.split())
        shown = text if len(text) <= max_letters else "…" + text[1 - max_letters :]
        self._draw.text((x, y), shown, TEXT if size > 12 else MUTED, _font(size, size > 12), anchor)

    def box(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        if width >= 1 and height >= 1:
            self._draw.rectangle((x, y, x + width - 1, y + height - 1), colour)


def picture(plan: Plan, view: LayerView | None) -> bytes:
    ranking, sheet = plan.ranking, _Sheet()
    layers = list(zip(ranking.rows, plan.counts / ranking.sizes, strict=True))
    figures = {
        "Sparsity": f"{plan.sparsity:.1%}",
        "Parameters kept": f"{plan.parameters_kept:,}",
        "Pruned": f"{plan.pruned:,}",
        "Smallest storage": f"{min(plan.bytes.values()) / 1e6:,.3f} MB",
    }
    sheet.text(16, 22, ranking.model.name, max_letters=90, size=14)
    for place, (label, figure) in enumerate(figures.items()):
        sheet.text(16 + place * 868 / len(figures), 56, label)
        sheet.text(16 + place * 868 / len(figures), 80, figure, size=20)
    sheet.box(0, 106, 900, 1, PRUNED)
    for place, (name, sparsity) in enumerate(layers[:_MAX_LAYERS]):
        y = 130 + place * 24
        sheet.text(16, y, name, max_letters=30)
        sheet.box(250, y - 5, 110, 10, PRUNED)
        sheet.box(250, y - 5, 110 * (1 - sparsity), 10, ACCENT)
        sheet.text(420, y, f"{sparsity:.1%}", anchor="rm")
    if len(layers) > _MAX_LAYERS:
        sheet.text(16, 130 + _MAX_LAYERS * 24, f"and {len(layers) - _MAX_LAYERS:,} more layers")
    if view is not None:
        count = int(plan.counts[ranking.rows[view.layer.name]])
        _corner(sheet, view, count)
        _histogram(sheet, view, count)
    buffer = io.BytesIO()
    sheet.image.save(buffer, "png")
    return buffer.getvalue()


def _corner(sheet: _Sheet, view: LayerView, count: int) -> None:
    values, kept = _CORNER.of(view.values), _CORNER.of(view.ranks) >= count
    kept &= values != 0
    empty, positive, negative = (np.array(ImageColor.getrgb(colour)) for colour in (EMPTY, ACCENT, NEGATIVE))
    strength = kept * (0.35 + 0.65 * np.fmin(abs(values.astype(float)) / view.colour_limit(), 1))
    pixels = empty + strength[..., None] * (np.where(values[..., None] < 0, negative, positive) - empty)
    cells = Image.fromarray(pixels.astype(np.uint8))
    sheet.image.paste(cells.resize((440, 216), Image.Resampling.NEAREST), (444, 144))
    sheet.text(444, 130, f"{view.layer.name}, first {cells.height} × {cells.width}", max_letters=62)


def _histogram(sheet: _Sheet, view: LayerView, count: int) -> None:
    bulk = view.histogram.bulk
    counts, pruned = view.histogram.counts[bulk], view.pruned_per_bin(np.array([count]))[0, bulk]
    edges = view.histogram.edges[bulk.start : bulk.stop + 1]
    width, scale = 440 // len(counts), 70 / max(1, counts.max())
    for place, (total, grey) in enumerate(zip(np.ceil(counts * scale), np.ceil(pruned * scale), strict=True)):
        x = 444 + place * 440 // len(counts)
        sheet.box(x, 442 - total, width - 1, total, NEGATIVE if edges[place] + edges[place + 1] < 0 else ACCENT)
        sheet.box(x, 442 - grey, width - 1, grey, PRUNED)
    sheet.text(444, 454, f"{edges[0]:.3g}")
    sheet.text(884, 454, f"{edges[-1]:.3g}", anchor="rm")
