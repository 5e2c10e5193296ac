"""The last few rankings of one model, and for a large model an estimate that stands in until each is made."""

import threading
from collections.abc import Callable
from weakref import WeakValueDictionary

from ....analysis.calibration import Calibration
from ....errors import Error, StaleError
from ....pruning.estimate import EstimatedRanking, can_estimate
from ....pruning.ranking import Ranking, ranking_key
from ....pruning.recipe import Recipe
from ....pruning.shared import Shared

_MAX_KEPT = 3
Key = tuple[type[Ranking], object]


class Rankings:
    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        #: Called, on any thread, when an exact ranking takes the place of an estimate.
        self.on_exact: Callable[[], None] = lambda: None
        #: Why a ranking could not be made, by its key.
        self.refusals: dict[object, str] = {}
        self._lock = threading.Lock()
        self._kept: dict[Key, Ranking] = {}
        self._under_way: WeakValueDictionary[Key, Shared[Ranking]] = WeakValueDictionary()

    def exact(self, recipe: Recipe) -> Ranking:
        return self._get(recipe, Ranking)

    def shown(self, recipe: Recipe) -> Ranking:
        """The exact one, unless that would keep the user waiting."""
        is_quick = (Ranking, ranking_key(recipe)) in self._kept or not can_estimate(self._calibration.model, recipe)
        return self._get(recipe, Ranking if is_quick else EstimatedRanking)

    def adopt(self, ranking: Ranking, recipe: Recipe) -> None:
        """Use this one from now on, so that what was worked out for its plans is not worked out again."""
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
        key = kind, ranking_key(recipe)
        with self._lock:
            ranking, shared = self._kept.get(key), self._under_way.setdefault(key, Shared())
        try:
            ranking = ranking or shared.get(lambda: kind(self._calibration, recipe))[0]
        except Error as error:
            if not isinstance(error, StaleError):
                self.refusals[ranking_key(recipe)] = str(error)
            raise
        self.adopt(ranking, recipe)
        return ranking
