"""Repair in the Explorer. Only a click or a call starts one, and its figures outlive its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import monotonic

from ... import progress
from ...pruning.plan import Plan

_LABEL = "Repairing"
_SECONDS_BEFORE_ESTIMATING = 2.0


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


@contextmanager
def telling_time_left() -> Iterator[None]:
    """A repair's progress is even enough to extrapolate, which that of other work is not."""
    outer, first = progress.listener(), None

    def listen(label: str, done: float | None) -> None:
        nonlocal first
        if label == _LABEL and done is not None:
            first = first if first and first[1] <= done else (monotonic(), done)
            spent, gained = monotonic() - first[0], done - first[1]
            if gained > 0 and spent > _SECONDS_BEFORE_ESTIMATING:
                label = f"{label}, {_rounded(spent * (1 - done) / gained)} left"
        if outer:
            outer(label, done)

    with progress.listening(listen):
        yield


def _rounded(seconds: float) -> str:
    return f"{max(5, 5 * round(seconds / 5))} s" if seconds < 100 else f"{seconds / 60:,.0f} min"
