"""How far the student is from the teacher: its loss in a step, and its check on the examples that were set aside."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from ...errors import Error
from ...running.batches import blaming, sample_count
from ...tasks.supply import size_of
from .losses import Pass, spreads
from .passes import Runner
from .teacher import Exercise, Teacher

_MAX_OUTPUT_LOSS = 1.0  # at the start. Hidden states tell far more about each example, and must not be drowned
# Classes, or a few scores, give so noisy a gradient that it slows the learning of the hidden states. It also draws the
# student towards the classes that the examples happen to have.
_FEW_VALUES, _WEIGHT_OF_NOISY = 100, 0.07


@dataclass(frozen=True)
class Check:
    step: int
    divergence: float
    agreement: float
    state_errors: Mapping[str, float]  # by block, in the order in which they run


class Marker:
    def __init__(self, teacher: Teacher, student: Runner) -> None:
        self._teacher, self._student = teacher, student
        aside = list(teacher.aside())
        self._spreads = spreads([each.lesson for each in aside])
        self.first = self.check(0)
        if not math.isfinite(self.first.divergence):
            raise Error("The outputs are NaN or infinite before any training, so there is nothing to distill from.")
        self._weight = _MAX_OUTPUT_LOSS / max(_MAX_OUTPUT_LOSS, self.first.divergence)
        goals, examples = (
            [goal for each in aside for goal in each.lesson.goals],
            sum(sample_count(each.batch) for each in aside),
        )
        are_few = sum(goal.shape.numel() for goal in goals) < _FEW_VALUES * examples
        self._are_noisy = bool(self.first.state_errors) and (are_few or all(goal.holds == "classes" for goal in goals))
        self._weight *= _WEIGHT_OF_NOISY if self._are_noisy else 1

    @property
    def counts_outputs(self) -> bool:
        return self._weight > 0

    def leave_out_needless_outputs(self, pruned: Sequence[Tensor]) -> None:
        """Noisy outputs are needless if every pruned weight lies before a hidden state that is watched."""
        if not self._are_noisy:
            return
        exercise = next(self._teacher.aside())
        errors = exercise.lesson.state_errors(self._student.run(exercise.batch)).values()
        if reaching := [each for each in errors if each.requires_grad]:
            with blaming("Distillation"):
                gradients = torch.autograd.grad(reaching, pruned, allow_unused=True) if pruned else ()
            if all(each is not None for each in gradients):
                self._weight = 0.0

    def loss(self, exercises: list[Exercise]) -> Tensor:
        total, losses = sum(size_of(each.batch) for each in exercises), list[Tensor]()
        for each in exercises:
            found = self._student.run(each.batch)
            divergences = self._divergences(each, found) if self.counts_outputs else []
            terms = [self._weight * rows.mean() for rows in divergences]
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
