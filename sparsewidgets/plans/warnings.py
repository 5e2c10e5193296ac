"""What a user should know about a plan, in sentences."""

import numpy as np

from ..errors import listed
from ..numerics.arrays import Ints
from ..numerics.precisions import BlockPrecision
from ..pruning.cut import Cut
from ..pruning.patterns import parse_pattern
from ..pruning.ranking import Ranking
from ..pruning.recipe import Recipe
from ..quantisation.rounding import EXPECTED
from ..targets.table import DEFAULT, TARGETS

NEARLY_EMPTY = 0.02  # a layer that keeps less than this share is warned about
_TRIFLE = 0.01
OUTPUTS_LOST = "Whole outputs of the model, such as classes, are zeroed in"


def recipe_warnings(recipe: Recipe) -> list[str]:
    if parse_pattern(recipe.pattern).narrows and recipe.sparsity and not (recipe.repair or recipe.distill):
        return ["Without repair or fine-tuning, a narrowed model is usually poor. Use score='obs', which repairs."]
    if recipe.score == "obs" and recipe.sparsity and not recipe.repair and recipe.pattern != "depth":
        return ["The obs score counts on repair to make up for what it prunes. Use repair=True, or score='wanda'."]
    return []


def rounding_warnings(cut: Cut) -> list[str]:
    """On the layers that keep their precision, if they are more than a trifle."""
    ranking, reasons, precision = cut.ranking, cut.not_rounded, cut.recipe.precision
    sizes = {name: ranking.model.layers[name].size for name, why in reasons.items() if why not in EXPECTED}
    if (share := sum(sizes.values()) / ranking.model.total_parameters) <= _TRIFLE:
        return []
    largest = max(sizes, key=sizes.__getitem__)
    misfits_groups = ranking.pattern.structure in ("width", "structured") and "groups" in reasons[largest]
    way_out = f" Under the pattern {ranking.pattern.structure}:32, they would." if misfits_groups else ""
    return [
        f"{len(sizes):,} of the layers, with {share:.0%} of the parameters, are not rounded to {precision}. "
        f"The largest is {largest!r}: {reasons[largest]}.{way_out}"
    ]


def export_warnings(cut: Cut, *, only_refusal: bool = False) -> list[str]:
    """On the ordinary export, unless the precision shows that another is meant."""
    if cut.rounding and isinstance(cut.rounding.precision, BlockPrecision):
        return []
    if refusal := TARGETS[DEFAULT].why_refused(cut):
        return [refusal]
    return [] if only_refusal else TARGETS[DEFAULT].warnings(cut)


def plan_warnings(ranking: Ranking, counts: Ints, *, nearly_empty: float = NEARLY_EMPTY) -> list[str]:
    kept = ranking.sizes - counts * (ranking.pattern.structure != "depth")  # a block is meant to go whole
    is_low = (kept > 0) & (kept < nearly_empty * ranking.sizes)
    # A classifier's last blocks need next to nothing, which is no mistake where the pass has measured it.
    is_low[ranking.measured_rows] = False
    troubles = {
        "No weight is left in": kept == 0,
        f"Under {nearly_empty:.0%} of the weights are left in": is_low,
        "NaN or infinite weights, which are pruned last, are in": np.array(ranking.nonfinite) > 0,
    }
    found = {text: [ranking.layers[row].name for row in np.flatnonzero(rows)] for text, rows in troubles.items()}
    found[ranking.score.if_missed] = ranking.missed
    sentences = [f"{text} {listed(names, 3)}." for text, names in found.items() if names]
    if outputs := [ranking.layers[row].name for row in ranking.output_rows if counts[row]]:
        sentences.append(f"{OUTPUTS_LOST} {listed(outputs, 3)}. Leave it dense with exclude={outputs!r}.")
    if ranking.left_out.surprising and ranking.left_out.sentence:
        sentences.append(ranking.left_out.sentence)
    return sentences
