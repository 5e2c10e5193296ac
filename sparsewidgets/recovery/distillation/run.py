"""One run of distillation.

Nothing in it depends on when it ends. So a run that is stopped after n steps ends as one that was asked for n.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ... import progress
from ...errors import Error, counted
from ...model.layer import Whole
from ...model.model import Model
from ...numerics import devices
from ...numerics.spill import Spill
from ...running.batches import blaming, sample_count
from ...running.stand_in import stand_in
from ...tasks.kinds.base import TaskKind
from ...tasks.supply import size_of
from ..descent import Descent, NotFinite, Scaling
from ..result import Repair, repaired_model
from . import cost
from .cost import Cost
from .losses import spreads
from .passes import Runner, student_blocks, teacher_blocks
from .student import State, Student, trained_layers
from .teacher import Course, Exercise, Teacher

clock = time.perf_counter

_WARM_UP = 20  # steps
_FIRST_CHECK, _CHECK_GROWTH = 8, 1.25
_MAX_OUTPUT_LOSS = 0.3  # at the start. Hidden states tell far more about each example, and must not be drowned
_MAX_NORM = 0.01  # nearly every gradient is longer, so that each step counts alike
_MAX_REPEATS = 4
_TOO_MUCH_WORSE = 1.25  # than the best check: the run then goes back there, at half the rate
_LEAST_GAIN, _LEAST_STEPS = 0.02, 200  # with less gain in its second half, a run without a number of steps ends


@dataclass(frozen=True)
class Setting:
    """`masked` names the student's layers that have lost weights. `scaled` wraps an optimizer for float16."""

    dense: Model
    student: Model
    masked: Collection[str]
    kind: TaskKind | None
    course: Callable[[], Course]
    scaled: Callable[[torch.optim.Optimizer, float], Scaling]


@dataclass(frozen=True)
class Update:
    """How a run stands. The last three are None, except at a check of the examples that were set aside."""

    step: int
    loss: float
    seconds: float
    best_step: int
    divergence: float | None = None
    agreement: float | None = None
    model: Callable[[], Model] | None = None


@dataclass(frozen=True, repr=False)
class Distillation:
    """`before` and `after` are the divergences from the dense outputs, on the examples that were set aside."""

    weights: Repair  # it is empty if no step gained anything
    steps: int
    best_step: int
    before: float
    after: float
    examples: int
    seconds: float
    was_stopped: bool

    @property
    def sentence(self) -> str:
        done = f"It was distilled for {counted(self.steps, 'step')} on {counted(self.examples, 'example')}"
        if not self.best_step:
            return f"{done}. That gained nothing on the examples set aside, so it has the weights from before."
        return (
            f"{done}, and has the weights of step {self.best_step:,}. On the examples set aside, its divergence from "
            f"the dense outputs fell from {self.before:.3g} to {self.after:.3g}."
        )

    def __repr__(self) -> str:
        return self.sentence


@dataclass(frozen=True)
class _Check:
    step: int
    divergence: float
    agreement: float


class _OutOfTime(progress.Cancelled):
    pass


@contextmanager
def started(setting: Setting) -> Iterator["Run"]:
    began, layers = clock(), trained_layers(setting.student, setting.masked)
    cost.check_room(setting.dense, cost.weight_bytes(setting.dense, setting.student, layers))
    with progress.quietly():
        course = setting.course()
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        stand_in(setting.dense) as dense,
        stand_in(setting.student) as student,
    ):
        runners = (
            Runner(dense, setting.kind, teacher_blocks(dense)),
            Runner(student, setting.kind, student_blocks(student, dense)),
        )
        yield Run(setting, course, *runners, began)


class Run:
    def __init__(self, setting: Setting, course: Course, dense: Runner, student: Runner, began: float) -> None:
        self._setting, self._supply, self._runner, self._began = setting, course.supply, student, began
        layers = trained_layers(setting.student, setting.masked)
        self._student = Student(student.module, layers, setting.masked)
        # The teacher's pass is worth repeating for as many steps as it costs. A step is three passes of the student.
        sizes = [sum(each.size for each in trained_layers(model, ())) for model in (setting.dense, setting.student)]
        self._teacher = Teacher(course, dense, student, min(_MAX_REPEATS, max(1, round(sizes[0] / (3 * sizes[1])))))
        self._bytes = cost.weight_bytes(setting.dense, setting.student, layers)
        largest = max((self._supply[at] for at in range(len(self._supply))), key=lambda own: sum(map(size_of, own)))
        self._bytes += (activations := cost.saved_bytes(lambda: [student.run(batch) for batch in largest]))
        cost.check_room(setting.dense, activations)
        self._spreads = spreads([each.lesson for each in self._teacher.aside()])
        self._descent, self._share, self._warm_from = self._new_descent(), 1.0, 0
        self.step, self._check_seconds = 0, 0.0
        self._best_state = self._student.state()
        self._checks = [self._checked(self._best_state)]
        self._best = self._checks[0]
        if not math.isfinite(self._best.divergence):
            raise Error("The outputs are NaN or infinite before any training, so there is nothing to distill from.")

    def cost(self) -> Cost:
        """It takes three steps, of which the first is slow, and not timed."""
        prepared, given = clock() - self._began, self._supply.given
        self._advance()
        began = clock()
        for _ in range(2):
            self._advance()
        examples = sum(sample_count(batch) for at in range(given) for batch in self._supply[at])
        return Cost(self._bytes, (clock() - began) / 2, prepared, examples)

    def train(self, steps: int | None, deadline: float, watch: Callable[[Update], object]) -> Distillation:
        """Until either limit. `deadline` is by `clock`. After the first step, Cancel only ends it."""
        was_stopped, began = False, clock()

        def listen(label: str, done: float | None) -> None:
            if clock() + self._check_seconds > deadline:
                raise _OutOfTime
            if outer:
                outer("", None)

        outer = progress.listener()
        try:
            watch(self._update(math.nan, self._best_state))
            while self.step < (steps or math.inf) and (steps or self._is_gaining()):
                with progress.listening(listen):
                    progress.check()
                    loss = self._advance()
                    is_due = self.step >= _next_check(self._checks[-1].step) or self.step == steps
                    state = self._check() if is_due else None
                watch(self._update(loss, state))
                progress.report("Distilling", max(self.step / (steps or math.inf), _share(began, deadline)))
        except progress.Cancelled as stop:
            was_stopped = not isinstance(stop, _OutOfTime)
            if was_stopped and not self.step:
                raise
        except KeyboardInterrupt:
            # It may have come in the middle of an update, so only the last check counts.
            was_stopped, self.step = True, self._checks[-1].step
            if not self.step:
                raise
        with progress.without_listener():
            if self._checks[-1].step < self.step:
                watch(self._update(math.nan, self._check()))
            return self._result(was_stopped)

    def _new_descent(self) -> Descent:
        optimizer = self._student.optimizer()
        scaling = self._setting.scaled(optimizer, _MAX_NORM) if self._runner.half == torch.float16 else None
        return Descent(optimizer, scaling, max_norm=_MAX_NORM)

    def _advance(self) -> float:
        exercises, loss = self._teacher.exercises(), math.nan
        share = self._share * min(1, (self.step + 1 - self._warm_from) / _WARM_UP)
        with suppress(NotFinite), blaming("Distillation"):  # the next check shows whether the weights are at fault
            loss = self._descent.step(partial(self._loss, exercises), share)
        self._student.update_average(self.step + 1)
        self.step += 1
        return loss

    def _loss(self, exercises: list[Exercise]) -> Tensor:
        total, losses = sum(size_of(each.batch) for each in exercises), []
        weight = _MAX_OUTPUT_LOSS / max(_MAX_OUTPUT_LOSS, self._checks[0].divergence)
        for each in exercises:
            found = self._runner.run(each.batch)
            outputs = zip(each.lesson.goals, found.outputs, self._spreads, strict=False)
            loss = sum(goal.divergence(output).mean() / spread for goal, output, spread in outputs)
            losses.append((weight * loss + each.lesson.state_error(found)) * size_of(each.batch) / total)
        loss = torch.stack(losses).sum()
        if not loss.requires_grad:
            raise Error("The model's outputs have no gradient, so it cannot be distilled. Leave distill out.")
        return loss

    def _check(self) -> State:
        state = self._student.state()
        found = self._checked(state)
        self._checks.append(found)
        if found.divergence < self._best.divergence:
            self._best, self._best_state = found, state
        elif not found.divergence <= _TOO_MUCH_WORSE * self._best.divergence:
            self._student.go_back_to(self._best_state)
            self._descent, self._share, self._warm_from = self._new_descent(), self._share / 2, self.step
        return state

    def _checked(self, state: State) -> _Check:
        began, rows = clock(), list[Tensor]()
        with self._student.holding(state), torch.no_grad():
            for each in self._teacher.aside():
                outputs = self._runner.run(each.batch, mixed=False).outputs
                for goal, output, spread in zip(each.lesson.goals, outputs, self._spreads, strict=False):
                    if output.rows.shape[0] != goal.values.shape[0]:
                        raise Error("The outputs differ in shape from the dense ones, so it cannot imitate them.")
                    rows.append(torch.stack([goal.divergence(output) / spread, goal.agreement(output)]))
        self._check_seconds = clock() - began
        return _Check(self.step, *torch.cat(rows, 1).mean(1).tolist())

    def _is_gaining(self) -> bool:
        earlier = min(each.divergence for each in self._checks if 2 * each.step <= self._checks[-1].step)
        return self._checks[-1].step < _LEAST_STEPS or self._best.divergence < (1 - _LEAST_GAIN) * earlier

    def _update(self, loss: float, checked: State | None) -> Update:
        update, last = Update(self.step, loss, clock() - self._began, self._best.step), self._checks[-1]
        if checked is None:
            return update
        weights = Repair(layers={name: Whole(values.detach) for name, values in checked.items()})
        model = partial(repaired_model, self._setting.student, weights)
        return replace(update, divergence=last.divergence, agreement=last.agreement, model=model)

    def _result(self, was_stopped: bool) -> Distillation:
        weights, spill, best = Repair(warnings=list(self._supply.warnings)), Spill(), self._best
        for name, values in self._best_state.items() if best.step else ():
            old = self._setting.student.layers[name].read()
            # A kept weight that has come to 0 would pass for a pruned one.
            values = devices.for_work(values).to(old.device)
            weights.layers[name] = spill.add(values.where(values != 0, old))
        before, examples, seconds = self._checks[0].divergence, self._teacher.examples_used, clock() - self._began
        return Distillation(weights, self.step, best.step, before, best.divergence, examples, seconds, was_stopped)


def _next_check(last: int) -> int:
    return max(last + _FIRST_CHECK, math.ceil(last * _CHECK_GROWTH))


def _share(began: float, deadline: float) -> float:
    return min(1, (clock() - began) / max(deadline - began, 1e-9))
