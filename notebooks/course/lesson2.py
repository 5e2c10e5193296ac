"""Checks for "Magnitude pruning"."""

import torch

import sparsewidgets as sw

from .checking import Hint, call, compare, number
from .shared import demo_plan, mask_like


def exercise_1(magnitude_mask):
    """Sort the flattened magnitudes, and mark the first round(sparsity * n) as False."""
    weights = torch.tensor([[0.9, -0.1, 0.3, -0.7, 0.15], [0.5, -0.4, 0.8, 0.6, -1.0]])
    for sparsity in (0.3, 0.68, 0.0, 1.0):
        mask = mask_like(call(magnitude_mask, weights.clone(), sparsity), weights)
        right = sw.plan({"weight": weights}, sw.Recipe(0)).at(sparsity).mask("weight")
        mistakes = {
            "Your mask is the wrong way round: True means kept.": ~right,
            "You pruned the most negative weights. Rank by magnitude.": weights > -0.3,
        }
        if sparsity == 0:  # the other answers were right, so the rule is, and only its edge is not
            mistakes = {"At sparsity 0 nothing is pruned, so there is no threshold. Handle that case apart.": ~right}
        lost, wanted = int((~mask).sum()), round(sparsity * 10)
        count = f"At sparsity {sparsity}, 10 weights should lose round({sparsity} * 10) = {wanted}, and lost {lost}."
        compare(mask, right, mistakes, count if lost != wanted else "The count is right. Rank all magnitudes together.")


def exercise_2(answer):
    """Start from all parameters, and take away the weights that are pruned."""
    plan = sw.plan(sw.demo.model(trained=False), sw.Recipe(0.75))
    mistakes = {
        "That many are pruned. How many are left?": plan.pruned,
        "That many weights are left. The biases are parameters too.": plan.total - plan.pruned,
        "The biases are not pruned: take 75% of the weights only.": 38_282 // 4,
        "The biases are not pruned, and a count is a whole number.": 38_282 / 4,
    }
    compare(number(answer), plan.parameters_kept, mistakes, "75% of the weights go, and every bias stays.")


def exercise_3(recipe):
    """Try each allocation in the Explorer."""
    plan = demo_plan(recipe)
    if round(plan.sparsity, 3) < 0.75:
        raise Hint(f"That prunes {plan.sparsity:.1%} of the weights. Go to 75%.")
    if (accuracy := plan.measure(sw.demo.accuracy)) <= 0.9:
        raise Hint(f"The accuracy is {accuracy:.1%}. Stay near 75%, with an allocation that spares the small layers.")
