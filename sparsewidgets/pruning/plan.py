"""`sw.plan`: a recipe worked out for one model."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from .. import checks
from ..checkpoints.loading import Source, load
from ..compression.masking import MaskCache, masked_model
from ..model.targets import find_targets
from ..numerics import arrays
from ..numerics.masks import pack, unpack
from ..paths import PathLike
from ..running.batches import Loss
from ..running.stand_in import stand_in
from ..running.task import Evaluate, Task
from . import export
from .biases import bias_mask
from .calibration import Calibration
from .ranking import Ranking
from .recipe import Recipe, checked_recipe
from .remains import remains

if TYPE_CHECKING:
    import pandas as pd

M = TypeVar("M", bound=torch.nn.Module)

NEARLY_EMPTY = 0.02  # a layer that keeps less than this share is warned about


class Plan:
    """Exact counts and masks. `total`, `pruned` and `sparsity` are over all selected weights, pinned ones too."""

    def __init__(self, ranking: Ranking, recipe: Recipe, step: int | None) -> None:
        self.recipe = recipe
        self.step = step
        self.ranking = ranking
        self.counts, self._limits = ranking.look_up(recipe, step)
        self._applied: dict[str, NDArray[np.uint8]] = {}
        self.total = int(ranking.sizes.sum())
        self.pruned = int(self.counts.sum())
        self.sparsity = self.pruned / self.total

    @property
    def parameters_kept(self) -> int:
        """Of the whole model, the layers that stay dense included."""
        return self.ranking.model.total_parameters - self.pruned

    @property
    def layers(self) -> "pd.DataFrame":
        """One row per selected layer."""
        import pandas as pd

        ranking = self.ranking
        columns = {
            "total": ranking.sizes,
            "pruned": self.counts,
            "kept": ranking.sizes - self.counts,
            "sparsity": self.counts / ranking.sizes,
            "pinned": [pin is not None for pin in ranking.selection.pins],
            "nonfinite": ranking.nonfinite,
        }
        return pd.DataFrame(columns, pd.Index(list(ranking.rows), name="layer"))

    @property
    def skipped(self) -> dict[str, str]:
        """The layers that stay dense, each with the reason."""
        ranking = self.ranking
        return {name: why for name, why in ranking.selection.skipped.items() if name not in ranking.biases}

    @property
    def warnings(self) -> list[str]:
        """Sentences on layers that are emptied, nearly emptied, or hold NaN or infinite weights."""
        return self._warnings(NEARLY_EMPTY)

    @property
    def bytes(self) -> dict[str, int]:
        """The whole model's size in each storage format, indexes included. "2:4" is there for that pattern alone."""
        return self.ranking.storage.bytes(self.counts)

    @property
    def dense_macs(self) -> int:
        """The multiply-accumulates of the dense model for one sample of `data`."""
        return self.ranking.calibration.macs().total

    @property
    def macs(self) -> int:
        """The same if every pruned weight were skipped. This is theoretical: dense kernels skip nothing."""
        return self.dense_macs - round(float(self.ranking.macs_per_weight() @ self.counts))

    def remains(self) -> "pd.DataFrame":
        """Per selected layer, the share of its energy (sum of squares) kept, and its outputs with no weight left."""
        import pandas as pd

        ranking = self.ranking
        ranking.calibration.checksums.verify(ranking.layers)
        rows = list(ranking.rows.values())
        found = list(arrays.each(lambda row: remains(ranking.orders[row], self.counts[[row]]), rows, "Reading weights"))
        columns = {
            "energy_kept": [1 - each.energy_lost[0] / (each.energy or 1) for each in found],
            "dead_channels": [each.dead_outputs[0] for each in found],
        }
        return pd.DataFrame(columns, pd.Index(list(ranking.rows), name="layer"))

    def measure(self, evaluate: Evaluate | None = None) -> float:
        """`evaluate` of a pruned stand-in for the model. By default, its outputs' similarity to the dense ones."""
        calibration, task = self.ranking.calibration, Task(evaluate=evaluate)
        calibration.verify_all()
        dense = None if evaluate else calibration.dense_outputs()
        names = filter(self._loses_any, self.masked_layers)
        module = stand_in(masked_model(calibration.model, names, MaskCache(self.mask)))
        return task.score(module) if dense is None else dense.compare(module).similarity

    def mask(self, name: str) -> torch.Tensor:
        """True where a weight is kept, in the parameter's own shape. All True for a layer that stays dense."""
        ranking = self.ranking
        layer = ranking.model.layer(name)
        if layer.name in self._applied:
            return unpack(self._applied[layer.name], layer.shape).to(layer.device)
        if layer.name in ranking.biases:
            owner = ranking.layers[ranking.biases[layer.name]]
            return bias_mask(owner, self.mask(owner.name))
        row = ranking.rows.get(layer.name)
        if row is None:
            return torch.ones(layer.shape, dtype=torch.bool, device=layer.device)
        ranking.calibration.checksums.verify([layer])
        return ranking.orders[row].mask(int(self.counts[row]), self._limits.get(row))

    def at(self, sparsity: float) -> "Plan":
        """The plan for another target, from the same ranking. At a stop (a multiple of 0.1%) no weight is read."""
        return Plan(self.ranking, replace(self.recipe, sparsity=checks.fraction("sparsity", sparsity)), None)

    def apply(self, module: M) -> M:
        """Set the pruned weights of `module` to zero, in place, and return it. On an error nothing is changed."""
        layers = [self.ranking.model.layers[name] for name in self.masked_layers]
        targets = find_targets(module, {layer.name: ((layer.name, *layer.aliases), layer.shape) for layer in layers})
        # The module may be the one that was ranked, so the masks are kept from before it changes.
        self._applied = self._applied or {layer.name: pack(self.mask(layer.name)) for layer in layers}
        for name, parameters in targets.items():
            for parameter in parameters:
                parameter.prune(self.mask(name))
        return module

    @checks.strict_options
    def save(self, folder: PathLike, *, overwrite: bool = False, compact: bool = False) -> Path:
        """Write the pruned checkpoint, the masks and the recipe, one layer at a time. Returns the folder.

        `compact` stores only the kept values and a bit per weight: `sw.load` reads that, and other tools do not.
        """
        return export.save(self, folder, overwrite=overwrite, compact=compact)

    def __repr__(self) -> str:
        return (
            f"<Plan for {self.ranking.model.name}: {self.pruned:,} of {self.total:,} weights pruned "
            f"({self.sparsity:.1%}) in {len(self.counts):,} layers>"
        )

    @property
    def masked_layers(self) -> list[str]:
        return [*self.ranking.rows, *self.ranking.biases]

    def _loses_any(self, name: str) -> bool:
        return bool(self.counts[self.ranking.biases.get(name, self.ranking.rows.get(name))])

    def _warnings(self, nearly_empty: float) -> list[str]:
        ranking = self.ranking
        kept = ranking.sizes - self.counts
        troubles = {
            "No weight is left in": kept == 0,
            f"Under {nearly_empty:.0%} of the weights are left in": (kept > 0) & (kept < nearly_empty * ranking.sizes),
            "NaN or infinite weights, which are pruned last, are in": np.array(ranking.nonfinite) > 0,
        }
        found = {text: [ranking.layers[row].name for row in np.flatnonzero(rows)] for text, rows in troubles.items()}
        found[ranking.score.if_missed] = ranking.missed
        return [f"{text} {_listed(names)}." for text, names in found.items() if names]


def _listed(names: list[str], most: int = 3) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@checks.strict_options
def plan(
    source: Source, recipe: Recipe, *, step: int | None = None, data: Any = None, loss: Loss | None = None
) -> Plan:
    """Work out what `recipe` prunes, at a step of its schedule or else at its target. The model is not changed."""
    recipe = checked_recipe(recipe)
    step = None if step is None else checks.whole("step", step)
    made = Plan(Ranking(Calibration(load(source), Task(data, loss)), recipe), recipe, step)
    for sentence in made._warnings(nearly_empty=0):
        warnings.warn(sentence, stacklevel=3)
    return made
