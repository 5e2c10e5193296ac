"""The Explorer as a PNG, for pages without a kernel.

Every display of the widget waits for this, so it is drawn with Pillow: matplotlib takes most of a second to import.
"""

import functools
import io
import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from ...colours import ACCENT, EMPTY, MUTED, NEGATIVE, PRUNED, TEXT
from ...model.layout import Window
from ...plans.plan import Plan, candidate_of
from ...pruning.layer_view import colour_limit
from ...search.wording import file_size
from ...targets.target import TORCH
from ...tasks.metrics import Measurement
from . import protocol
from .layer_views import FIRST_WINDOW, View, tile_for
from .measuring.quality import Curve, Quality, levels
from .payloads import costs

_CORNER = Window(0, 0, 54, 110)
_MAX_LAYERS = 13
_CURVE_HEIGHT = 130


@functools.cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    matplotlib = find_spec("matplotlib")
    folder = Path(matplotlib.origin or "" if matplotlib else "").parent / "mpl-data/fonts/ttf"
    file = folder / ("DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size) if file.is_file() else ImageFont.load_default(size)


class _Sheet:
    def __init__(self) -> None:
        self.image = Image.new("RGB", (900, 470 + _CURVE_HEIGHT), "white")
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

    def line(self, spots: list[tuple[float, float]], colour: str, *, dots: bool) -> None:
        self._draw.line(spots, colour, 2)
        for x, y in spots if dots else ():
            self._draw.ellipse((x - 3, y - 3, x + 3, y + 3), colour)


def _file_size(plan: Plan, quality: Quality, format: str) -> str:
    candidate = candidate_of(plan, format)
    result = quality.results.result(candidate.record)
    size = result.bytes if result and result.format == format else candidate.target.looked_up_size(plan.cut)
    return file_size(size) if size else "not made yet"


def _what_goes(plan: Plan) -> str:
    if (structure := plan.ranking.structure) is None:
        return "Pruned"
    return f"{structure.unit.title() if structure.multiplications is None else 'Multiplication'}s removed"


def picture(plan: Plan, view: View | None, quality: Quality, format: str) -> bytes:
    """It waits for no measurement, so the curve has the points that are there by now."""
    ranking, sheet = plan.ranking, _Sheet()
    layers = list(zip(ranking.rows, plan.counts / ranking.sizes, strict=True))
    figures = {
        "Removed" if ranking.structure else "Sparsity": f"{plan.sparsity:.1%}",
        "Parameters kept": f"{plan.parameters_kept:,}",
        _what_goes(plan): f"{plan.pruned:,}",
        "File size": _file_size(plan, quality, format),
    }
    if ranking.is_estimate:
        figures = {label: f"≈ {figure}" for label, figure in figures.items()}
    exported = candidate_of(plan, format)
    metric, value = costs.metric(quality), exported.record.metric
    if not metric["measured"]:
        figures["Quality"] = "not measured"
    else:
        state = ", distilled" if plan.recipe.distill else ", repaired" if plan.recipe.repair else ""
        label = metric["label"] + (state if exported.target.runtime == TORCH else f" in {exported.target.label}")
        figures[label] = "not measured yet" if value is None else _metric_text(metric, value)
    if isinstance(value, Measurement):
        error = f"± {_metric_text(metric, value.error, 2)} · " if math.isfinite(value.error) else ""
        sheet.text(16 + 4 * 868 / 5, 99, f"{error}dense: {_metric_text(metric, value.dense)}", size=11)
    sheet.text(16, 22, ranking.model.name, max_letters=90, size=14)
    for place, (label, figure) in enumerate(figures.items()):
        sheet.text(16 + place * 868 / len(figures), 56, label, max_letters=26)
        sheet.text(16 + place * 868 / len(figures), 78, figure, size=18)
    sheet.box(0, 110, 900, 1, PRUNED)
    _curve(sheet, metric, quality.curve(plan), levels(plan)[0])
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


def _metric_text(metric: protocol.Metric, value: float, digits: int = 4) -> str:
    return f"{value:.1%}" if metric["percent"] else f"{value:.{digits}g}"


def _curve(sheet: _Sheet, metric: protocol.Metric, curve: Curve, now: float) -> None:
    left, width, top, height = 130, 740, 490, 80
    sheet.box(0, 472, 900, 1, PRUNED)
    sheet.box(left, top + height + 4, width, 1, PRUNED)
    sheet.box(left + now * width, top - 6, 1, height + 10, MUTED)
    for tick in range(0, 101, 25):
        sheet.text(left + tick * width / 100, top + height + 16, f"{tick}%", anchor="mm")
    finite, repaired = (
        sorted((at, value) for at, value in points.items() if math.isfinite(value))
        for points in (curve.points, curve.repaired_points)
    )
    low, high = (pick((value for _, value in finite + repaired), default=0.0) for pick in (min, max))
    is_log = low >= 1 and high > 100 * low  # as in the browser
    sheet.text(16, top + height / 2 - 7, metric["label"].lower(), max_letters=17)
    sheet.text(16, top + height / 2 + 7, "(log)" if is_log else "" if metric["measured"] else "(not quality)")
    if not finite:
        sheet.text(left + 12, top + height / 2, "Not measured yet. After view.wait(), this picture has the curve.")
        return
    sheet.text(16, top, _metric_text(metric, high, 3))
    sheet.text(16, top + height, _metric_text(metric, low, 3))
    scale = math.log if is_log else float
    span = scale(high) - scale(low) or 1
    spots = [(left + at * width, top + height * (scale(high) - scale(value)) / span) for at, value in finite + repaired]
    sheet.line(spots[: len(finite)], ACCENT, dots=metric["measured"])
    for x, y in spots[len(finite) :]:
        sheet.box(x - 4, y - 4, 9, 9, TEXT)
    if repaired:
        sheet.text(16, top + height + 16, "■ repaired")


def _corner(sheet: _Sheet, view: View, count: int) -> None:
    ranks, values = view.contents(tile_for(FIRST_WINDOW, view.whole))
    assert values is not None
    values, kept = _CORNER.of(values), _CORNER.of(ranks) >= count
    kept &= values != 0
    empty, positive, negative = (np.array(ImageColor.getrgb(colour)) for colour in (EMPTY, ACCENT, NEGATIVE))
    strength = kept * (0.35 + 0.65 * np.fmin(abs(values.astype(float)) / colour_limit(view.histogram), 1))
    pixels = empty + strength[..., None] * (np.where(values[..., None] < 0, negative, positive) - empty)
    cells = Image.fromarray(pixels.astype(np.uint8))
    sheet.image.paste(cells.resize((440, 216), Image.Resampling.NEAREST), (444, 144))
    sheet.text(444, 130, f"{view.layer.name}, first {cells.height} × {cells.width}", max_letters=62)


def _histogram(sheet: _Sheet, view: View, count: int) -> None:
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
