"""One run of distillation.

Nothing in it depends on when it ends. So a run that is stopped after n steps ends as one that was asked for n.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from statistics import fmean

import torch

from ... import progress
from ...errors import counted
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
from .cost import DistillationCost
from .marking import Marker
from .passes import Runner, student_blocks, teacher_blocks
from .student import State, Student, trained_layers, without_sound_start
from .teacher import Course, Exercise, Teacher

clock = time.perf_counter

_WARM_UP = 20  # steps
_FIRST_CHECK, _CHECK_GROWTH = 8, 1.4
_MAX_NORM = 0.01  # nearly every gradient is longer, so that each step counts alike
_MAX_REPEATS = 4
_WORSE, _MUCH_WORSE = 1.01, 1.25  # times the best state's loss: the rate is halved, and the run also goes back
_LEAST_GAIN, _LEAST_STEPS = 0.01, 200  # with less gain in its second half, a run without a number of steps ends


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
    """What a run of distillation did. It prints as a sentence.

    Attributes:
        steps: How many were taken.
        best_step: The one whose weights were kept. It is 0 if none gained anything.
        before: The divergence from the dense outputs at the start, on the examples that were set aside.
        after: The same at the best step.
        examples: How many were trained on.
        seconds: How long it took.
    """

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
        # The teacher's pass is worth repeating for as many steps as it costs. A step is three passes of the student.
        sizes = [sum(each.size for each in trained_layers(model, ())) for model in (setting.dense, setting.student)]
        self._teacher = Teacher(course, dense, student, min(_MAX_REPEATS, max(1, round(sizes[0] / (3 * sizes[1])))))
        self.step, checking = 0, clock()
        self._marker = Marker(self._teacher, student)
        self._best, self._checks = self._marker.first, [self._marker.first]
        self._check_seconds = (clock() - checking) / 3  # the teacher has run too
        layers = without_sound_start(layers, student, self._best.state_errors)
        self._student = Student(student.module, layers, setting.masked)
        whole = {name: each.shape for name, each in setting.dense.layers.items() if name not in setting.masked}
        pruned = [student.module.get_parameter(each.name) for each in layers if whole.get(each.name) != each.shape]
        self._marker.leave_out_needless_outputs(pruned)
        largest = max((self._supply[at] for at in range(self._supply.given)), key=lambda own: sum(map(size_of, own)))
        activations = cost.saved_bytes(lambda: [student.run(batch) for batch in largest])
        cost.check_room(setting.dense, activations + cost.training_bytes(layers))
        self._bytes = activations + cost.weight_bytes(setting.dense, setting.student, layers)
        self._descent, self._share, self._warm_from = self._new_descent(), 1.0, 0
        self._best_state = self._student.state()

    def cost(self) -> DistillationCost:
        """It takes three steps, of which the first is slow, and not timed."""
        prepared, seconds = clock() - self._began, list[float]()
        for _ in range(3):
            began, exercises = clock(), self._teacher.exercises()
            taught = clock()
            self._learn(exercises)
            seconds.append((taught - began) / self._teacher.repeats + clock() - taught)
        examples = sum(sample_count(batch) for at in range(self._supply.given) for batch in self._supply[at])
        return DistillationCost(self._bytes, fmean(seconds[1:]), prepared, examples)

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
                    loss = self._learn(self._teacher.exercises())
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
        first = self._marker.first
        damage = fmean(first.state_errors.values() or [first.divergence])
        optimizer = self._student.optimizer(damage, counts_outputs=self._marker.counts_outputs)
        scaling = self._setting.scaled(optimizer, _MAX_NORM) if self._runner.half == torch.float16 else None
        return Descent(optimizer, scaling, max_norm=_MAX_NORM)

    def _learn(self, exercises: list[Exercise]) -> float:
        loss, share = math.nan, self._share * min(1, (self.step + 1 - self._warm_from) / _WARM_UP)
        with suppress(NotFinite), blaming("Distillation"):  # the next check shows whether the weights are at fault
            loss = self._descent.step(partial(self._marker.loss, exercises), share)
        self._student.update_average(self.step + 1)
        self.step += 1
        return loss

    def _check(self) -> State:
        began, state = clock(), self._student.state()
        with self._student.holding(state):
            found = self._marker.check(self.step)
        loss, best_loss = self._marker.loss_at(found), self._marker.loss_at(self._best)
        self._check_seconds = clock() - began
        self._checks.append(found)
        # On a few examples either figure is noisy, and would choose an early state by luck. So one gain is enough.
        gains = loss < best_loss or found.divergence < self._best.divergence
        if gains and found.divergence < self._checks[0].divergence:
            self._best, self._best_state = found, state
        elif not loss <= _WORSE * best_loss:
            self._share /= 2
        if not loss <= _MUCH_WORSE * self._marker.loss_at(self._best):
            self._student.go_back_to(self._best_state)
            self._descent, self._warm_from = self._new_descent(), self.step
        return state

    def _is_gaining(self) -> bool:
        earlier = [each for each in self._checks if 2 * each.step <= self._checks[-1].step]
        figures = self._marker.loss_at, attrgetter("divergence")
        gains = (figure(self._best) < (1 - _LEAST_GAIN) * min(map(figure, earlier)) for figure in figures)
        return self._checks[-1].step < _LEAST_STEPS or any(gains)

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
