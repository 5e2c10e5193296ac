"""The last few rankings of one model, and for a large model an estimate that stands in until each is made."""

import threading
from collections.abc import Callable

from ....errors import Error, StaleError
from ....plans.workspace import Workspace
from ....pruning.estimate import EstimatedRanking, can_estimate
from ....pruning.ranking import Ranking, ranking_key
from ....pruning.recipe import Recipe

_MAX_KEPT = 3
Key = tuple[type[Ranking], object]


class Rankings:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        #: Called, on any thread, when an exact ranking takes the place of an estimate.
        self.on_exact: Callable[[], None] = lambda: None
        #: Why a ranking could not be made, by its key.
        self.refusals: dict[object, str] = {}
        self._lock = threading.Lock()
        self._kept: dict[Key, Ranking] = {}

    def exact(self, recipe: Recipe) -> Ranking:
        return self._get(recipe, Ranking)

    def shown(self, recipe: Recipe) -> Ranking:
        """The exact one, unless that would keep the user waiting."""
        is_quick = (Ranking, ranking_key(recipe)) in self._kept or not can_estimate(self._workspace.model, recipe)
        return self._get(recipe, Ranking if is_quick else EstimatedRanking)

    def _keep(self, ranking: Ranking, recipe: Recipe) -> None:
        key = ranking_key(recipe)
        with self._lock:
            estimate = None if ranking.is_estimate else self._kept.pop((EstimatedRanking, key), None)
            self._kept.pop((type(ranking), key), None)
            self._kept = dict([*self._kept.items(), ((type(ranking), key), ranking)][-_MAX_KEPT:])
        if estimate:
            self.on_exact()

    def keep_only(self, ranking: Ranking) -> None:
        with self._lock:
            self._kept = {key: each for key, each in self._kept.items() if each is ranking}

    def _get(self, recipe: Recipe, kind: type[Ranking]) -> Ranking:
        workspace = self._workspace
        try:
            ranking = self._kept.get((kind, ranking_key(recipe))) or (
                workspace.ranking(recipe) if kind is Ranking else kind(workspace.calibration, recipe)
            )
        except Error as error:
            if not isinstance(error, StaleError):
                self.refusals[ranking_key(recipe)] = str(error)
            raise
        self._keep(ranking, recipe)
        return ranking
