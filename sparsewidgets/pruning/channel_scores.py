"""One score for each head or channel of a group, from the recipe's score for single weights."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from ..analysis.calibration import Calibration
from ..narrowing.groups import Group, Member
from ..numerics import arrays
from ..numerics.arrays import Floats
from ..recovery.one_pass import OnePass
from .recipe import Recipe
from .scores import SCORES


def one_pass(calibration: Calibration, groups: Sequence[Group]) -> OnePass:
    """Every recipe shares it, whichever of these groups it selects."""
    examples = calibration.task.examples
    found = calibration.once("one pass", lambda: OnePass(calibration.model, examples.kind if examples else None))
    if missing := found.missing(groups):
        calibration.once(("one pass", missing), partial(calibration.with_more_data, partial(found.add, missing)))
    return found


def channel_scores(
    calibration: Calibration, recipe: Recipe, groups: Sequence[Group], passed: OnePass | None, unit_costs: Floats
) -> tuple[list[Floats], list[str]]:
    """The scores by group, and the names of the groups that the data did not reach, where magnitude stands in."""
    if passed:
        scores = [
            np.sqrt(passed.costs[each] / cost) if each in passed.costs else _pooled(calibration, "magnitude", 0, each)
            for each, cost in zip(groups, unit_costs, strict=True)
        ]
        return scores, [group.lead.name for group in groups if group not in passed.costs]
    measure = SCORES[recipe.score].measure
    reached = measure(calibration) if measure else calibration.model.layers
    missed = [group.lead.name for group in groups if not any(member.name in reached for member in group.readers)]
    return [_pooled(calibration, recipe.score, recipe.seed, group) for group in groups], missed


def _pooled(calibration: Calibration, score: str, seed: int, group: Group) -> Floats:
    """The root mean square of the scores of a channel's weights. Under Wanda only those that read it say anything."""
    layers = calibration.model.layers
    matrices = [each for each in group.members if each.name in layers and len(layers[each.name].shape) > 1]

    def mean_square(member: Member) -> tuple[Floats, int]:
        (scores,) = SCORES[score].of([layers[member.name]], calibration, seed)
        values = arrays.as_tensor(scores.keys()).view(scores.dtype).view(scores.layer.shape)
        others = [axis for axis in range(values.ndim) if axis != member.axis]
        norms = torch.linalg.vector_norm(values.float(), dim=others).double().cpu().numpy()
        return np.square(norms)[member.places].sum(1), member.places.shape[1] * values.numel() // len(norms)

    members = group.readers if score == "wanda" else matrices
    # A layer that only training runs has no such score, and its magnitudes are on another scale.
    reached = measure(calibration) if (measure := SCORES[score].measure) else layers
    members = [each for each in members if each.name in reached] or members
    sums, counts = zip(*map(mean_square, members), strict=True)
    pooled: Floats = np.sqrt(np.sum(sums, 0) / sum(counts))
    return pooled
