"""What `Quality` has measured, as the browser takes it."""

from typing import TYPE_CHECKING

import numpy as np

from ....plans.plan import Plan
from ....plans.results import Record, layer_choices
from ....pruning.patterns import parse_pattern
from ....pruning.ranking import Ranking
from ....pruning.recipe import Recipe
from ....pruning.remains import Remains
from ....search.find_sparsity import Found
from ....targets.target import TORCH
from ....tasks.metrics import DEMO_ACCURACY, SIMILARITY
from ...common.messages import finite
from ...common.wording import on_screen
from .. import protocol
from ..measuring.distilled import DistilledModels
from ..measuring.quality import Curve, Quality, is_narrowed, levels
from ..measuring.timing import timing
from .tables import options, rising_table

if TYPE_CHECKING:
    import pandas as pd

ENERGY_UNITS = 100_000
_ENERGY = protocol.Metric(
    label="Energy kept",
    help="The share of the sum of squared weights that stays: that is not quality, and a broken model can keep most.",
    note="of the selected weights",
    percent=True,
    measured=False,
    higherIsBetter=True,
)


# The words under the figure.
_NOTES = {DEMO_ACCURACY: "unseen digits", SIMILARITY: "on your data"}


def metric(quality: Quality) -> protocol.Metric:
    measured = quality.calibration.task.metric
    if measured is None or not quality.measured:
        return _ENERGY
    examples = quality.calibration.task.examples
    if examples and quality.evaluate is None:
        note = f"on {len(examples.held_out_examples):,} held-out examples"
    else:
        note = _NOTES.get(measured, "from evaluate")
    help = measured.about or "What your evaluate function returns for the pruned model."
    return {
        "label": measured.name,
        "help": help,
        "note": note,
        "percent": measured.is_share,
        "measured": True,
        "higherIsBetter": measured.higher_is_better,
    }


def points(curve: Curve) -> protocol.Points:
    return [[sparsity, finite(value)] for sparsity, value in sorted(curve.points.items())]


def curve(quality: Quality, curve: Curve, table_number: int) -> protocol.Curve:
    results, recipe, drawn = curve.results, curve.recipe, curve.drawn
    dense = results.dense_on_examples
    if dense is None and (recipe.precision or is_narrowed(recipe)) and (result := results.dense):
        dense = result.metric
    own = results.places(recipe).items()
    timings = {place.levels: results.timing(record) for place, record in own if place.runtime == TORCH}
    return {
        "table": table_number,
        "pins": options(recipe)["pins"],
        "precision": recipe.precision,
        "repair": drawn.repair,
        "results": [
            {
                "levels": [*place.levels],
                "repair": place.repair,
                "distill": place.distill,
                "runtime": place.runtime,
                "precision": each.precision,
                "id": record.number,
            }
            for each in ([recipe] if recipe.precision == drawn.precision else [recipe, drawn])
            for place, record in results.places(each).items()
        ],
        "points": points(curve),
        "dense": None if dense is None else finite(dense),
        "repairs": [_repaired(at, *each) for at, each in curve.measured(repair=True).items()],
        "distilled": [
            {"sparsity": place.levels[0], "steps": place.distill, "repair": place.repair, "value": finite(value)}
            for place, value in curve.distilled_points.items()
        ],
        "speeds": [{"levels": [*at], "timing": timing(each)} for at, each in timings.items() if each],
        "denseSpeeds": {runtime: timing(each) for runtime, each in quality.dense_timings.items()},
        "paused": curve.paused,
    }


def _repaired(at: tuple[float, ...], value: float, record: Record) -> protocol.Repaired:
    return {
        "levels": [*at],
        "value": finite(value),
        "layers": {name: (finite(before), finite(after), why) for name, (before, after, why) in record.repairs.items()},
        "warnings": record.repair_warnings,
    }


def reached(plan: Plan) -> protocol.Reached:
    recipe = plan.recipe
    return {"options": options(recipe), "levels": [*levels(plan)], "sparsity": recipe.sparsity, "step": plan.step}


def estimate(distilled: DistilledModels) -> protocol.Estimate | None:
    if (known := distilled.estimate) is None:
        return None
    plan, cost = known
    if isinstance(cost, str):
        return {"model": reached(plan), "cost": None, "refusal": on_screen(cost)}
    figures = protocol.Cost(
        bytes=cost.bytes,
        secondsPerStep=cost.seconds_per_step,
        secondsToPrepare=cost.seconds_to_prepare,
        examples=cost.examples,
    )
    return {"model": reached(plan), "cost": figures, "refusal": None}


def kept(curves: list[Curve]) -> list[protocol.KeptCurve]:
    """Those whose short labels would read alike are spelt out."""
    short = [label(each.drawn) for each in curves]
    return [
        {
            "id": each.number,
            "label": name if short.count(name) == 1 else _full_label(each.drawn, [other.drawn for other in curves]),
            "colour": each.colour,
            "points": points(each),
        }
        for each, name in zip(curves, short, strict=True)
    ]


def label(recipe: Recipe) -> str:
    parts = [recipe.score + (f" {recipe.seed}" if recipe.seed else ""), recipe.allocation]
    parts += [] if recipe.pattern == "unstructured" else [recipe.pattern]
    parts += [recipe.precision] if recipe.precision else []
    parts += ["unrepaired"] if parse_pattern(recipe.pattern).narrows and not recipe.repair else []
    return ", ".join(parts + layer_choices(recipe))


def _full_label(recipe: Recipe, recipes: list[Recipe]) -> str:
    """With the layers that set it apart from those of the same short label."""
    alike = [_layer_choices(other) for other in recipes if label(other) == label(recipe)]
    own = _layer_choices(recipe)
    apart = [choice for choice in own if not all(choice in other for other in alike)]
    return f"{label(recipe)} ({', '.join(apart or own)})"


def _layer_choices(recipe: Recipe) -> list[str]:
    pins = [f"{name} at {100 * sparsity:g}%" for name, sparsity in recipe.pins.items()]
    return [*pins, *(f"with {name}" for name in recipe.include), *(f"without {name}" for name in recipe.exclude)]


def remains(found: list[Remains], table_number: int) -> protocol.Remains:
    shares = np.array([layer.energy_lost / (layer.energy or 1) for layer in found])
    total = sum(layer.energy for layer in found) or 1
    return {
        "table": table_number,
        "weights": [layer.energy / total for layer in found],
        "units": ENERGY_UNITS,
        "energyLost": rising_table(np.rint(shares * ENERGY_UNITS).astype(np.int64)),
        "dead": rising_table(np.array([layer.dead_outputs for layer in found])),
    }


def macs(ranking: Ranking, table_number: int) -> protocol.Macs:
    return {
        "table": table_number,
        "total": ranking.calibration.macs().total,
        "perWeight": ranking.macs_per_weight().tolist(),
        "perTensor": ranking.structure.macs if ranking.structure else [],
    }


def sensitivity(table: "pd.DataFrame", recipe: Recipe) -> protocol.Sensitivity:
    rows = [(name, [finite(value) for value in row]) for name, row in zip(table.index, table.to_numpy(), strict=True)]
    method = (recipe.score, recipe.pattern, recipe.seed)
    return {
        "method": method,
        "measure": table.attrs["measure"],
        "levels": [float(level) for level in table.columns],
        "layers": rows,
    }


def found(answer: Found, format: str) -> protocol.Found:
    metric = None if answer.metric is None else finite(answer.metric)
    return {"sparsity": answer.sparsity, "metric": metric, "bytes": answer.bytes, "format": format}
