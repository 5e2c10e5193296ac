"""Core values as the browser takes them."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....errors import Error
from ....model.layout import Window
from ....numerics.arrays import Ints
from ....plans.defaults import suited_method
from ....plans.warnings import NEARLY_EMPTY
from ....pruning.allocations import ALLOCATIONS
from ....pruning.layer_view import colour_limit
from ....pruning.patterns import EXAMPLES, parse_pattern
from ....pruning.ranking import Ranking, check_needs, ranking_key
from ....pruning.recipe import Recipe, from_fields
from ....pruning.scores import SCORES
from ....pruning.selection import select
from ....pruning.structure import Structure
from ....tasks.task import Task
from .. import protocol
from ..layer_views import MAX_CELLS, View, tile_for


def options(recipe: Recipe) -> protocol.Options:
    return {
        "score": recipe.score,
        "allocation": recipe.allocation,
        "pattern": recipe.pattern,
        "pins": [[name, sparsity] for name, sparsity in recipe.pins.items()],
        "include": list(recipe.include),
        "exclude": list(recipe.exclude),
        "schedule": asdict(recipe.schedule) if recipe.schedule else None,
        "seed": recipe.seed,
        "repair": recipe.repair,
        "distill": recipe.distill,
        "precision": recipe.precision,
    }


def method(recipe: Recipe) -> dict[str, Any]:
    """What the three menus say."""
    return {"score": recipe.score, "allocation": recipe.allocation, "pattern": recipe.pattern}


def recipe_from(options: protocol.Options, sparsity: float) -> Recipe:
    return from_fields({**options, "sparsity": sparsity, "pins": dict(options["pins"])})


def table(ranking: Ranking, recipe: Recipe, number: int, refusals: Mapping[object, str]) -> protocol.Table:
    dense = ranking.selection.skipped | dict.fromkeys(ranking.biases, "a bias, zeroed only with its output channel")
    facts = zip(ranking.layers, ranking.selection.pins, ranking.nonfinite, ranking.zeros, strict=True)
    return {
        "id": number,
        "isEstimate": ranking.is_estimate,
        "options": options(recipe),
        "choices": _choices(ranking, recipe, refusals),
        "missed": {"what": ranking.score.if_missed, "layers": ranking.missed},
        "nearlyEmpty": NEARLY_EMPTY,
        "leftOut": None if ranking.structure else ranking.left_out.sentence,
        "outputRows": ranking.output_rows,
        "layers": [
            {"name": layer.name, "size": layer.size, "pin": pin, "nonfinite": nonfinite, "zeros": zeros}
            for layer, pin, nonfinite, zeros in facts
        ],
        "dense": [
            {"name": name, "size": ranking.model.layers[name].size, "reason": reason} for name, reason in dense.items()
        ],
        "structure": _structure(ranking.structure) if ranking.structure else None,
        "counts": rising_table(ranking.table),
    }


def _structure(structure: Structure) -> protocol.Structure:
    return {
        "unit": structure.unit if structure.multiplications is None else "multiplication",
        "units": [group.unit for group in structure.groups],
        "unitCounts": [group.units for group in structure.groups],
        "multiplications": structure.multiplications,
        "headsPerUnit": [group.heads_per_unit for group in structure.groups],
        "headOrders": [
            group.layout.heads[order.removed(order.layer.size)].ravel().tolist() if group.layout else []
            for group, order in zip(structure.groups, structure.orders, strict=True)
        ],
        "unitSizes": [order.unit_size for order in structure.orders],
        "members": [[layer.name for layer in order.coupled] for order in structure.orders],
        "blocks": [group.block or None for group in structure.groups],
        "tensors": [
            {
                "size": each.size,
                "isParameter": each.is_parameter,
                "sides": each.sides,
                "columns": each.columns,
                "columnSides": each.column_sides,
            }
            for each in structure.tensors
        ],
    }


def rising_table(table: Ints) -> bytes:
    """Each row rises in small steps. Split into byte planes, those steps compress to a fraction."""
    steps = np.diff(table, prepend=0).astype("<u4")
    return zlib.compress(steps.view(np.uint8).reshape(-1, 4).T.tobytes(), 1)


def suited(task: Task) -> dict[str, dict[str, str]]:
    """By the first part of a pattern's name. Any other pattern goes as "unstructured"."""
    families = "unstructured", "per-output", "width", "heads", "structured", "depth"
    return {pattern: suited_method(task, pattern) for pattern in families}


def _choices(ranking: Ranking, recipe: Recipe, refusals: Mapping[object, str]) -> dict[str, list[protocol.Choice]]:
    """Each menu's entries, with the reason why one cannot go with the rest of the recipe."""
    calibration = ranking.calibration
    unpruned = replace(recipe, sparsity=0, pins=dict.fromkeys(recipe.pins, 0), repair=False, distill=0)

    def check_pattern(pattern: str) -> None:
        # As in the browser, a score or an allocation that nobody chose follows the pattern.
        before, after = (suited_method(calibration.task, each) for each in (recipe.pattern, pattern))
        following: dict[str, Any] = {name: after[name] for name in after if getattr(recipe, name) == before[name]}
        changed, shape = replace(unpruned, pattern=pattern, **following), parse_pattern(pattern)
        check_needs(calibration, changed)
        if not shape.structure and (recipe.pins or all(map(shape.unfit, ranking.layers))):
            select(ranking.model, changed)
        # Coupled groups take a pass to find, so what stands against them is only known once they were tried.
        if shape.structure and (reason := refusals.get(ranking_key(changed))):
            raise Error(reason)

    def refusal(option: str, value: str) -> str | None:
        try:
            if option == "pattern":
                check_pattern(value)
            else:
                check_needs(calibration, Recipe(0, **{**method(recipe), option: value}))
        except Error as error:
            return str(error)
        return None

    menus: dict[str, Iterable[str]] = {
        "score": SCORES,
        "allocation": ALLOCATIONS,
        "pattern": dict.fromkeys([*EXAMPLES, recipe.pattern]),
    }
    return {
        option: [{"value": value, "refusal": refusal(option, value)} for value in menus[option]] for option in menus
    }


def layer(view: View, counts: Ints, table_number: int, view_number: int) -> protocol.Layer:
    layout, histogram = view.layer.layout, view.histogram
    return {
        "id": view_number,
        "table": table_number,
        "name": view.layer.name,
        "shape": list(layout.shape),
        "transposed": layout.transposed,
        "stacked": layout.stacked,
        "zerosBelow": view.zeros_below,
        "outputs": layout.outputs,
        "inputs": layout.inputs,
        "kernel": layout.kernel,
        "colourLimit": colour_limit(histogram),
        "edges": histogram.edges.tolist(),
        "bins": histogram.counts.tolist(),
        "tails": list(histogram.tails),
        "prunedPerBin": _binary(view.pruned_per_bin(counts), "<u4"),
        "cuts": _binary(view.cuts(counts), "<f4"),
    }


def exact(recipe: Recipe, counts: Ints, table_number: int, view: View | None, row: int | None) -> protocol.Exact:
    """The counts at targets that lie between stops."""
    cut = None if view is None or row is None else protocol.Cut(row=row, value=_binary(view.cuts(counts[[row]]), "<f4"))
    pins = options(recipe)["pins"]
    return {"table": table_number, "sparsity": recipe.sparsity, "pins": pins, "counts": counts.tolist(), "cut": cut}


def tile(view: View, visible: Window, view_number: int, cells: tuple[int, int] = MAX_CELLS) -> protocol.Tile:
    asked = tile_for(visible, view.whole, cells)
    (ranks, values), window = view.contents(asked), asked.window
    return {
        "top": window.top,
        "left": window.left,
        "rows": window.rows,
        "columns": window.columns,
        "layer": view_number,
        "cellRows": asked.cell_rows,
        "cellColumns": asked.cell_columns,
        "ranks": _binary(ranks, "<u4"),
        "values": None if values is None else _binary(values, "<f4"),
    }


def _binary(values: NDArray[Any], dtype: str) -> bytes:
    with np.errstate(over="ignore"):
        return values.astype(dtype).tobytes()
