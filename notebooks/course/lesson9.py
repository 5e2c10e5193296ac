"""Checks for "Repair, as least squares"."""

import torch

import sparsewidgets as sw

from .checking import Hint, call, compare, instance, number
from .shared import demo_plan


def exercise_1(answer):
    """Put -x1 / 4 in the place of x2, and collect the terms."""
    mistakes = {
        "That is the weight as it was. It can take over the work of the pruned one.": 3,
        "That would fit if the two inputs were equal.": 5,
        "Mind the sign: x2 falls when x1 rises.": 3.5,
        "That is the change. Add it to the old weight.": -0.5,
        "x2 is the smaller input. Divide by 4, and do not multiply.": -5,
    }
    compare(number(answer), 2.5, mistakes, "Write 3 x1 + 2 (-x1 / 4) as one number times x1.")


def exercise_2(corrected_bias):
    """Work out what the pruned weights added to each output, on average."""
    generator = torch.Generator().manual_seed(0)
    weights, bias, inputs = (torch.randn(shape, generator=generator) for shape in [(3, 4), (3,), (5, 4)])
    mask = torch.arange(12).reshape(3, 4) % 3 == 0
    mean = inputs.mean(0)
    lost = (weights * ~mask) @ mean
    mistakes = {
        "That is the correction. Add it to the old bias.": lost,
        "The bias should put back what was lost. Add it, and do not subtract it.": bias - lost,
        "You used the kept weights. The mask is False where a weight was pruned.": bias + (weights * mask) @ mean,
        "Take the mean over the examples, not their sum.": bias + len(inputs) * lost,
    }
    answer = call(corrected_bias, weights.clone(), bias.clone(), mask.clone(), inputs.clone())
    if instance(answer, torch.Tensor, "a tensor").shape != bias.shape:
        raise Hint(f"The result has shape {tuple(answer.shape)}. Give one value for each of the {len(bias)} outputs.")
    compare(answer, bias + lost, mistakes, "Multiply the pruned weights by the mean input, and add that to the bias.")


def exercise_3(recipe):
    """Start from the recipe of `repaired`, and recall the allocations of lesson 4."""
    plan = demo_plan(recipe)
    if recipe.pattern.startswith(("width", "depth")):
        raise Hint(f"The {recipe.pattern} pattern does not count weights. Leave the pattern out.")
    if (sparsity := plan.pruned / sw.plan(sw.demo.model(), sw.Recipe(0)).total) < 0.9495:
        raise Hint(f"That prunes {sparsity:.1%} of the weights. Prune more.")
    if (accuracy := plan.measure(sw.demo.accuracy)) <= 0.95:
        raise Hint(f"The accuracy is {accuracy:.1%}. {_advice(recipe, sparsity)}")


def _advice(recipe, sparsity):
    """The first way in which the recipe differs from one that works."""
    if not recipe.repair:
        return "Add repair=True."
    if recipe.allocation in ("uniform", "global"):
        return "Choose an allocation that spares the small layers."
    if recipe.pattern != "unstructured":
        return "Leave the pattern out, so that any weight can go."
    if sparsity > 0.9505:
        return f"That prunes {sparsity:.1%} of the weights, and 95% is enough."
    return "The allocation and the repair are right. Leave the other options at their defaults."
