"""Models that come back from the TrainingLab. No recipe gives one, so it is a result with an export of its own."""

from collections.abc import Callable
from functools import partial

from ....errors import Error
from ....paths import local_path
from ....plans.candidate import Candidate
from ....plans.trained import Trained
from ....targets.shards import SHARD_BYTES
from ....targets.table import DEFAULT, target_named
from ...common.base import Held
from ...common.jobs import Jobs
from ...common.messages import Handlers
from ...common.time_left import telling_time_left
from .. import protocol
from ..scene import Scene
from .measurer import Measurer
from .written import WrittenLog


class TrainedResults:
    """`choose` opens the Results tab on a result, by its number."""

    def __init__(
        self, jobs: Jobs, scene: Held[Scene], measurer: Measurer, written: WrittenLog, choose: Callable[[int], None]
    ) -> None:
        self._jobs, self._scene, self._measurer, self._written, self._choose = jobs, scene, measurer, written, choose

    @property
    def handlers(self) -> Handlers:
        return {"export-trained": self._click_export}

    def add(self, trained: Trained) -> None:
        """It is measured on the examples that are open now."""
        scene = self._scene.get()
        with self._measurer.standing_back():
            number = self._measure(scene, Candidate.of_trained(scene.workspace, trained, target_named(DEFAULT)))
        if scene is self._scene.value:
            self._choose(number)

    def _click_export(self, click: protocol.ExportTrained) -> None:
        scene = self._scene.get()
        found = (each.trained for each in scene.quality.table.rows() if each.number == click["id"])
        if (trained := next(found, None)) is None:
            raise Error("That result was measured on what was open before. Press Add to Results in the lab again.")
        self._jobs.run("export", partial(self._export, scene, trained, click), when_busy="queue")

    def _export(self, scene: Scene, trained: Trained, click: protocol.ExportTrained) -> None:
        folder, target = local_path(click["folder"]).absolute(), target_named(click["format"])
        candidate = Candidate.of_trained(scene.workspace, trained, target, click["precision"])
        with self._measurer.standing_back(), telling_time_left():
            warnings = candidate.export(folder, overwrite=click["overwrite"], shard_bytes=SHARD_BYTES)
            self._measure(scene, candidate)
        self._written.add("trained", folder, candidate, scene.quality, warnings)

    @staticmethod
    def _measure(scene: Scene, candidate: Candidate) -> int:
        number = scene.quality.result(candidate, "Measuring the trained model").number
        if candidate.known_timing is None and not candidate.target.why_not_timed():
            candidate.time()
        return number
