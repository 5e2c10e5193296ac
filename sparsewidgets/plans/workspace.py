"""The workspace: one model with one task, and all that has been worked out for the two."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import torch

from ..analysis.calibration import Calibration
from ..checkpoints.loading import Device, Source, load_for_work
from ..errors import StaleError
from ..model.model import Model
from ..model.placing import placement_of, with_room, work_device
from ..model.sentence_wrapper import wrapper_of
from ..paths import typed_path
from ..pruning.ranking import Ranking, ranking_key
from ..pruning.recipe import Recipe
from ..running.batches import tensors_in
from ..tasks.description import Examples
from ..tasks.reading import is_path
from ..tasks.task import Task
from ..turns import Once
from .results import Results

_PLAIN = (bool, int, float, str, tuple, type(None))
_lock = threading.Lock()
_shareable: "WeakSet[Workspace]" = WeakSet()


class _Slot(Once[Any]):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model

    def get(self, make: Callable[[], Any]) -> Any:
        return super().get(partial(with_room, self._model, make))


class Workspace:
    """Plans, the search and the Explorer all ask it.

    The passes of the dense model and the numeric results stay for as long as it does. Rankings, repaired weights and
    files are large, so they stay only while something else holds them too.
    """

    def __init__(self, calibration: Calibration, *, is_dense: bool = True) -> None:
        """`is_dense` is False once a plan has been applied to the model's own weights, which may then be trained."""
        self.calibration, self.model, self.task = calibration, calibration.model, calibration.task
        self.is_dense, self.results = is_dense, Results()
        self._identity: object = None
        self._rankings: WeakValueDictionary[Hashable, Ranking] = WeakValueDictionary()
        self._slots: WeakValueDictionary[Hashable, Once[Any]] = WeakValueDictionary()

    @staticmethod
    def of(source: Source, task: Task, device: Device = None) -> "Workspace":
        """The one that something already holds for this very model and these very examples, or else a new one."""
        new = Workspace(Calibration(load_for_work(source, device), task))
        new._identity = _identity(source, new.model, new.task)
        with _lock:
            alike = [each for each in _shareable if each._identity == new._identity]
            if new._identity is not None:
                _shareable.add(new)
        return next((each for each in alike if each._is_current(new.task)), new)

    def verify(self) -> None:
        """Raise if the weights are no longer those that everything here was worked out from."""
        if self.is_dense:
            self.calibration.verify_all()

    def ranking(self, recipe: Recipe, *, all_stops: bool = True) -> Ranking:
        key = ranking_key(recipe)
        if (ranking := self._rankings.get(key)) is None:
            made: Once[Ranking] = self.slot("ranking", key)
            ranking = self._rankings[key] = made.get(lambda: Ranking(self.calibration, recipe, all_stops=all_stops))
        elif all_stops:
            with_room(self.model, lambda: ranking.table)  # a search ranks only the sparsities that it tries
        return ranking

    def slot(self, *key: Hashable) -> Once[Any]:
        """The same for an equal key, for as long as a caller holds it."""
        with _lock:
            return self._slots.setdefault(key, _Slot(self.model))

    def _is_current(self, task: Task) -> bool:
        """Whether its weights are unchanged, and its examples have the tensors of these."""
        ours, theirs = (
            [*tensors_in([each.data, each.examples and each.examples.held_out])] for each in (self.task, task)
        )
        with suppress(StaleError):
            self.verify()
            return len(ours) == len(theirs) and all(map(torch.equal, ours, theirs))
        return False


def _identity(source: Source, model: Model, task: Task) -> object:
    """All but the values of tensors. None where code of the user's takes part, since that may have changed unseen."""
    if (
        task.examples is None
        or task.evaluate
        or task.loss
        or model.module is None
        or wrapper_of(model.module) is not None
    ):
        return None
    parts = []
    for name, part in model.module.named_modules():
        is_stock = type(part).__module__.startswith(("torch.", "transformers.")) and "forward" not in vars(part)
        if not is_stock or part._forward_hooks or part._forward_pre_hooks:
            return None
        settings = {key: own for key, own in vars(part).items() if isinstance(own, _PLAIN) and key != "training"}
        parts.append((name, type(part), repr(settings), repr(vars(part).get("generation_config"))))
    if is_path(source) and all(each.files for each in model.layers.values()):
        weights: object = model.origin, [each.files and vars(each.files) for each in model.layers.values()]
    elif isinstance(source, torch.nn.Module | Model):
        weights = id(source), [id(each) for each in model.module.buffers()]
    else:
        return None
    layers = [(each.name, each.shape, each.dtype, each.home, each.requires_grad) for each in model.layers.values()]
    # A choice of ours depends on the memory that is free, which the workspace to be joined may be using.
    device = "chosen" if (placement := placement_of(model)) and placement.is_chosen else work_device(model)
    examples = _examples_identity(task.examples.examples)
    return examples and (weights, layers, device, parts, dict(model.config), examples)


def _examples_identity(examples: Examples) -> dict[str, object] | None:
    """More of them is read later, for a repair, so it takes more than the tensors at hand to tell them apart."""
    inputs, found = examples.inputs, dict(vars(examples))
    if is_path(inputs):
        status = (path := typed_path(inputs).resolve()).stat()
        found["inputs"] = path, status.st_size, status.st_mtime_ns
    elif not (isinstance(inputs, list) and all(isinstance(each, str) for each in inputs)):
        return None
    if examples.test is not None:
        found["test"] = _examples_identity(examples.test) or object()
    return found | {"labels": repr(examples.labels)}
