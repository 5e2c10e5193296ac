"""Which models the Outputs tab sets beside the dense one."""

from dataclasses import dataclass

from ....plans.plan import Plan, candidate_of
from ....targets.table import DEFAULT
from ....targets.target import TORCH
from .quality import Quality, drawn_plan, in_floats, is_narrowed, levels


@dataclass(frozen=True)
class Compared:
    plans: list[Plan]
    titles: tuple[str, ...]  # the dense model's first
    format: str = DEFAULT


def compared(quality: Quality, plan: Plan, format: str) -> Compared:
    """A masked model's repair, and a narrowed model's file, join the tab once they have been made for the headline."""
    recipe, share, line = plan.recipe, f"{levels(plan)[0]:.1%}", drawn_plan(plan)
    if not is_narrowed(recipe):
        titles = "Dense", ", ".join(filter(None, [f"Pruned {share}", recipe.precision]))
        if recipe.distill or plan.is_repaired:
            return Compared([line, plan], (*titles, "Distilled" if recipe.distill else "Repaired"))
        return Compared([line], titles)
    exported, line = candidate_of(plan, format), in_floats(plan)
    title = f"{share} removed, distilled" if recipe.distill else f"{share} removed"
    if exported.key == candidate_of(line).key:
        return Compared([line], ("Dense", title))
    if quality.made is None or quality.made.key != exported.key:
        return Compared([line], ("Dense", f"{title}, in floats"))
    file = filter(None, ["" if exported.target.runtime == TORCH else exported.target.label, recipe.precision])
    return Compared([plan], ("Dense", f"{title}, in {' '.join(file)}"), format)
