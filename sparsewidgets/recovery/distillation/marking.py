"""How far the student is from the teacher: its loss in a step, and its check on the examples that were set aside."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from ...errors import Error
from ...tasks.supply import size_of
from .losses import Pass, spreads
from .passes import Runner
from .teacher import Exercise, Teacher

_MAX_OUTPUT_LOSS = 1.0  # at the start. Hidden states tell far more about each example, and must not be drowned


@dataclass(frozen=True)
class Check:
    step: int
    divergence: float
    agreement: float
    state_errors: Mapping[str, float]  # by block, in the order in which they run


class Marker:
    def __init__(self, teacher: Teacher, student: Runner) -> None:
        self._teacher, self._student = teacher, student
        self._spreads = spreads([each.lesson for each in teacher.aside()])
        self.first = self.check(0)
        if not math.isfinite(self.first.divergence):
            raise Error("The outputs are NaN or infinite before any training, so there is nothing to distill from.")
        self._weight = _MAX_OUTPUT_LOSS / max(_MAX_OUTPUT_LOSS, self.first.divergence)

    def loss(self, exercises: list[Exercise]) -> Tensor:
        total, losses = sum(size_of(each.batch) for each in exercises), list[Tensor]()
        for each in exercises:
            found = self._student.run(each.batch)
            terms = [self._weight * rows.mean() for rows in self._divergences(each, found)]
            terms += each.lesson.state_errors(found).values()
            losses += [term * (size_of(each.batch) / total) for term in terms]
        if not (loss := torch.stack(losses).sum()).requires_grad:
            raise Error("The model's outputs have no gradient, so it cannot be distilled. Leave distill out.")
        return loss

    def loss_at(self, check: Check) -> float:
        """It is much steadier than the divergence alone."""
        return self._weight * check.divergence + sum(check.state_errors.values())

    @torch.no_grad()
    def check(self, step: int) -> Check:
        divergences, agreements, errors = list[Tensor](), list[Tensor](), defaultdict[str, list[float]](list)
        for each in self._teacher.aside():
            found = self._student.run(each.batch, mixed=False)
            divergences += self._divergences(each, found)
            agreements += [goal.agreement(own) for goal, own in zip(each.lesson.goals, found.outputs, strict=True)]
            for name, error in each.lesson.state_errors(found).items():
                errors[name].append(float(error))
        divergence, agreement = (float(torch.cat(rows).mean()) for rows in (divergences, agreements))
        return Check(step, divergence, agreement, {name: fmean(own) for name, own in errors.items()})

    def _divergences(self, exercise: Exercise, found: Pass) -> list[Tensor]:
        goals = exercise.lesson.goals
        if [goal.shape for goal in goals] != [output.rows.shape for output in found.outputs]:
            raise Error("The pruned model's outputs have other shapes than the dense ones, so it cannot imitate them.")
        outputs = zip(goals, found.outputs, self._spreads, strict=False)
        return [goal.divergence(output) / spread for goal, output, spread in outputs]
