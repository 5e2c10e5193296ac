"""What a target is: a runtime with its file. Each has a module of its own, and an entry in `table.TARGETS`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from ..checkpoints.folders import is_training_state, is_weights
from ..checkpoints.mask_file import exported_files
from ..errors import Error, listed
from ..model.layer import Layer
from ..model.model import Model
from ..numerics.precisions import Precision
from ..paths import check_whole, typed_path
from ..pruning.cut import Cut
from ..pruning.recipe import Recipe
from ..running.batches import Batch
from ..running.runnable import ModelFile, Runnable
from ..tasks.task import Task
from .export import Draft

TORCH = "torch"


class Target(ABC):
    #: What `format=` takes.
    name: str
    #: Its name in menus and labels.
    label: str
    #: Targets of one runtime hold the same model, so they share its quality and its speed.
    runtime: str
    #: The name of the file of weights in an export.
    weights: str
    #: One sentence, for a menu's help.
    about: str
    #: Whether a weight that is masked takes less room than one that is kept.
    leaves_zeros_out = False

    @abstractmethod
    def precisions(self, model: Model, goal: str) -> list[str]:
        """Those that a search for "size" or "speed" should try."""

    @abstractmethod
    def size(self, runnable: Runnable, cut: Cut) -> int:
        """The bytes of the weights in an export of this finished model."""

    @abstractmethod
    def check(self, draft: Draft, model: Model, data: Sequence[Batch] | None) -> list[str]:
        """Raise unless the draft loads as `model`. Returns the lines of Python that load it from `folder`."""

    def looked_up_size(self, cut: Cut) -> int | None:
        """The size, where it is known without making the model. A narrowed model's header may differ a little."""
        return None

    def why_unfit(self, model: Model, task: Task, precision: str | None) -> str | None:
        """Why it cannot hold this model in this precision, however that is cut."""
        return None

    def why_refused(self, cut: Cut) -> str | None:
        """What is known ahead to stand against an export."""
        return self.why_unfit(cut.ranking.model, cut.ranking.calibration.task, cut.recipe.precision)

    def warnings(self, cut: Cut) -> list[str]:
        """On an export that works, and gains less than the recipe leads one to expect."""
        return []

    def notes(self, cut: Cut) -> list[str]:
        """What the Explorer says before an export."""
        return self.warnings(cut)

    def suited(self, recipe: Recipe, model: Model) -> Recipe:
        """The nearest recipe whose shapes the runtime gains from."""
        return recipe

    def why_not_timed(self) -> str | None:
        """Why its speed cannot be measured here."""
        return None

    def is_searched(self, model: Model) -> bool:
        """Whether a search tries it without being asked to."""
        return True

    def stored_as_codes(self, model: Model, layers: Sequence[Layer]) -> list[Layer]:
        """Those of these layers whose codes the file has a place for."""
        return list(layers)


class FileTarget(Target):
    """Another runtime than torch. It rounds its own file, or names the grids that the model is rounded to for it."""

    @abstractmethod
    def file(self, path: Path) -> ModelFile:
        """One that is there already."""

    @abstractmethod
    def convert(self, model: Model, cut: Cut) -> ModelFile:
        """A temporary file that is named `weights`. The cut has a precision only where the target `takes_codes`."""

    def takes_codes(self, cut: Cut) -> bool:
        """Whether `convert` writes the recipe's precision at once, from a model that is rounded to its `grids`."""
        return False

    def grids(self, model: Model, cut: Cut) -> dict[str, Precision]:
        """The layers of the finished model that the file holds as codes. With repair, their errors are made up for."""
        return {}

    def round(self, floats: ModelFile, cut: Cut) -> ModelFile:
        """What `convert` gave, in the recipe's precision. Only a target that takes no codes for it is asked."""
        raise NotImplementedError

    def size(self, runnable: Runnable, cut: Cut) -> int:
        assert isinstance(runnable, ModelFile)
        return runnable.bytes

    def notes(self, cut: Cut) -> list[str]:
        return [f"{self.runtime} runs this file, and its quality and speed are measured there."]

    def is_export(self, source: object) -> bool:
        """Whether this is the folder of such an export of ours, whatever other weights lie in it."""
        return isinstance(source, str | os.PathLike) and self.weights in (exported_files(typed_path(source)) or ())

    def file_at(self, source: object) -> ModelFile | None:
        """For the path of such a file, or of a folder that stands for one."""
        if not isinstance(source, str | os.PathLike):
            return None
        path, ending = typed_path(source), self.weights[self.weights.rindex(".") :]
        if not os.path.isdir(path):  # noqa: PTH112 - Path's own tests raise on a name that is too long
            return self.file(path) if path.suffix.lower() == ending and os.path.isfile(path) else None  # noqa: PTH113
        check_whole(path)
        if self.is_export(path):
            return self.file(path / self.weights)
        if not (path / self.weights).is_file() or exported_files(path):
            return None
        weights = [each.name for each in path.iterdir() if is_weights(each.name) and not is_training_state(each.name)]
        if others := sorted(name for name in weights if ending not in name):
            raise Error(
                f"{path} holds both {self.weights!r} and {listed(others)}. Name the file that is to be measured."
            )
        return self.file(path / self.weights)
