"""Repair in the Explorer. Only a click or a call starts one, and its figures outlive its weights."""

from dataclasses import dataclass, replace

from ....plans.plan import Plan


@dataclass(frozen=True)
class Repaired:
    """What repair did at one point. `layers` has each layer's error before and after, and why it was left as masked."""

    value: float
    layers: list[tuple[str, float, float, str]]
    warnings: list[str]

    @classmethod
    def of(cls, plan: Plan, value: float) -> "Repaired":
        table = plan.repairs()
        columns = table.index, table["error_before"], table["error_after"], table["reason"].fillna("")
        return cls(value, list(zip(*columns, strict=True)), list(table.attrs["warnings"]))


def unrepaired(plan: Plan) -> Plan:
    """The same masks, which cost nothing to make."""
    return Plan(plan.ranking, replace(plan.recipe, repair=False), plan.step) if plan.recipe.repair else plan
