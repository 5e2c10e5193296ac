"""What a precision does to sizes, to a layer's values and to exports, as the browser takes it."""

from collections.abc import Hashable, Mapping

import numpy as np
import torch

from ....model.layer import Layer
from ....model.lazy_tensors import without_reading
from ....model.model import Model
from ....model.parts import part_of
from ....narrowing.removal import Removal
from ....plans.plan import Plan, candidate_of
from ....plans.results import levels_at
from ....plans.warnings import rounding_warnings
from ....pruning.ranking import Ranking
from ....quantisation.rounding import Rounding
from ....targets.export_layout import needed_extras
from ....targets.model_card import NO_SPEED_ON_CPU
from ....targets.storage import storage_of
from ....targets.table import TARGETS, file_targets
from ...common.wording import on_screen
from .. import protocol

_ROWS_SAMPLED = 512
_MAX_SAMPLED = 2**21  # weights


def storage(ranking: Ranking, precision: str | None, table_number: int) -> protocol.Storage:
    stored, tensors = storage_of(ranking, precision), ranking.structure.tensors if ranking.structure else []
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
        "before": storage_of(ranking, None).file_bytes(whole)[0],
        "header": stored.file_bytes(whole)[0] - stored.bytes(whole)["dense"],
        "unread": 0 if ranking.structure else _unread_bytes(ranking.model),
        "itemBytes": [stored.item_bytes[tensor.name] for tensor in tensors],
        "isCompactApart": bool((rounding := ranking.rounding(precision)) and rounding.file),
        "coding": {"bits": grid.bits, "groups": [*grid.groups], "isPacked": grid.format is None} if grid else None,
    }


def _unread_bytes(model: Model) -> int:
    needed = needed_extras(model)
    return sum(each.nbytes for name, each in without_reading(model.extras).items() if name not in needed)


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


def targets() -> list[protocol.Target]:
    return [
        {"name": name, "label": each.label, "runtime": each.runtime, "about": each.about}
        for name, each in TARGETS.items()
    ]


def notes(plan: Plan, failures: Mapping[Hashable, str]) -> protocol.Notes:
    """`failures` says, by a model's key, why its file could not be made."""
    cut, rounding = plan.cut, [*map(on_screen, rounding_warnings(plan.cut))]
    refusals = {
        name: target.why_refused(cut) or failures.get(candidate_of(plan, name).key) for name, target in TARGETS.items()
    }
    sizes = {each.name: each.looked_up_size(cut) for each in file_targets() if not refusals[each.name]}
    if cut.rounding and cut.rounding.precision.is_scaled:
        menu = "Runs in" if cut.ranking.structure else "Export"
        others = [f"{each.runtime} does: choose it under {menu}." for each in file_targets() if not refusals[each.name]]
        rounding.append(" ".join([NO_SPEED_ON_CPU, *others[:1]]))
    return {
        "rounding": rounding,
        "export": {
            name: on_screen(refusals[name] or " ".join(each.notes(cut))) or None for name, each in TARGETS.items()
        },
        "refused": [name for name, reason in refusals.items() if reason],
        "levels": [*levels_at(plan.recipe, plan.step)],
        "precision": plan.recipe.precision,
        "bytes": {name: size for name, size in sizes.items() if size},
    }
