"""The teacher's lessons: which batches each step gets, and the dense model's outputs for them."""

import random
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...errors import Error
from ...model.model import Model
from ...numerics.spill import Spill
from ...running.batches import Batch, sample_count
from ...tasks.augmenting import augmented, mirrored, pictures_in
from ...tasks.supply import Supply
from ...tasks.task import Task
from .losses import Lesson
from .passes import Runner, is_convolutional

_MAX_KEPT_BYTES = 2**31
_ROUND = 16  # portions that are repeated together
_RECENT = 3 * _ROUND  # lessons stay in memory, so that a round is taught once even if the file is full
_CROPS_ASIDE = 1
_CROP_SIDE = 160  # half the work of the usual 224. With fewer, too much of a CNN's last maps is border


class Course:
    """The examples of one task and seed, with the lessons that are known. All students of a model share it."""

    def __init__(self, task: Task, model: Model, seed: int) -> None:
        self.supply, self.seed = Supply(task, model, seed), seed
        self._spill, self._room = Spill(), min(_MAX_KEPT_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)
        self._kept: dict[object, Any] = {}

    def lesson(self, key: object, make: Callable[[], Lesson], device: torch.device) -> Lesson:
        """It is made once, and waits in a temporary file, for as long as there is room."""
        if key in self._kept:
            found: Lesson = self._kept[key].each_tensor(lambda spilled: spilled()[0].to(device))
            return found
        found = make()
        if self._room > 0:
            self._kept[key] = found.each_tensor(self._keep)
        return found

    def _keep(self, values: Tensor) -> Any:
        self._room -= values.nbytes
        return self._spill.add(values[None])


@dataclass(frozen=True)
class Exercise:
    batch: Batch
    lesson: Lesson


class Teacher:
    """`repeats` says how often a new portion is used before the next ones are."""

    def __init__(self, course: Course, dense: Runner, student: Runner, repeats: int) -> None:
        self._course, self._supply, self._dense = course, course.supply, dense
        self._draw, first = random.Random(course.seed), course.supply[0][0]
        pictures = pictures_in(first)
        self._scale = None if pictures is None else self._crop_scale(first, pictures, student)
        self.repeats, self._order = 1 if self._scale else repeats, self._places()
        self._used: set[int] = set()
        self._recent: dict[tuple[int, int], Lesson] = {}

    @property
    def examples_used(self) -> int:
        """Of the user's own."""
        return sum(sample_count(batch) for at in self._used if at < self._supply.given for batch in self._supply[at])

    def aside(self) -> Iterator[Exercise]:
        """Pictures are few, and a repair may have seen these very ones. So each gives several other views."""
        draw = random.Random(0)
        for number, batch in enumerate(self._supply.aside):
            views = [batch]
            if self._scale and pictures_in(batch) is not None:
                views = [mirrored(batch), *(augmented(batch, batch, self._scale, draw) for _ in range(_CROPS_ASIDE))]
            for place, view in enumerate(views):
                key, make = ("aside", number, place, self._scale), partial(self._lesson, view, mixed=False)
                yield Exercise(view, self._course.lesson(key, make, self._dense.device))

    def exercises(self) -> list[Exercise]:
        """Those of the next step."""
        self._used.add(place := next(self._order))
        found = []
        for number, batch in enumerate(self._supply[place]):
            if self._scale and pictures_in(batch) is not None:
                other = self._draw.choice(self._supply[self._draw.choice(sorted(self._used))])
                batch = augmented(batch, other, self._scale, self._draw)
                found.append(Exercise(batch, self._lesson(batch)))
            else:
                found.append(Exercise(batch, self._lesson_at(place, number)))
        return found

    def _lesson_at(self, place: int, number: int) -> Lesson:
        key, make = (place, number), partial(self._lesson, self._supply[place][number])
        known = self._recent.pop(key, None)
        self._recent[key] = known or self._course.lesson(key, make, self._dense.device)
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]
        return self._recent[key]

    @torch.no_grad()
    def _lesson(self, batch: Batch, *, mixed: bool = True) -> Lesson:
        return Lesson.of(self._dense.run(batch, mixed=mixed))

    def _places(self) -> Iterator[int]:
        """New portions for as long as there are any, and then all of them, again and again."""
        supply, draw, count = self._supply, self._draw, 0
        while supply.has(start := count):
            while count < start + _ROUND and supply.has(count):
                yield count
                count += 1
            for _ in range(self.repeats - 1):
                yield from draw.sample(range(start, count), count - start)
            if count > supply.given:  # texts that were made are slow to get, and less like the user's
                again = [
                    *range(max(start, supply.given), count),
                    *draw.sample(range(supply.given), min(_ROUND, supply.given)),
                ]
                yield from draw.sample(again, len(again))
        while True:
            yield from draw.sample(range(count), count)

    def _crop_scale(self, batch: Batch, pictures: Tensor, student: Runner) -> float:
        """Smaller pictures serve a convolutional model, if it takes any size."""
        scale = _CROP_SIDE / min(pictures.shape[2:])
        if scale >= 1 or not is_convolutional(student.module.parameters()):
            return 1
        try:
            with torch.no_grad():
                student.run(augmented(batch, batch, scale, random.Random(0)))
        except Error:
            return 1
        return scale
