"""A model that was trained outside any recipe, on its way back into the results of a workspace."""

from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from ..analysis.calibration import Calibration
from ..errors import Error
from ..model.model import Model
from ..model.placing import placed_like
from ..pruning.cut import Cut
from ..pruning.ranking import Ranking
from ..pruning.recipe import Recipe
from ..pruning.selection import select


@dataclass(frozen=True, eq=False)
class Trained:
    """`selection` is a recipe that selects the layers which have zeros. `sentence` is for the model's card."""

    model: Model
    selection: Recipe
    label: str
    sentence: str
    _cuts: "WeakKeyDictionary[Calibration, Cut]" = field(default_factory=WeakKeyDictionary, repr=False)

    def cut(self, dense: Calibration, precision: str | None) -> Cut:
        """The cut that takes its zeros and no other weight, so that it is sized and exported as any pruned model is."""
        if type(self.model.module) is not type(dense.model.module):
            raise Error(f"The run has trained a {self.model.name}, so it cannot be compared with {dense.model.name}.")
        if dense not in self._cuts:
            model = placed_like(self.model, dense.model)
            recipe = Recipe(0, allocation="global", include=self.selection.include, exclude=self.selection.exclude)
            layers = select(model, recipe).layers
            total, kept = sum(each.size for each in layers), sum(int(each.read().count_nonzero()) for each in layers)
            recipe = replace(recipe, sparsity=1 - kept / total)
            ranking = Ranking(Calibration(model, dense.task), recipe, all_stops=False)
            self._cuts[dense] = Cut(ranking, recipe, None)
        found = self._cuts[dense]
        return Cut(found.ranking, replace(found.recipe, precision=precision), None) if precision else found
