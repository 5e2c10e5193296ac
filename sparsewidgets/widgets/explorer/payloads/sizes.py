"""What a precision does to sizes, to a layer's values and to exports, as the browser takes it."""

import numpy as np
import torch

from ....model.layer import Layer
from ....model.parts import part_of
from ....narrowing.removal import Removal
from ....plans import runtimes
from ....plans.plan import Plan
from ....plans.warnings import rounding_warnings
from ....pruning.ranking import Ranking
from ....quantisation.rounding import Rounding
from ....search.results import FORMATS
from ....targets.model_card import NO_SPEED_ON_CPU
from ...common.wording import on_screen
from .. import protocol

_ROWS_SAMPLED = 512
_MAX_SAMPLED = 2**21  # weights


def storage(ranking: Ranking, precision: str | None, table_number: int) -> protocol.Storage:
    stored, tensors = ranking.storage(precision), ranking.structure.tensors if ranking.structure else []
    grid, whole = stored.precision, 0 * ranking.sizes
    return {
        "table": table_number,
        "precision": precision,
        "formats": [
            {
                "name": name,
                "rest": each.rest,
                "whole": each.whole.tolist(),
                "least": each.least.tolist(),
                "fixed": each.fixed.tolist(),
                "perKept": each.per_kept.tolist(),
                "coded": [index for index, tensor in enumerate(tensors) if tensor.name in each.coded],
            }
            for name, each in stored.formats.items()
        ],
        "before": ranking.storage(None).file_bytes(whole)[0],
        "header": stored.file_bytes(whole)[0] - stored.bytes(whole)["dense"],
        "itemBytes": [stored.item_bytes[tensor.name] for tensor in tensors],
        "coding": {"bits": grid.bits, "groups": [*grid.groups], "isPacked": grid.format is None} if grid else None,
    }


def grid(layer: Layer, rounding: Rounding, view_number: int) -> protocol.Grid:
    """Each output or group has a scale of its own, so the levels are those under the median scale."""
    precision, (grids, reasons), levels = rounding.precision, rounding.grids(Removal({})), list[float]()
    if (own := grids.get(layer.name)) is None:
        sentence = f"not rounded: {reasons.get(layer.name, 'it is not among the selected layers')}"
    elif not precision.is_scaled and precision.format:
        sentence = f"steps of at most {torch.finfo(precision.format.dtype).eps:.2%} of a weight, too fine to draw"
    else:
        outputs = layer.layout.outputs
        sample = part_of(layer, np.arange(0, outputs, max(1, outputs // _ROWS_SAMPLED, layer.size // _MAX_SAMPLED)))
        rows = np.nan_to_num(sample.read().cpu().double().numpy(), posinf=0, neginf=0)
        scale = np.median(abs(rows).reshape(-1, own.group).max(1)) / precision.reach
        codes = precision.decode(torch.arange(2**precision.bits, dtype=torch.uint8, device="cpu")).double()
        levels = (codes[codes.isfinite()].unique() * scale).tolist()
        sharing = f"group of {own.group}" if precision.groups else "output"
        sentence = f"{len(levels)} levels, drawn for a typical {sharing}"
    return {"layer": view_number, "precision": precision.name, "levels": levels, "sentence": sentence}


def notes(plan: Plan) -> protocol.Notes:
    ranking, precision = plan.ranking, plan.recipe.precision
    refusals = {format: runtimes.why_cannot_save(plan, format) for format in FORMATS}
    narrowed = ranking.structure.why_not_from_pretrained(plan.counts) if ranking.structure else None
    cautions = {
        "safetensors": " ".join(filter(None, [narrowed, runtimes.why_compact_only(plan)])),
        "compact": "Only sw.load reads a compact file.",
        "onnx": "ONNX Runtime runs this file, and its quality and speed are measured there.",
    }
    rounding, speed = ranking.rounding(precision), []
    if rounding and rounding.precision.is_scaled:
        speed = [NO_SPEED_ON_CPU + " ONNX Runtime does: choose ONNX under Export." * (not refusals["onnx"])]
    return {
        "rounding": [*map(on_screen, rounding_warnings(ranking, plan.not_rounded, precision)), *speed],
        "export": {format: on_screen(refusals[format] or cautions[format]) or None for format in FORMATS},
        "refused": [format for format in FORMATS if refusals[format]],
    }
