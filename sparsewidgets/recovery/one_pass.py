"""One pass over the calibration gives the order of all heads and channels, and the repaired weights for every size."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from .. import progress
from ..errors import Error
from ..model.biases import layers_with_own_bias, own_bias_of
from ..model.model import Model
from ..narrowing.groups import Group, Member
from ..narrowing.removal import Removal
from ..numerics import devices
from ..numerics.arrays import Floats
from ..numerics.spill import Spill
from ..running.batches import Batch
from ..running.blocks.outline import Outline, outline
from ..running.blocks.uses import Use
from ..tasks.kinds.base import TaskKind
from .factors import Factors
from .fitting import NOT_FINITE, NOT_REACHED, NOTHING_PRUNED, OTHER_USE, Outcome
from .gradient_pass import gather_with_gradients, where_it_fits
from .moments import Sampling
from .ordering import columns_of, unit_costs
from .passes import Visitor, visit_by_blocks
from .readers import Reader, ReaderRows
from .result import Repair, keep_refitted
from .solving import in_full_precision

_MAX_ZEROS = 0.01  # of a reader's weights. The solve takes no account of zeros that must stay


@dataclass
class OnePass:
    """It grows as more groups are asked for, and makes no pass for one twice."""

    model: Model
    kind: TaskKind | None
    #: For each group that the calibration reached, as `unit_costs` gives them.
    costs: dict[Group, Floats] = field(default_factory=dict)
    samples: int = 0
    _asked: set[Group] = field(default_factory=set)
    #: By reader: its factors, or why it stays as masked, or None if it needs the repair that goes block by block.
    _factors: dict[str, Factors | Outcome | None] = field(default_factory=dict)
    _batch_norms: dict[str, str] = field(default_factory=dict)
    _spill: Spill = field(default_factory=Spill)

    def missing(self, groups: Sequence[Group]) -> tuple[Group, ...]:
        return tuple(group for group in groups if group not in self._asked)

    def add(self, groups: Sequence[Group], data: Sequence[Batch]) -> None:
        self.samples = Sampling(data).samples
        with in_full_precision(self.model):
            places = where_it_fits(self.model, _readers_of(groups))
            if not any(self._with_gradients(model, groups, data) for model in places):
                self._block_by_block(groups, data)
        self._asked.update(groups)

    def can_repair(self, readers: Collection[str]) -> bool:
        return all(self._factors.get(name, NOT_REACHED) is not None for name in readers)

    def repair(self, masked: Model, removal: Removal, readers: Collection[str]) -> Repair:
        """Of these readers, whose inputs are the first in the order of their groups."""
        result, spill = Repair(), Spill()
        with in_full_precision(self.model):
            for name in readers:
                progress.check()
                layer, factors = self.model.layers[name], self._factors.get(name) or Outcome(NOT_REACHED)
                kept = layer.layout.matrix(removal.mask(layer))
                kept_outputs, kept_inputs = kept.any(1), kept.any(0)
                if kept_inputs.all():
                    result.outcomes[name] = Outcome(NOTHING_PRUNED)
                elif isinstance(factors, Outcome):
                    result.outcomes[name] = factors
                else:
                    outcome, refitted = factors.refit(layer, kept_inputs, kept_outputs)
                    bias = own.name if (own := own_bias_of(self.model, layer)) else None
                    norm = self._batch_norms.get(name)
                    if refitted and not keep_refitted(result, masked, name, refitted, bias, norm, spill):
                        outcome = replace(outcome, reason=NOT_FINITE, error_after=outcome.error_before)
                    result.outcomes[name] = outcome
        return result

    def _with_gradients(self, model: Model, groups: Sequence[Group], data: Sequence[Batch]) -> bool:
        """False if a batch is too large for that, or if no gradient comes to a reader that it runs."""
        names = _readers_of(groups)
        whole = outline(model, data[0], by_blocks=False)
        rows = _new_rows(model, names, whole, data)
        with suppress(Error):  # if the fault is the model's own, it comes again in the other pass
            gather_with_gradients(model, rows, data, self.kind)
            gathered = {name: own.finish() for name, own in rows.items()}
            if all(gathered[name] for name in names if name in whole.used_in):
                self._finish(list(groups), gathered, whole, reports=True)
                return True
        return False

    def _block_by_block(self, groups: Sequence[Group], data: Sequence[Batch]) -> None:
        """Only the covariances of the groups that are under way are held."""
        waiting, gathered, sampling = list(groups), dict[str, Reader | None](), Sampling(data)
        names, outlines = _readers_of(groups), list[Outline]()

        @contextmanager
        def gathering(found: Outline) -> Iterator[Visitor]:
            rows, used = _new_rows(self.model, names, found, data), set[str]()

            def add(batch: int, use: Use) -> None:
                name = use.layer.name
                for inputs in use.inputs(*sampling.patches(use.layer, (batch, name))).values():
                    own = devices.for_work(inputs).to(torch.float32, copy=True)
                    rows[name].add(own, None, sampling.aside(batch, own.shape[1]))
                used.add(name)

            if outlines and outlines[0] is not found:  # the run has begun again, in whole passes
                waiting[:] = groups
                gathered.clear()
            outlines[:] = [found]
            yield add
            gathered.update({name: rows[name].finish() for name in used})
            ready = [group for group in waiting if _readers_of([group]) <= gathered.keys()]
            # Groups that share a reader are finished together, since its factors need the order of each.
            while held := [each for each in ready if _readers_of([each]) & _readers_of(set(waiting) - set(ready))]:
                ready = [each for each in ready if each not in held]
            waiting[:] = [group for group in waiting if group not in ready]
            self._finish(ready, gathered, found)

        visit_by_blocks(self.model, names, data, gathering)
        for found in outlines:
            self._finish(waiting, gathered, found)

    def _finish(
        self, groups: Sequence[Group], gathered: dict[str, Reader | None], found: Outline, *, reports: bool = False
    ) -> None:
        """Order the groups and factorise their readers, which are then taken out of `gathered`."""
        self._batch_norms.update(found.batch_norms)
        for done, group in enumerate(groups):
            progress.report("Ordering heads and channels" if reports else "", done / len(groups) if reports else None)
            readers = {member: own for member in group.readers if (own := gathered.get(member.name))}
            if (costs := unit_costs(group, readers)) is not None:
                self.costs[group] = costs
            for name in _readers_of([group]) - _readers_of(groups[done + 1 :]):
                if reader := gathered.pop(name, None):
                    self._factors[name] = self._factorised(reader, groups, found)

    def _factorised(self, reader: Reader, groups: Sequence[Group], found: Outline) -> Factors | Outcome | None:
        layer = reader.layer
        if layer.name in found.read_otherwise:
            return Outcome(OTHER_USE)
        if layer.size - int(layer.read().count_nonzero()) > _MAX_ZEROS * layer.size:
            return None
        worth = np.full(layer.layout.columns, np.inf)  # inputs that never go come first
        for group, member in _members(groups, layer.name, self.costs):
            worth[columns_of(member, layer.layout.kernel)] = self.costs[group][:, None]
        return Factors.of(reader, torch.from_numpy((-worth).argsort(kind="stable")), self._spill)


def _new_rows(model: Model, names: Collection[str], found: Outline, data: Sequence[Batch]) -> dict[str, ReaderRows]:
    centred, aside = {*layers_with_own_bias(model), *found.batch_norms}, Sampling(data).checked(len(data))
    return {name: ReaderRows(model.layers[name], centred=name in centred, batches_aside=len(aside)) for name in names}


def _readers_of(groups: Collection[Group]) -> set[str]:
    return {member.name for group in groups for member in group.readers}


def _members(groups: Sequence[Group], name: str, ordered: Mapping[Group, Floats]) -> list[tuple[Group, Member]]:
    return [(group, each) for group in groups if group in ordered for each in group.readers if each.name == name]
