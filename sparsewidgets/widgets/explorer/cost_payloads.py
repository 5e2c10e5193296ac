"""What `Quality` has measured, as the browser takes it. js/explorer/types.ts describes the same shapes."""

import math
import time
from typing import TYPE_CHECKING

import numpy as np

from ... import demo
from ...evaluation.search import Found
from ...pruning.ranking import Ranking
from ...pruning.recipe import Recipe
from ...pruning.remains import Remains
from .payloads import Payload, options, rising_table
from .quality import Curve, Quality

if TYPE_CHECKING:
    import pandas as pd

ENERGY_UNITS = 100_000


def metric(quality: Quality) -> Payload:
    if quality.evaluate is demo.accuracy:
        label, help, note = (
            "Test accuracy",
            "The share of unseen digits that the pruned model gets right.",
            "unseen digits",
        )
    elif quality.evaluate is not None:
        name = getattr(quality.evaluate, "__name__", "").replace("_", " ").strip()
        label = name[0].upper() + name[1:] if name not in ("", "<lambda>", "evaluate") else "Your metric"
        help, note = "What your evaluate function returns for the pruned model.", "from evaluate"
    elif quality.measured:
        label, help = "Output similarity", "How close the outputs stay to the dense model's: 1 is the same."
        note = "on your data"
    else:
        label, note = "Energy kept", "of the selected weights"
        help = "The share of the sum of squared weights that stays: a rough guide. Pass data= to measure the outputs."
    as_percent = quality.evaluate is demo.accuracy or not quality.measured
    return {"label": label, "help": help, "note": note, "percent": as_percent, "measured": quality.measured}


def points(curve: Curve) -> list[list[float | None]]:
    return [[sparsity, _finite(value)] for sparsity, value in sorted(dict(curve.points).items())]


def curve(curve: Curve, table_number: int) -> Payload:
    pins = options(curve.recipe)["pins"]
    return {"table": table_number, "pins": pins, "points": points(curve), "paused": curve.paused}


def kept(curves: list[Curve]) -> list[Payload]:
    return [{"id": each.number, "label": label(each.recipe), "points": points(each)} for each in curves]


def label(recipe: Recipe) -> str:
    parts = [recipe.score + (f" {recipe.seed}" if recipe.seed else ""), recipe.allocation]
    parts += [recipe.pattern] * (recipe.pattern != "unstructured")
    extras = {"pinned": recipe.pins, "included": recipe.include, "excluded": recipe.exclude}
    return ", ".join(parts + [f"{len(names)} {what}" for what, names in extras.items() if names])


def remains(found: list[Remains], table_number: int) -> Payload:
    shares = np.array([layer.energy_lost / (layer.energy or 1) for layer in found])
    total = sum(layer.energy for layer in found) or 1
    return {
        "table": table_number,
        "weights": [layer.energy / total for layer in found],
        "units": ENERGY_UNITS,
        "energyLost": rising_table(np.rint(shares * ENERGY_UNITS).astype(np.int64)),
        "dead": rising_table(np.array([layer.dead_outputs for layer in found])),
    }


def macs(ranking: Ranking, table_number: int) -> Payload:
    return {
        "table": table_number,
        "total": ranking.calibration.macs().total,
        "perWeight": ranking.macs_per_weight().tolist(),
    }


def sensitivity(table: "pd.DataFrame", recipe: Recipe) -> Payload:
    rows = [[name, [_finite(value) for value in row]] for name, row in zip(table.index, table.to_numpy(), strict=True)]
    method = [recipe.score, recipe.pattern, recipe.seed]
    return {"method": method, "measure": table.attrs["measure"], "levels": list(table.columns), "layers": rows}


def found(answer: Found) -> Payload:
    metric = None if answer.metric is None else _finite(answer.metric)
    return {"kind": "find", "sparsity": answer.sparsity, "metric": metric, "bytes": answer.bytes, "at": time.time()}


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
